//! Topics that are not, or not any more, what the checkpoint knows.

use std::collections::{BTreeSet, HashMap};

use tailrace_tests::pipeline::{Pipeline, ends_with, mentions, stop};
use tailrace_tests::servers::{Kafka, Mysql};
use tailrace_tests::{Result, project};

use crate::{is_equal, is_unbroken, is_whole, outline, with_table};

fn started(rows: u32, keys: &str) -> Result<(Mysql, Pipeline, String)> {
    let mysql = with_table(&[], rows)?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared()).with(keys);
    pipeline.catch_up()?;
    let topic = format!("{}.d.t", pipeline.name);
    Ok((mysql, pipeline, topic))
}

/// The keys that a compacted topic would keep, each with its partition.
fn live_keys(topic: &str) -> Result<Vec<(String, i32)>> {
    let records = Kafka::shared().read(topic)?.into_iter();
    let last: HashMap<_, _> =
        records.map(|record| ((record.key.to_string(), record.partition), record.value)).collect();
    Ok(last.into_iter().filter(|(_, value)| !value["after"].is_null()).map(|(key, _)| key).collect())
}

#[test]
fn a_deleted_topic_is_filled_again_whether_the_pipeline_runs_or_not() -> Result<()> {
    let (kafka, (mysql, pipeline, topic)) = (Kafka::shared(), started(5, "")?);
    kafka.delete_topic(&topic)?;
    kafka.create_topic(&topic, &[])?;
    mysql.execute("UPDATE d.t SET v = 'a' WHERE id = 1")?;
    mentions(&pipeline.catch_up()?, &["[topic-refilled]"])?;
    is_unbroken(&pipeline, &mysql)?;
    let mut process = pipeline.start()?;
    // No message is sent that could fail.
    kafka.begin_to_delete(&topic)?;
    process.wait_for_log("read `d.t`")?;
    pipeline.sync(&mut process, &mysql)?;
    kafka.begin_to_delete(&topic)?;
    mysql.execute("DELETE FROM d.t WHERE id = 2")?;
    process.wait_until("another read", |process| Ok(process.log().matches("read `d.t`").count() == 2))?;
    let log = stop(process)?;
    assert!(!log.contains("no answer from Kafka"), "{log}");
    pipeline.catch_up()?;
    is_unbroken(&pipeline, &mysql)
}

#[test]
fn keys_keep_their_partitions_until_new_ones_are_adopted() -> Result<()> {
    let (kafka, (mysql, pipeline, topic)) = (Kafka::shared(), started(20, "sink.partitions = 2")?);
    kafka.grow_topic(&topic, 3)?;
    let mut process = pipeline.start()?;
    mysql.execute("UPDATE d.t SET v = 'a'")?;
    kafka.grow_topic(&topic, 5)?;
    process.wait_for_log("now has 5 partitions")?;
    mysql.execute("UPDATE d.t SET v = 'b'")?;
    pipeline.sync(&mut process, &mysql)?;
    stop(process)?;
    let used = || {
        Ok::<_, anyhow::Error>(
            BTreeSet::from_iter(live_keys(&topic)?.into_iter().map(|(_, partition)| partition)).len(),
        )
    };
    assert_eq!((live_keys(&topic)?.len(), used()?), (20, 2));
    pipeline.exits(0, "state adopt t.toml --partitions")?;
    pipeline.catch_up()?;
    assert_eq!((live_keys(&topic)?.len(), used()?), (20, 5));
    is_equal(&pipeline)
}

#[test]
fn keys_move_to_adopted_partitions_even_if_their_table_comes_back_after_a_gap() -> Result<()> {
    let (mysql, pipeline, topic) = started(20, "sink.partitions = 2; source.on_purged = 'snapshot'")?;
    mysql.execute("CREATE TABLE d.u LIKE d.t")?;
    pipeline.catch_up()?;
    let pipeline = pipeline.with("source.tables = ['d.u']");
    pipeline.catch_up()?;
    Kafka::shared().grow_topic(&topic, 5)?;
    pipeline.exits(0, "state adopt t.toml --partitions")?;
    pipeline.catch_up()?;
    mysql.execute("UPDATE d.t SET v = 'a'; INSERT INTO d.u VALUES (1, '')")?;
    mysql.purge()?;
    let pipeline = pipeline.with("source.tables = ['d.*']");
    pipeline.catch_up()?;
    assert_eq!(live_keys(&topic)?.len(), 20);
    is_equal(&pipeline)
}

#[test]
fn the_state_topic_must_be_compacted() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 1)?);
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka);
    kafka.create_topic(
        &format!("_tailrace.{}.state", pipeline.name),
        &[("cleanup.policy", "compact,delete")],
    )?;
    mentions(&pipeline.exits(1, "check t.toml")?, &["cleanup.policy"])?;
    pipeline.fails(&["cleanup.policy"]).map(drop)
}

#[test]
fn a_first_snapshot_into_a_topic_with_the_tables_rows_is_refused_until_it_is_adopted() -> Result<()> {
    let (mysql, first, _) = started(3, "")?;
    Kafka::shared().delete_topic(&format!("_tailrace.{}.state", first.name))?;
    mysql.execute("DELETE FROM d.t WHERE id = 1; INSERT INTO d.t VALUES (7, '')")?;
    let pipeline = first.elsewhere()?;
    mentions(&pipeline.exits(1, "check t.toml")?, &["already holds rows"])?;
    pipeline.fails(&["error[topic-conflict]", "already holds rows of `d.t`", "state adopt"])?;
    pipeline.exits(0, "state adopt t.toml")?;
    pipeline.catch_up()?;
    is_unbroken(&pipeline, &mysql)?;
    mysql.execute("DELETE FROM d.t WHERE id = 2")?;
    pipeline.exits(0, "state reset t.toml")?;
    pipeline.catch_up()?;
    assert!(outline(&Kafka::shared().read(&pipeline.name)?).ends_with("d2"));
    is_unbroken(&pipeline, &mysql)
}

#[test]
fn a_second_config_under_the_same_name_fences_nobody() -> Result<()> {
    let (mysql, pipeline, _) = started(1, "source.databases = ['d']")?;
    mysql.execute("CREATE DATABASE e; CREATE TABLE e.t LIKE d.t")?;
    let (mut process, second) = (pipeline.start()?, pipeline.elsewhere()?.with("source.databases = ['e']"));
    second.exits(1, "check t.toml")?;
    second.fails(&["error[topic-conflict]", "already publishes other tables", "its own `name`"])?;
    mysql.execute("DELETE FROM d.t")?;
    pipeline.sync(&mut process, &mysql)?;
    is_unbroken(&pipeline, &mysql)
}

#[test]
fn an_edit_that_would_split_or_mix_a_history_is_refused_and_adopting_it_leaves_the_topic_whole() -> Result<()>
{
    let (mysql, mut pipeline, mut topic) = started(3, "")?;
    mysql.execute("ALTER TABLE d.t ADD price DECIMAL(4,2) NOT NULL DEFAULT 9.5")?;
    pipeline.catch_up()?;
    for (id, (edit, setting)) in (10..).zip([
        ("rules = [{ tables = ['d.t'], key_columns = ['id', 'price'] }]", "key_columns"),
        ("format.values = 'debezium'", "format."),
        ("sink.topic = '{name}.moved'", "topic"),
        ("format.envelope = 'flat-json'", "format.envelope"),
    ]) {
        mysql.execute(&format!("INSERT INTO d.t (id) VALUES ({id}); DELETE FROM d.t ORDER BY id LIMIT 1"))?;
        pipeline = pipeline.with(edit);
        pipeline.exits(1, "check t.toml")?;
        pipeline.fails(&["error[topic-conflict]", &format!("its `{setting}"), "state adopt"])?;
        pipeline.exits(0, "state adopt t.toml")?;
        pipeline.catch_up()?;
        is_equal(&pipeline)?;
        if setting == "topic" {
            topic = format!("{}.moved", pipeline.name);
        }
        // flat-json has no `after`.
        assert_eq!(live_keys(&topic)?.len(), if id == 13 { 0 } else { 3 }, "{edit}");
    }
    Ok(())
}

#[test]
fn a_table_that_is_created_again_after_an_adoption_leaves_none_of_its_old_rows() -> Result<()> {
    for edit in ["", "format.values = 'debezium'"] {
        let (mysql, pipeline, _) = started(3, "")?;
        mysql.execute("CREATE TABLE d.u (PRIMARY KEY (id)) SELECT * FROM d.t; DROP TABLE d.u")?;
        pipeline.catch_up()?;
        let pipeline = pipeline.with(edit);
        pipeline.exits(0, "state adopt t.toml")?;
        pipeline.catch_up()?;
        mysql.execute("CREATE TABLE d.u (PRIMARY KEY (id)) SELECT * FROM d.t LIMIT 1")?;
        pipeline.catch_up()?;
        assert_eq!(live_keys(&format!("{}.d.u", pipeline.name))?.len(), 1, "{edit}");
        is_equal(&pipeline)?;
    }
    Ok(())
}

#[test]
fn a_table_that_is_removed_and_added_again_loses_no_delete() -> Result<()> {
    let (mysql, mut pipeline, _) = started(4, "")?;
    let mut file = Pipeline::new(&mysql)?;
    mysql.execute("CREATE TABLE d.other LIKE d.t")?;
    for (id, purges) in [(1, false), (2, true)] {
        [&pipeline, &file].into_iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
        (pipeline, file) =
            (pipeline.with("source.exclude_tables = ['d.t']"), file.with("source.exclude_tables = ['d.t']"));
        mysql.execute(&format!(
            "DELETE FROM d.t WHERE id = {id}; UPDATE d.t SET v = '{id}'; FLUSH BINARY LOGS"
        ))?;
        [&pipeline, &file].into_iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
        if purges {
            mysql.purge_earlier_files()?;
        }
        (pipeline, file) = (pipeline.with("source.exclude_tables ="), file.with("source.exclude_tables ="));
        pipeline.catch_up()?;
        is_unbroken(&pipeline, &mysql)?;
        file.catch_up()?;
        is_whole(&file, &mysql)?;
    }
    Ok(())
}

#[test]
fn keys_that_would_merge_rows_and_names_that_kafka_takes_for_one_are_refused() -> Result<()> {
    let mysql = with_table(&[], 2)?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared());
    let merging = pipeline.elsewhere()?.with("rules = [{ tables = ['d.t'], key_columns = ['v'] }]");
    mentions(&ends_with(&mut merging.spawn(&[], None)?, 2)?, &["`key_columns` that two rows can share"])?;
    mysql.execute("CREATE TABLE d.a_b LIKE d.t; CREATE DATABASE d_a; CREATE TABLE d_a.b LIKE d.t")?;
    mentions(&pipeline.exits(1, "check t.toml")?, &["name-clash", "`d.a_b` and `d_a.b`"])
}

#[test]
fn a_state_topic_of_format_1_is_read() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), Mysql::start(&[])?);
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka);
    let topic = format!("_tailrace.{}.state", pipeline.name);
    let stored = std::fs::read_to_string(project("crates/state/tests/format-1/topic.tsv"))?;
    let messages = stored.lines().filter_map(|line| line.split_once('\t'));
    kafka.create_topic(&topic, &[("cleanup.policy", "compact")])?;
    kafka.write(&topic, messages.map(|(key, value)| (key, Some(value).filter(|value| *value != "NULL"))))?;
    mentions(&pipeline.exits(0, "state export t.toml")?, &["binlog.0", "people", "repaired", "lacks_layouts"])
}

#[test]
fn a_raised_message_max_bytes_works_in_the_commands_that_read() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 0)?);
    mysql.execute("ALTER TABLE d.t MODIFY v LONGTEXT; INSERT INTO d.t VALUES (1, REPEAT('x', 3000000))")?;
    let pipeline =
        Pipeline::new(&mysql)?.to_kafka(kafka).with("sink.properties = { 'message.max.bytes' = '5000000' }");
    let topic = format!("{}.d.t", pipeline.name);
    kafka.create_topic(&topic, &[("max.message.bytes", "5000000")])?;
    pipeline.catch_up()?;
    mentions(&pipeline.exits(0, "topics t.toml")?, &[&topic])?;
    mentions(
        &pipeline.exits(0, "tail t.toml d.t --json --from start --no-follow")?,
        &[&"x".repeat(3_000_000)],
    )?;
    is_equal(&pipeline)
}

//! Exactly-once in Kafka, and the state behind it.

use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, ends_with, mentions, stop};
use tailrace_tests::process::run;
use tailrace_tests::servers::Kafka;
use tailrace_tests::sql::numbers;
use tailrace_tests::{Result, project};

use crate::{is_whole, outline, with_table};

#[test]
fn a_stale_lost_or_damaged_state_folder_is_rebuilt_from_kafka() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 1)?);
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka);
    pipeline.catch_up()?;
    let shell = |script: &str| {
        run(std::process::Command::new("sh").args(["-c", script]).current_dir(pipeline.state_folder()))
    };
    shell("cp -R sled ../stale")?;
    for (id, mishap) in
        (1..).zip(["true", "rm -r sled && mv ../stale sled", "rm -r ./*", "echo junk > sled/db"])
    {
        mysql.execute(&format!("ALTER TABLE d.t ADD c{id} INT FIRST; INSERT INTO d.t (id) VALUES ({id})"))?;
        shell(mishap)?;
        pipeline.catch_up()?;
    }
    shell("test -d sled.damaged-*")?;
    assert_eq!(outline(&kafka.read(&pipeline.name)?), "r0 c1 c2 c3 c4");
    kafka.delete_topic(&format!("_tailrace.{}.state", pipeline.name))?;
    pipeline.fails(&["error[state-conflict]"]).map(drop)
}

#[test]
fn a_crash_on_either_side_of_a_commit_neither_loses_nor_repeats() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 1)?);
    let (to_kafka, to_file) = (Pipeline::new(&mysql)?.to_kafka(kafka), Pipeline::new(&mysql)?);
    let repeating = Pipeline::new(&mysql)?.to_kafka(kafka).with("sink.delivery = 'at-least-once'");
    let all = [&to_kafka, &to_file, &repeating];
    all.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    for point in ["before-commit:1", "after-commit:1"] {
        mysql.execute(&format!("UPDATE d.t SET v = '{point}'"))?;
        for pipeline in all {
            assert!(!pipeline.spawn(&[], Some(point))?.wait()?.success());
            pipeline.catch_up()?;
        }
    }
    assert_eq!(history::check(&kafka.read(&to_kafka.name)?, &mysql, Promise::Unbroken)?, 3);
    assert_eq!(is_whole(&to_file, &mysql)?, 3);
    assert!(history::check(&kafka.read(&repeating.name)?, &mysql, Promise::Converges)? > 3);
    Ok(())
}

#[test]
fn an_older_process_is_fenced_and_exits() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 1)?);
    let first = Pipeline::new(&mysql)?.to_kafka(kafka);
    let (mut older, second) = (first.start()?, first.elsewhere()?);
    let mut newer = second.start()?;
    mysql.execute("INSERT INTO d.t VALUES (1, '')")?;
    mentions(&ends_with(&mut older, 1)?, &["error[fenced]"])?;
    mysql.execute("INSERT INTO d.t VALUES (2, '')")?;
    second.sync(&mut newer, &mysql)?;
    stop(newer)?;
    assert_eq!(outline(&kafka.read(&first.name)?), "r0 c1 c2");
    Ok(())
}

#[test]
fn a_message_too_large_stops_after_all_before_it_or_leaves_a_notice() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 0)?);
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka);
    let (topic, letters) = (format!("{}.d.t", pipeline.name), format!("dead-{}", pipeline.name));
    kafka.create_topic(&topic, &[("max.message.bytes", "20000")])?;
    pipeline.catch_up()?;
    mysql.execute(&format!(
        "ALTER TABLE d.t MODIFY v TEXT; INSERT INTO d.t SELECT i + 10, SHA2(i, 512) FROM {};
         INSERT INTO d.t VALUES (1, ''), (2, REPEAT('x', 30000)); INSERT INTO d.t VALUES (3, '')",
        numbers(3)
    ))?;
    pipeline.fails(&["error[message-too-large]", "`d.t`", r#"{"id":2}"#, "has 30", "max.message.bytes"])?;
    assert_eq!(kafka.read(&topic)?.len(), 1000, "a transaction shows whole or not at all");
    let pipeline = pipeline.with("sink.dead_letter_topic = 'dead-{name}'");
    pipeline.catch_up()?;
    assert_eq!(outline(&kafka.read(&topic)?[1000..]), "c1 c3");
    mentions(&kafka.read(&letters)?[0].value.to_string(), &[r#""table":"t","key":{"id":2},"size":30"#])
}

#[test]
fn a_large_row_passes_whole_where_the_topic_takes_it() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 0)?);
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with("sink.topic = '{name}'");
    kafka.create_topic(&pipeline.name, &[("max.message.bytes", "30000000")])?;
    pipeline.catch_up()?;
    mysql.execute(&std::fs::read_to_string(project("tests/cases/row-larger-than-kafka-message.sql"))?)?;
    mysql.execute("ALTER TABLE d.t MODIFY v LONGTEXT; INSERT INTO d.t VALUES (1, REPEAT('x', 20000000))")?;
    pipeline.catch_up()?;
    history::check(&kafka.read(&pipeline.name)?, &mysql, Promise::Unbroken).map(drop)
}

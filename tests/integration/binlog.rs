//! A binlog that is not whole, or not the one that the checkpoint knows.

use serde_json::json;
use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, ends_with, mentions, url};
use tailrace_tests::proxy::Proxy;
use tailrace_tests::servers::{Flavor, GTIDS, Kafka, Mysql};

use crate::{is_equal, is_unbroken, is_whole, outline, with_table};

fn inserts(ids: std::ops::Range<u32>) -> String {
    ids.map(|id| format!("INSERT INTO d.t VALUES ({id}, '');")).collect()
}

fn replica_of(primary: &Mysql) -> Result<Mysql> {
    let replica = Mysql::start(&[GTIDS[0], GTIDS[1], "--server-id=2"])?;
    replica.follow(primary)?;
    replica.catch_up_with(primary)?;
    replica.execute(if replica.flavor <= Flavor::Mysql57 { "STOP SLAVE" } else { "STOP REPLICA" })?;
    Ok(replica)
}

#[test]
fn a_hole_stops_kafka_pipelines_and_a_repair_from_any_machine_takes_them_on() -> Result<()> {
    let mut mysql = with_table(&GTIDS, 2)?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared());
    pipeline.catch_up()?;
    // These keep no GTID that could show the hole.
    if mysql.flavor <= Flavor::Mysql57 {
        return mentions(&pipeline.exits(0, "check t.toml")?, &["[unsynced-binlog]"]);
    }
    // A power cut under sync_binlog=0: InnoDB keeps commits that the binlog loses.
    let end = mysql.session()?.head()?;
    mysql.execute(&format!("{} DELETE FROM d.t WHERE id = 0; SHUTDOWN", inserts(2..4)))?;
    mysql.await_end()?;
    std::fs::File::options()
        .write(true)
        .open(mysql.folder.path.join("data").join(&*end.file))?
        .set_len(end.offset)?;
    mysql.restart()?;
    mysql.execute(&inserts(4..5))?;
    mentions(&pipeline.exits(1, "check t.toml")?, &["binlog-purged"])?;
    pipeline.fails(&["error[binlog-purged]", "hole", "verify --repair"])?;
    assert_eq!(outline(&Kafka::shared().read(&pipeline.name)?), "r0 r1");
    mentions(&pipeline.elsewhere()?.exits(0, "verify t.toml --repair")?, &["past the gap"])?;
    let mut process = pipeline.start()?;
    process.wait_for_log("published again")?;

    mysql.load_unlogged("UPDATE d.t SET v = 'loaded'", 1)?;
    mentions(&ends_with(&mut process, 1)?, &["error[binlog-purged]", "hole"])?;
    pipeline.exits(0, "verify t.toml --repair")?;
    pipeline.catch_up()?;
    is_equal(&pipeline)?;
    is_unbroken(&pipeline, &mysql)
}

#[test]
fn gtids_that_a_reset_gives_out_again_are_not_taken_as_read() -> Result<()> {
    let mysql = with_table(&GTIDS, 1)?;
    let pipeline = Pipeline::new(&mysql)?;
    mysql.execute(&inserts(1..3))?;
    pipeline.catch_up()?;
    mysql.reset()?;
    mysql.purge()?;
    mysql.execute(&inserts(11..21))?;
    pipeline.fails(&["error[binlog-purged]", "was reset"])?;
    assert_eq!(outline(&pipeline.records()?), "r0 r1 r2");
    Ok(())
}

#[test]
fn a_replica_with_another_history_under_the_same_gtids_is_refused() -> Result<()> {
    let primary = with_table(&GTIDS, 1)?;
    let (replica, pipeline) = (replica_of(&primary)?, Pipeline::new(&primary)?);
    pipeline.catch_up()?;
    primary.execute(&inserts(1..3))?;
    pipeline.catch_up()?;
    // What it would have from a primary that was restored, and took other writes.
    let uuid = primary.executed()?.split(':').next().unwrap_or_default().to_owned();
    for number in 4..8 {
        let gtid = match primary.flavor {
            Flavor::MariaDb => format!("server_id = 1, gtid_seq_no = {number}"),
            _ => format!("gtid_next = '{uuid}:{number}'"),
        };
        replica.execute(&format!(
            "SET timestamp = 1700000000, {gtid}; INSERT INTO d.t VALUES (1{number}, '')"
        ))?;
    }
    let pipeline = pipeline.with(&format!("source.url = {}", url(&[replica.port])));
    pipeline.fails(&["error[binlog-purged]", "given out twice"])?;
    assert_eq!(outline(&pipeline.records()?), "r0 c1 c2");
    Ok(())
}

#[test]
fn a_failover_that_lost_commits_needs_a_kafka_repair_only_if_they_were_captured() -> Result<()> {
    let primary = with_table(&GTIDS, 1)?;
    primary.execute("CREATE DATABASE other; CREATE TABLE other.beat (at INT)")?;
    let replica = replica_of(&primary)?;
    let new = || {
        Ok::<_, anyhow::Error>(
            Pipeline::new(&primary)?.to_kafka(Kafka::shared()).with("source.databases = ['d']"),
        )
    };
    let (spared, hit) = (new()?, new()?);
    [&spared, &hit].into_iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    primary.execute("INSERT INTO other.beat VALUES (1)")?;
    spared.catch_up()?;
    primary.execute(&inserts(1..2))?;
    hit.catch_up()?;
    replica.execute(&inserts(2..3))?;
    let [spared, hit] =
        [spared, hit].map(|pipeline| pipeline.with(&format!("source.url = {}", url(&[replica.port]))));
    spared.catch_up()?;
    hit.fails(&["error[server-mismatch]", "verify --repair"])?;
    hit.exits(0, "verify t.toml --repair")?;
    hit.catch_up()?;
    [&spared, &hit].into_iter().try_for_each(|pipeline| is_unbroken(pipeline, &replica))
}

#[test]
fn a_binlog_filter_that_leaves_out_a_captured_database_is_a_problem() -> Result<()> {
    for option in ["--binlog-ignore-db=d", "--binlog-do-db=other"] {
        let mysql = with_table(&[option], 1)?;
        mysql.execute("CREATE DATABASE other")?;
        let (pipeline, name) = (Pipeline::new(&mysql)?, option[2..].split('=').next().unwrap_or_default());
        mentions(&pipeline.exits(1, "check t.toml")?, &["binlog-settings", name])?;
        pipeline.fails(&["error[binlog-settings]", name])?;
        pipeline.with("source.databases = ['other']").catch_up()?;
    }
    Ok(())
}

#[test]
fn servers_that_share_a_server_id_are_told_apart() -> Result<()> {
    let (first, second) = (with_table(&[], 1)?, with_table(&[], 0)?);
    let pipeline = Pipeline::new(&first)?;
    pipeline.catch_up()?;
    second.execute(&inserts(5..9))?;
    let pipeline = pipeline.with(&format!("source.url = {}", url(&[second.port])));
    pipeline.fails(&["error[server-mismatch]"])?;
    assert_eq!(outline(&pipeline.records()?), "r0");

    let balancer = Proxy::balancing(vec![first.port, second.port])?;
    let balanced = Pipeline::new(&first)?.with(&format!("source.url = {}", url(&[balancer.port])));
    balanced.spawn(&[], None)?.wait_for_log("one connection reached the server")?;
    assert_eq!(balanced.records()?, []);
    Ok(())
}

#[test]
fn a_new_zone_of_the_server_shifts_no_key() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute("CREATE DATABASE d; CREATE TABLE d.t (at DATETIME PRIMARY KEY, v INT); INSERT INTO d.t VALUES ('2024-03-01 08:00', 1)")?;
    let pipeline = Pipeline::new(&mysql)?.with("format.values =");
    pipeline.catch_up()?;
    mysql.execute("SET GLOBAL time_zone = '+00:00'; UPDATE d.t SET v = 2")?;
    mentions(&pipeline.catch_up()?, &["[zone-changed]"])?;
    let keys: Vec<_> = pipeline.records()?.into_iter().map(|record| record.key).collect();
    assert_eq!(keys, [json!({"at": 1_709_251_200_000_u64}), json!({"at": 1_709_251_200_000_u64})]);
    Ok(())
}

#[test]
fn columns_that_unlogged_ddl_swaps_are_found_and_kafka_is_repaired() -> Result<()> {
    let mysql = with_table(&[], 3)?;
    mysql.execute("ALTER TABLE d.t ADD w VARCHAR(200) DEFAULT 'second'")?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared());
    let swap = "SET sql_log_bin = 0; ALTER TABLE d.t CHANGE v w VARCHAR(200), CHANGE w v VARCHAR(200); SET sql_log_bin = 1;";
    let mut process = pipeline.start()?;
    mysql.execute(&format!("{swap} INSERT INTO d.t (id, v, w) VALUES (5, 'v', 'w')"))?;
    process.wait_for_log("published again")?;
    pipeline.sync(&mut process, &mysql)?;
    drop(process);
    is_equal(&pipeline)?;
    mysql.execute(&format!("{swap} DELETE FROM d.t WHERE id = 1"))?;
    mentions(&pipeline.catch_up()?, &["[schema-recovered]", "binlog turned off"])?;
    is_equal(&pipeline)?;
    is_unbroken(&pipeline, &mysql)
}

#[test]
fn a_statement_whose_trigger_may_reach_a_captured_table_is_not_passed_over() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    let pipeline = Pipeline::new(&mysql)?.with("source.databases = ['d']");
    pipeline.catch_up()?;
    mysql.execute(
        "CREATE DATABASE o; CREATE TABLE o.plain (id INT); CREATE TABLE o.armed (id INT);
         CREATE TRIGGER o.copy AFTER INSERT ON o.armed FOR EACH ROW INSERT INTO d.t VALUES (NEW.id, '');
         SET binlog_format = STATEMENT; INSERT INTO o.plain VALUES (1); SET binlog_format = ROW; INSERT INTO o.armed VALUES (1)",
    )?;
    pipeline.catch_up()?;
    assert_eq!(outline(&pipeline.records()?), "c1");
    mysql.execute("SET binlog_format = STATEMENT; INSERT INTO o.armed VALUES (2)")?;
    pipeline.fails(&["error[binlog-incomplete]", "`o.armed`", "trigger"]).map(drop)
}

#[test]
fn a_virtual_column_is_read_in_the_servers_zone() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    let insert = |id| format!("INSERT INTO d.t (id, paid) VALUES ({id}, '2024-03-01 02:00:00')");
    mysql.execute(&format!("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, paid TIMESTAMP NULL, day DATE AS (DATE(paid))); {}", insert(1)))?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    mysql.execute(&insert(2))?;
    pipeline.catch_up()?;
    let rows: Vec<_> =
        pipeline.records()?.into_iter().map(|mut record| record.value["after"].take()).collect();
    assert_eq!(rows, [1, 2].map(|id| json!({"id": id, "paid": "2024-02-29 18:00:00Z", "day": "2024-03-01"})));
    Ok(())
}

#[test]
fn a_damaged_virtual_json_value_names_its_column() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    mysql.execute(
        r#"CREATE TABLE d.j (id INT PRIMARY KEY, raw VARCHAR(60), parsed JSON AS (raw) VIRTUAL);
           INSERT INTO d.j (id, raw) VALUES (1, '{}'); UPDATE d.j SET raw = '{"volts": 230, "room": "hall"}'"#,
    )?;
    if mysql.flavor == Flavor::Mysql57 {
        return pipeline.fails(&["error[binlog-incomplete]", "`d.j`.`parsed`", "STORED"]).map(drop);
    } else if !mysql.logs_generated_columns()? {
        return pipeline.fails(&["error[binlog-incomplete]", "`parsed`: it is generated"]).map(drop);
    }
    pipeline.catch_up()?;
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn a_generated_column_that_is_excluded_need_not_be_logged() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    mysql.execute(
        "CREATE TABLE d.g (id INT PRIMARY KEY, twice INT AS (id * 2) VIRTUAL, a INT, b INT, c INT, d INT, e INT,
           next INT AS (id + 1) STORED, f INT, g INT)",
    )?;
    let pipeline = Pipeline::new(&mysql)?;
    let is_warned_of =
        |pipeline: &Pipeline| pipeline.exits(0, "check t.toml").map(|text| text.contains("generated column"));
    assert_eq!(is_warned_of(&pipeline)?, !mysql.logs_generated_columns()?);
    let pipeline = pipeline.with_rules(&["tables = ['d.g'], exclude_columns = ['twice', 'next']".to_owned()]);
    assert!(!is_warned_of(&pipeline)?);
    pipeline.catch_up()?;
    mysql.execute(
        "INSERT INTO d.g (id, a, e, g) VALUES (1, 2, 3, 4); UPDATE d.g SET a = NULL, f = 5; DELETE FROM d.g",
    )?;
    pipeline.catch_up()?;
    let row = |a: Option<u8>, f: Option<u8>| json!({"id": 1, "a": a, "b": null, "c": null, "d": null, "e": 3, "f": f, "g": 4});
    let (old, new) = (row(Some(2), None), row(None, Some(5)));
    let changes = pipeline.records()?.into_iter().filter(|record| !record.value.is_null());
    let images = Vec::from_iter(changes.map(|record| json!([record.value["before"], record.value["after"]])));
    assert_eq!(images, [json!([null, old]), json!([old, new]), json!([new, null])]);
    Ok(())
}

#[test]
fn a_label_with_a_question_mark_is_never_sent_on_a_guess() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql
        .execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, mood ENUM('a😀', 'b?', 'c?'))")?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    mysql.execute("INSERT INTO d.t VALUES (1, 1), (2, 2); ALTER TABLE d.t ADD INDEX (mood)")?;
    pipeline.catch_up()?;
    is_whole(&pipeline, &mysql)?;
    mysql.execute("INSERT INTO d.t VALUES (3, 3); DELETE FROM d.t WHERE id = 3")?;
    if mysql.flavor != Flavor::MariaDb {
        pipeline.fails(&["error[schema-unknown]", "label 3 of `d.t`.`mood`", "trust_printed_labels"])?;
    }
    let pipeline = pipeline.with("source.trust_printed_labels = true");
    pipeline.catch_up()?;
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn a_table_is_set_aside_where_it_fails_even_after_a_drop() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    let create = "CREATE TABLE d.old (id INT PRIMARY KEY, born DATE)";
    mysql.execute(create)?;
    let pipeline =
        Pipeline::new(&mysql)?.with("source.on_table_error = 'set-aside'; format.invalid_dates = 'stop'");
    pipeline.catch_up()?;
    mysql.execute(&format!(
        "SET sql_mode = ''; DROP TABLE d.old; {create}; INSERT INTO d.old VALUES (9, '0000-00-00'); {}",
        inserts(1..2)
    ))?;
    mentions(&pipeline.catch_up()?, &["[set-aside]"])?;
    assert_eq!(outline(&pipeline.records()?), "c1");
    Ok(())
}

#[test]
fn a_kafka_verify_names_a_table_whose_row_is_refused_and_compares_the_others() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    mysql.execute("SET sql_mode = ''; CREATE TABLE d.old (id INT PRIMARY KEY, born DATE); INSERT INTO d.old VALUES (9, '0000-00-00')")?;
    let keys = "source.on_table_error = 'set-aside'; format.invalid_dates = 'stop'";
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared()).with(keys);
    pipeline.catch_up()?;
    mysql.execute("SET sql_mode = ''; INSERT INTO d.old VALUES (8, '0000-00-00')")?;
    let tables = pipeline.json(1, "verify t.toml")?["tables"].take();
    assert_eq!((&tables[1]["rows"], &tables[1]["skipped"]), (&json!(1), &json!(null)));
    mentions(&tables[0]["skipped"].to_string(), &["`born`", "not on the calendar"])
}

#[test]
fn a_reset_under_a_running_pipeline_stops_it_even_if_nothing_is_written() -> Result<()> {
    for (options, writes) in [(&GTIDS[..], 0), (&[], 0), (&GTIDS, 30)] {
        let mysql = with_table(options, 1)?;
        let pipeline = Pipeline::new(&mysql)?;
        let mut process = pipeline.start()?;
        mysql.execute(&inserts(1..2))?;
        pipeline.sync(&mut process, &mysql)?;
        mysql.reset()?;
        mysql.execute(&format!("DO 1; {}", inserts(10..10 + writes)))?;
        mentions(&ends_with(&mut process, 1)?, &["error[binlog-purged]", "was reset"])?;
        assert_eq!(outline(&pipeline.records()?), "r0 c1");
    }
    Ok(())
}

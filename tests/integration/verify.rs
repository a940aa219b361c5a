//! `tailrace verify`, its repairs, and tables that are set aside.

use serde_json::Value;
use tailrace_tests::Result;
use tailrace_tests::chaos::workload::{Workload, create_tables};
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::servers::{GTIDS, Kafka, Mysql};

use crate::{is_equal, is_unbroken, outline, with_table};

/// Each as its kind, its table and its key.
fn differences(report: &Value) -> Vec<String> {
    let text =
        |found: &Value| format!("{} {} {}", found["kind"], found["table"], found["key"]).replace('"', "");
    report["differences"].as_array().into_iter().flatten().map(text).collect()
}

/// The report of `verify`, which fails whenever DDL has kept it from a table.
fn despite_ddl(pipeline: &Pipeline, flags: &[&str]) -> Result<Value> {
    let output = pipeline.output(&[&["verify", "t.toml", "--json"], flags].concat())?;
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let is_complete =
        report["tables"].as_array().into_iter().flatten().all(|table| table["skipped"].is_null());
    assert_eq!(output.status.success(), is_complete, "{report}");
    Ok(report)
}

#[test]
fn unlogged_changes_are_found_and_repaired_in_order() -> Result<()> {
    let mysql = with_table(&GTIDS, 12)?;
    mysql.execute(
        "CREATE TABLE d.c (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES d.t (id) ON DELETE CASCADE);
         CREATE TABLE d.k (v INT); INSERT INTO d.k VALUES (1), (1), (1); INSERT INTO d.c VALUES (1, 5), (2, 6)",
    )?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared());
    pipeline.exits(1, "verify t.toml")?;
    let mut process = pipeline.start()?;
    is_equal(&pipeline)?;
    mysql.execute(
        "DELETE FROM d.t WHERE id = 5; SET sql_log_bin = 0; UPDATE d.t SET v = 'bent' WHERE id = 10; DELETE FROM d.t WHERE id = 2;
         INSERT INTO d.t VALUES (20, NULL); DELETE FROM d.k LIMIT 2",
    )?;
    pipeline.sync(&mut process, &mysql)?;
    assert_eq!(
        differences(&pipeline.json(1, "verify t.toml")?),
        ["extra d.k {v:1}", "extra d.t {id:2}", "different d.t {id:10}", "missing d.t {id:20}"]
    );
    assert_eq!(differences(&pipeline.json(1, "verify t.toml *.k")?).len(), 1);
    mentions(
        &pipeline.exits(0, "verify t.toml --repair")?,
        &["different  d.t {\"id\":10}", "changes sent: 5"],
    )?;
    is_equal(&pipeline)?;
    is_unbroken(&pipeline, &mysql)
}

#[test]
fn every_envelope_is_compared_in_shared_topics_with_shards_and_masks() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.a (id BIGINT UNSIGNED, k VARCHAR(9), secret TEXT, j JSON, b BLOB, e SET('x', 'y'), \
         n DECIMAL(30,2), at DATETIME(3), PRIMARY KEY (id, k)); INSERT INTO d.a SELECT id, '\"汉', 'hush', '{\"a\": [1, 2.50]}', \
         x'00ff', 'x,y', 1234567890123456789012.10, NOW(3) FROM (SELECT 1 id UNION SELECT 2 UNION SELECT 3 UNION SELECT 4) n;
         CREATE TABLE d.b LIKE d.a; INSERT INTO d.b SELECT * FROM d.a",
    )?;
    let rules = "rules = [{ tables = ['d.*'], topic = '{name}.all', mask = { secret = 'hash', k = 'hash' }, hash_key = 'pepper' }]";
    let formats = [
        "'debezium-json'; format.schemas = true; format.values = 'debezium'",
        "'changelog-json'",
        "'maxwell-json'; format.fields = ['primary_key']",
        "'canal-json'",
        "'ogg-json'",
        "'flat-json'",
        "'flat-json'; format.deletes = 'rewrite'; format.fields = ['version', 'op']; sink.delivery = 'at-least-once'",
    ];
    let pipeline = |format| {
        let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared()).with(rules);
        let pipeline = pipeline.with(&format!("sink.partitions = 3; format.envelope = {format}"));
        pipeline.catch_up().map(|_| pipeline)
    };
    let pipelines: Vec<_> = formats.into_iter().map(pipeline).collect::<Result<_>>()?;
    mysql.execute(
        "UPDATE d.a SET id = id + 10; UPDATE d.a SET id = id - 10, n = 1; DELETE FROM d.b WHERE id = 4; SET sql_log_bin = 0;
         UPDATE d.a SET secret = 'hush!' WHERE id = 1; DELETE FROM d.b WHERE id = 2; UPDATE d.b SET id = 18446744073709551615 WHERE id = 3",
    )?;
    for (format, pipeline) in formats.into_iter().zip(pipelines) {
        pipeline.catch_up()?;
        let report = pipeline.json(0, "verify t.toml --repair")?;
        let found: Vec<_> = differences(&report)
            .iter()
            .map(|text| text[..text.find(',').unwrap_or(0)].replace("{id:", ""))
            .collect();
        let largest = if format.contains("'debezium'") { "-1" } else { "18446744073709551615" };
        assert_eq!(
            found,
            ["different d.a 1", "extra d.b 2", "extra d.b 3", &format!("missing d.b {largest}")],
            "{format}"
        );
        mentions(&pipeline.control_records(Kafka::shared())?, &["Checksums"])?;
        assert!(!pipeline.control_records(Kafka::shared())?.contains("hush"));
        mentions(&pipeline.catch_up()?, &["sent a repair; changes: 4"])?;
        is_equal(&pipeline)?;
    }
    Ok(())
}

#[test]
fn changes_in_flight_raise_no_alarm_and_hide_no_fault() -> Result<()> {
    let mysql = with_table(&GTIDS, 3)?;
    create_tables(&mysql)?;
    let pipeline = Pipeline::new(&mysql)?
        .to_kafka(Kafka::shared())
        .with("sink.partitions = 2; snapshot.chunk_rows = 100");
    let (process, workload) = (pipeline.start()?, Workload::start(&mysql, 7));
    let mut compared = 0;
    while compared < 25 || workload.commits() < 500 {
        let report = despite_ddl(&pipeline, &[])?;
        assert_eq!(differences(&report), [""; 0]);
        compared += report["tables"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|table| table["skipped"].is_null())
            .count();
    }
    mysql.execute("SET sql_log_bin = 0; UPDATE d.t SET v = 'bent' WHERE id = 1")?;
    assert_eq!(differences(&despite_ddl(&pipeline, &["--repair"])?), ["different d.t {id:1}"]);
    drop(process);
    pipeline.catch_up()?;
    // All that the writers do from here on waits in the binlog.
    assert_eq!(differences(&despite_ddl(&pipeline, &[])?), [""; 0]);
    drop(workload);
    pipeline.catch_up()?;
    is_equal(&pipeline)?;
    is_unbroken(&pipeline, &mysql)
}

#[test]
fn a_repair_that_has_waited_sends_only_what_still_differs() -> Result<()> {
    let mysql = with_table(&[], 2)?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared());
    pipeline.catch_up()?;
    mysql.execute("SET sql_log_bin = 0; UPDATE d.t SET v = 'bent'")?;
    pipeline.exits(0, "verify t.toml --repair")?;
    mysql.execute("UPDATE d.t SET v = 'later' WHERE id = 0")?;
    mentions(&pipeline.catch_up()?, &["sent a repair; changes: 1"])?;

    // A request as commit 060f9ec wrote it, less the fields that are not read. Its rows are not trusted.
    mysql.execute("SET sql_log_bin = 0; DELETE FROM d.t WHERE id = 0")?;
    let id = "5a1c2f0e-7b1d-4c55-9d52-0c8f1e6b7a10";
    let request = format!(
        r#"{{"id":"{id}","after":["{id}",0],"tables":[{{"name":{{"db":"d","table":"t"}},"columns":[]}}]}}
           {{"table":0,"key":"{{\"id\":1}}","held":{{"row":"{{\"id\":1}}","key":null,"hash":0}},"wanted":null}}"#
    );
    std::fs::create_dir(pipeline.state_folder().join("requests"))?;
    std::fs::write(pipeline.state_folder().join(format!("requests/{id}.repair")), request)?;
    mentions(&pipeline.catch_up()?, &["sent a repair; changes: 1"])?;
    assert_eq!(outline(&Kafka::shared().read(&pipeline.name)?), "r0 r1 u0 u1 d0");
    is_equal(&pipeline)
}

#[test]
fn a_purged_stretch_is_repaired_once_through_crashes() -> Result<()> {
    let mysql = with_table(&GTIDS, 300)?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared()).with("snapshot.chunk_rows = 20");
    pipeline.catch_up()?;
    mysql.execute(
        "UPDATE d.t SET v = 'lost' WHERE id < 200; DELETE FROM d.t WHERE id >= 250; CREATE TABLE d.new LIKE d.t; INSERT INTO d.new VALUES (1, '')",
    )?;
    mysql.purge()?;
    pipeline.fails(&["error[binlog-purged]", "verify --repair"])?;
    assert_eq!(differences(&pipeline.json(1, "verify t.toml")?).len(), 251);
    mentions(&pipeline.exits(0, "verify t.toml --repair")?, &["past the gap"])?;
    mysql.execute("UPDATE d.t SET v = 'after' WHERE id % 50 = 0")?;
    let slow = pipeline.with("snapshot.rows_per_second = 80");
    for fault in ["inside-repair:4", "before-commit:2", "after-commit:1"] {
        assert!(!slow.spawn(&["--until-caught-up"], Some(fault))?.wait()?.success());
    }
    let pipeline = slow.with("snapshot.rows_per_second =");
    // This one is asked for on a topic that is half repaired.
    pipeline.exits(0, "verify t.toml --repair")?;
    pipeline.catch_up()?;
    is_equal(&pipeline)?;
    is_unbroken(&pipeline, &mysql)
}

#[test]
fn keys_that_retention_took_are_unchecked_and_a_truncate_counts() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 5)?);
    mysql.execute("CREATE TABLE d.u LIKE d.t; INSERT INTO d.u SELECT * FROM d.t")?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with("format.truncates = true");
    pipeline.catch_up()?;
    kafka.trim(&format!("{}.d.t", pipeline.name))?;
    mysql.execute("UPDATE d.t SET v = 'kept' WHERE id < 2; TRUNCATE d.u; INSERT INTO d.u VALUES (1, '')")?;
    mentions(&pipeline.exits(1, "verify t.toml")?, &["not compared: DDL"])?;
    pipeline.catch_up()?;
    mysql.execute("SET sql_log_bin = 0; DELETE FROM d.t WHERE id = 0")?;
    let report = pipeline.json(1, "verify t.toml")?;
    assert_eq!(
        (differences(&report), &report["tables"][0]["unchecked"]),
        (vec!["extra d.t {id:0}".to_owned()], &3.into())
    );
    Ok(())
}

#[test]
fn a_table_at_fault_is_set_aside_and_brought_back() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&GTIDS, 1)?);
    mysql.execute("CREATE TABLE d.dates (id INT PRIMARY KEY, d DATE); CREATE TABLE d.large (id INT PRIMARY KEY, v LONGTEXT)")?;
    let keys = "source.on_table_error = 'set-aside'; format.invalid_dates = 'stop'";
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with(keys);
    let mut process = pipeline.start()?;
    mysql.execute(
        "SET sql_mode = ''; INSERT INTO d.dates VALUES (1, '2024-01-01'); BEGIN; INSERT INTO d.t VALUES (1, '');
         INSERT INTO d.dates VALUES (2, '1987-00-00'); INSERT INTO d.large VALUES (1927384650, REPEAT('x', 2000000)); COMMIT;
         INSERT INTO d.t VALUES (2, ''); DELETE FROM d.dates WHERE id = 1",
    )?;
    pipeline.sync(&mut process, &mysql)?;
    // A few digits alone would turn up in a clock's microseconds.
    let values = ["1987-00-00", "1927384650"];
    mentions(&process.log(), &values)?;
    drop(process);
    pipeline.catch_up()?;
    assert_eq!(outline(&kafka.read(&format!("{}.d.t", pipeline.name))?), "r0 c1 c2");
    let status = pipeline.exits(0, "status t.toml")?;
    mentions(
        &status,
        &["set aside   d.dates", "error[invalid-date]", "set aside   d.large", "error[message-too-large]"],
    )?;
    assert!(!values.iter().any(|value| status.contains(value)), "{status}");
    mentions(&pipeline.exits(0, "check t.toml")?, &["[set-aside] `d.dates`"])?;

    mysql.execute("UPDATE d.dates SET d = '1987-01-01'; UPDATE d.large SET v = ''")?;
    pipeline.catch_up()?;
    pipeline.exits(0, "verify t.toml d.dates --repair")?;
    // These come after the comparison, and before its repair.
    mysql.execute("UPDATE d.dates SET d = '1988-01-01'; INSERT INTO d.dates VALUES (3, NULL)")?;
    pipeline.exits(0, "snapshot t.toml d.large")?;
    pipeline.catch_up()?;
    assert!(pipeline.status().set_aside.is_empty());
    is_equal(&pipeline)?;
    is_unbroken(&pipeline, &mysql)
}

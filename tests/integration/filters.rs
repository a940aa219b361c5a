//! A rule's `where`, judged by what the server itself selects.

use std::collections::BTreeSet;

use tailrace_tests::Result;
use tailrace_tests::chaos::workload::{Workload, create_tables, possible_ddl};
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::servers::{Kafka, Mysql};

use crate::{is_equal, is_whole, outline, with_table};

fn rule(table: &str, condition: &str) -> String {
    format!("tables = ['{table}'], where = {}", serde_json::Value::from(condition))
}

const COLUMNS: &str = "id INT PRIMARY KEY, n BIGINT, u BIGINT UNSIGNED, m DECIMAL(20,3), f FLOAT, x DOUBLE, b BIT(3), y YEAR, \
    ci VARCHAR(9) COLLATE utf8mb4_general_ci, uca VARCHAR(9) COLLATE utf8mb4_unicode_ci, cs VARCHAR(9) COLLATE utf8mb4_bin, \
    own VARCHAR(9), l VARCHAR(9) CHARACTER SET latin1, raw VARBINARY(9), e ENUM('z', 'a', 'Mid'), s SET('p', 'q'), d DATE, \
    dt DATETIME(3), t TIME(1), ts TIMESTAMP NULL, j JSON";

/// Each has every column but `id`.
const ROWS: [&str; 7] = [
    "NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL",
    "0, 0, 0, 0, 0, 0, 0, '', '', '', '', '', '', 'z', '', '0000-00-00', '0000-00-00', '0:0', NULL, '{}'",
    "-5, 5, -5.5, 1.1, 1.1, 1, 2024, 'paid', 'ss', 'paid', 'paid', 'a', 'a', 'a', 'p', '2024-03-01', '2024-03-01', '-1:00:00', '2024-03-01 08:00:00', '1'",
    "5, 18446744073709551615, 5, 1.5, -1e300, 5, 1999, 'PAID ', 'ß', 'PAID', 'PAID ', 'Ä', 'A', 'Mid', 'p,q', '2024-02-29', '2024-03-01 00:00:00.001', '100:00:00', '2024-03-01 07:59:59', 'null'",
    "9007199254740993, 6, 0.001, -1.5, 5, 7, 2000, 'páid', '_s', 'paid ', 'páid', 'å', x'6100', 'a', 'q', '2025-01-01', '2023-12-31 23:59:59.999', '8:00:00.5', '2030-01-01', NULL",
    "9007199254740992, 1, 12345678901234567.891, 0, 0.1, 2, 2155, '_x', 'Zebra', '中', '中', 'z', x'ff', 'z', 'p', '1000-01-01', '9999-12-31', '8:00:00', '2001-01-01', '[]'",
    "1, 1, 1, 1, 1, 1, 1901, 'it''s', 'st', 'a\\\\b', 'paie', '?', 'b', 'Mid', '', '2024-03-02', '2024-03-02', '0:0:1', '2024-03-01 08:00:01', '2'",
];

const CONDITIONS: &str = r"
    n = 5 | n <> 5 | NOT n = 5 | n > -5 | 0 >= n | n | NOT n | n = 9007199254740993 | n > 0.5 | n = '5' | n < 1e1
    u > 9223372036854775807 | u = -1 | n = u | n < m | m = 5 | m <= -5.50 | m = 12345678901234567.891 | m > .0001 | m = x
    f = 1.1 | f = 1.5 | f > 1.1 | x = 1.1 | x < -1e200 | b = b'101' | b >= 2 | y = 2024 | y < 2000
    ci = 'paid' | ci != 'PAID' | ci > 'paid' | ci < '_' | ci = 'it''s' | ci = '' | uca = 'ss' | uca >= 'ss' | uca < 'a'
    cs = 'paid' | cs > 'PAID' | cs = 'a\\b' | own = 'paid' | own <= 'paid' | own = '中' | l = 'ä' | l > 'z' | l = '?'
    raw = 'a' | raw > 'a' | raw = x'6100' | e = 'mid' | e > 'b' | e = 2 | e IN ('z', 'a') | s = 'p,q' | s = 2
    d = '2024-03-01' | d < '2024-03-01 00:00:01' | d = dt | dt > '2024-03-01' | dt = '0000-00-00' | t > '08:00:00' | t < '00:00:00'
    ts >= '2024-03-01 08:00:00' | j IS NULL | j IS NOT NULL | n IN (0, 5, NULL) | n NOT IN (0, 5) | n NOT IN (0, NULL) | 1 IN (n, u)
    ci IN ('PAID', '_X') | n <=> NULL | NOT n <=> 5 | n <=> u | n = NULL | n BETWEEN 0 AND 5 | ci NOT BETWEEN 'a' AND 'p'
    n IS TRUE | n IS NOT FALSE | (n > 0) IS UNKNOWN | (n > 0) IS NOT TRUE | TRUE | n > 0 OR id = 0 | NOT (n > 0 AND id = 1)
    NOT (n > 0 OR id = 1) | n = 0 OR n = 5 AND ci = 'none' | NOT n = 0 AND NOT `N` = 5";

#[test]
fn a_filter_chooses_the_rows_that_the_server_would_in_a_snapshot_and_in_the_stream() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    let conditions =
        Vec::from_iter(CONDITIONS.split(['|', '\n']).map(str::trim).filter(|text| !text.is_empty()));
    let mut session = mysql.session()?;
    let rows = Vec::from_iter(ROWS.iter().enumerate().map(|(id, values)| format!("({id}, {values})")));
    session.execute(&format!(
        "SET sql_mode = ''; CREATE DATABASE d; CREATE DATABASE own; CREATE TABLE own.t ({COLUMNS}); INSERT INTO own.t VALUES {}",
        rows.join(", ")
    ))?;
    let each =
        |sql: &str| String::from_iter((0..conditions.len()).map(|at| sql.replace('#', &at.to_string())));
    session.execute(&each("CREATE TABLE d.t# LIKE own.t; INSERT INTO d.t# SELECT * FROM own.t;"))?;
    let rules =
        Vec::from_iter(conditions.iter().enumerate().map(|(at, text)| rule(&format!("d.t{at}"), text)));
    let pipeline = Pipeline::new(&mysql)?.with("source.databases = ['d']").with_rules(&rules);
    pipeline.catch_up()?;
    is_equal(&pipeline)?;
    session.execute(&each("DELETE FROM d.t#;"))?;
    pipeline.catch_up()?;
    let records = pipeline.records()?;
    for (at, condition) in conditions.iter().enumerate() {
        let selected =
            session.texts(&format!("SELECT id FROM own.t WHERE {condition} ORDER BY id"))?.concat();
        let own = Vec::from_iter(
            records.iter().filter(|record| record.topic.ends_with(&format!(".t{at}"))).cloned(),
        );
        let wanted = ["r", "d"].iter().flat_map(|op| selected.iter().map(move |id| format!("{op}{id}")));
        assert_eq!(outline(&own), Vec::from_iter(wanted).join(" "), "{condition}");
    }
    Ok(())
}

#[test]
fn an_update_across_the_filter_is_an_insert_or_a_delete_and_verify_knows_it() -> Result<()> {
    let mysql = with_table(&[], 3)?;
    let pipeline = Pipeline::new(&mysql)?.with_rules(&[rule("d.*", "v <> 'out'"), rule("d.t", "id != 2")]);
    pipeline.catch_up()?;
    mysql.execute(
        "USE d; UPDATE t SET v = 'OUT'; UPDATE t SET v = NULL WHERE id = 0; UPDATE t SET v = 'in'; UPDATE t SET v = 'on' WHERE id = 1;
         UPDATE t SET id = 9 WHERE id = 2; INSERT INTO t VALUES (3, 'out')",
    )?;
    is_equal(&pipeline)?;
    pipeline.catch_up()?;
    assert_eq!(outline(&pipeline.records()?), "r0 r1 d0 d1 c0 c1 u1 c9");
    mysql.execute("SET sql_log_bin = 0; UPDATE d.t SET v = IF(id = 3, 'in', 'out') WHERE id IN (0, 3)")?;
    mentions(
        &pipeline.exits(1, "verify t.toml")?,
        &[r#"extra      d.t {"id":0}"#, r#"missing    d.t {"id":3}"#],
    )?;
    pipeline.exits(0, "verify t.toml --repair")?;
    pipeline.catch_up()?;
    assert!(outline(&pipeline.records()?).ends_with("c9 c3 d0"));
    is_equal(&pipeline)
}

#[test]
fn the_topic_follows_a_new_filter_and_ddl_that_changes_what_it_means() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 4)?);
    mysql.execute("UPDATE d.t SET v = 'FIRST' WHERE id = 3")?;
    let mut pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with("sink.partitions = 1");
    let mut process = pipeline.start()?;
    let mut wanted = "r0 r1 r2 r3".to_owned();
    for (condition, sql, more) in [
        ("id > 1", "DO 0", " d0 d1"),
        ("id > 0 AND v = 'first'", "DO 0", " c1"),
        ("ID>0 and `v`='first'", "ALTER TABLE d.t MODIFY v VARCHAR(200) COLLATE utf8mb4_bin", " d3"),
        ("id > 0 AND v = 'first'", "ALTER TABLE d.t CHANGE id n INT; DELETE FROM d.t WHERE n = 0", ""),
    ] {
        pipeline = pipeline.with_rules(&[rule("d.t", condition)]);
        pipeline.says(0, &["reload", "t.toml"])?;
        mysql.execute(sql)?;
        wanted += more;
        process.wait_until(condition, |_| Ok(outline(&kafka.read(&pipeline.name)?).starts_with(&wanted)))?;
        pipeline.sync(&mut process, &mysql)?;
        is_equal(&pipeline)?;
    }
    stop(process).map(drop)
}

#[test]
fn histories_stay_unbroken_under_writes_and_crashes() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    create_tables(&mysql)?;
    let workload = Workload::start(&mysql, 7);
    let condition = "v < 2 OR v > 500000 AND n <> 4";
    let pipeline = Pipeline::new(&mysql)?
        .with("snapshot.chunk_rows = 40; snapshot.rows_per_second = 1000")
        .with_rules(&[rule("chaos.*", condition) + ", optional = true"]);
    for fault in ["after-chunk:5", "after-chunk:15", "after-commit:30"] {
        pipeline.spawn(&[], Some(fault))?.wait()?;
    }
    let mut process = pipeline.start()?;
    drop(workload);
    pipeline.sync(&mut process, &mysql)?;
    stop(process)?;
    is_equal(&pipeline)?;
    let mut session = mysql.session()?;
    let tables = "SELECT TABLE_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = 'chaos' AND COLUMN_NAME = 'v'";
    let mut removed = 0;
    for table in session.texts(tables)?.concat() {
        session.execute(&format!("DELETE FROM chaos.`{table}` WHERE ({condition}) IS NOT TRUE"))?;
        removed += session.text("SELECT ROW_COUNT()")?.parse::<u32>()?;
    }
    let records = pipeline.records()?;
    let operations = BTreeSet::from_iter(records.iter().filter_map(|record| record.value["op"].as_str()));
    assert!(removed > 0 && operations.len() == 4, "{removed} {operations:?}");
    history::check_with(&records, &mysql, Promise::Unbroken, &|| Ok(possible_ddl())).map(drop)
}

#[test]
fn a_filter_that_cannot_mean_what_sql_does_is_refused_before_any_row() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(&format!(
        "CREATE DATABASE d; CREATE TABLE d.t ({COLUMNS}); INSERT INTO d.t (id) VALUES (1)"
    ))?;
    let pipeline =
        |condition| Ok::<_, anyhow::Error>(Pipeline::new(&mysql)?.with_rules(&[rule("d.t", condition)]));
    mentions(&pipeline("ci LIKE 'a%'")?.says(2, &["check", "t.toml"])?, &["`LIKE`", "t.toml"])?;
    for (condition, part) in [
        ("state = 1", "the column `state`, which does not exist"),
        ("ci = 1", "text in quotes"),
        ("n = 'one'", "write a number"),
        ("y = 24", "four digits"),
        ("d > '2024-02-30'", "write a date"),
        ("l = '中'", "its character set"),
        ("ci = cs", "one collation"),
        (r#""ci" = 'paid'"#, "two values"),
    ] {
        let pipeline = pipeline(condition)?;
        mentions(&pipeline.says(2, &["run", "t.toml", "--until-caught-up"])?, &[part, "fix: "])?;
        assert!(pipeline.records()?.is_empty());
    }
    let lenient = Pipeline::new(&mysql)?.with_rules(&[rule("d.t", "state = 1") + ", optional = true"]);
    lenient.catch_up()?;
    is_whole(&lenient, &mysql).map(drop)
}

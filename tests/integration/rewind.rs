//! `state rewind`.

use tailrace_tests::Result;
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::servers::{GTIDS, Kafka, Mysql, Record};

use crate::{is_equal, outline, with_table};

/// Its standard output and its log.
fn rewind(pipeline: &Pipeline, code: i32, to: &str) -> Result<String> {
    let output = pipeline.output(&["state", "rewind", "t.toml", "--to", to])?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    assert_eq!(output.status.code(), Some(code), "{text}");
    Ok(text)
}

fn head(mysql: &Mysql) -> Result<String> {
    Ok(mysql.session()?.head()?.to_string())
}

#[test]
fn kafka_gets_the_same_changes_again_across_ddl_from_a_time_a_gtid_or_a_position() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&GTIDS, 2)?);
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with("sink.partitions = 1");
    pipeline.catch_up()?;
    // Some servers log whole seconds.
    mysql.execute("DO SLEEP(1)")?;
    let (time, position, set) = (chrono::Utc::now().to_rfc3339(), head(&mysql)?, mysql.executed()?);
    mysql.execute(
        "USE d; INSERT INTO t VALUES (2, 'a'); FLUSH BINARY LOGS; ALTER TABLE t ADD n INT AFTER id; UPDATE t SET n = 1 WHERE id = 2;
         ALTER TABLE t ADD e ENUM('x', 'y'); CREATE DATABASE other; CREATE TABLE other.u (id INT); DROP DATABASE other;
         INSERT INTO t VALUES (3, 2, 'b', 'y'); DELETE FROM t WHERE id = 0",
    )?;
    pipeline.catch_up()?;
    let first = kafka.read(&pipeline.name)?.split_off(2);
    let gtid = first[0].value["source"]["gtid"].as_str().unwrap_or_default().to_owned();
    let content = |records: &[Record]| {
        Vec::from_iter(
            records.iter().map(|record| ["before", "after", "source"].map(|part| record.value[part].clone())),
        )
    };
    // One GTID of MariaDB is no set.
    let set = if set.contains(':') { set } else { position.clone() };
    for (round, to) in [time, position, gtid, set].iter().enumerate() {
        let laptop = pipeline.elsewhere()?;
        mentions(&rewind(&laptop, 0, to)?, &["consumers get twice", " 4  d.t\n", "DDL is followed again"])?;
        pipeline.catch_up()?;
        let again = kafka.read(&pipeline.name)?.split_off(2 + first.len() * (round + 1));
        assert_eq!(content(&again), content(&first), "{to}");
    }
    assert_eq!(pipeline.exits(0, "schema history t.toml d.t")?.matches("added `n`").count(), 1);
    is_equal(&pipeline)
}

#[test]
fn the_topics_end_equal_after_a_rewind_across_ddl_that_takes_repairs() -> Result<()> {
    let mysql = with_table(&[], 4)?;
    mysql.execute(
        "USE d; CREATE TABLE child (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE);
         CREATE TABLE gone (id INT PRIMARY KEY); CREATE TABLE w (id INT PRIMARY KEY); CREATE TABLE _w_gho (id INT PRIMARY KEY, n INT)",
    )?;
    let pipeline = Pipeline::new(&mysql)?;
    let mut process = pipeline.start()?;
    let position = head(&mysql)?;
    mysql.execute(
        "USE d; INSERT INTO child VALUES (1, 1), (2, 2); DELETE FROM t WHERE id = 1; ALTER TABLE t CHANGE v w VARCHAR(200);
         ALTER TABLE t ADD n INT NOT NULL DEFAULT 5; UPDATE t SET n = 6 WHERE id = 2; INSERT INTO gone VALUES (1); DELETE FROM gone; DROP TABLE gone;
         CREATE TABLE later SELECT id FROM t; INSERT INTO later VALUES (9); INSERT INTO w VALUES (1); INSERT INTO _w_gho VALUES (1, 2);
         RENAME TABLE w TO _w_del, _w_gho TO w; DROP TABLE _w_del; UPDATE w SET n = 3; DELETE FROM t WHERE id = 2",
    )?;
    pipeline.sync(&mut process, &mysql)?;
    mentions(&rewind(&pipeline, 1, &position)?, &["is running"])?;
    mentions(
        &pipeline.tell(&["state", "rewind", "t.toml", "--to", &position, "--dry-run"])?,
        &["d.gone", "nothing has been changed"],
    )?;
    stop(process)?;
    let before = pipeline.records()?.len();
    rewind(&pipeline, 0, &position)?;
    pipeline.catch_up()?;
    let records = pipeline.records()?;
    assert!(outline(&records[before..]).starts_with("c1 c2"), "{}", outline(&records[before..]));
    is_equal(&pipeline)?;
    let keyed = records
        .into_iter()
        .filter(|record| !record.topic.ends_with("later") && !record.topic.ends_with("gone"));
    mysql.execute("DROP TABLE d.later")?;
    history::check_with(&Vec::from_iter(keyed), &mysql, Promise::Converges, &|| {
        Ok("ALTER TABLE v w n".to_owned())
    })
    .map(drop)
}

#[test]
fn a_rewind_that_cannot_be_done_changes_nothing() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let purged = head(&mysql)?;
    mysql.purge()?;
    let unseen = head(&mysql)?;
    mysql.execute("INSERT INTO d.t VALUES (1, 'a'); ALTER TABLE d.t ADD ssn INT, ADD pin INT")?;
    let early = head(&mysql)?;
    mysql.execute("INSERT INTO d.t VALUES (2, 'b', 12345, 678)")?;
    let pipeline =
        Pipeline::new(&mysql)?.with("rules = [{ tables = ['d.t'], exclude_columns = ['ssn', 'pin'] }]");
    pipeline.catch_up()?;
    mysql.execute("ALTER TABLE d.t CHANGE ssn tax INT, DROP pin")?;
    pipeline.catch_up()?;
    let pipeline = pipeline.with("rules = [{ tables = ['d.t'], exclude_columns = ['tax'] }]");
    let state = pipeline.exits(0, "state export t.toml")?;
    for (code, to, part) in [
        (1, &*purged, "there is no"),
        (1, "2001-01-01T00:00:00Z", "oldest binlog file"),
        (1, &head(&mysql)?, "choose an earlier one"),
        (1, &early, "the hidden column `ssn`"),
        (2, "yesterday", "write a time with its offset"),
        (2, "2024-03-01 08:00:00", "write a time with its offset"),
    ] {
        mentions(&rewind(&pipeline, code, to)?, &[part])?;
    }
    let pipeline =
        pipeline.with("rules = [{ tables = ['d.t'], exclude_columns = ['tax', 'ssn'], optional = true }]");
    mentions(&rewind(&pipeline, 1, &early)?, &["the hidden column `pin`"])?;
    let pipeline = pipeline
        .with("rules = [{ tables = ['d.t'], exclude_columns = ['tax', 'ssn', 'pin'], optional = true }]");
    mentions(&rewind(&pipeline, 1, &unseen)?, &["has not seen `d.t` as it was", &format!("choose {early}")])?;
    assert_eq!(pipeline.exits(0, "state export t.toml")?, state);
    rewind(&pipeline, 0, &early)?;
    pipeline.catch_up()?;
    let records = pipeline.records()?;
    assert_eq!(outline(&records), "r0 r1 r2 c2");
    assert!(records.iter().all(|record| record.value["after"].as_object().is_some_and(|row| row.len() == 2)));
    Ok(())
}

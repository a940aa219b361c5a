//! A snapshot does its source no harm, and no table holds up another.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tailrace_tests::pipeline::{Pipeline, ends_with, mentions, url};
use tailrace_tests::proxy::Proxy;
use tailrace_tests::servers::{Kafka, Mysql};
use tailrace_tests::sql::numbers;
use tailrace_tests::{Result, wait_until};

use crate::{is_unbroken, is_whole, with_table};

/// Runs `work` while each of `statements` is repeated in a session of its own. None of those may fail.
fn while_writing(mysql: &Mysql, statements: &[&str], work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (ended, port) = (AtomicBool::new(false), mysql.port);
    std::thread::scope(|scope| {
        let write = |sql: &str| {
            let mut session = tailrace_tests::sql::Session::open(port)?;
            while !ended.load(SeqCst) {
                session.execute(sql)?;
            }
            Ok(())
        };
        let writers: Vec<_> = statements.iter().map(|sql| scope.spawn(move || write(sql))).collect();
        let outcome = work();
        ended.store(true, SeqCst);
        writers.into_iter().map(|writer| writer.join().unwrap()).fold(outcome, Result::and)
    })
}

/// `d.k` has no key, and comes before `d.t`.
fn with_keyless(rows: u32, padding: u32) -> Result<Mysql> {
    let mysql = with_table(&[], 1)?;
    mysql.execute(&format!(
        "CREATE TABLE d.k (id INT, v INT, pad TEXT, KEY (id)); INSERT INTO d.k SELECT i, 0, REPEAT('x', {padding}) FROM {} WHERE i < {rows}",
        numbers(rows.ilog10() + 1)
    ))?;
    Ok(mysql)
}

#[test]
fn a_slow_read_of_a_table_with_no_key_holds_up_neither_ddl_nor_other_tables() -> Result<()> {
    let mysql = with_keyless(20_000, 1000)?;
    let pipeline = Pipeline::new(&mysql)?.with("snapshot.rows_per_second = 40");
    let mut process = pipeline.spawn(&[], None)?;
    process.wait_until("the first rows", |_| Ok(pipeline.status().rows > 0))?;
    mysql.execute("CREATE TABLE d.new LIKE d.t; INSERT INTO d.new VALUES (1, 'meanwhile'); DELETE FROM d.k WHERE id = 19999")?;
    process.wait_until("the other table", |_| {
        Ok(std::fs::read_to_string(pipeline.folder.path.join("out.jsonl"))?.contains("meanwhile"))
    })?;
    assert!(pipeline.status().rows < 10_000);
    mysql.execute("SET lock_wait_timeout = 1; ALTER TABLE d.k ADD w INT")?;
    process.wait_for_log("read `d.k`")?;
    tailrace_tests::pipeline::stop(process)?;
    let pipeline = pipeline.with("snapshot.rows_per_second =");
    pipeline.catch_up()?;
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn a_busy_table_with_no_key_waits_for_its_grant_and_rolls_back_no_writer() -> Result<()> {
    let mysql = with_keyless(2000, 1)?;
    mysql.execute("REVOKE LOCK TABLES ON *.* FROM cdc")?;
    // A slow link leaves no quiet moment.
    let proxy = Proxy::to(mysql.port)?;
    proxy.delay(std::time::Duration::from_millis(5));
    let pipeline = Pipeline::new(&mysql)?.with(&format!("source.url = {}", url(&[proxy.port])));
    let writer = "BEGIN; UPDATE d.k SET v = v + 1 WHERE id = 1999; UPDATE d.k SET v = v + 1 WHERE id = 0; DO SLEEP(0.002); COMMIT";
    while_writing(&mysql, &[writer], || {
        let mut process = pipeline.spawn(&["--until-caught-up"], None)?;
        process.wait_for_log("GRANT LOCK TABLES ON `d`.*")?;
        process.wait_for_log("read `d.t`")?;
        mysql.execute("GRANT LOCK TABLES ON d.* TO cdc")?;
        ends_with(&mut process, 0).map(drop)
    })?;
    pipeline.catch_up()?;
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn a_locked_table_is_no_outage_and_the_others_go_first() -> Result<()> {
    let mysql = with_keyless(10, 1)?;
    let (pipeline, mut holder) = (Pipeline::new(&mysql)?.with("source.startup = 'latest'"), mysql.session()?);
    let mut process = pipeline.start()?;
    pipeline.exits(0, "pause t.toml")?;
    process.wait_for_log("paused")?;
    pipeline.exits(0, "snapshot t.toml d.k d.t")?;
    holder.execute("LOCK TABLES d.k WRITE")?;
    pipeline.exits(0, "resume t.toml")?;
    process.wait_for_log("read `d.t`")?;
    process.wait_for_log("mysql-lock")?;
    holder.execute("UNLOCK TABLES")?;
    process.wait_for_log("read `d.k`")?;
    assert_eq!(pipeline.status().retries, 0, "{}", process.log());
    Ok(())
}

#[test]
fn a_read_behind_a_link_that_went_silent_keeps_no_lock() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    mysql.execute(&format!(
        "ALTER TABLE d.t MODIFY v MEDIUMTEXT; INSERT INTO d.t SELECT i, REPEAT('x', 40000) FROM {}",
        numbers(3)
    ))?;
    let (proxy, mut session) = (Proxy::to(mysql.port)?, mysql.session()?);
    proxy.delay(std::time::Duration::from_millis(20));
    let pipeline = Pipeline::new(&mysql)?.with(&format!("source.url = {}", url(&[proxy.port])));
    let _process = pipeline.spawn(&[], None)?;
    let reads =
        "SELECT ID FROM information_schema.PROCESSLIST WHERE USER = 'cdc' AND INFO LIKE 'SELECT `id`, `v`%'";
    wait_until("a chunk's read", || Ok(!session.rows(reads)?.is_empty()))?;
    proxy.freeze();
    session.execute("SET lock_wait_timeout = 40; ALTER TABLE d.t ADD w INT")
}

#[test]
fn a_key_with_a_descending_part_is_read_in_linear_time() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(&format!(
        "CREATE DATABASE d; CREATE TABLE d.t (a INT, b INT, PRIMARY KEY (a, b DESC)); INSERT INTO d.t SELECT i DIV 7, i FROM {}",
        numbers(4)
    ))?;
    let handled = || {
        let counters = mysql.session()?.texts("SHOW GLOBAL STATUS LIKE 'Handler_read_next'")?;
        Ok::<u64, anyhow::Error>(counters.iter().filter_map(|row| row[1].parse::<u64>().ok()).sum())
    };
    let (pipeline, before) = (Pipeline::new(&mysql)?.with("snapshot.chunk_rows = 25"), handled()?);
    pipeline.spawn(&[], Some("after-chunk:50"))?.wait()?;
    pipeline.catch_up()?;
    let rows = handled()? - before;
    assert!(
        rows < 300_000,
        "the server has read {rows} rows; sorting the rest for each chunk takes 2 million"
    );
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn large_writes_do_not_starve_a_snapshot() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    mysql.execute(&format!(
        "ALTER TABLE d.t MODIFY v TEXT, ADD n INT DEFAULT 0; INSERT INTO d.t (id, v) SELECT i, REPEAT('x', 30000) FROM {}",
        numbers(3)
    ))?;
    let pipeline = Pipeline::new(&mysql)?.with("sink.kind = 'stdout'; sink.path =; rules = [{ tables = ['d.t'], exclude_columns = ['v'] }]; snapshot.chunk_rows = 100");
    while_writing(&mysql, &["UPDATE d.t SET n = n + 1; DO SLEEP(0.3)"], || {
        let mut process = pipeline.spawn(&[], None)?;
        process.wait_for_log("the snapshot is complete")?;
        mentions(&process.log(), &["read `d.t`: 1000 rows"])
    })
}

#[test]
fn a_busy_table_with_no_key_is_repaired_in_kafka_after_a_gap() -> Result<()> {
    let mysql = with_keyless(10, 1)?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared());
    pipeline.catch_up()?;
    mysql.execute("DELETE FROM d.k WHERE id < 3; INSERT INTO d.k VALUES (0, 0, ''), (0, 0, '')")?;
    mysql.purge()?;
    let writer = "INSERT INTO d.k VALUES (0, 0, ''), (0, 1, ''); UPDATE d.k SET v = 1 - v WHERE id = 0 LIMIT 1; DELETE FROM d.k WHERE id = 0 LIMIT 2";
    while_writing(&mysql, &[&format!("{writer}; DO SLEEP(0.002)")], || {
        // The request stays on the other machine, so the pipeline makes the comparison again.
        pipeline.elsewhere()?.exits(0, "verify t.toml --repair")?;
        pipeline.catch_up().map(drop)
    })?;
    pipeline.catch_up()?;
    is_unbroken(&pipeline, &mysql)
}

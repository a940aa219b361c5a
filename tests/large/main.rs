//! The limits that only a large input shows. Each test prints its figures.

use std::time::Instant;

use tailrace_tests::pipeline::{Pipeline, stop};
use tailrace_tests::process::free_port;
use tailrace_tests::servers::{Kafka, Mysql};
use tailrace_tests::sql::numbers;
use tailrace_tests::{Context, Result};

const ROOMY: [&str; 2] = ["--innodb-buffer-pool-size=2G", "--loose-innodb-redo-log-capacity=2G"];

#[test]
fn ten_million_rows_in_one_transaction_pass_in_150_mib() -> Result<()> {
    let port = free_port();
    let (kafka, mysql) = (Kafka::start_on(port, port, true)?, Mysql::start(&[])?);
    // BLACKHOLE logs its rows like any table, and spares the time to store them.
    mysql
        .execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v CHAR(32)) ENGINE = BLACKHOLE")?;
    for compression in ["OFF", "ON"] {
        let pipeline = Pipeline::new(&mysql)?.to_kafka(&kafka).with("source.startup = 'latest'");
        pipeline.catch_up()?;
        let mut session = mysql.session()?;
        let start = session.head()?;
        session.execute(&format!(
            "SET binlog_transaction_compression = {compression}; INSERT INTO d.t SELECT i, MD5(i) FROM {}",
            numbers(7)
        ))?;
        let events = session
            .texts(&format!("SHOW BINLOG EVENTS IN '{}' FROM {} LIMIT 2", start.file, start.offset))?;
        assert_eq!(events[1][2] == "Transaction_payload", compression == "ON");
        let mut process = pipeline.start()?;
        // Each wait has its own limit, so a slow machine passes as long as it makes progress.
        for millions in 1..10 {
            process
                .wait_until("a million more", |_| Ok(pipeline.status().messages >= millions * 1_000_000))?;
        }
        pipeline.sync(&mut process, &mysql)?;
        let memory = process.peak_memory()?;
        println!("compression {compression}: {memory} MiB");
        assert_eq!(pipeline.status().messages, 10_000_000);
        assert!(memory <= 150);
        stop(process)?;
    }
    Ok(())
}

#[test]
fn offsets_past_four_gibibytes_are_published_and_resumed_from() -> Result<()> {
    let mysql = Mysql::start(&ROOMY)?;
    mysql.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); CREATE TABLE d.filler (b LONGBLOB) ENGINE = BLACKHOLE")?;
    let pipeline = Pipeline::new(&mysql)?.with("source.tables = ['d.t']");
    pipeline.catch_up()?;
    mysql.execute(&format!(
        "BEGIN; INSERT INTO d.t VALUES (1); INSERT INTO d.filler SELECT REPEAT('x', 4400000) FROM {}; INSERT INTO d.t VALUES (2); COMMIT",
        numbers(3)
    ))?;
    pipeline.catch_up()?;
    let offset = pipeline.records()?[1].value["source"]["pos"].as_u64().context("no position")?;
    println!("a row at offset {offset}");
    assert!(offset > 1 << 32);

    // The server starts a new file after such a transaction, so only a start point leads back into it.
    let end = mysql.session()?.texts("SHOW BINARY LOGS")?.remove(0);
    let events = format!("source.startup = {{ file = '{}', position = {} }}", end[0], end[1]);
    mysql.execute("INSERT INTO d.t VALUES (3)")?;
    let later = Pipeline::new(&mysql)?.with("source.tables = ['d.t']").with(&events);
    later.catch_up()?;
    assert_eq!(later.records()?.len(), 1);

    let endpoint = format!("mysql://root@127.0.0.1:{}", mysql.port);
    let endpoint = tailrace_mysql::Endpoint::parse(&endpoint).map_err(anyhow::Error::msg)?;
    let (server, _) = tailrace_mysql::Server::connect(&endpoint, &endpoint.hosts[0], &Default::default())?;
    let from = tailrace_model::Position::new(&end[0], offset);
    let mut dump =
        tailrace_mysql::Dump::open(&server, tailrace_mysql::DumpFrom::Position(&from), &mysql.folder.path)?;
    let first = tailrace_tests::wait_for("an event", || Ok(dump.next_batch()?.frames.into_iter().next()))?;
    assert_eq!(first.start(), offset);
    Ok(())
}

#[test]
fn ten_thousand_tables_are_all_captured() -> Result<()> {
    let mysql = Mysql::start(&[ROOMY[0], "--innodb-file-per-table=OFF"])?;
    let mut session = mysql.session()?;
    for at in 0..10_000 {
        session.execute(&format!(
            "CREATE DATABASE IF NOT EXISTS d{0}; CREATE TABLE d{0}.t{at} (id INT PRIMARY KEY, k INT, c CHAR(120), pad CHAR(60), \
             t DATETIME(3), d DECIMAL(12,2), KEY (k))",
            at / 500
        ))?;
    }
    let pipeline = Pipeline::new(&mysql)?.with("source.startup = 'latest'");
    for start in ["first", "second"] {
        let began = Instant::now();
        pipeline.catch_up()?;
        println!("the {start} start, up to its exit: {:.2?}", began.elapsed());
    }
    session.execute("INSERT INTO d19.t9999 (id) VALUES (1)")?;
    pipeline.catch_up()?;
    let (snapshot, began) = (Pipeline::new(&mysql)?, Instant::now());
    assert_eq!(snapshot.catch_up()?.matches(" read `").count(), 10_000);
    println!("a snapshot of them all: {:.2?}", began.elapsed());
    assert_eq!((pipeline.records()?.len(), snapshot.records()?.len()), (1, 1));
    Ok(())
}

//! Servers that go away, change places or lose their logs, and disks that fail.

use tailrace_model::Writes;
use tailrace_mysql::{Endpoint, Server};
use tailrace_runtime::SledStore;
use tailrace_tests::Result;
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, ends_with, mentions, stop, url};
use tailrace_tests::process::free_port;
use tailrace_tests::proxy::Proxy;
use tailrace_tests::servers::{Flavor, GTIDS, Kafka, Mysql};
use tailrace_tests::sql::numbers;

use crate::{is_whole, outline, with_table};

#[test]
fn a_half_open_connection_and_a_restart_are_survived() -> Result<()> {
    let mut mysql = with_table(&[], 1)?;
    let proxy = Proxy::to(mysql.port)?;
    let pipeline = Pipeline::new(&mysql)?.with(&format!("source.url = {}", url(&[proxy.port])));
    let mut process = pipeline.start()?;
    proxy.silence();
    mysql.execute("INSERT INTO d.t VALUES (1, '')")?;
    process.wait_for_log("no connection to MySQL")?;
    mysql.restart()?;
    mysql.execute("INSERT INTO d.t VALUES (2, '')")?;
    pipeline.sync(&mut process, &mysql)?;
    mysql.kill();
    process.wait_until("a retry", |_| Ok(pipeline.status().phase == tailrace_runtime::Phase::Retrying))?;
    stop(process)?;
    assert_eq!(outline(&pipeline.records()?), "r0 c1 c2");
    Ok(())
}

#[test]
fn a_half_open_connection_to_kafka_or_for_queries_is_noticed() -> Result<()> {
    let (mysql, port) = (with_table(&[], 1)?, free_port());
    let proxy = Proxy::to(port)?;
    let kafka = Kafka::start_on(port, proxy.port, false)?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(&kafka);
    let mut process = pipeline.start()?;
    proxy.silence();
    mysql.execute("INSERT INTO d.t VALUES (1, '')")?;

    let proxy = Proxy::to(mysql.port)?;
    let endpoint = Endpoint::parse(&format!("mysql://root@127.0.0.1:{}", proxy.port)).unwrap();
    let (server, mut connection) = Server::connect(&endpoint, &endpoint.hosts[0], &Default::default())?;
    proxy.silence();
    let error = server.head(&mut connection).unwrap_err();
    assert!(error.is_retryable() && error.summary().contains("has gone silent"), "{error}");

    pipeline.sync(&mut process, &mysql)?;
    mentions(&process.log(), &["no answer from Kafka"])?;
    assert_eq!(outline(&kafka.read(&pipeline.name)?), "r0 c1");
    Ok(())
}

#[test]
fn a_kafka_outage_means_waiting_in_bounded_memory() -> Result<()> {
    let (mut kafka, mysql) = (Kafka::start()?, with_table(&[], 1)?);
    let pipelines = [
        Pipeline::new(&mysql)?.to_kafka(&kafka),
        Pipeline::new(&mysql)?.to_kafka(&kafka).with("sink.delivery = 'at-least-once'"),
    ];
    let mut processes = [pipelines[0].start()?, pipelines[1].start()?];
    kafka.kill();
    mysql.execute(&format!(
        "ALTER TABLE d.t MODIFY v MEDIUMTEXT; INSERT INTO d.t SELECT i + 1, REPEAT('x', 150000) FROM {}",
        numbers(3)
    ))?;
    for process in &mut processes {
        process.wait_for_log("trying again")?;
        assert!(process.peak_memory()? < 100, "{} MiB for a backlog of 143", process.peak_memory()?);
    }
    kafka.restart()?;
    for ((pipeline, process), promise) in
        pipelines.iter().zip(&mut processes).zip([Promise::Unbroken, Promise::Converges])
    {
        pipeline.sync(process, &mysql)?;
        history::check(&kafka.read(&pipeline.name)?, &mysql, promise)?;
    }
    Ok(())
}

#[test]
fn failover_goes_on_by_gtid_and_refuses_a_server_that_is_behind() -> Result<()> {
    let mut primary = with_table(&GTIDS, 1)?;
    let replica = Mysql::start(&[GTIDS[0], GTIDS[1], "--server-id=2"])?;
    let pipeline = Pipeline::new(&primary)?;
    pipeline.catch_up()?;
    let pipeline = pipeline.with(&format!("source.url = {}", url(&[replica.port])));
    pipeline.fails(&["error[server-mismatch]", "lacks transactions"])?;

    let pipeline = pipeline.with(&format!("source.url = {}", url(&[primary.port, replica.port])));
    replica.execute("FLUSH BINARY LOGS")?;
    replica.follow(&primary)?;
    let mut process = pipeline.start()?;
    primary.execute("ALTER TABLE d.t ADD w INT FIRST; INSERT INTO d.t (id) VALUES (1)")?;
    replica.catch_up_with(&primary)?;
    primary.kill();
    replica.execute("INSERT INTO d.t (id) VALUES (2)")?;
    pipeline.sync(&mut process, &replica)?;
    assert_eq!(is_whole(&pipeline, &replica)?, 3);
    Ok(())
}

#[test]
fn a_file_position_is_refused_on_another_server() -> Result<()> {
    let (first, second) = (with_table(&[], 1)?, with_table(&["--server-id=2"], 0)?);
    let pipeline = Pipeline::new(&first)?;
    first.execute("UPDATE d.t SET v = 'ahead'; UPDATE d.t SET v = 'further ahead'")?;
    pipeline.catch_up()?;
    pipeline
        .with(&format!("source.url = {}", url(&[second.port])))
        .fails(&["error[server-mismatch]"])
        .map(drop)
}

#[test]
fn a_purged_or_reset_binlog_stops_or_by_option_sends_the_difference() -> Result<()> {
    for options in [&GTIDS[..], &[]] {
        let mysql = with_table(options, 1)?;
        let pipeline = Pipeline::new(&mysql)?;
        pipeline.catch_up()?;
        mysql.execute("INSERT INTO d.t VALUES (1, '')")?;
        mysql.purge()?;
        let range = if options.is_empty() { "up to binlog.000002:4" } else { ":4 have been purged" };
        pipeline.fails(&[
            "error[binlog-purged]",
            if mysql.flavor == Flavor::MariaDb { "after 0-1-3" } else { range },
            "on_purged",
        ])?;
        let pipeline = pipeline.with("source.on_purged = 'snapshot'");
        mentions(&pipeline.catch_up()?, &["[binlog-gap]"])?;
        assert_eq!(outline(&pipeline.records()?), "r0 c1");

        // The new log has the old one's names, and is longer.
        mysql.reset()?;
        mysql.execute(&format!("FLUSH BINARY LOGS; {}", "UPDATE d.t SET v = UUID();".repeat(9)))?;
        pipeline.with("source.on_purged =").fails(&["error[binlog-purged]", "was reset"])?;
    }
    Ok(())
}

#[test]
fn a_full_disk_and_a_damaged_or_newer_store_destroy_nothing() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    mysql.execute(&format!("INSERT INTO d.t SELECT i + 1, REPEAT('x', 200) FROM {}", numbers(4)))?;
    // A limit on the size of files fails a write just as a full disk does.
    let log = ends_with(&mut pipeline.spawn_limited(r#"trap "" XFSZ; ulimit -f 4000"#, &[])?, 1)?;
    mentions(&log, &["error[disk]", "out.jsonl"])?;
    let mut status = pipeline.limited(r#"trap "" XFSZ; ulimit -f 0"#, &["status", "t.toml"])?;
    mentions(&tailrace_tests::process::output(&mut status)?, &["binlog.0", "error[disk]"])?;
    pipeline.catch_up()?;
    is_whole(&pipeline, &mysql)?;

    let rewrite = |from: &str, to: &str| -> Result<()> {
        let mut store = SledStore::lock(&pipeline.state_folder())?;
        let edit = |(key, value): (String, Vec<u8>)| {
            (key, Some(String::from_utf8_lossy(&value).replace(from, to).into_bytes()))
        };
        let writes: Writes = store.load()?.into_iter().map(edit).collect();
        Ok(store.write(&writes)?)
    };
    for (from, to, code) in [
        (r#""format":2"#, r#""format":99"#, "error[state-newer]"),
        ("binlog.0", "binlog.9", "error[state-damaged]"),
    ] {
        rewrite(from, to)?;
        pipeline.fails(&[code])?;
        rewrite(to, from)?;
    }
    pipeline.catch_up()?;
    is_whole(&pipeline, &mysql)?;
    std::fs::write(pipeline.state_folder().join("sled/db"), "")?;
    pipeline.fails(&["error[state-damaged]"]).map(drop)
}

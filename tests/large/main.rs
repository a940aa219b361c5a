//! The limits that only a large input shows. Each test prints its figures.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset, TopicPartitionList};
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::{Pipeline, stop};
use tailrace_tests::process::{Process, free_port};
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
        tailrace_mysql::Dump::open(&server, tailrace_binlog::DumpFrom::Position(&from), &mysql.folder.path)?;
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

/// All sixteen read their snapshots at once, and later drain their backlogs at once.
#[test]
fn sixteen_servers_of_500_tables_pass_in_512_mib() -> Result<()> {
    const ROWS: u64 = 300_000;
    let (port, columns) = (
        free_port(),
        "(id INT PRIMARY KEY, k INT, c CHAR(120), pad CHAR(60), t DATETIME(3), d DECIMAL(12,2))",
    );
    let values = "RAND() * 1e9, HEX(RANDOM_BYTES(60)), HEX(RANDOM_BYTES(30)), NOW(3), RAND() * 1e9";
    let kafka = Kafka::start_on(port, port, true)?;
    let servers: Vec<_> =
        (0..16).map(|_| Mysql::start(&["--innodb-file-per-table=OFF"])).collect::<Result<_>>()?;
    let in_each = |sql: &str| {
        std::thread::scope(|scope| {
            let threads: Vec<_> = servers.iter().map(|mysql| scope.spawn(|| mysql.execute(sql))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    };
    let create = |at| format!("CREATE TABLE d.t{at} {columns}; INSERT INTO d.t{at} SELECT -1, {values};");
    let fill = format!("INSERT INTO d.t0 SELECT i, {values} FROM {} WHERE i < {ROWS}", numbers(6));
    in_each(&format!(
        "SET sql_log_bin = 0; CREATE DATABASE d; {} {fill}",
        String::from_iter((0..500).map(create))
    ))?;
    let (pipeline, http) = (
        Pipeline::new(&servers[0])?.to_kafka(&kafka).with_shards(&servers).with("format.values ="),
        Http(free_port()),
    );
    let (mut process, began) = (pipeline.spawn(&["--listen", &http.0.to_string()], None)?, Instant::now());
    process.wait_for_log("serving")?;
    let reach = |process: &mut Process, phase: &str, began: Instant, (from, to): (u64, u64)| {
        let (cpu, mut sent) = (process.cpu_seconds()?, from);
        while sent < to {
            let before = sent;
            process.wait_until("more rows", |_| {
                let all = http.json("/api/v1/pipelines")?;
                sent = (0..servers.len()).filter_map(|at| all[at]["rows"].as_u64()).sum();
                Ok(sent > before)
            })?;
        }
        let (cpu, memory) = (process.cpu_seconds()? - cpu, process.peak_memory()?);
        println!(
            "{phase}: {} rows in {:.0?} and {cpu:.0} CPU seconds; at most {memory} MiB so far",
            to - from,
            began.elapsed()
        );
        assert_eq!(sent, to);
        assert!(memory <= 512);
        Ok::<_, anyhow::Error>(())
    };
    let rows = 16 * (ROWS + 500);
    reach(&mut process, "snapshots", began, (0, rows))?;
    pipeline.exits(0, "pause t.toml")?;
    process.wait_until("the pause", |process| Ok(process.log().matches("paused until").count() == 16))?;
    let update = |at| format!("UPDATE d.t{at} SET k = k + 1 WHERE id = -1;");
    let batch = |at| format!("UPDATE d.t0 SET k = k + 1 WHERE id BETWEEN {at} AND {at} + 9999;");
    in_each(&(0..500).map(update).chain((0..ROWS).step_by(10_000).map(batch)).collect::<String>())?;
    pipeline.exits(0, "resume t.toml")?;
    reach(&mut process, "backlogs", Instant::now(), (rows, 2 * rows))?;
    let (cpu, window) = (process.cpu_seconds()?, std::time::Duration::from_secs(20));
    std::thread::sleep(window);
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.id()))?.count();
    println!(
        "idle: {:.1}% of a core, {threads} threads",
        100.0 * (process.cpu_seconds()? - cpu) / window.as_secs_f64()
    );
    stop(process).map(drop)
}

#[test]
fn an_update_of_a_large_row_takes_at_most_four_times_its_size() -> Result<()> {
    const MIB: u64 = 200;
    let mysql = Mysql::start(&["--max-allowed-packet=1G"])?;
    mysql.execute("CREATE DATABASE d")?;
    for kind in ["TEXT", "BLOB"] {
        let value = |letter| format!("REPEAT('{letter}', {MIB} << 20)");
        mysql.execute(&format!("CREATE TABLE d.{kind}_ (id INT PRIMARY KEY, n INT, v LONG{kind}); INSERT INTO d.{kind}_ VALUES (1, 0, {})", value('x')))?;
        for (change, envelope) in [
            ("n = 1".to_owned(), "debezium-json"),
            (format!("v = {}", value('y')), "debezium-json"),
            (format!("v = {}", value('z')), "canal-json"),
        ] {
            let keys = format!("source.startup = 'latest'; format.values =; format.envelope = '{envelope}'");
            let pipeline = Pipeline::new(&mysql)?.with(&keys);
            let mut process = pipeline.start()?;
            mysql.execute(&format!("UPDATE d.{kind}_ SET {change}"))?;
            pipeline.sync(&mut process, &mysql)?;
            let memory = process.peak_memory()?;
            println!("{kind}, {change}, {envelope}: {memory} MiB");
            assert!(pipeline.status().messages == 1 && memory <= 4 * MIB);
        }
    }
    Ok(())
}

#[test]
fn a_cascade_among_a_million_children_needs_no_repair() -> Result<()> {
    const DELETES: u32 = 3000;
    let port = free_port();
    let (kafka, mysql) = (Kafka::start_on(port, port, true)?, Mysql::start(&ROOMY)?);
    mysql.execute(&format!(
        "CREATE DATABASE d; USE d; CREATE TABLE parent (id INT PRIMARY KEY);
         CREATE TABLE child (id INT PRIMARY KEY, parent INT, v CHAR(32), FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE);
         SET sql_log_bin = 0, foreign_key_checks = 0; INSERT INTO parent SELECT i FROM {};
         INSERT INTO child SELECT i, i % 100000, MD5(i) FROM {} ORDER BY i; ANALYZE TABLE child",
        numbers(5),
        numbers(6)
    ))?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(&kafka).with("format.values =");
    println!(
        "{}",
        pipeline
            .exits(0, "check t.toml")?
            .lines()
            .find(|line| line.contains("of disk"))
            .context("no estimate")?
    );
    let began = Instant::now();
    let mut process = pipeline.start()?;
    pipeline.sync(&mut process, &mysql)?;
    println!("the snapshot: {:.1?}", began.elapsed());
    let consumer = kafka.consumer("read_committed")?;
    let mut end = TopicPartitionList::new();
    let topic = format!("{}.d.child", pipeline.name);
    end.add_partition_offset(
        &topic,
        0,
        Offset::Offset(consumer.fetch_watermarks(&topic, 0, Duration::from_secs(10))?.1),
    )?;
    consumer.assign(&end)?;
    let mut delays = Vec::new();
    std::thread::scope(|scope| {
        let deletes = scope.spawn(|| {
            let (mut session, began) = (mysql.session()?, Instant::now());
            (0..DELETES).try_for_each(|at| {
                std::thread::sleep((Duration::from_millis(10) * at).saturating_sub(began.elapsed()));
                session.execute(&format!("DELETE FROM d.parent WHERE id = {}", at * 7919 % 100_000))
            })
        });
        while delays.len() < 10 * DELETES as usize {
            if let Ok(message) = consumer.poll(Duration::from_secs(60)).context("no delete comes")?
                && let Some(value) = message.payload()
            {
                let committed = serde_json::from_slice::<serde_json::Value>(value)?["source"]["ts_ms"]
                    .as_i64()
                    .context("no time")?;
                delays.push(chrono::Utc::now().timestamp_millis() - committed);
            }
        }
        deletes.join().unwrap()
    })?;
    delays.sort_unstable();
    let memory = process.peak_memory()?;
    println!(
        "from commit to a child's delete: p50 {} ms, p99 {} ms; {memory} MiB",
        delays[delays.len() / 2],
        delays[delays.len() * 99 / 100]
    );
    // A repair's delete has the time at which it was sent.
    assert!(!process.log().contains("repairing") && memory <= 150);
    stop(process)?;
    let index = pipeline.folder.path.join("tailrace-state").join(&pipeline.name).join("cascades");
    println!("the index: {} MiB", (index.metadata()?.blocks() * 512) >> 20);
    Ok(())
}

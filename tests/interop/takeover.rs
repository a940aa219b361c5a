//! Real Debezium is stopped under writes, and Tailrace goes on from its settings and its offset.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tailrace_tests::history::{self, Promise};
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::Pipeline;
use tailrace_tests::process::Process;
use tailrace_tests::servers::{Debezium, GTIDS, Kafka, Mysql, Record};
use tailrace_tests::sql::numbers;
use tailrace_tests::{Context, Result, ensure};

use crate::debezium_captures::steady;

/// Small batches keep it behind the writer, so that it stops inside a transaction.
const COMMON: &str = r"table.include.list=d\\.orders_\\d+,d.user
    column.exclude.list=d.user.pin
    max.batch.size=7
    max.queue.size=14
    poll.interval.ms=20
    topic.creation.default.partitions=3
    topic.creation.default.replication.factor=1";

fn server(options: &[&str]) -> Result<Mysql> {
    let mysql = Mysql::start(&[options, &["--binlog-row-event-max-size=1024"]].concat())?;
    mysql.execute(
        "CREATE DATABASE d; USE d; CREATE TABLE orders_1 (id INT PRIMARY KEY, n BIGINT, v VARCHAR(9)); CREATE TABLE orders_2 LIKE orders_1;
         CREATE TABLE user (id INT PRIMARY KEY, at DATETIME(3), sum DECIMAL(9,2), pin INT); CREATE TABLE other LIKE user",
    )?;
    Ok(mysql)
}

fn write(mysql: &Mysql, round: u32) -> Result<()> {
    mysql.execute(&format!(
        "USE d; BEGIN; REPLACE INTO orders_1 SELECT i, {round}, 'a' FROM {0}; REPLACE INTO other (id) VALUES (1);
         REPLACE INTO orders_2 SELECT i, {round}, 'b' FROM {0}; DELETE FROM orders_1 WHERE id % 9 = {round} % 9;
         REPLACE INTO user VALUES ({round} % 5, NOW(3), {round} / 4, 1234); COMMIT; DO SLEEP(0.1)",
        numbers(2)
    ))
}

/// The config that `import` gives. All must have been carried over.
pub fn import(tools: &Pipeline, arguments: &str) -> Result<String> {
    tools.exits(0, &format!("import {arguments}"))
}

pub fn catch_up(tools: &Pipeline, config: &str) -> Result<String> {
    std::fs::write(tools.folder.path.join("imported.toml"), config)?;
    tools.exits(0, "run imported.toml --until-caught-up")
}

/// Has `stop` end Debezium under writes and return its config with its offset. Fails unless the topics then have just
/// what Tailrace alone would have sent, with each key in one partition.
fn take_over(
    (mysql, peer, process): (&Mysql, &Debezium, &mut Process),
    stop: impl FnOnce(&mut Process, &Pipeline) -> Result<String>,
) -> Result<Vec<Record>> {
    let (kafka, tools, alone) = (Kafka::shared(), Pipeline::new(mysql)?, Pipeline::new(mysql)?);
    let files =
        format!("{0}/connector.properties --worker {0}/worker.properties", peer.folder.path.display());
    let to_file = import(&alone, &format!("debezium {files}"))?
        .replace(r#""kafka""#, "'file'\npath = 'out.jsonl'\nwith_key = true");
    catch_up(&alone, &to_file)?;
    let is_over = AtomicBool::new(false);
    let theirs = std::thread::scope(|scope| {
        let writer = scope
            .spawn(|| (0..).take_while(|_| !is_over.load(Relaxed)).try_for_each(|round| write(mysql, round)));
        let outcome = (|| {
            process.wait_until("some rows", |_| Ok(kafka.read(&peer.name)?.len() > 700))?;
            let (config, theirs) = (stop(process, &tools)?, kafka.read(&peer.name)?.len());
            ensure!(!config.contains("rows = 0"), "it has not stopped among rows:\n{config}");
            catch_up(&tools, &config).map(|_| (config, theirs))
        })();
        is_over.store(true, Relaxed);
        writer.join().unwrap().and(outcome)
    });
    let (config, theirs) = theirs?;
    catch_up(&tools, &config)?;
    catch_up(&alone, &to_file)?;
    let joined = kafka.read(&peer.name)?;
    ensure!(joined.len() > theirs, "Tailrace has sent nothing");
    let mut partitions = BTreeMap::new();
    for Record { topic, key, partition, .. } in &joined {
        ensure!(
            partitions.entry((topic, key.to_string())).or_insert(partition) == &partition,
            "{key} has moved"
        );
    }
    let by_key = |records: &[Record]| {
        let mut histories = BTreeMap::<_, Vec<_>>::new();
        for record in records {
            histories.entry((record.topic.clone(), record.key.to_string())).or_default().push(steady(record));
        }
        histories
    };
    let (found, expected) = (by_key(&joined), by_key(&alone.records()?));
    for ((key, found), expected) in found.iter().zip(expected.values()) {
        let at =
            found.iter().zip(expected).position(|(a, b)| a != b).unwrap_or(found.len().min(expected.len()));
        ensure!(
            found == expected,
            "{key:?}, at {at}:\n{:?}\n{:?}",
            found.get(at).map(Value::to_string),
            expected.get(at).map(Value::to_string)
        );
    }
    ensure!(found.keys().eq(expected.keys()), "the keys differ");
    Ok(joined)
}

#[test]
fn from_a_standalone_workers_file_with_schemas_and_merged_tables() -> Result<()> {
    let mysql = server(&GTIDS)?;
    let keys = r"key.converter=org.apache.kafka.connect.json.JsonConverter
        value.converter=org.apache.kafka.connect.json.JsonConverter
        transforms=merge
        transforms.merge.type=io.debezium.transforms.ByLogicalTableRouter
        transforms.merge.topic.regex=(.*)\\.orders_\\d+
        transforms.merge.topic.replacement=$1.orders";
    let peer = Debezium::new(&mysql, Kafka::shared(), &format!("{COMMON}\n{keys}"))?;
    let mut joined = take_over((&mysql, &peer, &mut peer.start()?), |process, tools| {
        process.signal(Signal::SIGTERM)?;
        process.wait()?;
        let folder = peer.folder.path.display();
        import(
            tools,
            &format!(
                "debezium {folder}/connector.properties --worker {folder}/worker.properties --offsets {folder}/offsets"
            ),
        )
    })?;
    let unwrap =
        |records: &mut [Record]| records.iter_mut().for_each(|own| own.value = own.value["payload"].take());
    unwrap(&mut joined);
    mysql.execute("DROP TABLE d.other; DROP TABLE d.user")?;
    assert!(history::check(&joined, &mysql, Promise::Unbroken)? > 700);

    // The way back. One of the last rows goes to each partition.
    mysql.execute(&format!("REPLACE INTO d.orders_2 SELECT i, -1, 'back' FROM {}", numbers(2)))?;
    let mut again = Vec::new();
    peer.start()?.wait_until("the last rows", |_| {
        again = Kafka::shared().read(&peer.name)?;
        unwrap(&mut again);
        Ok(again.iter().filter(|record| record.value["after"]["v"] == "back").count() == 100)
    })?;
    assert!(again.len() > joined.len() + 100);
    history::check(&again, &mysql, Promise::Converges).map(drop)
}

#[test]
fn from_a_distributed_workers_topic_or_api_with_unwrapped_rows() -> Result<()> {
    let mysql = server(&[])?;
    let keys = r"decimal.handling.mode=string
        transforms=unwrap,route
        transforms.unwrap.type=io.debezium.transforms.ExtractNewRecordState
        transforms.unwrap.delete.tombstone.handling.mode=rewrite
        transforms.unwrap.add.fields=op,table
        transforms.route.type=org.apache.kafka.connect.transforms.RegexRouter
        transforms.route.regex=([^.]+)\\.d\\.(.*)
        transforms.route.replacement=$1_$2_v1";
    let peer = Debezium::new(&mysql, Kafka::shared(), &format!("{COMMON}\n{keys}"))?;
    let (mut process, http, folder) = (peer.start_distributed("")?, Http(peer.port), &peer.folder.path);
    let path = format!("/connectors/{}", peer.name);
    take_over((&mysql, &peer, &mut process), |process, tools| {
        ensure!(http.call(&format!("PUT {path}/stop"), &[], "")?.0 < 300, "it does not stop");
        process
            .wait_until("the stop", |_| Ok(http.json(&format!("{path}/status"))?["tasks"] == json!([])))?;
        std::fs::write(folder.join("offsets.json"), http.text(&format!("{path}/offsets"))?)?;
        std::fs::write(folder.join("connector.json"), http.text(&path)?)?;
        let folder = folder.to_str().context("no path")?;
        let from = |place: String| {
            import(
                tools,
                &format!("debezium {folder}/connector.json --worker {folder}/worker.properties {place}"),
            )
        };
        let config = from(format!("--offsets {folder}/offsets.json"))?;
        ensure!(
            from(format!("--offsets-topic _{}.offset", peer.name))? == config,
            "the topic has another offset"
        );
        Ok(config)
    })
    .map(drop)
}

#[test]
fn an_import_hides_just_what_debezium_hides() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), Mysql::start(&[])?);
    mysql.execute(
        "CREATE DATABASE d; USE d; CREATE TABLE People (id INT, name VARCHAR(9), note TEXT, age INT, PRIMARY KEY (id, name));
         CREATE TABLE cards (id INT PRIMARY KEY, pin INT, number VARCHAR(20)); CREATE TABLE Salaries (id INT PRIMARY KEY)",
    )?;
    let keys = "database.include.list=d\ntable.exclude.list=d.salaries\ncolumn.mask.with.4.chars=d.people.*\n\
                column.exclude.list=.*\\\\.PIN,d.cards.id\ncolumn.truncate.to.4.chars=d.cards.number";
    let (peer, tools) = (Debezium::new(&mysql, kafka, keys)?, Pipeline::new(&mysql)?);
    let mut process = peer.start()?;
    // Its snapshot has 0 in the key for an excluded column, and its stream has the value.
    mysql.execute(
        "USE d; INSERT INTO Salaries VALUES (1); INSERT INTO People VALUES (1, 'ada', NULL, 36);
         INSERT INTO cards VALUES (1, 1234, '4111111111')",
    )?;
    process.wait_until("its messages", |_| Ok(kafka.read(&peer.name)?.len() >= 2))?;
    let files =
        format!("{0}/connector.properties --worker {0}/worker.properties", peer.folder.path.display());
    let config = import(&tools, &format!("debezium {files}"))?
        .replace(r#""kafka""#, "'file'\npath = 'out.jsonl'\nwith_key = true");
    catch_up(&tools, &config)?;
    let rows = |records: Vec<Record>| -> BTreeMap<_, _> {
        records
            .into_iter()
            .map(|mut record| (record.topic, (record.key, record.value["after"].take())))
            .collect()
    };
    assert_eq!(rows(tools.records()?), rows(kafka.read(&peer.name)?));
    Ok(())
}

#[test]
fn rows_of_prepared_xa_transactions_are_not_sent_again() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), server(&GTIDS)?);
    let (peer, tools) = (Debezium::new(&mysql, kafka, COMMON)?, Pipeline::new(&mysql)?);
    let mut process = peer.start()?;
    for (before, name, table) in
        [("", "kept", "orders_1"), ("FLUSH BINARY LOGS;", "undone", "user"), ("", "last", "orders_2")]
    {
        let insert = format!("INSERT INTO d.{table} (id) SELECT i FROM {}", numbers(3));
        mysql.execute(&format!(
            "{before} XA START '{name}'; {insert}; XA END '{name}'; XA PREPARE '{name}'"
        ))?;
    }
    process.wait_until("some rows of the last", |_| Ok(kafka.read(&peer.name)?.len() > 2100))?;
    process.signal(Signal::SIGTERM)?;
    process.wait()?;
    let files = format!(
        "{0}/connector.properties --worker {0}/worker.properties --offsets {0}/offsets",
        peer.folder.path.display()
    );
    let config = import(&tools, &format!("debezium {files}"))?;
    catch_up(&tools, &config)?;
    mysql.execute("XA COMMIT 'kept'; XA COMMIT 'last'; XA ROLLBACK 'undone'")?;
    tailrace_tests::pipeline::mentions(
        &tools.says(0, &["run", "imported.toml", "--until-caught-up"])?,
        &["d.user", "has been rolled back"],
    )?;
    for table in ["orders_1", "orders_2"] {
        let mut ids = Vec::from_iter(
            kafka.read(&format!("{}.d.{table}", peer.name))?.iter().map(|record| record.key["id"].as_i64()),
        );
        ids.sort();
        ensure!(ids == Vec::from_iter((0..1000).map(Some)), "{table} has {} messages:\n{config}", ids.len());
    }
    Ok(())
}

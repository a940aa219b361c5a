//! Debezium, Maxwell and Canal, each on the same binlog as Tailrace.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use regex::Regex;
use serde_json::Value;
use tailrace_model::Position;
use tailrace_tests::pipeline::Pipeline;
use tailrace_tests::process::{Folder, Process, free_port};
use tailrace_tests::servers::{
    Debezium, Flavor, GTIDS, Kafka, Mysql, PASSWORD, Record, class_path, java_11, maven_jars,
};
use tailrace_tests::{Result, ensure};

use crate::debezium_captures::{compare, steady};
use crate::takeover::{catch_up, import};

const CHANGES: &str = include_str!("changes.sql");

fn assert_alike(ours: &[Value], theirs: &[Value]) -> Result<()> {
    ensure!(ours.len() == theirs.len() && ours.len() >= 9, "{}\n{}", Value::from(ours), Value::from(theirs));
    let mut found = Vec::new();
    ours.iter()
        .zip(theirs)
        .enumerate()
        .for_each(|(at, (ours, theirs))| compare(&at.to_string(), ours, theirs, &mut found));
    ensure!(found.is_empty(), "{found:#?}");
    Ok(())
}

#[test]
fn debezium() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), Mysql::start(&GTIDS)?);
    mysql.execute("CREATE DATABASE d")?;
    let modes =
        "time.precision.mode=nanoseconds\ndecimal.handling.mode=double\nbinary.handling.mode=base64-url-safe";
    let peer = Debezium::new(
        &mysql,
        kafka,
        &format!("database.include.list=d\nprovide.transaction.metadata=true\n{modes}"),
    )?;
    let pipeline = Pipeline::new(&mysql)?
        .with(&format!("name = '{}'; sink.transaction_topic = '{{name}}.transaction'", peer.name));
    let pipeline = pipeline.with("format.values = 'debezium'; format.time_precision = 'nanoseconds'; format.decimal = 'double'; format.binary = 'base64-url-safe'");
    pipeline.catch_up()?;
    let mut process = peer.start()?;
    mysql.execute(CHANGES)?;
    pipeline.catch_up()?;
    let mut ours = pipeline.records()?;
    process.wait_until("as many messages", |_| Ok(kafka.read(&peer.name)?.len() >= ours.len()))?;
    let mut theirs = kafka.read(&peer.name)?;
    let sorted = |records: &mut [Record]| {
        records.sort_by(|a, b| a.topic.cmp(&b.topic));
        // Here even the places in the binlog are the same.
        let whole = |record: &Record| {
            let source = ["gtid", "file", "pos", "row", "thread"].map(|name| &record.value["source"][name]);
            serde_json::json!([steady(record), source, record.value["id"]])
        };
        records.iter().map(whole).collect::<Vec<_>>()
    };
    assert_alike(&sorted(&mut ours), &sorted(&mut theirs))
}

/// These versions of Maxwell and Canal are older than MySQL 8.4.
fn old_server() -> Result<Mysql> {
    let mysql = Mysql::start_as(Flavor::Mysql57, free_port(), &[], &[])?;
    mysql.execute("CREATE DATABASE d; CREATE DATABASE maxwell; GRANT ALL ON maxwell.* TO cdc")?;
    Ok(mysql)
}

/// Starts a program that prints messages, into the file `out`, and waits until it follows the binlog.
fn follow(mysql: &Mysql, java: &mut Command, folder: &Folder) -> Result<Process> {
    let (path, mut session) = (folder.path.join("out"), mysql.session()?);
    let mut process =
        Process::spawn(java.current_dir(&folder.path), &folder.path.join("log"), Some(File::create(&path)?))?;
    let dumps = "SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE 'Master has sent all%'";
    process
        .wait_until("its dump", |_| Ok(!session.rows(dumps)?.is_empty()))
        .map_err(|error| error.context(std::fs::read_to_string(&path).unwrap_or_default()))?;
    Ok(process)
}

/// Runs the changes under Tailrace and under a program that prints messages. Returns the values of both, and that
/// program.
fn beside(
    mysql: &Mysql,
    keys: &str,
    java: &mut Command,
    folder: &Folder,
) -> Result<([Vec<Value>; 2], Process)> {
    let pipeline = Pipeline::new(mysql)?.with("source.databases = ['d']").with(keys);
    let (mut process, mut session) = (follow(mysql, java, folder)?, mysql.session()?);
    let printed = || std::fs::read_to_string(folder.path.join("out"));
    pipeline.catch_up()?;
    let start = session.head()?;
    // Canal asks the server for definitions, so it must keep up with DDL.
    let (before, after) = CHANGES.split_at(CHANGES.find("ALTER TABLE").unwrap_or(0));
    for (sql, mark) in [(before, r#""old":[{"b""#), (after, r#""last""#)] {
        session.execute(sql.trim_end().trim_end_matches(';'))?;
        process
            .wait_until(mark, |_| Ok(printed()?.replace(r#""old":{"#, r#""old":[{"#).contains(mark)))
            .map_err(|error| error.context(printed().unwrap_or_default()))?;
    }
    pipeline.catch_up()?;
    let theirs: Vec<_> = printed()?
        .lines()
        .filter(|line| line.starts_with('{'))
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?;
    assert_compared(&pipeline, &start, &theirs)?;
    Ok(([pipeline.records()?.into_iter().map(|record| record.value).collect(), theirs], process))
}

/// Stops the original under writes. What it has printed and what Tailrace sends must have each row once.
fn take_over(mysql: &Mysql, mut process: Process, folder: &Folder, arguments: &str) -> Result<()> {
    let ids = |text: &str| {
        let rows = Regex::new(r#""b":"?(\d+)"?,"a":"later""#).unwrap();
        Vec::from_iter(rows.captures_iter(text).filter_map(|found| found[1].parse::<u32>().ok()))
    };
    let printed = || Ok::<_, anyhow::Error>(ids(&std::fs::read_to_string(folder.path.join("out"))?));
    let (is_over, mut session) = (AtomicBool::new(false), mysql.session()?);
    let write = |at: u32| {
        session.execute(&format!(
            "INSERT INTO d.pair VALUES ({at} * 2, 'later', 1, 1), ({at} * 2 + 1, 'later', 1, 1)"
        ))
    };
    let tools = Pipeline::new(mysql)?;
    let sent = std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..).take_while(|_| !is_over.load(Relaxed)).try_for_each(write));
        let outcome = (|| {
            process.wait_until("some rows", |_| Ok(printed()?.len() > 500))?;
            process.signal(nix::sys::signal::Signal::SIGTERM)?;
            process.wait()?;
            let config = import(&tools, arguments)?.replace(r#""kafka""#, "'stdout'");
            catch_up(&tools, &config).map(|sent| (sent, config))
        })();
        is_over.store(true, Relaxed);
        writer.join().unwrap().and(outcome)
    });
    let (sent, config) = sent?;
    let ours = ids(&(sent + &catch_up(&tools, &config)?));
    let count: u32 = mysql.session()?.text("SELECT COUNT(*) FROM d.pair WHERE a = 'later'")?.parse()?;
    let theirs = printed()?;
    ensure!(
        !ours.is_empty() && [&theirs[..], &ours].concat() == Vec::from_iter(0..count),
        "{:?}, and then {:?}",
        theirs.last(),
        ours.first()
    );
    Ok(())
}

/// `compare` must find a program's own messages equal to Tailrace's. They go to Kafka with the keys of those.
fn assert_compared(pipeline: &Pipeline, start: &Position, theirs: &[Value]) -> Result<()> {
    let (kafka, topic) = (Kafka::shared(), format!("{}theirs", pipeline.name));
    let keys = pipeline.records()?.into_iter().map(|record| record.key).chain(std::iter::repeat(Value::Null));
    let record = |(value, key): (&Value, Value)| Record {
        topic: topic.clone(),
        key,
        value: value.clone(),
        ..Record::default()
    };
    kafka.create_topic(&topic, &[])?;
    kafka.write_records(&Vec::from_iter(theirs.iter().zip(keys).map(record)))?;
    let shadow = pipeline.elsewhere()?.to_kafka(kafka).with(&format!("sink.topic = '{topic}'"));
    let found = shadow.json(0, &format!("compare t.toml --from {start} --patience 1s"))?;
    ensure!(found["tables"]["d.pair"]["equal"].as_u64() >= Some(5), "{found:#}");
    Ok(())
}

/// Maxwell, and its file in this folder, which has `more` settings.
fn maxwell_in(folder: &Folder, mysql: &Mysql, more: &str) -> Result<(Command, PathBuf)> {
    let (mut java, settings) = (java_11()?, folder.path.join("config.properties"));
    java.args(["-Duser.timezone=UTC", "-Dfile.encoding=UTF-8", "-cp"])
        .arg(maven_jars("maxwell")?)
        .arg("com.zendesk.maxwell.Maxwell");
    std::fs::write(
        &settings,
        format!("host=127.0.0.1\nport={}\nuser=cdc\npassword={PASSWORD}\n{more}", mysql.port),
    )?;
    Ok((java, settings))
}

#[test]
fn maxwells_filters_on_values_pass_the_same_rows() -> Result<()> {
    let (mysql, folder) = (old_server()?, Folder::new()?);
    mysql.execute("CREATE TABLE d.t (id INT PRIMARY KEY, kind VARCHAR(9)); CREATE TABLE d.u LIKE d.t")?;
    let filter = "filter=exclude: d.u, include: d.u.kind=real, exclude: d.t.kind=test";
    let (mut java, settings) = maxwell_in(&folder, &mysql, filter)?;
    let (mut process, tools) = (follow(&mysql, &mut java, &folder)?, Pipeline::new(&mysql)?);
    let start = mysql.session()?.head()?;
    let arguments = format!("maxwell {} --position {start} --allow-differences", settings.display());
    let config = import(&tools, &arguments)?.replace(r#""kafka""#, "'stdout'");
    mysql.execute(
        "INSERT INTO d.t VALUES (1, 'test'), (2, 'real'), (3, NULL); INSERT INTO d.u SELECT * FROM d.t; DELETE FROM d.u;
         INSERT INTO d.t VALUES (4, 'last')",
    )?;
    let printed = || std::fs::read_to_string(folder.path.join("out"));
    process.wait_until("the last row", |_| Ok(printed()?.contains(r#""last""#)))?;
    let rows = |text: String| {
        let messages = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Vec::from_iter(messages.map(|message| ["table", "type", "data"].map(|name| message[name].clone())))
    };
    let ours = rows(catch_up(&tools, &config)?);
    assert_eq!((&ours, ours.len()), (&rows(printed()?), 5));
    Ok(())
}

#[test]
fn maxwell() -> Result<()> {
    let (mysql, folder) = (old_server()?, Folder::new()?);
    let outputs = "output_xoffset=true\noutput_server_id=true\noutput_thread_id=true";
    let (mut java, settings) = maxwell_in(&folder, &mysql, outputs)?;
    let keys = "format.envelope = 'maxwell-json'; format.fields = ['server_id', 'thread_id']";
    let ([ours, theirs], process) = beside(&mysql, keys, &mut java, &folder)?;
    assert_alike(&ours, &theirs)?;
    take_over(&mysql, process, &folder, &format!("maxwell {} --stored-position", settings.display()))
}

#[test]
fn canal() -> Result<()> {
    let (mysql, mut java) = (old_server()?, java_11()?);
    let start = mysql.session()?.head()?;
    java.args(["-Duser.timezone=GMT+8", "-cp", &class_path("canal", "CanalReader")?, "CanalReader"]);
    java.args([&mysql.port.to_string(), "cdc", PASSWORD, &start.file, &start.offset.to_string()]);
    let (folder, keys) = (Folder::new()?, "format.envelope = 'canal-json'; sink.schema_topic = '{topic}'");
    let ([ours, theirs], process) = beside(&mysql, keys, &mut java, &folder)?;
    let (cursor, settings) =
        (folder.path.join("peer/meta.dat"), folder.path.join("peer/instance.properties"));
    let keys = [
        "master.address=127.0.0.1:".to_owned() + &mysql.port.to_string(),
        "dbUsername=cdc".into(),
        "dbPassword=x".into(),
    ];
    std::fs::write(&settings, keys.map(|key| format!("canal.instance.{key}\n")).concat())?;
    take_over(
        &mysql,
        process,
        &folder,
        &format!("canal {} --offsets {} --brokers unused", settings.display(), cursor.display()),
    )?;
    // One row to a message, with no clock, no batch and no display width.
    let steady = |message: Value| {
        let rows = message["data"].as_array().map_or(1, Vec::len);
        (0..rows).map(move |at| {
            let mut message = message.clone();
            (message["id"], message["ts"], message["data"]) =
                (Value::Null, Value::Null, message["data"][at].clone());
            // Canal gives a NULL document another code.
            if message["sqlType"]["j"] == 1111 && message["data"]["j"].is_null() {
                message["sqlType"]["j"] = 12.into();
            }
            for ty in message["mysqlType"].as_object_mut().into_iter().flat_map(|types| types.values_mut()) {
                let text = ty.as_str().unwrap_or_default();
                if text.contains("int(") || text.starts_with("year") {
                    *ty = text.replace(|c: char| c.is_ascii_digit() || c == '(' || c == ')', "").into();
                }
            }
            message
        })
    };
    assert_alike(
        &ours.into_iter().flat_map(steady).collect::<Vec<_>>(),
        &theirs.into_iter().flat_map(steady).collect::<Vec<_>>(),
    )
}

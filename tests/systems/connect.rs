//! The plug-in in a real distributed Kafka Connect.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rdkafka::consumer::Consumer;
use serde_json::{Value, json};
use tailrace_tests::chaos::workload::{Workload, create_tables};
use tailrace_tests::history::{self, Promise};
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::process::free_port;
use tailrace_tests::servers::{Connect, GTIDS, Kafka, Mysql, PASSWORD, Record, Worker};
use tailrace_tests::{Context, Result, ensure, wait_for, wait_until};

use crate::every_type;
use crate::queues::small_table;

const NONE: &Value = &Value::Null;

fn with(mut config: Value, more: Value) -> Value {
    more.as_object().into_iter().flatten().for_each(|(key, value)| config[key] = value.clone());
    config
}

/// A config with Tailrace's keys, and a new name.
fn own_config(mysql: &Mysql) -> (String, Value) {
    let name = format!("connector{}", free_port());
    let config = json!({
        "name": name,
        "connector.class": "io.tailrace.connect.TailraceConnector",
        "source.url": format!("mysql://cdc:{PASSWORD}@127.0.0.1:{}", mysql.port),
        "sink.brokers": Kafka::shared().brokers(),
        "format.values": "text",
        "topic.creation.default.partitions": "3",
        "topic.creation.default.replication.factor": "1",
    });
    (name, config)
}

fn put(worker: &Worker, name: &str, config: &Value) -> Result<Value> {
    worker.ask(&format!("PUT /connectors/{name}/config"), config)
}

/// What the engine has logged, and the worker's warnings.
fn engine_log(worker: &Worker) -> String {
    let is_telling = |line: &&str| ["Engine - ", " WARN ", " ERROR "].iter().any(|sign| line.contains(sign));
    String::from_iter(worker.process.log().split_inclusive('\n').filter(is_telling))
}

/// The records under a prefix, once there are so many. It fails with a task.
fn await_records(worker: &Worker, prefix: &str, count: usize) -> Result<Vec<Record>> {
    let mut found = 0;
    let records = wait_for("records", || {
        let status = worker.ask("GET /connectors?expand=status", NONE)?.to_string();
        ensure!(!status.contains("FAILED"), "{}{status}", engine_log(worker));
        let all = Kafka::shared().read(&format!("{prefix}."))?;
        found = all.len();
        Ok((found >= count).then_some(all))
    });
    records.with_context(|| format!("there are {found} records of {count}"))
}

/// Waits until the task has committed more records. Connect itself fails a task that starts while its leader is away, and
/// such a one is restarted.
fn await_progress(worker: &Worker, name: &str) -> Result<()> {
    let consumer = Kafka::shared().consumer("read_committed")?;
    let topic = format!("{name}.chaos.sparse");
    let end = || consumer.fetch_watermarks(&topic, 0, Duration::from_secs(5)).map_or(0, |ends| ends.1);
    let (before, mut status) = (end(), Value::Null);
    let waited = wait_until("more records", || {
        status = worker.call(&format!("GET /connectors/{name}/status"), NONE)?.1;
        if status["tasks"][0]["trace"].as_str().is_some_and(|trace| !trace.contains("io.tailrace")) {
            worker.call(&format!("POST /connectors/{name}/tasks/0/restart"), NONE)?;
            std::thread::sleep(Duration::from_secs(2));
        }
        Ok(end() > before + 3)
    });
    waited.with_context(|| format!("{}{status}", engine_log(worker)))
}

/// The index of the worker that runs the engine, and that process.
fn owner(workers: &[Worker]) -> Result<(usize, Pid)> {
    let engine = |(at, worker): (usize, &Worker)| {
        Some((at, Pid::from_raw(*worker.process.children().first()? as i32)))
    };
    wait_for("an engine", || Ok(workers.iter().enumerate().find_map(engine)))
}

/// In turn: `kill -9` of the task's worker, of its engine alone, and if it is fenced a worker that freezes until another has its task.
fn keeps_each_history(is_exact: bool, faults: usize) -> Result<()> {
    let (mysql, connect) = (Mysql::start(&GTIDS)?, Connect::new(Kafka::shared(), is_exact)?);
    create_tables(&mysql)?;
    let mut workers = vec![connect.add_worker()?, connect.add_worker()?];
    let (name, config) = own_config(&mysql);
    let left_out = if is_exact { "" } else { "chaos.keyless" };
    let slow = json!({"snapshot.chunk_rows": "20", "snapshot.rows_per_second": "500", "source.exclude_tables": left_out});
    let workload = Workload::start(&mysql, 1);
    put(&workers[0], &name, &with(config, slow))?;
    for fault in 0..faults {
        wait_for("the first records", || Ok(Kafka::shared().read(&format!("{name}.chaos.collated"))?.pop()))?;
        if fault > 0 {
            await_progress(&workers[0], &name)?;
        }
        let (at, engine) = owner(&workers)?;
        let promise = if is_exact { "exactly once" } else { "at least once" };
        mentions(&workers[at].process.log(), &[&format!("commits each change {promise}")])?;
        match fault % if is_exact { 3 } else { 2 } {
            0 => {
                drop(workers.remove(at));
                wait_until("its engine to end", || {
                    Ok(std::fs::read_to_string(format!("/proc/{engine}/cmdline"))
                        .unwrap_or_default()
                        .is_empty())
                })?;
                workers.push(connect.add_worker()?);
            }
            1 => {
                kill(engine, Signal::SIGKILL)?;
                mentions(
                    &workers[at].await_task(&name, "FAILED")?.to_string(),
                    &["the engine has ended with code 137"],
                )?;
                // Restarting the whole connector takes the config topic, from which a woken leader can fence its successor.
                workers[at].ask(&format!("POST /connectors/{name}/tasks/0/restart"), NONE)?;
            }
            _ => {
                workers[at].process.signal(Signal::SIGSTOP)?;
                wait_until("the other worker", || Ok(!workers[1 - at].process.children().is_empty()))?;
                await_progress(&workers[1 - at], &name)?;
                workers[at].process.signal(Signal::SIGCONT)?;
                wait_until("the old engine to end", || {
                    Ok(!workers[at].process.children().contains(&(engine.as_raw() as u32)))
                })?;
                // It answers once it is back in its group.
                wait_until("the woken worker", || Ok(Http(workers[at].port).status("/health") == Some(200)))?;
            }
        }
    }
    await_progress(&workers[0], &name)
        .with_context(|| format!("at {}: {}", workers[1].port, engine_log(&workers[1])))?;
    drop(workload);
    if !is_exact {
        mysql.execute("DROP TABLE chaos.keyless")?;
    }
    let (promise, mut last) = (if is_exact { Promise::Unbroken } else { Promise::Converges }, String::new());
    let changes = wait_for("the topics to equal the tables", || {
        let records = Kafka::shared().read(&format!("{name}."))?;
        history::Replica::of(&records, promise)?;
        Ok(history::check(&records, &mysql, promise).map_err(|error| last = error.to_string()).ok())
    });
    println!("{} changes through {faults} faults", changes.context(last)?);
    Ok(())
}

#[test]
fn short_round() -> Result<()> {
    keeps_each_history(true, 2)
}

#[test]
fn exactly_once_each_history_is_unbroken_through_kills_and_rebalances() -> Result<()> {
    keeps_each_history(true, 7)
}

#[test]
fn at_least_once_nothing_is_lost() -> Result<()> {
    keeps_each_history(false, 4)
}

#[test]
fn a_worker_that_wakes_sends_nothing_behind_its_successor() -> Result<()> {
    let (mysql, connect) = (small_table()?, Connect::new(Kafka::shared(), false)?);
    let (mut workers, (name, config)) =
        (vec![connect.add_worker()?, connect.add_worker()?], own_config(&mysql));
    put(&workers[0], &name, &config)?;
    await_records(&workers[0], &name, 2)?;
    let (at, engine) = owner(&workers)?;
    let mut frozen = workers.remove(at);
    frozen.process.wait_for_log("the snapshot is complete")?;
    frozen.process.signal(Signal::SIGSTOP)?;
    let last =
        || Ok::<_, anyhow::Error>(Kafka::shared().read(&name)?.into_iter().rfind(|own| own.key["id"] == 1));
    for value in ["stale", "fresh"] {
        mysql.execute(&format!("UPDATE d.t SET v = '{value}' WHERE id = 1"))?;
        wait_until(value, || Ok(last()?.is_some_and(|own| own.value["after"]["v"] == value)))?;
    }
    frozen.process.signal(Signal::SIGCONT)?;
    wait_until("the old engine to end", || {
        Ok(!frozen.process.children().contains(&(engine.as_raw() as u32)))
    })?;
    assert_eq!(last()?.map(|own| own.value["after"]["v"].clone()), Some(json!("fresh")));
    Ok(())
}

#[test]
fn an_engine_that_was_held_up_at_its_start_leaves_its_successor_alone() -> Result<()> {
    let (mut mysql, connect) = (small_table()?, Connect::new(Kafka::shared(), true)?);
    let (mut workers, (name, config)) =
        (vec![connect.add_worker()?, connect.add_worker()?], own_config(&mysql));
    workers[0]
        .ask("POST /connectors", &json!({"name": name, "config": config, "initial_state": "STOPPED"}))?;
    mysql.kill();
    workers[0].ask(&format!("PUT /connectors/{name}/resume"), NONE)?;
    let (at, engine) = owner(&workers)?;
    let mut frozen = workers.remove(at);
    frozen.process.wait_for_log("mysql-connection")?;
    frozen.process.signal(Signal::SIGSTOP)?;
    kill(engine, Signal::SIGSTOP)?;
    mysql.restart()?;
    owner(&workers)?;
    await_records(&workers[0], &name, 2)?;
    let mut session = mysql.session()?;
    let mut logins = || session.texts("SHOW GLOBAL STATUS LIKE 'Connections'");
    let before = logins()?;
    kill(engine, Signal::SIGCONT)?;
    wait_until("the old engine to log in", || Ok(logins()? != before))?;
    // Nothing shows that it waits for its worker, so it gets the time in which it would take the state topic.
    mysql.execute("DO SLEEP(3); INSERT INTO d.t VALUES (3, 'c')")?;
    await_records(&workers[0], &name, 3)?;
    frozen.process.signal(Signal::SIGCONT)?;
    wait_until("the old engine to end", || {
        Ok(!frozen.process.children().contains(&(engine.as_raw() as u32)))
    })?;
    history::check(&Kafka::shared().read(&format!("{name}."))?, &mysql, Promise::Unbroken).map(drop)
}

#[test]
fn half_a_batch_is_never_committed() -> Result<()> {
    let (mysql, connect) = (small_table()?, Connect::new(Kafka::shared(), true)?);
    let (mut worker, (name, config)) = (connect.add_worker()?, own_config(&mysql));
    put(&worker, &name, &with(config, json!({"producer.override.partitioner.class": "Stall"})))?;
    await_records(&worker, &name, 2)?;
    for (first, stops) in [(3, false), (6, true)] {
        let key = json!({"id": first + 1}).to_string();
        let stall = worker.folder.path.join(&key);
        std::fs::write(&stall, "")?;
        mysql.execute(&format!(
            "INSERT INTO d.t VALUES ({first}, ''), ({first} + 1, ''), ({first} + 2, '')"
        ))?;
        worker.process.wait_for_log(&format!("stalled at {key}"))?;
        if stops {
            worker.ask(&format!("PUT /connectors/{name}/stop"), NONE)?;
            wait_until("the engine to end", || Ok(worker.process.children().is_empty()))?;
            assert_eq!(Kafka::shared().read(&format!("{name}."))?.len(), first - 1);
            worker.ask(&format!("PUT /connectors/{name}/resume"), NONE)?;
            worker.await_task(&name, "RUNNING")?;
        }
        std::fs::remove_file(stall)?;
        history::check(&await_records(&worker, &name, first + 2)?, &mysql, Promise::Unbroken)?;
    }
    Ok(())
}

#[test]
fn the_rest_api_validates_pauses_restarts_resets_and_deletes_it() -> Result<()> {
    let (mysql, connect) = (small_table()?, Connect::new(Kafka::shared(), true)?);
    let (mut worker, (name, config)) = (connect.add_worker()?, own_config(&mysql));
    let validate = |more| {
        worker.ask("PUT /connector-plugins/TailraceConnector/config/validate", &with(config.clone(), more))
    };
    assert_eq!(validate(json!({"source.tables": "d.t, d.later"}))?["error_count"], 0);
    for (more, words) in [
        (json!({"source.tabels": "d.t"}), "unknown key `source.tabels`"),
        (json!({"source.url": format!("mysql://cdc:hunter2@127.0.0.1:{}", mysql.port)}), "error[mysql-auth]"),
        (json!({"source.password_command": "id"}), "is not for Kafka Connect"),
        (json!({"transaction.boundary": "interval"}), "remove `transaction.boundary`"),
    ] {
        let answer = validate(more)?.to_string();
        ensure!(answer.contains(words) && !answer.contains("hunter2"), "{words}: {answer}");
    }
    let config = with(config, json!({"transaction.boundary": "connector"}));
    let call = |worker: &Worker, method: &str, path: &str| {
        worker.ask(&format!("{method} /connectors/{name}{path}"), NONE)
    };
    put(&worker, &name, &config)?;
    await_records(&worker, &name, 2)?;
    call(&worker, "PUT", "/pause")?;
    worker.await_task(&name, "PAUSED")?;
    mysql.execute("INSERT INTO d.t VALUES (3, 'c'); DO SLEEP(1)")?;
    assert_eq!(await_records(&worker, &name, 2)?.len(), 2);
    call(&worker, "PUT", "/resume")?;
    await_records(&worker, &name, 3)?;
    call(&worker, "POST", "/tasks/0/restart")?;
    mysql.execute("TRUNCATE d.t; INSERT INTO d.t VALUES (4, 'd')")?;
    // The TRUNCATE is in each partition.
    let mut records = await_records(&worker, &name, 7)?;
    assert_eq!(records.iter().filter(|record| record.value["op"] == "t").count(), 3);
    records.retain(|record| record.value["op"] != "t");
    assert_eq!(records.len(), 4);

    mysql.execute("SET binlog_format = STATEMENT, sql_log_bin = 0; INSERT INTO d.t VALUES (5, 'e')")?;
    call(&worker, "PUT", "/stop")?;
    wait_until("the engine to end", || Ok(worker.process.children().is_empty()))?;
    mysql.execute("INSERT INTO d.t VALUES (6, 'f')")?;
    mysql.purge()?;
    // A task is started whatever a validation would find.
    call(&worker, "PUT", "/resume")?;
    let trace = worker.await_task(&name, "FAILED")?["trace"].to_string();
    mentions(&trace, &["error[binlog-purged]", "cause: ", "fix: "])?;
    call(&worker, "PUT", "/stop")?;
    let edit = json!({"offsets": [{"partition": {"tailrace": name}, "offset": {"commit": "x"}}]});
    mentions(
        &worker.call(&format!("PATCH /connectors/{name}/offsets"), &edit)?.1.to_string(),
        &["DELETE the offsets"],
    )?;
    call(&worker, "DELETE", "/offsets")?;
    call(&worker, "PUT", "/resume")?;
    worker.await_task(&name, "RUNNING")?;
    assert_eq!(
        await_records(&worker, &name, 10)?.iter().filter(|record| record.value["op"] == "r").count(),
        5
    );
    // Their two tombstones are equal records in one batch.
    mysql.execute("BEGIN; DELETE FROM d.t WHERE id = 4; INSERT INTO d.t VALUES (4, ''); DELETE FROM d.t WHERE id = 4; COMMIT")?;
    await_records(&worker, &name, 15)?;
    mysql.execute("INSERT INTO d.t VALUES (7, 'g')")?;
    await_records(&worker, &name, 16)?;
    call(&worker, "DELETE", "")?;
    wait_until("the engine to end", || Ok(worker.process.children().is_empty()))?;
    let names = std::fs::read_dir(&worker.folder.path)?.flatten().map(|entry| entry.file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().starts_with("tailrace-")).count(), 0);
    Ok(())
}

#[test]
fn records_reach_converters_with_the_schemas_that_tailrace_itself_writes() -> Result<()> {
    let (mysql, connect) = (Mysql::start(&[])?, Connect::new(Kafka::shared(), false)?);
    every_type::create(&mysql)?;
    let worker = connect.add_worker()?;
    let mut runs = Vec::new();
    for keys in [
        json!({"format.values": "debezium"}),
        json!({"format.values": "debezium", "format.time_precision": "connect", "format.bigint_unsigned": "base64"}),
        json!({"format.values": "text", "format.envelope": "flat-json"}),
    ] {
        let (name, config) = own_config(&mysql);
        let decimals = if keys["format.values"] == "text" { "NUMERIC" } else { "BASE64" };
        let converter = json!({
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter.decimal.format": decimals,
        });
        put(&worker, &name, &with(with(config, converter), keys.clone()))?;
        let lines = keys.as_object().into_iter().flatten().map(|(key, value)| format!("{key} = {value};"));
        let own = Pipeline::new(&mysql)?
            .with(&format!("name = '{name}'; format.schemas = true; {}", String::from_iter(lines)));
        own.catch_up()?;
        await_records(&worker, &name, 6)?;
        runs.push(own);
    }
    every_type::change(&mysql)?;
    for own in runs {
        own.catch_up()?;
        // Java writes some numbers otherwise, and a field that may be null has no default here.
        fn plain(value: &Value) -> Value {
            match value {
                Value::Object(members) => {
                    let kept = members.iter().filter(|(name, _)| {
                        !name.starts_with("ts_")
                            && *name != "source"
                            && (*name != "default" || value["optional"] == false)
                    });
                    let mut sorted: serde_json::Map<_, _> =
                        kept.map(|(name, own)| (name.clone(), plain(own))).collect();
                    sorted.sort_keys();
                    sorted.into()
                }
                Value::Array(items) => items.iter().map(plain).collect(),
                Value::Number(number)
                    if number.is_f64() || number.as_f64().is_some_and(|own| own.abs() < 1e9) =>
                {
                    number.as_f64().into()
                }
                other => other.clone(),
            }
        }
        let outline = |records: Vec<Record>| {
            let mut lines = Vec::from_iter(records.iter().map(|own| {
                let headers = own.headers.as_object().map(|all| Vec::from_iter(all.keys()));
                plain(&json!([own.topic, own.key.get("payload").unwrap_or(&own.key), own.value, headers]))
                    .to_string()
            }));
            lines.sort();
            lines
        };
        let expected = outline(own.records()?);
        let found = outline(await_records(&worker, &own.name, expected.len())?);
        assert_eq!(found.len(), expected.len());
        found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected));
    }
    Ok(())
}

#[test]
fn debeziums_config_goes_on_from_its_offset_with_only_the_class_changed() -> Result<()> {
    let (mysql, connect) = (Mysql::start(&GTIDS)?, Connect::new(Kafka::shared(), true)?);
    mysql.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, n INT DEFAULT 7, hidden INT, price DECIMAL(6,2))")?;
    mysql.execute("INSERT INTO d.t VALUES (1, 0, 0, 1.5), (2, 0, 0, 2.5)")?;
    let (worker, port) = (connect.add_worker()?, free_port());
    let name = format!("shop{port}");
    let config = json!({
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "topic.prefix": name,
        "database.hostname": "127.0.0.1",
        "database.port": mysql.port.to_string(),
        "database.user": "cdc",
        "database.password": PASSWORD,
        "database.server.id": port.to_string(),
        "database.include.list": "d",
        "column.exclude.list": "d.t.hidden",
        "snapshot.locking.mode": "none",
        "include.schema.changes": "false",
        "schema.history.internal.kafka.bootstrap.servers": Kafka::shared().brokers(),
        "schema.history.internal.kafka.topic": format!("history{port}"),
        "topic.creation.default.partitions": "1",
        "topic.creation.default.replication.factor": "1",
        "transforms": "route,cast",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": "(.*)[.]d[.](.*)",
        "transforms.route.replacement": "$1.routed_$2",
        "transforms.cast.type": "org.apache.kafka.connect.transforms.Cast$Key",
        "transforms.cast.spec": "id:string",
    });
    let connector = "orders of the shop".replace(' ', "%20");
    put(&worker, &connector, &config)?;
    await_records(&worker, &name, 2)?;
    let mut session = mysql.session()?;
    session.execute("UPDATE d.t SET n = n + 1")?;
    await_records(&worker, &name, 4)?;
    let is_over = std::sync::atomic::AtomicBool::new(false);
    let updates = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut count = 1;
            while !is_over.load(std::sync::atomic::Ordering::Relaxed) {
                session.execute("UPDATE d.t SET n = n + 1; DO SLEEP(0.02)")?;
                count += 1;
            }
            Ok::<_, anyhow::Error>(count)
        });
        let changed = await_records(&worker, &name, 20)
            .and_then(|_| {
                put(
                    &worker,
                    &connector,
                    &with(config.clone(), json!({"connector.class": "TailraceConnector"})),
                )
            })
            .and_then(|_| {
                wait_until("the engine", || {
                    Ok(worker.process.log().contains("commits each change exactly once"))
                })
            });
        is_over.store(true, std::sync::atomic::Ordering::Relaxed);
        changed.and(writer.join().ok().context("the writer has panicked")?)
    })?;
    // Removing Debezium's offset leaves the checkpoint alone.
    mysql.execute("UPDATE d.t SET n = n + 1")?;
    let updates = updates + 1;
    await_records(&worker, &name, 2 * updates + 2)?;
    let call = |method, path, body| worker.ask(&format!("{method} /connectors/{connector}/{path}"), body);
    call("PUT", "stop", NONE)?;
    wait_until("the engine to end", || Ok(worker.process.children().is_empty()))?;
    let removal = json!({"offsets": [{"partition": {"server": name}, "offset": null}]});
    call("PATCH", "offsets", &removal)?;
    call("PUT", "resume", NONE)?;
    mysql.execute("UPDATE d.t SET n = NULL")?;
    let records = await_records(&worker, &name, 2 * updates + 4)?;
    for id in ["1", "2"] {
        let own = records.iter().filter(|record| record.key == json!({"id": id}));
        let counts = Vec::from_iter(own.map(|record| record.value["after"]["n"].as_u64()));
        assert_eq!(counts, Vec::from_iter((0..=updates as u64).map(Some).chain([None])));
    }
    let (first, last) = (&records[0], &records[records.len() - 2]);
    assert_eq!(last.topic, format!("{name}.routed_t"));
    assert_eq!(with(last.value["after"].clone(), json!({"n": 0})), first.value["after"]);
    assert_ne!(last.value["source"]["version"], first.value["source"]["version"]);
    Ok(())
}

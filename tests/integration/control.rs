//! Commands from another machine, and through another worker.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tailrace_runtime::Phase;
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::{Pipeline, ends_with, mentions, stop};
use tailrace_tests::process::free_port;
use tailrace_tests::servers::Kafka;
use tailrace_tests::{Result, wait_for};

use crate::{is_equal, is_unbroken, outline, with_table};

const TOKEN: &str = "a-token-of-some-length";

fn phase(pipeline: &Pipeline) -> Result<Value> {
    let status = pipeline.json(0, "status t.toml")?;
    Ok(json!([status["phase"], status["running"]]))
}

#[test]
fn kafka_takes_each_command_to_a_pipeline_on_another_machine() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 2)?);
    for delivery in ["exactly-once", "at-least-once"] {
        let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with(&format!("sink.delivery = '{delivery}'"));
        let (laptop, mut process) = (pipeline.elsewhere()?, pipeline.start()?);
        assert_eq!(phase(&laptop)?, json!(["streaming", true]));
        mentions(&laptop.says(0, &["pause", "t.toml"])?, &["paused until"])?;
        assert_eq!(pipeline.status().phase, Phase::Paused);
        mentions(&laptop.says(0, &["snapshot", "t.toml", "d.t"])?, &["stored; the pipeline is paused"])?;
        mentions(&laptop.says(0, &["resume", "t.toml"])?, &["resumed"])?;
        process.wait_until("the rows", |_| Ok(outline(&kafka.read(&pipeline.name)?) == "r0 r1 r0 r1"))?;
        mysql.execute("SET sql_log_bin = 0; UPDATE d.t SET v = UUID() WHERE id = 1")?;
        pipeline.sync(&mut process, &mysql)?;
        mentions(&laptop.exits(0, "verify t.toml --repair")?, &["repaired; changes sent: 1"])?;
        for command in ["reset", "adopt"] {
            mentions(
                &laptop.says(1, &["state", command, "t.toml"])?,
                &["error[state-locked]", "is running on"],
            )?;
        }
        is_equal(&laptop)?;
        stop(process)?;
        assert_eq!(phase(&laptop)?, json!(["stopped", false]));
        assert_eq!(outline(&kafka.read(&pipeline.name)?), "r0 r1 r0 r1 u1");
    }
    Ok(())
}

#[test]
fn a_pause_a_request_and_a_repair_outlive_the_state_folder_and_happen_once() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 2)?);
    let first = Pipeline::new(&mysql)?.to_kafka(kafka);
    let mut killed = first.start()?;
    first.sync(&mut killed, &mysql)?;
    drop(killed);
    let laptop = first.elsewhere()?;
    mysql.execute("SET sql_log_bin = 0; DELETE FROM d.t WHERE id = 0")?;
    mentions(&laptop.exits(0, "verify t.toml --repair")?, &["the repair is stored; no pipeline is running"])?;
    first.elsewhere()?.catch_up()?;
    mentions(&laptop.says(0, &["snapshot", "t.toml", "d.t"])?, &["stored; no pipeline is running"])?;
    mentions(&laptop.says(0, &["pause", "t.toml"])?, &["stored; no pipeline is running"])?;
    assert_eq!(phase(&laptop)?, json!(["paused", false]));

    // The checkpoint takes the request, and the process ends before it has said so.
    let second = first.elsewhere()?;
    let mut process = second.spawn(&[], Some("before-answer:1"))?;
    process.wait_for_log("paused until")?;
    assert_eq!(outline(&kafka.read(&first.name)?), "r0 r1 d0");
    laptop.says(0, &["resume", "t.toml"])?;
    process.wait()?;
    mentions(&process.log(), &["reading `d.t` again", "crashing at the fault point"])?;
    let log = first.elsewhere()?.catch_up()? + &first.elsewhere()?.catch_up()?;
    assert!(!log.contains("again"), "{log}");
    assert_eq!(outline(&kafka.read(&first.name)?), "r0 r1 d0 r1");
    is_unbroken(&first, &mysql)
}

#[test]
fn a_forced_reset_fences_the_running_pipeline_from_its_own_machine_too() -> Result<()> {
    let mysql = with_table(&[], 2)?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared());
    let mut process = pipeline.start()?;
    mentions(&pipeline.says(1, &["state", "reset", "t.toml"])?, &["is running on", "--force"])?;
    pipeline.says(0, &["state", "reset", "t.toml", "--force"])?;
    mysql.execute("DELETE FROM d.t WHERE id = 0")?;
    mentions(&ends_with(&mut process, 1)?, &["error[fenced]"])?;
    pipeline.catch_up()?;
    is_unbroken(&pipeline, &mysql)
}

#[test]
fn with_another_sink_a_command_says_that_it_cannot_reach_the_folder() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let pipeline = Pipeline::new(&mysql)?;
    let (laptop, mut process) = (pipeline.elsewhere()?, pipeline.start()?);
    mentions(&laptop.says(0, &["status", "t.toml"])?, &["has no state in", "may be running on another"])?;
    for command in [&["pause", "t.toml"][..], &["snapshot", "t.toml", "d.t"], &["reload", "t.toml"]] {
        mentions(&laptop.says(1, command)?, &["has no state in", "on the pipeline's machine"])?;
    }
    mentions(&pipeline.says(0, &["snapshot", "t.toml", "d.t"])?, &["reads them now"])?;
    process.signal(Signal::SIGSTOP)?;
    mentions(&pipeline.says(0, &["pause", "t.toml"])?, &["the pause is stored"])?;
    process.signal(Signal::SIGCONT)?;
    process.wait_for_log("paused until")
}

#[test]
fn the_pause_and_the_requests_of_format_1_move_to_kafka() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 1)?);
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka);
    pipeline.catch_up()?;
    let folder = pipeline.state_folder();
    std::fs::create_dir(folder.join("requests"))?;
    std::fs::write(
        folder.join("requests/5a1c2f0e-7b1d-4c55-9d52-0c8f1e6b7a10.json"),
        r#"[{"db":"d","table":"t"}]"#,
    )?;
    std::fs::write(folder.join("paused"), "")?;
    pipeline.spawn(&[], None)?.wait_for_log("paused until")?;
    let other = pipeline.elsewhere()?;
    assert_eq!(phase(&other)?, json!(["paused", false]));
    other.says(0, &["resume", "t.toml"])?;
    other.catch_up()?;
    assert_eq!(outline(&kafka.read(&pipeline.name)?), "r0 r0");
    Ok(())
}

#[test]
fn a_standby_workers_api_commands_the_owner_and_the_pause_follows_the_pipeline() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 30)?);
    let owner = Pipeline::new(&mysql)?.to_kafka(kafka);
    let (mut standby, http) = (owner.elsewhere()?, Http(free_port()));
    standby.environment.push(("TAILRACE_TOKEN", TOKEN.to_owned()));
    let mut first = owner.spawn(&["--group", &owner.name], None)?;
    first.wait_for_log("the snapshot is complete")?;
    let mut second = standby.spawn(&["--group", &owner.name, "--listen", &http.0.to_string()], None)?;
    second.wait_for_log("joining the group")?;
    let (path, bearer) = (format!("/api/v1/pipelines/{}", owner.name), format!("Bearer {TOKEN}"));
    let call = |method: &str, command: &str, body: &str| -> Result<Value> {
        let (status, text) =
            http.call(&format!("{method} {path}/{command}"), &[("Authorization", &bearer)], body)?;
        assert_eq!(status, if method == "GET" { 200 } else { 202 }, "{text}");
        Ok(serde_json::from_str(&text)?)
    };
    let compare = |command| {
        call("POST", command, "")?;
        wait_for("the comparison", || {
            Ok(Some(call("GET", "verify", "")?).filter(|run| run["running"] == false))
        })
    };
    mysql.execute("SET sql_log_bin = 0; UPDATE d.t SET v = 'other'")?;
    owner.sync(&mut first, &mysql)?;
    let found = compare("verify")?;
    assert_eq!(
        (&found["tables"][0]["different"], found["differences"].as_array().map(Vec::len)),
        (&json!(30), Some(10))
    );
    assert_eq!(http.status(&format!("{path}/verify")), Some(401));
    let listed = |flags| Ok::<_, anyhow::Error>(owner.exits(1, flags)?.matches("different  d.t {").count());
    assert_eq!((listed("verify t.toml")?, listed("verify t.toml --all")?), (10, 30));
    assert_eq!(compare("repair")?["repair"], json!({"acknowledged": true, "sent": 30, "refusal": null}));
    call("POST", "snapshot", r#"{"tables": ["d.t"]}"#)?;
    first.wait_until("the second read", |first| Ok(first.log().matches("read `d.t`").count() == 2))?;
    wait_for("the pause", || Ok((call("POST", "pause", "")?["acknowledged"] == true).then_some(())))?;
    assert_eq!(owner.status().phase, Phase::Paused);

    mysql.execute("DELETE FROM d.t")?;
    stop(first)?;
    second.wait_for_log("paused until")?;
    assert!(!outline(&kafka.read(&owner.name)?).contains('d'));
    call("POST", "resume", "")?;
    standby.sync(&mut second, &mysql)?;
    is_unbroken(&owner, &mysql)
}

#[test]
fn debeziums_signals_ask_for_each_snapshot_once() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 3)?);
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with("sink.signal_topic = 'signals-{name}'");
    let (name, topic) = (&*pipeline.name, format!("signals-{}", pipeline.name));
    let signal = |more: &str| {
        format!(
            r#"{{"type": "execute-snapshot", "data": {{"data-collections": ["d\\..*"], "type": "INCREMENTAL"{more}}}}}"#
        )
    };
    let filter = |text: &str| {
        signal(&format!(r#", "additional-conditions": [{{"data-collection": "d.t", "filter": "{text}"}}]"#))
    };
    let send =
        |all: &[(&str, String)]| kafka.write(&topic, all.iter().map(|(key, value)| (*key, Some(&**value))));
    let reads = || Ok::<_, anyhow::Error>(outline(&kafka.read(name)?));
    kafka.create_topic(&topic, &[])?;
    send(&[(name, signal(""))])?;

    let mut process = pipeline.start()?;
    wait_for("its offset", || Ok(pipeline.control_records(kafka)?.contains(&topic).then_some(())))?;
    send(&[
        ("another", signal("")),
        (name, "{".to_owned()),
        (name, filter("sleep(9)")),
        (name, filter("id = 1")),
    ])?;
    process.wait_until("the backfill", |_| Ok(reads()? == "r0 r1 r2 r1"))?;
    mentions(&stop(process)?, &["is passed over"])?;

    send(&[(name, signal(""))])?;
    let moved = pipeline.elsewhere()?;
    let mut running = moved.start()?;
    running.wait_until("the snapshot", |_| Ok(reads()?.len() > 12))?;
    moved.sync(&mut running, &mysql)?;
    assert_eq!(reads()?, "r0 r1 r2 r1 r0 r1 r2");
    Ok(())
}

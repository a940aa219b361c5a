//! A new config for a running pipeline.

use nix::sys::signal::Signal;
use serde_json::json;
use tailrace_runtime::Phase;
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::process::free_port;
use tailrace_tests::servers::Kafka;
use tailrace_tests::{Result, wait_until};

use crate::{is_equal, is_whole, with_table};

#[test]
fn sighup_applies_tables_and_rates_and_a_bad_config_leaves_the_old_one_running() -> Result<()> {
    let mysql = with_table(&[], 2)?;
    mysql.execute(
        "CREATE TABLE d.u LIKE d.t; INSERT INTO d.u SELECT i, '' FROM (SELECT 1 i UNION SELECT 2) n",
    )?;
    let mut pipeline = Pipeline::new(&mysql)?.with("source.tables = ['d.t']");
    let mut process = pipeline.start()?;
    for (edit, undo, reason) in [
        ("snapshot.chunk_rows = 'many'", "snapshot.chunk_rows =", "`snapshot.chunk_rows` has a value"),
        ("rules = [{ tables = ['d.t'], exclude_columns = ['w'] }]", "rules =", "`w`"),
        ("state_dir = 'other'", "state_dir =", "`state_dir` cannot change"),
    ] {
        pipeline = pipeline.with(edit);
        pipeline.command(&[])?;
        process.signal(Signal::SIGHUP)?;
        let is_refusal = |line: &str| line.contains("the config is not reloaded") && line.contains(reason);
        process.wait_until(reason, |process| Ok(process.log().lines().any(is_refusal)))?;
        pipeline = pipeline.with(undo);
    }
    assert_eq!(process.log().matches(" on 127.0.0.1").count(), 1, "{}", process.log());

    pipeline = pipeline.with("source.tables = ['d.t', 'd.u']; snapshot.rows_per_second = 1");
    mentions(
        &pipeline.exits(0, "status t.toml")?,
        &["differs from the running one in `snapshot`, `source`"],
    )?;
    mentions(&pipeline.says(1, &["snapshot", "t.toml", "d.u"])?, &["does not capture `d.u`"])?;
    mysql.execute(&format!("INSERT INTO d.u SELECT i + 3, '' FROM {}", tailrace_tests::sql::numbers(3)))?;
    process.signal(Signal::SIGHUP)?;
    process.wait_until("the limit", |_| {
        Ok(pipeline.exits(0, "status t.toml")?.contains("`snapshot.rows_per_second`"))
    })?;
    pipeline = pipeline.with("snapshot.rows_per_second =");
    mentions(&pipeline.says(0, &["reload", "t.toml"])?, &["reloaded on"])?;
    pipeline.sync(&mut process, &mysql)?;
    assert_eq!(pipeline.json(0, "status t.toml")?["config_differs"], json!([]));
    stop(process)?;
    mentions(&pipeline.says(0, &["reload", "t.toml"])?, &["no pipeline is running"])?;
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn a_reload_from_elsewhere_reaches_the_owner_and_holds_on_the_next_worker() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 1)?);
    let owner = Pipeline::new(&mysql)?.to_kafka(kafka);
    let (standby, laptop, name) = (owner.elsewhere()?, owner.elsewhere()?, owner.name.clone());
    let mut first = owner.spawn(&["--group", &name], None)?;
    first.wait_for_log("the snapshot is complete")?;
    let mut second = standby.spawn(&["--group", &name], None)?;
    second.wait_for_log("joining the group")?;

    let mask = "rules = [{ tables = ['d.t'], mask.v = { constant = '*' } }]";
    let laptop = laptop.with(mask);
    mentions(&laptop.says(1, &["reload", "t.toml"])?, &["another config than this one", "`rules`"])?;
    let owner = owner.with(mask).with("sink.topic = '{name}.new.{table}'");
    owner.command(&[])?;
    mentions(&laptop.says(1, &["reload", "t.toml"])?, &["keeps the old one", "error[topic-conflict]"])?;
    let (owner, standby) = (owner.with("sink.topic ="), standby.with(mask));
    owner.command(&[]).and(standby.command(&[]))?;
    laptop.says(0, &["reload", "t.toml"])?;
    mysql.execute("INSERT INTO d.t VALUES (1, 'private')")?;
    owner.sync(&mut first, &mysql)?;
    stop(first)?;
    mysql.execute("INSERT INTO d.t VALUES (2, 'private')")?;
    standby.sync(&mut second, &mysql)?;
    let values = kafka.read(&name)?.into_iter().map(|mut record| record.value["after"]["v"].take());
    assert_eq!(Vec::from_iter(values), ["first", "*", "*"]);
    Ok(())
}

#[test]
fn a_failed_pipeline_fails_the_probes_keeps_its_lag_and_comes_back_with_a_reload() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared()).with("format.invalid_dates = 'stop'");
    let (laptop, http) = (pipeline.elsewhere()?, Http(free_port()));
    let mut process = pipeline.spawn(&["--group", &pipeline.name, "--listen", &http.0.to_string()], None)?;
    process.wait_for_log("the snapshot is complete")?;
    let probes = || ["/livez", "/readyz", "/healthz"].map(|path| http.status(path).unwrap_or_default());
    assert_eq!(probes(), [200; 3]);
    mysql.execute("SET sql_mode = ''; CREATE TABLE d.u (id INT PRIMARY KEY, d DATE); INSERT INTO d.u VALUES (1, '0000-00-00')")?;
    process.wait_for_log("error[invalid-date]")?;
    assert_eq!(probes(), [503; 3]);
    wait_until("the lag to grow", || {
        Ok(http.json("/api/v1/pipelines")?[0]["lag_seconds"].as_f64() > Some(3.0))
    })?;
    assert_eq!(http.json(&format!("/api/v1/pipelines/{}/tables", pipeline.name))?[0]["state"], "failed");
    mentions(&laptop.says(0, &["pause", "t.toml"])?, &["the pipeline has failed"])?;
    mentions(&laptop.exits(0, "status t.toml")?, &["failed, and a pause is stored", "error[invalid-date]"])?;
    laptop.says(0, &["resume", "t.toml"])?;

    let (pipeline, laptop) = (pipeline.with("format.invalid_dates ="), laptop.with("format.invalid_dates ="));
    pipeline.command(&[])?;
    laptop.says(0, &["reload", "t.toml"])?;
    pipeline.sync(&mut process, &mysql)?;
    assert_eq!((probes(), pipeline.status().phase), ([200; 3], Phase::Streaming));
    is_equal(&laptop)
}

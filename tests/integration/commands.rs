//! The commands other than a config's `run`.

use serde_json::Value;
use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::process::free_port;
use tailrace_tests::servers::Kafka;

use crate::{outline, with_table};

#[test]
fn a_url_alone_prints_one_value_a_line() -> Result<()> {
    let mysql = with_table(&[], 2)?;
    let (pipeline, url) =
        (Pipeline::new(&mysql)?, format!("mysql://cdc:cdc-secret@127.0.0.1:{}", mysql.port));
    let run = |flags: &[&str]| -> Result<Vec<Value>> {
        let text = pipeline.tell(&[&["run", "--source", &url, "--until-caught-up"], flags].concat())?;
        Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    };
    assert_eq!(run(&[])?[1]["after"].to_string(), r#"{"id":1,"v":"first"}"#);
    assert_eq!(run(&["--state-dir=kept", "--startup=latest"])?.len(), 0);
    mysql.execute("DELETE FROM d.t WHERE id = 0")?;
    assert_eq!(run(&["--state-dir=kept"])?.iter().map(|value| &value["op"]).collect::<Vec<_>>(), ["d"]);
    assert_eq!(run(&["--exclude-tables=d.*"])?.len(), 0);
    assert!(!pipeline.folder.path.join("tailrace-state").exists());
    Ok(())
}

#[test]
fn a_running_pipeline_shows_its_status_and_its_warnings() -> Result<()> {
    let mysql = with_table(&[], 2)?;
    let (pipeline, port) = (Pipeline::new(&mysql)?.with("unlogged = 'ignore'"), free_port());
    let mut process = pipeline.spawn(&["--listen", &port.to_string()], None)?;
    process.wait_for_log("the snapshot is complete")?;
    mysql.execute("TRUNCATE d.t; ALTER TABLE d.t ADD w INT DEFAULT 1")?;
    pipeline.sync(&mut process, &mysql)?;
    let metrics = tailrace_tests::http::Http(port).text("/metrics")?;
    mentions(&metrics, &[r#"kind="truncate",table="d.t"} 1"#, r#"kind="unlogged-change",table="d.t"} 1"#])?;
    let status = |command: &[&str]| {
        pipeline
            .tell(&[command, &["t.toml", "--json"]].concat())
            .and_then(|text| Ok(serde_json::from_str::<Value>(&text)?))
    };
    let running = status(&["state", "show"])?;
    assert_eq!(
        (&running["running"], &running["phase"], &running["messages"]),
        (&true.into(), &"streaming".into(), &2.into())
    );
    stop(process)?;
    let stopped = status(&["status"])?;
    assert_eq!((&stopped["phase"], &stopped["checkpoint"]), (&"stopped".into(), &running["checkpoint"]));
    Ok(())
}

#[test]
fn state_is_exported_imported_and_reset_on_every_machine_at_once() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 1)?);
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka);
    pipeline.catch_up()?;
    let exported = pipeline.tell(&["state", "export", "t.toml"])?;
    mysql.execute("INSERT INTO d.t VALUES (1, '')")?;
    pipeline.catch_up()?;

    let other = pipeline.elsewhere()?;
    mentions(&other.tell(&["state", "show", "t.toml"])?, &[&mysql.session()?.head()?.to_string()])?;
    std::fs::write(
        other.folder.path.join("edited.json"),
        exported.replace("binlog.000001", "binlog.000002"),
    )?;
    assert_eq!(other.output(&["state", "import", "t.toml", "edited.json"])?.status.code(), Some(2));
    std::fs::write(other.folder.path.join("state.json"), exported)?;
    other.tell(&["state", "import", "t.toml", "state.json"])?;
    pipeline.catch_up()?;
    other.tell(&["state", "reset", "t.toml"])?;
    pipeline.catch_up()?;
    assert_eq!(outline(&kafka.read(&pipeline.name)?), "r0 c1 c1");
    Ok(())
}

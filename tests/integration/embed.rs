use std::process::Command;

use tailrace::{Changes, Message, Operation, Sink, SinkError, Value};
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::process::{Folder, output};
use tailrace_tests::servers::{Mysql, PASSWORD};
use tailrace_tests::{Context, Result};

use crate::with_table;

fn embedded(mysql: &Mysql, folder: &Folder, more: &str) -> Result<tailrace::Pipeline> {
    let (state, port) = (folder.path.display(), mysql.port);
    let source = format!("url = 'mysql://cdc:{PASSWORD}@127.0.0.1:{port}'\ntime_zone = 'Asia/Shanghai'");
    Ok(tailrace::Pipeline::parse(&format!("name = 'e'\nstate_dir = '{state}'\n[source]\n{source}\n{more}"))?)
}

/// Each change's operation and id.
fn drain(mut changes: Changes) -> Result<Vec<String>> {
    let mut seen = Vec::new();
    while let Some(batch) = changes.next_batch()? {
        for change in batch.iter() {
            let id = change.after.as_ref().or(change.before.as_ref()).and_then(|row| row.get("id"));
            seen.push(format!("{:?} {:?}", change.operation, id.unwrap_or(&Value::Null)));
        }
        batch.ack();
    }
    Ok(seen)
}

#[test]
fn the_examples_run_and_resume() -> Result<()> {
    for (program, first, second) in [
        (
            env!("CARGO_BIN_EXE_example-changes"),
            r#"Read d.t [("id", Int(1))"#,
            r#"Delete d.t [("id", Int(0))"#,
        ),
        (
            env!("CARGO_BIN_EXE_example-own-sink"),
            r#".d.t {"before":null,"after":{"id":1"#,
            r#".d.t {"before":{"id":0"#,
        ),
    ] {
        let mysql = with_table(&[], 2)?;
        let pipeline = Pipeline::new(&mysql)?;
        pipeline.command(&[])?;
        let run = || {
            output(
                Command::new(program)
                    .arg(pipeline.folder.path.join("t.toml"))
                    .envs(pipeline.environment.clone()),
            )
        };
        mentions(&run()?, &[first])?;
        mysql.execute("DELETE FROM d.t WHERE id = 0")?;
        let later = run()?;
        assert!(later.contains(second) && !later.contains(first), "{later}");
    }
    Ok(())
}

#[test]
fn only_an_acknowledgement_moves_the_checkpoint() -> Result<()> {
    let (mysql, folder) = (with_table(&[], 1)?, Folder::new()?);
    let caught_up = || Ok::<_, anyhow::Error>(embedded(&mysql, &folder, "")?.until_caught_up().changes()?);
    assert_eq!(drain(caught_up()?)?, ["Read Int(0)"]);
    mysql.execute("UPDATE d.t SET id = 5")?;
    let mut changes = embedded(&mysql, &folder, "")?.changes()?;
    for _ in 0..2 {
        assert_eq!(changes.next_batch()?.context("no batch")?[0].operation, Operation::Update);
    }
    drop(changes);
    mysql.execute("TRUNCATE d.t")?;
    assert_eq!(drain(caught_up()?)?, ["Update Int(5)", "Truncate Null"]);
    let pipeline = embedded(&mysql, &folder, "")?;
    let (stopper, changes) = (pipeline.stopper(), pipeline.changes()?);
    stopper.stop();
    assert_eq!(drain(changes)?, [""; 0]);
    Ok(())
}

#[test]
fn values_are_typed_and_masked_alike_in_the_snapshot_and_the_stream() -> Result<()> {
    let (mysql, folder) = (Mysql::start(&[])?, Folder::new()?);
    let insert = "INSERT INTO d.t VALUES (18446744073709551615, -1.50, 'secret', '1988-07-01 08:00:00.250', '2021-02-00', '-30:00:01', x'00ff')";
    mysql.execute(&format!(
        "SET sql_mode = ''; CREATE DATABASE d; CREATE TABLE d.t (u BIGINT UNSIGNED PRIMARY KEY, n DECIMAL(5,2), pin TEXT, \
         at DATETIME(3), day DATE, span TIME, b BLOB); {insert}"
    ))?;
    let expected = [
        Value::UInt(u64::MAX),
        Value::Decimal("-1.50".into()),
        Value::Text("se".into()),
        Value::DateTime("1988-07-01T08:00:00.250+09:00".parse()?),
        Value::InvalidDate("2021-02-00".into()),
        Value::Time(chrono::TimeDelta::seconds(-108_001)),
        Value::Bytes(vec![0, 255]),
    ];
    for operation in [Operation::Read, Operation::Insert] {
        let rules = "[[rules]]\ntables = ['d.t']\nmask.pin = { truncate = 2 }\nskip_operations = ['delete']";
        let mut changes = embedded(&mysql, &folder, rules)?.until_caught_up().changes()?;
        let batch = changes.next_batch()?.context("no batch")?;
        assert_eq!((batch.len(), batch[0].operation, &batch[0].table.key[..]), (1, operation, &[0][..]));
        // Two times are equal whatever their offsets, and their texts are not.
        assert_eq!(
            format!("{:?}", batch[0].after.as_ref().context("no row")?.values()),
            format!("{expected:?}")
        );
        batch.ack();
        assert!(changes.next_batch()?.is_none());
        mysql.execute(&format!("SET sql_mode = ''; DELETE FROM d.t; {insert}"))?;
    }
    Ok(())
}

#[test]
fn a_sink_that_fails_ends_the_pipeline_and_loses_nothing() -> Result<()> {
    struct Full(bool);
    impl Sink for Full {
        fn send(&mut self, _: Message<'_>) -> Result<(), SinkError> {
            self.0 = true;
            Ok(())
        }

        fn flush(&mut self) -> Result<(), SinkError> {
            if self.0 { Err("no room".into()) } else { Ok(()) }
        }
    }
    let (mysql, folder) = (with_table(&[], 1)?, Folder::new()?);
    let error = embedded(&mysql, &folder, "")?.run_into(Full(false)).unwrap_err();
    assert!(error.code() == "output" && error.to_string().contains("no room"), "{error}");
    assert_eq!(drain(embedded(&mysql, &folder, "")?.until_caught_up().changes()?)?, ["Read Int(0)"]);
    Ok(())
}

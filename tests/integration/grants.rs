//! Every captured table is read, or named as unreadable.

use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::servers::{Kafka, Mysql};

use crate::{is_equal, is_whole, outline, with_table};

/// The account may read `d.t` alone, and not `d.u` or `e.t`.
fn with_narrow_grant() -> Result<Mysql> {
    let mysql = with_table(&["--loose-binlog-row-metadata=FULL"], 1)?;
    mysql.execute(
        "CREATE TABLE d.u LIKE d.t; INSERT INTO d.u VALUES (10, ''); CREATE DATABASE e; CREATE TABLE e.t LIKE d.t;
         INSERT INTO e.t VALUES (20, ''); REVOKE SELECT, LOCK TABLES ON *.* FROM cdc; GRANT SELECT ON d.t TO cdc",
    )?;
    Ok(mysql)
}

#[test]
fn a_table_that_may_not_be_read_is_named_and_read_once_it_may() -> Result<()> {
    let mysql = with_narrow_grant()?;
    let named = Pipeline::new(&mysql)?.with("source.tables = ['d.t', 'd.u']");
    mentions(&named.exits(1, "check t.toml")?, &["GRANT SELECT ON `d`.`u`"])?;
    named.fails(&["error[mysql-grant]", "`d.u`"])?;

    let pipeline = Pipeline::new(&mysql)?;
    mentions(&pipeline.catch_up()?, &["[hidden-tables]"])?;
    mysql.execute("INSERT INTO d.u VALUES (11, '')")?;
    pipeline.fails(&["error[mysql-grant]", "GRANT SELECT ON `d`.`u`"])?;
    mysql.execute("GRANT SELECT (id) ON d.u TO cdc")?;
    pipeline.fails(&["error[mysql-grant]", "GRANT SELECT ON `d`.`u`", "whole table"])?;
    assert_eq!(outline(&pipeline.records()?), "r0");
    mysql.execute("GRANT SELECT ON d.u TO cdc")?;
    let mut process = pipeline.start()?;
    process.wait_for_log("read `d.u`")?;
    // No change to this one says that it is there.
    mysql.execute("GRANT SELECT ON e.* TO cdc")?;
    process.wait_for_log("read `e.t`")?;
    stop(process)?;
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn a_table_that_is_set_aside_starts_over_only_if_rows_may_have_left_before_a_crash() -> Result<()> {
    let mysql = with_table(&[], 3)?;
    let keys = "sink.kind = 'stdout'; source.on_table_error = 'set-aside'";
    let crashed = Pipeline::new(&mysql)?.with(keys);
    assert!(!crashed.spawn(&[], Some("before-commit:2"))?.wait()?.success());
    assert_eq!(outline(&crashed.records()?), "r0 r1 r2");
    let widened = Pipeline::new(&mysql)?.with(keys).with("source.exclude_tables = ['d.t']");
    mysql.execute("CREATE TABLE d.u LIKE d.t")?;
    widened.catch_up()?;
    let widened = widened.with("source.exclude_tables =");

    mysql.execute(
        "REVOKE SELECT ON *.* FROM cdc; GRANT SELECT (id) ON d.t TO cdc; GRANT SELECT ON d.u TO cdc",
    )?;
    for pipeline in [&crashed, &widened] {
        pipeline.spawn(&["--until-caught-up"], None)?.wait()?;
        assert_eq!(pipeline.status().set_aside.len(), 1);
    }
    mysql.execute("DELETE FROM d.t WHERE id = 1; GRANT SELECT ON *.* TO cdc")?;
    for (pipeline, expected) in [(&crashed, "r0 r1 r2 t r0 r2"), (&widened, "r0 r2")] {
        pipeline.spawn(&["--until-caught-up"], None)?.wait()?;
        pipeline.exits(0, "snapshot t.toml d.t")?;
        pipeline.catch_up()?;
        assert_eq!(outline(&pipeline.records()?), expected);
    }
    Ok(())
}

#[test]
fn a_create_that_did_nothing_costs_no_table_its_snapshot() -> Result<()> {
    let mysql = with_narrow_grant()?;
    let pipeline = Pipeline::new(&mysql)?.with("source.databases = ['d']");
    pipeline.catch_up()?;
    mysql.execute(
        "CREATE TABLE IF NOT EXISTS d.u (other INT); GRANT SELECT ON d.* TO cdc; GRANT SELECT ON e.* TO cdc;
         CREATE DATABASE IF NOT EXISTS e",
    )?;
    let pipeline = pipeline.with("source.databases = ['d', 'e']");
    pipeline.catch_up()?;
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn a_kafka_verify_fails_on_what_it_could_not_compare() -> Result<()> {
    let mysql = with_narrow_grant()?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared()).with("source.databases = ['d']");
    pipeline.catch_up()?;
    mentions(&pipeline.exits(1, "verify t.toml")?, &["d.*", "sees only some"])?;
    pipeline.exits(0, "verify t.toml d.t")?;
    mysql.execute("GRANT SELECT ON d.* TO cdc")?;
    mentions(&pipeline.exits(1, "verify t.toml")?, &["d.u", "has not met it"])?;
    pipeline.catch_up()?;
    is_equal(&pipeline)?;
    mysql.execute("ALTER TABLE d.t COMMENT 'new'")?;
    mentions(&pipeline.exits(1, "verify t.toml")?, &["tables not compared: 1"])
}

#[test]
fn a_pipeline_that_began_at_a_position_reads_added_tables_and_a_reset_reads_all() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    mysql.execute("CREATE TABLE d.u LIKE d.t; INSERT INTO d.u VALUES (10, '')")?;
    let head = mysql.session()?.head()?;
    let startup = format!("source.startup = {{ file = '{}', position = {} }}", head.file, head.offset);
    let pipeline = Pipeline::new(&mysql)?.with(&startup).with("source.tables = ['d.t']");
    mysql.execute("INSERT INTO d.t VALUES (1, '')")?;
    pipeline.catch_up()?;
    let pipeline = pipeline.with("source.tables =");
    for (reset, expected) in
        [("", "c1 r10"), ("state reset t.toml", "c1 r10 c0"), ("state reset t.toml --replay", " c0 c1")]
    {
        if !reset.is_empty() {
            pipeline.exits(0, reset)?;
        }
        pipeline.catch_up()?;
        assert!(
            outline(&pipeline.records()?).ends_with(expected),
            "{reset}: {}",
            outline(&pipeline.records()?)
        );
    }
    Ok(())
}

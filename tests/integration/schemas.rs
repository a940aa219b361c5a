//! Which definition a row is decoded with, and what happens when none is certain.

use serde_json::json;
use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::servers::{Flavor, Mysql};

use crate::{is_whole, outline, with_table};

const UNLOGGED: &str = "SET sql_log_bin = 0; ALTER TABLE d.t ADD w INT FIRST; SET sql_log_bin = 1; INSERT INTO d.t VALUES (5, 1, 'x');";

#[test]
fn a_mismatch_is_repaired_from_the_server_if_no_later_ddl_stands_between() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    mysql.execute(UNLOGGED)?;
    mentions(&pipeline.catch_up()?, &["[schema-recovered] `d.t`"])?;
    assert_eq!(pipeline.records()?[1].value["after"], json!({"w": 5, "id": 1, "v": "x"}));
    Ok(())
}

#[test]
fn a_mismatch_that_cannot_be_repaired_stops_before_the_row_and_has_a_way_out() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    mysql.execute(&format!(
        "INSERT INTO d.t VALUES (0, ''); {UNLOGGED} ALTER TABLE d.t MODIFY w INT AFTER id"
    ))?;
    pipeline.fails(&["error[schema-unknown]", "`d.t`", "binlog.000001:", "source.exclude_tables"])?;
    assert_eq!(outline(&pipeline.records()?), "c0");
    let pipeline = pipeline.with("source.exclude_tables = ['d.t']");
    pipeline.catch_up()?;
    let pipeline = pipeline.with("source.exclude_tables =");

    pipeline.catch_up()?;
    assert_eq!(pipeline.records()?[1].value["after"].to_string(), r#"{"id":1,"w":5,"v":"x"}"#);
    Ok(())
}

#[test]
fn full_row_metadata_stands_in_for_an_unknown_definition() -> Result<()> {
    let mysql = with_table(&["--loose-binlog-row-metadata=FULL"], 0)?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    mysql.execute(&format!("{UNLOGGED} DROP TABLE d.t"))?;
    if mysql.flavor == Flavor::Mysql57 {
        return pipeline.fails(&["error[schema-unknown]"]).map(drop);
    }
    mentions(&pipeline.catch_up()?, &["row metadata"])?;
    let record = &pipeline.records()?[0];
    assert_eq!(
        (&record.key, &record.value["after"]),
        (&json!({"id": 1}), &json!({"w": 5, "id": 1, "v": "x"}))
    );
    Ok(())
}

#[test]
fn names_fold_where_the_server_folds_them() -> Result<()> {
    let mysql = Mysql::start(&["--lower-case-table-names=1"])?;
    let pipeline = Pipeline::new(&mysql)?.with("source.tables = ['Shop.Order*']");
    pipeline.catch_up()?;
    mysql.execute("CREATE DATABASE SHOP; CREATE TABLE Shop.Orders (id INT PRIMARY KEY); ALTER TABLE shop.ORDERS ADD v INT;
         INSERT INTO SHOP.orders VALUES (1, 2); ALTER TABLE sHOP.oRDERS ADD w INT")?;
    pipeline.catch_up()?;
    assert_eq!(is_whole(&pipeline, &mysql)?, 1);
    Ok(())
}

#[test]
fn a_table_renamed_into_capture_is_read_and_a_working_table_needs_its_full_name() -> Result<()> {
    let mysql = with_table(&[], 2)?;
    let pipeline = Pipeline::new(&mysql)?.with("source.tables = ['d.in*', 'd._kept_new']");
    pipeline.catch_up()?;
    mysql.execute(
        "RENAME TABLE d.t TO d.inside; DELETE FROM d.inside WHERE id = 0;
         CREATE TABLE d._kept_new LIKE d.inside; INSERT INTO d._kept_new VALUES (7, '')",
    )?;
    pipeline.catch_up()?;
    assert_eq!(outline(&pipeline.records()?), "r0 d0 c7 r1");
    Ok(())
}

#[test]
fn a_cascade_that_exists_at_the_start_is_warned_of_unless_the_server_logs_it() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    mysql.execute("CREATE TABLE d.child (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES d.t (id) ON DELETE SET NULL);
         INSERT INTO d.child VALUES (1, 0)")?;
    let pipeline = Pipeline::new(&mysql)?;
    let warned = pipeline.catch_up()?.contains("[cascade] `d.child`");
    mysql.execute("DELETE FROM d.t")?;
    pipeline.catch_up()?;
    assert_eq!(is_whole(&pipeline, &mysql).is_err(), warned);
    Ok(())
}

#[test]
fn ddl_that_races_with_a_first_start_is_followed_once() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    let mut session = mysql.session()?;
    let pipelines: Vec<_> = (0..4)
        .map(|_| Ok(Pipeline::new(&mysql)?.with("source.startup = 'latest'; unlogged = 'ignore'")))
        .collect::<Result<_>>()?;
    std::thread::scope(|scope| {
        let starts = scope.spawn(|| pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop)));
        session.execute("ALTER TABLE d.t ADD a INT, ADD b INT")?;
        // A swap of two columns of one type is what no table map can reveal.
        for id in (0..).take_while(|_| !starts.is_finished()) {
            session.execute(&format!("ALTER TABLE d.t CHANGE a b INT, CHANGE b a INT; INSERT INTO d.t (id, a, b) VALUES ({id}, 1, 2); DO SLEEP(0.1)"))?;
        }
        starts.join().unwrap()
    })?;
    session.execute("INSERT INTO d.t (id, a, b) VALUES (-1, 1, 2)")?;
    for pipeline in pipelines {
        pipeline.catch_up()?;
        let records = pipeline.records()?;
        assert!(!records.is_empty() && records.iter().all(|record| record.value["after"]["b"] == 2));
    }
    Ok(())
}

#[test]
fn a_table_that_is_renamed_away_and_back_keeps_its_deletes() -> Result<()> {
    let mysql = with_table(&[], 2)?;
    let pipeline = Pipeline::new(&mysql)?.with("source.tables = ['d.t']");
    for sql in
        ["DO 1", "RENAME TABLE d.t TO d.away", "RENAME TABLE d.away TO d.t; DELETE FROM d.t WHERE id = 1"]
    {
        mysql.execute(sql)?;
        pipeline.catch_up()?;
    }
    assert_eq!(outline(&pipeline.records()?), "r0 r1 d1");
    Ok(())
}

//! Tailrace as its users run it, against real servers. `TAILRACE_TEST_SERVER` chooses the MySQL.

mod backfills;
mod binlog;
mod cases;
mod check;
mod commands;
mod consumers;
mod control;
mod convert;
mod cores;
mod delivery;
mod embed;
mod envelopes;
mod faults;
mod filters;
mod fleet;
mod grants;
mod handover;
mod harm;
mod hiding;
mod imports;
mod kafka;
mod kafka_topics;
mod limits;
mod outbox;
mod printing;
mod refusals;
mod reload;
mod replica;
mod rewind;
mod rules;
mod schemas;
mod snapshots;
mod start_points;
mod structure;
mod transactions;
mod unlogged;
mod values;
mod verify;
mod watching;

use serde_json::Value;
use tailrace_tests::Result;
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::servers::{Kafka, Mysql, Record};
use tailrace_tests::sql::numbers;

/// A server with the table `d.t (id, v)`, which has the ids from 0 up to `rows`.
fn with_table(options: &[&str], rows: u32) -> Result<Mysql> {
    let mysql = Mysql::start(options)?;
    mysql.execute(&format!(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v VARCHAR(200));
         INSERT INTO d.t SELECT i, 'first' FROM {} WHERE i < {rows}",
        numbers(rows.max(2).next_multiple_of(10).ilog10() + 1)
    ))?;
    Ok(mysql)
}

/// Checks that a pipeline's file has every table's unbroken history.
fn is_whole(pipeline: &Pipeline, mysql: &Mysql) -> Result<usize> {
    history::check(&pipeline.records()?, mysql, Promise::Unbroken)
}

/// The same for its topics on the shared broker.
fn is_unbroken(pipeline: &Pipeline, mysql: &Mysql) -> Result<()> {
    history::check(&Kafka::shared().read(&pipeline.name)?, mysql, Promise::Unbroken).map(drop)
}

/// Fails unless `verify` compares every table, and finds it equal.
fn is_equal(pipeline: &Pipeline) -> Result<()> {
    mentions(&pipeline.exits(0, "verify t.toml")?, &["the topics equal the tables"])
}

/// Each change as its operation and its id, such as `c1 d1`.
fn outline(records: &[Record]) -> String {
    let change = |value: &Value| {
        let id = [&value["after"]["id"], &value["before"]["id"]].into_iter().find(|id| !id.is_null());
        Some(format!("{}{}", value["op"].as_str()?, id.map(Value::to_string).unwrap_or_default()))
    };
    records.iter().filter_map(|record| change(&record.value)).collect::<Vec<_>>().join(" ")
}

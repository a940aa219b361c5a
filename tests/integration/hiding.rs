//! Hiding fails closed.

use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::servers::{Kafka, Mysql};

use crate::is_equal;

fn with_users() -> Result<Mysql> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.users (id INT PRIMARY KEY, email VARCHAR(40), tax_id VARCHAR(20));
         INSERT INTO d.users VALUES (1, 'hush@example.com', 'hush-1')",
    )?;
    Ok(mysql)
}

fn rule(table: &str, column: &str, more: &str) -> String {
    format!(
        "rules = [{{ tables = ['{table}'], exclude_columns = ['{column}'], mask = {{ EMAIL = 'hash' }}, hash_key = 'k'{more} }}]"
    )
}

/// Returns how many messages it has written.
fn shows_nothing(pipeline: &Pipeline) -> Result<usize> {
    let text = std::fs::read_to_string(pipeline.folder.path.join("out.jsonl"))?;
    assert!(!text.to_lowercase().contains("hush"), "{text}");
    Ok(text.lines().count())
}

#[test]
fn a_misspelt_rule_stops_the_pipeline_and_another_case_is_no_misspelling() -> Result<()> {
    let mysql = with_users()?;
    for (table, column, cause) in [("d.user", "tax_id", "matches no table"), ("d.users", "taxid*", "taxid*")]
    {
        let pipeline = Pipeline::new(&mysql)?.with(&rule(table, column, ""));
        mentions(&pipeline.exits(1, "check t.toml")?, &["optional = true"])?;
        let output = pipeline.output(&["run", "t.toml", "--until-caught-up"])?;
        mentions(&String::from_utf8(output.stderr)?, &["error[config]", cause, "optional = true"])?;
        assert_eq!((output.status.success(), shows_nothing(&pipeline)?), (false, 0));
        pipeline.with(&rule(table, column, ", optional = true")).catch_up()?;
    }
    let pipeline = Pipeline::new(&mysql)?.with(&rule("D.Users", "TAX_*", ""));
    pipeline.catch_up()?;
    assert_eq!(shows_nothing(&pipeline)?, 1);
    Ok(())
}

#[test]
fn copies_and_generated_columns_hide_what_their_original_does() -> Result<()> {
    let mysql = with_users()?;
    let pipeline = Pipeline::new(&mysql)?
        .with(&rule("d.users", "tax_id", ""))
        .with("sink.schema_topic = 'ddl'; format.query = true");
    pipeline.catch_up()?;
    mysql.execute(
        "USE d; CREATE TABLE backup AS SELECT * FROM users; CREATE TABLE twin LIKE users; INSERT INTO twin SELECT * FROM users;
         ALTER TABLE users ADD shout VARCHAR(40) AS (UPPER(email)), ADD echo VARCHAR(40) AS (CONCAT(shout, '')) STORED;
         ALTER TABLE twin ALTER tax_id SET DEFAULT 'hush-2'; INSERT INTO users (id, email) VALUES (2, 'hush@example.org')",
    )?;
    let log = pipeline.catch_up()?;
    assert!(shows_nothing(&pipeline)? >= 4 && !log.contains("hush"), "{log}");
    // A first start has not seen how they were made.
    let fresh = pipeline.elsewhere()?;
    fresh.catch_up()?;
    assert!(shows_nothing(&fresh)? >= 4);
    Ok(())
}

#[test]
fn a_statement_that_cannot_be_followed_reaches_neither_log_nor_status() -> Result<()> {
    let mysql = with_users()?;
    let pipeline = Pipeline::new(&mysql)?.with(&rule("d.users", "tax_*", ""));
    pipeline.catch_up()?;
    mysql.execute(
        "SET sql_log_bin = 0; ALTER TABLE d.users ADD x INT; SET sql_log_bin = 1;
         ALTER TABLE d.users ADD tax_no CHAR(9) DEFAULT 'hush-3' AFTER x; INSERT INTO d.users (id) VALUES (2)",
    )?;
    let told = pipeline.catch_up()?
        + &pipeline.exits(0, "status t.toml --json").unwrap_or_else(|error| error.to_string());
    assert!(told.contains("cannot follow") && !told.contains("hush"), "{told}");
    shows_nothing(&pipeline).map(drop)
}

#[test]
fn a_kafka_repair_repeats_nothing_that_a_new_rule_hides() -> Result<()> {
    let mysql = with_users()?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared());
    pipeline.catch_up()?;
    let pipeline = pipeline.with(&rule("d.users", "tax_id", ""));
    assert!(!pipeline.exits(0, "verify t.toml --repair")?.contains("hush"));
    pipeline.catch_up()?;
    let records = Kafka::shared().read(&pipeline.name)?;
    assert!(records.len() == 2 && !records[1].value.to_string().contains("hush"), "{records:?}");
    is_equal(&pipeline)
}

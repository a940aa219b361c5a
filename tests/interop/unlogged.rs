//! The scripts in `unlogged`, beside the folder of captures. Each changes rows with no row events.

use tailrace_tests::history::{self, Promise};
use tailrace_tests::oracle::Oracle;
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::servers::{Kafka, Mysql};
use tailrace_tests::{Context, Result, wait_until};

use crate::consumers::{ClickHouse, flink};

/// Each table, a query for its number of rows and the sum of each of its INT columns, and MySQL's answer.
fn totals(mysql: &Mysql) -> Result<Vec<(String, String, String)>> {
    let mut session = mysql.session()?;
    let mut totals = Vec::new();
    for (db, table) in Oracle::new(mysql.session()?)?.tables()? {
        let name = format!("`{db}`.`{table}`");
        let columns = session.texts(&format!("SHOW COLUMNS FROM {name} WHERE Type = 'int'"))?;
        let sums: String =
            columns.iter().map(|column| format!(", COALESCE(SUM(`{}`), 0)", column[0])).collect();
        let select = format!("SELECT COUNT(*){sums} FROM {name}");
        let answer = session.texts(&select)?[0].join("\t");
        totals.push((name, select, answer));
    }
    Ok(totals)
}

#[test]
fn topics_flink_and_clickhouse_end_equal_to_mysql() -> Result<()> {
    let (mysql, kafka) = (Mysql::start(&[])?, Kafka::shared());
    let pipeline =
        || Ok::<_, anyhow::Error>(Pipeline::new(&mysql)?.to_kafka(kafka).with("sink.partitions = 2"));
    let (running, mut stopped) = (pipeline()?, pipeline()?);
    let mut process = running.start()?;
    stopped.catch_up()?;
    let mut scripts = 0;
    for entry in std::fs::read_dir(crate::capture("../unlogged"))? {
        let mut session = mysql.session()?;
        for part in std::fs::read_to_string(entry?.path())?.split("-- catch up") {
            session.execute(part.trim())?;
            running.sync(&mut process, &mysql)?;
            stopped = stopped.elsewhere()?;
            stopped.catch_up()?;
        }
        scripts += 1;
    }
    assert!(scripts >= 12);
    let totals = totals(&mysql)?;
    for pipeline in [&running, &stopped] {
        history::check(&kafka.read(&pipeline.name)?, &mysql, Promise::Unbroken)?;
        mentions(&pipeline.exits(0, "verify t.toml")?, &["the topics equal the tables"])?;
        let mut clickhouse = ClickHouse::start()?;
        clickhouse.run(&pipeline.exits(0, "ddl clickhouse t.toml")?)?;
        for (name, select, answer) in &totals {
            wait_until("ClickHouse", || Ok(clickhouse.run(&format!("{select} FINAL"))?.trim_end() == answer))
                .with_context(|| name.clone())?;
        }
    }
    let selects: String = totals.iter().map(|(_, select, _)| format!("{select};\n")).collect();
    let answers = totals
        .iter()
        .map(|(.., answer)| Vec::from_iter(answer.split('\t').map(hex::encode_upper)).join("\t") + "\n");
    assert_eq!(
        flink(&[stopped.exits(0, "ddl flink t.toml --bounded")? + &selects])?,
        Vec::from_iter(answers)
    );
    Ok(())
}

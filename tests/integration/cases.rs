//! Runs every script in `tests/cases`. `docs/development.md` says how to write one.

use tailrace_tests::history::{Promise, Replica};
use tailrace_tests::oracle::Oracle;
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::servers::Mysql;
use tailrace_tests::{Context, Result, ensure, project};

fn directives<'a>(script: &'a str, name: &str) -> Vec<&'a str> {
    script
        .lines()
        .filter_map(|line| line.strip_prefix("-- ")?.strip_prefix(name)?.strip_prefix(": "))
        .collect()
}

fn run(mysql: &Mysql, script: &str) -> Result<()> {
    let pipeline = |keys: &str| {
        Ok::<_, anyhow::Error>(
            Pipeline::new(mysql)?
                .with("source.tls.mode = 'disabled'")
                .with(keys)
                .with(&directives(script, "set").join(";")),
        )
    };
    let mut pairs = Vec::new();
    for values in ["text", "plain", "debezium"] {
        let stream = pipeline(&format!("format.values = '{values}'; source.startup = 'latest'"))?;
        stream.catch_up()?;
        pairs.push((
            values,
            stream,
            pipeline(&format!("format.values = '{values}'; snapshot.chunk_rows = 2"))?,
        ));
    }
    mysql.execute(script)?;
    let mut oracle = Oracle::new(mysql.session()?)?;
    let stops = directives(script, "stops");
    for (values, stream, snapshot) in pairs {
        let log = if stops.is_empty() { stream.catch_up()? } else { stream.fails(&stops)? };
        mentions(&log, &directives(script, "warns"))?;
        ensure!(!log.contains("schema-recovered"), "{log}");
        snapshot.catch_up()?;
        // Under `debezium`, keys that are not on the calendar all become the epoch.
        let promise = if values == "debezium" { Promise::Converges } else { Promise::Unbroken };
        let streamed = Replica::of(&stream.records()?, promise).context("from the binlog")?;
        let read = Replica::of(&snapshot.records()?, promise).context("from the snapshot")?;
        for table in oracle.tables()? {
            if values == "text" {
                read.ends_at(&table, oracle.rows(&table.0, &table.1)?)
                    .and_then(|uneven| uneven.is_explained_by(""))
                    .context("from the snapshot")?;
            }
            if stops.is_empty() {
                let rows =
                    read.tables.get(&table).into_iter().flat_map(|rows| rows.values().flatten().cloned());
                streamed
                    .ends_at(&table, rows.collect())
                    .and_then(|uneven| uneven.is_explained_by(script))
                    .with_context(|| format!("from the binlog, as {values}"))?;
            }
        }
    }
    Ok(())
}

fn run_all(options: &[&str]) -> Result<()> {
    let mysql = Mysql::start(options)?;
    let only = std::env::var("CASE").unwrap_or_default();
    let (mut failures, mut count) = (Vec::new(), 0);
    for entry in std::fs::read_dir(project("tests/cases"))? {
        let path = entry?.path();
        let script = std::fs::read_to_string(&path)?;
        let applies = |list: &&str| list.split(' ').any(|name| name == mysql.flavor.name());
        if directives(&script, "needs") == ["generated columns"] && !mysql.logs_generated_columns()? {
            continue;
        }
        if path.to_string_lossy().contains(&only) && directives(&script, "servers").iter().all(applies) {
            count += 1;
            failures.extend(run(&mysql, &script).err().map(|error| format!("{}: {error:#}", path.display())));
            for database in mysql.session()?.texts("SHOW DATABASES LIKE 'case%'")? {
                mysql.execute(&format!("DROP DATABASE {}", database[0]))?;
            }
        }
    }
    ensure!(
        count > 0 && failures.is_empty(),
        "{} of {count} cases fail\n\n{}",
        failures.len(),
        failures.join("\n\n")
    );
    Ok(())
}

#[test]
fn on_a_stock_server() -> Result<()> {
    run_all(&[])
}

#[test]
fn with_full_row_metadata_and_no_checksums() -> Result<()> {
    run_all(&["--loose-binlog-row-metadata=FULL", "--binlog-checksum=NONE"])
}

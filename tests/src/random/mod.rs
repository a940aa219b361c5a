//! Random DDL and DML with the server as the oracle. After each statement that it accepts, the tracked
//! definitions must equal `information_schema`, and the messages must equal the change in what SELECT
//! shows. Tailrace reads the messages only afterwards, when every table has long since changed.
//!
//! Two more pipelines, one running and one that catches up now and then, must end each round equal to every table.

mod columns;
mod statements;

use std::collections::HashMap;

use serde_json::Value;
use statements::{DATABASES, Generator, Kind};
use tailrace_binlog::DumpFrom;
use tailrace_binlog::catalog::{Catalog, Scope};
use tailrace_binlog::ddl::Logged;
use tailrace_binlog::event::Event;
use tailrace_model::{Definition, Position, Stop, Table, TableName};
use tailrace_mysql::{Connection, Dump, Endpoint, Server, ServerCharsets, read_catalog};

use crate::history::{self, Promise};
use crate::oracle::{Oracle, Row};
use crate::pipeline::Pipeline;
use crate::servers::{Mysql, PASSWORD};
use crate::{Context, Result, bail, ensure, unlogged};

/// Statements between two runs of Tailrace.
const ROUND: usize = 1000;

#[derive(Debug, Default)]
pub struct Tally {
    pub ddl: usize,
    pub dml: usize,
    /// Refused by the server, and not counted as statements.
    pub refused: usize,
    pub rows: usize,
}

/// Follows the binlog's DDL with the product's parser.
struct Tracker {
    server: Server,
    connection: Connection,
    learnt: HashMap<String, tailrace_binlog::Charset>,
    dump: Dump,
    position: Position,
    catalog: Catalog,
    in_transaction: bool,
}

impl Tracker {
    fn new(mysql: &Mysql) -> Result<Self> {
        let endpoint = Endpoint::parse(&format!("mysql://cdc:{PASSWORD}@127.0.0.1:{}", mysql.port))
            .map_err(anyhow::Error::msg)?;
        let (server, mut connection) = Server::connect(&endpoint, &endpoint.hosts[0], &Stop::default())?;
        let position = server.head(&mut connection)?;
        let dump = Dump::open(&server, DumpFrom::Position(&position), &mysql.folder.path)?;
        Ok(Self {
            server,
            connection,
            learnt: HashMap::new(),
            dump,
            position,
            catalog: Catalog::default(),
            in_transaction: false,
        })
    }

    fn follow(&mut self, head: &Position) -> Result<()> {
        let mut source = ServerCharsets {
            server: &self.server,
            connection: &mut self.connection,
            learnt: &mut self.learnt,
        };
        while self.position < *head {
            let batch = self.dump.next_batch()?;
            for frame in &batch.frames {
                match Event::parse(&frame.header, batch.event(frame)).map_err(tailrace_model::Error::from)? {
                    Event::Start(start) => self.in_transaction = start.begins,
                    Event::Query(query) => {
                        self.in_transaction |= *query.sql == *b"BEGIN";
                        let logged =
                            Logged::read(&query, self.in_transaction, &self.server.dialect, &mut source)?;
                        self.catalog.apply(&logged, &self.server.dialect, &mut source)?;
                    }
                    _ => {}
                }
            }
            self.position = batch.end;
        }
        Ok(())
    }

    fn compare(&mut self, name: &TableName) -> Result<()> {
        let mut source = ServerCharsets {
            server: &self.server,
            connection: &mut self.connection,
            learnt: &mut self.learnt,
        };
        let actual = read_catalog(&mut source, Scope::Table(name))?;
        let outline = |table: &Table| {
            let columns = table
                .columns
                .iter()
                .map(|c| format!("{} {:?} {} {:?}", c.name, c.ty, c.nullable, c.collation));
            columns.chain([format!("key {:?}, {:?}", table.key(), table.collation)]).collect::<Vec<_>>()
        };
        match (self.catalog.tables.get(name), actual.tables.get(name)) {
            (None, None) => Ok(()),
            (Some(Definition::Known(tracked)), Some(Definition::Known(actual))) => {
                let (ours, theirs) = (outline(tracked), outline(actual));
                let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
                ensure!(
                    ours == theirs,
                    "tracked, then actual: {difference:#?}\n{:?}\n{:?}",
                    tracked.indexes,
                    actual.indexes
                );
                Ok(())
            }
            (tracked, actual) => bail!("tracked {tracked:?}, actual {actual:?}"),
        }
    }
}

/// Runs each `ALTER TABLE` on a new table with this `definition`, and holds the tracked result against the
/// server's. Returns how many the server took.
pub fn alter_each(definition: &str, alterations: &[String]) -> Result<usize> {
    let mysql = Mysql::start(&["--innodb-file-per-table=OFF"])?;
    let (mut tracker, mut session) = (Tracker::new(&mysql)?, mysql.session()?);
    let (mut taken, mut faults) = (0, Vec::new());
    session.execute("CREATE DATABASE d")?;
    for clauses in alterations {
        session.execute(&format!("DROP TABLE IF EXISTS d.t; CREATE TABLE d.t {definition}"))?;
        taken += usize::from(session.execute(&format!("ALTER TABLE d.t {clauses}")).is_ok());
        tracker.follow(&session.head()?)?;
        faults.extend(
            tracker.compare(&TableName::new("d", "t")).err().map(|fault| format!("{clauses}: {fault}")),
        );
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(taken)
}

/// What one statement did to a table's rows.
struct Expected {
    sql: String,
    end: Position,
    before: Vec<Row>,
    after: Vec<Row>,
}

pub fn run(seed: u64, statements: usize) -> Result<Tally> {
    let mysql = Mysql::start(&["--innodb-file-per-table=OFF", "--innodb-stats-persistent=OFF"])?;
    let mut tracker = Tracker::new(&mysql)?;
    let (mut session, mut oracle) = (mysql.session()?, Oracle::new(mysql.session()?)?);
    let mut generator = Generator::new(seed, mysql.flavor, mysql.logs_generated_columns()?);
    let (mut tally, mut expected) = (Tally::default(), Vec::new());
    let pipeline = Pipeline::new(&mysql)?
        .with("source.startup = 'latest'; source.databases = ['r?']; unlogged = 'ignore'");
    pipeline.catch_up()?;
    let mut family = mysql.session()?;
    family.execute(&unlogged::create_tables())?;
    let mut rng = fastrand::Rng::with_seed(seed);
    let (live, lagging) = (Pipeline::new(&mysql)?, Pipeline::new(&mysql)?);
    let mut process = live.start()?;
    lagging.catch_up()?;
    for db in DATABASES {
        session.execute(&format!("CREATE DATABASE {db}"))?;
    }
    while tally.ddl + tally.dml < statements {
        if rng.bool() {
            drop(family.execute(&unlogged::statement(&mut rng, 8)));
        }
        let statement = generator.next(&tracker.catalog);
        let context = || format!("seed {seed}, after {}", statement.sql);
        let table = &statement.tables[0];
        let before =
            if statement.kind == Kind::Dml { oracle.rows(&table.db, &table.table)? } else { Vec::new() };
        if session.execute(&statement.sql).is_err() {
            tally.refused += 1;
            continue;
        }
        let end = session.head()?;
        tracker.follow(&end).with_context(context)?;
        if statement.kind == Kind::Dml {
            tally.dml += 1;
        } else {
            tally.ddl += 1;
            statement.tables.iter().for_each(|name| oracle.forget(&name.db, &name.table));
            statement.tables.iter().try_for_each(|name| tracker.compare(name)).with_context(context)?;
        }
        let after =
            if statement.kind == Kind::Ddl { Vec::new() } else { oracle.rows(&table.db, &table.table)? };
        expected.push(Expected { sql: statement.sql, end, before, after });
        if expected.len() == ROUND || tally.ddl + tally.dml == statements {
            tally.rows += check_messages(&pipeline, &std::mem::take(&mut expected))
                .with_context(|| format!("seed {seed}"))?;
            let snapshot = Pipeline::new(&mysql)?.with("snapshot.chunk_rows = 2");
            snapshot.catch_up()?;
            history::check(&snapshot.records()?, &mysql, Promise::Converges)
                .with_context(|| format!("seed {seed}, snapshot"))?;
            live.sync(&mut process, &mysql)?;
            lagging.catch_up()?;
            for (name, pipeline) in [("running", &live), ("catching up", &lagging)] {
                history::check(&pipeline.records()?, &mysql, Promise::Unbroken)
                    .with_context(|| format!("seed {seed}, {name}"))?;
            }
            eprintln!("{tally:?}");
        }
    }
    Ok(tally)
}

/// Returns the number of changes.
fn check_messages(pipeline: &Pipeline, expected: &[Expected]) -> Result<usize> {
    let path = pipeline.folder.path.join("out.jsonl");
    let start = std::fs::metadata(&path)?.len() as usize;
    let log = pipeline.catch_up().with_context(|| {
        let reached = pipeline.status().checkpoint.map(|resume| resume.position);
        let next = expected.iter().find(|statement| Some(&statement.end) > reached.as_ref());
        format!(
            "at or after {:?}",
            next.map(|statement| (&statement.sql, serde_json::json!(statement.after)))
        )
    })?;
    ensure!(!log.contains("schema-recovered"), "{log}");
    let text = std::fs::read_to_string(path)?;
    let records =
        text[start..].split_terminator('\n').map(crate::pipeline::parse_line).collect::<Result<Vec<_>>>()?;
    let mut values = records.iter().map(|record| &record.value).filter(|value| !value.is_null()).peekable();
    let position = |value: &Value| {
        Position::new(
            value["source"]["file"].as_str().unwrap_or_default(),
            value["source"]["pos"].as_u64().unwrap_or(0),
        )
    };
    let mut count = 0;
    for Expected { sql, end, before, after } in expected {
        let mut rows = before.clone();
        while let Some(value) = values.next_if(|value| position(value) < *end) {
            if let Value::Object(old) = &value["before"] {
                let at = rows.iter().position(|row| row == old);
                rows.swap_remove(
                    at.with_context(|| format!("{sql}\nSELECT did not show {}", difference(old, before)))?,
                );
            }
            rows.extend(value["after"].as_object().cloned());
            count += 1;
        }
        if let Some(row) = rows.iter().find(|row| !after.contains(row)) {
            bail!("{sql}\nSELECT does not show {}", difference(row, after));
        }
        ensure!(rows.len() == after.len(), "{sql}\n{} rows, and SELECT shows {}", rows.len(), after.len());
    }
    ensure!(values.next().is_none(), "there are messages after the last statement");
    Ok(count)
}

/// How a row differs from the one that is most like it.
fn difference(row: &Row, others: &[Row]) -> String {
    let unlike = |other: &Row| {
        let members = row.iter().filter(|(name, value)| other.get(*name) != Some(value));
        members
            .map(|(name, value)| format!("{name}: {value}, but {:?}", other.get(name).map(Value::to_string)))
            .collect::<Vec<_>>()
    };
    format!("{:?}", others.iter().map(unlike).min_by_key(Vec::len))
}

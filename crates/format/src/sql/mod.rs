//! The SQL by which Flink and ClickHouse consume a pipeline. Names and labels enter it only through each
//! dialect's quoting, and never enter a comment.

pub mod clickhouse;
pub mod flink;
pub mod infer;
mod lexer;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tailrace_model::{Column, Table, TableName, Zone};

use crate::plan::Field;
use crate::{FormatOptions, TablePlan};

/// A table as its consumers get it.
#[derive(Debug)]
pub struct PublishedTable {
    /// Before the rules.
    pub table: Arc<Table>,
    pub topic: String,
    pub plan: TablePlan,
}

impl PublishedTable {
    fn name(&self) -> &TableName {
        &self.table.name
    }

    fn fields(&self) -> impl Iterator<Item = (&Column, &Field)> {
        self.plan.projection.columns().iter().zip(&self.plan.row.fields)
    }

    fn key(&self) -> Vec<&str> {
        self.plan.projection.key().into_iter().map(|at| &*self.plan.columns()[at].name).collect()
    }
}

/// All that a consumer's SQL depends on.
#[derive(Debug)]
pub struct PublishedSchema {
    pub name: String,
    pub brokers: String,
    /// Kafka's `security.protocol` and `sasl.mechanism`, if they are set.
    pub security: Vec<(&'static str, String)>,
    /// Set if the topics are Pravega's streams, under the names that they have there.
    pub pravega: Option<Pravega>,
    pub options: FormatOptions,
    /// The zone in which DATETIME values are written.
    pub zone: Zone,
    pub is_exact: bool,
    /// The topics that get messages other than rows, each with its config key.
    pub notices: Vec<(String, &'static str)>,
    /// Every captured table, in the order of their names.
    pub tables: Vec<PublishedTable>,
}

#[derive(Debug)]
pub struct Pravega {
    pub controller: String,
    pub scope: String,
    /// Events begin with the registry's header.
    pub header: bool,
}

/// A topic with all its tables, and those of them that were asked for.
struct Topic<'a> {
    name: &'a str,
    tables: Vec<&'a PublishedTable>,
    chosen: Vec<&'a PublishedTable>,
}

impl Topic<'_> {
    fn is_shared(&self) -> bool {
        self.tables.len() > 1
    }
}

impl PublishedSchema {
    /// Adds what another shard has besides. Returns what the two have in different forms.
    pub fn merge(&mut self, other: Self) -> Vec<String> {
        let mut differences = Vec::from_iter((self.zone != other.zone).then(|| "its time zone".to_owned()));
        for table in other.tables {
            match self
                .tables
                .binary_search_by(|own| (own.name(), &own.topic).cmp(&(table.name(), &table.topic)))
            {
                Ok(at) if self.tables[at].table.columns == table.table.columns => {}
                Ok(_) => differences.push(format!("the columns of `{}`", table.name())),
                Err(at) => self.tables.insert(at, table),
            }
        }
        self.notices.extend(other.notices);
        self.notices.sort();
        self.notices.dedup();
        differences
    }

    fn topics(&self, is_chosen: &dyn Fn(&TableName) -> bool) -> Vec<Topic<'_>> {
        let mut topics = BTreeMap::new();
        for table in &self.tables {
            let topic = topics.entry(&table.topic).or_insert(Topic {
                name: &table.topic,
                tables: Vec::new(),
                chosen: Vec::new(),
            });
            topic.tables.push(table);
            topic.chosen.extend(is_chosen(table.name()).then_some(table));
        }
        topics.into_values().filter(|topic| !topic.chosen.is_empty()).collect()
    }

    /// A name in `db` that no captured table has.
    fn free_name(&self, db: &str, name: &str) -> TableName {
        let is_taken =
            |name: &str| self.tables.iter().any(|other| other.name().db == db && other.name().table == name);
        TableName::new(db, unused(name, is_taken))
    }
}

/// `name`, with as many underscores after it as make it new.
fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut name = name.to_owned();
    while is_taken(&name) {
        name.push('_');
    }
    name
}

#[derive(Debug, Default)]
pub struct Script {
    pub statements: Vec<String>,
    /// Where the consumer can't read what the config writes, and what to change.
    pub warnings: Vec<String>,
}

impl Script {
    /// Adds a statement, unless the script has it.
    fn once(&mut self, statement: String) {
        if !self.statements.contains(&statement) {
            self.statements.push(statement);
        }
    }

    fn warn(&mut self, text: impl Into<String>) {
        self.warnings.push(text.into());
    }

    fn finish(mut self) -> Self {
        let mut seen = HashSet::new();
        self.warnings.retain(|warning| seen.insert(warning.clone()));
        self
    }

    pub fn text(&self) -> String {
        self.statements.iter().map(|statement| format!("{statement};\n")).collect::<Vec<_>>().join("\n")
    }
}

/// How a consumer's SQL differs from the source.
#[derive(Debug, Default)]
pub struct Drift {
    /// How many of its tables were held against the source.
    pub compared: usize,
    pub findings: Vec<String>,
    /// A sentence for each table that may read this pipeline, and was not compared.
    pub skipped: Vec<String>,
    pub correction: Script,
}

/// Compares Flink's SQL, or ClickHouse's that [`clickhouse::script`] wrote. Fails with why the text can't be read.
pub fn diff(feed: &PublishedSchema, text: &str) -> Result<Drift, String> {
    let mut drift = if clickhouse::is_its_dialect(text) {
        clickhouse::diff(feed, text)
    } else {
        flink::diff(feed, text)
    }?;
    drift.correction = drift.correction.finish();
    Ok(drift)
}

/// Lines between commas, indented.
fn list(lines: &[String]) -> String {
    format!("  {}", lines.join(",\n  "))
}

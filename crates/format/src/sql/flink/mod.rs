//! Flink SQL: a table for each topic, and on it a view for each MySQL table.

mod diff;
mod fit;
mod parse;
mod table;
mod types;

pub(super) use diff::diff;
use table::Definition;
use tailrace_model::{ColumnType, TableName, quote_name};
pub(super) use types::integer;

use super::{PublishedSchema, PublishedTable, Script, Topic, list};
use crate::Envelope;

const UTC: &str = "SET 'table.local-time-zone' = 'UTC'";

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    /// For each partition.
    Offsets(Vec<(i32, i64)>),
    /// Milliseconds since 1970.
    Time(i64),
}

#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub start: Start,
    /// End at the offsets that the topics have when a job starts.
    pub bounded: bool,
    /// How many seconds late a row may be.
    pub watermark: Option<u32>,
    /// The column for the watermark, in place of the commit's time.
    pub event_time: Option<String>,
    /// Where each view is inserted.
    pub clickhouse_url: Option<String>,
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn key_clause(key: &[String]) -> Option<String> {
    let names: Vec<_> = key.iter().map(|name| quote_name(name)).collect();
    (!names.is_empty()).then(|| format!("PRIMARY KEY ({}) NOT ENFORCED", names.join(", ")))
}

fn with_clause(options: &[(String, String)]) -> String {
    let options: Vec<_> =
        options.iter().map(|(key, value)| format!("{} = {}", literal(key), literal(value))).collect();
    format!("WITH (\n{}\n)", list(&options))
}

pub(super) fn create_table(name: &str, lines: &[String], options: &[(String, String)]) -> String {
    format!("CREATE TABLE {name} (\n{}\n) {}", list(lines), with_clause(options))
}

fn warn_of_envelope(feed: &PublishedSchema, topic: &Topic<'_>, wishes: &Wishes, script: &mut Script) {
    let (options, is_maxwell) = (&feed.options, feed.options.envelope == Envelope::MaxwellJson);
    let has_json = |table: &&PublishedTable| table.fields().any(|(column, _)| column.ty == ColumnType::Json);
    let is_flat = options.envelope == Envelope::FlatJson;
    for (holds, text) in [
        (
            is_maxwell && options.bootstrap,
            "Flink stops at Maxwell's `bootstrap-*` messages; set `format.bootstrap = false`",
        ),
        (
            is_maxwell && !options.whole_old && topic.tables.iter().any(has_json),
            "Flink mistakes a member of an old JSON value for a column of that name; set `format.whole_old = true`",
        ),
        (
            options.truncates,
            "Flink stops at a TRUNCATE message; set `format.truncates = false`, and mend with `tailrace verify --repair`",
        ),
        (
            feed.pravega.as_ref().is_some_and(|pravega| pravega.header),
            "Flink's JSON formats can't read the registry's header; set `registry.header = false`",
        ),
        (
            feed.pravega.is_some() && wishes.start != Start::Earliest,
            "Pravega's connector starts at a stream's head, or at 'scan.start-streamcuts'",
        ),
        (is_flat && wishes.start != Start::Earliest, "upsert-kafka always starts at the earliest offset"),
        (
            !feed.security.is_empty(),
            "no credentials are printed; add 'properties.sasl.jaas.config' or the 'properties.ssl.*' options",
        ),
    ] {
        script.warnings.extend(holds.then(|| text.to_owned()));
    }
    for (_, key) in feed.notices.iter().filter(|(name, _)| name == topic.name) {
        script
            .warn(format!("Flink stops at messages that are not rows; give `sink.{key}` a topic of its own"));
    }
}

/// The sink table and the INSERT that copy one view to ClickHouse.
fn copy(
    feed: &PublishedSchema,
    definition: &Definition<'_>,
    table: &PublishedTable,
    url: &str,
) -> [String; 2] {
    let (name, members) =
        (table.name(), definition.members.iter().filter(|member| member.table == table.name()));
    let (columns, mut lines): (Vec<_>, Vec<_>) = members
        .map(|member| {
            (quote_name(member.name), format!("{} {}", quote_name(member.name), member.reading.final_type()))
        })
        .unzip();
    lines.extend(key_clause(&table.key().into_iter().map(str::to_owned).collect::<Vec<_>>()));
    let options = [
        ("connector", "clickhouse"),
        ("url", url),
        ("database-name", &name.db),
        ("table-name", &name.table),
        ("sink.ignore-delete", "false"),
    ];
    let sink = feed.free_name(&name.db, &format!("{}_clickhouse", name.table)).quoted();
    [
        create_table(&sink, &lines, &options.map(|(key, value)| (key.to_owned(), value.to_owned()))),
        format!("INSERT INTO {sink} SELECT {} FROM {}", columns.join(", "), name.quoted()),
    ]
}

pub fn script(feed: &PublishedSchema, is_chosen: &dyn Fn(&TableName) -> bool, wishes: &Wishes) -> Script {
    let (mut script, mut objects, mut inserts) = (Script::default(), Vec::new(), Vec::new());
    for topic in feed.topics(is_chosen) {
        warn_of_envelope(feed, &topic, wishes, &mut script);
        let definition = Definition::new(feed, &topic, wishes, &mut script);
        if definition.needs_utc {
            script.once(UTC.to_owned());
        }
        if !feed.is_exact && !definition.key.is_empty() && feed.options.envelope != Envelope::FlatJson {
            script.once("SET 'table.exec.source.cdc-events-duplicate' = 'true'".to_owned());
        }
        for db in topic.chosen.iter().map(|table| &table.name().db).chain(definition.name.first()) {
            script.once(format!("CREATE DATABASE IF NOT EXISTS {}", quote_name(db)));
        }
        objects.push(definition.statement());
        for table in &topic.chosen {
            objects.push(definition.view(feed, &topic, table));
            if let Some([sink, insert]) =
                wishes.clickhouse_url.as_ref().map(|url| copy(feed, &definition, table, url))
            {
                objects.push(sink);
                inserts.push(insert);
            }
        }
    }
    script.statements.extend(objects.into_iter().chain(inserts));
    script.finish()
}

//! Flink SQL: a table for each topic, and on it a view for each MySQL table.

pub(super) mod clauses;
mod diff;
mod fit;
mod options;
mod parse;
mod table;
mod types;

use clauses::{UTC, create_table, key_clause};
pub(super) use diff::diff;
pub use options::FlinkOptions;
pub use options::Start;
use table::Definition;
use tailrace_format::{Envelope, PublishedTable};
use tailrace_model::{ColumnType, TableName, quote_name};

use super::schema::{PublishedSchema, Topic};
use super::script::Script;

pub(super) use types::integer;

fn warn_of_envelope(schema: &PublishedSchema, topic: &Topic<'_>, flink: &FlinkOptions, script: &mut Script) {
    let options = &schema.options;
    let is_maxwell = schema.options.envelope == Envelope::MaxwellJson;
    let has_json =
        |table: &&PublishedTable| table.plan.fields().any(|(column, _)| column.ty == ColumnType::Json);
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
            "Flink stops at a TRUNCATE message; with `format.truncates = false` it gets a delete for each row",
        ),
        (
            schema.pravega.as_ref().is_some_and(|pravega| pravega.header),
            "Flink's JSON formats can't read the registry's header; set `registry.header = false`",
        ),
        (
            schema.pravega.is_some() && flink.start != Start::Earliest,
            "Pravega's connector starts at a stream's head, or at 'scan.start-streamcuts'",
        ),
        (is_flat && flink.start != Start::Earliest, "upsert-kafka always starts at the earliest offset"),
        (
            !schema.security.is_empty(),
            "no credentials are printed; add 'properties.sasl.jaas.config' or the 'properties.ssl.*' options",
        ),
    ] {
        script.warnings.extend(holds.then(|| text.to_owned()));
    }
    for (_, key) in schema.notices.iter().filter(|(name, _)| name == topic.name) {
        script
            .warn(format!("Flink stops at messages that are not rows; give `sink.{key}` a topic of its own"));
    }
}

/// The sink table and the INSERT that copy one view to ClickHouse.
fn copy(
    schema: &PublishedSchema,
    definition: &Definition<'_>,
    table: &PublishedTable,
    url: &str,
) -> [String; 2] {
    let name = table.name();
    let members = definition.members.iter().filter(|member| member.table == table.name());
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
    let sink = schema.free_name(&name.db, &format!("{}_clickhouse", name.table)).quoted();
    [
        create_table(&sink, &lines, &options.map(|(key, value)| (key.to_owned(), value.to_owned()))),
        format!("INSERT INTO {sink} SELECT {} FROM {}", columns.join(", "), name.quoted()),
    ]
}

pub fn script(
    schema: &PublishedSchema,
    is_chosen: &dyn Fn(&TableName) -> bool,
    flink: &FlinkOptions,
) -> Script {
    let mut script = Script::default();
    let mut objects = Vec::new();
    let mut inserts = Vec::new();
    for topic in schema.topics(is_chosen) {
        warn_of_envelope(schema, &topic, flink, &mut script);
        let definition = Definition::new(schema, &topic, flink, &mut script);
        if definition.needs_utc {
            script.once(UTC.to_owned());
        }
        if !schema.is_exact && !definition.key.is_empty() && schema.options.envelope != Envelope::FlatJson {
            script.once("SET 'table.exec.source.cdc-events-duplicate' = 'true'".to_owned());
        }
        for db in topic.chosen.iter().map(|table| &table.name().db).chain(definition.name.first()) {
            script.once(format!("CREATE DATABASE IF NOT EXISTS {}", quote_name(db)));
        }
        objects.push(definition.statement());
        for table in &topic.chosen {
            objects.push(definition.view(schema, &topic, table));
            if let Some([sink, insert]) =
                flink.clickhouse_url.as_ref().map(|url| copy(schema, &definition, table, url))
            {
                objects.push(sink);
                inserts.push(insert);
            }
        }
    }
    script.statements.extend(objects.into_iter().chain(inserts));
    script.finish()
}

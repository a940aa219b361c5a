//! Flink SQL: a table for each topic, and on it a view for each MySQL table.

pub(super) mod clauses;
pub(super) mod connector;
mod declared;
mod diff;
mod fit;
mod options;
mod parse;
mod raw;
mod secrets;
mod table;
mod types;
mod view;

pub use clauses::{Options, UTC, literal, with_options};
use clauses::{create_table, key_clause};
pub use declared::{DeclaredColumn, DeclaredTable};
pub(super) use diff::diff;
pub use fit::type_holds;
pub use options::FlinkOptions;
pub use options::Start;
pub use secrets::STARS;
use table::{Definition, table_name};
use tailrace_format::{Deletes, Envelope, PublishedTable};
use tailrace_model::{ColumnType, TableName, quote_name};
pub use view::{View, ViewColumn, digits_range, integer_range};

use super::schema::{PublishedSchema, System, Topic};
use super::script::Script;

pub use types::integer;

fn warn_of_envelope(schema: &PublishedSchema, topic: &Topic<'_>, flink: &FlinkOptions, script: &mut Script) {
    let options = &schema.options;
    let has_formats = schema.system != System::RocketMq;
    let is_maxwell = has_formats && schema.options.envelope == Envelope::MaxwellJson;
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
            matches!(schema.system, System::Pravega { header: true, .. }),
            "Flink's JSON formats can't read the registry's header; set `registry.header = false`",
        ),
        (
            schema.is_pravega() && flink.start != Start::Earliest,
            "Pravega's connector starts at a stream's head, or at 'scan.start-streamcuts'",
        ),
        (
            matches!(schema.system, System::Pulsar | System::RocketMq)
                && matches!(flink.start, Start::Offsets(_)),
            "this connector takes no offsets, so it starts at the earliest message",
        ),
        (
            schema.system == System::RocketMq && (flink.bounded || flink.watermark.is_some()),
            "RocketMQ's connector has no end and no event time, so there is neither",
        ),
        (
            schema.system == System::Pulsar && is_flat && options.deletes != Deletes::Rewrite,
            "upsert-pulsar 4.1 fails at a tombstone; set `format.deletes = \"rewrite\"`",
        ),
        (schema.has_login, "no credentials are printed; add the connector's options for its login"),
        (
            is_flat && schema.system == System::Kafka && flink.start != Start::Earliest,
            "upsert-kafka always starts at the earliest offset",
        ),
        (
            !schema.security.is_empty(),
            "no credentials are printed; add 'properties.sasl.jaas.config' or the 'properties.ssl.*' options",
        ),
    ] {
        script.warnings.extend(holds.then(|| text.to_owned()));
    }
    for (_, key) in schema.notices.iter().filter(|(name, _)| has_formats && name == topic.name) {
        script
            .warn(format!("Flink stops at messages that are not rows; give `sink.{key}` a topic of its own"));
    }
}

/// The sink table and the INSERT that copy one view to ClickHouse.
fn copy(schema: &PublishedSchema, View { name, columns, key }: &View, url: &str) -> [String; 2] {
    let (columns, mut lines): (Vec<_>, Vec<_>) = columns
        .iter()
        .map(|own| (quote_name(&own.name), format!("{} {}", quote_name(&own.name), own.ty)))
        .unzip();
    lines.extend(key_clause(key));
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

/// A topic's table, and each of its views with its statement.
fn of_topic(
    schema: &PublishedSchema,
    topic: &Topic<'_>,
    flink: &FlinkOptions,
    script: &mut Script,
) -> (String, Vec<(String, View)>) {
    if schema.system == System::RocketMq {
        let view = |table: &&PublishedTable| {
            raw::view(schema, topic, table, script)
                .map(|(statement, types)| (statement, View::new(table, types, schema.zone)))
        };
        return (raw::table(schema, topic, flink), topic.chosen.iter().filter_map(view).collect());
    }
    let definition = Definition::new(schema, topic, flink, script);
    if definition.needs_utc {
        script.once(UTC.to_owned());
    }
    if !schema.is_exact && !definition.key.is_empty() && schema.options.envelope != Envelope::FlatJson {
        script.once("SET 'table.exec.source.cdc-events-duplicate' = 'true'".to_owned());
    }
    let view = |table: &&PublishedTable| {
        let members = definition.members.iter().filter(|member| member.table == table.name());
        let types = members.map(|member| member.reading.final_type().to_owned()).collect();
        (definition.view(schema, topic, table), View::new(table, types, schema.zone))
    };
    (definition.statement(), topic.chosen.iter().map(view).collect())
}

/// The script, and the views that it creates.
pub fn script(
    schema: &PublishedSchema,
    is_chosen: &dyn Fn(&TableName) -> bool,
    flink: &FlinkOptions,
) -> (Script, Vec<View>) {
    let mut script = Script::default();
    let (mut objects, mut inserts, mut views) = (Vec::new(), Vec::new(), Vec::new());
    for topic in schema.topics(is_chosen) {
        warn_of_envelope(schema, &topic, flink, &mut script);
        let (table, own) = of_topic(schema, &topic, flink, &mut script);
        for db in topic.chosen.iter().map(|table| &table.name().db).chain([&table_name(schema, &topic).db]) {
            script.once(format!("CREATE DATABASE IF NOT EXISTS {}", quote_name(db)));
        }
        objects.push(table);
        for (statement, view) in own {
            objects.push(statement);
            if let Some([sink, insert]) = flink.clickhouse_url.as_ref().map(|url| copy(schema, &view, url)) {
                objects.push(sink);
                inserts.push(insert);
            }
            views.push(view);
        }
    }
    script.statements.extend(objects.into_iter().chain(inserts));
    (script.finish(), views)
}

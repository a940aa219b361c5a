//! A topic's Kafka table, and the view that puts its messages in one form.

use tailrace_format::Envelope;

use super::quoting::{literal, quoted};
use crate::sql::schema::PublishedSchema;
use crate::sql::script::list;

/// Values come as text, so that no number passes through a float.
const ROW: &str = "Map(String, Nullable(String))";

const NO_ROW: &str = "CAST(map() AS Map(String, Nullable(String)))";

/// The Kafka table, the view on it, and the table that this feeds.
pub(super) fn intake_names(schema: &PublishedSchema, topic: &str) -> [String; 3] {
    ["queue", "reader", "changes"]
        .map(|part| quoted(&schema.free_name(&schema.name, &format!("{topic}_{part}"))))
}

/// The Kafka table's columns, and expressions for the table's name and the rows before and after.
pub(super) fn envelope(schema: &PublishedSchema) -> (String, [String; 3]) {
    let options = &schema.options;
    let images = format!("before {ROW}, after {ROW}");
    let at = if options.schemas { "payload." } else { "" };
    let names = |db: &str, table: &str| format!("concat({db}, '.', {table})");
    let changes = |[insert, update, delete]: [&str; 3], data: &str, old: &str| {
        [
            names("database", "`table`"),
            format!(
                "multiIf(type = '{update}', mapUpdate({data}, {old}), type = '{delete}', {data}, {NO_ROW})"
            ),
            format!("if(type IN ({insert}, '{update}'), {data}, {NO_ROW})"),
        ]
    };
    let data = "database String, `table` String, type String";
    match options.envelope {
        Envelope::MaxwellJson => (
            format!("{data}, data {ROW}, old {ROW}"),
            changes(["'insert', 'bootstrap-insert'", "update", "delete"], "data", "old"),
        ),
        Envelope::CanalJson => (
            format!("{data}, data Array({ROW}), old Array({ROW})"),
            changes(["'INSERT'", "UPDATE", "DELETE"], "data[1]", "old[1]"),
        ),
        Envelope::OggJson => {
            (format!("`table` String, {images}"), ["`table`", "before", "after"].map(str::to_owned))
        }
        Envelope::ChangelogJson => {
            let member = |name: &str| format!("coalesce(after[{0}], before[{0}])", literal(name));
            (
                images,
                [
                    names(&member(&options.db_field), &member(&options.table_field)),
                    "before".to_owned(),
                    "after".to_owned(),
                ],
            )
        }
        Envelope::FlatJson => {
            let member = |name| format!("JSONExtractString(message, '{name}')");
            let shard = format!(
                "substring(JSONExtractString(_key, {}), {})",
                literal(&options.shard_field),
                schema.name.len() + 2
            );
            let image = |is_deleted| {
                format!(
                    "if(({} = 'true') = {is_deleted}, JSONExtract(message, '{ROW}'), {NO_ROW})",
                    member("__deleted")
                )
            };
            let name = format!("if({shard} != '', {shard}, {})", names(&member("__db"), &member("__table")));
            ("message String".to_owned(), [name, image(1), image(0)])
        }
        _ => {
            let columns = format!("{images}, source Tuple(db String, `table` String)");
            let columns = if options.schemas { format!("payload Tuple({columns})") } else { columns };
            (
                columns,
                [
                    names(&format!("{at}source.db"), &format!("{at}source.`table`")),
                    format!("{at}before"),
                    format!("{at}after"),
                ],
            )
        }
    }
}

/// The tables, and then the view that starts the flow.
pub(super) fn intake(schema: &PublishedSchema, topic: &str) -> ([String; 2], String) {
    let [queue, reader, changes] = intake_names(schema, topic);
    let (columns, [origin, before, after]) = envelope(schema);
    let format = if schema.options.envelope == Envelope::FlatJson { "JSONAsString" } else { "JSONEachRow" };
    let mut settings = vec![
        format!("kafka_broker_list = {}", literal(&schema.brokers)),
        format!("kafka_topic_list = {}", literal(topic)),
        format!("kafka_group_name = {}", literal(&format!("clickhouse-{topic}"))),
        format!("kafka_format = '{format}'"),
        "kafka_flush_interval_ms = 1000".to_owned(),
    ];
    settings.extend(
        schema
            .security
            .iter()
            .map(|(key, value)| format!("kafka_{} = {}", key.replace('.', "_"), literal(value))),
    );
    let columns_out = [
        format!("ifNull({origin}, '') AS origin"),
        format!("{before} AS old_row"),
        format!("{after} AS new_row"),
        "_offset AS place".to_owned(),
        "ifNull(toUnixTimestamp64Milli(_timestamp_ms), 0) AS sent".to_owned(),
    ];
    (
        [
            format!(
                "CREATE TABLE IF NOT EXISTS {queue} ({columns})\nENGINE = Kafka SETTINGS\n{}",
                list(&settings)
            ),
            format!(
                "CREATE TABLE IF NOT EXISTS {changes} (origin String, old_row {ROW}, new_row {ROW}, place UInt64, sent Int64)\nENGINE = Null"
            ),
        ],
        format!(
            "CREATE MATERIALIZED VIEW IF NOT EXISTS {reader} TO {changes} AS SELECT\n{}\nFROM {queue}",
            list(&columns_out)
        ),
    )
}

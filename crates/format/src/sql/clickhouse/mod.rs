//! ClickHouse SQL. Each topic has a Kafka table, whose one view puts its messages in one form for all envelopes.
//! From there a view for each MySQL table feeds a ReplacingMergeTree. The Kafka table's view comes last, since
//! consuming begins with it.

mod diff;
mod types;

pub(super) use diff::{diff, is_its_dialect};
use tailrace_model::TableName;

use super::{PublishedSchema, PublishedTable, Script, Topic, list, unused};
use crate::{DateTimeForm, Deletes, Envelope, Extra, PartitionBy};

/// Values come as text, so that no number passes through a float.
const ROW: &str = "Map(String, Nullable(String))";
const NO_ROW: &str = "CAST(map() AS Map(String, Nullable(String)))";

fn escaped(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace('\\', r"\\").replace(quote, &format!("\\{quote}")))
}

fn literal(text: &str) -> String {
    escaped(text, '\'')
}

fn quote(name: &str) -> String {
    escaped(name, '`')
}

fn quoted(name: &TableName) -> String {
    format!("{}.{}", quote(&name.db), quote(&name.table))
}

/// The Kafka table, the view on it, and the table that this feeds.
fn intake_names(feed: &PublishedSchema, topic: &str) -> [String; 3] {
    ["queue", "reader", "changes"].map(|part| quoted(&feed.free_name(&feed.name, &format!("{topic}_{part}"))))
}

/// The Kafka table's columns, and expressions for the table's name and the rows before and after.
fn envelope(feed: &PublishedSchema) -> (String, [String; 3]) {
    let options = &feed.options;
    let (images, at) = (format!("before {ROW}, after {ROW}"), if options.schemas { "payload." } else { "" });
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
                "substring(JSONExtractString(_key, '{}'), {})",
                crate::SHARD_FIELD,
                feed.name.len() + 2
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
fn intake(feed: &PublishedSchema, topic: &str) -> ([String; 2], String) {
    let ([queue, reader, changes], (columns, [origin, before, after])) =
        (intake_names(feed, topic), envelope(feed));
    let format = if feed.options.envelope == Envelope::FlatJson { "JSONAsString" } else { "JSONEachRow" };
    let mut settings = vec![
        format!("kafka_broker_list = {}", literal(&feed.brokers)),
        format!("kafka_topic_list = {}", literal(topic)),
        format!("kafka_group_name = {}", literal(&format!("clickhouse-{topic}"))),
        format!("kafka_format = '{format}'"),
        "kafka_flush_interval_ms = 1000".to_owned(),
    ];
    settings.extend(
        feed.security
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

struct Target<'a> {
    table: &'a PublishedTable,
    view: TableName,
    /// Each with its type.
    columns: Vec<(String, String)>,
    version: String,
    deleted: String,
    select: String,
}

/// Whether a change of key can take a row's history from one partition to another.
fn crosses_partitions(feed: &PublishedSchema, table: &PublishedTable) -> bool {
    let (projection, envelope) = (&table.plan.projection, feed.options.envelope);
    let by = projection.partition_by.unwrap_or(if envelope == Envelope::OggJson {
        PartitionBy::Key
    } else {
        PartitionBy::Table
    });
    projection.moves_keys()
        || envelope.has_own_values() && matches!(by, PartitionBy::Key | PartitionBy::Columns)
}

impl<'a> Target<'a> {
    fn new(feed: &PublishedSchema, topic: &Topic<'_>, table: &'a PublishedTable) -> Self {
        let (name, is_wall) = (table.name(), feed.options.datetime() == DateTimeForm::WallClock);
        let free = |name| unused(name, |name| table.fields().any(|(column, _)| column.name == name));
        let [version, deleted, image, order] = ["_version", "_deleted", "_image", "_order"].map(free);
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for (column, field) in table.fields() {
            let (ty, value) = types::conversion(
                &format!("{image}.1[{}]", literal(&column.name)),
                column,
                field,
                feed.zone,
                is_wall,
            );
            values.push(format!("{value} AS {}", quote(&column.name)));
            columns.push((column.name.clone(), ty));
        }
        // A row's version is odd and a delete's even, so an update that keeps its key's bytes wins over itself.
        let (wide, place) = (crosses_partitions(feed, table), "place * 2 + 1");
        let place =
            if wide { format!("bitShiftLeft(toUInt128(sent), 64) + {place}") } else { place.to_owned() };
        let ty = if wide { "UInt128" } else { "UInt64" };
        values.extend([
            format!("CAST({order} - {image}.2 AS {ty}) AS {version}"),
            format!("{image}.2 AS {deleted}"),
        ]);
        columns.extend([(version.clone(), ty.to_owned()), (deleted.clone(), "UInt8".to_owned())]);
        let key = |row: &str| {
            table.key().iter().map(|name| format!("{row}[{}]", literal(name))).collect::<Vec<_>>().join(", ")
        };
        let own = if topic.is_shared() {
            format!("origin = {} AND ", literal(&name.to_string()))
        } else {
            String::new()
        };
        let select = format!(
            "SELECT\n{}\nFROM (\n  SELECT {image}, {place} AS {order}\n  FROM {}\n  ARRAY JOIN [(old_row, 1), (new_row, 0)] AS {image}\n  \
             WHERE {own}notEmpty({image}.1)\n    AND ({image}.2 = 0 OR empty(new_row) OR [{}] != [{}])\n)\nSETTINGS precise_float_parsing = 1",
            list(&values),
            intake_names(feed, topic.name)[2],
            key("old_row"),
            key("new_row")
        );
        Self {
            table,
            view: feed.free_name(&name.db, &format!("{}_feed", name.table)),
            columns,
            version,
            deleted,
            select,
        }
    }

    fn statements(&self) -> [String; 2] {
        let (name, key) = (quoted(self.table.name()), self.table.key());
        let columns: Vec<_> = self.columns.iter().map(|(name, ty)| format!("{} {ty}", quote(name))).collect();
        let has_null =
            self.columns.iter().any(|(name, ty)| key.contains(&name.as_str()) && ty.starts_with("Nullable"));
        [
            format!(
                "CREATE TABLE IF NOT EXISTS {name} (\n{}\n) ENGINE = ReplacingMergeTree({}, {})\nORDER BY ({}){}",
                list(&columns),
                self.version,
                self.deleted,
                key.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", "),
                if has_null { "\nSETTINGS allow_nullable_key = 1" } else { "" }
            ),
            format!(
                "CREATE MATERIALIZED VIEW IF NOT EXISTS {} TO {name} AS {}",
                quoted(&self.view),
                self.select
            ),
        ]
    }
}

fn warn(feed: &PublishedSchema, topic: &Topic<'_>, table: &PublishedTable, script: &mut Script) {
    let (options, name) = (&feed.options, table.name());
    let (is_flat, has) = (options.envelope == Envelope::FlatJson, |field| options.fields.contains(&field));
    if table.key().is_empty() {
        script.warn(format!("`{name}` has no key, so it is left out; give it `key_columns` in a rule"));
    } else if crosses_partitions(feed, table) {
        script.warn(format!(
            "if its topic has several partitions, a change of key in `{name}` is ordered only to the millisecond; give it \
             `partition_by = \"table\"` in a rule"
        ));
    }
    if is_flat && options.deletes == Deletes::Tombstone {
        script.warn("ClickHouse passes over tombstones, and so would keep deleted rows; set `format.deletes = \"rewrite\"`");
    }
    if is_flat
        && topic.is_shared()
        && !table.plan.projection.has_shard()
        && !(has(Extra::Db) && has(Extra::Table))
    {
        script.warn(
            "messages in a shared topic must name their table; add \"db\" and \"table\" to `format.fields`",
        );
    }
    if !feed.security.is_empty() {
        script.warn("no credentials are printed; put them in the <kafka> section of ClickHouse's config");
    }
}

pub fn script(feed: &PublishedSchema, is_chosen: &dyn Fn(&TableName) -> bool) -> Script {
    let (mut script, mut objects, mut readers) = (Script::default(), Vec::new(), Vec::new());
    for topic in feed.topics(is_chosen) {
        topic.chosen.iter().for_each(|table| warn(feed, &topic, table, &mut script));
        let keyed: Vec<_> = topic.chosen.iter().filter(|table| !table.key().is_empty()).collect();
        if keyed.is_empty() {
            continue;
        }
        for db in [&feed.name].into_iter().chain(keyed.iter().map(|table| &table.name().db)) {
            script.once(format!("CREATE DATABASE IF NOT EXISTS {}", quote(db)));
        }
        let (tables, reader) = intake(feed, topic.name);
        objects.extend(
            tables
                .into_iter()
                .chain(keyed.iter().flat_map(|table| Target::new(feed, &topic, table).statements())),
        );
        readers.push(reader);
    }
    script.statements.extend(objects.into_iter().chain(readers));
    script.finish()
}

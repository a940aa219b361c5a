//! ClickHouse SQL. Each topic has a Kafka table, whose one view puts its messages in one form for all envelopes.
//! From there a view for each MySQL table feeds a ReplacingMergeTree. The Kafka table's view comes last, since
//! consuming begins with it.

mod dates;
mod diff;
mod intake;
mod quoting;
mod target;
mod types;

pub(super) use diff::{diff, is_its_dialect};
use intake::intake;
use quoting::quote;
use tailrace_format::{Deletes, Envelope, Extra, PublishedTable};
use tailrace_model::TableName;
use target::{Target, crosses_partitions};

use super::schema::{PublishedSchema, Topic};
use super::script::Script;

fn warn(schema: &PublishedSchema, topic: &Topic<'_>, table: &PublishedTable, script: &mut Script) {
    let options = &schema.options;
    let name = table.name();
    let is_flat = options.envelope == Envelope::FlatJson;
    let has = |field| options.fields.contains(&field);
    if table.key().is_empty() {
        script.warn(format!("`{name}` has no key, so it is left out; give it `key_columns` in a rule"));
    } else if crosses_partitions(schema, table) {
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
        && !table.plan.projection().has_shard()
        && !(has(Extra::Db) && has(Extra::Table))
    {
        script.warn(
            "messages in a shared topic must name their table; add \"db\" and \"table\" to `format.fields`",
        );
    }
    if !schema.security.is_empty() {
        script.warn("no credentials are printed; put them in the <kafka> section of ClickHouse's config");
    }
}

pub fn script(schema: &PublishedSchema, is_chosen: &dyn Fn(&TableName) -> bool) -> Script {
    let mut script = Script::default();
    let mut objects = Vec::new();
    let mut readers = Vec::new();
    for topic in schema.topics(is_chosen) {
        for table in &topic.chosen {
            warn(schema, &topic, table, &mut script);
        }
        let keyed: Vec<_> = topic.chosen.iter().filter(|table| !table.key().is_empty()).collect();
        if keyed.is_empty() {
            continue;
        }
        for db in [&schema.name].into_iter().chain(keyed.iter().map(|table| &table.name().db)) {
            script.once(format!("CREATE DATABASE IF NOT EXISTS {}", quote(db)));
        }
        script.once(dates::create_nearest_dates(schema));
        let (tables, reader) = intake(schema, topic.name);
        objects.extend(
            tables
                .into_iter()
                .chain(keyed.iter().flat_map(|table| Target::new(schema, &topic, table).statements())),
        );
        readers.push(reader);
    }
    script.statements.extend(objects.into_iter().chain(readers));
    script.finish()
}

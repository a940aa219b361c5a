//! How each table's rows are written, under the config's rules.

use std::sync::Arc;

use tailrace_binlog::catalog::Scope;
use tailrace_format::{Encoder, Projection, ShardLabels, Subjects, TablePlan};
use tailrace_model::{Code, Error, Result, Table, TableName, Warning, WarningKind, Zone};

use super::topic_names::TopicNames;
use crate::context::Context;
use crate::row_filter::RowFilter;
use crate::settings::PipelineSettings;
use crate::source::Source;

pub fn projection(source: &mut dyn Source, table: &Arc<Table>) -> Result<Projection> {
    let context = source.context().clone();
    let settings = &context.settings;
    let name = &table.name;
    let pattern = context.topic_pattern(name);
    let (topic, renames) = settings.topic_of(pattern, name);
    // A rename can take the shard's name out again.
    let has_own_topic = |shard: &str| pattern.contains("{shard}") && topic.contains(shard);
    let labels = ShardLabels {
        table: &settings.shard_name(name),
        field: &settings.format.shard_field,
        is_merged: renames.iter().any(|rename| rename.shard_key),
        server: settings.shard.as_deref().filter(|shard| !has_own_topic(shard)),
    };
    let project = |later| context.rules().projection(table, settings.format.envelope, labels, later);
    let projection = match project(None) {
        Ok(projection) => projection,
        // The stream may be behind the DDL that adds a rule's column.
        Err(_) => project(source.catalog(Scope::Table(name))?.table(name).map(|table| &**table))?,
    };
    if projection.moves_keys() && (context.sink.is_compacted || !settings.format.has_before_images()) {
        return Err(Error::new(
            Code::Config,
            format!("a rule for `{name}` partitions by a column outside the key"),
        )
        .cause("an update of that column would leave the old row behind in another partition")
        .fix("add the column to `key_columns`"));
    }
    Ok(projection)
}

/// Whether each of a table's rows has a key of its own in its topic, and each delete ends in a tombstone.
pub fn suits_compaction(context: &Context, name: &TableName, projection: &Projection) -> bool {
    let pattern = context.topic_pattern(name);
    let has_own_topic = pattern.contains("{db}")
        && pattern.contains("{table}")
        && context.settings.topic_of(pattern, name).1.is_empty();
    context.settings.format.suits_compaction()
        && !projection.key().is_empty()
        && !projection.moves_keys()
        && !context.keeps_deleted(name)
        && !context.rules().allows_duplicate_keys(name)
        && (has_own_topic || projection.has_shard())
}

pub fn plan(
    settings: &PipelineSettings,
    encoder: &Encoder,
    name: &TableName,
    projection: Projection,
    topic: &str,
) -> Result<TablePlan> {
    let mut own_topic = settings.legal_topic(&settings.fill(PipelineSettings::DEFAULT_TOPIC, name));
    if settings.rename(own_topic.clone()).1.iter().any(|rename| rename.renames_schemas) {
        topic.clone_into(&mut own_topic);
    }
    // The schemas of one subject must have one name.
    let stem = match (settings.format.envelope.is_binary(), settings.subjects) {
        (true, Subjects::Topic) => topic.split('.').collect(),
        (true, _) => settings.prefix.split('.').chain([&*name.db, &*name.table]).collect(),
        (false, _) => vec![&*own_topic],
    };
    encoder.plan(projection, &stem)
}

/// Everything that would stop a row of these tables, short of the sink and the registry.
pub fn problems(source: &mut dyn Source, topics: &mut TopicNames, tables: &[Arc<Table>]) -> Vec<Error> {
    let context = source.context().clone();
    let settings = &context.settings;
    let rules = context.rules();
    let encoder = Encoder::new(&settings.name, settings.format.clone(), Zone::UTC);
    let mut check = |table: &Arc<Table>| {
        let topic = topics.of_table(&context, &table.name)?;
        // A start is quick with many tables if it plans only those that can fail.
        let has_rule = rules.all.iter().any(|rule| rules.applies(rule, &table.name));
        if has_rule || settings.shard.is_some() || settings.format.adds_columns() {
            plan(settings, &encoder, &table.name, projection(source, table)?, &topic)?;
            RowFilter::of(source, table)?;
        }
        Ok::<_, Error>(())
    };
    tables.iter().filter_map(|table| Some(check(table).err()?.of_table(&table.name))).collect()
}

pub fn former_name_warning(table: &TableName) -> Warning {
    let text =
        "a rule hides its values by a former name; add the new name to it, in case the checkpoint is lost";
    Warning::table(WarningKind::DoubtfulRule, table, text)
}

//! Checks the keys that say what messages look like and where they go.

use std::collections::BTreeMap;

use regex::Regex;
use tailrace_format::{
    Envelope, InvalidDates, KeyFormat, Mask, Outbox, PartitionBy, Rule, Subjects, Unlogged,
};
use tailrace_model::Result;
use tailrace_model::url::is_legal;
use tailrace_runtime::Rename;
use tailrace_sink::TopicGroup;
use toml::Value;

use super::checks::{check_expressions, check_globs, expression, refuse};
use super::document::Document;
use super::file::{Config, SinkKind};

const PLACEHOLDERS: [&str; 4] = ["{shard}", "{name}", "{db}", "{table}"];

pub(super) fn check(document: &Document<'_>, config: &Config) -> Result<()> {
    let sink = &config.sink;
    let known = &PLACEHOLDERS[usize::from(config.shards.is_empty())..];
    let is_own_topic = sink.schema_topic.as_deref() == Some("{topic}");
    for (key, pattern, placeholders) in [
        ("sink.topic", Some(&sink.topic), 3),
        ("sink.schema_topic", if is_own_topic { None } else { sink.schema_topic.as_ref() }, 2),
        ("sink.dead_letter_topic", sink.dead_letter_topic.as_ref(), 3),
        ("sink.transaction_topic", sink.transaction_topic.as_ref(), 1),
        ("sink.signal_topic", sink.signal_topic.as_ref(), 1),
        ("sink.heartbeat_topic", Some(&sink.heartbeat_topic), 1),
    ] {
        check_topic(document, key, pattern, &known[..known.len() + placeholders - 3])?;
    }
    check_format(document, config)?;
    config
        .rules
        .iter()
        .enumerate()
        .try_for_each(|(at, rule)| check_rule(document, &format!("rules[{at}]."), rule, known))
}

fn check_topic(
    document: &Document<'_>,
    key: &str,
    pattern: Option<&String>,
    placeholders: &[&str],
) -> Result<()> {
    let filled = |pattern: &String| {
        placeholders.iter().fold(pattern.clone(), |text, placeholder| text.replace(placeholder, "x"))
    };
    pattern.filter(|pattern| !is_legal(&filled(pattern))).map_or(Ok(()), |pattern| {
        Err(document
            .error(key, format_args!("has `{pattern}`, which cannot name a topic"))
            .fix(format!("use letters, digits, `.`, `_`, `-` and {}", placeholders.join(", "))))
    })
}

fn check_format(document: &Document<'_>, config: &Config) -> Result<()> {
    use Envelope::*;
    let format = &config.format;
    let sink = &config.sink;
    let envelope = config.format.envelope;
    let is_shared = !sink.topic.contains("{table}") || !sink.topic.contains("{db}");
    let is_scalar =
        |rule: &Rule| rule.outbox.is_none() && rule.key_format.is_some_and(|own| own != KeyFormat::Envelope);
    let keys_name_table = matches!(envelope, ChangelogJson | MaxwellJson)
        && !config.rules.iter().any(is_scalar)
        || config.rules.iter().any(|rule| {
            rule.shard_key == Some(true) && rule.tables.iter().any(|glob| glob == "*" || glob == "*.*")
        });
    let compacts = sink.compact == Some(true);
    let is_pravega = sink.kind == SinkKind::Pravega;
    let by_topic =
        !is_pravega && config.registry.as_ref().is_some_and(|registry| registry.subjects == Subjects::Topic);
    let is_own_topic = sink.schema_topic.as_deref() == Some("{topic}");
    let own_topics = config.rules.iter().filter(|rule| rule.outbox.is_none());
    let mut topics = own_topics.filter_map(|rule| rule.topic.as_ref()).chain([&sink.topic]);
    let shards_meet = !config.shards.is_empty() && topics.any(|topic| !topic.contains("{shard}"));
    refuse(
        document,
        "",
        &[
            (
                shards_meet && format.truncates,
                "format.truncates",
                "would have one shard's TRUNCATE empty a topic that shards share",
            ),
            (
                shards_meet && is_own_topic,
                "sink.schema_topic",
                "would put one shard's DDL among the rows of all",
            ),
            (
                config.snapshot.after_ddl == Some(true) && config.unlogged == Unlogged::Ignore,
                "snapshot.after_ddl",
                "asks for what `unlogged` ignores",
            ),
            (
                format.schemas && !envelope.takes_schemas(),
                "format.schemas",
                "is only for debezium-json and flat-json",
            ),
            (
                format.has_key_schemas() && !envelope.takes_schemas(),
                "format.key_schemas",
                "is only for debezium-json and flat-json",
            ),
            (
                !format.headers.is_empty() && (envelope != FlatJson || is_pravega),
                "format.headers",
                "is only for flat-json, and not for Pravega",
            ),
            (
                format
                    .headers
                    .iter()
                    .any(|extra| !extra.fits(FlatJson) || *extra == tailrace_format::Extra::Version),
                "format.headers",
                "has a member that can't be a header",
            ),
            (
                sink.signal_topic.is_some() && sink.kind != SinkKind::Kafka,
                "sink.signal_topic",
                "is only for Kafka",
            ),
            (
                format.truncates && !envelope.has_truncate(),
                "format.truncates",
                "needs an envelope that has a TRUNCATE message",
            ),
            (
                format.query && !envelope.is_debezium() && envelope != MaxwellJson,
                "format.query",
                "needs an envelope that has a place for it",
            ),
            (
                format.fields.iter().any(|extra| !extra.fits(envelope)),
                "format.fields",
                "has a member that this envelope lacks",
            ),
            (
                format.is_typed() && format.invalid_dates == Some(InvalidDates::Text),
                "format.invalid_dates",
                "would put text where the published schema has a number",
            ),
            (compacts && envelope == CanalJson, "sink.compact", "needs keys, and canal-json has none"),
            (
                compacts && is_shared && !keys_name_table,
                "sink.compact",
                "would lose rows: tables share a topic, and this envelope's keys do not name the table",
            ),
            (
                compacts && format.truncates,
                "sink.compact",
                "refuses the keyless messages of `format.truncates`",
            ),
            (format.db_field == format.table_field, "format.table_field", "is the same as `format.db_field`"),
            (
                sink.transaction_topic.is_some() && !envelope.is_debezium(),
                "sink.transaction_topic",
                "is only for debezium-json, avro and protobuf",
            ),
            (
                is_own_topic && !matches!(envelope, MaxwellJson | CanalJson),
                "sink.schema_topic",
                "can be \"{topic}\" only for maxwell-json and canal-json",
            ),
            (
                envelope.is_binary() && config.registry.is_none(),
                "format.envelope",
                "needs a `[registry]` with its `url`",
            ),
            (
                !envelope.is_binary() && !is_pravega && config.registry.is_some(),
                "registry",
                "is only for avro and protobuf",
            ),
            (
                by_topic && !sink.topic.contains("{table}"),
                "sink.topic",
                "gives all tables one subject; set `registry.subjects` to \"record\" or \"topic-record\"",
            ),
        ],
    )
}

fn check_rule(document: &Document<'_>, prefix: &str, rule: &Rule, placeholders: &[&str]) -> Result<()> {
    let is_outbox = rule.outbox.is_some();
    let placeholders = [placeholders, if is_outbox { &[Outbox::ROUTE] } else { &[] }].concat();
    check_globs(document, &format!("{prefix}tables"), &rule.tables)?;
    check_topic(document, &format!("{prefix}topic"), rule.topic.as_ref(), &placeholders)?;
    check_expressions(document, &format!("{prefix}include_columns"), rule.include_columns.iter().flatten())?;
    check_expressions(document, &format!("{prefix}exclude_columns"), &rule.exclude_columns)?;
    check_expressions(document, &format!("{prefix}booleans"), &rule.booleans)?;
    check_expressions(document, &format!("{prefix}mask"), rule.mask.keys())?;
    let has_columns = rule.partition_columns.as_ref().is_some_and(|columns| !columns.is_empty());
    let by_columns =
        rule.partition_by.map_or(rule.partition_columns.is_some(), |by| by == PartitionBy::Columns);
    let has_key = rule.hash_key.as_ref().is_some_and(|key| !key.expose().is_empty());
    refuse(
        document,
        prefix,
        &[
            (rule.tables.is_empty(), "tables", "names no table"),
            (
                is_outbox && rule.key_columns.is_some(),
                "key_columns",
                "is not for an outbox, which has `outbox.key`",
            ),
            (rule.rename.values().any(String::is_empty), "rename", "has an empty name"),
            (by_columns && !has_columns, "partition_by", "needs `partition_columns`"),
            (has_columns && !by_columns, "partition_columns", "needs `partition_by = \"columns\"`"),
            (
                !has_key && rule.mask.values().any(Mask::needs_key),
                "mask",
                "has a hash, which needs a `hash_key`",
            ),
        ],
    )
}

/// An expression and its replacement, with `${1}` for `$1`.
fn rewriting(
    document: &Document<'_>,
    [from_key, to_key]: [String; 2],
    from: &str,
    text: &str,
) -> Result<(Regex, String)> {
    let from = expression(document, &from_key, from)?;
    let mut pieces = text.split('$');
    let mut to = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        let group = piece[..piece.len() - rest.len()]
            .parse::<usize>()
            .ok()
            .filter(|group| *group < from.captures_len());
        let group = group.ok_or_else(|| {
            document
                .error(&to_key, "has a `$` that names no group of its expression")
                .fix("write `$1` for the first")
        })?;
        to += &format!("${{{group}}}{rest}");
    }
    Ok((from, to))
}

pub(super) fn renames(document: &Document<'_>, config: &Config) -> Result<Vec<Rename>> {
    let rename = |(at, rename): (usize, &super::file::Rename)| {
        let keys = |names: [&str; 2]| names.map(|name| format!("renames[{at}].{name}"));
        let (from, to) = rewriting(document, keys(["from", "to"]), &rename.from, &rename.to)?;
        let lacks_half = rename.shard_from.is_some() != rename.shard_to.is_some();
        refuse(
            document,
            &format!("renames[{at}]."),
            &[(lacks_half, "shard_from", "and `shard_to` need each other")],
        )?;
        let label = rename.shard_from.as_ref().zip(rename.shard_to.as_ref());
        let label = label
            .map(|(from, to)| rewriting(document, keys(["shard_from", "shard_to"]), from, to))
            .transpose()?;
        Ok(Rename { from, to, shard_key: rename.shard_key, renames_schemas: rename.schemas, label })
    };
    config.renames.iter().enumerate().map(rename).collect()
}

pub(super) fn topic_groups(document: &Document<'_>, config: &Config) -> Result<Vec<TopicGroup>> {
    /// A dotted key without quotes is a table.
    fn flatten(key: String, value: &Value, into: &mut BTreeMap<String, String>) {
        match value {
            Value::Table(inner) => {
                inner.iter().for_each(|(rest, value)| flatten(format!("{key}.{rest}"), value, into))
            }
            other => drop(into.insert(key, other.as_str().map_or_else(|| other.to_string(), str::to_owned))),
        }
    }
    let group = |(at, topics): (usize, &super::file::Topics)| {
        check_expressions(
            document,
            &format!("topics[{at}].names"),
            topics.names.iter().chain(&topics.exclude),
        )?;
        let mut config = BTreeMap::new();
        topics.config.iter().for_each(|(key, value)| flatten(key.clone(), value, &mut config));
        Ok(TopicGroup {
            names: topics.names.clone(),
            exclude: topics.exclude.clone(),
            partitions: topics.partitions.map(u16::from),
            replication: topics.replication.map(u8::from),
            config,
        })
    };
    config.topics.iter().enumerate().map(group).collect()
}

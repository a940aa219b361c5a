//! Which tables a topic's messages belong to.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use tailrace_format::imprint::{self, Sighting};
use tailrace_format::{Envelope, FormatOptions, SERVER_FIELD};
use tailrace_model::{Code, Result, TableName};
use tailrace_sink::{ReadBack, ReadFrom, Received};

use crate::Settings;

/// In what form a topic has rows of a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Held {
    InTodaysEnvelope,
    /// Or in one that can't be read back.
    InAnother,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Owner {
    /// The index of one of the tables that are asked about.
    Table(usize, Held),
    /// It names no table, and the topic is for those tables alone.
    Any(Held),
    Other,
}

/// Tells the messages of some tables from the others in their topic.
pub(crate) struct Owners {
    by_name: HashMap<String, usize>,
    /// Today's first.
    formats: Vec<FormatOptions>,
    /// The JSON by which rows name this pipeline's shard.
    shard: Option<String>,
    is_exclusive: bool,
    has_notices: bool,
}

impl Owners {
    /// `is_whole` says that the pipeline sends no other table to `topic`.
    pub fn new(settings: &Settings, topic: &str, tables: &[TableName], is_whole: bool) -> Self {
        let names = tables.iter().enumerate().flat_map(|(at, name)| {
            imprint::owners(name, &settings.fill(Settings::DEFAULT_TOPIC, name)).map(|owner| (owner, at))
        });
        let others =
            [Envelope::DebeziumJson, Envelope::ChangelogJson, Envelope::MaxwellJson, Envelope::CanalJson];
        let others = others.map(|envelope| FormatOptions { envelope, ..settings.format.clone() });
        let is_here = |(_, pattern): (_, &String)| {
            pattern == "{topic}" || tables.iter().any(|name| settings.topic_of(pattern, name).0 == topic)
        };
        Self {
            by_name: names.collect(),
            formats: [settings.format.clone()].into_iter().chain(others).collect(),
            shard: settings.shard.as_deref().map(|name| serde_json::Value::from(name).to_string()),
            is_exclusive: is_whole && settings.shard.as_ref().is_none_or(|shard| topic.contains(shard)),
            has_notices: settings.notice_topics().any(is_here),
        }
    }

    pub fn of(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> Owner {
        if value.is_none() {
            return Owner::Other;
        }
        let mut nameless = None;
        for (at, format) in self.formats.iter().enumerate().filter(|(_, format)| !format.envelope.is_binary())
        {
            let (mut found, held) = (None, if at == 0 { Held::InTodaysEnvelope } else { Held::InAnother });
            let mut take = |owner: &str, sighting: Sighting<'_>| {
                let Sighting::Change { before, after } = sighting else { return };
                let Some(row) = after.or(before) else { return };
                let shard = row.iter().find(|(name, _)| *name == SERVER_FIELD).map(|(_, json)| json);
                let is_foreign = shard.is_some() && shard != self.shard.as_deref();
                match self.by_name.get(owner) {
                    _ if is_foreign => found = Some(Owner::Other),
                    Some(&table) => found = Some(Owner::Table(table, held)),
                    None if owner.is_empty() => _ = nameless.get_or_insert((held, shard.is_some())),
                    None => found = Some(Owner::Other),
                }
            };
            if imprint::read(format, key, value, &mut take).is_ok()
                && let Some(found) = found
            {
                return found;
            }
        }
        match nameless {
            Some((held, names_shard)) if self.is_exclusive || names_shard => Owner::Any(held),
            None if self.is_exclusive && !self.has_notices => Owner::Any(Held::InAnother),
            _ => Owner::Other,
        }
    }
}

/// Those of `tables` that have a message in `topic`. It reads only until it has found them all.
pub(crate) fn held_tables(
    reader: &dyn ReadBack,
    topic: &str,
    tables: &[TableName],
    owners: &Owners,
) -> Result<BTreeMap<TableName, Held>> {
    let (extent, mut found) = (reader.extent(topic)?, BTreeMap::new());
    let all = |held| tables.iter().map(|name| (name.clone(), held)).collect();
    let mut take = |message: Received<'_>| {
        match owners.of(message.key, message.value) {
            Owner::Table(at, held) => _ = found.entry(tables[at].clone()).or_insert(held),
            Owner::Any(held) => found = all(held),
            Owner::Other => {}
        }
        Ok(if found.len() == tables.len() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    };
    if extent.at_most == 0 {
        return Ok(found);
    }
    match reader.read(&extent, ReadFrom::Start, &mut take) {
        // The pipeline needs no right to read its topics. Without it, only their size is known.
        Err(error) if error.code() == Code::KafkaAuth => {
            Ok(if owners.is_exclusive { all(Held::InAnother) } else { found })
        }
        other => other.map(|_| found),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_table_or_shard_is_not_this_one_and_a_nameless_row_counts_only_in_its_own_topic() {
        let owner = |value: &str, is_exclusive| {
            let formats = [Envelope::DebeziumJson, Envelope::MaxwellJson];
            let owners = Owners {
                by_name: imprint::owners(&TableName::new("d", "t"), "p.d.t").map(|name| (name, 0)).into(),
                formats: formats
                    .map(|envelope| FormatOptions { envelope, ..FormatOptions::default() })
                    .into(),
                shard: Some(r#""east""#.to_owned()),
                is_exclusive,
                has_notices: false,
            };
            owners.of(None, Some(value.as_bytes()))
        };
        let debezium = |table: &str, shard: &str| {
            format!(r#"{{"op":"c","after":{{"__shard":"{shard}"}},"source":{{"db":"d","table":"{table}"}}}}"#)
        };
        assert_eq!(owner(&debezium("t", "east"), false), Owner::Table(0, Held::InTodaysEnvelope));
        assert_eq!(
            [owner(&debezium("u", "east"), true), owner(&debezium("t", "west"), true)],
            [Owner::Other, Owner::Other]
        );
        let maxwell = r#"{"database":"d","table":"t","type":"insert","data":{"id":1}}"#;
        assert_eq!(owner(maxwell, false), Owner::Table(0, Held::InAnother));
        assert_eq!(
            [owner("\0avro", true), owner("\0avro", false)],
            [Owner::Any(Held::InAnother), Owner::Other]
        );
    }
}

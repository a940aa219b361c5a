//! Which tables a topic's messages belong to.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use tailrace_format::canonical::{self, DecodedChange, ReadMessage};
use tailrace_format::{FormatOptions, SERVER_FIELD};
use tailrace_model::{Code, ReadBack, ReadFrom, Received, Result, TableName};

use crate::context::Context;

pub(crate) fn tables_by_topic<'a>(
    context: &Context,
    tables: impl IntoIterator<Item = &'a TableName>,
) -> BTreeMap<String, Vec<TableName>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for name in tables {
        topics.entry(context.topic_of(name)).or_default().push(name.clone());
    }
    topics
}

/// In what form a topic has rows of a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    InTodaysEnvelope,
    /// In another envelope, or in one that can't be read back.
    InAnother,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Owner {
    /// The index of one of the tables that are asked about.
    Table(usize, Form),
    /// It names no table, and the topic is for those tables alone.
    Any(Form),
    Other,
}

/// Tells the messages of some tables from the others in their topic.
pub(crate) struct Owners {
    by_name: HashMap<String, usize>,
    read: ReadMessage,
    /// The forms in which the topic may have rows, today's first.
    formats: Vec<FormatOptions>,
    /// The JSON by which rows name this pipeline's shard.
    shard: Option<String>,
    is_exclusive: bool,
    has_notices: bool,
}

impl Owners {
    /// `sharing` is the number of tables that the pipeline sends to `topic`.
    pub fn new(context: &Context, topic: &str, tables: &[TableName], sharing: usize) -> Self {
        let settings = &context.settings;
        let names = tables.iter().enumerate();
        let names = names.flat_map(|(at, name)| {
            canonical::owners(name, &settings.shard_name(name)).map(|owner| (owner, at))
        });
        let is_whole = sharing <= tables.len();
        let is_here = |(_, pattern): (_, &String)| {
            pattern == "{topic}" || tables.iter().any(|name| settings.topic_of(pattern, name).0 == topic)
        };
        Self {
            by_name: names.collect(),
            read: context.read_message,
            formats: [settings.format.clone()].into_iter().chain(settings.format.other_envelopes()).collect(),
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
        for (at, format) in self.formats.iter().enumerate() {
            let mut found = None;
            let held = if at == 0 { Form::InTodaysEnvelope } else { Form::InAnother };
            let mut take = |owner: &str, change: DecodedChange<'_>| {
                let DecodedChange::Change { before, after, .. } = change else {
                    return found = Some(Owner::Other);
                };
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
            if (self.read)(format, key, value, &mut take)
                && let Some(found) = found
            {
                return found;
            }
        }
        match nameless {
            Some((held, names_shard)) if self.is_exclusive || names_shard => Owner::Any(held),
            None if self.is_exclusive && !self.has_notices => Owner::Any(Form::InAnother),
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
) -> Result<BTreeMap<TableName, Form>> {
    let extent = reader.extent(topic)?;
    let mut found = BTreeMap::new();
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
            Ok(if owners.is_exclusive { all(Form::InAnother) } else { found })
        }
        other => other.map(|_| found),
    }
}

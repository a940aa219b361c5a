//! Reads tables' topics from their start, as canonical rows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::HashMap;
use tailrace_format::canonical::{self, CanonicalRow, DecodedChange};
use tailrace_model::{Extent, ReadBack, ReadFrom, Received, Result};

use super::compared::ComparedTable;
use crate::context::Context;

/// How many messages that can't be read are logged.
const LOGGED: u64 = 10;

pub enum TopicEntry<'a> {
    /// `exists` is false for a row that the message takes away.
    Row {
        row: &'a CanonicalRow,
        exists: bool,
    },
    Truncate,
}

#[derive(Debug, Default)]
pub struct TopicSummary {
    /// The indexes of the tables whose topic has lost its beginning.
    pub trimmed: BTreeSet<usize>,
    pub messages: u64,
    /// Messages that are not in the pipeline's envelope.
    pub unreadable: u64,
}

/// Takes a table's index.
type Take<'a> = dyn FnMut(usize, TopicEntry<'_>, &Received<'_>) -> Result<()> + 'a;

/// Each topic is read once, as far as it goes now, or as far as its extent in `known`.
pub fn read_topics(
    context: &Context,
    reader: &dyn ReadBack,
    tables: &[Arc<ComparedTable>],
    known: &[Extent],
    take: &mut Take<'_>,
) -> Result<TopicSummary> {
    let mut topics: BTreeMap<&str, HashMap<String, usize>> = BTreeMap::new();
    for (at, ComparedTable { table, topic, shares_topic, .. }) in
        tables.iter().map(|table| &**table).enumerate()
    {
        let owners = topics.entry(topic).or_default();
        owners.extend(
            canonical::owners(&table.name, &context.settings.shard_name(&table.name))
                .map(|owner| (owner, at)),
        );
        if !shares_topic {
            owners.insert(String::new(), at);
        }
    }
    let extent = |topic: &&str| match known.iter().find(|extent| extent.topic == *topic) {
        Some(extent) => Ok(extent.clone()),
        None => reader.extent(topic),
    };
    let extents: Vec<_> = topics.keys().map(extent).collect::<Result<_>>()?;
    // All before a table's start has been taken back.
    let start = |at: usize, partition: usize| tables[at].layout.starts.get(partition).copied().unwrap_or(0);
    let mut summary = TopicSummary::default();
    let mut row = CanonicalRow::default();
    for (extent, owners) in extents.iter().zip(topics.values()) {
        let partitions = || extent.partitions.iter().enumerate();
        let is_trimmed =
            |at: &usize| partitions().any(|(partition, offsets)| offsets.start > start(*at, partition));
        summary.trimmed.extend(owners.values().copied().filter(is_trimmed));
        let earliest: Vec<_> = partitions()
            .map(|(partition, _)| owners.values().map(|&at| start(at, partition)).min())
            .collect();
        let _ = reader.read(extent, ReadFrom::Start, &mut |message| {
            let partition = message.partition as usize;
            if earliest.get(partition).copied().flatten() > Some(message.offset) {
                return Ok(ControlFlow::Continue(()));
            }
            let mut outcome = Ok(());
            let mut take_change = |at: usize, change: DecodedChange<'_>| {
                let DecodedChange::Change { before, after } = change else {
                    return take(at, TopicEntry::Truncate, &message);
                };
                for (image, exists) in [(before, false), (after, true)] {
                    if let Some(image) = image.filter(|image| tables[at].canonicalizer.is_own(image)) {
                        tables[at].canonicalizer.of_message(&image, message.key, &mut row);
                        take(at, TopicEntry::Row { row: &row, exists }, &message)?;
                    }
                }
                Ok(())
            };
            let is_read = (context.read_message)(
                &context.settings.format,
                message.key,
                message.value,
                &mut |owner, change| {
                    if let Some(&at) = owners.get(owner)
                        && message.offset >= start(at, partition)
                        && outcome.is_ok()
                    {
                        outcome = take_change(at, change);
                    }
                },
            );
            summary.messages += 1;
            summary.unreadable += u64::from(!is_read);
            if !is_read && summary.unreadable <= LOGGED {
                tracing::warn!("{message}, is not in this envelope");
            }
            outcome.map(ControlFlow::Continue)
        })?;
    }
    Ok(summary)
}

//! Reads tables' topics from their start, as canonical rows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use foldhash::HashMap;
use tailrace_format::KeyFormat;
use tailrace_format::canonical::{self, CanonicalRow, DecodedChange};
use tailrace_model::{Extent, ReadBack, ReadFrom, Received, Result};

use super::compared::ComparedTable;
use super::partial_images::PartialImages;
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

/// The index of each table under the names that its messages may give it, by its topic as the sink gives that.
type Owners<'a> = HashMap<&'a str, HashMap<String, usize>>;

struct Reading<'a, 't> {
    context: &'a Context,
    tables: &'a [Arc<ComparedTable>],
    take: &'a mut Take<'t>,
    row: CanonicalRow,
    /// The tables and partitions that have had a TRUNCATE, after which nothing earlier counts.
    emptied: BTreeSet<(usize, usize)>,
    summary: TopicSummary,
    /// For each table that has had messages with no key.
    partial: BTreeMap<usize, PartialImages>,
    /// The topic is being read once more, for those alone.
    is_second: bool,
}

/// Each topic is read as far as it goes now, or as far as its extent in `known`.
pub fn read_topics(
    context: &Context,
    reader: &dyn ReadBack,
    tables: &[Arc<ComparedTable>],
    known: &[Extent],
    take: &mut Take<'_>,
) -> Result<TopicSummary> {
    let mut streams: BTreeMap<&str, Owners<'_>> = BTreeMap::new();
    for (at, compared) in tables.iter().enumerate() {
        let name = &compared.table.name;
        let stream = if context.sink.is_partitioned { &compared.topic } else { "" };
        let topic = if context.sink.keeps_keys { &compared.topic } else { "" };
        let owners = streams.entry(stream).or_default().entry(topic).or_default();
        owners.extend(canonical::owners(name, &context.settings.shard_name(name)).map(|owner| (owner, at)));
        if !compared.shares_topic {
            owners.insert(String::new(), at);
        }
    }
    let extent = |stream: &&str| match known.iter().find(|extent| extent.topic == *stream) {
        Some(extent) => Ok(extent.clone()),
        None => reader.extent(stream),
    };
    let extents: Vec<_> = streams.keys().map(extent).collect::<Result<_>>()?;
    let mut reading = Reading {
        context,
        tables,
        take,
        row: CanonicalRow::default(),
        emptied: BTreeSet::new(),
        summary: TopicSummary::default(),
        partial: BTreeMap::new(),
        is_second: false,
    };
    for (extent, owners) in extents.iter().zip(streams.values()) {
        reading.read(reader, extent, owners)?;
    }
    Ok(reading.summary)
}

impl Reading<'_, '_> {
    /// All before a table's start has been taken back.
    fn start(&self, at: usize, partition: usize) -> i64 {
        self.tables[at].layout.starts.get(partition).copied().unwrap_or(0)
    }

    fn read(&mut self, reader: &dyn ReadBack, extent: &Extent, owners: &Owners<'_>) -> Result<()> {
        let tables: BTreeSet<_> = owners.values().flat_map(HashMap::values).copied().collect();
        let earliest = |partition| tables.iter().map(|&at| self.start(at, partition)).min().unwrap_or(0);
        let earliest: Vec<_> = (0..extent.partitions.len()).map(earliest).collect();
        for is_second in [false, true] {
            self.is_second = is_second;
            self.partial.retain(|_, images| images.has_any());
            if is_second && self.partial.is_empty() {
                break;
            }
            let _ = reader.read(extent, ReadFrom::Start, &mut |message| {
                if let Some(owners) = owners.get(message.topic)
                    && earliest.get(message.partition as usize) <= Some(&message.offset)
                {
                    self.take_message(&message, owners)?;
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        for (at, images) in std::mem::take(&mut self.partial) {
            for (row, image, message) in &images.pairs {
                (self.take)(at, TopicEntry::Row { row, exists: false }, message)?;
                (self.take)(at, TopicEntry::Row { row: image, exists: true }, message)?;
            }
        }
        for at in tables {
            let has_lost = |(partition, offsets): (usize, &Range<i64>)| {
                (self.tables[at].layout.is_trimmed || offsets.start > self.start(at, partition))
                    && !self.emptied.contains(&(at, partition))
            };
            if extent.partitions.iter().enumerate().any(has_lost) {
                self.summary.trimmed.insert(at);
            }
        }
        Ok(())
    }

    fn take_message(&mut self, message: &Received<'_>, owners: &HashMap<String, usize>) -> Result<()> {
        let context = self.context;
        let mut outcome = Ok(());
        // A tombstone of flat-json has only its key to say which row it deletes.
        let named_key = message.value.is_none().then(|| {
            let table = &self.tables[*owners.get("")?];
            Some(table.plan.key_object(&table.scalar_key(message.key?, !context.sink.is_partitioned)?))
        });
        let is_read = (context.read_message)(
            &context.settings.format,
            named_key.flatten().as_deref().or(message.key),
            message.value,
            &mut |owner, change| {
                if let Some(&at) = owners.get(owner)
                    && message.offset >= self.start(at, message.partition as usize)
                    && outcome.is_ok()
                {
                    outcome = self.take_change(at, change, message);
                }
            },
        );
        if self.is_second {
            return outcome;
        }
        self.summary.messages += 1;
        self.summary.unreadable += u64::from(!is_read);
        if !is_read && self.summary.unreadable <= LOGGED {
            tracing::warn!("{message}, is not in this envelope");
        }
        outcome
    }

    fn take_change(&mut self, at: usize, change: DecodedChange<'_>, message: &Received<'_>) -> Result<()> {
        let DecodedChange::Change { before, after, key } = change else {
            if self.is_second {
                self.partial.entry(at).and_modify(PartialImages::truncate);
                return Ok(());
            }
            self.emptied.insert((at, message.partition as usize));
            return (self.take)(at, TopicEntry::Truncate, message);
        };
        let table = &self.tables[at];
        let quoted;
        let message = &match table.plan.projection().key_format() {
            KeyFormat::Envelope => *message,
            KeyFormat::Scalar if !self.context.sink.is_partitioned => {
                quoted = message.key.and_then(|key| table.scalar_key(key, true));
                Received { key: quoted.as_deref(), binary_key: None, ..*message }
            }
            _ => Received { binary_key: None, ..*message },
        };
        for (image, exists) in [(before, false), (after, true)] {
            if let Some(image) = image.filter(|image| table.canonicalizer.is_own(image)) {
                let message_key = if table.has_text_keys { message.key } else { None };
                table.canonicalizer.of_message(
                    &image,
                    self.context.sink.keeps_keys.then_some(key),
                    message_key,
                    &mut self.row,
                );
                let columns = table.plan.projection().columns();
                let is_counted = self.row.old_key.as_ref().map_or(!table.has_key, Vec::is_empty);
                if !self.is_second {
                    if is_counted {
                        self.partial.entry(at).or_default().note(columns, &image, exists);
                    }
                    (self.take)(at, TopicEntry::Row { row: &self.row, exists }, message)?;
                } else if is_counted && let Some(images) = self.partial.get_mut(&at) {
                    images.follow(columns, &image, &self.row, exists, message);
                }
            }
        }
        Ok(())
    }
}

//! Brings tables back by a tombstone for each key that their topic holds, and then a first snapshot.

use std::ops::ControlFlow;

use tailrace_model::{ReadBack, ReadFrom, Result, TableName};
use tailrace_state::Layout;

use super::compared::tables_per_topic;
use super::owners::{Owner, Owners};
use super::ways::{Parts, Step, strike_way};
use crate::jobs::{Keeping, Lane, RowStore, Task};

enum Found {
    /// Each key after its partition, with the index of its table.
    Keys(Box<dyn RowStore>),
    /// The table of this index has a message with no key.
    Keyless(usize),
}

enum Phase {
    Listing(Task<Found>),
    /// With the last entry that has had its tombstone.
    Sending(Box<dyn RowStore>, Vec<u8>),
    Sent,
}

/// All tables of one topic that are to be cleared.
pub(super) struct Clearing {
    topic: String,
    pub names: Vec<TableName>,
    phase: Phase,
}

fn list_keys(
    reader: &dyn ReadBack,
    topic: &str,
    owners: &Owners,
    mut keys: Box<dyn RowStore>,
) -> Result<Found> {
    let mut keyless = None;
    let _ = reader.read(&reader.extent(topic)?, ReadFrom::Start, &mut |message| {
        let at = match owners.of(message.key, message.value) {
            Owner::Table(at, _) => at,
            Owner::Any(_) => 0,
            Owner::Other => return Ok(ControlFlow::Continue(())),
        };
        let Some(key) = message.sent_key() else {
            keyless = Some(at);
            return Ok(ControlFlow::Break(()));
        };
        keys.set(&[&message.partition.to_be_bytes(), key].concat(), &at.to_be_bytes())
            .map(ControlFlow::Continue)
    })?;
    Ok(keyless.map_or(Found::Keys(keys), Found::Keyless))
}

impl Clearing {
    /// Every message so far must be durable.
    pub fn start(
        topic: String,
        names: Vec<TableName>,
        reader: Box<dyn ReadBack>,
        parts: &mut Parts<'_, '_>,
    ) -> Result<Self> {
        let context = parts.source.context();
        let sharing = tables_per_topic(context, &parts.schemas.catalog).get(&topic).copied().unwrap_or(0);
        let owners = Owners::new(context, &topic, &names, sharing);
        let keys = parts.workers.new_store(Keeping::Never)?;
        let own = topic.clone();
        let task =
            Task::start(parts.workers, Lane::Own, move |_, _| list_keys(&*reader, &own, &owners, keys))?;
        Ok(Self { topic, names, phase: Phase::Listing(task) })
    }

    pub fn is_ready(&self) -> bool {
        !matches!(self.phase, Phase::Listing(_))
    }

    /// Returns `None` once the clearing has ended.
    pub fn step(&mut self, parts: &mut Parts<'_, '_>) -> Result<Option<Step>> {
        let context = parts.source.context().clone();
        match &mut self.phase {
            Phase::Listing(task) => match task.next_report().transpose()? {
                Some(Found::Keys(keys)) => self.phase = Phase::Sending(keys, Vec::new()),
                Some(Found::Keyless(at)) => {
                    let obstacle = "its messages have no keys by which to take them back";
                    return strike_way(&context, parts.tables, &self.names[at], obstacle).map(|()| None);
                }
                None => {}
            },
            Phase::Sending(keys, last) => {
                for _ in 0..context.limits.slice_rows {
                    let Some(entry) = keys.next_key(last)? else {
                        self.phase = Phase::Sent;
                        break;
                    };
                    let at =
                        keys.get(&entry)?.and_then(|at| at.try_into().ok()).map_or(0, usize::from_be_bytes);
                    if let Some((partition, key)) = entry.split_first_chunk() {
                        parts.emitter.batcher.send_tombstone(
                            &self.topic,
                            &self.names[at],
                            key,
                            i32::from_be_bytes(*partition),
                        )?;
                    }
                    *last = entry;
                }
            }
            Phase::Sent if !parts.is_committed => return Ok(Some(Step::NeedsCommit)),
            Phase::Sent => return self.finish(parts).map(|()| None),
        }
        Ok(Some(Step::Done))
    }

    fn finish(&self, parts: &mut Parts<'_, '_>) -> Result<()> {
        let extent =
            parts.emitter.batcher.output.reader()?.map(|reader| reader.extent(&self.topic)).transpose()?;
        let starts: Vec<_> =
            extent.iter().flat_map(|extent| &extent.partitions).map(|offsets| offsets.end).collect();
        for name in &self.names {
            let blank = || Layout { topic: self.topic.clone(), ..Layout::default() };
            let layout = parts.emitter.layouts.get(name).cloned().unwrap_or_else(blank);
            parts
                .emitter
                .layouts
                .insert(name.clone(), Layout { starts: starts.clone(), difference: None, ..layout });
            parts.tables.bring_back(name, None);
        }
        Ok(())
    }
}

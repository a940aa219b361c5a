//! Brings back the tables that are set aside only until consumers have what they missed. Each has a list of ways, and
//! one that proves closed is struck off. `repairs` takes the part of them that is a comparison.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_model::{Change, Origin, Result, Table, TableName, WarningKind};
use tailrace_state::{Missed, Snapshot, WayBack};

use super::clear::Clearing;
use super::owners::tables_by_topic;
use super::repairs::Repairs;
use super::replay::Replay;
use super::ways::{Parts, Step, start_over, strike_way};
use crate::context::Context;

#[derive(Default)]
pub(crate) struct WaysBack {
    /// Each under the name of its first table.
    replays: BTreeMap<TableName, Replay>,
    /// That name, for each table of a replay.
    replayed: BTreeMap<TableName, TableName>,
    clearing: Option<Clearing>,
    /// The last step has left more to send.
    has_more: bool,
}

impl WaysBack {
    /// Whether it has something to send, whatever the stream and the jobs bring.
    pub fn is_ready(&self) -> bool {
        self.has_more || self.clearing.as_ref().is_some_and(Clearing::is_ready)
    }

    /// Whether a table's changes are to be [deferred](Self::defer).
    pub fn is_replaying(&self, name: &TableName) -> bool {
        self.replayed.contains_key(name)
    }

    /// Whether they are, and consumers have every one so far.
    pub fn is_idle(&self, name: &TableName) -> bool {
        self.replayed.get(name).and_then(|first| self.replays.get(first)).is_some_and(Replay::is_idle)
    }

    pub fn defer(
        &mut self,
        table: &Arc<Table>,
        change: Change<'_>,
        origin: &Origin<'_>,
        is_cascaded: bool,
    ) -> Result<()> {
        let replay = self.replayed.get(&table.name).and_then(|first| self.replays.get_mut(first));
        replay.map_or(Ok(()), |replay| replay.defer(table, change, origin, is_cascaded))
    }

    /// Lets a table's changes wait from here on.
    pub fn defer_from(&mut self, name: &TableName, missed: &Missed, context: &Context) {
        self.cancel(name);
        self.add(Replay::from_now(name, missed, context));
    }

    fn add(&mut self, replay: Replay) {
        let Some(first) = replay.names().next().cloned() else { return };
        self.replayed.extend(replay.names().map(|name| (name.clone(), first.clone())));
        self.replays.insert(first, replay);
    }

    fn end_replay(&mut self, name: &TableName) {
        if let Some(replay) = self.replayed.get(name).and_then(|first| self.replays.remove(first)) {
            for name in replay.names() {
                self.replayed.remove(name);
            }
        }
    }

    /// Gives up what is under way for a table. It begins again in its time.
    pub fn cancel(&mut self, name: &TableName) {
        self.end_replay(name);
        self.clearing.take_if(|clearing| clearing.names.contains(name));
    }

    pub fn step(&mut self, repairs: &mut Repairs, parts: &mut Parts<'_, '_>) -> Result<Step> {
        let messages = parts.emitter.batcher.total;
        self.step_replays(repairs, parts)?;
        parts.is_committed &= parts.emitter.batcher.total == messages;
        if let Some(clearing) = &mut self.clearing {
            match clearing.step(parts)? {
                Some(step) => return Ok(step),
                None => self.clearing = None,
            }
        }
        // The binlog is read for one replay at a time.
        let is_busy = self.replays.values().any(Replay::is_reading);
        let firsts =
            || parts.tables.aside().iter().filter_map(|(name, aside)| Some((name, aside.ways_back.first()?)));
        let is_due = |(name, way): &(&TableName, &WayBack)| match way {
            WayBack::Clear | WayBack::Read => true,
            WayBack::Compare { .. } | WayBack::Repair { missed: None, .. } => false,
            WayBack::Repair { .. } if !repairs.is_replaying(name) => false,
            _ => !is_busy && !self.is_replaying(name),
        };
        let Some((first, way)) = firsts().find(is_due) else { return Ok(Step::Done) };
        let goes_along = |(name, other): &(&TableName, &WayBack)| match (way, other) {
            (
                WayBack::Replay { from: a, is_after_ddl: false, .. },
                WayBack::Replay { from: b, is_after_ddl: false, .. },
            ) => a == b && !self.is_replaying(name),
            (WayBack::Clear | WayBack::Read, _) => way == *other,
            _ => *name == first,
        };
        let names: Vec<_> = firsts().filter(goes_along).map(|(name, _)| name.clone()).collect();
        self.has_more = true;
        self.begin(way.clone(), names, parts)
    }

    fn step_replays(&mut self, repairs: &mut Repairs, parts: &mut Parts<'_, '_>) -> Result<()> {
        self.has_more = false;
        let mut ended = Vec::new();
        for (first, replay) in &mut self.replays {
            replay.poll()?;
            if parts.tables.way_back(first).is_none_or(|way| way.missed().is_none())
                && replay.names().count() == 1
            {
                ended.push(first.clone());
                continue;
            }
            let awaits_fold = matches!(parts.tables.way_back(first), Some(WayBack::Repair { .. }))
                && !repairs.is_replaying(first);
            if awaits_fold || replay.is_reading() {
                continue;
            }
            self.has_more = true;
            if !parts.emitter.batcher.must_split() && !replay.send_slice(repairs, parts)? {
                ended.push(first.clone());
            }
        }
        for name in &ended {
            self.end_replay(name);
        }
        Ok(())
    }

    fn begin(&mut self, way: WayBack, names: Vec<TableName>, parts: &mut Parts<'_, '_>) -> Result<Step> {
        let context = parts.source.context().clone();
        match (way.missed(), &way) {
            (Some(missed), _) => {
                let is_checked = !matches!(way, WayBack::Replay { .. });
                let mut tables = Vec::new();
                for name in &names {
                    let cascades = |table: &Table| {
                        context.publishes_unlogged(name) && context.cascading_keys(table).next().is_some()
                    };
                    match parts.schemas.catalog.table(name) {
                        Some(table) if !matches!(way, WayBack::Repair { .. }) && cascades(table) => {
                            strike_way(&context, parts.tables, name, "foreign keys may have changed it")?
                        }
                        Some(table) => tables.push(table.clone()),
                        None => strike_way(&context, parts.tables, name, "its definition is not known")?,
                    }
                }
                if !tables.is_empty() {
                    self.add(Replay::start(tables, missed, is_checked, parts)?);
                }
            }
            (_, WayBack::Clear) if !parts.is_committed => return Ok(Step::NeedsCommit),
            (_, WayBack::Clear) => {
                match (parts.emitter.batcher.output.reader()?, tables_by_topic(&context, &names).pop_first())
                {
                    (Some(reader), Some((topic, names))) if context.sink.keeps_keys => {
                        self.clearing = Some(Clearing::start(topic, names, reader, parts)?)
                    }
                    _ => names.iter().try_for_each(|name| {
                        strike_way(&context, parts.tables, name, "its keys cannot be read back")
                    })?,
                }
            }
            _ => names.iter().try_for_each(|name| read_afresh(name, parts))?,
        }
        Ok(Step::Done)
    }
}

/// The last way back, which needs neither the binlog nor the topic.
fn read_afresh(name: &TableName, parts: &mut Parts<'_, '_>) -> Result<()> {
    let context = parts.source.context().clone();
    let why = parts.tables.aside().get(name).map(|aside| aside.fault.what.clone()).unwrap_or_default();
    let origin = Origin::read(&parts.resume.position, context.unix_micros());
    let has_messages = parts.tables.has_messages(name, parts.emitter.layouts.contains_key(name));
    if context.publishes_unlogged(name)
        && (!has_messages
            || start_over(name, [&why, "its topic does not show which rows they hold"], &origin, parts)?)
    {
        parts.tables.take_back(name);
        parts.tables.set_snapshot(name, Some(Snapshot::default()));
        return Ok(());
    }
    let text = "it is read again, which brings no missed deletes; `tailrace verify --repair` sends those";
    context.warn_of(WarningKind::RepeatedRead, name, text);
    parts.tables.early.clear(name);
    parts.tables.bring_back(name, None);
    Ok(())
}

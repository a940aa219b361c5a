//! Decides what becomes of each decoded change, by its table's state.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use tailrace_binlog::catalog::Catalog;
use tailrace_format::Place;
use tailrace_model::{Change, Code, Error, Key, Origin, Result, Table, TableName};
use tailrace_state::{Layout, Resume, WayBack};

use crate::cascade::{Cascaded, Cascades, Standing};
use crate::context::Context;
use crate::emit::{Emitter, TableOutput};
use crate::jobs::Workers;
use crate::reads::Reads;
use crate::repair::{Repairs, WaysBack};
use crate::schemas::Schemas;
use crate::settings::OnTableError;
use crate::source::{Source, TableRead};
use crate::tables::{Here, ReadMode, RowNamer, TableState, Tables, until_cleared};

/// The way that all rows of one event take.
pub(crate) enum Way {
    Publish,
    /// They pass the chunks in flight.
    PastChunks,
    /// The same in a first snapshot, with those of their keys that it has reached.
    Early(HashSet<Key>, Box<RowNamer>),
    BehindRows,
    BehindReplay,
}

/// What is to be published of a change now.
#[derive(PartialEq)]
pub(crate) enum Routed {
    Nothing,
    Change,
    /// Consumers lack the row that it changes.
    ReadAndChange,
    /// They lack the row that it deletes, and a rule leaves the delete out.
    Read,
}

pub(crate) struct Router {
    pub tables: Tables,
    pub reads: Reads,
    pub repairs: Repairs,
    pub ways_back: WaysBack,
    pub cascades: Cascades,
    pub emitter: Emitter,
    pub workers: Box<dyn Workers>,
}

impl Router {
    /// Whether a table is set aside, and whatever brings it back will find what happens to it now.
    pub fn ignores(&self, name: &TableName) -> bool {
        self.tables.is_aside(name) && !self.repairs.has_folded(name) && !self.ways_back.is_replaying(name)
    }

    /// Whether consumers will get each of a table's changes, now or later.
    pub fn is_followed(&self, name: &TableName) -> bool {
        !self.ignores(name) || self.awaits_changes(name)
    }

    pub fn awaits_changes(&self, name: &TableName) -> bool {
        matches!(self.tables.way_back(name), Some(WayBack::Repair { .. } | WayBack::Snapshot { .. }))
    }

    /// The way for an event's rows, or `None` if they are ignored. `keys` gives the keys of all its row images: judging
    /// them together costs at most one query for hundreds of rows.
    pub fn way(
        &self,
        table: &Arc<Table>,
        keys: impl FnOnce() -> Result<Vec<Key>>,
        source: &mut dyn Source,
    ) -> Result<Option<Way>> {
        let name = &table.name;
        Ok(Some(match self.tables.state(name) {
            TableState::Streaming => Way::Publish,
            TableState::SetAside if self.repairs.has_folded(name) => Way::Publish,
            TableState::SetAside if self.ways_back.is_replaying(name) => Way::BehindReplay,
            TableState::SetAside => return Ok(None),
            TableState::Reading(_) if self.reads.whole_table() == Some(name) => Way::BehindRows,
            TableState::Reading(ReadMode::First) => {
                let mut done = HashSet::new();
                if let Some((through, read)) = self.tables.read_through(name).zip(self.tables.read(name)) {
                    let keys = keys()?;
                    let read = TableRead::new(table.clone(), read.descending.clone());
                    let orders = source.compare_keys(&read, &Vec::from_iter(&keys), through)?;
                    done.extend(
                        keys.into_iter().zip(orders).filter(|(_, order)| order.is_le()).map(|(key, _)| key),
                    );
                }
                Way::Early(done, Box::new(RowNamer::new(source.context(), table)?))
            }
            TableState::Reading(_) => Way::PastChunks,
        }))
    }

    /// Whether nothing but a filter and the envelope reads the rows that take this way.
    pub fn only_publishes(&self, way: &Way, name: &TableName) -> bool {
        matches!(way, Way::Publish) && !self.repairs.is_repairing(name)
    }

    /// Sends a change on its way, and leaves of it what the table's filter lets through. One that `is_cascaded` is not in the binlog.
    #[inline(always)]
    pub fn route(
        &mut self,
        way: &Way,
        output: &TableOutput,
        change: &mut Change<'_>,
        origin: &Origin<'_>,
        is_cascaded: bool,
        source: &mut dyn Source,
    ) -> Result<Routed> {
        let table = &output.table;
        match way {
            Way::Publish => {}
            Way::PastChunks | Way::Early(..) => self.collect(table, *change, source)?,
            Way::BehindRows => {
                self.reads.defer(*change, origin, &mut self.tables)?;
                // A repair only counts what waits, so its consumers need not wait too.
                if !self.repairs.is_repairing(&table.name) {
                    return Ok(Routed::Nothing);
                }
            }
            Way::BehindReplay => {
                return self.ways_back.defer(table, *change, origin, is_cascaded).map(|()| Routed::Nothing);
            }
        }
        if output.has_filter() {
            let Some(narrowed) = output.narrow(*change, source)? else { return Ok(Routed::Nothing) };
            *change = narrowed;
        }
        let is_skipped = output.plan.skips(change);
        let Way::Early(done, namer) = way else {
            return Ok(if is_skipped { Routed::Nothing } else { Routed::Change });
        };
        if is_skipped && !matches!(change, Change::Delete(_)) {
            return Ok(Routed::Nothing);
        }
        let unread = change
            .images()
            .map(|row| row.filter(|row| done.is_empty() || !done.contains(&Key::of(*row, &table.key()))));
        Ok(match (self.tables.note_early(&table.name, namer, unread), is_skipped) {
            (true, false) => Routed::ReadAndChange,
            (true, true) => Routed::Read,
            (false, false) => Routed::Change,
            (false, true) => Routed::Nothing,
        })
    }

    /// Shows a change to the table's chunks in flight.
    pub fn collect(&mut self, table: &Table, change: Change<'_>, source: &mut dyn Source) -> Result<()> {
        if self.reads.is_collecting(&table.name) { self.reads.collect(table, change, source) } else { Ok(()) }
    }

    /// Returns how many records the change counts as in its transaction.
    #[inline(always)]
    pub fn publish(
        &mut self,
        output: &Rc<TableOutput>,
        change: &Change<'_>,
        origin: &Origin<'_>,
        place: Place,
    ) -> Result<u64> {
        self.repairs.change(output, change, origin, place, &mut self.emitter)
    }

    /// Takes a logged change of a parent or a child, and returns those that foreign keys add to it.
    pub fn cascade(
        &mut self,
        table: &Table,
        change: Change<'_>,
        checks_keys: bool,
        source: &mut dyn Source,
    ) -> Result<Vec<Cascaded>> {
        let Self { tables, reads, cascades, .. } = self;
        let context = source.context().clone();
        let standing = |name: &TableName| Standing {
            is_first: tables.state(name) == TableState::Reading(ReadMode::First),
            corrects: tables.is_aside(name) || !context.captures(name) || !context.publishes_unlogged(name),
            in_flight: reads.is_collecting(name).then(|| reads.passed()),
        };
        cascades.follow(table, change, checks_keys, &standing, source)
    }

    /// Call it after any change to the catalog.
    pub fn follow_foreign_keys(&mut self, schemas: &mut Schemas<'_>) {
        let is_involved = |name: &TableName| {
            self.cascades.is_child(name)
                || self.cascades.is_parent(name)
                || schemas.catalog.table(name).is_some_and(|table| !table.foreign_keys.is_empty())
        };
        if schemas.events.iter().map(|(name, _)| name).chain(&schemas.changed).any(is_involved) {
            schemas.has_new_parents |= self.cascades.follow_catalog(&schemas.catalog);
        }
    }

    /// Leaves the clearing of a table's topic, if that is under way, to whatever brings the table back.
    pub fn postpone_clearing(&mut self, name: &TableName) {
        if self.tables.way_back(name) == Some(&WayBack::Clear)
            && let Some(layout) = self.emitter.layouts.get(name).cloned()
        {
            self.emitter.layouts.set(name, Some(Layout { ways_back: Some(vec![WayBack::Clear]), ..layout }));
        }
    }

    /// Takes a request to read or repair a table. Returns true if its topic is to be cleared, which serves for either.
    pub fn resume_clearing(&mut self, name: &TableName, context: &Context) -> bool {
        if self.tables.is_aside(name)
            && let Some(layout) =
                self.emitter.layouts.get(name).filter(|layout| layout.awaits_clearing()).cloned()
        {
            self.tables.put_aside(name, until_cleared(context));
            self.emitter.layouts.set(name, Some(Layout { ways_back: None, ..layout }));
        }
        self.tables.way_back(name) == Some(&WayBack::Clear)
    }

    pub fn cancel(&mut self, name: &TableName, here: Here<'_>) {
        self.repairs.cancel(name);
        self.tables.cancel_repair(name);
        self.ways_back.cancel(name);
        if self.reads.cancel(name) {
            self.tables.cut_short(name, here);
        }
    }

    /// Sets aside the table that an error is about. Returns false if the pipeline can't go on without it.
    pub fn set_aside(
        &mut self,
        error: &Error,
        context: &Context,
        catalog: &Catalog,
        resume: &Resume,
    ) -> bool {
        let Some(name) = error.table().filter(|_| context.settings.on_table_error == OnTableError::SetAside)
        else {
            return false;
        };
        let is_unseen = !catalog.tables.contains_key(name) && !self.emitter.layouts.contains_key(name);
        // That is the error of a topic that can't be cleared.
        if error.code() != Code::TopicConflict {
            self.postpone_clearing(name);
        }
        self.tables.fail(name, error, is_unseen);
        self.cascades.drop_index(name);
        self.cancel(name, Here::at(resume));
        true
    }

    /// Whether consumers still lack rows that the pipeline will send by itself.
    pub fn has_tables_to_send(&self) -> bool {
        self.tables.unread().next().is_some()
            || !self.repairs.requests.is_empty()
            || self.tables.aside().values().any(|aside| !aside.ways_back.is_empty())
    }

    /// Whether changes to one of these tables have yet to be sent. DDL must not overtake them, since they have the
    /// definition before it. With `is_truncate`, it need wait only for a message that says so.
    pub fn has_waiting_changes(
        &self,
        is_named: &dyn Fn(&TableName) -> bool,
        is_truncate: bool,
        catalog: &Catalog,
    ) -> bool {
        self.tables.aside().iter().filter(|(name, _)| is_named(name)).any(|(name, aside)| {
            match aside.ways_back.first() {
                _ if catalog.table(name).is_none() => false,
                Some(WayBack::Repair { missed, .. }) => {
                    missed.is_some() && !is_truncate && !self.ways_back.is_idle(name)
                }
                Some(WayBack::Snapshot { .. }) => true,
                Some(WayBack::Replay { .. }) => self.ways_back.is_replaying(name),
                _ => false,
            }
        })
    }
}

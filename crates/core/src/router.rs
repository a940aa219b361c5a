//! Decides what becomes of each decoded change, by its table's state, and keeps that state in step with the reads and
//! repairs that run beside the stream.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use tailrace_binlog::catalog::Catalog;
use tailrace_format::Place;
use tailrace_model::{Change, Code, Error, Key, Origin, Result, Table, TableName, WarningKind};
use tailrace_state::{Layout, Progress, Resume, Snapshot, WayBack};

use crate::cascade::{Cascaded, Cascades, Standing};
use crate::context::Context;
use crate::emit::{Emitter, TableOutput};
use crate::jobs::Workers;
use crate::reads::{Downstream, Reads, Served};
use crate::repair::{Parts, Repairs, Step, WaysBack, start_over};
use crate::schemas::{Lookup, Schemas};
use crate::settings::Startup;
use crate::source::{Source, TableRead};
use crate::tables::{
    Here, ReadMode, RowNamer, TableEvent, TableState, Tables, in_place_of_snapshot, until_caught_up,
    until_cleared,
};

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

    fn awaits_changes(&self, name: &TableName) -> bool {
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
                    let read = TableRead { table: table.clone(), descending: read.descending.clone() };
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

    /// Sends a change on its way. One that `is_cascaded` is not in the binlog.
    #[inline]
    pub fn route(
        &mut self,
        way: &Way,
        output: &TableOutput,
        change: Change<'_>,
        origin: &Origin<'_>,
        is_cascaded: bool,
        source: &mut dyn Source,
    ) -> Result<Routed> {
        let table = &output.table;
        match way {
            Way::Publish => {}
            Way::PastChunks | Way::Early(..) => self.collect(table, change, source)?,
            Way::BehindRows => {
                self.reads.defer(change, origin, &mut self.tables)?;
                // A repair only counts what waits, so its consumers need not wait too.
                if !self.repairs.is_repairing(&table.name) {
                    return Ok(Routed::Nothing);
                }
            }
            Way::BehindReplay => {
                return self.ways_back.defer(table, change, origin, is_cascaded).map(|()| Routed::Nothing);
            }
        }
        if output.plan.skips(&change) {
            return Ok(Routed::Nothing);
        }
        let Way::Early(done, namer) = way else { return Ok(Routed::Change) };
        let unread = change
            .images()
            .map(|row| row.filter(|row| done.is_empty() || !done.contains(&Key::of(*row, &table.key()))));
        Ok(if self.tables.note_early(&table.name, namer, unread) {
            Routed::ReadAndChange
        } else {
            Routed::Change
        })
    }

    /// Shows a change to the table's chunks in flight.
    pub fn collect(&mut self, table: &Table, change: Change<'_>, source: &mut dyn Source) -> Result<()> {
        if self.reads.is_collecting(&table.name) { self.reads.collect(table, change, source) } else { Ok(()) }
    }

    /// Returns how many records the change counts as in its transaction.
    #[inline]
    pub fn publish(
        &mut self,
        output: &Rc<TableOutput>,
        change: Change<'_>,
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

    /// Whether consumers may have rows under a name.
    fn has_messages(&self, name: &TableName, source: &dyn Source) -> bool {
        let is_taken_over = matches!(source.context().settings.startup, Startup::Handover(_));
        let is_unread = self.tables.state(name) == TableState::Reading(ReadMode::First)
            && self.tables.read(name).is_some_and(Snapshot::has_sent_nothing);
        (is_taken_over || self.emitter.layouts.contains_key(name)) && !is_unread
    }

    /// Takes what has happened to tables, and what cascades have missed.
    pub fn apply_events(
        &mut self,
        schemas: &mut Schemas<'_>,
        here: Here<'_>,
        source: &mut dyn Source,
    ) -> Result<()> {
        if !schemas.events.is_empty() {
            self.follow_foreign_keys(schemas);
        }
        for (name, event) in std::mem::take(&mut schemas.events) {
            self.apply_event(&name, &event, schemas, here, source).map_err(|error| error.of_table(&name))?;
            schemas.changed.push(name);
        }
        while let Some(name) = self.cascades.missed.pop_first() {
            self.take_missed_cascade(&name, schemas, here, source).map_err(|error| error.of_table(&name))?;
        }
        while let Some(name) = self.tables.overflowing() {
            let why = "more of its rows have changed during its snapshot than can be remembered";
            // Another first snapshot would end the same way.
            if source.context().can_read_back() {
                self.lose_place(&name, why, here, source)
            } else {
                self.read_twice(&name, why, here, source)
            }
        }
        for name in self.tables.forgotten.drain(..) {
            self.emitter.layouts.remove(&name);
        }
        Ok(())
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

    fn apply_event(
        &mut self,
        name: &TableName,
        event: &TableEvent,
        schemas: &mut Schemas<'_>,
        here: Here<'_>,
        source: &mut dyn Source,
    ) -> Result<()> {
        let context = source.context().clone();
        let table = schemas.catalog.table(name).cloned();
        match (event, &table) {
            (TableEvent::Requested, _) => {}
            (TableEvent::Redefined(_), _) => self.cascades.redefine(name, table.as_ref()),
            (TableEvent::Truncated, Some(table)) if self.cascades.has_index(name) => {
                self.cascades.start_empty(table, false, &mut *self.workers)?
            }
            (TableEvent::Created, Some(table))
                if self.cascades.is_child(name) && schemas.has_foreign_keys_now(table, source)? =>
            {
                self.cascades.start_empty(table, false, &mut *self.workers)?
            }
            _ => self.cascades.drop_index(name),
        }
        if self.cascades.is_child(name) {
            self.cascades.unread.insert(name.clone());
        }
        if !context.captures(name) {
            self.cancel(name, here);
            return Ok(());
        }
        self.emitter.idle_rules.strike([name]);
        if let TableEvent::Requested = event
            && (self.resume_clearing(name, &context) || self.reads_after(name))
        {
            return Ok(());
        }
        self.carry_clearing(name, event, source);
        let has_messages = self.has_messages(name, source);
        let why = if has_messages && context.publishes_unlogged(name) {
            event.difference(table.as_deref(), &context.settings.format)
        } else {
            None
        };
        let is_emptied = matches!(event, TableEvent::Truncated | TableEvent::Created);
        if let TableEvent::Truncated = event
            && context.settings.format.truncates
            && self.is_followed(name)
        {
            self.cancel(name, here);
            self.tables.take_back(name);
            self.emitter.truncate(name, table.as_ref(), here.origin.unwrap_or(&Origin::default()), source)?;
        }
        if self.awaits_changes(name) && !matches!(event, TableEvent::Gone) {
            return self.go_on_repairing(
                name,
                why.as_deref(),
                matches!(event, TableEvent::Truncated),
                schemas,
                here,
                source,
            );
        }
        self.cancel(name, here);
        if let Some(why) = why {
            self.tables.unmark_gone(name);
            return self.repair(name, &why, is_emptied, schemas, here, source);
        }
        self.tables.apply(name, event, has_messages, here.resume);
        if let TableEvent::Redefined(old) = event
            && !self.tables.can_go_on(name, old.as_deref(), table.as_deref())
        {
            self.lose_place(name, "its key changed during its snapshot", here, source);
        }
        Ok(())
    }

    /// A topic that is partly cleared can't be compared. So if its table goes, the next of that name takes the clearing over.
    fn carry_clearing(&mut self, name: &TableName, event: &TableEvent, source: &dyn Source) {
        let Some(layout) = self.emitter.layouts.get(name).cloned() else { return };
        match event {
            TableEvent::Gone => self.postpone_clearing(name),
            TableEvent::Created | TableEvent::Discovered | TableEvent::Renamed { .. }
                if layout.ways_back.is_some() =>
            {
                if layout.awaits_clearing() {
                    self.tables.put_aside(name, until_cleared(source.context()));
                }
                self.emitter.layouts.set(name, Some(Layout { ways_back: None, ..layout }));
            }
            _ => {}
        }
    }

    /// Leaves the clearing of a table's topic, if that is under way, to whatever brings the table back.
    fn postpone_clearing(&mut self, name: &TableName) {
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

    /// Takes a request to read a table again, if that must wait for what is under way.
    fn reads_after(&mut self, name: &TableName) -> bool {
        if let Some(WayBack::Repair { then_read, .. }) = self.tables.way_back_mut(name) {
            *then_read = true;
        } else if self.reads.whole_table() == Some(name)
            && !self.repairs.is_repairing(name)
            && let Some(read) = self.tables.read_mut(name)
        {
            read.then_repeat = true;
        } else {
            return self.awaits_changes(name);
        }
        true
    }

    /// Sets a table aside until consumers have what has changed with no row events. `why` is a clause about it.
    fn repair(
        &mut self,
        name: &TableName,
        why: &str,
        is_emptied: bool,
        schemas: &mut Schemas<'_>,
        here: Here<'_>,
        source: &mut dyn Source,
    ) -> Result<()> {
        let context = source.context().clone();
        if self.awaits_changes(name) {
            return self.go_on_repairing(name, Some(why), false, schemas, here, source);
        }
        // Any other way back finds the difference too.
        if self.tables.is_aside(name) {
            return Ok(());
        }
        if !context.can_read_back() {
            let is_first = self.start_over(name, why, schemas, here, source)?;
            self.tables.set_snapshot(
                name,
                (!is_emptied).then(|| Snapshot { repeat: !is_first, ..Snapshot::default() }),
            );
            return Ok(());
        }
        tracing::info!("repairing `{name}`: {why}");
        let snapshot = self.tables.read(name);
        let is_first = snapshot.is_some_and(|snapshot| !snapshot.repeat);
        let then_read = snapshot.is_some_and(|snapshot| snapshot.repeat || snapshot.then_repeat);
        let missed = here.missed(name);
        self.ways_back.defer_from(name, &missed, &context);
        self.tables.put_aside(
            name,
            until_caught_up(
                &context,
                why,
                vec![WayBack::Repair { missed: Some(missed), is_first, then_read }],
            ),
        );
        Ok(())
    }

    fn start_over(
        &mut self,
        name: &TableName,
        why: &str,
        schemas: &mut Schemas<'_>,
        here: Here<'_>,
        source: &mut dyn Source,
    ) -> Result<bool> {
        let origin = Origin::read(&here.resume.position, source.context().unix_micros());
        let Self { tables, emitter, workers, .. } = self;
        let mut parts = Parts {
            schemas,
            tables,
            emitter,
            source,
            workers: &mut **workers,
            resume: here.resume,
            is_committed: false,
        };
        start_over(
            name,
            [why, "its messages cannot be read back"],
            here.origin.unwrap_or(&origin),
            &mut parts,
        )
    }

    /// Takes an event of a table whose changes wait, or flow through a repair. With `why`, rows have changed unseen.
    fn go_on_repairing(
        &mut self,
        name: &TableName,
        why: Option<&str>,
        is_truncate: bool,
        schemas: &mut Schemas<'_>,
        here: Here<'_>,
        source: &mut dyn Source,
    ) -> Result<()> {
        let context = source.context().clone();
        self.reads.cancel(name);
        if !self.repairs.fits(name, schemas.catalog.table(name)) {
            self.repairs.cancel(name);
            self.tables.cancel_repair(name);
        }
        if self.repairs.has_folded(name) {
            if why.is_some() {
                self.repairs.read(name, &mut self.tables);
            }
            return Ok(());
        }
        let mut is_caught_up = self.ways_back.is_idle(name)
            || self.tables.way_back(name).is_some_and(|way| way.missed().is_none());
        if let (Some(WayBack::Snapshot { .. }), Some(why)) = (self.tables.way_back(name), why) {
            is_caught_up = self.start_over(name, why, schemas, here, source)?;
        }
        if is_caught_up {
            let now = here.missed(name);
            self.ways_back.defer_from(name, &now, &context);
            match self.tables.way_back_mut(name) {
                Some(WayBack::Repair { missed, .. }) => *missed = Some(now),
                Some(WayBack::Snapshot { missed }) => *missed = now,
                _ => {}
            }
        } else {
            if !is_truncate {
                self.ways_back.cancel(name);
            }
            if let Some(WayBack::Repair { missed: Some(missed), .. }) = self.tables.way_back_mut(name) {
                missed.has_gaps |= why.is_some();
            }
        }
        // Only a repair finds such changes.
        if why.is_some()
            && let Some(ways) = self.tables.ways_back_mut(name)
            && let [WayBack::Repair { .. }, ..] = ways[..]
        {
            ways.truncate(1);
        }
        Ok(())
    }

    fn take_missed_cascade(
        &mut self,
        name: &TableName,
        schemas: &mut Schemas<'_>,
        here: Here<'_>,
        source: &mut dyn Source,
    ) -> Result<()> {
        let context = source.context().clone();
        tracing::debug!("the index of `{name}` has missed a cascade");
        let is_read = self.tables.has_snapshot(name);
        if !context.captures(name) || !context.publishes_unlogged(name) {
            self.cascades.unread.insert(name.clone());
            return Ok(());
        }
        let is_in_flight = self.reads.is_collecting(name) || self.reads.whole_table() == Some(name);
        match self.tables.way_back(name) {
            Some(WayBack::Repair { .. } | WayBack::Compare { .. }) => self.repairs.mark_stale(name),
            None if self.tables.is_aside(name) => self.repairs.mark_stale(name),
            // A snapshot that has sent nothing will find the result.
            None if is_read && !self.has_messages(name, source) && !is_in_flight => {
                self.cascades.drop_index(name)
            }
            None if !is_read && !self.has_messages(name, source) && !context.settings.snapshot.new_tables => {
            }
            _ => {
                if !self.awaits_changes(name) {
                    self.cancel(name, here);
                }
                self.repair(name, "a foreign key may have changed its rows", false, schemas, here, source)?;
            }
        }
        Ok(())
    }

    /// Takes the news that a table's snapshot no longer knows which rows it has yet to send.
    pub fn lose_place(&mut self, name: &TableName, why: &str, here: Here<'_>, source: &mut dyn Source) {
        let context = source.context();
        self.cancel(name, here);
        let Some(snapshot) = self.tables.read(name) else { return };
        if snapshot.repeat || !context.can_read_back() && !context.can_start_over(name) {
            return self.read_twice(name, why, here, source);
        }
        tracing::info!("`{name}` is compared with its topic from here on: {why}");
        let missed = here.missed(name);
        self.ways_back.defer_from(name, &missed, context);
        self.tables.put_aside(
            name,
            until_caught_up(context, why, in_place_of_snapshot(missed, snapshot.then_repeat)),
        );
    }

    fn read_twice(&mut self, name: &TableName, why: &str, here: Here<'_>, source: &dyn Source) {
        self.cancel(name, here);
        source.context().warn_of(
            WarningKind::RepeatedRead,
            name,
            format!("{why}, which starts over; consumers get some rows twice"),
        );
        self.tables.set_snapshot(name, Some(Snapshot::repeated()));
    }

    fn cancel(&mut self, name: &TableName, here: Here<'_>) {
        self.repairs.cancel(name);
        self.tables.cancel_repair(name);
        self.ways_back.cancel(name);
        if self.reads.cancel(name) {
            self.tables.cut_short(name, here);
        }
    }

    pub fn set_aside(&mut self, name: &TableName, error: &Error, catalog: &Catalog, resume: &Resume) {
        let is_unseen = !catalog.tables.contains_key(name) && !self.emitter.layouts.contains_key(name);
        // That is the error of a topic that can't be cleared.
        if error.code() != Code::TopicConflict {
            self.postpone_clearing(name);
        }
        self.tables.fail(name, error, is_unseen);
        self.cascades.drop_index(name);
        self.cancel(name, Here::at(resume));
    }

    /// Whether consumers still lack rows that the pipeline will send by itself.
    pub fn has_tables_to_send(&self) -> bool {
        self.tables.unread().next().is_some()
            || self.repairs.has_requests()
            || self.tables.aside().values().any(|aside| !aside.ways_back.is_empty())
    }

    /// Does the next piece of work for repairs and for tables that are on their way back.
    pub fn catch_up(
        &mut self,
        schemas: &mut Schemas<'_>,
        resume: &Resume,
        is_committed: bool,
        source: &mut dyn Source,
    ) -> Result<Step> {
        let Self { tables, emitter, workers, repairs, ways_back, .. } = self;
        let messages = emitter.outbox.total;
        let mut parts =
            Parts { schemas, tables, emitter, source, workers: &mut **workers, resume, is_committed };
        let first = ways_back.step(repairs, &mut parts)?;
        parts.is_committed &= parts.emitter.outbox.total == messages;
        let second = repairs.step(&mut parts)?;
        self.apply_events(schemas, Here::at(resume), source)?;
        self.read_indexes(&schemas.catalog, source)?;
        Ok(if first == Step::NeedsCommit { first } else { second })
    }

    /// Has the children read whose index is lacking, so that their next cascade needs no repair.
    fn read_indexes(&mut self, catalog: &Catalog, source: &mut dyn Source) -> Result<()> {
        let is_free = |name: &TableName| {
            self.tables.state(name) == TableState::Streaming && !self.repairs.is_repairing(name)
        };
        for name in Vec::from_iter(self.cascades.unread.extract_if(.., is_free)) {
            let can_have_index = self.cascades.is_child(&name)
                && catalog.table(&name).is_some_and(|table| table.is_chunkable());
            if can_have_index && !self.cascades.is_exact(&name) && source.denial(&name)?.is_none() {
                tracing::info!("reading `{name}` for the index of its foreign keys");
                self.tables.begin_repair(&name);
            }
        }
        self.cascades.collect_garbage()
    }

    /// Sends a slice of the rows and changes of a table with no key, if DDL is about to change it. Returns false once there
    /// are none.
    pub fn hurry_whole(
        &mut self,
        is_named: &dyn Fn(&TableName) -> bool,
        resume: &Resume,
        source: &mut dyn Source,
    ) -> Result<bool> {
        let Self { tables, reads, emitter, repairs, cascades, .. } = self;
        if !reads.whole_table().is_some_and(is_named) {
            return Ok(false);
        }
        reads
            .hurry_whole(&mut Downstream { tables, repairs, cascades, emitter, source, resume })
            .map(|_| true)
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

    /// Publishes the next chunk, if its place has come. Returns whether there was one.
    pub fn serve_chunk(
        &mut self,
        schemas: &mut Schemas<'_>,
        resume: &Resume,
        source: &mut dyn Source,
    ) -> Result<bool> {
        let Self { tables, reads, emitter, workers, repairs, cascades, .. } = self;
        let served = reads.serve_chunk(
            &mut Downstream { tables, repairs, cascades, emitter, source, resume },
            &mut **workers,
        )?;
        self.take_served(served, schemas, resume, source)
    }

    /// The same for a slice of a table with no key.
    pub fn serve_whole(
        &mut self,
        schemas: &mut Schemas<'_>,
        resume: &Resume,
        source: &mut dyn Source,
    ) -> Result<bool> {
        let Self { tables, reads, emitter, repairs, cascades, .. } = self;
        let served =
            reads.serve_whole(&mut Downstream { tables, repairs, cascades, emitter, source, resume })?;
        self.take_served(served, schemas, resume, source)
    }

    fn take_served(
        &mut self,
        served: Served,
        schemas: &mut Schemas<'_>,
        resume: &Resume,
        source: &mut dyn Source,
    ) -> Result<bool> {
        match served {
            Served::Nothing => return Ok(false),
            Served::Rows => {}
            Served::Failure(table, error) => {
                self.explain(&table, error, schemas, resume, source)
                    .map_err(|error| error.of_table(&table.name))?;
            }
        }
        self.apply_events(schemas, Here::at(resume), source)?;
        Ok(true)
    }

    /// Finds out why a read has failed, and fails too unless that can be put right.
    fn explain(
        &mut self,
        read: &Table,
        error: Error,
        schemas: &mut Schemas<'_>,
        resume: &Resume,
        source: &mut dyn Source,
    ) -> Result<()> {
        let name = &read.name;
        // Without an index, what the table passes on gets repairs.
        if !source.context().captures(name) {
            self.cascades.drop_index(name);
            self.tables.cancel_repair(name);
            return Ok(());
        }
        if error.code() == Code::MysqlGrant {
            return Err(error);
        }
        let error = error.at(format_args!("reading `{name}`"));
        if error.code() == Code::MysqlLock {
            tracing::warn!(code = error.code().as_str(), "{}; the other tables go first", error.summary());
            source.context().observer.fail(&error);
            self.reads.rest(name);
            return Ok(());
        }
        match schemas.look_up(name, &resume.position, source)? {
            Lookup::ChangedAt(later) => self.reads.not_before = later,
            Lookup::Found(table) if table.columns == read.columns => return Err(error),
            Lookup::Found(table) => drop(schemas.recover(table, "it was changed with the binlog turned off")),
            Lookup::Missing => schemas.lose(name, source)?,
        }
        Ok(())
    }

    /// Starts as many reads as the limits allow.
    pub fn start_reads(
        &mut self,
        schemas: &mut Schemas<'_>,
        resume: &Resume,
        source: &mut dyn Source,
    ) -> Result<()> {
        loop {
            let is_whole = |name: &TableName| {
                self.repairs.counts_rows(name)
                    || !schemas.catalog.table(name).is_some_and(|table| table.is_chunkable())
            };
            let Some(name) = self.reads.next_table(&self.tables, is_whole, resume, &mut *self.workers)?
            else {
                return Ok(());
            };
            let mut lookup =
                schemas.for_read(&name, &resume.position, source).map_err(|error| error.of_table(&name))?;
            if let Lookup::Found(table) = &lookup
                && self.cascades.is_child(&name)
                && !self.cascades.has_index(&name)
            {
                lookup = schemas.confirm_foreign_keys(table, &resume.position, source)?;
                self.follow_foreign_keys(schemas);
            }
            self.apply_events(schemas, Here::at(resume), source)?;
            match lookup {
                Lookup::Found(table) if !self.begin_read(&table, resume, source)? => return Ok(()),
                Lookup::ChangedAt(later) => self.reads.not_before = later,
                Lookup::Found(_) | Lookup::Missing => {}
            }
        }
    }

    /// Returns false if it must wait for the chunks in flight.
    fn begin_read(&mut self, table: &Arc<Table>, resume: &Resume, source: &mut dyn Source) -> Result<bool> {
        let name = &table.name;
        let is_whole = self.repairs.counts_rows(name) || !table.is_chunkable();
        if !self.reads.begin(table.clone(), is_whole, &self.tables, resume, source, &mut *self.workers)? {
            return Ok(false);
        }
        let Some(read) = self.tables.read(name).filter(|read| read.progress == Progress::Unread) else {
            return Ok(true);
        };
        tracing::debug!("reading `{name}` from its first row");
        self.repairs.begin_read(name);
        if is_whole {
            self.cascades.drop_index(name);
            return Ok(true);
        }
        if read.is_new() {
            self.cascades.start_empty(table, true, &mut *self.workers)?;
        }
        self.cascades.begin_read(table, self.repairs.is_repairing(name), &mut *self.workers).map(|()| true)
    }
}

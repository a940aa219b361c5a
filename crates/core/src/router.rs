//! Decides what becomes of each decoded change, by its table's state, and keeps that state in step with the reads and
//! repairs that run beside the stream.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use tailrace_binlog::catalog::Catalog;
use tailrace_format::Place;
use tailrace_model::{Change, Code, Error, Key, Origin, Result, Table, TableName};
use tailrace_state::Resume;

use crate::emit::{Emitter, TableOutput};
use crate::jobs::Workers;
use crate::reads::{Downstream, Reads, RowPolicy, Served};
use crate::repair::{Parts, Repairs, Step, WaysBack};
use crate::schemas::{Lookup, Schemas};
use crate::source::{Source, TableRead};
use crate::tables::{ReadMode, TableEvent, TableState, Tables};

/// The way that all rows of one event take.
pub(crate) enum Way {
    Publish,
    /// They pass the chunks in flight. With the keys that consumers have, if that is a first snapshot.
    PastChunks(Option<HashSet<Key>>),
    BehindRows,
    /// With the table's index in the replay.
    BehindReplay(usize),
}

pub(crate) struct Router {
    pub tables: Tables,
    pub reads: Reads,
    pub repairs: Repairs,
    pub ways_back: WaysBack,
    pub emitter: Emitter,
    pub workers: Box<dyn Workers>,
}

impl Router {
    fn policy(&self, name: &TableName, catalog: &Catalog) -> RowPolicy {
        match self.tables.state(name) {
            TableState::Streaming => RowPolicy::Publish,
            TableState::Reading(mode) => self.reads.policy(name, mode, &self.tables, catalog),
            TableState::SetAside if self.repairs.has_folded(name) => RowPolicy::Publish,
            TableState::SetAside if self.ways_back.replay_index(name).is_some() => RowPolicy::Defer,
            TableState::SetAside => RowPolicy::Ignore,
        }
    }

    /// Whether a table's changes need not even be decoded.
    pub fn ignores(&self, name: &TableName, catalog: &Catalog) -> bool {
        self.policy(name, catalog) == RowPolicy::Ignore
    }

    /// Whether a table is set aside, and whatever brings it back will find what happens to it now.
    pub fn ignores_for_now(&self, name: &TableName) -> bool {
        self.tables.is_aside(name)
            && !self.repairs.has_folded(name)
            && self.ways_back.replay_index(name).is_none()
    }

    /// The way for an event's rows, or `None` if they are ignored. `keys` gives the keys of all its row images: judging
    /// them together costs at most one query for hundreds of rows.
    pub fn way(
        &self,
        table: &Arc<Table>,
        catalog: &Catalog,
        keys: impl FnOnce() -> Result<Vec<Key>>,
        source: &mut dyn Source,
    ) -> Result<Option<Way>> {
        let name = &table.name;
        Ok(Some(match self.policy(name, catalog) {
            RowPolicy::Ignore => return Ok(None),
            RowPolicy::Publish => Way::Publish,
            RowPolicy::Defer => self.ways_back.replay_index(name).map_or(Way::BehindRows, Way::BehindReplay),
            RowPolicy::Route if self.tables.state(name) != TableState::Reading(ReadMode::First) => {
                Way::PastChunks(None)
            }
            RowPolicy::Route => {
                let mut done = HashSet::new();
                if let Some((through, read)) = self.tables.read_through(name).zip(self.tables.read(name)) {
                    let keys = keys()?;
                    let read = TableRead { table: table.clone(), descending: read.descending.clone() };
                    let orders = source.compare_keys(&read, &Vec::from_iter(&keys), through)?;
                    done.extend(
                        keys.into_iter().zip(orders).filter(|(_, order)| order.is_le()).map(|(key, _)| key),
                    );
                }
                Way::PastChunks(Some(done))
            }
        }))
    }

    /// Sends a change on its way, and returns the part of it that is to be published now.
    #[inline]
    pub fn route<'r>(
        &mut self,
        way: &Way,
        table: &Table,
        change: Change<'r>,
        origin: &Origin<'_>,
        source: &mut dyn Source,
    ) -> Result<Option<Change<'r>>> {
        match way {
            Way::Publish => Ok(Some(change)),
            Way::PastChunks(done) => self.reads.route(table, change, done.as_ref(), source),
            Way::BehindRows => {
                self.reads.defer(change, origin, &mut self.tables)?;
                // A repair only counts what waits, so its consumers need not wait too.
                Ok(self.repairs.is_repairing(&table.name).then_some(change))
            }
            Way::BehindReplay(at) => self.ways_back.defer(*at, change, origin).map(|()| None),
        }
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

    /// Takes what has happened to tables. Whatever was under way for one of them begins again.
    pub fn apply_events(&mut self, schemas: &mut Schemas<'_>, resume: &Resume) {
        for (name, event) in std::mem::take(&mut schemas.events) {
            self.emitter.idle_rules.strike([&name]);
            // A read of a whole table can't begin again without repeating its rows.
            if let TableEvent::Requested = event
                && self.reads.whole_table() == Some(&name)
                && !self.repairs.is_repairing(&name)
                && let Some(read) = self.tables.read_mut(&name)
            {
                read.then_repeat = true;
                continue;
            }
            self.cancel(&name);
            self.tables.apply(&name, &event, &schemas.catalog, resume);
            schemas.changed.push(name);
        }
        for name in self.tables.forgotten.drain(..) {
            self.emitter.layouts.remove(&name);
        }
    }

    fn cancel(&mut self, name: &TableName) {
        self.repairs.cancel(name);
        self.tables.cancel_repair(name);
        self.ways_back.cancel(name);
        if self.reads.cancel(name) {
            self.tables.cut_short(name);
        }
    }

    pub fn set_aside(&mut self, name: &TableName, error: &Error, catalog: &Catalog) {
        let is_unseen = !catalog.tables.contains_key(name) && !self.emitter.layouts.contains_key(name);
        self.tables.fail(name, error, is_unseen);
        self.cancel(name);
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
        let messages = emitter.outbox.messages;
        let mut parts =
            Parts { schemas, tables, emitter, source, workers: &mut **workers, resume, is_committed };
        let first = ways_back.step(&mut parts)?;
        parts.is_committed &= parts.emitter.outbox.messages == messages;
        let second = repairs.step(&mut parts)?;
        self.apply_events(schemas, resume);
        Ok(if first == Step::NeedsCommit { first } else { second })
    }

    /// Sends a slice of the rows and changes that wait for tables which DDL is about to change. Returns false once
    /// there are none.
    pub fn hurry(
        &mut self,
        is_named: &dyn Fn(&TableName) -> bool,
        schemas: &mut Schemas<'_>,
        resume: &Resume,
        source: &mut dyn Source,
    ) -> Result<bool> {
        let Self { tables, reads, emitter, workers, repairs, ways_back } = self;
        if reads.whole_table().is_some_and(is_named) {
            return reads
                .hurry_whole(&mut Downstream { tables, repairs, emitter, source, resume })
                .map(|_| true);
        }
        ways_back.hurry(
            is_named,
            &mut Parts {
                schemas,
                tables,
                emitter,
                source,
                workers: &mut **workers,
                resume,
                is_committed: false,
            },
        )
    }

    /// Publishes the next chunk, if its place has come. Returns whether there was one.
    pub fn serve_chunk(
        &mut self,
        schemas: &mut Schemas<'_>,
        resume: &Resume,
        source: &mut dyn Source,
    ) -> Result<bool> {
        let Self { tables, reads, emitter, workers, repairs, .. } = self;
        let served = reads
            .serve_chunk(&mut Downstream { tables, repairs, emitter, source, resume }, &mut **workers)?;
        self.take_served(served, schemas, resume, source)
    }

    /// The same for a slice of a table with no key.
    pub fn serve_whole(
        &mut self,
        schemas: &mut Schemas<'_>,
        resume: &Resume,
        source: &mut dyn Source,
    ) -> Result<bool> {
        let Self { tables, reads, emitter, repairs, .. } = self;
        let served = reads.serve_whole(&mut Downstream { tables, repairs, emitter, source, resume })?;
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
                self.apply_events(schemas, resume);
            }
        }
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
            let lookup =
                schemas.for_read(&name, &resume.position, source).map_err(|error| error.of_table(&name))?;
            self.apply_events(schemas, resume);
            match lookup {
                Lookup::Found(table) => {
                    let is_whole = self.repairs.counts_rows(&name) || !table.is_chunkable();
                    if !self.reads.begin(table, is_whole, &self.tables, resume, source, &mut *self.workers)? {
                        return Ok(());
                    }
                }
                Lookup::ChangedAt(later) => self.reads.not_before = later,
                Lookup::Missing => {}
            }
        }
    }
}

//! Drives the reads and repairs that run beside the stream.

use std::sync::Arc;

use tailrace_model::{Code, Error, Result, Table, TableName, WarningKind};
use tailrace_state::{Progress, Resume};

use crate::jobs::Workers;
use crate::reads::{Downstream, Reads, Served};
use crate::repair::{Parts, Step};
use crate::router::Router;
use crate::schemas::{Lookup, Schemas};
use crate::source::Source;
use crate::table_events::TableEvents;
use crate::tables::{Here, TableState};

/// Does a piece of that work, between two transactions.
pub(crate) struct SideWork<'a, 's> {
    pub router: &'a mut Router,
    pub schemas: &'a mut Schemas<'s>,
    pub resume: &'a Resume,
    pub source: &'a mut dyn Source,
}

impl SideWork<'_, '_> {
    fn apply_events(&mut self) -> Result<()> {
        let here = Here::at(self.resume);
        TableEvents { router: self.router, schemas: self.schemas, here, source: self.source }.apply()
    }

    /// Does the next piece of work for repairs and for tables that are on their way back.
    pub fn catch_up(&mut self, is_committed: bool) -> Result<Step> {
        let Router { tables, emitter, workers, repairs, ways_back, .. } = &mut *self.router;
        let messages = emitter.batcher.total;
        let mut parts = Parts {
            schemas: self.schemas,
            tables,
            emitter,
            source: self.source,
            workers: &mut **workers,
            resume: self.resume,
            is_committed,
        };
        let first = ways_back.step(repairs, &mut parts)?;
        parts.is_committed &= parts.emitter.batcher.total == messages;
        let second = repairs.step(&mut parts)?;
        self.apply_events()?;
        self.read_indexes()?;
        Ok(if first == Step::NeedsCommit { first } else { second })
    }

    /// Has the children read whose index is lacking, so that their next cascade needs no repair.
    fn read_indexes(&mut self) -> Result<()> {
        let is_free = |name: &TableName| {
            self.router.tables.state(name) == TableState::Streaming && !self.router.repairs.is_repairing(name)
        };
        for name in Vec::from_iter(self.router.cascades.unread.extract_if(.., is_free)) {
            let can_have_index = self.router.cascades.is_child(&name)
                && self.schemas.catalog.table(&name).is_some_and(|table| table.is_chunkable());
            if can_have_index && !self.router.cascades.is_exact(&name) && self.source.denial(&name)?.is_none()
            {
                tracing::info!("reading `{name}` for the index of its foreign keys");
                self.router.tables.begin_repair(&name);
            }
        }
        self.router.cascades.collect_garbage()
    }

    /// Sends a slice of the rows and changes of a table with no key, if DDL is about to change it. Returns false once there
    /// are none.
    pub fn hurry_whole(&mut self, is_named: &dyn Fn(&TableName) -> bool) -> Result<bool> {
        if !self.router.reads.whole_table().is_some_and(is_named) {
            return Ok(false);
        }
        self.serve(|reads, downstream, _| reads.hurry_whole(downstream)).map(|_| true)
    }

    /// Publishes the next chunk, if its place has come. Returns whether there was one.
    pub fn serve_chunk(&mut self) -> Result<bool> {
        let served = self.serve(Reads::serve_chunk)?;
        self.take_served(served)
    }

    /// The same for a slice of a table with no key.
    pub fn serve_whole(&mut self) -> Result<bool> {
        let served = self.serve(|reads, downstream, _| reads.serve_whole(downstream))?;
        self.take_served(served)
    }

    /// Lends the reads the parts that their rows go to.
    fn serve<T>(&mut self, step: impl FnOnce(&mut Reads, &mut Downstream<'_>, &mut dyn Workers) -> T) -> T {
        let Router { tables, reads, emitter, workers, repairs, cascades, .. } = &mut *self.router;
        let mut downstream =
            Downstream { tables, repairs, cascades, emitter, source: self.source, resume: self.resume };
        step(reads, &mut downstream, &mut **workers)
    }

    fn take_served(&mut self, served: Served) -> Result<bool> {
        match served {
            Served::Nothing => return Ok(false),
            Served::Rows => {}
            Served::Failure(table, error) => {
                self.explain(&table, error).map_err(|error| error.of_table(&table.name))?;
            }
        }
        self.apply_events()?;
        Ok(true)
    }

    /// Finds out why a read has failed, and fails too unless that can be put right.
    fn explain(&mut self, read: &Table, error: Error) -> Result<()> {
        let name = &read.name;
        // Without an index, what the table passes on gets repairs.
        if !self.source.context().captures(name) {
            self.router.cascades.drop_index(name);
            self.router.tables.cancel_repair(name);
            return Ok(());
        }
        if error.code() == Code::MysqlGrant {
            return Err(error);
        }
        let error = error.at(format_args!("reading `{name}`"));
        if matches!(error.code(), Code::MysqlLock | Code::MysqlReplica) {
            tracing::warn!(code = error.code().as_str(), "{}; the other tables go first", error.summary());
            self.source.context().observer.fail(&error);
            self.router.reads.rest(name);
            return Ok(());
        }
        match self.schemas.look_up(name, &self.resume.position, self.source)? {
            Lookup::ChangedAt(later) => self.router.reads.not_before = later,
            Lookup::Found(table) if table.columns == read.columns => {
                if error.code() != Code::MysqlQuery || !self.router.tables.is_backfilled(name) {
                    return Err(error);
                }
                error.log();
                let text = "the server has refused its backfill's condition, so not all of those rows were sent; see \
                            the log, and ask again";
                self.source.context().warn_of(WarningKind::BackfillDropped, name, text);
                self.router.reads.cancel(name);
                self.router.tables.set_snapshot(name, None);
            }
            Lookup::Found(table) => {
                drop(self.schemas.recover(table, "it was changed with the binlog turned off"))
            }
            Lookup::Missing => self.schemas.lose(name, self.source)?,
        }
        Ok(())
    }

    /// Starts as many reads as the limits allow.
    pub fn start_reads(&mut self) -> Result<()> {
        loop {
            let is_whole = |name: &TableName| {
                self.router.repairs.counts_rows(name)
                    || !self.schemas.catalog.table(name).is_some_and(|table| table.is_chunkable())
            };
            let Some(name) = self.router.reads.next_table(
                &self.router.tables,
                is_whole,
                self.resume,
                &mut *self.router.workers,
            )?
            else {
                return Ok(());
            };
            let mut lookup = self
                .schemas
                .for_read(&name, &self.resume.position, self.source)
                .map_err(|error| error.of_table(&name))?;
            if let Lookup::Found(table) = &lookup
                && self.router.cascades.is_child(&name)
                && !self.router.cascades.has_index(&name)
            {
                lookup = self.schemas.confirm_foreign_keys(table, &self.resume.position, self.source)?;
                self.router.follow_foreign_keys(self.schemas);
            }
            self.apply_events()?;
            match lookup {
                Lookup::Found(table) if !self.begin_read(&table)? => return Ok(()),
                Lookup::ChangedAt(later) => self.router.reads.not_before = later,
                Lookup::Found(_) | Lookup::Missing => {}
            }
        }
    }

    /// Returns false if it must wait for the chunks in flight.
    fn begin_read(&mut self, table: &Arc<Table>) -> Result<bool> {
        let name = &table.name;
        let is_whole = self.router.repairs.counts_rows(name) || !table.is_chunkable();
        if !self.router.reads.begin(
            table.clone(),
            is_whole,
            &self.router.tables,
            self.resume,
            self.source,
            &mut *self.router.workers,
        )? {
            return Ok(false);
        }
        let Some(read) = self.router.tables.read(name).filter(|read| read.progress == Progress::Unread)
        else {
            return Ok(true);
        };
        tracing::debug!("reading `{name}` from its first row");
        self.router.repairs.begin_read(name);
        if is_whole {
            self.router.cascades.drop_index(name);
            return Ok(true);
        }
        // Some of the rows are no index of all.
        if read.condition.is_some()
            || !read.repeat && self.source.context().rules().snapshot_condition(name).is_some()
        {
            return Ok(true);
        }
        if read.is_new() {
            self.router.cascades.start_empty(table, true, &mut *self.router.workers)?;
        }
        self.router
            .cascades
            .begin_read(table, self.router.repairs.is_repairing(name), &mut *self.router.workers)
            .map(|()| true)
    }
}

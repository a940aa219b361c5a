//! Which table is read when.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tailrace_model::{Change, Error, Key, Origin, Position, Result, Table, TableName, WarningKind};
use tailrace_state::Resume;

use super::chunks::{Chunks, Range, Selected, Upper};
use super::downstream::Downstream;
use super::select::Locking;
use super::stats::{Estimate, ReadStats};
use super::whole::{Standing, WholeRead};
use crate::context::Context;
use crate::jobs::{Turn, Workers};
use crate::source::{Source, TableRead};
use crate::tables::{ReadMode, TableState, Tables};

/// How often a table with no key is tried before its writers are kept out.
const UNLOCKED_ATTEMPTS: u32 = 2;
/// Later tables wait this long for one with no key, so that small ones are published in order.
const HEAD_START: Duration = Duration::from_millis(500);
/// A repair looks each row up, so its chunks have at most this many slices' rows.
const REPAIR_SLICES: u64 = 4;

/// What came of serving a read.
pub(crate) enum Served {
    Nothing,
    Rows,
    /// No logged DDL explains it, or the read would have been abandoned.
    Failure(Arc<Table>, Error),
}

pub(crate) struct Reads {
    context: Arc<Context>,
    chunks: Chunks,
    whole: Option<WholeRead>,
    stats: BTreeMap<TableName, ReadStats>,
    /// A read that began while the stream is far behind would only pile up changes.
    pub not_before: Position,
    /// The rate limit's next free moment.
    next_start: Duration,
    has_turn: bool,
    /// There have been tables to read for a snapshot since the last one was complete.
    has_snapshot: bool,
}

impl Reads {
    pub fn new(context: &Arc<Context>, head: Position) -> Self {
        Self {
            context: context.clone(),
            chunks: Chunks::default(),
            whole: None,
            stats: BTreeMap::new(),
            not_before: head,
            next_start: Duration::ZERO,
            has_turn: false,
            has_snapshot: false,
        }
    }

    pub fn pass_transaction(&self) {
        self.chunks.pass_transaction();
    }

    pub fn awaits_chunk(&self) -> bool {
        self.chunks.len() > 0
    }

    pub fn is_rate_limited(&self) -> bool {
        !self.awaits_chunk() && self.next_start > self.context.now()
    }

    pub fn is_due(&self, position: &Position) -> bool {
        self.chunks.is_due(position)
    }

    /// The table with no key that is being read.
    pub fn whole_table(&self) -> Option<&TableName> {
        self.whole.as_ref().map(|read| &read.table.name)
    }

    /// When there will be rows to publish, whatever the stream and the jobs bring.
    pub fn next_rows_at(&self) -> Option<Duration> {
        self.whole.as_ref().filter(|read| read.is_ready()).map(|_| self.next_start)
    }

    pub fn estimate(&self, name: &TableName, published: u64) -> Estimate {
        self.stats.get(name).map(|stats| stats.estimate(published, self.context.now())).unwrap_or_default()
    }

    /// Gives up what is in flight of a table. Returns whether that was a read of the whole table.
    pub fn cancel(&mut self, name: &TableName) -> bool {
        if self.chunks.is_collecting(name) {
            self.chunks.abandon();
        }
        self.stats.remove(name);
        self.whole.take_if(|read| read.table.name == *name).is_some()
    }

    /// Lets the other tables go first.
    pub fn rest(&mut self, name: &TableName) {
        if let Some(stats) = self.stats.get_mut(name) {
            stats.setbacks += 1;
            stats.rest(self.context.now());
        }
    }

    /// Whether chunks of the table are in flight.
    pub fn is_collecting(&self, name: &TableName) -> bool {
        self.chunks.is_collecting(name)
    }

    /// The number of transactions that the stream has passed.
    pub fn passed(&self) -> u64 {
        self.chunks.passed()
    }

    pub fn defer(&mut self, change: Change<'_>, origin: &Origin<'_>, tables: &mut Tables) -> Result<()> {
        self.whole.as_mut().map_or(Ok(()), |read| read.defer(change, origin, tables))
    }

    /// Collects a change for the chunks in flight. A change of key is a delete and an insert.
    pub fn collect(&mut self, table: &Table, change: Change<'_>, source: &mut dyn Source) -> Result<()> {
        let columns = table.key();
        let [before, after] = change.images();
        if let Some(row) = before {
            self.chunks.collect(&table.name, Key::of(row, &columns), None);
        }
        if let Some(row) = after {
            self.chunks.collect(&table.name, Key::of(row, &columns), after);
        }
        if self.chunks.overlay_bytes() > self.context.limits.overlay_bytes {
            self.make_room(&table.name, source)?;
        }
        Ok(())
    }

    fn make_room(&mut self, name: &TableName, source: &mut dyn Source) -> Result<()> {
        self.poll_chunks()?;
        if let Some(rows) = self.chunks.shrink_overlay(name, self.context.limits.overlay_bytes, source)? {
            tracing::debug!(
                "`{name}` changes faster than a chunk can be read; trying again with smaller ones"
            );
            if let Some(stats) = self.stats.get_mut(name) {
                stats.most_rows = (rows / 4).max(1);
            }
            self.chunks.abandon();
            self.not_before = source.head()?;
        }
        Ok(())
    }

    pub fn poll_chunks(&mut self) -> Result<()> {
        self.chunks.poll(|name, rows| {
            if let Some(stats) = self.stats.get_mut(name) {
                stats.estimated_rows = Some(rows);
            }
        })
    }

    /// Hands over the next chunk, if its place in the stream has come.
    pub fn serve_chunk(&mut self, to: &mut Downstream<'_>, workers: &mut dyn Workers) -> Result<Served> {
        match self.chunks.take_due(&to.resume.position) {
            None => Ok(Served::Nothing),
            Some((range, _, Err(error))) => {
                self.chunks.abandon();
                Ok(Served::Failure(range.read.table.clone(), error))
            }
            Some((range, passed, Ok(selected))) => {
                self.send_chunk(&range, passed, selected, to, workers)
                    .map_err(|error| error.of_table(range.table()))?;
                Ok(Served::Rows)
            }
        }
    }

    fn send_chunk(
        &mut self,
        range: &Range,
        passed: u64,
        selected: Selected,
        to: &mut Downstream<'_>,
        workers: &mut dyn Workers,
    ) -> Result<()> {
        let table = &range.read.table;
        let count = selected.page.rows.rows(table.columns.len()).len();
        if let Some(stats) = self.stats.get_mut(&table.name) {
            stats.note_chunk(count, selected.page.rows.size());
        }
        let unused = self.context.settings.snapshot.time_for(range.rows.saturating_sub(count as u64));
        self.next_start = self.next_start.saturating_sub(unused);
        for &column in &selected.page.lossy {
            self.context.warn_of_lossy_text(table, column);
        }
        let mut changed = Vec::new();
        let mut merged = self.chunks.merge(range, &selected, &mut changed, to.source)?;
        let mut cascaded = Vec::new();
        to.cascades.correct_chunk(
            table,
            &mut merged.rows,
            merged.selected,
            [passed, self.chunks.earliest().unwrap_or(passed).min(passed)],
            &mut cascaded,
            to.source,
        )?;
        to.rows(table, &merged.rows, merged.through.is_none())?;
        let Some(through) = merged.through else {
            self.stats.remove(&table.name);
            to.end_read(&table.name);
            return Ok(());
        };
        to.tables.set_read_through(table, through.clone(), &range.read.descending)?;
        if selected.is_cut {
            return self.start_chunk(
                range.read.clone(),
                Some(through),
                range.upper.clone(),
                to.resume,
                workers,
            );
        }
        self.chunks.spares.push(selected.page.rows);
        Ok(())
    }

    /// Hands over a slice of the table with no key, or all of a small one.
    pub fn serve_whole(&mut self, to: &mut Downstream<'_>) -> Result<Served> {
        let Some(mut read) = self.whole.take() else { return Ok(Served::Nothing) };
        let table = read.table.clone();
        let blame = |error: Error| error.of_table(&table.name);
        let standing = read.poll(to).map_err(blame)?;
        if let Some(stats) = self.stats.get_mut(&table.name) {
            stats.estimated_rows = read.estimated_rows;
        }
        let limits = self.context.limits;
        // What fits in one commit goes out in one, so that no crash repeats any of it.
        let is_small = read.bytes() <= limits.commit_bytes / 4;
        match standing {
            Standing::Missed(grant) => {
                read.release_waiting(None, to).map_err(blame)?;
                self.note_miss(&table.name, grant);
                Ok(Served::Nothing)
            }
            Standing::Failed(error) => {
                read.release_waiting(None, to).map_err(blame)?;
                Ok(Served::Failure(table, error))
            }
            Standing::Ready if is_small || self.next_start <= self.context.now() => {
                self.whole = Some(read);
                let rate = self.context.settings.snapshot.rows_per_second;
                let count = rate.map_or(limits.slice_rows, |rate| (rate / 4).clamp(1, limits.slice_rows));
                while self.send_slice(count, to)? && is_small {}
                Ok(Served::Rows)
            }
            Standing::Ready | Standing::Waiting => {
                self.whole = Some(read);
                Ok(Served::Nothing)
            }
        }
    }

    /// Ends the read of the table with no key, one slice at a time. If its rows have no place yet, it is given up.
    /// Returns false once it has ended.
    pub fn hurry_whole(&mut self, to: &mut Downstream<'_>) -> Result<bool> {
        match self.whole.take_if(|read| !read.is_ready()) {
            Some(mut read) => read.release_waiting(None, to).map(|()| false),
            None => self.send_slice(self.context.limits.slice_rows, to),
        }
    }

    fn send_slice(&mut self, count: u64, to: &mut Downstream<'_>) -> Result<bool> {
        let Some(read) = &mut self.whole else { return Ok(false) };
        match read.send_slice(count, to).map_err(|error| error.of_table(&read.table.name))? {
            Some(rows) => self.use_rate(rows),
            None => {
                self.stats.remove(&read.table.name);
                self.whole = None;
            }
        }
        Ok(self.whole.is_some())
    }

    fn use_rate(&mut self, rows: u64) {
        self.next_start =
            self.next_start.max(self.context.now()) + self.context.settings.snapshot.time_for(rows);
    }

    fn note_miss(&mut self, name: &TableName, grant: Option<String>) {
        let Some(stats) = self.stats.get_mut(name) else { return };
        stats.setbacks += 1;
        if let Some(grant) = grant {
            // It may yet be quiet for a moment.
            stats.rest(self.context.now());
            stats.setbacks = UNLOCKED_ATTEMPTS - 1;
            let text = format!(
                "it has no key and is busy, so it waits to be read; add a primary key, or run: {grant}"
            );
            self.context.warn_of(WarningKind::TableLock, name, text);
        } else if stats.setbacks == UNLOCKED_ATTEMPTS {
            let text = "it has no key and is busy, so its writers wait while a read view is opened; add a primary key";
            self.context.warn_of(WarningKind::TableLock, name, text);
        } else if stats.setbacks > UNLOCKED_ATTEMPTS {
            stats.rest(self.context.now());
        }
    }

    /// Whether it is this pipeline's turn to read. A turn that is spent ends once nothing is in flight.
    fn keeps_turn(&mut self, tables: &Tables, workers: &mut dyn Workers) -> bool {
        let has_work = tables.unread().next().is_some();
        let turn = if has_work { workers.turn() } else { Turn::Spent };
        if turn != Turn::Spent {
            self.has_turn = true;
        } else if self.has_turn && !self.awaits_chunk() && self.whole.is_none() {
            self.has_turn = false;
            self.chunks.spares = Vec::new();
            workers.end_turn();
        }
        if std::mem::replace(&mut self.has_snapshot, tables.snapshot_count() > 0) && !self.has_snapshot {
            tracing::info!("the snapshot is complete");
        }
        turn == Turn::Granted
    }

    /// Starts as many further chunks as the limits allow. Returns a table to [begin](Self::begin), if there is room.
    /// `is_whole` says which tables can't be read in chunks.
    pub fn next_table(
        &mut self,
        tables: &Tables,
        is_whole: impl Fn(&TableName) -> bool,
        resume: &Resume,
        workers: &mut dyn Workers,
    ) -> Result<Option<TableName>> {
        let now = self.context.now();
        if !self.keeps_turn(tables, workers)
            || resume.position < self.not_before
            || resume.partial.is_some()
            || self.whole.as_ref().is_some_and(|read| now - read.began < HEAD_START)
        {
            return Ok(None);
        }
        while self.chunks.len() < self.context.settings.snapshot.parallelism && self.next_start <= now {
            match self.chunks.last().cloned() {
                Some(Range { upper: Upper::Unchosen, .. }) => break,
                Some(Range { upper: Upper::Through(key), read, .. }) => {
                    self.start_chunk(read, Some(key), Upper::Unchosen, resume, workers)?
                }
                Some(Range { upper: Upper::TableEnd, .. }) | None => {
                    // Of the tables with no key, one is read at a time.
                    let may_begin = |name: &&TableName| {
                        !self.chunks.is_collecting(name)
                            && self.stats.get(name).is_none_or(|stats| stats.rests_until <= now)
                            && (self.whole.is_none() || !is_whole(name))
                    };
                    return Ok(tables.unread().find(may_begin).cloned());
                }
            }
        }
        Ok(None)
    }

    /// Begins to read a table, or goes on from its progress. Returns false if it must wait for the chunks in flight.
    pub fn begin(
        &mut self,
        table: Arc<Table>,
        is_whole: bool,
        tables: &Tables,
        resume: &Resume,
        source: &mut dyn Source,
        workers: &mut dyn Workers,
    ) -> Result<bool> {
        let name = table.name.clone();
        let Some(progress) = tables.read(&name) else { return Ok(false) };
        let is_first = tables.state(&name) == TableState::Reading(ReadMode::First);
        let ruled = self.context.rules().snapshot_condition(&name).filter(|_| is_first);
        let condition = progress.condition.as_ref().or(ruled).cloned();
        if is_whole && (self.awaits_chunk() || self.whole.is_some()) {
            return Ok(false);
        }
        let stats =
            self.stats.entry(name.clone()).or_insert(ReadStats::new(self.context.now(), progress.rows));
        if is_whole {
            let locking =
                if stats.setbacks >= UNLOCKED_ATTEMPTS { Locking::Required } else { Locking::Never };
            let read = TableRead { table, descending: Vec::new(), condition };
            let passed = self.chunks.passed_from_now();
            self.whole = Some(WholeRead::start(read, locking, passed, resume, &self.context, workers)?);
            return Ok(true);
        }
        if tables.state(&name) == TableState::Reading(ReadMode::Repair) {
            stats.ceiling = REPAIR_SLICES * self.context.limits.slice_rows;
        }
        let after = tables.read_through(&name).cloned();
        let descending =
            if after.is_some() { progress.descending.clone() } else { source.key_directions(&table)? };
        // Another table's rows may fill the other parts of a buffer.
        if stats.row_bytes.is_none() {
            self.chunks.spares.clear();
        }
        self.start_chunk(
            Arc::new(TableRead { table, descending, condition }),
            after,
            Upper::Unchosen,
            resume,
            workers,
        )?;
        Ok(true)
    }

    fn start_chunk(
        &mut self,
        read: Arc<TableRead>,
        after: Option<Key>,
        upper: Upper,
        resume: &Resume,
        workers: &mut dyn Workers,
    ) -> Result<()> {
        let settings = &self.context.settings.snapshot;
        let stats = self.stats.get(&read.table.name);
        let bytes = self.context.limits.chunk_bytes / settings.parallelism.max(4);
        let by_size = stats.map_or(1, |stats| stats.chunk_rows(bytes));
        let by_rate = settings.rows_per_second.map_or(u64::MAX, |rate| rate / 4);
        let rows = by_size.min(by_rate).min(settings.chunk_rows).max(1);
        let is_first = stats.is_some_and(|stats| stats.row_bytes.is_none())
            && !self.chunks.is_collecting(&read.table.name);
        let is_busy = stats.is_some_and(|stats| stats.most_rows < settings.chunk_rows);
        self.use_rate(rows);
        self.chunks.start(
            Range { read, after, upper, rows, bytes, is_busy },
            is_first,
            resume.visibility(),
            workers,
        )
    }
}

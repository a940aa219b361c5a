//! Reads ranges of keys with no lock, and merges each with the stream.
//!
//! Chunks are read in parallel and leave in order, so a table's progress is one key. For each chunk:
//!
//! 1. With the stream at a point S, it starts to collect the changes to the table: the overlay.
//! 2. A job waits until reads see all that was logged before S, selects the range, and then notes the binlog's end, H.
//! 3. Once the stream stands at some point P at or past H, the overlay is laid over the rows, and they leave.
//!
//! Why those are the range's rows exactly as they stand at P:
//!
//! - The SELECT saw every change before S, because of the wait, and none after H, because a server logs a transaction
//!   before any read can see it. Of those between, it saw some, and nothing says which.
//! - The overlay has every key that changed between S and P. Row images are whole, so the last of them is that key's row
//!   at P, whether the SELECT saw that change or not.
//! - Any other key did not change between S and P, so the SELECT has it right.
//!
//! A first snapshot then leaves out the rows that consumers have had early (see `tables/early`). A cascade that the SELECT
//! may have missed is applied to its rows (see `cascade`).
//!
//! A replica can run the SELECT. The wait is then for the replica to have applied all before S, and H is still the
//! source's end: a replica has only what its source has logged.
//!
//! DDL on the table abandons the chunks in flight. It comes before their H if they could have seen it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tailrace_model::{Key, Position, Result, Row, RowBuf, TableName, Visibility};

use super::overlay::Overlay;
use super::replica::{await_replica, check_replica, on_replica};
use super::select::{Passed, await_visibility, is_outage, select_range};
use crate::context::Sabotage;
use crate::jobs::{Lane, Task, Workers};
use crate::source::{KeyRange, Page, Source, TableRead};

/// Where a chunk's range ends.
#[derive(Clone, Debug)]
pub(super) enum Upper {
    /// Its job is to find that.
    Unchosen,
    Through(Key),
    TableEnd,
}

impl Upper {
    fn key(&self) -> Option<&Key> {
        if let Self::Through(key) = self { Some(key) } else { None }
    }
}

/// At most `rows` rows, or `bytes`, after a key.
#[derive(Clone)]
pub(super) struct Range {
    pub read: Arc<TableRead>,
    pub after: Option<Key>,
    pub upper: Upper,
    pub rows: u64,
    pub bytes: usize,
    /// The table changes too fast for a long statement, so `rows` counts those that a backfill passes over too.
    pub is_busy: bool,
}

impl Range {
    pub fn table(&self) -> &TableName {
        &self.read.table.name
    }
}

pub(super) struct Selected {
    pub page: Page,
    /// The range has more rows than the page.
    pub is_cut: bool,
}

enum Report {
    Bounded { upper: Upper, estimated_rows: Option<u64> },
    Done { head: Position, outcome: Result<Selected> },
}

struct Chunk {
    range: Range,
    /// How many transactions the stream had passed at its start.
    passed: u64,
    task: Task<Report>,
    /// The binlog's end after the read, and its result.
    done: Option<(Position, Result<Selected>)>,
}

/// A chunk's rows as they stand where the stream does.
pub(super) struct Merged<'a> {
    pub rows: Vec<Row<'a>>,
    /// How many of the first come from the SELECT.
    pub selected: usize,
    /// The last key that it covers. `None` at the table's end.
    pub through: Option<Key>,
}

#[derive(Default)]
pub(super) struct Chunks {
    queue: VecDeque<Chunk>,
    overlays: BTreeMap<TableName, Overlay>,
    /// The number of transactions that the stream has passed.
    passed: Arc<AtomicU64>,
    /// The memory of chunks that have left. It spares the system from clearing new pages.
    pub spares: Vec<RowBuf>,
}

impl Chunks {
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn last(&self) -> Option<&Range> {
        self.queue.back().map(|chunk| &chunk.range)
    }

    pub fn is_collecting(&self, name: &TableName) -> bool {
        self.overlays.contains_key(name)
    }

    pub fn pass_transaction(&self) {
        self.passed.fetch_add(1, Relaxed);
    }

    pub fn passed(&self) -> u64 {
        self.passed.load(Relaxed)
    }

    /// That number at the start of the oldest chunk in flight.
    pub fn earliest(&self) -> Option<u64> {
        self.queue.iter().map(|chunk| chunk.passed).min()
    }

    pub fn passed_from_now(&self) -> Passed {
        Passed::Counted(self.passed.clone(), self.passed.load(Relaxed))
    }

    /// Gives up the chunks in flight. They are read again.
    pub fn abandon(&mut self) {
        self.queue.clear();
        self.overlays.clear();
    }

    /// `since` is where the stream stands. The rest of a chunk that was cut goes before all others.
    pub fn start(
        &mut self,
        range: Range,
        is_first: bool,
        since: Visibility,
        workers: &mut dyn Workers,
    ) -> Result<()> {
        self.overlays.entry(range.table().clone()).or_default();
        let passed = self.passed_from_now();
        let mut page = Page { rows: self.spares.pop().unwrap_or_default(), lossy: Vec::new() };
        page.rows.clear();
        let own = range.clone();
        let task = Task::start(workers, Lane::Chunk, move |source, report| {
            match read_chunk(source, own, is_first, (&since, &passed), page, report) {
                Err(error) if is_outage(&error) => Err(error),
                outcome => Ok(Report::Done { head: source.head()?, outcome }),
            }
        })?;
        let is_rest = !matches!(range.upper, Upper::Unchosen);
        let chunk = Chunk { range, passed: self.passed.load(Relaxed), task, done: None };
        if is_rest {
            self.queue.push_front(chunk)
        } else {
            self.queue.push_back(chunk)
        }
        Ok(())
    }

    /// Takes what the jobs have reported, and hands over each estimate of a table's rows.
    pub fn poll(&mut self, mut estimated: impl FnMut(&TableName, u64)) -> Result<()> {
        for chunk in &mut self.queue {
            while let Some(report) = chunk.task.next_report() {
                match report? {
                    Report::Bounded { upper, estimated_rows } => {
                        chunk.range.upper = upper;
                        if let Some(rows) = estimated_rows {
                            estimated(chunk.range.table(), rows);
                        }
                    }
                    Report::Done { head, outcome } => chunk.done = Some((head, outcome)),
                }
            }
        }
        Ok(())
    }

    /// Whether the next chunk can leave with the stream at `position`.
    pub fn is_due(&self, position: &Position) -> bool {
        self.queue.front().and_then(|chunk| chunk.done.as_ref()).is_some_and(|(head, _)| head <= position)
    }

    /// With the number of transactions that the stream had passed at its start.
    pub fn take_due(&mut self, position: &Position) -> Option<(Range, u64, Result<Selected>)> {
        if !self.is_due(position) {
            return None;
        }
        let Chunk { range, passed, done, .. } = self.queue.pop_front()?;
        Some((range, passed, done?.1))
    }

    /// Lays the overlay over a chunk that has been taken. `changed` is a buffer for the overlay's rows.
    pub fn merge<'a>(
        &mut self,
        range: &Range,
        selected: &'a Selected,
        changed: &'a mut Vec<RowBuf>,
        source: &mut dyn Source,
    ) -> Result<Merged<'a>> {
        let table = &range.read.table;
        let key = table.key();
        let mut rows: Vec<_> = selected.page.rows.rows(table.columns.len()).collect();
        let through = if selected.is_cut {
            rows.last().map(|row| Key::of(*row, &key))
        } else {
            range.upper.key().cloned()
        };
        let mut overlay = self.overlays.remove(&table.name).unwrap_or_default();
        let keys = overlay.keys_within(&range.read, range.after.as_ref(), through.as_ref(), source)?;
        if !keys.is_empty() && source.context().limits.sabotage != Some(Sabotage::SkipOverlay) {
            // A backfill has only the keys that met its condition. Consumers have had any other's change.
            let met = range
                .read
                .condition
                .as_ref()
                .map(|_| BTreeSet::from_iter(rows.iter().map(|row| Key::of(*row, &key))));
            let is_wanted = |key: &&Key| met.as_ref().is_none_or(|met| met.contains(key));
            changed.extend(keys.iter().filter(is_wanted).filter_map(|key| overlay.take(key)));
            rows.retain(|row| !keys.contains(&Key::of(*row, &key)));
        }
        let selected = rows.len();
        rows.extend(changed.iter().map(RowBuf::row));
        let others = self.queue.iter().filter(|chunk| *chunk.range.table() == table.name);
        if let Some(earliest) = others.map(|chunk| chunk.passed).min() {
            overlay.forget_before(earliest);
            self.overlays.insert(table.name.clone(), overlay);
        }
        Ok(Merged { rows, selected, through })
    }

    /// `row` is `None` if the key's row was deleted.
    pub fn collect(&mut self, name: &TableName, key: Key, row: Option<Row<'_>>) {
        if let Some(overlay) = self.overlays.get_mut(name) {
            overlay.set(key, row, self.passed.load(Relaxed));
        }
    }

    pub fn overlay_bytes(&self) -> usize {
        self.overlays.values().map(|overlay| overlay.bytes).sum()
    }

    /// Forgets a table's changes outside the ranges that are being read: a later chunk will see them. If that does not
    /// halve `limit`, it returns the number of rows that was too many for a chunk.
    pub fn shrink_overlay(
        &mut self,
        name: &TableName,
        limit: usize,
        source: &mut dyn Source,
    ) -> Result<Option<u64>> {
        let mut ranges = self.queue.iter().map(|chunk| &chunk.range).filter(|range| range.table() == name);
        let (Some(first), Some(overlay)) = (ranges.next(), self.overlays.get_mut(name)) else {
            return Ok(None);
        };
        let last = ranges.next_back().unwrap_or(first);
        let inside = overlay.keys_within(&first.read, first.after.as_ref(), last.upper.key(), source)?;
        overlay.keep_only(&inside);
        // A few rows are kept whatever their size, or a large one that keeps changing would never be read.
        let is_few = inside.len() <= self.queue.len() && self.overlays.len() == 1;
        Ok((!is_few && self.overlay_bytes() > limit / 2).then_some(first.rows))
    }
}

fn read_chunk(
    source: &mut dyn Source,
    mut range: Range,
    is_first: bool,
    (since, passed): (&Visibility, &Passed),
    mut page: Page,
    report: &mut dyn FnMut(Report),
) -> Result<Selected> {
    let has_replica = source.replica()?.is_some();
    let mut is_visible = false;
    if let Err(error) = bound(source, &mut range, is_first, report) {
        if !has_replica || error.is_retryable() {
            return Err(error);
        }
        // The replica may be short of the DDL that made the table what it is.
        await_replica(source, since)?;
        is_visible = true;
        bound(source, &mut range, is_first, report)?;
    }
    match (has_replica, is_visible) {
        (false, _) => await_visibility(source, since, passed)?,
        (true, false) => await_replica(source, since)?,
        (true, true) => {}
    }
    let keys = KeyRange { after: range.after.as_ref(), through: range.upper.key(), limit: range.rows };
    let is_cut =
        on_replica(source, |reader| select_range(reader, &range.read, keys, range.bytes, &mut page))?;
    check_replica(source)?;
    Ok(Selected { page, is_cut })
}

/// Chooses where a range ends, unless that is known.
fn bound(
    source: &mut dyn Source,
    range: &mut Range,
    is_first: bool,
    report: &mut dyn FnMut(Report),
) -> Result<()> {
    on_replica(source, |reader| {
        if is_first {
            reader.check_access(range.table())?;
        }
        if let Upper::Unchosen = range.upper {
            let condition = range.read.condition.clone().filter(|_| !range.is_busy);
            let read = TableRead { condition, ..TableRead::clone(&range.read) };
            let boundary = reader.boundary(&read, range.after.as_ref(), range.rows)?;
            let is_estimated = is_first && boundary.is_some() && range.read.condition.is_none();
            let estimated_rows = if is_estimated { Some(reader.estimate_rows(range.table())?) } else { None };
            range.upper = boundary.map_or(Upper::TableEnd, Upper::Through);
            report(Report::Bounded { upper: range.upper.clone(), estimated_rows });
        }
        Ok(())
    })
}

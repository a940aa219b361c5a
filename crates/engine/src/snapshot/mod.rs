//! Reads tables beside the stream, with no lock.
//!
//! Chunks are read in parallel and published in order, so a table's progress is one key: all up to it is
//! done. During a table's first snapshot a change is published only if its key is done. For each chunk:
//!
//! 1. The stream starts to collect changes to the table.
//! 2. A worker waits until reads see all that the stream had passed, selects the range, and notes the
//!    end of the binlog.
//! 3. When the stream gets there, the collected changes are laid over the rows, and these are published.

mod overlay;
mod publish;
mod route;
mod seal;
mod tables;
mod worker;

use std::collections::{HashMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use overlay::Overlay;
pub(crate) use route::Interest;
use tailrace_model::{Key, Position, Result, RowBuf, TableName, Warning, WarningKind};
use tailrace_mysql::{TableReader, Visibility, is_chunkable};
use tailrace_state::Progress;
pub(crate) use worker::Report;
use worker::{Job, Outcome, Task, Workers};

use crate::TableProgress;
use crate::budget::Ticket;
use crate::stream::Stream;

/// Until a table's rows have been measured.
const FIRST_CHUNK_ROWS: u64 = 2000;
/// How often a table with no key is tried without a lock.
const UNLOCKED_ATTEMPTS: u32 = 2;

struct Chunk {
    id: u64,
    reader: Arc<TableReader>,
    is_whole: bool,
    lower: Option<Key>,
    /// `None` until a worker has chosen it, and `Some(None)` for the rest of the table.
    upper: Option<Option<Key>>,
    rows: u64,
    passed: u64,
    /// The stream must not move until the outcome is in.
    holds_stream: bool,
    /// A whole table has changed since the chunk began.
    is_dirty: bool,
    outcome: Option<(Position, Outcome)>,
}

impl Chunk {
    fn name(&self) -> &TableName {
        &self.reader.table().name
    }
}

/// What has been learnt of a table while reading it.
struct Pace {
    began: Instant,
    rows_then: u64,
    estimate: Option<u64>,
    row_bytes: Option<usize>,
    dirty_attempts: u32,
}

pub(crate) struct Snapshots {
    queue: VecDeque<Chunk>,
    overlays: HashMap<TableName, Overlay>,
    paces: HashMap<TableName, Pace>,
    workers: Option<Workers>,
    ticket: Option<Ticket>,
    /// The memory of chunks that have been published.
    spares: Vec<RowBuf>,
    pub reports: Receiver<Report>,
    sender: Sender<Report>,
    next_id: u64,
    /// Transactions that the stream has passed.
    passed: Arc<AtomicU64>,
    /// A chunk started while the stream is far behind would only pile up changes.
    not_before: Position,
    /// The rate limit's next free moment.
    next_start: Instant,
    /// No row of a first start has been published yet.
    is_fresh: bool,
    /// Rows beyond the checkpoint may be out already, and can't be taken back.
    may_have_leaked: bool,
}

impl Snapshots {
    pub fn new(head: Position, is_fresh: bool, is_exact: bool) -> Self {
        let (sender, reports) = crossbeam_channel::unbounded();
        Self {
            queue: VecDeque::new(),
            overlays: HashMap::new(),
            paces: HashMap::new(),
            workers: None,
            ticket: None,
            spares: Vec::new(),
            reports,
            sender,
            next_id: 0,
            passed: Arc::default(),
            not_before: head,
            next_start: Instant::now(),
            is_fresh,
            may_have_leaked: !is_fresh && !is_exact,
        }
    }

    pub fn pass_transaction(&self) {
        self.passed.fetch_add(1, Relaxed);
    }

    /// Whether no chunk is being read.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn holds_stream(&self) -> bool {
        self.queue.front().is_some_and(|chunk| chunk.holds_stream && chunk.outcome.is_none())
    }

    /// Whether the next chunk can be published with the stream at `position`.
    pub fn is_due(&self, position: &Position) -> bool {
        self.queue.front().and_then(|chunk| chunk.outcome.as_ref()).is_some_and(|(head, _)| head <= position)
    }

    /// Leaves the memory and the connections to another pipeline's snapshot.
    fn end_turn(&mut self) {
        self.abandon();
        (self.spares, self.workers, self.ticket) = (Vec::new(), None, None);
    }

    /// Gives up the chunks in flight. They are read again.
    fn abandon(&mut self) {
        self.queue.clear();
        self.overlays.clear();
    }

    pub fn take_report(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Lost(error) => return Err(error),
            Report::Bounded { id, upper, estimate } => {
                if let Some(chunk) = self.queue.iter_mut().find(|chunk| chunk.id == id) {
                    chunk.upper = Some(upper);
                    if let Some(pace) = self.paces.get_mut(chunk.name()) {
                        pace.estimate = estimate.or(pace.estimate);
                    }
                }
            }
            Report::Done { id, head, outcome } => {
                if let Some(chunk) = self.queue.iter_mut().find(|chunk| chunk.id == id) {
                    chunk.outcome = Some((head, outcome));
                }
            }
        }
        Ok(())
    }

    /// Adds the estimates to a table's progress.
    pub fn estimate(&self, progress: &mut TableProgress) {
        let Some((_, pace)) = self.paces.iter().find(|(name, _)| name.to_string() == progress.table) else {
            return;
        };
        progress.estimate = pace.estimate.map(|estimate| estimate.max(progress.rows));
        let rate = progress.rows.saturating_sub(pace.rows_then) as f64 / pace.began.elapsed().as_secs_f64();
        let left =
            progress.estimate.filter(|_| rate > 0.0).map(|estimate| (estimate - progress.rows) as f64 / rate);
        progress.seconds_left = left.map(|seconds| seconds.ceil() as u64);
    }
}

impl Stream<'_> {
    /// Starts as many chunks as the limits allow. The stream must be between two transactions.
    pub(crate) fn start_chunks(&mut self) -> Result<()> {
        let state = &mut self.snapshots;
        if self.checkpoint.snapshots.is_empty() {
            if state.ticket.is_some() {
                state.end_turn();
                tracing::info!("the snapshot is complete");
            }
            return Ok(());
        }
        if state.ticket.as_ref().is_some_and(Ticket::is_spent) {
            if !state.is_idle() {
                return Ok(());
            }
            state.end_turn();
        }
        if !state.ticket.get_or_insert_with(|| self.options.budget.queue_up()).is_up() {
            return Ok(());
        }
        while self.snapshots.queue.len() < self.settings.snapshot.parallelism
            && self.resume.position >= self.snapshots.not_before
            && self.resume.partial.is_none()
            && self.snapshots.next_start <= Instant::now()
        {
            let last = match self.snapshots.queue.back() {
                Some(Chunk { upper: None, .. } | Chunk { is_whole: true, .. }) => break,
                Some(Chunk { upper: Some(Some(upper)), reader, .. }) => {
                    let chunk = self.start_chunk(reader.clone(), Some(upper.clone()), None)?;
                    self.snapshots.queue.push_back(chunk);
                    continue;
                }
                Some(chunk) => Excluded(chunk.name()),
                None => Unbounded,
            };
            let Some((name, snapshot)) = self.checkpoint.snapshots.range((last, Unbounded)).next() else {
                break;
            };
            let (name, progress) = (name.clone(), snapshot.progress.clone());
            let Some(table) = self.table_to_read(&name).map_err(|error| error.of_table(&name))? else {
                break;
            };
            if !is_chunkable(&table) && !self.snapshots.queue.is_empty() {
                break;
            }
            let reader = Arc::new(TableReader::new(table, &mut self.source.charsets())?);
            let lower = if let Progress::Through(key) = progress { Some(key) } else { None };
            let chunk = self.start_chunk(reader, lower, None)?;
            self.snapshots.queue.push_back(chunk);
        }
        Ok(())
    }

    fn start_chunk(
        &mut self,
        reader: Arc<TableReader>,
        lower: Option<Key>,
        upper: Option<Option<Key>>,
    ) -> Result<Chunk> {
        let (limits, state, name) = (&self.settings.snapshot, &mut self.snapshots, &reader.table().name);
        let is_first = !state.paces.contains_key(name);
        let rows_then = self.checkpoint.snapshots.get(name).map_or(0, |snapshot| snapshot.rows);
        let pace =
            Pace { began: Instant::now(), rows_then, estimate: None, row_bytes: None, dirty_attempts: 0 };
        let pace = state.paces.entry(name.clone()).or_insert(pace);
        let bytes = self.options.budget.chunk_bytes() / limits.parallelism.max(4);
        let fitting = pace.row_bytes.map_or(FIRST_CHUNK_ROWS, |row| (bytes * 4 / 5 / row.max(1)) as u64);
        let rows = fitting
            .min(limits.chunk_rows)
            .min(limits.rows_per_second.map_or(u64::MAX, |rate| rate / 4))
            .max(1);
        let is_whole = !is_chunkable(reader.table());
        let lock = is_whole && pace.dirty_attempts >= UNLOCKED_ATTEMPTS;
        if lock && pace.dirty_attempts == UNLOCKED_ATTEMPTS {
            let text = "it has no key and is busy, so its writers wait while a read view is opened; add a primary key";
            self.options.monitor.warn(Warning::table(WarningKind::TableLock, name, text));
        }
        let task = if is_whole {
            Task::Whole { lock, rows }
        } else {
            state.overlays.entry(name.clone()).or_default();
            state.next_start = state.next_start.max(Instant::now()) + limits.time_for(rows);
            Task::Range { lower: lower.clone(), upper: upper.clone(), rows, bytes }
        };
        state.next_id += 1;
        let (id, passed) = (state.next_id, state.passed.load(Relaxed));
        let since = Visibility { position: self.resume.position.clone(), gtids: self.resume.gtids.clone() };
        let workers = match state.workers.take() {
            Some(workers) => workers,
            None => Workers::start(limits.parallelism, &self.source.server, &state.passed, &state.sender)?,
        };
        // Another table's rows may fill the other parts of a buffer.
        state.spares.retain(|_| !is_first);
        let job = Job {
            id,
            reader: reader.clone(),
            task,
            is_first,
            since,
            passed,
            spare: state.spares.pop().unwrap_or_default().into(),
        };
        state.workers.insert(workers).jobs.send(job).map_err(|_| crate::thread_ended())?;
        let (holds_stream, is_dirty, outcome) = (lock, false, None);
        Ok(Chunk { id, reader, is_whole, lower, upper, rows, passed, holds_stream, is_dirty, outcome })
    }
}

impl crate::SnapshotSettings {
    /// How long this many rows take under the rate limit.
    pub(crate) fn time_for(&self, rows: u64) -> Duration {
        self.rows_per_second
            .map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rows as f64 / rate.max(1) as f64))
    }
}

//! Reads tables beside the stream, with no lock.
//!
//! Chunks are read in parallel and published in order, so a table's progress is one key: all up to it is
//! done. During a table's first snapshot a change is published only if its key is done. For each chunk:
//!
//! 1. The stream starts to collect changes to the table.
//! 2. A worker waits until reads see all that the stream had passed, selects the range, and notes the
//!    end of the binlog.
//! 3. When the stream gets there, the collected changes are laid over the rows, and these are published.

mod keyless;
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
use keyless::KeylessRead;
use overlay::Overlay;
pub(crate) use route::Interest;
use tailrace_model::{Key, Position, Result, RowBuf, TableName};
use tailrace_mysql::{KeyOrder, TableReader, Visibility, is_chunkable};
use tailrace_state::Progress;
pub(crate) use worker::Report;
use worker::{Job, Page, Range, Workers};

use crate::TableProgress;
use crate::budget::Ticket;
use crate::stream::Stream;

/// Until a table's rows have been measured.
const FIRST_CHUNK_ROWS: u64 = 2000;
/// How long a table that can't be read now is left alone, at first and at most.
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(30);

struct Chunk {
    id: u64,
    reader: Arc<TableReader>,
    lower: Option<Key>,
    /// `None` until a worker has chosen it, and `Some(None)` for the rest of the table.
    upper: Option<Option<Key>>,
    rows: u64,
    passed: u64,
    outcome: Option<(Position, Result<Page>)>,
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
    /// Changes to a chunk's range must fit in memory, so a busy table gets smaller chunks.
    most_rows: u64,
    /// Which parts of its key are read from the highest value down.
    descending: Vec<bool>,
    /// The attempts in a row that have come to nothing, and when the next may begin.
    setbacks: u32,
    rests_until: Instant,
}

impl Pace {
    fn rest(&mut self) {
        self.rests_until = Instant::now() + LONGEST_REST.min(FIRST_REST * (1 << self.setbacks.min(8)) / 2);
    }
}

pub(crate) struct Snapshots {
    queue: VecDeque<Chunk>,
    keyless: Option<KeylessRead>,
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
            keyless: None,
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

    /// How long the stream may wait for input, `at_most`, before there are rows to publish.
    pub fn patience(&self, at_most: Duration) -> Duration {
        match self.keyless.as_ref().filter(|read| read.is_ready()) {
            Some(_) => at_most.min(self.next_start.saturating_duration_since(Instant::now())),
            None => at_most,
        }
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

    fn overlay_bytes(&self) -> usize {
        self.overlays.values().map(|overlay| overlay.bytes).sum()
    }

    /// Gives up the chunks in flight. They are read again.
    fn abandon(&mut self) {
        self.queue.clear();
        self.overlays.clear();
    }

    pub fn take_reports(&mut self) -> Result<()> {
        while let Ok(report) = self.reports.try_recv() {
            self.take_report(report)?;
        }
        Ok(())
    }

    pub fn take_report(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Lost(error) => return Err(error),
            Report::Keyless { id, news } => {
                if let Some(read) = self.keyless.as_mut().filter(|read| read.id == id) {
                    read.take(news);
                }
            }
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
            if !state.is_idle() || state.keyless.is_some() {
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
            && !self.snapshots.keyless.as_ref().is_some_and(KeylessRead::is_young)
        {
            let last = match self.snapshots.queue.back() {
                Some(Chunk { upper: None, .. }) => break,
                Some(Chunk { upper: Some(Some(upper)), reader, .. }) => {
                    let chunk = self.start_chunk(reader.clone(), Some(upper.clone()), None)?;
                    self.snapshots.queue.push_back(chunk);
                    continue;
                }
                Some(chunk) => Excluded(chunk.name()),
                None => Unbounded,
            };
            let mut unread = self.checkpoint.snapshots.range((last, Unbounded)).map(|(name, _)| name);
            let Some(name) = unread.find(|name| self.may_start(name)).cloned() else { break };
            if !self.start_table(&name).map_err(|error| error.of_table(&name))? {
                break;
            }
        }
        Ok(())
    }

    /// Of the tables with no key, one is read at a time.
    fn may_start(&self, name: &TableName) -> bool {
        let state = &self.snapshots;
        state.paces.get(name).is_none_or(|pace| pace.rests_until <= Instant::now())
            && (state.keyless.is_none()
                || self.checkpoint.catalog.table(name).is_some_and(|table| is_chunkable(table)))
    }

    /// Returns false if the table must wait for the stream, or for the chunks in flight.
    fn start_table(&mut self, name: &TableName) -> Result<bool> {
        let Some(table) = self.table_to_read(name)? else { return Ok(false) };
        let (snapshot, has_key) =
            (self.checkpoint.snapshots.get(name).cloned().unwrap_or_default(), is_chunkable(&table));
        if !has_key && !self.snapshots.is_idle() {
            return Ok(false);
        }
        let (lower, descending) = match snapshot.progress {
            Progress::Through(key) => (Some(key), snapshot.descending),
            _ if has_key => (None, KeyOrder::directions(&mut self.source.connection, &table)?),
            _ => (None, Vec::new()),
        };
        let reader =
            Arc::new(TableReader::new(table, &descending, self.settings.zone, &mut self.source.charsets())?);
        let now = Instant::now();
        let pace = self.snapshots.paces.entry(name.clone()).or_insert(Pace {
            began: now,
            rows_then: snapshot.rows,
            estimate: None,
            row_bytes: None,
            most_rows: u64::MAX,
            descending: Vec::new(),
            setbacks: 0,
            rests_until: now,
        });
        pace.descending = descending;
        if has_key {
            // Another table's rows may fill the other parts of a buffer.
            self.snapshots.spares.clear();
            let chunk = self.start_chunk(reader, lower, None)?;
            self.snapshots.queue.push_back(chunk);
        } else {
            self.start_keyless(reader)?;
        }
        Ok(true)
    }

    /// All that the stream has passed.
    fn visibility(&self) -> Visibility {
        Visibility { position: self.resume.position.clone(), gtids: self.resume.gtids.clone() }
    }

    fn start_chunk(
        &mut self,
        reader: Arc<TableReader>,
        lower: Option<Key>,
        upper: Option<Option<Key>>,
    ) -> Result<Chunk> {
        let since = self.visibility();
        let (limits, state, name) = (&self.settings.snapshot, &mut self.snapshots, &reader.table().name);
        let pace = state.paces.get(name);
        let bytes = self.options.budget.chunk_bytes() / limits.parallelism.max(4);
        let row_bytes = pace.and_then(|pace| pace.row_bytes);
        let rows = row_bytes
            .map_or(FIRST_CHUNK_ROWS, |row| (bytes * 4 / 5 / row.max(1)) as u64)
            .min(pace.map_or(u64::MAX, |pace| pace.most_rows))
            .min(limits.chunk_rows)
            .min(limits.rows_per_second.map_or(u64::MAX, |rate| rate / 4))
            .max(1);
        let is_first = row_bytes.is_none() && !state.overlays.contains_key(name);
        state.overlays.entry(name.clone()).or_default();
        state.next_start = state.next_start.max(Instant::now()) + limits.time_for(rows);
        state.next_id += 1;
        let (id, passed) = (state.next_id, state.passed.load(Relaxed));
        let workers = match state.workers.take() {
            Some(workers) => workers,
            None => Workers::start(limits.parallelism, &self.source.server, &state.passed, &state.sender)?,
        };
        let range = Range { lower: lower.clone(), upper: upper.clone(), rows, bytes };
        let spare = state.spares.pop().unwrap_or_default().into();
        let job = Job { id, reader: reader.clone(), range, is_first, since, passed, spare };
        state.workers.insert(workers).jobs.send(job).map_err(|_| crate::thread_ended())?;
        Ok(Chunk { id, reader, lower, upper, rows, passed, outcome: None })
    }
}

impl crate::SnapshotSettings {
    /// How long this many rows take under the rate limit.
    pub(crate) fn time_for(&self, rows: u64) -> Duration {
        self.rows_per_second
            .map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rows as f64 / rate.max(1) as f64))
    }
}

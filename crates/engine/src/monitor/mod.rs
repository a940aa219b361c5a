//! What a running pipeline says about itself, to its own process and, through files, to others.

mod backlog;
mod pulse;
mod status;
mod watch;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use backlog::measure_backlog;
pub(crate) use pulse::Pulse;
use serde::Serialize;
pub use status::{Backlog, Phase, RepairOutcome, Status, TableFault, TableProgress, WarningCount};
use tailrace_model::{Error, Position, Side, TableName, Warning, WarningKind};
use tailrace_state::{Checkpoint, Touched};
pub(crate) use watch::Watch;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TableCounts {
    pub rows: u64,
    pub bytes: u64,
    pub errors: u64,
}

/// The time from each transaction's commit to the sink's acknowledgement.
#[derive(Clone, Debug, Default)]
pub struct Delays {
    /// For each of [`Self::BOUNDS`], and then for any longer.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    pub seconds: f64,
}

impl Delays {
    pub const BOUNDS: [f64; 14] =
        [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 3600.0];

    pub(crate) fn add(&mut self, seconds: f64) {
        self.counts[Self::BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
        self.seconds += seconds;
    }
}

/// What is too large for a [`Status`].
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// In the order of their first rows or errors, so that a cap on their number always keeps the same ones.
    pub tables: Vec<(TableName, TableCounts)>,
    places: BTreeMap<TableName, usize>,
    pub errors: BTreeMap<&'static str, u64>,
    pub delays: Delays,
}

impl Counts {
    pub fn of(&self, name: &TableName) -> TableCounts {
        self.places.get(name).map(|&at| self.tables[at].1).unwrap_or_default()
    }

    pub(crate) fn table(&mut self, name: &TableName) -> &mut TableCounts {
        let at = self.places.get(name).copied().unwrap_or_else(|| {
            self.places.insert(name.clone(), self.tables.len());
            self.tables.push((name.clone(), TableCounts::default()));
            self.tables.len() - 1
        });
        &mut self.tables[at].1
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sample {
    /// Seconds since 1970.
    pub time: f64,
    pub rows_per_second: f64,
    pub lag_seconds: Option<f64>,
}

/// A handle on a pipeline's [`Status`]. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Monitor {
    shared: Arc<Mutex<Shared>>,
    pub(crate) pulse: Pulse,
}

#[derive(Debug, Default)]
struct Shared {
    status: Status,
    written: Status,
    counts: Counts,
    samples: VecDeque<Sample>,
    /// The last one committed, but for its position.
    checkpoint: Option<Arc<Checkpoint>>,
    /// When the transaction after a position committed, if the stream is stuck there.
    oldest: Option<(Position, i64)>,
    warned: HashSet<(WarningKind, Option<TableName>, String)>,
    /// Where each kind of warning about each table is in the status.
    warning_places: BTreeMap<(WarningKind, Option<TableName>), usize>,
}

impl Shared {
    /// `flowing` is the lag as far as the stream itself knows.
    fn set_lag(&mut self, flowing: Option<f64>) {
        let oldest = self.oldest.as_ref().filter(|(at, _)| self.status.position.as_ref() == Some(at));
        self.status.backlog.lag_seconds = oldest.map(|(_, time)| crate::age(*time)).or(flowing);
    }
}

impl Monitor {
    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> Status {
        self.lock().status.clone()
    }

    pub fn counts(&self) -> Counts {
        self.lock().counts.clone()
    }

    /// The last quarter of an hour.
    pub fn samples(&self) -> Vec<Sample> {
        self.lock().samples.iter().copied().collect()
    }

    /// The last one committed. Its position may be an older one's.
    pub fn checkpoint(&self) -> Option<Arc<Checkpoint>> {
        self.lock().checkpoint.clone()
    }

    /// Says that this worker does not have the pipeline, or with `false` that it is about to start it.
    pub fn stand_by(&self, stands_by: bool) {
        let mut shared = self.lock();
        let Status { messages, rows, bytes, retries, .. } = shared.status;
        let phase = if stands_by { Phase::Standby } else { Phase::Starting };
        shared.status = Status { phase, messages, rows, bytes, retries, ..Status::default() };
        (shared.checkpoint, shared.oldest) = (None, None);
        shared.samples.clear();
        shared.warned.clear();
        shared.warning_places.clear();
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.lock().status);
    }

    pub(crate) fn set_lag(&self, flowing: Option<f64>) {
        self.lock().set_lag(flowing);
    }

    /// Takes a checkpoint that is durable. `touched` says how it differs from the last one, if that is known.
    pub(crate) fn keep(&self, checkpoint: &Checkpoint, touched: Option<&Touched>) {
        let mut shared = self.lock();
        match shared.checkpoint.as_mut().zip(touched) {
            Some((copy, touched)) => Arc::make_mut(copy).follow(checkpoint, touched),
            None => shared.checkpoint = Some(Arc::new(checkpoint.clone())),
        }
        let reading = std::mem::take(&mut shared.status.reading);
        shared.status.show(checkpoint);
        for progress in &mut shared.status.reading {
            let Some(old) = reading.iter().find(|old| old.table == progress.table) else { continue };
            (progress.estimate, progress.seconds_left) =
                (old.estimate.map(|rows| rows.max(progress.rows)), old.seconds_left);
        }
        if matches!(shared.status.phase, Phase::Snapshot | Phase::Streaming) {
            shared.status.phase =
                if checkpoint.snapshots.is_empty() { Phase::Streaming } else { Phase::Snapshot };
        }
    }

    pub(crate) fn count(&self, add: impl FnOnce(&mut Status, &mut Counts)) {
        let Shared { status, counts, .. } = &mut *self.lock();
        add(status, counts);
    }

    pub(crate) fn fail(&self, error: &Error) {
        self.count(|status, counts| {
            status.last_error = Some(error.fault(crate::now() / 1_000_000_000));
            *counts.errors.entry(error.code().as_str()).or_default() += 1;
            error.table().into_iter().for_each(|table| counts.table(table).errors += 1);
        });
    }

    /// Counts a warning, and logs it unless it repeats one about the same column.
    pub(crate) fn warn(&self, warning: Warning) {
        let mut shared = self.lock();
        let (kind, table) = (warning.kind.as_str(), warning.table.as_ref().map(TableName::to_string));
        let is_new =
            |column: &String| shared.warned.insert((warning.kind, warning.table.clone(), column.clone()));
        let line = warning.column.as_ref().is_none_or(is_new).then(|| warning.to_string());
        let Shared { status, warning_places, .. } = &mut *shared;
        let at = *warning_places.entry((warning.kind, warning.table)).or_insert_with(|| {
            status.warnings.push(WarningCount {
                kind: kind.to_owned(),
                table,
                count: 0,
                text: String::new(),
            });
            status.warnings.len() - 1
        });
        status.warnings[at].count += 1;
        status.warnings[at].text = warning.text;
        // A standard error that nobody reads must not hold up the status too.
        drop(shared);
        line.into_iter().for_each(|line| tracing::warn!("{line}"));
    }

    /// Writes the status for other processes, if it has changed. Nothing depends on it, so a full disk
    /// only leaves the last one standing.
    pub(crate) fn write(&self, folder: &Path) {
        let mut shared = self.lock();
        if shared.status != shared.written
            && let Ok(text) = serde_json::to_vec(&shared.status)
        {
            let (path, draft) = (folder.join(status::FILE), folder.join("status.new"));
            match std::fs::write(&draft, text).and_then(|()| std::fs::rename(draft, &path)) {
                Ok(()) => shared.written = shared.status.clone(),
                Err(error) => tracing::debug!("cannot write {}: {error}", path.display()),
            }
        }
    }
}

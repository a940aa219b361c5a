//! The handle through which a pipeline's threads keep its status.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Serialize;
use tailrace_core::{Clock, Committed, Observer, Pipeline};
use tailrace_model::{Error, Position, Result, TableName, Warning, WarningKind};
use tailrace_state::{Checkpoint, Resume};

use super::activity::Activity;
use super::counts::Counts;
use super::status::{self, Phase, Status, WarningCount};
use super::warnings::WarningLog;
use crate::failpoints;
use crate::system::{SystemClock, age, unix_seconds};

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
    /// The status in the file. It has a lock of its own, since each commit takes the other and must not wait for the disk.
    written: Arc<Mutex<Status>>,
    pub(crate) activity: Activity,
}

#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub status: Status,
    counts: Counts,
    pub samples: VecDeque<Sample>,
    /// The last checkpoint that was committed.
    pub checkpoint: Option<Arc<Checkpoint>>,
    /// When the transaction after a position committed, if the stream is stuck there.
    pub oldest: Option<(Position, i64)>,
    warning_log: WarningLog,
    /// Where each kind of warning about each table is in the status.
    warning_places: BTreeMap<(WarningKind, Option<TableName>), usize>,
}

impl Shared {
    fn show_checkpoint(&mut self) {
        let Self { status, checkpoint: Some(checkpoint), .. } = self else { return };
        let reading = std::mem::take(&mut status.reading);
        status.show(checkpoint);
        for progress in &mut status.reading {
            if let Some(old) = reading.iter().find(|old| old.table == progress.table) {
                progress.estimate = old.estimate.map(|rows| rows.max(progress.rows));
                progress.seconds_left = old.seconds_left;
            }
        }
        if matches!(status.phase, Phase::Snapshot | Phase::Streaming) {
            status.phase = Phase::working(status.tables_to_read);
        }
    }

    fn count(&mut self, warning: &Warning) {
        let warnings = &mut self.status.warnings;
        let at = *self.warning_places.entry((warning.kind, warning.table.clone())).or_insert_with(|| {
            let table = warning.table.as_ref().map(TableName::to_string);
            warnings.push(WarningCount {
                kind: warning.kind.as_str().to_owned(),
                table,
                count: 0,
                text: String::new(),
            });
            warnings.len() - 1
        });
        warnings[at].count += 1;
        warnings[at].text.clone_from(&warning.text);
    }

    /// `flowing` is the lag as far as the stream itself knows.
    pub fn set_lag(&mut self, flowing: Option<f64>) {
        let oldest = self.oldest.as_ref().filter(|(at, _)| self.status.position.as_ref() == Some(at));
        self.status.backlog.lag_seconds = oldest.map(|(_, time)| age(*time)).or(flowing);
    }
}

impl Monitor {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> Status {
        self.lock().status.clone()
    }

    /// Reads the status with no copy of it.
    pub fn with_status<T>(&self, read: impl FnOnce(&Status) -> T) -> T {
        read(&self.lock().status)
    }

    pub fn counts(&self) -> Counts {
        self.lock().counts.clone()
    }

    /// The last quarter of an hour.
    pub fn samples(&self) -> Vec<Sample> {
        self.lock().samples.iter().copied().collect()
    }

    /// Shows why the pipeline's worker is out of its group. It is then no standby.
    pub fn show(&self, error: &Error) {
        self.fail(error);
        self.update(|status| {
            if status.phase == Phase::Standby {
                status.phase = Phase::Retrying;
            }
        });
    }

    /// The last checkpoint that was committed.
    pub fn checkpoint(&self) -> Option<Arc<Checkpoint>> {
        self.lock().checkpoint.clone()
    }

    /// Says that this worker does not have the pipeline, or with `false` that it is about to start it.
    pub fn stand_by(&self, stands_by: bool) {
        let mut shared = self.lock();
        let Status { messages, rows, bytes, retries, .. } = shared.status;
        let phase = if stands_by { Phase::Standby } else { Phase::Starting };
        shared.status = Status { phase, messages, rows, bytes, retries, ..Status::default() };
        shared.checkpoint = None;
        shared.oldest = None;
        shared.samples.clear();
        shared.warning_log = WarningLog::default();
        shared.warning_places.clear();
    }

    /// Takes warnings that have come at once.
    pub(crate) fn warn_of_all(&self, warnings: &[Warning]) {
        for warning in warnings {
            self.lock().count(warning);
        }
        for line in Warning::lines(warnings) {
            tracing::warn!("{line}");
        }
    }

    /// Sums up the warnings that were too many for a line each, and began at least this long ago.
    pub(crate) fn log_held_warnings(&self, age: Duration) {
        let lines = self.lock().warning_log.held_lines(age);
        for line in lines {
            tracing::warn!("{line}");
        }
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.lock().status);
    }

    pub(crate) fn set_lag(&self, flowing: Option<f64>) {
        self.lock().set_lag(flowing);
    }

    /// Takes the checkpoint that an attempt begins with.
    pub(crate) fn keep(&self, checkpoint: Checkpoint) {
        let mut shared = self.lock();
        shared.checkpoint = Some(Arc::new(checkpoint));
        shared.show_checkpoint();
    }

    /// Says that the first commit has been made.
    pub(crate) fn note_started(&self) {
        self.update(|status| status.phase = Phase::working(status.tables_to_read));
    }

    pub(crate) fn note_commit(&self, Committed { writes, sent }: Committed) -> Result<()> {
        let mut shared = self.lock();
        let Shared { status, counts, checkpoint, .. } = &mut *shared;
        status.messages += sent.messages;
        for (name, rows, bytes) in sent.tables() {
            let table = counts.table(name);
            table.rows += rows;
            table.bytes += bytes;
            status.rows += rows;
            status.bytes += bytes;
        }
        let now = SystemClock.unix_nanos() / 1000;
        for time in sent.source_times {
            counts.delays.add((now - time).max(0) as f64 / 1e6);
        }
        let checkpoint = Arc::make_mut(checkpoint.get_or_insert_default());
        checkpoint.apply(&writes)?;
        status.show_head(&checkpoint.head);
        if writes.len() > 1 {
            self.activity.note_written();
            shared.show_checkpoint();
        }
        Ok(())
    }

    /// Takes the point before which every change is durable.
    pub(crate) fn note_delivered(&self, resume: Option<&Resume>) {
        if let Some(resume) = resume.filter(|resume| !resume.is_by_gtids()) {
            self.update(|status| status.position = Some(resume.position.clone()));
        }
    }

    pub(crate) fn note_progress_of(&self, pipeline: &Pipeline<'_>) {
        let mut shared = self.lock();
        shared.set_lag(pipeline.lag());
        for (name, estimate) in pipeline.estimates() {
            if let Some(progress) =
                shared.status.reading.iter_mut().find(|progress| progress.table == name.to_string())
            {
                progress.estimate = estimate.rows;
                progress.seconds_left = estimate.seconds_left;
            }
        }
    }

    /// Writes the status for other processes, if it has changed. Nothing depends on it, so a full disk
    /// only leaves the last one standing.
    pub(crate) fn write(&self, folder: &Path) {
        let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(status) = self.with_status(|status| (*status != *written).then(|| status.clone()))
            && let Ok(text) = serde_json::to_vec(&status)
        {
            let path = folder.join(status::FILE);
            let draft = folder.join("status.new");
            match std::fs::write(&draft, text).and_then(|()| std::fs::rename(draft, &path)) {
                Ok(()) => *written = status,
                Err(error) => tracing::debug!("cannot write {}: {error}", path.display()),
            }
        }
    }
}

impl Observer for Monitor {
    fn warn(&self, warning: Warning) {
        let mut shared = self.lock();
        shared.count(&warning);
        let line = shared.warning_log.line(&warning);
        // A standard error that nobody reads must not hold up the status too.
        drop(shared);
        if let Some(line) = line {
            tracing::warn!("{line}");
        }
    }

    fn fail(&self, error: &Error) {
        let Shared { status, counts, .. } = &mut *self.lock();
        status.last_error = Some(error.report(unix_seconds()));
        *counts.errors.entry(error.code().as_str()).or_default() += 1;
        if let Some(table) = error.table() {
            counts.table(table).errors += 1;
        }
    }

    fn note_progress(&self) {
        self.activity.note_progress();
    }

    fn failpoint(&self, name: &'static str) -> Result<()> {
        failpoints::point(name);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_disk_does_not_keep_the_status_locked() {
        let (monitor, folder) = (Monitor::default(), tempfile::tempdir().unwrap());
        // A pipe stands for the disk, and takes less than this until it is read.
        monitor.update(|status| status.host = "h".repeat(2 << 20));
        let draft = folder.path().join("status.new");
        assert!(std::process::Command::new("mkfifo").arg(&draft).status().unwrap().success());
        std::thread::scope(|scope| {
            scope.spawn(|| monitor.write(folder.path()));
            let pipe = std::fs::File::open(&draft).unwrap();
            assert!(monitor.shared.try_lock().is_ok());
            assert_eq!(
                serde_json::from_reader::<_, Status>(std::io::BufReader::new(pipe)).unwrap().host.len(),
                2 << 20
            );
        });
    }
}

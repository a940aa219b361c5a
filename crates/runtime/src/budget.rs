//! Shares one process's memory among its pipelines. Each has a fixed part for its stream, and they take turns
//! with the rest, which is for snapshots.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tailrace_core::Limits;
use tailrace_model::{Code, Error, Result};
use tailrace_sink::DEFAULT_QUEUE_BYTES;

use crate::settings::Settings;

const MIB: usize = 1 << 20;
/// What the program takes with no pipeline, and room for the allocator.
const BASE: usize = 48 * MIB;
/// What a stream takes with a backlog, besides the messages that wait for Kafka.
const STREAM: usize = 20 * MIB;
/// The least and the most that a snapshot is given.
const READER: (usize, usize) = (32 * MIB, 96 * MIB);
/// How long a snapshot may go on while another waits.
const TURN: Duration = Duration::from_secs(10);

/// Clones share it.
#[derive(Clone, Debug)]
pub struct Budget {
    queue_bytes: usize,
    reader_bytes: usize,
    readers: usize,
    /// The pipelines that have tables to read. The first `readers` have their turn.
    line: Arc<Mutex<VecDeque<Arc<()>>>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { queue_bytes: DEFAULT_QUEUE_BYTES, reader_bytes: READER.1, readers: 1, line: Arc::default() }
    }
}

impl Budget {
    /// `limit` is in MiB. By default it is 512, or 32 for each pipeline.
    pub fn new(limit: Option<usize>, pipelines: usize) -> Result<Self> {
        let limit = limit.unwrap_or(512.max(32 * pipelines)).saturating_mul(MIB);
        let pipelines = pipelines.max(1);
        // A buffer of messages may be half empty.
        let least = BASE + pipelines * (STREAM + 2 * MIB) + READER.0;
        let Some(spare) = limit.checked_sub(least) else {
            let what = format!("`--memory` is too little for this many pipelines, which is {pipelines}");
            return Err(Error::new(Code::Config, what).fix(format!("give it {} or more", least / MIB)));
        };
        let queue_bytes = (MIB + spare / 8 / pipelines).min(DEFAULT_QUEUE_BYTES);
        let rest = limit - BASE - pipelines * (STREAM + 2 * queue_bytes);
        let readers = (rest / (READER.0 + 8 * MIB)).clamp(1, pipelines);
        Ok(Self { queue_bytes, reader_bytes: (rest / readers).min(READER.1), readers, line: Arc::default() })
    }

    /// Keeps a pipeline's sink within its part.
    pub fn fit(&self, settings: &mut Settings) {
        settings.output.limit_queue(self.queue_bytes);
    }

    /// How much may wait for a pipeline's writer.
    pub(crate) fn writer_bytes(&self) -> usize {
        (self.queue_bytes / 8).min(2 * MIB)
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits {
            chunk_bytes: self.reader_bytes / 3 * 2,
            overlay_bytes: self.reader_bytes / 3,
            ..Limits::default()
        }
    }

    fn line(&self) -> MutexGuard<'_, VecDeque<Arc<()>>> {
        self.line.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn queue_up(&self) -> SnapshotPermit {
        let mark = Arc::new(());
        self.line().push_back(mark.clone());
        SnapshotPermit { budget: self.clone(), mark, since: None }
    }
}

/// A place in the line of snapshots, until it is dropped.
pub(crate) struct SnapshotPermit {
    budget: Budget,
    mark: Arc<()>,
    since: Option<Instant>,
}

impl SnapshotPermit {
    pub fn is_up(&mut self) -> bool {
        let is_up =
            self.budget.line().iter().take(self.budget.readers).any(|mark| Arc::ptr_eq(mark, &self.mark));
        self.since = self.since.or(is_up.then(Instant::now));
        is_up
    }

    /// Whether it has had its time, and another waits.
    pub fn is_spent(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() >= TURN)
            && self.budget.line().len() > self.budget.readers
    }
}

impl Drop for SnapshotPermit {
    fn drop(&mut self) {
        self.budget.line().retain(|mark| !Arc::ptr_eq(mark, &self.mark));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_never_outgrow_the_limit() {
        for (limit, pipelines) in [(102, 1), (512, 1), (512, 16), (432, 16), (4096, 16), (8192, 200)] {
            let Budget { queue_bytes, reader_bytes, readers, .. } =
                Budget::new(Some(limit), pipelines).unwrap();
            assert!(reader_bytes >= READER.0);
            assert!(BASE + pipelines * (STREAM + 2 * queue_bytes) + readers * reader_bytes <= limit * MIB);
        }
        assert!(Budget::new(Some(431), 16).unwrap_err().to_string().contains("432"));
    }

    #[test]
    fn turns_come_in_order_and_end_only_if_another_waits() {
        let budget = Budget::default();
        let mut first = budget.queue_up();
        first.since = Instant::now().checked_sub(TURN);
        assert!(first.is_up() && !first.is_spent());
        let (mut second, mut third) = (budget.queue_up(), budget.queue_up());
        assert!(first.is_spent() && !second.is_up());
        drop(first);
        assert!(second.is_up() && !second.is_spent() && !third.is_up());
    }
}

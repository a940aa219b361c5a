//! Shares one process's memory and cores among its pipelines. Each has a fixed part for its stream, and they take turns
//! with the rest, which is for snapshots.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tailrace_core::{EncodeAhead, Limits};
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
/// The least and the most that rows which other threads have encoded may take in the core. As much again is on its way there.
const ENCODED: (usize, usize) = (8 * MIB, 16 * MIB);
/// The most threads that encode for a pipeline. As many compress.
const MOST_THREADS: usize = 4;
/// How long a snapshot may go on while another waits.
const TURN: Duration = Duration::from_secs(10);

/// Clones share it.
#[derive(Clone, Debug)]
pub struct Budget {
    queue_bytes: usize,
    reader_bytes: usize,
    readers: usize,
    threads: usize,
    /// 0 if the core encodes all rows.
    encoded_bytes: usize,
    /// The pipelines that have tables to read. The first `readers` have their turn.
    line: Arc<Mutex<VecDeque<Arc<()>>>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self::of(400 * MIB, None, 1)
    }
}

impl Budget {
    /// `limit` is in MiB. By default it is 512, or 32 for each pipeline, and the cores are all that the process may use.
    pub fn new(limit: Option<usize>, cores: Option<NonZeroUsize>, pipelines: usize) -> Result<Self> {
        let limit = limit.unwrap_or(512.max(32 * pipelines)).saturating_mul(MIB);
        let pipelines = pipelines.max(1);
        // A buffer of messages may be half empty.
        let least = BASE + pipelines * (STREAM + 2 * MIB) + READER.0;
        let Some(spare) = limit.checked_sub(least) else {
            let what = format!("`--memory` is too little for this many pipelines, which is {pipelines}");
            return Err(Error::new(Code::Config, what).fix(format!("give it {} or more", least / MIB)));
        };
        Ok(Self::of(spare, cores, pipelines))
    }

    /// `spare` is the memory beyond the least that these pipelines need.
    fn of(spare: usize, cores: Option<NonZeroUsize>, pipelines: usize) -> Self {
        let cores = cores.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let threads = (cores / 2).clamp(1, MOST_THREADS);
        let queue_bytes = (MIB + spare / 6 / pipelines).min(DEFAULT_QUEUE_BYTES);
        let share = spare / 8 / pipelines;
        let encoded_bytes = if threads > 1 && share >= ENCODED.0 { share.min(ENCODED.1) } else { 0 };
        let rest = READER.0 + spare - pipelines * 2 * (queue_bytes - MIB + encoded_bytes);
        let readers = (rest / (READER.0 + 8 * MIB)).clamp(1, pipelines);
        let reader_bytes = (rest / readers).min(READER.1);
        Self { queue_bytes, reader_bytes, readers, threads, encoded_bytes, line: Arc::default() }
    }

    /// Keeps a pipeline's sink within its part.
    pub(crate) fn fit(&self, mut settings: Settings) -> Settings {
        settings.output.limit(self.queue_bytes, self.threads);
        settings
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// How much may wait for a pipeline's writer.
    pub(crate) fn writer_bytes(&self) -> usize {
        (self.queue_bytes / 8).min(2 * MIB)
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits {
            spool_bytes: (self.queue_bytes / 4).min(Limits::default().spool_bytes),
            chunk_bytes: self.reader_bytes / 3 * 2,
            overlay_bytes: self.reader_bytes / 3,
            encode_ahead: (self.encoded_bytes > 0).then_some(EncodeAhead {
                least_columns: 12,
                least_bytes: 32 << 10,
                held_bytes: self.encoded_bytes,
            }),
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
        for (limit, pipelines) in
            [(102, 1), (166, 1), (512, 1), (512, 4), (512, 16), (432, 16), (4096, 16), (8192, 200)]
        {
            let Budget { queue_bytes, reader_bytes, readers, encoded_bytes, .. } =
                Budget::new(Some(limit), NonZeroUsize::new(8), pipelines).unwrap();
            assert!(reader_bytes >= READER.0);
            assert!(
                BASE + pipelines * (STREAM + 2 * (queue_bytes + encoded_bytes)) + readers * reader_bytes
                    <= limit * MIB
            );
        }
        assert!(Budget::new(Some(431), None, 16).unwrap_err().to_string().contains("432"));
    }

    #[test]
    fn threads_encode_only_where_there_are_cores_and_memory_for_them() {
        let threads = |cores, pipelines| {
            let budget = Budget::new(None, NonZeroUsize::new(cores), pipelines).unwrap();
            budget.limits().encode_ahead.map(|_| budget.threads())
        };
        assert_eq!([3, 4, 8, 64].map(|cores| threads(cores, 1)), [None, Some(2), Some(4), Some(4)]);
        assert_eq!([5, 6].map(|pipelines| threads(8, pipelines)), [Some(4), None]);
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

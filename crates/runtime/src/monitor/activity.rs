//! What the core's and the writer's threads are doing, in a form that another can sample even while they are stuck.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

use tailrace_model::Side;

#[derive(Clone, Debug, Default)]
pub(crate) struct Activity(Arc<Gauges>);

#[derive(Debug, Default)]
struct Gauges {
    /// What the core waits for.
    side: AtomicU8,
    steps: AtomicU64,
    is_writing: AtomicBool,
    writes: AtomicU64,
}

impl Activity {
    /// Counts the time that `work` takes on the core's thread against `side`.
    pub fn during<T>(&self, side: Side, work: impl FnOnce() -> T) -> T {
        self.0.side.store(side as u8, Relaxed);
        let outcome = work();
        self.0.side.store(Side::Tailrace as u8, Relaxed);
        outcome
    }

    /// The core's progress does not count while the writer is at work, and may be stuck.
    pub fn note_progress(&self) {
        if !self.0.is_writing.load(Relaxed) {
            self.0.steps.fetch_add(1, Relaxed);
        }
    }

    pub fn set_writing(&self, is_writing: bool) {
        self.0.is_writing.store(is_writing, Relaxed);
    }

    pub fn note_written(&self) {
        self.0.writes.fetch_add(1, Relaxed);
    }

    /// Where the time goes at this moment, and a number that grows with all progress.
    pub fn sample(&self) -> (Side, u64) {
        let side = match Side::ALL[usize::from(self.0.side.load(Relaxed))] {
            Side::Source if self.0.is_writing.load(Relaxed) => Side::Sink,
            side => side,
        };
        (side, self.0.steps.load(Relaxed) + self.0.writes.load(Relaxed))
    }
}

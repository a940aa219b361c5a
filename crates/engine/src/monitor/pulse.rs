use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use super::Side;

/// What the engine's thread is doing, in a form cheap enough to note for every message. Another thread
/// samples it, and so can tell even while this one is stuck.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pulse(Arc<(AtomicU8, AtomicU64)>);

impl Pulse {
    #[inline]
    pub fn at(&self, side: Side) {
        self.0.0.store(side as u8, Relaxed);
    }

    /// Counts the time that `work` takes against `side`.
    #[inline]
    pub fn during<T>(&self, side: Side, work: impl FnOnce() -> T) -> T {
        self.at(side);
        let outcome = work();
        self.at(Side::Tailrace);
        outcome
    }

    /// Notes progress. One thread calls it.
    #[inline]
    pub fn beat(&self) {
        self.0.1.store(self.0.1.load(Relaxed) + 1, Relaxed);
    }

    pub(super) fn sample(&self) -> (Side, u64) {
        (Side::ALL[usize::from(self.0.0.load(Relaxed))], self.0.1.load(Relaxed))
    }
}

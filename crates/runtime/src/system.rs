//! The machine's clock and threads.

use std::sync::LazyLock;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use tailrace_core::Clock;
use tailrace_model::{Code, Error, Result};

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    fn unix_nanos(&self) -> i64 {
        std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as i64)
    }
}

pub(crate) fn unix_seconds() -> i64 {
    SystemClock.unix_nanos() / 1_000_000_000
}

/// The seconds since a time in microseconds, to the millisecond.
pub(crate) fn age(time: i64) -> f64 {
    ((SystemClock.unix_nanos() / 1000 - time).max(0) / 1000) as f64 / 1000.0
}

/// Starts a thread that logs under its pipeline's name.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let span = tracing::Span::current();
    Builder::new().name(name.to_owned()).spawn(move || span.in_scope(work)).map_err(no_thread)
}

pub(crate) fn no_thread(error: std::io::Error) -> Error {
    Error::new(Code::Internal, "cannot start a thread").cause(error).fix("raise the limit on processes")
}

pub(crate) fn thread_ended() -> Error {
    Error::new(Code::Internal, "a thread ended without a result")
        .fix("start again, and report this with the log; the checkpoint is intact")
}

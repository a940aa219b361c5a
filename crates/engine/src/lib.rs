//! One pipeline: snapshot rows and binlog changes in one order, and a checkpoint that is a point in it.
//!
//! One thread decides everything. Other threads only read: the binlog, and chunks of tables. After any
//! failure the engine forgets all but the last checkpoint, so a retry and a restart are the same path.

mod aside;
mod budget;
mod change_queue;
mod changes;
mod check;
pub mod faults;
mod hiding;
mod ledger;
mod lookout;
mod monitor;
mod prepared;
mod publish;
mod requests;
mod savepoints;
mod scan;
pub mod seats;
mod settings;
mod snapshot;
mod source;
mod spool;
mod start;
mod statements;
mod stream;
mod supervisor;
mod survey;
mod topics;
mod transaction;
pub mod verify;

pub use budget::Budget;
pub use check::{Finding, captured_tables, check};
pub use ledger::Ledger;
pub use monitor::{
    Backlog, Counts, Delays, Monitor, Phase, RepairOutcome, Sample, Status, TableCounts, TableFault,
    TableProgress, WarningCount, measure_backlog,
};
pub use requests::{is_paused, read_checkpoint, request_pause, request_snapshot, require_checkpoint};
pub use settings::{Handover, OnPurged, OnTableError, Output, Rename, Settings, SnapshotSettings, Startup};
pub use supervisor::{RunOptions, run};
pub use survey::Survey;
pub use tailrace_model::Side;
use tailrace_model::{Code, Error, Result};
pub use topics::adopt;

/// Nanoseconds since 1970.
fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as i64)
}

/// The seconds since a time in microseconds, to the millisecond.
fn age(time: i64) -> f64 {
    ((now() / 1000 - time).max(0) / 1000) as f64 / 1000.0
}

/// Logs an error that is not the one to end the pipeline.
fn log_error(error: &Error) {
    tracing::error!(code = error.code().as_str(), fix = error.for_log().fix, "{}", error.summary());
}

/// Starts a thread that logs under its pipeline's name.
fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<std::thread::JoinHandle<T>> {
    let span = tracing::Span::current();
    let started = std::thread::Builder::new().name(name.to_owned()).spawn(move || span.in_scope(work));
    started.map_err(|error| {
        Error::new(Code::Internal, "cannot start a thread").cause(error).fix("raise the limit on processes")
    })
}

fn thread_ended() -> Error {
    Error::new(Code::Internal, "a reading thread ended without a result")
        .fix("start again, and report this with the log; the checkpoint is intact")
}

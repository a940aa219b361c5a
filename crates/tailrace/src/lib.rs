//! MySQL change data capture, as the `tailrace` program and as a library.
//!
//! A [`Pipeline`] takes the program's config, and has its snapshot, its checkpoint and its retries. It gives typed
//! changes:
//!
//! ```no_run
#![doc = include_str!("../examples/changes.rs")]
//! ```
//!
//! or hands the messages of any envelope to a [`Sink`]. [`decode`] reads the JSON envelopes:
//!
//! ```
//! use tailrace::{Envelope, decode::decode};
//!
//! let message = br#"{"database":"shop","table":"t","type":"update","data":{"id":7,"n":1.10},"old":{"n":null}}"#;
//! let events = decode(Envelope::MaxwellJson, message)?;
//! let rows: Vec<_> = events[0].changelog().iter().map(|(kind, row)| format!("{kind} {row}")).collect();
//! assert_eq!(rows, [r#"-U {"id":7,"n":null}"#, r#"+U {"id":7,"n":1.10}"#]);
//! # Ok::<(), tailrace::decode::BadMessage>(())
//! ```

#![warn(missing_docs)]

mod cli;
mod commands;
mod config;
mod embed;
mod group;
mod http;
mod import;
mod logging;
mod progress;
mod text;

#[doc(hidden)]
pub use cli::main;
pub use embed::{
    Batch, Change, Changes, Error, Message, Operation, Pipeline, Row, Sink, SinkError, Stopper, Table, Value,
};
pub use tailrace_format::{Envelope, decode};
use tailrace_runtime::{Monitor, RunOptions, Settings};

/// A pipeline of this process.
#[derive(Clone)]
struct PipelineHandle {
    settings: Settings,
    monitor: Monitor,
}

impl PipelineHandle {
    /// An error names the pipeline, unless it `is_alone`.
    fn run(&self, options: &RunOptions, is_alone: bool) -> tailrace_model::Result<()> {
        let name = &self.settings.name;
        let _span = tracing::error_span!("run", pipeline = %name).entered();
        let named = |error: tailrace_model::Error| {
            if is_alone { error } else { error.at(format_args!("pipeline {name}")) }
        };
        tailrace_runtime::run(&self.settings, options).map_err(named)
    }
}

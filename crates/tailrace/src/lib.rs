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
mod deadline;
mod embed;
mod group;
mod handle;
mod http;
mod import;
mod json;
mod logging;
mod progress;

#[doc(hidden)]
pub use cli::main;
pub use embed::{
    Batch, Change, Changes, Error, Message, Operation, Pipeline, Row, Sink, SinkError, Stopper, Table, Value,
};
pub use tailrace_consumer::decode;
pub use tailrace_format::Envelope;

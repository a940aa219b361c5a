//! MySQL change data capture to Kafka, exactly once.
//!
//! This crate is the `tailrace` program, which the project's README and `docs/` describe. As a library it
//! reads the JSON envelopes:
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

mod cli;
mod commands;
mod config;
mod http;
mod logging;
mod progress;

#[doc(hidden)]
pub use cli::main;
pub use tailrace_format::{Envelope, decode};

/// A pipeline of this process.
#[derive(Clone)]
struct Watched {
    settings: tailrace_engine::Settings,
    monitor: tailrace_engine::Monitor,
}

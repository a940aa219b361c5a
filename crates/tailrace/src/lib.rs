//! MySQL change data capture to Kafka, exactly once.
//!
//! This crate is the `tailrace` program. The project's README and `docs/` describe its use.

mod cli;
mod commands;
mod config;
mod http;
mod logging;
mod metrics;
mod progress;

#[doc(hidden)]
pub use cli::main;

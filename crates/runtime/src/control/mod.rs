//! How commands reach a pipeline: through a few records, in its control topic if it writes to Kafka, and else in its folder.
//!
//! | key | record | written by |
//! |---|---|---|
//! | `paused` | a pause | a command |
//! | a request's id | the request, and later in its place the outcome | a command; then the pipeline |
//! | a process's id | its status | the process, when its phase changes and when `question` does |
//! | `signals` | how far the signal topic has been read | the pipeline |
//! | `question` | anything new | a command that asks who is there |

mod client;
mod entries;
mod folder;
mod inbox;
mod signals;
mod upgrade;

pub use client::{Control, Reply, Waiting};
pub(crate) use inbox::Inbox;
pub(crate) use signals::Signals;

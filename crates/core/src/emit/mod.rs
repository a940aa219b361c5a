//! From changes to messages, and from messages to batches.

mod emitter;
pub mod layout;
mod outbox;
pub mod plans;
mod topic_names;
mod topics_ahead;

pub(crate) use emitter::{Address, Emitter, TableOutput};
pub use topic_names::TopicNames;
pub(crate) use topics_ahead::TopicsAhead;

//! From changes to messages, and from messages to batches.

mod batcher;
mod emitter;
mod event_topics;
pub mod layout;
pub mod plans;
mod table_output;
mod topic_names;
mod topics_ahead;

pub(crate) use emitter::{Address, Emitter};
pub(crate) use table_output::TableOutput;
pub use topic_names::TopicNames;
pub(crate) use topics_ahead::TopicsAhead;

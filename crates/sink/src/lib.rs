//! Where messages go. A sink takes bytes, and knows nothing of MySQL or of envelopes.

mod kafka;
mod lines;
mod registry;

use std::collections::BTreeMap;

pub use kafka::{
    Delivery, Extent, Kafka, KafkaOptions, KafkaSink, ReadFrom, Received, TopicOptions, TopicReader,
};
pub use lines::LineSink;
pub use registry::{RegistryClient, RegistryOptions};
use tailrace_model::{Message, Result};

/// Checkpoint records to set, or with `None` to remove.
pub type StateWrites = BTreeMap<String, Option<Vec<u8>>>;

/// A topic of the sink that returned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topic(usize);

/// After any error a sink must be dropped: what it holds since the last commit is of unknown fate.
pub trait Sink {
    /// Opens a topic, and creates it if it is missing.
    fn topic(&mut self, name: &str) -> Result<Topic>;

    /// For each of these topics, the size of the largest message that it takes, or why it would take none.
    /// It creates nothing.
    fn survey(&self, names: &[String]) -> Result<Vec<Result<usize>>> {
        Ok(vec![Ok(usize::MAX); names.len()])
    }

    /// The largest [`Message::size`] that the topic takes.
    fn max_size(&self, topic: Topic) -> usize;

    /// Queues a message, and waits while the queue is full.
    fn send(&mut self, topic: Topic, message: Message<'_>) -> Result<()>;

    /// The path and length that an output file has with all that was sent.
    fn output(&self) -> Option<(String, u64)> {
        None
    }

    /// Returns once every message is durable. A transactional sink stores `state` in the same step.
    fn commit(&mut self, state: &StateWrites) -> Result<()>;
}

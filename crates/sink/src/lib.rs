//! Where messages go. A sink takes bytes, and knows nothing of MySQL or of envelopes.

mod connector;
mod kafka;
mod lines;
mod partitioned;
mod pravega;
mod read;
mod registry;

use std::collections::BTreeMap;

pub use connector::{Connector, RowSink};
pub use kafka::{Delivery, Group, Kafka, KafkaOptions, KafkaSink, StateTopic, TopicOptions, TopicReader};
pub use lines::LineSink;
pub use partitioned::{Growth, Partitioned, TopicState};
pub use pravega::{GroupOptions, Policy, PravegaOptions, stream_name};
pub use read::{Extent, ReadBack, ReadFrom, Received};
pub use registry::{RegistryClient, RegistryOptions};
use tailrace_model::{Message, Result};

/// Checkpoint records to set, or with `None` to remove.
pub type StateWrites = BTreeMap<String, Option<Vec<u8>>>;

/// A topic of the sink that returned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topic(pub usize);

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
    fn max_size(&self, _topic: Topic) -> usize {
        usize::MAX
    }

    /// Queues a message, and waits while the queue is full.
    fn send(&mut self, topic: Topic, message: Message<'_>) -> Result<()>;

    /// What the checkpoint keeps for the sink, with all that was sent: for a file, its path and length.
    fn output(&self) -> Option<(String, u64)> {
        None
    }

    /// Returns once every message is durable. A transactional sink stores `state` in the same step.
    fn commit(&mut self, state: &StateWrites) -> Result<()>;

    /// Whether consumers see what was committed only after [`Self::reveal`].
    fn has_second_phase(&self) -> bool {
        false
    }

    /// Called once the checkpoint of the last commit is on disk. After a crash between the two,
    /// [`Connector::open`] must do it instead.
    fn reveal(&mut self) -> Result<()> {
        Ok(())
    }

    /// Set if its topics have partitions, and can be deleted or changed behind its back.
    fn partitioned(&mut self) -> Option<&mut dyn Partitioned> {
        None
    }

    /// Set if it takes changes as values, in place of their messages.
    fn rows(&mut self) -> Option<&mut dyn RowSink> {
        None
    }
}

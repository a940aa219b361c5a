//! What Pulsar and RocketMQ share: connections, the keeping of partitioned topics, and reading them back.

mod link;
mod reader;
mod sink;

pub use link::Servers;
pub(crate) use link::{Link, System, unusable_ca};
pub(crate) use reader::{Log, QueueReader};
pub(crate) use sink::{Producer, QueueSink};

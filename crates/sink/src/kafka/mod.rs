//! Kafka. librdkafka looks after topics and reads them, and [`producer`] writes.

mod client;
mod cluster;
mod compacted;
mod control_topic;
mod group;
mod native_admin;
mod options;
mod partitioner;
mod producer;
mod reader;
mod sink;
mod state_topic;
mod topic_watch;
mod topics;

pub use cluster::Kafka;
pub use group::Group;
pub use options::{DEFAULT_QUEUE_BYTES, Delivery, KafkaOptions, TopicOptions};
pub use reader::TopicReader;

//! Kafka. librdkafka looks after topics and reads them, and [`producer`] writes.

mod client;
mod cluster;
mod compacted;
mod control_topic;
mod credentials;
mod group;
mod native_admin;
mod native_login;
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
pub use options::{DEFAULT_QUEUE_BYTES, Delivery, KafkaOptions, TopicGroup, TopicOptions};
pub use partitioner::Partitioner;
pub use reader::TopicReader;

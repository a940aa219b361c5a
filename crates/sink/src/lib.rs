//! Where messages go. A sink takes bytes, and knows nothing of MySQL or of envelopes.

mod clock;
mod connect;
mod connector;
mod journal;
mod kafka;
mod lines;
mod output;
mod pravega;
mod pulsar;
mod queue;
mod registry;
mod rocketmq;
mod socket;

pub use connect::{Connect, Shell, Task};
pub use connector::{Connector, ControlStore, OpenSink};
pub use kafka::{
    DEFAULT_QUEUE_BYTES, Delivery, Group, Kafka, KafkaOptions, Partitioner, TopicGroup, TopicOptions,
    TopicReader,
};
pub use output::Output;
pub use pravega::{GroupOptions, Policy, PravegaOptions, stream_name};
pub use pulsar::PulsarOptions;
pub use queue::Servers;
pub use registry::{RegistryLogin, RegistryOptions, Unregistered};
pub use rocketmq::{RocketMqOptions, rocketmq_topic};

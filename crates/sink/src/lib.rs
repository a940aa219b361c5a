//! Where messages go. A sink takes bytes, and knows nothing of MySQL or of envelopes.

mod connector;
mod kafka;
mod lines;
mod output;
mod pravega;
mod registry;

pub use connector::{Connector, ControlStore, OpenSink};
pub use kafka::{
    DEFAULT_QUEUE_BYTES, Delivery, Group, Kafka, KafkaOptions, Partitioner, TopicGroup, TopicOptions,
    TopicReader,
};
pub use output::Output;
pub use pravega::{GroupOptions, Policy, PravegaOptions, stream_name};
pub use registry::{RegistryLogin, RegistryOptions, Unregistered};

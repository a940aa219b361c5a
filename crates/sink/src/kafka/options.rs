//! How a pipeline uses Kafka.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_model::{Secret, pattern};

/// The most that messages which wait for the broker take by default.
pub const DEFAULT_QUEUE_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    #[default]
    ExactlyOnce,
    AtLeastOnce,
}

/// How missing topics are created. What is not set takes the broker's default.
#[derive(Clone, Debug, Default)]
pub struct TopicOptions {
    pub partitions: Option<u16>,
    pub replication: Option<u8>,
    pub retention_ms: Option<i64>,
    /// `None` compacts those that it suits, unless `retention_ms` is set.
    pub compact: Option<bool>,
    /// For each setting the first that has it wins, and then the above.
    pub groups: Vec<TopicGroup>,
}

#[derive(Clone, Debug)]
pub struct TopicGroup {
    pub names: Vec<String>,
    pub exclude: Vec<String>,
    pub partitions: Option<u16>,
    pub replication: Option<u8>,
    pub config: BTreeMap<String, String>,
}

/// The settings of a topic that is compacted because that suits it. Consumers keep the seven days that Kafka retains by
/// default.
pub(super) const COMPACTION: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("min.compaction.lag.ms", "604800000")];

impl TopicOptions {
    pub(super) fn groups_of(&self, topic: &str) -> impl DoubleEndedIterator<Item = &TopicGroup> {
        let has = move |patterns: &[String]| patterns.iter().any(|own| pattern::matches(own, topic, false));
        self.groups.iter().filter(move |group| has(&group.names) && !has(&group.exclude))
    }

    pub(super) fn chooses_compaction(&self, topic: &str) -> bool {
        let settings = self.settings(topic);
        self.compact.is_none()
            && !["retention.ms", "cleanup.policy", COMPACTION[1].0]
                .iter()
                .any(|key| settings.contains_key(key))
    }

    pub(super) fn settings(&self, topic: &str) -> BTreeMap<&str, String> {
        let retention = self.retention_ms.map(|time| ("retention.ms", time.to_string()));
        let policy = if retention.is_some() { "compact,delete" } else { "compact" };
        let policy = (self.compact == Some(true)).then(|| ("cleanup.policy", policy.to_owned()));
        let own = self
            .groups_of(topic)
            .rev()
            .flat_map(|group| &group.config)
            .map(|(key, value)| (key.as_str(), value.clone()));
        retention.into_iter().chain(policy).chain(own).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct KafkaOptions {
    pub brokers: String,
    pub delivery: Delivery,
    pub topics: TopicOptions,
    /// For librdkafka. Any of them may be a secret.
    pub properties: BTreeMap<String, Secret>,
    /// The most that the process can spare for messages that wait for the broker.
    pub queue_limit: Option<usize>,
    /// How many threads may compress them.
    pub threads: usize,
}

impl KafkaOptions {
    /// How many bytes of messages may wait for their batches to fill.
    pub(super) fn queue_size(&self) -> usize {
        let stated = self.properties.get("queue.buffering.max.kbytes");
        let stated = stated.and_then(|size| size.expose().parse::<usize>().ok()).map(|size| size << 10);
        stated.or(self.queue_limit).unwrap_or(DEFAULT_QUEUE_BYTES)
    }

    /// How long the broker lets a transaction stay open.
    pub fn transaction_timeout(&self) -> Duration {
        let stated =
            self.properties.get("transaction.timeout.ms").and_then(|time| time.expose().parse().ok());
        Duration::from_millis(stated.unwrap_or(60_000))
    }
}

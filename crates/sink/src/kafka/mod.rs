//! Kafka, through librdkafka.

mod client;
mod group;
mod native_admin;
mod partitioner;
mod producer;
mod reader;
mod stage;
mod state_topic;
mod topic_watch;
mod topics;

use std::collections::BTreeMap;
use std::time::Duration;

use client::Link;
pub use group::Group;
pub use producer::KafkaSink;
pub use reader::TopicReader;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use state_topic::StateTopic;
use tailrace_model::{Code, Error, Result, Secret, Stop};
use uuid::Uuid;

type StateRecords = BTreeMap<String, Vec<u8>>;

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
    pub compact: bool,
}

impl TopicOptions {
    fn settings(&self) -> Vec<(&'static str, String)> {
        let retention = self.retention_ms.map(|time| ("retention.ms", time.to_string()));
        let policy = if retention.is_some() { "compact,delete" } else { "compact" };
        retention.into_iter().chain(self.compact.then(|| ("cleanup.policy", policy.to_owned()))).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct KafkaOptions {
    pub brokers: String,
    pub delivery: Delivery,
    pub topics: TopicOptions,
    /// For librdkafka. Any of them may be a secret.
    pub properties: BTreeMap<String, Secret>,
}

impl KafkaOptions {
    /// Bounds the messages that wait for the broker, unless the user has.
    pub fn limit_queue(&mut self, bytes: usize) {
        self.properties
            .entry(producer::QUEUE_KBYTES.to_owned())
            .or_insert(Secret::new((bytes >> 10).to_string()));
    }

    /// How long the broker lets a transaction stay open.
    pub fn transaction_timeout(&self) -> Duration {
        let stated =
            self.properties.get("transaction.timeout.ms").and_then(|time| time.expose().parse().ok());
        Duration::from_millis(stated.unwrap_or(60_000))
    }

    /// Why this librdkafka property can't be used, if it can't.
    pub fn refuses_property(key: &str, value: &str) -> Option<String> {
        client::refuses_property(key, value)
    }
}

/// One process's use of a cluster for one pipeline. It outlives the sinks that it opens.
pub struct Kafka {
    link: Link,
    /// Names this process in the state topic.
    owner: String,
    has_claimed: bool,
}

impl Kafka {
    pub fn new(pipeline: &str, options: &KafkaOptions, stop: &Stop) -> Self {
        let link = Link::new(pipeline, options, stop);
        Self { link, owner: Uuid::new_v4().to_string(), has_claimed: false }
    }

    pub fn state_topic(&self) -> String {
        self.link.state_topic()
    }

    /// The committed checkpoint records, read without disturbing a running pipeline.
    pub fn stored_state(&self) -> Result<StateRecords> {
        Ok(state_topic::read(&self.link, None)?.records)
    }

    /// Like [`Self::stored_state`], but quick if there is no state topic.
    pub fn stored_state_if_any(&self, probe: &KafkaSink) -> Result<StateRecords> {
        if probe.has_topic(&self.link.state_topic())? { self.stored_state() } else { Ok(StateRecords::new()) }
    }

    /// A sink that is only to be asked, once the brokers have answered and accepted the credentials.
    pub fn probe(&self) -> Result<KafkaSink> {
        let sink = KafkaSink::new(&self.link)?;
        sink.reach().map(|()| sink)
    }

    /// Fails if the pipeline could not start transactions. That would fence a running pipeline, so it is tried only
    /// for one that has never run. Returns whether it was tried.
    pub fn check_transactions(&self, probe: &KafkaSink) -> Result<bool> {
        let is_new = state_topic::read(&self.link, None)?.owner.is_none();
        if is_new { probe.start_transactions().map(|()| true) } else { Ok(false) }
    }

    /// `group` is a consumer group whose offsets [`crate::ReadFrom::Group`] takes. Nothing is committed to it.
    pub fn reader(&self, group: Option<&str>) -> Result<TopicReader> {
        TopicReader::new(&self.link, group)
    }

    /// Opens a sink. Under exactly-once that fences every older producer of the pipeline, and also gives
    /// the checkpoint records in its state topic.
    pub fn open(&mut self) -> Result<(KafkaSink, Option<StateRecords>)> {
        let mut sink = KafkaSink::new(&self.link)?;
        if self.link.options.delivery == Delivery::AtLeastOnce {
            sink.reach()?;
            return Ok((sink, None));
        }
        // librdkafka reports a transaction that timed out as fenced, so only the owner record tells a
        // successor from an outage. A successor must not be fenced back.
        if self.has_claimed {
            if self.link.take_fenced() {
                self.link.stop.sleep(Duration::from_secs(3))?;
            }
            if state_topic::read(&self.link, None)?.owner.is_some_and(|owner| !owner.starts_with(&self.owner))
            {
                return Err(Error::new(Code::Fenced, "another process has taken over this pipeline")
                    .cause(format_args!("it uses the same `name`, \"{}\", on this cluster", self.link.pipeline))
                    .fix("if that is a replacement, nothing is lost; otherwise give each pipeline its own `name`"));
            }
        }
        // A new text each time, so that seeing it proves the read has reached the topic's end.
        let claim = format!("{} {}", self.owner, Uuid::new_v4());
        sink.claim(&claim)?;
        self.has_claimed = true;
        Ok((sink, Some(state_topic::read(&self.link, Some(&claim))?.records)))
    }
}

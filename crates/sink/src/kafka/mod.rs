//! Kafka, through librdkafka.

mod client;
mod producer;
mod stage;
mod state_topic;
mod topics;

use std::collections::BTreeMap;
use std::time::Duration;

use client::Link;
pub use producer::KafkaSink;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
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

#[derive(Clone, Debug, Default)]
pub struct KafkaOptions {
    pub brokers: String,
    pub delivery: Delivery,
    pub topics: TopicOptions,
    /// For librdkafka. Any of them may be a secret.
    pub properties: BTreeMap<String, Secret>,
}

impl KafkaOptions {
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

    /// The committed checkpoint records, read without disturbing a running pipeline.
    pub fn stored_state(&self) -> Result<StateRecords> {
        Ok(state_topic::read(&self.link, None)?.records)
    }

    /// Fails unless the brokers answer and accept the credentials.
    pub fn check(&self) -> Result<()> {
        topics::Admin::new(&self.link)?.partitions(&self.link.state_topic()).map(drop)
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

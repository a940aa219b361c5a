//! Reads back what a run has delivered.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::servers::Kafka;
use crate::{Context, Result, ensure};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A count of messages, and a sum over their ids that a lost and a repeated one don't leave unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Tally {
    pub messages: u64,
    sum: u64,
}

impl Tally {
    pub fn of(ids: impl Iterator<Item = u64>) -> Self {
        ids.fold(Self::default(), Self::with)
    }

    fn with(self, id: u64) -> Self {
        Self { messages: self.messages + 1, sum: self.sum.wrapping_add(fastrand::Rng::with_seed(id).u64(..)) }
    }
}

/// The number in a key such as `{"id":7}`.
pub(super) fn id(message: &impl Message) -> Result<u64> {
    let digits = message.key().and_then(|key| key.strip_prefix(br#"{"id":"#)?.strip_suffix(b"}"));
    Ok(std::str::from_utf8(digits.context("a message has no id in its key")?)?.parse()?)
}

/// The topic of `b.t` under a pipeline's name, with one partition. Dropping it deletes it.
pub(super) struct Topic<'a> {
    pub name: String,
    kafka: &'a Kafka,
}

pub(super) struct Delivered {
    /// When the first message was made, in milliseconds since 1970.
    pub first_at: i64,
    /// The first messages, each as a key, a tab and a value on one line.
    pub sample: Vec<u8>,
}

impl<'a> Topic<'a> {
    pub fn create(kafka: &'a Kafka, pipeline: &str) -> Result<Self> {
        let name = format!("{pipeline}.b.t");
        kafka.create_topic(&name, &[])?;
        Ok(Self { name, kafka })
    }

    /// A `read_committed` consumer at the topic's beginning.
    pub fn consumer(&self, wait_ms: u32) -> Result<BaseConsumer> {
        let mut config = self.kafka.client();
        config
            .set("group.id", "bench")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true");
        config.set("fetch.queue.backoff.ms", "1").set("fetch.wait.max.ms", wait_ms.to_string());
        let (consumer, mut partition): (BaseConsumer, _) = (config.create()?, TopicPartitionList::new());
        partition.add_partition_offset(&self.name, 0, Offset::Offset(0))?;
        consumer.assign(&partition)?;
        Ok(consumer)
    }

    /// Fails unless the topic has just these messages.
    pub fn verify(&self, expected: Tally) -> Result<Delivered> {
        let (consumer, mut found) = (self.consumer(10)?, Tally::default());
        let mut delivered = Delivered { first_at: 0, sample: Vec::new() };
        loop {
            let message =
                match consumer.poll(TIMEOUT).with_context(|| format!("{found:?} of {expected:?}"))? {
                    Err(KafkaError::PartitionEOF(_)) if found.messages >= expected.messages => break,
                    Err(KafkaError::PartitionEOF(_)) => continue,
                    other => other?,
                };
            found = found.with(id(&message)?);
            if found.messages == 1 {
                delivered.first_at = message.timestamp().to_millis().context("no timestamp")?;
            }
            if found.messages <= 5000 {
                let (key, value) = (message.key().unwrap_or_default(), message.payload().unwrap_or_default());
                delivered.sample.extend([key, b"\t", value, b"\n"].concat());
            }
        }
        ensure!(found == expected, "`{}` has {found:?}, and MySQL logged {expected:?}", self.name);
        Ok(delivered)
    }
}

impl Drop for Topic<'_> {
    fn drop(&mut self) {
        drop(self.kafka.delete_topic(&self.name));
    }
}

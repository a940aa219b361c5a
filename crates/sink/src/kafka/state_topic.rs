//! The compacted topic that holds a pipeline's checkpoint, and the name of the process that owns it.

use std::collections::BTreeMap;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Kind};
use rdkafka::{Message, Offset, TopicPartitionList};
use tailrace_model::Result;

use super::client::{KafkaContext, SLICE};
use super::compacted::Role;

pub(super) const OWNER: &str = "owner";

#[derive(Default)]
pub(super) struct Contents {
    pub records: BTreeMap<String, Vec<u8>>,
    pub owner: Option<String>,
}

/// Reads committed records up to the owner record `claim`, or else to the end.
pub(super) fn read(kafka: &KafkaContext, claim: Option<&str>) -> Result<Contents> {
    let topic = Role::State.topic(kafka);
    let what = format!("read the topic `{topic}`");
    let failed = |error| kafka.failed_to_read(&topic, &error);
    let consumer = kafka.consumer(&[
        ("auto.offset.reset", "earliest"),
        ("topic.metadata.propagation.max.ms", if claim.is_some() { "30000" } else { "0" }),
    ])?;
    // A partition whose leader is not known yet waits half a second for its first offset.
    let metadata = consumer.fetch_metadata(Some(&topic), SLICE);
    let refusal = metadata.ok().and_then(|metadata| metadata.topics().first()?.error()).map(Kind::from);
    if claim.is_none() && refusal == Some(Kind::UnknownTopicOrPartition) {
        std::thread::spawn(move || drop(consumer));
        return Ok(Contents::default());
    }
    let mut partition = TopicPartitionList::new();
    partition.add_partition_offset(&topic, 0, Offset::Beginning).map_err(failed)?;
    consumer.assign(&partition).map_err(failed)?;
    let mut contents = Contents::default();
    while claim.is_none() || contents.owner.as_deref() != claim {
        let next = consumer.context().wait(&what, || match consumer.poll(SLICE) {
            Some(Ok(message)) => Ok(Some(Some(message))),
            Some(Err(KafkaError::PartitionEOF(_))) if claim.is_none() => Ok(Some(None)),
            Some(Err(error)) => match error.rdkafka_error_code() {
                Some(Kind::UnknownTopicOrPartition) if claim.is_none() => Ok(Some(None)),
                Some(Kind::TopicAuthorizationFailed | Kind::BadMessage) => Err(failed(error)),
                _ => Ok(None),
            },
            None => Ok(None),
        })?;
        let Some(message) = next else { break };
        let key = String::from_utf8_lossy(message.key().unwrap_or_default()).into_owned();
        match message.payload() {
            Some(owner) if key == OWNER => contents.owner = Some(String::from_utf8_lossy(owner).into_owned()),
            Some(value) => drop(contents.records.insert(key, value.to_vec())),
            None => drop(contents.records.remove(&key)),
        }
    }
    // Closing takes a tenth of a second that the first message need not wait for.
    std::thread::spawn(move || drop(consumer));
    Ok(contents)
}

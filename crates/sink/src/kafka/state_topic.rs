//! The compacted topic that holds a pipeline's checkpoint, and the name of the process that owns it.

use std::collections::BTreeMap;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Kind};
use rdkafka::{Message, Offset, TopicPartitionList};
use tailrace_model::{Code, Error, Result};

use super::client::{KafkaContext, SLICE};
use super::native_admin::NewTopic;
use super::topics::Admin;

pub(super) const OWNER: &str = "owner";

const REPLICAS: usize = 3;

/// The first is required, and the second holds a table of very many columns. The others let the broker compact the
/// topic often, so that it is quick to read.
const SETTINGS: [(&str, &str); 5] = [
    ("cleanup.policy", "compact"),
    ("max.message.bytes", "8000000"),
    ("min.cleanable.dirty.ratio", "0.1"),
    ("min.compaction.lag.ms", "0"),
    ("segment.bytes", "8388608"),
];

/// What is known of the state topic.
#[derive(Debug, PartialEq)]
pub(super) enum StateTopic {
    /// The cluster would create it.
    Missing,
    Exists {
        /// False if the account may not ask for its settings.
        is_known_compacted: bool,
        replicas: usize,
        /// How many it should have on this cluster.
        wanted_replicas: usize,
    },
}

/// The forms to try, best first. Managed clusters refuse some settings, and some prescribe the replication.
fn forms(name: &str, stated: Option<u8>, brokers: usize) -> Vec<NewTopic<'_>> {
    let replication = brokers.clamp(1, REPLICAS).max(stated.map_or(0, usize::from)) as i32;
    let form = |replication, count: usize| {
        let settings = SETTINGS[..count].iter().map(|&(key, value)| (key, value.to_owned())).collect();
        NewTopic { name, partitions: 1, replication, settings }
    };
    let fallback = stated.map_or(-1, i32::from);
    [replication, fallback]
        .into_iter()
        .flat_map(|replication| [5, 4, 2, 1].map(|count| form(replication, count)))
        .collect()
}

/// Creates the topic if it is missing, or with `is_trial` only asks whether it could. Fails if it exists and would
/// not keep a checkpoint.
pub(super) fn prepare(admin: &Admin, is_trial: bool) -> Result<StateTopic> {
    let name = admin.kafka.state_topic();
    let is_missing = admin.partitions(&name)?.is_none();
    let brokers = admin.brokers(&name)?.len();
    if is_missing {
        admin.create_any(&forms(&name, admin.kafka.options.topics.replication, brokers), is_trial)?;
        return Ok(StateTopic::Missing);
    }
    let policy = admin.cleanup_policy(&name)?;
    if let Some(policy) = policy.as_ref().filter(|policy| *policy != "compact") {
        return Err(Error::new(Code::KafkaRefused, format!("the state topic `{name}` would lose the checkpoint"))
            .cause(format_args!("it has cleanup.policy={policy}, so retention deletes records that are still needed"))
            .fix(format!(
                "run: kafka-configs.sh --bootstrap-server {} --alter --topic {name} --add-config cleanup.policy=compact",
                admin.kafka.options.brokers
            )));
    }
    let replicas = admin.describe(std::slice::from_ref(&name))?.get(&name).map_or(0, |found| found.replicas);
    Ok(StateTopic::Exists {
        is_known_compacted: policy.is_some(),
        replicas,
        wanted_replicas: brokers.min(REPLICAS),
    })
}

#[derive(Default)]
pub(super) struct Contents {
    pub records: BTreeMap<String, Vec<u8>>,
    pub owner: Option<String>,
}

/// Reads committed records up to the owner record `claim`, or else to the end.
pub(super) fn read(kafka: &KafkaContext, claim: Option<&str>) -> Result<Contents> {
    let topic = kafka.state_topic();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_as_many_copies_as_the_cluster_allows_up_to_three_and_is_always_compacted() {
        let best = |stated, brokers| forms("t", stated, brokers)[0].replication;
        assert_eq!(
            [best(None, 1), best(None, 2), best(None, 9), best(Some(1), 9), best(Some(5), 9)],
            [1, 2, 3, 3, 5]
        );
        assert!(
            forms("t", None, 3)
                .iter()
                .all(|form| form.settings[0] == ("cleanup.policy", "compact".to_owned()))
        );
    }
}

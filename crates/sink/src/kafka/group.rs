//! Shares pipelines among workers. Each worker subscribes to every pipeline's state topic, which has one
//! partition, and owns the pipelines whose partitions Kafka's coordinator gives it.
//!
//! The assignment only decides who should run. The transactional id decides who can.

use std::collections::BTreeSet;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Kind;
use tailrace_model::{Code, Error, Result};

use super::Kafka;
use super::client::Consumer;
use super::compacted::{self, Role};
use super::topics::Admin;

/// 6 s is the least that a broker allows by default.
const TIMES: [(&str, &str); 2] = [("session.timeout.ms", "6000"), ("heartbeat.interval.ms", "500")];

/// Dropping it leaves the group, which hands its pipelines over at once.
pub struct Group {
    name: String,
    consumer: Consumer,
    topics: Vec<String>,
    owned: BTreeSet<usize>,
}

impl Group {
    /// Connects as the first of the pipelines does.
    pub fn join(name: &str, pipelines: &[Kafka]) -> Result<Self> {
        let first = pipelines.first().ok_or_else(|| Error::new(Code::Internal, "a group has no pipeline"))?;
        let kafka = &first.kafka;
        let all = || pipelines.iter();
        for Kafka { kafka, .. } in all() {
            let admin = Admin::new(kafka)?;
            compacted::prepare(&admin, Role::State, false)?;
            admin.await_topic(&Role::State.topic(kafka))?;
        }
        let mut own = vec![
            ("group.id", name),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("auto.offset.reset", "latest"),
            ("enable.partition.eof", "false"),
        ];
        own.extend(TIMES.into_iter().filter(|(key, _)| !kafka.options.properties.contains_key(*key)));
        let consumer = kafka.consumer(&own)?;
        let topics = Vec::from_iter(all().map(Kafka::state_topic));
        consumer
            .subscribe(&Vec::from_iter(topics.iter().map(String::as_str)))
            .map_err(|error| kafka.failed("join the group", &error))?;
        Ok(Self { name: name.to_owned(), consumer, topics, owned: BTreeSet::new() })
    }

    /// Takes part in the group for about this long, and returns the indexes of this worker's pipelines.
    pub fn poll(&mut self, time: Duration) -> Result<&BTreeSet<usize>> {
        if let Some(Err(error)) = self.consumer.poll(time) {
            let refused = |code, fix: &str| {
                let what = format!("Kafka refuses to let this worker join the group `{}`", self.name);
                Err(Error::new(code, what).cause(&error).fix(fix))
            };
            match error.rdkafka_error_code() {
                Some(Kind::GroupAuthorizationFailed | Kind::TopicAuthorizationFailed) => {
                    return refused(
                        Code::KafkaAuth,
                        "allow this account Read on the group and on the state topics",
                    );
                }
                Some(Kind::InvalidSessionTimeout) => {
                    let fix = "set session.timeout.ms in `[sink.properties]` to the broker's group.min.session.timeout.ms";
                    return refused(Code::KafkaRefused, fix);
                }
                Some(Kind::InconsistentGroupProtocol | Kind::InvalidGroupId) => {
                    return refused(Code::KafkaRefused, "give `--group` a name that no other consumer uses");
                }
                _ => tracing::debug!("in the group: {error}"),
            }
        }
        let events = self.consumer.context();
        events.check()?;
        let failed = |error| events.kafka.failed("follow the group", &error);
        let assigned = self.consumer.assignment().map_err(failed)?;
        let is_owned = |at: &usize| assigned.find_partition(&self.topics[*at], 0).is_some();
        let owned = (0..self.topics.len()).filter(is_owned).collect();
        if owned != self.owned {
            // Nobody needs the records themselves.
            drop(self.consumer.pause(&assigned));
            self.owned = owned;
        }
        Ok(&self.owned)
    }
}

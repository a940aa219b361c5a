//! Finds and creates topics.

use std::collections::HashMap;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewTopic, OwnedResourceSpecifier, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Kind};
use rdkafka::producer::{Producer, ThreadedProducer};
use tailrace_model::Result;

use super::client::{Events, Link, SLICE};
use super::permissions::{self, Access};

const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(10);

/// What a broker takes unless it is told otherwise.
const DEFAULT_MAX_BATCH: usize = 1_048_588;

/// The number of partitions, or `None` if there is no such topic.
pub(super) fn partitions(client: &Client<Events>, topic: &str) -> Result<Option<usize>> {
    let what = format!("describe the topic `{topic}`");
    let mut patience = SLICE;
    client.context().wait(&what, || {
        let answer = client.fetch_metadata(Some(topic), patience);
        patience = (patience + SLICE).min(8 * SLICE);
        let found = answer.as_ref().ok().and_then(|metadata| metadata.topics().first());
        match found.map(|found| (found.error().map(Kind::from), found.partitions())) {
            Some((Some(Kind::UnknownTopicOrPartition), _)) => Ok(Some(None)),
            Some((None, partitions)) if !partitions.is_empty() => Ok(Some(Some(partitions.len()))),
            Some((Some(kind), _)) if kind != Kind::LeaderNotAvailable => {
                Err(client.context().link.failed(&what, &KafkaError::MetadataFetch(kind)))
            }
            _ => {
                std::thread::sleep(RETRY);
                Ok(None)
            }
        }
    })
}

pub(super) struct Admin {
    admin: AdminClient<Events>,
    /// Asks for metadata: unlike the admin client, it hears why a connection fails.
    pub producer: ThreadedProducer<Events>,
    link: Link,
}

impl Admin {
    /// `config` is the producer's.
    pub fn around(link: &Link, config: &rdkafka::ClientConfig) -> Result<Self> {
        let failed = |error| link.failed("connect", &error);
        Ok(Self {
            producer: config.create_with_context(Events::new(link)).map_err(failed)?,
            admin: link.config(&[]).create_with_context(Events::new(link)).map_err(failed)?,
            link: link.clone(),
        })
    }

    pub fn partitions(&self, topic: &str) -> Result<Option<usize>> {
        partitions(self.producer.client(), topic)
    }

    fn new_topic<'a>(
        &self,
        topic: &'a str,
        partitions: Option<u16>,
        settings: &'a [(&str, String)],
    ) -> NewTopic<'a> {
        let replication = TopicReplication::Fixed(self.link.options.topics.replication.map_or(-1, i32::from));
        let new = NewTopic::new(topic, partitions.map_or(-1, i32::from), replication);
        settings.iter().fold(new, |new, (key, value)| new.set(key, value))
    }

    /// Creates the topic if it is missing, and returns its number of partitions.
    pub fn ensure(&self, topic: &str, partitions: Option<u16>, settings: &[(&str, String)]) -> Result<usize> {
        if let Some(count) = self.partitions(topic)? {
            return Ok(count);
        }
        let what = format!("create the topic `{topic}`");
        let new = self.new_topic(topic, partitions, settings);
        let options = AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT));
        let results = block_on(self.admin.create_topics([&new], &options));
        for result in results.map_err(|error| self.link.failed(&what, &error))? {
            match result {
                Ok(_) => tracing::info!("created the topic {topic}"),
                Err((_, Kind::TopicAlreadyExists)) => {}
                Err((_, kind)) => return Err(self.link.failed(&what, &KafkaError::AdminOp(kind))),
            }
        }
        self.producer.context().wait(&what, || {
            let count = self.partitions(topic)?;
            if count.is_none() {
                std::thread::sleep(RETRY);
            }
            Ok(count)
        })
    }

    /// The `max.message.bytes` of each topic that the account may ask about.
    fn described_limits(&self, topics: &[&str]) -> Result<HashMap<String, usize>> {
        if topics.is_empty() {
            return Ok(HashMap::new());
        }
        let resources: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let options = AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT));
        let results = block_on(self.admin.describe_configs(&resources, &options))
            .map_err(|error| self.link.failed(&format!("describe the topic `{}`", topics[0]), &error))?;
        let limit = |found: &ConfigResource| {
            let OwnedResourceSpecifier::Topic(name) = &found.specifier else { return None };
            Some((name.clone(), found.get("max.message.bytes")?.value.as_ref()?.parse().ok()?))
        };
        Ok(results.iter().flatten().filter_map(limit).collect())
    }

    /// Where the broker has not said it, `message.max.bytes` does.
    fn limit(&self, described: Option<usize>) -> usize {
        let configured = self.link.options.properties.get("message.max.bytes");
        let configured = configured.and_then(|size| size.expose().parse().ok());
        described.into_iter().chain(configured).min().unwrap_or(DEFAULT_MAX_BATCH)
    }

    pub fn max_batch(&self, topic: &str) -> Result<usize> {
        Ok(self.limit(self.described_limits(&[topic])?.remove(topic)))
    }

    /// What a new topic takes, if the account may ask a broker.
    fn default_limit(&self, topic: &str) -> Option<usize> {
        let broker = self.producer.client().fetch_metadata(Some(topic), SLICE).ok()?.brokers().first()?.id();
        let options = AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT));
        let results =
            block_on(self.admin.describe_configs([&ResourceSpecifier::Broker(broker)], &options)).ok()?;
        results
            .iter()
            .flatten()
            .find_map(|found| found.get("message.max.bytes")?.value.as_ref()?.parse().ok())
    }

    /// Why each of these topics could not be created, for those that could not.
    fn refusals(&self, missing: &[&str]) -> Result<HashMap<String, Kind>> {
        if missing.is_empty() {
            return Ok(HashMap::new());
        }
        let (partitions, settings) =
            (self.link.options.topics.partitions, self.link.options.topics.settings());
        let new: Vec<_> = missing.iter().map(|topic| self.new_topic(topic, partitions, &settings)).collect();
        let options = AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT)).validate_only(true);
        let results = block_on(self.admin.create_topics(&new, &options));
        let results = results.map_err(|error| self.link.failed("create topics", &error))?.into_iter();
        Ok(results.filter_map(Result::err).filter(|(_, kind)| *kind != Kind::TopicAlreadyExists).collect())
    }

    /// See [`crate::Sink::survey`].
    pub fn survey(&self, names: &[String]) -> Result<Vec<Result<usize>>> {
        let (mut found, mut default) = (Vec::new(), None);
        for names in names.chunks(200) {
            let access = permissions::describe(self.admin.inner(), names, ADMIN_TIMEOUT)
                .map_err(|kind| self.link.failed("describe topics", &KafkaError::AdminOp(kind)))?;
            let with = |wanted| {
                let chosen = names.iter().filter(|name| access.get(*name) == Some(&wanted));
                chosen.map(String::as_str).collect::<Vec<_>>()
            };
            let (limits, refusals) =
                (self.described_limits(&with(Access::Writable))?, self.refusals(&with(Access::Missing))?);
            found.extend(names.iter().map(|name| {
                let refused = |verb, kind| {
                    Err(self.link.failed(&format!("{verb} `{name}`"), &KafkaError::AdminOp(kind)))
                };
                match (access.get(name), refusals.get(name)) {
                    (Some(Access::Denied), _) => refused("write to", Kind::TopicAuthorizationFailed),
                    (_, Some(kind)) => refused("create the topic", *kind),
                    (Some(Access::Missing), _) => {
                        Ok(self.limit(*default.get_or_insert_with(|| self.default_limit(name))))
                    }
                    _ => Ok(self.limit(limits.get(name).copied())),
                }
            }));
        }
        Ok(found)
    }
}

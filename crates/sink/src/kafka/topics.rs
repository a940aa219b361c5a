//! Finds and creates topics.

use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Kind};
use rdkafka::producer::{Producer, ThreadedProducer};
use tailrace_model::Result;

use super::client::{Events, Link, SLICE};

const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(10);

/// What a broker takes unless it is told otherwise.
const DEFAULT_MAX_BATCH: usize = 1_048_588;

pub(super) struct Admin {
    admin: AdminClient<Events>,
    /// Asks for metadata: unlike the admin client, it hears why a connection fails.
    pub producer: ThreadedProducer<Events>,
    link: Link,
}

impl Admin {
    pub fn new(link: &Link) -> Result<Self> {
        Self::around(link, &link.config(&[]))
    }

    /// `config` is the producer's.
    pub fn around(link: &Link, config: &rdkafka::ClientConfig) -> Result<Self> {
        let failed = |error| link.failed("connect", &error);
        Ok(Self {
            producer: config.create_with_context(Events::new(link)).map_err(failed)?,
            admin: link.config(&[]).create_with_context(Events::new(link)).map_err(failed)?,
            link: link.clone(),
        })
    }

    /// The number of partitions, or `None` if there is no such topic.
    pub fn partitions(&self, topic: &str) -> Result<Option<usize>> {
        let what = format!("describe the topic `{topic}`");
        let mut patience = SLICE;
        self.producer.context().wait(&what, || {
            let answer = self.producer.client().fetch_metadata(Some(topic), patience);
            patience = (patience + SLICE).min(8 * SLICE);
            let found = answer.as_ref().ok().and_then(|metadata| metadata.topics().first());
            match found.map(|found| (found.error().map(Kind::from), found.partitions())) {
                Some((Some(Kind::UnknownTopicOrPartition), _)) => Ok(Some(None)),
                Some((None, partitions)) if !partitions.is_empty() => Ok(Some(Some(partitions.len()))),
                Some((Some(kind), _)) if kind != Kind::LeaderNotAvailable => {
                    Err(self.link.failed(&what, &KafkaError::MetadataFetch(kind)))
                }
                _ => {
                    std::thread::sleep(RETRY);
                    Ok(None)
                }
            }
        })
    }

    /// Creates the topic if it is missing, and returns its number of partitions.
    pub fn ensure(&self, topic: &str, partitions: Option<u16>, settings: &[(&str, String)]) -> Result<usize> {
        if let Some(count) = self.partitions(topic)? {
            return Ok(count);
        }
        let what = format!("create the topic `{topic}`");
        let replication = TopicReplication::Fixed(self.link.options.topics.replication.map_or(-1, i32::from));
        let new = NewTopic::new(topic, partitions.map_or(-1, i32::from), replication);
        let new = settings.iter().fold(new, |new, (key, value)| new.set(key, value));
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

    /// The topic's `max.message.bytes`. For an account that may not ask, `message.max.bytes` says it.
    pub fn max_batch(&self, topic: &str) -> Result<usize> {
        let options = AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT));
        let results = block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options))
            .map_err(|error| self.link.failed(&format!("describe the topic `{topic}`"), &error))?;
        let described = results
            .iter()
            .flatten()
            .find_map(|found| found.get("max.message.bytes")?.value.as_ref()?.parse().ok());
        let configured = self.link.options.properties.get("message.max.bytes");
        let configured = configured.and_then(|size| size.expose().parse().ok());
        Ok(described.into_iter().chain(configured).min().unwrap_or(DEFAULT_MAX_BATCH))
    }
}

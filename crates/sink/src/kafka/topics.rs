//! Finds and creates topics.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigResource, ConfigSource, OwnedResourceSpecifier,
    ResourceSpecifier,
};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Kind};
use rdkafka::producer::{Producer, ThreadedProducer};
use tailrace_model::{Error, Result, Secret, TopicState};

use super::client::{Callbacks, KafkaContext, SLICE};
use super::native_admin::{self, Access, Description, NewTopic, Refusal};
use super::options::COMPACTION;

pub(super) const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(10);

/// What a broker takes unless it is told otherwise.
const DEFAULT_MAX_BATCH: usize = 1_048_588;

/// The number of partitions, or `None` if there is no such topic.
pub(super) fn partitions(client: &Client<Callbacks>, topic: &str) -> Result<Option<usize>> {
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
                Err(client.context().kafka.failed(&what, &KafkaError::MetadataFetch(kind)))
            }
            _ => {
                std::thread::sleep(RETRY);
                Ok(None)
            }
        }
    })
}

pub(super) struct Admin {
    pub admin: Arc<AdminClient<Callbacks>>,
    /// Asks for metadata: unlike the admin client, it hears why a connection fails.
    pub producer: ThreadedProducer<Callbacks>,
    pub kafka: KafkaContext,
}

impl Admin {
    /// `config` is the producer's.
    pub fn around(kafka: &KafkaContext, config: &rdkafka::ClientConfig) -> Result<Self> {
        let failed = |error| kafka.failed("connect", &error);
        Ok(Self {
            producer: config.create_with_context(Callbacks::new(kafka)).map_err(failed)?,
            admin: Arc::new(kafka.config(&[]).create_with_context(Callbacks::new(kafka)).map_err(failed)?),
            kafka: kafka.clone(),
        })
    }

    pub fn partitions(&self, topic: &str) -> Result<Option<usize>> {
        partitions(self.producer.client(), topic)
    }

    pub fn describe(&self, names: &[String]) -> Result<HashMap<String, Description>> {
        native_admin::describe(self.admin.inner(), names, ADMIN_TIMEOUT)
            .map_err(|kind| self.kafka.failed("describe topics", &KafkaError::AdminOp(kind)))
    }

    /// Those of these topics that exist. One that the account may not describe is an error, and not a missing one.
    pub fn states(&self, names: &[String]) -> Result<HashMap<String, TopicState>> {
        let mut states = HashMap::new();
        for (name, found) in self.describe(names)? {
            match (found.state, found.access) {
                (Some(state), _) => drop(states.insert(name, state)),
                (None, Access::Missing) => {}
                (None, Access::Denied) => return Err(self.denied(&name)),
                (None, Access::Writable) => {
                    return Err(self.kafka.unreachable(format_args!("`{name}` has no leader")));
                }
            }
        }
        Ok(states)
    }

    fn denied(&self, topic: &str) -> Error {
        self.kafka
            .failed(&format!("write to `{topic}`"), &KafkaError::AdminOp(Kind::TopicAuthorizationFailed))
    }

    /// A topic of rows, as the config has it.
    fn data_topic<'a>(&self, name: &'a str) -> NewTopic<'a> {
        let options = &self.kafka.options.topics;
        NewTopic {
            name,
            partitions: options.partitions.map_or(-1, i32::from),
            replication: options.replication.map_or(-1, i32::from),
            settings: options.settings(),
        }
    }

    /// Creates a topic of rows, which with `compacts` is compacted if the config and the cluster allow that.
    pub fn create_data_topic(&self, name: &str, compacts: bool) -> Result<()> {
        let mut forms = vec![self.data_topic(name)];
        if compacts && self.kafka.options.topics.chooses_compaction() {
            let settings = COMPACTION.map(|(key, value)| (key, value.to_owned())).into();
            forms.insert(0, NewTopic { settings, ..self.data_topic(name) });
        }
        self.create_any(&forms, false)
    }

    /// The largest batch that a topic takes, and whether it is compacted. Without `compacts`, it first undoes a compaction
    /// that [`Self::create_data_topic`] has chosen: that would refuse messages with no key, or merge different rows.
    pub fn fit(&self, topic: &str, compacts: bool) -> Result<(usize, bool)> {
        let Some(found) = self.settings(&[topic])?.pop() else { return Ok((self.limit(None), false)) };
        let value = |key: &str| found.get(key).and_then(|entry| entry.value.as_ref());
        let mut is_compacted = value("cleanup.policy").is_some_and(|policy| policy.contains("compact"));
        let was_chosen =
            COMPACTION.iter().all(|(key, chosen)| value(key).is_some_and(|value| value == chosen));
        if !compacts && was_chosen && self.kafka.options.topics.chooses_compaction() {
            self.end_compaction(topic, &found)?;
            is_compacted = false;
        }
        Ok((self.limit(value("max.message.bytes")), is_compacted))
    }

    fn end_compaction(&self, topic: &str, found: &ConfigResource) -> Result<()> {
        // The request replaces all of a topic's own settings.
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        for entry in found.entries.iter().filter(|entry| entry.source == ConfigSource::DynamicTopic) {
            if let Some(value) = &entry.value
                && COMPACTION.iter().all(|(key, _)| *key != entry.name)
            {
                change = change.set(&entry.name, value);
            }
        }
        let change = change.set("cleanup.policy", "delete");
        let options = AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT));
        let what = format!("turn off the compaction of `{topic}`, which no longer suits its messages");
        let results = block_on(self.admin.alter_configs([&change], &options))
            .map_err(|error| self.kafka.failed(&what, &error))?;
        if let Some(Err((_, kind))) = results.first() {
            let error = self.kafka.failed(&what, &KafkaError::AdminOp(*kind));
            return Err(if error.is_retryable() {
                error
            } else {
                error.fix("set its cleanup.policy to delete, or grant AlterConfigs on it")
            });
        }
        self.producer.context().wait(&what, || {
            std::thread::sleep(RETRY);
            Ok(self
                .setting(&[topic], "cleanup.policy")?
                .get(topic)
                .is_none_or(|policy| policy == "delete")
                .then_some(()))
        })?;
        tracing::info!("the topic {topic} is no longer compacted, since that does not suit its messages");
        Ok(())
    }

    fn create(&self, topics: &[NewTopic<'_>], is_trial: bool) -> Result<HashMap<String, Refusal>> {
        if topics.is_empty() {
            return Ok(HashMap::new());
        }
        native_admin::create(self.admin.inner(), topics, is_trial, ADMIN_TIMEOUT)
            .map_err(|kind| self.kafka.failed("create topics", &KafkaError::AdminOp(kind)))
    }

    fn refused(&self, topic: &str, refusal: &Refusal) -> Error {
        let error =
            self.kafka.failed(&format!("create the topic `{topic}`"), &KafkaError::AdminOp(refusal.kind));
        if refusal.reason.is_empty() || error.is_retryable() { error } else { error.cause(&refusal.reason) }
    }

    /// Creates the first of these forms of one topic that the cluster takes. With `is_trial` it only asks.
    pub fn create_any(&self, forms: &[NewTopic<'_>], is_trial: bool) -> Result<()> {
        let mut outcome = Ok(());
        for form in forms {
            let Some(refusal) = self.create(std::slice::from_ref(form), is_trial)?.remove(form.name) else {
                return Ok(());
            };
            outcome = Err(self.refused(form.name, &refusal));
            if !matches!(
                refusal.kind,
                Kind::PolicyViolation | Kind::InvalidConfig | Kind::InvalidReplicationFactor
            ) {
                break;
            }
        }
        outcome
    }

    /// Waits until the producer knows of a topic that has just been created.
    pub fn await_topic(&self, topic: &str) -> Result<TopicState> {
        self.producer.context().wait(&format!("create the topic `{topic}`"), || {
            let described =
                self.partitions(topic)?.map(|_| self.describe(&[topic.to_owned()])).transpose()?;
            let state = described.and_then(|mut described| described.remove(topic)?.state);
            if state.is_none() {
                std::thread::sleep(RETRY);
            }
            Ok(state)
        })
    }

    /// The settings of each topic that the account may ask about.
    fn settings(&self, topics: &[&str]) -> Result<Vec<ConfigResource>> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let resources: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let options = AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT));
        let results = block_on(self.admin.describe_configs(&resources, &options))
            .map_err(|error| self.kafka.failed(&format!("describe the topic `{}`", topics[0]), &error))?;
        Ok(results.into_iter().flatten().collect())
    }

    /// One of those settings.
    pub fn setting(&self, topics: &[&str], key: &str) -> Result<HashMap<String, String>> {
        let value = |found: &ConfigResource| {
            let OwnedResourceSpecifier::Topic(name) = &found.specifier else { return None };
            Some((name.clone(), found.get(key)?.value.clone()?))
        };
        Ok(self.settings(topics)?.iter().filter_map(value).collect())
    }

    /// Where the broker has not said it, `message.max.bytes` does.
    fn limit(&self, described: Option<&String>) -> usize {
        let configured = self.kafka.options.properties.get("message.max.bytes").map(Secret::expose);
        let sizes = described.map(String::as_str).into_iter().chain(configured);
        sizes.filter_map(|size| size.parse().ok()).min().unwrap_or(DEFAULT_MAX_BATCH)
    }

    /// The ids of the cluster's brokers. `topic` keeps the answer small.
    pub fn brokers(&self, topic: &str) -> Result<Vec<i32>> {
        let metadata = self.producer.client().fetch_metadata(Some(topic), ADMIN_TIMEOUT);
        let metadata = metadata.map_err(|error| self.kafka.failed("list the brokers", &error))?;
        Ok(metadata.brokers().iter().map(|broker| broker.id()).collect())
    }

    /// What a new topic takes, if the account may ask a broker.
    fn default_limit(&self, topic: &str) -> Option<String> {
        let broker = *self.brokers(topic).ok()?.first()?;
        let options = AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT));
        let results =
            block_on(self.admin.describe_configs([&ResourceSpecifier::Broker(broker)], &options)).ok()?;
        results.iter().flatten().find_map(|found| found.get("message.max.bytes")?.value.clone())
    }

    /// See [`tailrace_model::Partitioned::topic_limits`].
    pub fn topic_limits(&self, names: &[String]) -> Result<Vec<Result<usize>>> {
        let mut found = Vec::new();
        let mut default = None;
        for names in names.chunks(200) {
            let described = self.describe(names)?;
            let access = |name: &str| described.get(name).map(|found| found.access);
            let with =
                |wanted| names.iter().map(String::as_str).filter(move |name| access(name) == Some(wanted));
            let limits = self.setting(&Vec::from_iter(with(Access::Writable)), "max.message.bytes")?;
            let refusals =
                self.create(&Vec::from_iter(with(Access::Missing).map(|name| self.data_topic(name))), true)?;
            found.extend(names.iter().map(|name| match (access(name), refusals.get(name)) {
                (Some(Access::Denied), _) => Err(self.denied(name)),
                (_, Some(refusal)) => Err(self.refused(name, refusal)),
                (Some(Access::Missing), _) => {
                    Ok(self.limit(default.get_or_insert_with(|| self.default_limit(name)).as_ref()))
                }
                _ => Ok(self.limit(limits.get(name))),
            }));
        }
        Ok(found)
    }
}

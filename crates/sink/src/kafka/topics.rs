//! Finds and creates topics.

use std::collections::{BTreeMap, HashMap};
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

/// What a topic's settings mean for its messages.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    /// The largest batch that it takes.
    pub max_batch: usize,
    pub is_compacted: bool,
    /// It is compacted because that suited its messages when it was created.
    is_compacted_by_choice: bool,
}

impl Fit {
    /// `compacts` says that the last message of each key will suffice.
    pub fn suits(self, compacts: bool) -> bool {
        compacts || !self.is_compacted_by_choice
    }
}

/// A topic that is missing has no state.
pub(super) type Surveyed = (Option<TopicState>, Fit);

pub(super) struct Admin {
    pub admin: Arc<AdminClient<Callbacks>>,
    /// Asks for metadata: unlike the admin client, it hears why a connection fails.
    producer: Arc<ThreadedProducer<Callbacks>>,
    pub kafka: KafkaContext,
}

impl Admin {
    pub fn new(kafka: &KafkaContext) -> Result<Self> {
        Ok(Self {
            producer: kafka.create(kafka.config(&[]), ThreadedProducer::client)?,
            admin: kafka.create(kafka.config(&[]), AdminClient::inner)?,
            kafka: kafka.clone(),
        })
    }

    pub fn events(&self) -> &Callbacks {
        self.producer.context()
    }

    pub fn reach(&self) -> Result<()> {
        self.events().wait("connect", || Ok(self.producer.client().fetch_cluster_id(SLICE))).map(drop)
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
    fn data_topic<'a>(&'a self, name: &'a str) -> NewTopic<'a> {
        let options = &self.kafka.options.topics;
        NewTopic {
            name,
            partitions: options
                .groups_of(name)
                .find_map(|group| group.partitions)
                .or(options.partitions)
                .map_or(-1, i32::from),
            replication: options
                .groups_of(name)
                .find_map(|group| group.replication)
                .or(options.replication)
                .map_or(-1, i32::from),
            settings: options.settings(name).into_iter().collect(),
        }
    }

    /// That topic with compaction, if `compacts` and the config allow it.
    fn compacted_topic<'a>(&'a self, name: &'a str, compacts: bool) -> Option<NewTopic<'a>> {
        let mut topic = self.data_topic(name);
        topic.settings.extend(COMPACTION.map(|(key, value)| (key, value.to_owned())));
        (compacts && self.kafka.options.topics.chooses_compaction(name)).then_some(topic)
    }

    /// Creates a topic of rows, which with `compacts` is compacted if the config and the cluster allow that.
    pub fn create_data_topic(&self, name: &str, compacts: bool) -> Result<()> {
        let forms = self.compacted_topic(name, compacts).into_iter().chain([self.data_topic(name)]);
        self.create_any(&Vec::from_iter(forms), false)
    }

    /// Creates the missing ones among these topics of rows in one request. Returns those that the cluster took, once it
    /// knows them.
    pub fn create_data_topics(&self, topics: &BTreeMap<String, bool>) -> Result<Vec<String>> {
        let found = self.describe(&Vec::from_iter(topics.keys().cloned()))?;
        let missing =
            topics.iter().filter(|(name, _)| found.get(*name).is_some_and(|it| it.access == Access::Missing));
        let forms = missing
            .map(|(name, &compacts)| self.compacted_topic(name, compacts).unwrap_or(self.data_topic(name)));
        let forms = Vec::from_iter(forms);
        let refused = self.create(&forms, false)?;
        let created =
            forms.iter().map(|form| form.name.to_owned()).filter(|name| !refused.contains_key(name));
        let created = Vec::from_iter(created);
        created.last().map(|name| self.await_topic(name)).transpose()?;
        Ok(created)
    }

    /// Without `compacts`, it first undoes a compaction that [`Self::create_data_topic`] has chosen: that would refuse
    /// messages with no key, or merge different rows.
    pub fn fit(&self, topic: &str, compacts: bool) -> Result<Fit> {
        let found = self.settings(&[topic])?.remove(topic);
        let fit = self.fit_of(topic, found.as_ref());
        let (Some(found), false) = (found, fit.suits(compacts)) else { return Ok(fit) };
        self.end_compaction(topic, &found)?;
        Ok(Fit { is_compacted: false, is_compacted_by_choice: false, ..fit })
    }

    fn fit_of(&self, topic: &str, settings: Option<&ConfigResource>) -> Fit {
        let value = |key: &str| settings?.get(key)?.value.as_ref();
        Fit {
            max_batch: self.limit(value("max.message.bytes")),
            is_compacted: value("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
            is_compacted_by_choice: self.kafka.options.topics.chooses_compaction(topic)
                && COMPACTION.iter().all(|(key, chosen)| value(key).is_some_and(|value| value == chosen)),
        }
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
            return Err(if error.is_passing() {
                error
            } else {
                error.fix("set its cleanup.policy to delete, or grant AlterConfigs on it")
            });
        }
        self.producer.context().wait(&what, || {
            std::thread::sleep(RETRY);
            Ok(self.cleanup_policy(topic)?.is_none_or(|policy| policy == "delete").then_some(()))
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
        if refusal.reason.is_empty() || error.is_passing() { error } else { error.cause(&refusal.reason) }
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
    fn settings(&self, topics: &[&str]) -> Result<HashMap<String, ConfigResource>> {
        if topics.is_empty() {
            return Ok(HashMap::new());
        }
        let resources: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let options = AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT));
        let results = block_on(self.admin.describe_configs(&resources, &options))
            .map_err(|error| self.kafka.failed(&format!("describe the topic `{}`", topics[0]), &error))?;
        let named = |found: ConfigResource| match &found.specifier {
            OwnedResourceSpecifier::Topic(name) => Some((name.clone(), found)),
            _ => None,
        };
        Ok(results.into_iter().flatten().filter_map(named).collect())
    }

    /// `None` if the account may not ask.
    pub fn cleanup_policy(&self, topic: &str) -> Result<Option<String>> {
        Ok(self.settings(&[topic])?.get(topic).and_then(|found| found.get("cleanup.policy")?.value.clone()))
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

    /// For each of these topics, what it is or would be once created, or why it would take no message.
    pub fn survey(&self, names: &[String]) -> Result<Vec<Result<Surveyed>>> {
        let mut found = Vec::new();
        let mut default = None;
        for names in names.chunks(200) {
            let described = self.describe(names)?;
            let access = |name: &str| described.get(name).map(|found| found.access);
            let with =
                |wanted| names.iter().map(String::as_str).filter(move |name| access(name) == Some(wanted));
            let settings = self.settings(&Vec::from_iter(with(Access::Writable)))?;
            let refusals =
                self.create(&Vec::from_iter(with(Access::Missing).map(|name| self.data_topic(name))), true)?;
            found.extend(names.iter().map(|name| match (access(name), refusals.get(name)) {
                (Some(Access::Denied), _) => Err(self.denied(name)),
                (_, Some(refusal)) => Err(self.refused(name, refusal)),
                (Some(Access::Missing), _) => {
                    let max_batch =
                        self.limit(default.get_or_insert_with(|| self.default_limit(name)).as_ref());
                    Ok((None, Fit { max_batch, ..self.fit_of(name, None) }))
                }
                _ => Ok((
                    described.get(name).and_then(|found| found.state.clone()),
                    self.fit_of(name, settings.get(name)),
                )),
            }));
        }
        Ok(found)
    }
}

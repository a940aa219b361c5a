//! Knows where the cluster's brokers are, and asks any of them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{BrokerId, MetadataRequest, TopicName};
use kafka_protocol::protocol::Request;
use tailrace_model::{Error, Result};

use super::connection::Connection;
use super::retry::{Attempt, Failure, Retry};
use super::settings::{Address, Settings};
use crate::kafka::client::{Callbacks, KafkaContext, refuses_certificate};

pub(super) struct Brokers {
    pub settings: Settings,
    pub kafka: KafkaContext,
    fatal: Arc<OnceLock<Error>>,
    addresses: BTreeMap<BrokerId, Address>,
    any: Option<Connection>,
    /// Each connection to any broker goes to the next one.
    turn: usize,
}

impl Brokers {
    pub fn new(settings: Settings, events: &Callbacks) -> Self {
        Self {
            settings,
            kafka: events.kafka.clone(),
            fatal: events.fatal.clone(),
            addresses: BTreeMap::new(),
            any: None,
            turn: fastrand::usize(..1000),
        }
    }

    pub fn connect(&self, address: &Address) -> Attempt<Connection> {
        Connection::open(address, &self.settings, &self.kafka).map_err(|failure| match failure {
            Failure::Passing(reason) if refuses_certificate(&reason) => {
                Failure::Lasting(self.kafka.refused_login(reason))
            }
            other => other,
        })
    }

    pub fn address(&self, id: BrokerId) -> Attempt<&Address> {
        self.addresses
            .get(&id)
            .ok_or_else(|| Failure::Passing(format!("broker {} is not in the cluster", id.0)))
    }

    pub fn ask_any<R: Request>(
        &mut self,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Attempt<R::Response> {
        let mut connection = match self.any.take().filter(|connection| !connection.is_stale()) {
            Some(connection) => connection,
            None => {
                self.turn += 1;
                let known = self.settings.bootstrap.iter().chain(self.addresses.values());
                let address = known.clone().nth(self.turn % known.count().max(1));
                self.connect(address.ok_or_else(|| Failure::Passing("no broker is named".to_owned()))?)?
            }
        };
        let answer = connection.call(request, versions)?;
        self.any = Some(connection);
        Ok(answer)
    }

    pub fn metadata(
        &mut self,
        topics: impl IntoIterator<Item = TopicName>,
    ) -> Attempt<Vec<MetadataResponseTopic>> {
        let topics = topics.into_iter().map(|name| MetadataRequestTopic::default().with_name(Some(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.collect()))
            .with_allow_auto_topic_creation(false);
        let answer = self.ask_any(&request, 4..=12)?;
        self.addresses =
            answer.brokers.iter().map(|it| (it.node_id, Address::new(&it.host, it.port))).collect();
        Ok(answer.topics)
    }

    /// Returns when it is time for the next try, or fails if there is to be none.
    pub fn await_retry(&self, retry: &mut Retry<'_>, failure: Failure) -> Result<()> {
        if let Some(error) = self.fatal.get() {
            return Err(error.clone().of_pipeline());
        }
        match failure {
            Failure::Passing(reason) => retry.after(&reason, &self.kafka),
            Failure::Lasting(error) => Err(error),
        }
    }

    pub fn retry<T>(&mut self, what: &str, mut attempt: impl FnMut(&mut Self) -> Attempt<T>) -> Result<T> {
        let mut retry = Retry::new(what);
        loop {
            match attempt(self) {
                Ok(value) => return Ok(value),
                Err(failure) => self.await_retry(&mut retry, failure)?,
            }
        }
    }
}

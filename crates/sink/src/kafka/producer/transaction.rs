//! The producer's id, and its dealings with the coordinator of its transactions.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest, TransactionalId,
};
use tailrace_model::Result;

use super::batch::{Identity, Partition};
use super::brokers::Brokers;
use super::connection::Connection;
use super::retry::{Attempt, Failure};
use super::settings::{Address, Settings};

/// Later versions would have the broker add partitions itself, with a wait of 20 ms after each commit.
const VERSIONS: RangeInclusive<i16> = 0..=3;

pub(super) struct Transaction {
    /// `None` for a producer with no transactions.
    name: Option<TransactionalId>,
    identity: Option<Identity>,
    coordinator: Option<Connection>,
    /// The partitions that the open transaction has been given.
    added: HashSet<Partition>,
}

impl Transaction {
    pub fn new(settings: &Settings) -> Self {
        Self {
            name: settings.transactional_id.clone(),
            identity: None,
            coordinator: None,
            added: HashSet::new(),
        }
    }

    pub fn is_open(&self) -> bool {
        !self.added.is_empty()
    }

    /// The first call gets it from the cluster.
    pub fn identity(&mut self, brokers: &mut Brokers) -> Result<Identity> {
        if let Some(identity) = self.identity {
            return Ok(identity);
        }
        let request = InitProducerIdRequest::default()
            .with_transactional_id(self.name.clone())
            .with_transaction_timeout_ms(brokers.settings.transaction_timeout_ms);
        let is_transactional = self.name.is_some();
        let what = if is_transactional { "start transactions" } else { "give out a producer id" };
        let identity = brokers.retry(what, |brokers| {
            let answer = if is_transactional {
                let mut connection = self.connect(brokers, what)?;
                let answer = connection.call(&request, 0..=4)?;
                self.keep(connection, answer.error_code);
                answer
            } else {
                brokers.ask_any(&request, 0..=4)?
            };
            Failure::check(answer.error_code, &brokers.kafka, || what.to_owned())?;
            Ok(Identity { id: answer.producer_id.0, epoch: answer.producer_epoch, is_transactional })
        })?;
        Ok(*self.identity.insert(identity))
    }

    /// Whether batches may be sent to these partitions.
    pub fn covers<'a>(&self, mut partitions: impl Iterator<Item = &'a Partition>) -> bool {
        self.name.is_none() || partitions.all(|partition| self.added.contains(partition))
    }

    /// The first call after a commit begins the next transaction.
    pub fn add<'a>(
        &mut self,
        partitions: impl Iterator<Item = &'a Partition>,
        brokers: &mut Brokers,
    ) -> Result<()> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions.filter(|&partition| self.added.insert(partition.clone())) {
            topics.entry(partition.topic.clone()).or_default().push(partition.index);
        }
        let topic =
            |(name, indexes)| AddPartitionsToTxnTopic::default().with_name(name).with_partitions(indexes);
        let identity = self.identity(brokers)?;
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone().unwrap_or_default())
            .with_v3_and_below_producer_id(identity.id.into())
            .with_v3_and_below_producer_epoch(identity.epoch)
            .with_v3_and_below_topics(topics.into_iter().map(topic).collect());
        let what = "begin a transaction";
        brokers.retry(what, |brokers| {
            let mut connection = self.connect(brokers, what)?;
            let topics = connection.call(&request, VERSIONS)?.results_by_topic_v3_and_below;
            let codes = topics.iter().flat_map(|topic| {
                topic
                    .results_by_partition
                    .iter()
                    .map(|result| (result.partition_error_code, topic.name.as_str()))
            });
            // Where one partition is refused, the others are said to be untried.
            let untried = ResponseError::OperationNotAttempted.code();
            let (code, topic) = codes
                .filter(|(code, _)| *code != 0)
                .min_by_key(|(code, _)| *code == untried)
                .unwrap_or_default();
            self.keep(connection, code);
            Failure::check(code, &brokers.kafka, || format!("write to `{topic}`"))
        })
    }

    pub fn commit(&mut self, brokers: &mut Brokers) -> Result<()> {
        if !self.is_open() {
            return Ok(());
        }
        let what = "commit a transaction";
        let request = self.ending(true);
        brokers.retry(what, |brokers| {
            let mut connection = self.connect(brokers, what)?;
            // A request whose answer is lost may still be on its way, and would commit a part of the next transaction.
            // So this producer ends, and the next one's epoch makes that request void.
            let answer = connection.call(&request, VERSIONS).map_err(|failure| match failure {
                Failure::Passing(reason) => {
                    Failure::Lasting(brokers.kafka.unreachable(format_args!("cannot {what}: {reason}")))
                }
                lasting => lasting,
            })?;
            self.keep(connection, answer.error_code);
            Failure::check(answer.error_code, &brokers.kafka, || what.to_owned())
        })?;
        self.added.clear();
        Ok(())
    }

    /// One brief try. If it fails, the next producer or the timeout aborts the transaction.
    pub fn abort(&mut self) {
        if let Some(mut connection) = self.coordinator.take() {
            connection.hurry();
            drop(connection.call(&self.ending(false), VERSIONS));
        }
    }

    fn ending(&self, is_committed: bool) -> EndTxnRequest {
        let identity = self.identity.unwrap_or_default();
        EndTxnRequest::default()
            .with_transactional_id(self.name.clone().unwrap_or_default())
            .with_producer_id(identity.id.into())
            .with_producer_epoch(identity.epoch)
            .with_committed(is_committed)
    }

    /// The connection to the coordinator, which the caller gives back to [`Self::keep`].
    fn connect(&mut self, brokers: &mut Brokers, what: &str) -> Attempt<Connection> {
        if let Some(connection) = self.coordinator.take().filter(|connection| !connection.is_stale()) {
            return Ok(connection);
        }
        let request = FindCoordinatorRequest::default()
            .with_key(self.name.clone().unwrap_or_default().0)
            .with_key_type(1);
        let found = brokers.ask_any(&request, 1..=3)?;
        Failure::check(found.error_code, &brokers.kafka, || what.to_owned())?;
        brokers.connect(&Address::new(&found.host, found.port))
    }

    /// Keeps it, unless the answer with this code says that the coordinator has moved.
    fn keep(&mut self, connection: Connection, code: i16) {
        let has_moved = matches!(
            ResponseError::try_from_code(code),
            Some(ResponseError::NotCoordinator | ResponseError::CoordinatorNotAvailable)
        );
        self.coordinator = (!has_moved).then_some(connection);
    }
}

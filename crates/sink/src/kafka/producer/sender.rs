//! Takes each batch to its partition's leader, and again to the next one after a failure.

use std::collections::{BTreeMap, HashMap, HashSet};

use kafka_protocol::messages::BrokerId;
use tailrace_model::Result;

use super::batch::{Batch, Partition};
use super::brokers::Brokers;
use super::link::Link;
use super::retry::{Attempt, Failure, Retry};

const WHAT: &str = "deliver messages";

#[derive(Default)]
pub(super) struct Sender {
    /// The batches that no link has yet. Each partition's are in their order.
    unrouted: Vec<Batch>,
    /// It changes for a known partition only while no link has a batch, so one link has all of a partition's.
    leaders: HashMap<Partition, BrokerId>,
    links: BTreeMap<BrokerId, Link>,
}

impl Sender {
    /// Returns once the batches are on their way.
    pub fn send(&mut self, batches: Vec<Batch>, brokers: &mut Brokers) -> Result<()> {
        self.unrouted.extend(batches);
        self.run(Link::has_unsent, brokers)
    }

    /// Waits for every acknowledgement.
    pub fn flush(&mut self, brokers: &mut Brokers) -> Result<()> {
        self.run(|link| link.has_unsent() || link.has_unanswered(), brokers)?;
        self.links.values_mut().for_each(Link::note_all_acknowledged);
        Ok(())
    }

    /// Waits briefly for the answers that are due, and returns whether no batch can still reach a broker.
    pub fn settle(&mut self, brokers: &Brokers) -> bool {
        self.links.values_mut().all(|link| link.settle(brokers))
    }

    /// The memory of the batches that have been acknowledged since the last call.
    pub fn take_spent(&mut self) -> impl Iterator<Item = Vec<u8>> {
        self.links.values_mut().flat_map(|link| link.spent.drain(..))
    }

    fn run(&mut self, has_work: fn(&Link) -> bool, brokers: &mut Brokers) -> Result<()> {
        let mut retry = Retry::new(WHAT);
        loop {
            let acknowledged = self.acknowledged();
            let Err(failure) = self.route(brokers).and_then(|()| self.advance(has_work, brokers)) else {
                return Ok(());
            };
            if matches!(failure, Failure::Passing(_)) {
                self.take_back(brokers)?;
            }
            if self.acknowledged() > acknowledged {
                retry = Retry::new(WHAT);
            }
            brokers.await_retry(&mut retry, failure)?;
        }
    }

    fn acknowledged(&self) -> u64 {
        self.links.values().map(Link::acknowledged).sum()
    }

    /// The links take turns, so that all brokers work at once.
    fn advance(&mut self, has_work: fn(&Link) -> bool, brokers: &Brokers) -> Attempt<()> {
        while self.links.values().any(has_work) {
            for (&id, link) in self.links.iter_mut().filter(|(_, link)| has_work(link)) {
                link.step(id, brokers)?;
            }
        }
        Ok(())
    }

    /// Hands all batches to their links, or none.
    fn route(&mut self, brokers: &mut Brokers) -> Attempt<()> {
        let unknown = self.unrouted.iter().filter(|batch| !self.leaders.contains_key(&batch.partition));
        let topics: HashSet<_> = unknown.map(|batch| batch.partition.topic.clone()).collect();
        if !topics.is_empty() {
            for found in brokers.metadata(topics)? {
                let topic = found.name.unwrap_or_default();
                Failure::check(found.error_code, &brokers.kafka, || {
                    format!("write to `{}`", topic.as_str())
                })?;
                for partition in found.partitions.iter().filter(|partition| partition.leader_id.0 >= 0) {
                    let key = Partition { topic: topic.clone(), index: partition.partition_index };
                    self.leaders.entry(key).or_insert(partition.leader_id);
                }
            }
        }
        let leader = |Batch { partition, .. }: &Batch| {
            self.leaders.get(partition).copied().ok_or_else(|| {
                Failure::Passing(format!(
                    "partition {} of `{}` has no leader",
                    partition.index,
                    partition.topic.as_str()
                ))
            })
        };
        let leaders: Vec<_> = self.unrouted.iter().map(leader).collect::<Attempt<_>>()?;
        for (batch, leader) in self.unrouted.drain(..).zip(leaders) {
            self.links.entry(leader).or_default().queue(batch);
        }
        Ok(())
    }

    /// Takes back every batch that is not acknowledged, and forgets the leaders.
    fn take_back(&mut self, brokers: &Brokers) -> Result<()> {
        let mut batches = Vec::new();
        for link in self.links.values_mut() {
            batches.extend(link.take_back(brokers)?);
        }
        batches.append(&mut self.unrouted);
        self.unrouted = batches;
        self.leaders.clear();
        Ok(())
    }
}

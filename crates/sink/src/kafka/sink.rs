//! Messages and checkpoints into Kafka.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use tailrace_model::{
    Growth, Message, Messages, OpenTopic, Partitioned, Result, Route, Sink, TopicId, TopicState, Writes,
};

use super::client::{KafkaContext, deleted};
use super::compacted::{self, Compacted, Role};
use super::partitioner::Partitioner;
use super::producer::{Producer, Slots};
use super::state_topic;
use super::topic_watch::TopicWatch;
use super::topics::{Admin, Fit, Surveyed};

/// For this long after many topics were looked at together, one of them is opened with no request of its own.
const SURVEY_LIFE: Duration = Duration::from_secs(5);

/// The largest message in a topic that takes such batches. The rest is the headers, and room for compression to grow
/// it a little.
fn max_size(max_batch: usize) -> usize {
    max_batch.saturating_sub(160 + max_batch / 2048)
}

struct KafkaTopic {
    slots: Slots,
    partitions: usize,
    is_compacted: bool,
}

pub(super) struct KafkaSink {
    producer: Producer,
    admin: Admin,
    topics: Vec<KafkaTopic>,
    by_name: HashMap<String, OpenTopic>,
    /// Topics that are not open yet, with when they were found so.
    surveyed: RefCell<HashMap<String, (Instant, TopicState, Fit)>>,
    /// `Some` once the pipeline is claimed.
    state_topic: Option<Slots>,
    partitioner: Partitioner,
    watch: TopicWatch,
}

impl KafkaSink {
    pub(super) fn new(kafka: &KafkaContext) -> Result<Self> {
        let partitioner = Partitioner::of(&kafka.options)?;
        let admin = Admin::new(kafka)?;
        Ok(Self {
            producer: Producer::new(admin.events())?,
            watch: TopicWatch::start(admin.admin.clone(), admin.events().fatal.clone())?,
            admin,
            partitioner,
            topics: Vec::new(),
            by_name: HashMap::new(),
            surveyed: RefCell::default(),
            state_topic: None,
        })
    }

    pub(super) fn reach(&mut self) -> Result<()> {
        self.admin.reach()?;
        self.producer.reach()
    }

    /// Fails if the pipeline could not keep this topic of its own in the cluster. It changes nothing.
    pub fn check_own_topic(&self, role: Role) -> Result<Compacted> {
        let found = compacted::prepare(&self.admin, role, true)?;
        if found != Compacted::Missing {
            self.topic_limits(&[role.topic(&self.admin.kafka)])?
                .into_iter()
                .try_for_each(|found| found.map(drop))?;
        }
        Ok(found)
    }

    /// The topic as it is now. One that the pipeline does not know yet is created if it is missing.
    fn find_topic(&self, name: &str, compacts: bool) -> Result<(TopicState, Fit)> {
        if let Some((at, state, fit)) = self.surveyed.borrow_mut().remove(name)
            && at.elapsed() < SURVEY_LIFE
            && fit.suits(compacts)
        {
            return Ok((state, fit));
        }
        if self.admin.partitions(name)?.is_none() {
            if self.watch.kept(name).is_some() {
                return Err(deleted(&format!("`{name}`")));
            }
            self.admin.create_data_topic(name, compacts)?;
            tracing::info!("created the topic {name}");
        }
        Ok((self.admin.await_topic(name)?, self.admin.fit(name, compacts)?))
    }

    /// The partitions that the topic's keys go to.
    fn used_partitions(&self, name: &str, now: TopicState) -> Result<usize> {
        match self.watch.kept(name) {
            Some(known) if known.is_replaced_by(&now) => Err(deleted(&format!("`{name}`"))),
            Some(known) => Ok(known.partitions),
            None => {
                let partitions = now.partitions;
                self.watch.keep(name, now, partitions);
                Ok(partitions)
            }
        }
    }

    /// Fences older producers, settles their transaction, and commits the owner record.
    pub(super) fn claim(&mut self, owner: &str) -> Result<()> {
        let name = Role::State.topic(&self.admin.kafka);
        if compacted::prepare(&self.admin, Role::State, false)? == Compacted::Missing {
            tracing::info!("created the topic {name}");
        }
        self.watch.keep(&name, self.admin.await_topic(&name)?, usize::MAX);
        self.state_topic =
            Some(self.producer.open(&name, 1, max_size(self.admin.fit(&name, true)?.max_batch)));
        self.start_transactions()?;
        self.commit(&Writes::from([(state_topic::OWNER.to_owned(), Some(owner.into()))]), &mut || Ok(()))
    }

    pub(super) fn start_transactions(&mut self) -> Result<()> {
        let fix = "a cluster of fewer than three brokers needs transaction.state.log.replication.factor=1 and \
                   transaction.state.log.min.isr=1; or set `sink.delivery = \"at-least-once\"`";
        self.producer.start().map_err(|error| if error.is_passing() { error.fix(fix) } else { error })
    }
}

impl Sink for KafkaSink {
    fn open_topic(&mut self, name: &str, compacts: bool) -> Result<OpenTopic> {
        if let Some(&topic) = self.by_name.get(name) {
            if !compacts {
                self.topics[topic.id.0].is_compacted = self.admin.fit(name, compacts)?.is_compacted;
            }
            return Ok(topic);
        }
        let (now, Fit { max_batch, is_compacted, .. }) = self.find_topic(name, compacts)?;
        let partitions = self.used_partitions(name, now)?;
        let topic = OpenTopic { id: TopicId(self.topics.len()), max_size: max_size(max_batch) };
        let slots = self.producer.open(name, partitions, topic.max_size);
        self.topics.push(KafkaTopic { slots, partitions, is_compacted });
        self.by_name.insert(name.to_owned(), topic);
        Ok(topic)
    }

    fn send(&mut self, messages: &Messages) -> Result<()> {
        self.admin.events().check()?;
        self.producer.note_time();
        for (id, message) in messages.iter() {
            let KafkaTopic { slots, partitions, is_compacted } = self.topics[id.0];
            let partition = match (message.route, message.key) {
                (Route::EveryPartition, key) => {
                    // A compacted topic refuses a message with no key.
                    let message = Message { key: key.or(is_compacted.then_some(&[])), ..message };
                    (0..partitions).try_for_each(|at| self.producer.push(slots.of(at), message))?;
                    continue;
                }
                (route, key) => self.partitioner.place(route, key, partitions),
            };
            self.producer.push(slots.of(partition), message)?;
        }
        Ok(())
    }

    fn output(&self) -> Option<(String, u64)> {
        None
    }

    fn partitioned(&mut self) -> Option<&mut dyn Partitioned> {
        Some(self)
    }

    fn commit(&mut self, state: &Writes, _: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.admin.events().check()?;
        if let Some(topic) = self.state_topic {
            self.producer.note_time();
            for (key, value) in state {
                let message =
                    Message { key: Some(key.as_bytes()), value: value.as_deref(), ..Message::default() };
                self.producer.push(topic.of(0), message)?;
            }
        }
        self.producer.commit()
    }
}

impl Partitioned for KafkaSink {
    fn describe(&self, names: &[String]) -> Result<HashMap<String, TopicState>> {
        self.admin.states(names)
    }

    fn topic_limits(&self, names: &[String]) -> Result<Vec<Result<usize>>> {
        let found = self.admin.survey(names)?;
        let now = Instant::now();
        let note = |(name, found): (&String, Result<Surveyed>)| {
            let (state, fit) = found?;
            self.surveyed.borrow_mut().extend(state.map(|state| (name.clone(), (now, state, fit))));
            Ok(fit.max_batch)
        };
        Ok(names.iter().zip(found).map(note).collect())
    }

    fn create_topics(&mut self, topics: &[(String, bool)]) -> Result<()> {
        // One that the pipeline knows must be found missing, so that it is filled again. Of several tables in one topic,
        // the first decides.
        let new = topics.iter().rev().filter(|(name, _)| self.watch.kept(name).is_none());
        let created = self.admin.create_data_topics(&new.cloned().collect())?;
        created.iter().for_each(|name| tracing::info!("created the topic {name}"));
        self.topic_limits(&created).map(drop)
    }

    fn keep(&mut self, name: &str, known: TopicState, partitions: usize) {
        self.watch.keep(name, known, partitions);
    }

    fn kept(&self, name: &str) -> Option<TopicState> {
        self.watch.kept(name)
    }

    fn take_growth(&mut self) -> Result<Vec<Growth>> {
        self.admin.events().check()?;
        Ok(self.watch.take_grown())
    }
}

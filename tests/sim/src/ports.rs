//! The core's way to Kafka, to sled and to its jobs. What are threads in the runtime are queues here, served by chance.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use tailrace_core::{
    Batch, Delivery, Job, Keeping, LocalStore, Output, RowStore, Turn, Urgency, Workers, Writer,
};
use tailrace_model::{
    Code, Error, Growth, Messages, OpenTopic, Partitioned, ReadBack, Registry, Result, Route, Sink, TopicId,
    TopicState, Writes,
};

use crate::ddl::LONG_NOTE;
use crate::kafka::{Message, TRANSACTION_TIMEOUT};
use crate::source::Connection;
use crate::world::{Entries, World, killed};

/// It takes any update, unless a row has a long note.
const MAX_MESSAGE: usize = LONG_NOTE + 100;

/// How often the core may wait for a job in one run.
const MOST_WAITS: u64 = 20_000;

pub type Shared<T> = Rc<RefCell<T>>;

pub struct Producer {
    world: Shared<World>,
    topics: Vec<String>,
    kept: BTreeMap<String, TopicState>,
}

fn outage() -> Error {
    Error::new(Code::KafkaConnection, "no answer from Kafka")
}

impl Producer {
    pub fn new(world: &Shared<World>) -> Self {
        Self { world: world.clone(), topics: Vec::new(), kept: BTreeMap::new() }
    }
}

impl Sink for Producer {
    fn open_topic(&mut self, name: &str, _: bool) -> Result<OpenTopic> {
        let world = &mut *self.world.borrow_mut();
        world.tick()?;
        if world.kafka.state(name).is_none() {
            world.kafka.create(name, world.rng.usize(1..4));
        }
        if let Some(state) = world.kafka.state(name) {
            self.kept.entry(name.to_owned()).or_insert(state);
        }
        self.topics.push(name.to_owned());
        Ok(OpenTopic { id: TopicId(self.topics.len() - 1), max_size: MAX_MESSAGE })
    }

    fn send(&mut self, messages: &Messages) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        world.tick()?;
        if world.strikes("Kafka does not answer", 2) {
            return Err(outage());
        }
        let now = world.now();
        world.kafka.open.began.get_or_insert(now);
        for (id, message) in messages.iter() {
            let topic = self.topics[id.0].clone();
            let partitions = self.kept[&topic].partitions;
            let partition = match message.route {
                Route::ByKey => Some(message.key.map_or(0, crc32fast::hash) as usize % partitions),
                Route::Hash(hash) => Some(hash as usize % partitions),
                Route::EveryPartition => None,
            };
            let message = Message {
                topic,
                partition,
                key: message.key.map(Vec::from),
                value: message.value.map(Vec::from),
            };
            if world.consumer.is_at_least_once {
                world.publish(message)
            } else {
                world.kafka.open.messages.push(message)
            }
        }
        Ok(())
    }

    fn output(&self) -> Option<(String, u64)> {
        None
    }

    fn commit(&mut self, state: &Writes, _: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        world.tick()?;
        if world.strikes("Kafka stalls", 2) {
            world.pass(TRANSACTION_TIMEOUT);
        }
        if world.kafka.open.began.is_some_and(|began| world.now() - began >= TRANSACTION_TIMEOUT) {
            return Err(Error::new(Code::KafkaTransaction, "the transaction has timed out"));
        }
        world.kafka.open.writes.clone_from(state);
        if world.strikes("a commit does not reach Kafka", 4) {
            return Err(outage());
        }
        world.kafka.open.is_committing = true;
        if world.strikes("a commit's answer is lost, and it lands late", 8) {
            return Err(outage());
        }
        world.land_commit();
        world.tick()
    }

    fn partitioned(&mut self) -> Option<&mut dyn Partitioned> {
        Some(self)
    }
}

impl Partitioned for Producer {
    fn describe(&self, names: &[String]) -> Result<HashMap<String, TopicState>> {
        let world = self.world.borrow();
        Ok(names.iter().filter_map(|name| Some((name.clone(), world.kafka.state(name)?))).collect())
    }

    fn topic_limits(&self, names: &[String]) -> Result<Vec<Result<usize>>> {
        Ok(vec![Ok(MAX_MESSAGE); names.len()])
    }

    fn create_topics(&mut self, topics: &[(String, bool)]) -> Result<()> {
        let world = &mut *self.world.borrow_mut();
        for (name, _) in topics {
            if world.kafka.state(name).is_none() && !self.kept.contains_key(name) {
                world.kafka.create(name, world.rng.usize(1..4));
            }
        }
        Ok(())
    }

    fn keep(&mut self, name: &str, known: TopicState, _: usize) {
        self.kept.insert(name.to_owned(), known);
    }

    fn kept(&self, name: &str) -> Option<TopicState> {
        self.kept.get(name).cloned()
    }

    fn take_growth(&mut self) -> Result<Vec<Growth>> {
        Ok(Vec::new())
    }
}

struct Disk(Shared<World>);

impl LocalStore for Disk {
    fn add(&mut self, writes: &Writes) -> Result<()> {
        let world = &mut *self.0.borrow_mut();
        world.tick().map(|()| world.sled.add(writes))
    }

    fn sync(&mut self) -> Result<()> {
        let world = &mut *self.0.borrow_mut();
        world.tick().map(|()| world.sled.sync())
    }
}

/// The writer's thread, and the queue that leads to it.
pub struct WriterSide {
    pub writer: Writer,
    pub producer: Producer,
    pub queue: VecDeque<Batch>,
    /// The core waits while the queue has more batches than this.
    pub capacity: usize,
    pub error: Option<Error>,
}

impl WriterSide {
    /// Deals with the next batch, if there is one, and commits if that is due.
    pub fn step(&mut self) -> Result<()> {
        if self.error.is_none() {
            self.error = self.try_step().err();
        }
        self.error.clone().map_or(Ok(()), Err)
    }

    fn try_step(&mut self) -> Result<()> {
        if let Some(mut batch) = self.queue.pop_front() {
            let is_barrier = batch.mark.as_ref().is_some_and(|mark| mark.urgency == Urgency::Barrier);
            self.writer.write(&mut batch, &mut self.producer)?;
            if is_barrier {
                return self.commit();
            }
        }
        let now = self.producer.world.borrow().now();
        if self.writer.commit_at(!self.queue.is_empty()).is_some_and(|at| at <= now) {
            self.commit()
        } else {
            Ok(())
        }
    }

    fn commit(&mut self) -> Result<()> {
        let mut disk = Disk(self.producer.world.clone());
        self.writer.commit(&mut self.producer, &mut disk).map(drop)
    }

    fn drain_to(&mut self, batches: usize) -> Result<()> {
        while self.queue.len() > batches {
            self.step()?;
        }
        self.error.clone().map_or(Ok(()), Err)
    }

    /// What the writer does once the core has ended.
    pub fn close(&mut self) -> Result<()> {
        self.drain_to(0)?;
        self.commit()
    }
}

pub struct Queue(pub Shared<WriterSide>);

impl Output for Queue {
    fn write(&mut self, batch: Batch) -> Result<Messages> {
        let side = &mut *self.0.borrow_mut();
        if side.producer.world.borrow().is_dead {
            return Err(killed());
        }
        side.queue.push_back(batch);
        side.drain_to(side.capacity).map(|()| Messages::default())
    }

    fn await_writer(&mut self) -> Result<()> {
        self.0.borrow_mut().drain_to(0)
    }

    fn open_topic(&mut self, name: &str, compacts: bool) -> Result<(OpenTopic, Option<TopicState>)> {
        let producer = &mut self.0.borrow_mut().producer;
        Ok((producer.open_topic(name, compacts)?, producer.kept(name)))
    }

    fn create_topics(&mut self, topics: &[(String, bool)]) -> Result<()> {
        self.0.borrow_mut().producer.create_topics(topics)
    }

    fn reader(&mut self) -> Result<Option<Box<dyn ReadBack>>> {
        Ok(Some(self.0.borrow().producer.world.borrow().kafka.reader()))
    }

    fn registry(&mut self) -> Option<&mut dyn Registry> {
        None
    }
}

/// The jobs that have not run, and for each that has, the reports that the core has not been given.
pub struct JobQueues {
    source: Connection,
    waiting: RefCell<Vec<Job>>,
    reports: RefCell<Vec<VecDeque<Delivery>>>,
}

impl JobQueues {
    pub fn new(source: Connection) -> Self {
        Self { source, waiting: RefCell::default(), reports: RefCell::default() }
    }

    pub fn run_job(&self) {
        let count = self.waiting.borrow().len();
        if count == 0 {
            return;
        }
        let job = self.waiting.borrow_mut().remove(self.source.world.borrow_mut().rng.usize(..count));
        if !job.stop.is_requested() {
            let mut reports = VecDeque::new();
            (job.work)(&mut self.source.sibling(), &mut |report| reports.push_back(report));
            self.reports.borrow_mut().push(reports);
        }
    }

    pub fn deliver_report(&self) {
        let reports = &mut *self.reports.borrow_mut();
        reports.retain(|reports| !reports.is_empty());
        if let Some(deliver) =
            self.source.world.borrow_mut().rng.choice(reports.iter_mut()).and_then(VecDeque::pop_front)
        {
            deliver();
        }
    }
}

pub struct Jobs(pub Rc<JobQueues>);

impl Workers for Jobs {
    fn start(&mut self, job: Job) -> Result<()> {
        self.0.waiting.borrow_mut().push(job);
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.0.run_job();
        self.0.deliver_report();
        let world = &mut *self.0.source.world.borrow_mut();
        world.waits += 1;
        if world.waits > MOST_WAITS {
            world.require(Err("the core waits for a job that does not come".to_owned()));
        }
        world.tick()
    }

    fn turn(&mut self) -> Turn {
        match self.0.source.world.borrow_mut().rng.u8(..30) {
            0 => Turn::Waiting,
            1 => Turn::Spent,
            _ => Turn::Granted,
        }
    }

    fn end_turn(&mut self) {}

    fn new_store(&mut self, _: Keeping) -> Result<Box<dyn RowStore>> {
        Ok(Box::new(MemoryRows(BTreeMap::new(), self.0.source.world.borrow().kept_rows.clone())))
    }

    fn kept_store(&mut self) -> Result<Option<Box<dyn RowStore>>> {
        let kept = self.0.source.world.borrow().kept_rows.clone();
        // A copy stays, so that later attempts meet one that is out of date.
        let rows = kept.lock().unwrap().clone();
        Ok(Some(Box::new(MemoryRows(rows, kept))))
    }
}

/// With the place where it can be kept.
struct MemoryRows(Entries, Arc<Mutex<Entries>>);

impl RowStore for MemoryRows {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.get(key).cloned())
    }

    fn set(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.insert(key.to_vec(), value.to_vec());
        Ok(())
    }

    fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.0.remove(key);
        Ok(())
    }

    fn keep(self: Box<Self>) -> Result<()> {
        *self.1.lock().unwrap() = self.0;
        Ok(())
    }

    fn next_key(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.range::<[u8], _>((Excluded(key), Unbounded)).next().map(|(key, _)| key.clone()))
    }
}

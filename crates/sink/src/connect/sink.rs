//! Hands each commit's messages to the shell as one batch, and keeps the checkpoint in step with Connect's commits. It does not
//! wait for those, so that the worker has the next batch at hand.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tailrace_model::{Code, Error, Messages, OpenTopic, Partitioned, Result, Route, Sink, Writes};
use uuid::Uuid;

use super::records::RecordWriter;
use super::shell::{Answer, Frame, Shell};
use super::state::{self, Commit};
use crate::clock::now;

/// The bytes of a batch, and how many batches may be on their way. A transaction costs a marker in each partition, so those
/// are large. Without them, what is on its way must cover the producer's linger.
const EXACT_BATCHES: (usize, usize) = (32 << 20, 2);
const PLAIN_BATCHES: (usize, usize) = (4 << 20, 8);
/// So many bytes of records are written to the shell together.
const GATHERED: usize = 256 << 10;
/// A lease is renewed after so many milliseconds. The shell takes one for three times as long.
const LEASE: u64 = 1000;

/// What outlives one sink.
#[derive(Debug)]
pub(super) struct Worker {
    pub shell: Shell,
    pub is_exact: bool,
    pub ledger: Mutex<Ledger>,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// The commits whose batches the shell has, oldest first.
    on_their_way: VecDeque<Commit>,
    /// What the state topic lacks of those that Connect has made.
    pub unstored: Writes,
}

impl Worker {
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct ConnectSink {
    worker: Arc<Worker>,
    /// It writes only the state topic.
    kafka: Box<dyn Sink + Send>,
    run: Uuid,
    last_number: u64,
    stored_at: u64,
    records: RecordWriter,
    names: Vec<String>,
    by_name: HashMap<String, OpenTopic>,
    /// The bytes of records that the shell has got since the last commit.
    batched: usize,
}

impl ConnectSink {
    /// It waits for the commits that an earlier sink has left on their way.
    pub fn new(worker: Arc<Worker>, kafka: Box<dyn Sink + Send>) -> Result<Self> {
        let (records, names, by_name) = Default::default();
        let run = Uuid::new_v4();
        let mut sink =
            Self { worker, kafka, run, last_number: 0, stored_at: 0, records, names, by_name, batched: 0 };
        while !sink.worker.ledger().on_their_way.is_empty() {
            match sink.worker.shell.answer(true)? {
                // The caller has read the topic already, and still needs the writes that it lacks.
                Some(Answer::LeaseIsOld) => sink.renew_lease(Writes::new())?,
                _ => sink.note_commit(),
            }
        }
        Shell::send(Frame::Begin, &[]).map(|()| sink)
    }

    /// Stores these writes after those of the commits that Connect has made.
    pub fn store(&mut self, writes: Writes) -> Result<()> {
        let mut all = self.worker.ledger().unstored.clone();
        all.extend(writes);
        self.renew_lease(all).map(|()| self.worker.ledger().unstored.clear())
    }

    /// Only a commit to the state topic shows that no other engine has the connector. It fails if one has.
    fn renew_lease(&mut self, mut writes: Writes) -> Result<()> {
        let began = now();
        writes.extend(state::of_run(self.run));
        self.kafka.commit(&writes, &mut || Ok(()))?;
        self.stored_at = began;
        Shell::send(Frame::Lease, &began.to_be_bytes())
    }

    fn note_commit(&mut self) {
        let mut ledger = self.worker.ledger();
        if let Some(commit) = ledger.on_their_way.pop_front() {
            ledger.unstored.extend(self.worker.is_exact.then(|| commit.removals()).into_iter().flatten());
            ledger.unstored.extend(commit.writes);
        }
    }

    /// Takes the shell's answers, and waits for them while more than `left` commits are on their way.
    fn take_answers(&mut self, left: usize) -> Result<()> {
        loop {
            let waits = self.worker.ledger().on_their_way.len() > left;
            match self.worker.shell.answer(waits)? {
                Some(Answer::Committed) => self.note_commit(),
                Some(Answer::LeaseIsOld) => self.store(Writes::new())?,
                Some(Answer::OffsetHolds) => {}
                None => return Ok(()),
            }
        }
    }

    fn batches(&self) -> (usize, usize) {
        if self.worker.is_exact { EXACT_BATCHES } else { PLAIN_BATCHES }
    }

    fn flush(&mut self) -> Result<()> {
        self.batched += self.records.out.len();
        Shell::send(Frame::Records, &self.records.out)?;
        self.records.out.clear();
        self.records.out.shrink_to(2 * GATHERED);
        Ok(())
    }

    /// How many partitions a topic has. One that is missing, or that a transform renames, counts as having one.
    fn partitions(&mut self, topic: usize) -> Result<usize> {
        // The worker creates it for the first record that it sends.
        self.take_answers(0)?;
        let found =
            self.kafka.partitioned().map(|kafka| kafka.describe(&self.names[topic..=topic])).transpose()?;
        Ok(found.and_then(|found| found.into_values().next()).map_or(1, |state| state.partitions))
    }
}

impl Sink for ConnectSink {
    fn open_topic(&mut self, name: &str, _: bool) -> Result<OpenTopic> {
        if let Some(&topic) = self.by_name.get(name) {
            return Ok(topic);
        }
        // A record's size is known only once it has been converted. Java has no larger array.
        let topic = OpenTopic { id: self.records.add_topic(name)?, max_size: 1 << 30 };
        self.names.push(name.to_owned());
        self.by_name.insert(name.to_owned(), topic);
        Ok(topic)
    }

    fn send(&mut self, messages: &Messages) -> Result<()> {
        for (topic, message) in messages.iter() {
            match message.route {
                Route::ByKey if message.key.is_some() => self.records.put(topic, None, message)?,
                // Connect's producer would scatter these, and their order with them.
                Route::ByKey | Route::Hash(0) => self.records.put(topic, Some(0), message)?,
                Route::EveryPartition => (0..self.partitions(topic.0)?)
                    .try_for_each(|at| self.records.put(topic, Some(at), message))?,
                Route::Hash(_) => {
                    let what = format!("a rule chooses the partitions of `{}`", self.names[topic.0]);
                    return Err(Error::new(Code::Config, what)
                        .fix("in Kafka Connect the key does, or a transform; remove its `partition_by`"));
                }
            }
        }
        if self.records.out.len() >= GATHERED { self.flush() } else { Ok(()) }
    }

    fn is_full(&self) -> bool {
        self.batched >= self.batches().0
    }

    fn output(&self) -> Option<(String, u64)> {
        None
    }

    fn commit(&mut self, writes: &Writes, _: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.flush()?;
        if std::mem::take(&mut self.batched) == 0 {
            // If one transaction had both and its answer were lost, the earlier writes would be stored again over these.
            return self.settle(true).and_then(|()| self.store(writes.clone()));
        }
        self.take_answers(self.batches().1 - 1)?;
        self.last_number += 1;
        let commit = Commit { number: self.last_number, writes: writes.clone() };
        if self.worker.is_exact {
            self.store(commit.pending())?;
        } else if now().abs_diff(self.stored_at) >= LEASE {
            self.store(Writes::new())?;
        }
        Shell::send(Frame::Commit, commit.offset(self.run).as_bytes())?;
        self.worker.ledger().on_their_way.push_back(commit);
        Ok(())
    }

    fn settle(&mut self, waits: bool) -> Result<()> {
        self.take_answers(if waits { 0 } else { usize::MAX })?;
        if self.worker.ledger().unstored.is_empty() { Ok(()) } else { self.store(Writes::new()) }
    }

    fn partitioned(&mut self) -> Option<&mut dyn Partitioned> {
        None
    }
}

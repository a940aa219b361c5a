//! Messages into partitions. A restart need not produce the same messages again, so deduplication alone would not do.
//! Under exactly-once:
//!
//! 1. Each message gets the next sequence id of its partition, and goes to the journal.
//! 2. The checkpoint is stored, with the journal's number.
//! 3. The journal is sent, and then removed. A start that finds its checkpoint's journal sends that first, and the
//!    brokers drop what they have.
//! 4. If a broker refuses a message, the journal stays, and has it [again](journal::requeue). A crash can come before
//!    that, so a start also looks for gaps at the partitions' ends.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use tailrace_model::{Code, Error, Message, Result, Stop, TopicState};

use super::admin::Admin;
use super::client::Client;
use super::entry;
use super::journal::{self, JOURNAL, Journaled};
use super::options::{PULSAR, PulsarOptions, SIZE_FIX};
use super::protocol::{Command, Metadata, Produce, Publish};
use super::reader::Reader;
use crate::clock::now;
use crate::journal::Journal;
use crate::queue::Producer;

/// Nothing is sent before its commit, so one is due once its journal has this size.
const JOURNAL_BYTES: usize = 8 << 20;
/// So many messages may await their receipts from one broker, which by default stops reading at a thousand.
const IN_FLIGHT: usize = 900;

struct Lane {
    topic: String,
    /// The partition's number, as the journal has it.
    number: String,
    partition: String,
    connection: usize,
    producer_id: u64,
    next_sequence: u64,
    /// The broker knows no sequence id of this producer, as six hours after it has left.
    is_forgotten: bool,
}

pub(super) struct Writer {
    client: Client,
    admin: Admin,
    reader: Option<Reader>,
    stop: Stop,
    lanes: Vec<Lane>,
    /// Each open topic's lanes.
    by_topic: HashMap<String, Range<usize>>,
    /// The checkpoint's journal, or the next one's once that has a message.
    journal: Journal,
    number: u64,
    /// The bytes in the next checkpoint's journal.
    journaled: usize,
    /// That of the last message.
    metadata: Metadata,
    entry: Vec<u8>,
}

impl Writer {
    pub fn connect(options: &PulsarOptions, pipeline: &str, stop: &Stop) -> Result<Self> {
        Ok(Self {
            client: Client::connect(options, stop)?,
            admin: Admin::new(options, stop)?,
            reader: None,
            stop: stop.clone(),
            lanes: Vec::new(),
            by_topic: HashMap::new(),
            // An output of length 0 would say that the topics are empty.
            journal: Journal::new(&options.folder, JOURNAL, 1),
            number: 1,
            journaled: 0,
            metadata: Metadata { producer_name: format!("tailrace-{pipeline}"), ..Metadata::default() },
            entry: Vec::new(),
        })
    }

    /// Sees to it that the brokers have every message of the checkpoint whose output this is.
    pub fn settle(&mut self, output: Option<&(String, u64)>) -> Result<()> {
        if let Some((_, number)) = output.filter(|(kind, _)| kind == JOURNAL) {
            self.number = *number;
            self.journal = Journal::new(&self.client.options.folder, JOURNAL, *number);
            if self.journal.exists() {
                tracing::info!("sending what the checkpoint's last messages still lack");
                self.requeue_overtaken()?;
                self.check_sizes()?;
                self.send_journal(true)?;
            }
        }
        self.journal.remove_others()
    }

    /// With the producer's name.
    fn reader(&mut self) -> Result<(&mut Reader, &str)> {
        let reader =
            self.reader.take().map_or_else(|| Reader::connect(&self.client.options, &self.stop), Ok)?;
        Ok((self.reader.insert(reader), &self.metadata.producer_name))
    }

    fn last_stored(&mut self, partition: &str, searches: bool) -> Result<Option<Metadata>> {
        let (reader, producer) = self.reader()?;
        reader.last_of(producer, partition, searches)
    }

    fn requeue_overtaken(&mut self) -> Result<()> {
        let mut overtaken = HashSet::new();
        for (partition, journaled) in Journaled::by_partition(&self.journal)? {
            let Some(lane) = self.lanes_of(&partition.0)?.nth(partition.1) else { continue };
            // A gap takes a later message that is stored.
            if journaled.ids.get(1).is_none_or(|id| *id >= self.lanes[lane].next_sequence) {
                continue;
            }
            self.client.keep_alive()?;
            let name = self.lanes[lane].partition.clone();
            let (reader, producer) = self.reader()?;
            let (tail, is_whole) = reader.tail_of(producer, &name, journaled.ids.len() + 1)?;
            let is_all = is_whole && self.admin.keeps_all(&partition.0)?;
            overtaken
                .extend(journaled.overtaken(&tail, is_all).into_iter().map(|id| (partition.clone(), id)));
        }
        if overtaken.is_empty() {
            Ok(())
        } else {
            journal::requeue(&self.client.options.folder, self.number, &overtaken)
        }
    }

    fn attach(&mut self, topic: &str, number: usize, partition: String) -> Result<Lane> {
        let (at, producer_id) = (self.client.locate(&partition)?, self.client.new_id());
        let produce = Command::Produce(Produce {
            topic: self.client.options.full_name(&partition),
            producer_id,
            request_id: producer_id,
            producer_name: self.metadata.producer_name.clone(),
        });
        let connection = &mut self.client.connections[at];
        let Command::Producing(found) = connection.ask(&format!("write to `{topic}`"), &produce)? else {
            return Err(connection.out_of_turn());
        };
        let known = found.last_sequence_id.and_then(|id| u64::try_from(id).ok());
        let last = match known {
            Some(_) => known,
            None => self.last_stored(&partition, false)?.map(|last| last.sequence_id),
        };
        Ok(Lane {
            topic: topic.to_owned(),
            number: number.to_string(),
            partition,
            connection: at,
            producer_id,
            next_sequence: last.map_or(0, |last| last.saturating_add(1)),
            is_forgotten: known.is_none(),
        })
    }

    /// The lanes of all of a topic's partitions, of which a missing one has none.
    fn lanes_of(&mut self, topic: &str) -> Result<Range<usize>> {
        if let Some(lanes) = self.by_topic.get(topic) {
            return Ok(lanes.clone());
        }
        let first = self.lanes.len();
        if let Some(found) = self.admin.topic(topic)? {
            self.admin.prepare(topic, &found.partitions)?;
            for (number, partition) in found.partitions.into_iter().enumerate() {
                let lane = self.attach(topic, number, partition)?;
                self.lanes.push(lane);
            }
        }
        self.by_topic.insert(topic.to_owned(), first..self.lanes.len());
        Ok(first..self.lanes.len())
    }

    fn publish(&mut self, lane: usize, sequence_id: u64, entry: &[u8]) -> Result<()> {
        let lane = &mut self.lanes[lane];
        lane.next_sequence = lane.next_sequence.max(sequence_id + 1);
        let connection = &mut self.client.connections[lane.connection];
        if connection.unconfirmed >= IN_FLIGHT {
            connection.confirm(IN_FLIGHT / 2)?;
        }
        if !connection.refused.is_empty() {
            return self.confirm(true);
        }
        connection.unconfirmed += 1;
        let publish = Command::Publish(Publish { producer_id: lane.producer_id, sequence_id });
        connection.send(&publish, &[&entry::checksum(entry), entry])
    }

    /// Waits for every receipt. Unless the messages `may_repeat`, the brokers must have stored them all.
    fn confirm(&mut self, may_repeat: bool) -> Result<()> {
        let connections = &mut self.client.connections;
        connections.iter_mut().try_for_each(|connection| connection.link.flush())?;
        connections.iter_mut().try_for_each(|connection| connection.confirm(0))?;
        if let Some(error) = connections.iter().find_map(|own| Some(own.refusal(own.refused.first()?))) {
            return Err(error);
        }
        let dropped: u64 = connections.iter_mut().map(|own| std::mem::take(&mut own.dropped)).sum();
        if dropped == 0 || may_repeat {
            return Ok(());
        }
        let cause =
            format_args!("it takes {dropped} of them for repeats of `{}`", self.metadata.producer_name);
        let fix = "give each pipeline its own `name`; then start again, and run `tailrace verify --repair`";
        Err(PULSAR.refused("store new messages", cause, fix).of_pipeline())
    }

    /// A limit may have been lowered since the journal was written. Sending it would let more messages overtake a refused one.
    fn check_sizes(&mut self) -> Result<()> {
        let journal = Journal::new(&self.client.options.folder, JOURNAL, self.number);
        let mut limits = HashMap::new();
        journal::read(&journal, |topic, _, _, bytes| {
            if !limits.contains_key(topic) {
                limits.insert(topic.to_owned(), self.limit(topic)?);
            }
            let (size, limit) = (entry::CHECKSUM_BYTES + bytes.len(), limits[topic]);
            if size <= limit {
                return Ok(());
            }
            Err(Error::new(Code::MessageTooLarge, "a message of the checkpoint is too large for Pulsar")
                .cause(format_args!("it has {size} bytes, and the topic `{topic}` now takes {limit}"))
                .fix(format!("{SIZE_FIX}, and start again"))
                .of_pipeline())
        })
    }

    fn send_journal(&mut self, may_repeat: bool) -> Result<()> {
        let journal = Journal::new(&self.client.options.folder, JOURNAL, self.number);
        let sent = self.publish_journal(&journal, may_repeat).and_then(|()| self.confirm(may_repeat));
        let refusals = self.client.connections.iter().flat_map(|connection| &connection.refused);
        let refused = HashSet::from_iter(refusals.filter_map(|own| {
            let lane = self.lanes.iter().find(|lane| lane.producer_id == own.producer_id)?;
            Some(((lane.topic.clone(), lane.number.parse().ok()?), own.sequence_id))
        }));
        if !refused.is_empty() {
            journal::requeue(&self.client.options.folder, self.number, &refused)?;
        }
        sent.and_then(|()| journal.remove())
    }

    fn publish_journal(&mut self, journal: &Journal, may_repeat: bool) -> Result<()> {
        // For each lane whose broker can't tell repeats, the last message that it has.
        let mut stored = HashMap::new();
        journal::read(journal, |topic, number, entry, bytes| {
            let Metadata { sequence_id, publish_time, .. } = entry.metadata;
            // A topic that has been deleted is filled again from its tables.
            let Some(lane) = self.lanes_of(topic)?.nth(number) else { return Ok(()) };
            if may_repeat && self.lanes[lane].is_forgotten && !stored.contains_key(&lane) {
                stored.insert(lane, self.last_stored(&self.lanes[lane].partition.clone(), true)?);
            }
            match stored.get(&lane) {
                // The time tells this journal's message from one of an earlier count.
                Some(Some(last)) if sequence_id <= last.sequence_id && publish_time <= last.publish_time => {
                    let next = &mut self.lanes[lane].next_sequence;
                    *next = (*next).max(sequence_id + 1);
                    Ok(())
                }
                _ => self.publish(lane, sequence_id, bytes),
            }
        })
    }
}

impl Producer for Writer {
    fn describe(&mut self, topic: &str) -> Result<Option<TopicState>> {
        Ok(self.admin.topic(topic)?.map(|found| found.state))
    }

    fn limit(&mut self, topic: &str) -> Result<usize> {
        if topic.contains("-partition-") {
            let what = format!("take `{topic}` for a topic");
            return Err(PULSAR.refused(&what, "such names are its partitions'", "choose another `topic`"));
        }
        // Many topics are asked about in a row, and an idle connection must not lapse meanwhile.
        self.client.keep_alive()?;
        let brokers = self.client.connections[0].limit;
        Ok(self.admin.own_limit(topic)?.map_or(brokers, |own| own.min(brokers)))
    }

    fn create(&mut self, topic: &str) -> Result<TopicState> {
        self.admin.create(topic).map(|created| created.state)
    }

    fn open(&mut self, topic: &str, partitions: usize) -> Result<usize> {
        self.by_topic.retain(|_, lanes| !Range::is_empty(lanes));
        let lanes = self.lanes_of(topic)?;
        if lanes.len() < partitions {
            return Err(Error::new(Code::TopicDeleted, format!("the topic `{topic}` has been deleted")));
        }
        Ok(lanes.start)
    }

    fn push(&mut self, at: usize, message: Message<'_>) -> Result<()> {
        let lane = &mut self.lanes[at];
        let sequence_id = lane.next_sequence;
        lane.next_sequence += 1;
        self.metadata.sequence_id = sequence_id;
        self.metadata.publish_time = self.metadata.publish_time.max(now());
        entry::write(&mut self.metadata, message, &mut self.entry);
        if !self.client.options.is_exact() {
            let entry = std::mem::take(&mut self.entry);
            return self.publish(at, sequence_id, &entry).map(|()| self.entry = entry);
        }
        if self.journaled == 0 {
            self.number += 1;
            self.journal = Journal::new(&self.client.options.folder, JOURNAL, self.number);
        }
        self.journaled += self.entry.len();
        self.journal.add(&lane.topic, Some(&lane.number), &self.entry)
    }

    fn is_full(&self) -> bool {
        self.journaled >= JOURNAL_BYTES
    }

    fn output(&self) -> Option<(String, u64)> {
        Some((JOURNAL.to_owned(), self.number))
    }

    fn commit(&mut self, save: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.entry.shrink_to(1 << 20);
        if std::mem::take(&mut self.journaled) == 0 {
            return self.confirm(false);
        }
        self.journal.close()?;
        save()?;
        self.send_journal(false)
    }

    fn keep_alive(&mut self) -> Result<()> {
        self.client.keep_alive()
    }
}

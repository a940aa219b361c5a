//! Produce requests to one broker, several of them in flight.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::RangeInclusive;

use bytes::BufMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::Request;
use tailrace_model::Result;

use super::batch::{Batch, Partition};
use super::brokers::Brokers;
use super::connection::Connection;
use super::retry::{Attempt, Failure};
use super::settings::Settings;

/// These have one layout.
const VERSIONS: RangeInclusive<i16> = 3..=8;
/// Only a request of one batch is larger. Some managed clusters take no more.
const REQUEST_BYTES: usize = 1_000_000;

/// A partition's batches pass from `unsent` to `unanswered`, and from there to `failed`, in their order.
#[derive(Default)]
pub(super) struct Link {
    /// With the version of its Produce requests.
    connection: Option<(Connection, i16)>,
    unsent: VecDeque<Batch>,
    /// By request. Each has one batch of a partition at most.
    unanswered: VecDeque<Vec<Batch>>,
    failed: Vec<Batch>,
    /// For each partition that has been sent a batch, whether the broker has taken one. Until then it would take any
    /// sequence number, so a second batch could overtake a first that it refuses.
    is_known: HashMap<Partition, bool>,
    acknowledged: u64,
    /// The bytes of those, until they are taken.
    pub spent: Vec<Vec<u8>>,
    /// A connection has broken with requests on it, which may yet arrive.
    is_in_doubt: bool,
}

impl Link {
    pub fn queue(&mut self, batch: Batch) {
        self.unsent.push_back(batch);
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn has_unanswered(&self) -> bool {
        !self.unanswered.is_empty()
    }

    /// How many batches the broker has taken so far.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Whatever may yet arrive is now a copy, which the broker drops.
    pub fn note_all_acknowledged(&mut self) {
        self.is_in_doubt = false;
    }

    /// Sends a request, or else reads an answer. After a failure, the next call must be [`Self::take_back`].
    pub fn step(&mut self, id: BrokerId, brokers: &Brokers) -> Attempt<()> {
        if !self.has_unanswered()
            && self.connection.as_ref().is_none_or(|(connection, _)| connection.is_stale())
        {
            let connection = brokers.connect(brokers.address(id)?)?;
            let version = connection.version(ProduceRequest::KEY, VERSIONS)?;
            self.connection = Some((connection, version));
        }
        let has_room = self.unanswered.len() < brokers.settings.in_flight;
        let batches = if has_room { self.next_request() } else { Vec::new() };
        if batches.is_empty() {
            return self.receive(brokers);
        }
        let (framing, ends) = frame(&batches, &brokers.settings);
        let starts = [0].into_iter().chain(ends.iter().copied());
        let parts = starts.zip(&ends).zip(&batches);
        let body =
            Vec::from_iter(parts.flat_map(|((start, &end), batch)| [&framing[start..end], &batch.bytes]));
        let outcome =
            self.on_connection(|connection, version| connection.send::<ProduceRequest>(version, &body));
        self.unanswered.push_back(batches);
        outcome
    }

    /// Reads the answers that are due, and gives up every batch that is not acknowledged.
    pub fn take_back(&mut self, brokers: &Brokers) -> Result<Vec<Batch>> {
        while self.has_unanswered() {
            if let Err(Failure::Lasting(error)) = self.receive(brokers) {
                return Err(error);
            }
        }
        self.is_known.retain(|_, is_known| *is_known);
        Ok(self.failed.drain(..).chain(self.unsent.drain(..)).collect())
    }

    /// See [`super::sender::Sender::settle`].
    pub fn settle(&mut self, brokers: &Brokers) -> bool {
        self.connection.iter_mut().for_each(|(connection, _)| connection.hurry());
        while self.has_unanswered() {
            drop(self.receive(brokers));
        }
        !self.is_in_doubt
    }

    fn on_connection<T>(&mut self, call: impl FnOnce(&mut Connection, i16) -> Attempt<T>) -> Attempt<T> {
        let outcome = match &mut self.connection {
            Some((connection, version)) => call(connection, *version),
            None => Err(Failure::Passing("the connection has broken".to_owned())),
        };
        if outcome.is_err() {
            self.connection = None;
            self.is_in_doubt = true;
        }
        outcome
    }

    /// The first unsent batch of each partition that may be sent one, in the order of their topics.
    fn next_request(&mut self) -> Vec<Batch> {
        let mut batches = Vec::new();
        let mut held = VecDeque::new();
        let mut seen = HashSet::new();
        let mut size = 0;
        while let Some(batch) = self.unsent.pop_front() {
            if !seen.insert(batch.partition.clone()) || self.is_known.get(&batch.partition) == Some(&false) {
                held.push_back(batch);
                continue;
            }
            size += batch.bytes.len() + batch.partition.topic.len() + 14;
            if size > REQUEST_BYTES && !batches.is_empty() {
                held.push_back(batch);
                break;
            }
            self.is_known.entry(batch.partition.clone()).or_insert(false);
            batches.push(batch);
        }
        held.append(&mut self.unsent);
        self.unsent = held;
        batches.sort_by(|a, b| a.partition.topic.cmp(&b.partition.topic));
        batches
    }

    fn receive(&mut self, brokers: &Brokers) -> Attempt<()> {
        let Some(batches) = self.unanswered.pop_front() else { return Ok(()) };
        match self.on_connection(Connection::receive::<ProduceRequest>) {
            Ok(answer) => self.take_answer(batches, &answer, brokers),
            Err(failure) => {
                self.failed.extend(batches);
                Err(failure)
            }
        }
    }

    fn take_answer(
        &mut self,
        batches: Vec<Batch>,
        answer: &ProduceResponse,
        brokers: &Brokers,
    ) -> Attempt<()> {
        let codes = answer.responses.iter().flat_map(|topic| {
            topic.partition_responses.iter().map(|result| ((&topic.name, result.index), result.error_code))
        });
        let codes: HashMap<_, _> = codes.collect();
        let has_gap: HashSet<_> = self.failed.iter().map(|batch| batch.partition.clone()).collect();
        let mut outcome = Ok(());
        for batch in batches {
            let Partition { topic, index } = &batch.partition;
            let code = codes.get(&(topic, *index)).copied().unwrap_or(ResponseError::NetworkException.code());
            if code == 0 || code == ResponseError::DuplicateSequenceNumber.code() {
                self.acknowledged += 1;
                self.is_known.insert(batch.partition, true);
                self.spent.push(batch.bytes);
                continue;
            }
            // A batch behind one that has failed is refused for its sequence number, which says nothing new.
            if !has_gap.contains(&batch.partition) && !matches!(outcome, Err(Failure::Lasting(_))) {
                outcome = Failure::check(code, &brokers.kafka, || format!("write to `{}`", topic.as_str()));
            }
            self.failed.push(batch);
        }
        outcome
    }
}

/// A Produce request without its batches, and where each of them belongs. `kafka-protocol` would copy them.
fn frame(batches: &[Batch], settings: &Settings) -> (Vec<u8>, Vec<usize>) {
    let put_text = |out: &mut Vec<u8>, text: Option<&str>| {
        out.put_i16(text.map_or(-1, |text| text.len() as i16));
        out.put_slice(text.unwrap_or_default().as_bytes());
    };
    let topics = batches.chunk_by(|a, b| a.partition.topic == b.partition.topic);
    let mut out = Vec::new();
    let mut ends = Vec::new();
    put_text(&mut out, settings.transactional_id.as_ref().map(|id| id.as_str()));
    // acks=all
    out.put_i16(-1);
    out.put_i32(settings.request_timeout_ms);
    out.put_i32(topics.clone().count() as i32);
    for batches in topics {
        put_text(&mut out, Some(batches[0].partition.topic.as_str()));
        out.put_i32(batches.len() as i32);
        for batch in batches {
            out.put_i32(batch.partition.index);
            out.put_i32(batch.bytes.len() as i32);
            ends.push(out.len());
        }
    }
    (out, ends)
}

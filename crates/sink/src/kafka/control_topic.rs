//! The compacted topic through which commands reach a pipeline from any machine. It has no transactions, so a write fences
//! nobody.

use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Kind};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use tailrace_model::{Code, Message, Records, Result};

use super::client::{Callbacks, Consumer, KafkaContext, SLICE, deleted};
use super::compacted::{self, Compacted, Role};
use super::options::{Delivery, KafkaOptions};
use super::producer::{Producer, Slots};
use super::topics::Admin;
use crate::connector::ControlStore;

pub(super) struct ControlTopic {
    kafka: KafkaContext,
    name: String,
    /// It was there when the cluster was last asked, and nothing has failed since.
    is_known: bool,
    producer: Option<(Producer, Slots)>,
    follower: Option<Follower>,
    records: Records,
}

/// A consumer that has read the topic from its start.
struct Follower {
    consumer: Consumer,
    /// The offset after the last record.
    next: i64,
}

enum Polled {
    Record,
    End,
    Nothing,
}

/// Closing a client takes a tenth of a second that nobody need wait for.
fn close(client: impl Send + 'static) {
    std::thread::spawn(move || drop(client));
}

impl Follower {
    fn poll(&mut self, topic: &str, records: &mut Records, patience: Duration) -> Result<Polled> {
        let error = match self.consumer.poll(patience) {
            None => return Ok(Polled::Nothing),
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(Polled::End),
            Some(Err(error)) => error,
            Some(Ok(message)) => {
                let key = String::from_utf8_lossy(message.key().unwrap_or_default()).into_owned();
                match message.payload() {
                    Some(value) => records.insert(key, value.to_vec()),
                    None => records.remove(&key),
                };
                self.next = message.offset() + 1;
                return Ok(Polled::Record);
            }
        };
        match error.rdkafka_error_code() {
            Some(Kind::AutoOffsetReset | Kind::OffsetOutOfRange) => Err(deleted(&format!("`{topic}`"))),
            Some(
                Kind::UnknownTopicOrPartition
                | Kind::UnknownPartition
                | Kind::TopicAuthorizationFailed
                | Kind::BadMessage,
            ) => Err(self.consumer.context().kafka.failed_to_read(topic, &error)),
            _ => Ok(Polled::Nothing),
        }
    }

    /// Reads up to the offset `end`, or with `None` until the broker first says that there is no more.
    fn read(&mut self, topic: &str, records: &mut Records, end: Option<i64>) -> Result<()> {
        let events = self.consumer.context().clone();
        while end.is_none_or(|end| self.next < end) {
            let polled = events.wait(&format!("read the topic `{topic}`"), || {
                Ok(Some(self.poll(topic, records, SLICE)?)
                    .filter(|polled| !matches!(polled, Polled::Nothing)))
            })?;
            if matches!(polled, Polled::End) && end.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn end(&self, topic: &str) -> Result<i64> {
        let end = self.consumer.context().wait(&format!("read the topic `{topic}`"), || {
            let offsets = self.consumer.fetch_watermarks(topic, 0, 4 * SLICE);
            if offsets.is_err() {
                std::thread::sleep(SLICE / 10);
            }
            Ok(offsets.ok())
        });
        Some(end?.1).filter(|end| *end >= self.next).ok_or_else(|| deleted(&format!("`{topic}`")))
    }
}

impl ControlTopic {
    pub fn new(kafka: &KafkaContext) -> Self {
        let options =
            KafkaOptions { delivery: Delivery::AtLeastOnce, threads: 1, ..(*kafka.options).clone() };
        Self {
            kafka: KafkaContext::new(&kafka.pipeline, &options, &kafka.stop),
            name: Role::Control.topic(kafka),
            is_known: false,
            producer: None,
            follower: None,
            records: Records::new(),
        }
    }

    /// Reads the topic from its start. One that is missing has no records.
    fn follow(&mut self) -> Result<()> {
        if !self.is_known {
            let admin = Admin::new(&self.kafka)?;
            self.is_known = admin.partitions(&self.name)?.is_some();
            close(admin);
        }
        let mut records = Records::new();
        if self.is_known {
            let consumer = self.kafka.consumer(&[
                ("auto.offset.reset", "error"),
                ("fetch.wait.max.ms", "250"),
                ("queued.max.messages.kbytes", "1024"),
            ])?;
            // A partition whose leader is not known yet waits half a second for its first offset.
            drop(consumer.fetch_metadata(Some(&self.name), SLICE));
            let mut partition = TopicPartitionList::new();
            partition
                .add_partition_offset(&self.name, 0, Offset::Beginning)
                .and_then(|()| consumer.assign(&partition))
                .map_err(|error| self.kafka.failed_to_read(&self.name, &error))?;
            let mut follower = Follower { consumer, next: 0 };
            follower.read(&self.name, &mut records, None)?;
            self.follower = Some(follower);
        }
        self.records = records;
        Ok(())
    }

    /// Has `read` bring the records up to date. After a failure, the next call starts afresh.
    fn update(&mut self, read: fn(&mut Follower, &str, &mut Records) -> Result<()>) -> Result<&Records> {
        let outcome = match &mut self.follower {
            Some(follower) => read(follower, &self.name, &mut self.records),
            None => self.follow(),
        };
        if outcome.is_err() {
            self.is_known = false;
            close(self.follower.take());
        }
        outcome.map(|()| &self.records)
    }

    fn connect(&mut self) -> Result<(Producer, Slots)> {
        let admin = Admin::new(&self.kafka)?;
        if compacted::prepare(&admin, Role::Control, false)? == Compacted::Missing {
            admin.await_topic(&self.name)?;
        }
        close(admin);
        self.is_known = true;
        let mut producer = Producer::new(&Callbacks::new(&self.kafka))?;
        let slots = producer.open(&self.name, 1, usize::MAX);
        Ok((producer, slots))
    }
}

impl ControlStore for ControlTopic {
    fn read(&mut self) -> Result<&Records> {
        self.update(|follower, topic, records| follower.read(topic, records, Some(follower.end(topic)?)))
    }

    fn peek(&mut self) -> Result<&Records> {
        self.update(|follower, topic, records| {
            while !matches!(follower.poll(topic, records, Duration::ZERO)?, Polled::Nothing) {}
            follower.consumer.context().check()
        })
    }

    fn write(&mut self, key: &str, value: Option<&[u8]>) -> Result<()> {
        loop {
            let is_new = self.producer.is_none();
            let (mut producer, slots) = self.producer.take().map_or_else(|| self.connect(), Ok)?;
            producer.note_time();
            let message = Message { key: Some(key.as_bytes()), value, ..Message::default() };
            match producer.push(slots.of(0), message).and_then(|()| producer.commit()) {
                Ok(()) => {
                    self.producer = Some((producer, slots));
                    return Ok(());
                }
                // A broker forgets a producer that has been idle for a day.
                Err(error) if error.code() == Code::KafkaTransaction && !is_new => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl Drop for ControlTopic {
    fn drop(&mut self) {
        close(self.follower.take());
    }
}

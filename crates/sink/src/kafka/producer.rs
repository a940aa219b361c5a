//! Messages and checkpoints into Kafka.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Kind};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, PurgeConfig, ThreadedProducer};
use tailrace_model::{Message, Result, Route};

use super::client::{Events, Link, SLICE};
use super::topics::Admin;
use super::{Delivery, state_topic};
use crate::{Sink, StateWrites, Topic};

const QUEUE_KBYTES: &str = "queue.buffering.max.kbytes";
const PAUSE: Duration = Duration::from_millis(2);

/// What a batch of one record adds to its key and value, with room for compression to grow it a little.
fn overhead(max_batch: usize) -> usize {
    160 + max_batch / 2048
}

struct OpenTopic {
    name: String,
    partitions: usize,
    max_size: usize,
}

pub struct KafkaSink {
    clients: Admin,
    link: Link,
    batch_size: usize,
    queue_size: usize,
    /// The bytes of all keys and values so far.
    queued: Cell<usize>,
    topics: Vec<OpenTopic>,
    by_name: HashMap<String, Topic>,
    transactional: bool,
    in_transaction: bool,
}

impl KafkaSink {
    pub(super) fn new(link: &Link) -> Result<Self> {
        let transactional = link.options.delivery == Delivery::ExactlyOnce;
        let mut config = link.config(&[
            ("enable.idempotence", "true"),
            ("compression.type", "lz4"),
            ("partitioner", "murmur2_random"),
            ("queue.buffering.max.messages", "100000"),
            ("message.max.bytes", "1000000000"),
            // A commit flushes, so this delays nothing.
            ("linger.ms", "20"),
            // A message that expired would leave a gap before those behind it.
            ("message.timeout.ms", "0"),
        ]);
        let batch_size = link.batch_size.load(Relaxed);
        config.set("batch.size", batch_size.to_string());
        // librdkafka would never take one message larger than its queue, so the bound is kept here.
        let queue_size =
            config.get(QUEUE_KBYTES).and_then(|size| size.parse::<usize>().ok()).unwrap_or(16 << 10) << 10;
        config.set(QUEUE_KBYTES, i32::MAX.to_string());
        if transactional {
            config.set("transactional.id", &link.pipeline);
        }
        Ok(Self {
            clients: Admin::around(link, &config)?,
            link: link.clone(),
            batch_size,
            queue_size,
            queued: Cell::new(0),
            topics: Vec::new(),
            by_name: HashMap::new(),
            transactional,
            in_transaction: false,
        })
    }

    fn producer(&self) -> &ThreadedProducer<Events> {
        &self.clients.producer
    }

    pub(super) fn reach(&self) -> Result<()> {
        let wait = || Ok(self.producer().client().fetch_cluster_id(SLICE));
        self.producer().context().wait("connect", wait).map(drop)
    }

    /// Fences older producers, settles their transaction, and commits the owner record.
    pub(super) fn claim(&mut self, owner: &str) -> Result<()> {
        self.clients.ensure(&self.link.state_topic(), Some(1), &state_topic::settings())?;
        self.until_done("start transactions", || self.producer().init_transactions(SLICE)).map_err(
            |error| {
                if !error.is_retryable() {
                    return error;
                }
                error.fix(
                "a cluster of fewer than three brokers needs transaction.state.log.replication.factor=1 and \
                 transaction.state.log.min.isr=1; or set `sink.delivery = \"at-least-once\"`",
            )
            },
        )?;
        self.commit(&StateWrites::from([(state_topic::OWNER.to_owned(), Some(owner.into()))]))
    }

    /// Repeats a call of the transaction API, which goes on where it timed out.
    fn until_done(&self, what: &str, call: impl Fn() -> KafkaResult<()>) -> Result<()> {
        self.producer().context().wait(what, || match call() {
            Ok(()) => Ok(Some(())),
            Err(KafkaError::Transaction(error)) if error.is_retriable() => Ok(None),
            Err(KafkaError::Flush(_)) => Ok(None),
            Err(error) => Err(self.link.failed(what, &error)),
        })
    }

    fn begin(&mut self) -> Result<()> {
        if self.transactional && !self.in_transaction {
            self.producer()
                .begin_transaction()
                .map_err(|error| self.link.failed("begin a transaction", &error))?;
            self.in_transaction = true;
        }
        Ok(())
    }

    fn produce(&self, topic: &str, partition: Option<i32>, message: Message<'_>) -> Result<()> {
        let attempt = || {
            if self.queued.get() - self.producer().context().delivered.load(Relaxed) > self.queue_size {
                std::thread::sleep(PAUSE);
                return Ok(None);
            }
            let mut record: BaseRecord<'_, [u8], [u8]> = BaseRecord::to(topic);
            (record.partition, record.key, record.payload) = (partition, message.key, message.value);
            record.headers = message
                .header
                .map(|(key, value)| OwnedHeaders::new().insert(Header { key, value: Some(value) }));
            match self.producer().send(record) {
                Ok(()) => {
                    self.queued.update(|bytes| bytes + Message { header: None, ..message }.size());
                    Ok(Some(()))
                }
                Err((KafkaError::MessageProduction(Kind::QueueFull), _)) => {
                    std::thread::sleep(PAUSE);
                    Ok(None)
                }
                Err((error, _)) => {
                    self.producer().context().check()?;
                    Err(self.link.failed(&format!("write to `{topic}`"), &error))
                }
            }
        };
        attempt()?.map_or_else(|| self.producer().context().wait("deliver messages", attempt), Ok)
    }

    /// Waits for every acknowledgement. The crate's own `flush` sleeps in steps of 100 ms.
    #[allow(unsafe_code)]
    fn flush(&self) -> Result<()> {
        self.producer().context().wait("deliver messages", || {
            let client = self.producer().client().native_ptr();
            // SAFETY: the handle lives as long as the producer, and librdkafka's calls are thread-safe.
            let outcome = unsafe { rdkafka::bindings::rd_kafka_flush(client, SLICE.as_millis() as i32) };
            Ok((Kind::from(outcome) == Kind::NoError).then_some(()))
        })
    }
}

impl Sink for KafkaSink {
    fn topic(&mut self, name: &str) -> Result<Topic> {
        if let Some(&topic) = self.by_name.get(name) {
            return Ok(topic);
        }
        let options = &self.link.options.topics;
        let retention = options.retention_ms.map(|time| ("retention.ms", time.to_string()));
        let policy = if retention.is_some() { "compact,delete" } else { "compact" };
        let policy = options.compact.then(|| ("cleanup.policy", policy.to_owned()));
        let settings: Vec<_> = retention.into_iter().chain(policy).collect();
        let partitions = self.clients.ensure(name, options.partitions, &settings)?;
        let max_batch = self.clients.max_batch(name)?;
        let max_size = max_batch.saturating_sub(overhead(max_batch));
        if max_size < self.batch_size {
            self.link.batch_size.store(max_size.max(1), Relaxed);
            let cause = format!("reconnecting with smaller batches, since `{name}` takes {max_batch} bytes");
            return Err(self.link.unreachable(cause));
        }
        let topic = Topic(self.topics.len());
        self.topics.push(OpenTopic { name: name.to_owned(), partitions, max_size });
        self.by_name.insert(name.to_owned(), topic);
        Ok(topic)
    }

    fn max_size(&self, topic: Topic) -> usize {
        self.topics[topic.0].max_size
    }

    fn send(&mut self, topic: Topic, message: Message<'_>) -> Result<()> {
        self.begin()?;
        let topic = &self.topics[topic.0];
        match message.route {
            Route::ByKey => self.produce(&topic.name, message.key.is_none().then_some(0), message),
            Route::Hash(hash) => {
                self.produce(&topic.name, Some((hash % topic.partitions as i32).abs()), message)
            }
            Route::EveryPartition => {
                let partitions = self.clients.partitions(&topic.name)?.unwrap_or(topic.partitions);
                (0..partitions as i32).try_for_each(|at| self.produce(&topic.name, Some(at), message))
            }
        }
    }

    fn commit(&mut self, state: &StateWrites) -> Result<()> {
        if !self.transactional {
            return self.flush();
        }
        self.begin()?;
        let topic = self.link.state_topic();
        for (key, value) in state {
            let message =
                Message { key: Some(key.as_bytes()), value: value.as_deref(), ..Message::default() };
            self.produce(&topic, Some(0), message)?;
        }
        self.flush()?;
        self.until_done("commit a transaction", || self.producer().commit_transaction(SLICE))?;
        self.in_transaction = false;
        Ok(())
    }
}

impl Drop for KafkaSink {
    /// An open transaction would hold consumers up until it timed out.
    fn drop(&mut self) {
        if self.in_transaction {
            self.producer().purge(PurgeConfig::default().queue());
            drop(self.producer().abort_transaction(4 * SLICE));
        }
    }
}

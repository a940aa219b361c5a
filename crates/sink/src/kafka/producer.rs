//! Messages and checkpoints into Kafka.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Kind};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, PurgeConfig, ThreadedProducer};
use tailrace_model::{
    Code, Error, Growth, Message, Messages, OpenTopic, Partitioned, Result, Route, Secret, Sink, TopicId,
    TopicState, Writes,
};

use super::client::{Callbacks, KafkaContext, SLICE, deleted};
use super::options::{Delivery, QUEUE_KBYTES};
use super::partitioner::Partitioner;
use super::stage::{Stage, TopicHandle};
use super::state_topic::{self, StateTopic};
use super::topic_watch::TopicWatch;
use super::topics::Admin;

/// A broker writes a transaction's markers after it has answered the commit. It refuses the next transaction until
/// then, and librdkafka waits 20 ms before it asks again.
const MARKER_TIME: Duration = Duration::from_millis(4);
const PAUSE: Duration = Duration::from_millis(1);
/// A value of this size is sent from where it lies, and the sink waits for it.
const LENT_BYTES: usize = 16 << 20;

/// What a batch of one record adds to its key and value, with room for compression to grow it a little.
fn overhead(max_batch: usize) -> usize {
    160 + max_batch / 2048
}

struct KafkaTopic {
    name: String,
    handle: TopicHandle,
    partitions: usize,
    is_compacted: bool,
}

pub(super) struct KafkaSink {
    clients: Admin,
    kafka: KafkaContext,
    batch_size: usize,
    queue_size: usize,
    /// The bytes of all keys and values so far.
    queued: Cell<usize>,
    topics: Vec<KafkaTopic>,
    by_name: HashMap<String, OpenTopic>,
    /// The partitions of all those topics.
    partitions: usize,
    partitioner: Partitioner,
    watch: TopicWatch,
    transactional: bool,
    in_transaction: bool,
    committed_at: Instant,
}

impl KafkaSink {
    pub(super) fn new(kafka: &KafkaContext) -> Result<Self> {
        let transactional = kafka.options.delivery == Delivery::ExactlyOnce;
        let mut config = kafka.config(&[
            ("enable.idempotence", "true"),
            ("compression.type", "lz4"),
            ("queue.buffering.max.messages", "100000"),
            ("message.max.bytes", "1000000000"),
            // A commit or a full queue flushes, so this delays nothing. librdkafka's thread spins for as long as
            // a message that has outstayed it waits behind a request in flight.
            ("linger.ms", "1000"),
            // A message that expired would leave a gap before those behind it.
            ("message.timeout.ms", "0"),
        ]);
        let batch_size = kafka.batch_size.load(Relaxed);
        config.set("batch.size", batch_size.to_string());
        // librdkafka would never take one message larger than its queue, so the bound is kept here.

        config.set(QUEUE_KBYTES, i32::MAX.to_string());
        if transactional {
            config.set("transactional.id", &kafka.pipeline);
        }
        let partitioner = kafka.options.properties.get("partitioner").map_or("murmur2", Secret::expose);
        let partitioner = Partitioner::named(partitioner).ok_or_else(|| {
            Error::new(Code::Config, "that `partitioner` would scatter a key's messages")
                .fix("remove it from `[sink.properties]`")
        })?;
        let clients = Admin::around(kafka, &config)?;
        Ok(Self {
            watch: TopicWatch::start(clients.admin.clone(), clients.producer.context().fatal.clone())?,
            clients,
            partitioner,
            kafka: kafka.clone(),
            batch_size,
            queue_size: kafka.options.queue_size(0),
            queued: Cell::new(0),
            topics: Vec::new(),
            by_name: HashMap::new(),
            partitions: 0,
            transactional,
            in_transaction: false,
            committed_at: Instant::now(),
        })
    }

    fn producer(&self) -> &ThreadedProducer<Callbacks> {
        &self.clients.producer
    }

    pub(super) fn reach(&self) -> Result<()> {
        let wait = || Ok(self.producer().client().fetch_cluster_id(SLICE));
        self.producer().context().wait("connect", wait).map(drop)
    }

    pub(super) fn has_topic(&self, name: &str) -> Result<bool> {
        Ok(self.clients.partitions(name)?.is_some())
    }

    /// Fails if the pipeline could not keep its checkpoint in this cluster. It changes nothing.
    pub fn check_state_topic(&self) -> Result<StateTopic> {
        let found = state_topic::prepare(&self.clients, true)?;
        if found != StateTopic::Missing {
            self.topic_limits(&[self.kafka.state_topic()])?
                .into_iter()
                .try_for_each(|found| found.map(drop))?;
        }
        Ok(found)
    }

    /// The topic as the pipeline knows it. One that it does not know yet is created if it is missing.
    fn find_topic(&self, name: &str, compacts: bool) -> Result<TopicState> {
        let known = self.watch.kept(name);
        if !self.has_topic(name)? {
            if known.is_some() {
                return Err(deleted(&format!("`{name}`")));
            }
            self.clients.create_data_topic(name, compacts)?;
            tracing::info!("created the topic {name}");
        }
        let now = self.clients.await_topic(name)?;
        match known {
            Some(known) if known.is_replaced_by(&now) => Err(deleted(&format!("`{name}`"))),
            Some(known) => Ok(known),
            None => {
                self.watch.keep(name, now.clone(), now.partitions);
                Ok(now)
            }
        }
    }

    /// Fences older producers, settles their transaction, and commits the owner record.
    pub(super) fn claim(&mut self, owner: &str) -> Result<()> {
        let name = self.kafka.state_topic();
        if state_topic::prepare(&self.clients, false)? == StateTopic::Missing {
            tracing::info!("created the topic {name}");
        }
        let state = self.clients.await_topic(&name)?;
        self.watch.keep(&name, state, usize::MAX);
        self.start_transactions()?;
        self.commit(&Writes::from([(state_topic::OWNER.to_owned(), Some(owner.into()))]), &mut || Ok(()))
    }

    pub(super) fn start_transactions(&self) -> Result<()> {
        let fix = "a cluster of fewer than three brokers needs transaction.state.log.replication.factor=1 and \
                   transaction.state.log.min.isr=1; or set `sink.delivery = \"at-least-once\"`";
        self.until_done("start transactions", || self.producer().init_transactions(SLICE))
            .map_err(|error| if error.is_retryable() { error.fix(fix) } else { error })
    }

    /// Repeats a call of the transaction API, which goes on where it timed out.
    fn until_done(&self, what: &str, call: impl Fn() -> KafkaResult<()>) -> Result<()> {
        self.producer().context().wait(what, || match call() {
            Ok(()) => Ok(Some(())),
            Err(KafkaError::Transaction(error)) if error.is_retriable() => Ok(None),
            Err(KafkaError::Flush(_)) => Ok(None),
            Err(error) => Err(self.kafka.failed(what, &error)),
        })
    }

    fn begin(&mut self) -> Result<()> {
        if self.transactional && !self.in_transaction {
            std::thread::sleep(MARKER_TIME.saturating_sub(self.committed_at.elapsed()));
            self.producer()
                .begin_transaction()
                .map_err(|error| self.kafka.failed("begin a transaction", &error))?;
            self.in_transaction = true;
        }
        Ok(())
    }

    /// Repeats `attempt` until the queue has room for it.
    fn enqueue(&self, topic: &str, bytes: usize, mut attempt: impl FnMut() -> KafkaResult<()>) -> Result<()> {
        let events = self.producer().context();
        let mut attempt = || {
            let is_full = self.outstanding() > self.queue_size;
            match (!is_full).then(&mut attempt) {
                Some(Ok(())) => {
                    self.queued.update(|queued| queued + bytes);
                    Ok(Some(()))
                }
                None | Some(Err(KafkaError::MessageProduction(Kind::QueueFull))) => {
                    self.drain(PAUSE);
                    Ok(None)
                }
                Some(Err(error)) => {
                    events.check()?;
                    Err(self.kafka.failed(&format!("write to `{topic}`"), &error))
                }
            }
        };
        attempt()?.map_or_else(|| events.wait("deliver messages", attempt), Ok)
    }

    /// Sends one message by itself. The stage must be empty.
    fn produce(&self, topic: &str, partition: i32, message: Message<'_>) -> Result<()> {
        self.enqueue(topic, Message { header: None, ..message }.size(), || {
            let mut record: BaseRecord<'_, [u8], [u8]> = BaseRecord::to(topic);
            record.partition = Some(partition);
            record.key = message.key;
            record.payload = message.value;
            record.headers = message
                .header
                .map(|(key, value)| OwnedHeaders::new().insert(Header { key, value: Some(value) }));
            self.producer().send(record).map_err(|(error, _)| error)
        })
    }

    /// Sends a large message with no copy of it, and waits for its acknowledgement. The stage must be empty.
    #[allow(unsafe_code)]
    fn lend(&self, topic: &KafkaTopic, partition: i32, key: Option<&[u8]>, value: &[u8]) -> Result<()> {
        // SAFETY: no path below returns before the queue is empty.
        let attempt =
            || unsafe { topic.handle.lend(partition, key, value) }.map_err(KafkaError::MessageProduction);
        let size = value.len() + key.map_or(0, <[u8]>::len);
        let outcome = self.enqueue(&topic.name, size, attempt).and_then(|()| self.flush());
        while outcome.is_err() && self.producer().flush(PAUSE).is_err() {
            self.producer().purge(PurgeConfig::default().queue().inflight());
        }
        outcome
    }

    fn clear_stage(&self, stage: &mut Stage<'_>, topic: TopicId) -> Result<()> {
        if stage.is_empty() {
            return Ok(());
        }
        let KafkaTopic { name, handle, .. } = &self.topics[topic.0];
        self.enqueue(name, stage.size(), || stage.hand_over(handle).map_err(KafkaError::MessageProduction))
    }

    /// The bytes that have not been acknowledged.
    fn outstanding(&self) -> usize {
        self.queued.get().saturating_sub(self.producer().context().delivered.load(Relaxed))
    }

    /// Lets the queue shrink for `time` at most, and returns whether it is empty. The crate's own `flush` sleeps in
    /// steps of 100 ms.
    #[allow(unsafe_code)]
    fn drain(&self, time: Duration) -> bool {
        // Then some partition has a full batch, which leaves by itself. A flush would only make librdkafka spin.
        if self.outstanding() > (self.partitions + 1) * self.batch_size {
            std::thread::sleep(PAUSE);
            return false;
        }
        // SAFETY: the handle lives as long as the producer, and librdkafka's calls are thread-safe.
        let outcome = unsafe {
            rdkafka::bindings::rd_kafka_flush(self.producer().client().native_ptr(), time.as_millis() as i32)
        };
        Kind::from(outcome) == Kind::NoError
    }

    /// Waits for every acknowledgement.
    fn flush(&self) -> Result<()> {
        self.producer().context().wait("deliver messages", || Ok(self.drain(SLICE).then_some(())))
    }
}

impl Sink for KafkaSink {
    fn open_topic(&mut self, name: &str, compacts: bool) -> Result<OpenTopic> {
        if let Some(&topic) = self.by_name.get(name) {
            if !compacts {
                self.topics[topic.id.0].is_compacted = self.clients.fit(name, compacts)?.1;
            }
            return Ok(topic);
        }
        let partitions = self.find_topic(name, compacts)?.partitions;
        let (max_batch, is_compacted) = self.clients.fit(name, compacts)?;
        let max_size = max_batch.saturating_sub(overhead(max_batch));
        if max_size < self.batch_size {
            self.kafka.batch_size.store(max_size.max(1), Relaxed);
            return Err(Error::reopen(format!(
                "batches must be smaller, since `{name}` takes {max_batch} bytes"
            )));
        }
        let topic = OpenTopic { id: TopicId(self.topics.len()), max_size };
        let refused = || {
            self.kafka.failed(&format!("open the topic `{name}`"), &KafkaError::Global(Kind::InvalidTopic))
        };
        let handle = TopicHandle::new(self.producer(), name).ok_or_else(refused)?;
        self.topics.push(KafkaTopic { name: name.to_owned(), handle, partitions, is_compacted });
        self.partitions += partitions;
        self.queue_size = self.kafka.options.queue_size(self.partitions);
        self.by_name.insert(name.to_owned(), topic);
        Ok(topic)
    }

    fn send(&mut self, messages: &Messages) -> Result<()> {
        self.begin()?;
        let mut stage = Stage::default();
        let mut staged_for = TopicId(0);
        for (id, message) in messages.iter() {
            let topic = &self.topics[id.0];
            let partition = match (message.route, message.key) {
                (Route::Hash(hash), _) => (hash % topic.partitions as i32).abs(),
                (_, Some(key)) => self.partitioner.partition(&topic.handle, key, topic.partitions),
                (_, None) => 0,
            };
            let is_plain = message.header.is_none() && message.route != Route::EveryPartition;
            let is_staged = is_plain && message.size() < LENT_BYTES;
            if !is_staged || staged_for != id || stage.size() >= Stage::BYTES {
                self.clear_stage(&mut stage, staged_for)?;
            }
            match message.value {
                _ if is_staged => {
                    staged_for = id;
                    stage.push(partition, message.key, message.value);
                }
                Some(value) if is_plain => self.lend(topic, partition, message.key, value)?,
                _ if message.route == Route::EveryPartition => {
                    // A compacted topic refuses a message with no key.
                    let message =
                        Message { key: message.key.or(topic.is_compacted.then_some(&[])), ..message };
                    (0..topic.partitions as i32).try_for_each(|at| self.produce(&topic.name, at, message))?
                }
                _ => self.produce(&topic.name, partition, message)?,
            }
        }
        self.clear_stage(&mut stage, staged_for)
    }

    fn output(&self) -> Option<(String, u64)> {
        None
    }

    fn partitioned(&mut self) -> Option<&mut dyn Partitioned> {
        Some(self)
    }

    fn commit(&mut self, state: &Writes, _: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        if !self.transactional {
            return self.flush();
        }
        self.begin()?;
        let topic = self.kafka.state_topic();
        for (key, value) in state {
            let message =
                Message { key: Some(key.as_bytes()), value: value.as_deref(), ..Message::default() };
            self.produce(&topic, 0, message)?;
        }
        self.flush()?;
        self.until_done("commit a transaction", || self.producer().commit_transaction(SLICE))?;
        self.in_transaction = false;
        self.committed_at = Instant::now();
        Ok(())
    }
}

impl Partitioned for KafkaSink {
    fn describe(&self, names: &[String]) -> Result<HashMap<String, TopicState>> {
        self.clients.states(names)
    }

    fn topic_limits(&self, names: &[String]) -> Result<Vec<Result<usize>>> {
        self.clients.topic_limits(names)
    }

    fn keep(&mut self, name: &str, known: TopicState, partitions: usize) {
        self.watch.keep(name, known, partitions);
    }

    fn kept(&self, name: &str) -> Option<TopicState> {
        self.watch.kept(name)
    }

    fn take_growth(&mut self) -> Result<Vec<Growth>> {
        self.producer().context().check()?;
        Ok(self.watch.take_grown())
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

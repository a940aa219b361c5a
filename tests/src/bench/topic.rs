//! Reads back what a run has delivered.

use std::collections::HashMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::cluster::Cluster;
use super::workloads::Shape;
use crate::servers::Kafka;
use crate::{Context, Result, bail, ensure, wait_until};
use rdkafka::topic_partition_list::TopicPartitionListElem;

const TIMEOUT: Duration = Duration::from_secs(60);

/// A count of messages, and a sum over their ids that a lost and a repeated one don't leave unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Tally {
    pub messages: u64,
    sum: u64,
}

impl Tally {
    pub fn of(ids: impl Iterator<Item = u64>) -> Self {
        ids.fold(Self::default(), Self::with)
    }

    fn with(self, id: u64) -> Self {
        Self { messages: self.messages + 1, sum: self.sum.wrapping_add(fastrand::Rng::with_seed(id).u64(..)) }
    }
}

/// The number in a key such as `{"id":7}`.
pub(super) fn id(message: &impl Message) -> Result<u64> {
    let digits = message.key().and_then(|key| key.strip_prefix(br#"{"id":"#)?.strip_suffix(b"}"));
    Ok(std::str::from_utf8(digits.context("a message has no id in its key")?)?.parse()?)
}

/// The topics of a workload's tables under a pipeline's name. Dropping it deletes them.
pub(super) struct Topics<'a> {
    pub names: Vec<String>,
    pub partitions: usize,
    /// The offset at which a run's messages begin in each partition, if not at 0.
    firsts: HashMap<(String, i32), i64>,
    kafka: &'a Kafka,
}

pub(super) struct Delivered {
    /// When each message was made, in milliseconds since 1970, in order.
    pub times: Vec<i64>,
    /// The first messages, each as a key, a tab and a value on one line.
    pub sample: Vec<u8>,
}

impl<'a> Topics<'a> {
    /// Topics that the program itself creates.
    pub fn named(cluster: &'a Cluster, pipeline: &str, shape: Shape) -> Self {
        let names = shape.tables().map(|table| format!("{pipeline}.{table}")).collect();
        Self { names, partitions: shape.partitions, firsts: HashMap::new(), kafka: cluster.first() }
    }

    pub fn create(cluster: &'a Cluster, pipeline: &str, shape: Shape) -> Result<Self> {
        let (topics, kafka) = (Self::named(cluster, pipeline, shape), cluster.first());
        kafka.create_topics(&topics.names, shape.partitions, cluster.brokers.len())?;

        wait_until("every partition's log", || Ok(topics.offsets().is_ok()))?;
        Ok(topics)
    }

    /// Topics that have been written to, as an application's have. A partition's first index entry has the kernel
    /// fill its index files, which costs a broker about as much as a thousand rows do.
    pub fn in_use(cluster: &'a Cluster, pipeline: &str, shape: Shape) -> Result<Self> {
        /// A batch gets an index entry once so many bytes lie before it.
        const INDEX_INTERVAL: usize = 4096;
        let mut topics = Self::create(cluster, pipeline, shape)?;
        let producer: BaseProducer = topics.kafka.client().set("enable.idempotence", "true").create()?;
        for _ in 0..2 {
            for (name, partition) in topics.each_partition() {
                let record = BaseRecord::<(), _>::to(name).partition(partition);
                producer.send(record.payload(&[0; INDEX_INTERVAL])).map_err(|(error, _)| error)?;
            }
            producer.flush(TIMEOUT)?;
        }
        topics.begin_run(cluster)?;
        ensure!(
            topics.firsts.values().all(|first| *first == 2),
            "a partition has not taken its first messages"
        );
        Ok(topics)
    }

    /// What the topics hold by now no longer counts.
    pub fn begin_run(&mut self, cluster: &Cluster) -> Result<()> {
        self.firsts = self.ends()?;
        cluster.settle()
    }

    fn each_partition(&self) -> impl Iterator<Item = (&str, i32)> {
        self.names.iter().flat_map(|name| (0..self.partitions as i32).map(move |at| (&**name, at)))
    }

    fn list(&self, offset: impl Fn(&(String, i32)) -> Offset) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (name, at) in self.each_partition() {
            list.add_partition_offset(name, at, offset(&(name.to_owned(), at)))?;
        }
        Ok(list)
    }

    fn ends(&self) -> Result<HashMap<(String, i32), i64>> {
        // A consumer remembers a topic as missing, so each look has its own.
        let consumer = self.kafka.consumer("read_uncommitted")?;
        let ends = consumer.offsets_for_times(self.list(|_| Offset::End)?, Duration::from_secs(10))?;
        let end = |partition: &TopicPartitionListElem<'_>| match partition.offset() {
            Offset::Offset(end) if partition.error().is_ok() => {
                Ok(((partition.topic().to_owned(), partition.partition()), end))
            }
            _ => bail!("`{}` has no end yet", partition.topic()),
        };
        ends.elements().iter().map(end).collect()
    }

    /// The offsets that a run has taken in all partitions.
    pub fn offsets(&self) -> Result<u64> {
        Ok(self.ends()?.values().sum::<i64>().abs_diff(self.firsts.values().sum()))
    }

    /// A `read_committed` consumer at the run's beginning.
    pub fn consumer(&self, wait_ms: u32) -> Result<BaseConsumer> {
        let mut config = self.kafka.client();
        config.set("group.id", "bench").set("enable.auto.commit", "false");
        config.set("fetch.queue.backoff.ms", "1").set("fetch.wait.max.ms", wait_ms.to_string());
        let consumer: BaseConsumer = config.create()?;
        consumer.assign(
            &self.list(|partition| Offset::Offset(self.firsts.get(partition).copied().unwrap_or(0)))?,
        )?;
        Ok(consumer)
    }

    /// Fails unless they have just these messages.
    pub fn verify(&self, expected: Tally) -> Result<Delivered> {
        let (consumer, mut found) = (self.consumer(10)?, Tally::default());
        let mut delivered = Delivered { times: Vec::new(), sample: Vec::new() };
        // Any message too many comes within that time.
        let patience = |found: Tally| {
            if found.messages < expected.messages { TIMEOUT } else { Duration::from_millis(500) }
        };
        while let Some(message) = consumer.poll(patience(found)).transpose()? {
            found = found.with(id(&message)?);
            delivered.times.push(message.timestamp().to_millis().context("no timestamp")?);
            if found.messages <= 5000 {
                let (key, value) = (message.key().unwrap_or_default(), message.payload().unwrap_or_default());
                delivered.sample.extend([key, b"\t", value, b"\n"].concat());
            }
        }
        ensure!(found == expected, "the topics have {found:?}, and MySQL logged {expected:?}");
        delivered.times.sort_unstable();
        Ok(delivered)
    }
}

impl Drop for Topics<'_> {
    fn drop(&mut self) {
        drop(self.kafka.delete_topics(&self.names));
    }
}

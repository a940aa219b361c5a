//! What the pipeline hands to its writer, and what it asks of the sink.

use std::sync::Arc;

use tailrace_model::{Messages, OpenTopic, ReadBack, Registry, Result, TableName, TopicState};
use tailrace_state::{Delta, Head};

pub struct Batch {
    pub messages: Messages,
    /// `None` if the messages end where no checkpoint can lie.
    pub mark: Option<Mark>,
}

/// A checkpoint that holds once every message before it is durable.
pub struct Mark {
    pub head: Head,
    /// The records that have changed since the mark before.
    pub delta: Delta,
    pub sent: Sent,
    pub urgency: Urgency,
}

/// What lies between two marks.
#[derive(Debug, Default)]
pub struct Sent {
    pub messages: u64,
    /// Rows and bytes, by the address of the name. With many tables its text is in no cache.
    counts: foldhash::HashMap<usize, (Arc<TableName>, u64, u64)>,
    /// When each transaction with messages committed at the source, in microseconds since 1970.
    pub source_times: Vec<i64>,
}

impl Sent {
    /// Takes tables with their rows and bytes.
    pub(crate) fn count(&mut self, tables: impl ExactSizeIterator<Item = (Arc<TableName>, u64, u64)>) {
        self.counts.reserve(tables.len());
        for (name, rows, bytes) in tables {
            let counts = self.counts.entry(Arc::as_ptr(&name).addr()).or_insert((name, 0, 0));
            counts.1 += rows;
            counts.2 += bytes;
        }
    }

    pub(crate) fn merge(&mut self, later: Self) {
        self.messages += later.messages;
        self.count(later.counts.into_values());
        self.source_times.extend(later.source_times);
    }

    /// Each table with rows and bytes. One whose definition has changed comes once for each.
    pub fn tables(&self) -> impl ExactSizeIterator<Item = (&TableName, u64, u64)> {
        self.counts.values().map(|(name, rows, bytes)| (&**name, *rows, *bytes))
    }
}

/// How soon a mark should be committed, unless another follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Before any later message is sent, and in sled too.
    Barrier,
    /// At once: the source has nothing more for now.
    Idle,
    /// After a short gap: more is on its way.
    Backlog,
    /// In the usual time: nobody waits for a snapshot's rows as they do for changes.
    Snapshot,
}

pub trait Output {
    /// Queues a batch for the [`crate::Writer`], and waits while the queue is full. Returns an empty buffer.
    fn write(&mut self, batch: Batch) -> Result<Messages>;

    /// Waits until the writer has dealt with every batch. After a barrier, all is then durable.
    fn await_writer(&mut self) -> Result<()>;

    /// See [`tailrace_model::Sink::open_topic`]. The state is that of a partitioned sink's topic.
    fn open_topic(&mut self, name: &str, compacts: bool) -> Result<(OpenTopic, Option<TopicState>)>;

    /// See [`tailrace_model::Partitioned::create_topics`].
    fn create_topics(&mut self, topics: &[(String, bool)]) -> Result<()>;

    /// `None` if the sink can't be read back. Avro and Protobuf come as JSON.
    fn reader(&mut self) -> Result<Option<Box<dyn ReadBack>>>;

    fn registry(&mut self) -> Option<&mut dyn Registry>;
}

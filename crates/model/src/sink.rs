//! What a pipeline asks of a sink. A sink takes bytes, and knows nothing of MySQL or of envelopes.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::{Messages, Result, TopicId};

/// A checkpoint's records, by their keys.
pub type Records = BTreeMap<String, Vec<u8>>;

/// Records to set, or with `None` to remove, all at once.
pub type Writes = BTreeMap<String, Option<Vec<u8>>>;

/// What a kind of sink promises and needs.
#[derive(Clone, Copy, Debug)]
pub struct SinkTraits {
    /// What was sent and not committed is taken back.
    pub is_exact: bool,
    /// It stores the checkpoint with the messages. sled then has only a copy.
    pub stores_checkpoint: bool,
    /// Its topics have partitions, and can change behind the pipeline's back.
    pub is_partitioned: bool,
    /// What it holds can be read back, as consumers see it.
    pub is_readable: bool,
    /// It keeps each message's topic and key, and tombstones.
    pub keeps_keys: bool,
    /// Its topics keep only the last message of each key.
    pub is_compacted: bool,
    /// It takes `.` and `_` in a topic's name for the same character.
    pub folds_dots: bool,
    /// It takes [`Messages::changes`] in the place of messages.
    pub takes_rows: bool,
    /// How long one commit may stay in the making.
    pub commit_time: Duration,
    /// The name of its setting that limits a message's size.
    pub size_setting: &'static str,
    /// How to let it take a larger message.
    pub size_fix: &'static str,
}

impl SinkTraits {
    /// A sink that promises only to keep what it has committed.
    pub const AT_LEAST_ONCE: Self = Self {
        is_exact: false,
        stores_checkpoint: false,
        is_partitioned: false,
        is_readable: false,
        keeps_keys: true,
        is_compacted: false,
        folds_dots: false,
        takes_rows: false,
        commit_time: Duration::from_secs(30),
        size_setting: "max.message.bytes",
        size_fix: "in Kafka, raise max.message.bytes on the topic (and message.max.bytes in `[sink.properties]`, if it \
                   is set there)",
    };
}

#[derive(Clone, Copy, Debug)]
pub struct OpenTopic {
    pub id: TopicId,
    /// The largest [`crate::Message::size`] that it takes.
    pub max_size: usize,
}

/// After any error a sink must be dropped: what it holds since the last commit is of unknown fate.
pub trait Sink {
    /// Opens a topic, and creates it if it is missing. `compacts` says that the last message of each key will suffice. A
    /// topic that is open already can be opened again without that.
    fn open_topic(&mut self, name: &str, compacts: bool) -> Result<OpenTopic>;

    /// Queues the messages, and waits while the queue is full.
    fn send(&mut self, messages: &Messages) -> Result<()>;

    /// Whether it holds so much that the next mark should be committed at once.
    fn is_full(&self) -> bool {
        false
    }

    /// What the checkpoint keeps for the sink, with all that was sent: for a file, its path and length.
    fn output(&self) -> Option<(String, u64)>;

    /// Returns once every message is durable. A sink that stores the checkpoint stores `state` in the same step. One
    /// that commits in two phases calls `save`, which stores the checkpoint in sled, between them.
    fn commit(&mut self, state: &Writes, save: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    /// A sink that stores the checkpoint may return from a commit that is still on its way, if that can be lost only
    /// with all later ones and with the state folder. This moves such commits on, and with `waits` to their end.
    fn settle(&mut self, _waits: bool) -> Result<()> {
        Ok(())
    }

    /// `Some` if [`SinkTraits::is_partitioned`].
    fn partitioned(&mut self) -> Option<&mut dyn Partitioned>;
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct TopicState {
    /// It tells a topic from a later one of its name. Brokers before 2.8 give none.
    pub id: Option<String>,
    pub partitions: usize,
}

impl TopicState {
    /// Whether `now` is another topic of this one's name. No topic ever loses a partition.
    pub fn is_replaced_by(&self, now: &Self) -> bool {
        now.partitions < self.partitions || self.id.as_ref().zip(now.id.as_ref()).is_some_and(|(a, b)| a != b)
    }
}

/// A topic that has more partitions than its keys are spread over.
#[derive(Clone, Debug, PartialEq)]
pub struct Growth {
    pub topic: String,
    pub used: usize,
    pub partitions: usize,
}

/// A sink whose topics can change behind the pipeline's back.
pub trait Partitioned {
    /// Those of these topics that exist.
    fn describe(&self, names: &[String]) -> Result<HashMap<String, TopicState>>;

    /// For each of these topics, the size of the largest message that it takes, or why it would take none. It
    /// creates nothing.
    fn topic_limits(&self, names: &[String]) -> Result<Vec<Result<usize>>>;

    /// Creates those of these topics that are missing, at once, as [`Sink::open_topic`] would with their names and
    /// `compacts`. One that the cluster refuses is left to that call.
    fn create_topics(&mut self, topics: &[(String, bool)]) -> Result<()>;

    /// From now on the topic's keys go to the partitions of `known`, and the sink fails if the topic is deleted.
    /// `partitions` is how many it has now. A topic that is opened without this is kept as it is found.
    fn keep(&mut self, name: &str, known: TopicState, partitions: usize);

    fn kept(&self, name: &str) -> Option<TopicState>;

    /// The topics that have grown since the last call. It does not wait.
    fn take_growth(&mut self) -> Result<Vec<Growth>>;
}

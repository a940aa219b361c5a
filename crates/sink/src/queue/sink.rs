//! Gives each message its partition, and holds each topic to the partitions that the checkpoint has.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::time::{Duration, Instant};

use tailrace_model::{
    Code, Error, Growth, Message, Messages, OpenTopic, Partitioned, Result, Route, Sink, TopicId, TopicState,
    Writes,
};

use crate::kafka::Partitioner;

/// One topic is looked at, and the connections are kept alive, this often.
const TEND_EVERY: Duration = Duration::from_secs(1);
/// Room for what a message has besides its key, its value and its headers.
const OVERHEAD: usize = 1024;

/// One system's way to write. A lane is one partition of one topic.
pub(crate) trait Producer {
    /// `None` if there is no such topic.
    fn describe(&mut self, topic: &str) -> Result<Option<TopicState>>;

    /// The size of the largest message that the topic takes or would take, or why it would take none.
    fn limit(&mut self, topic: &str) -> Result<usize>;

    fn create(&mut self, topic: &str) -> Result<TopicState>;

    /// Returns the first of as many lanes as `partitions`.
    fn open(&mut self, topic: &str, partitions: usize) -> Result<usize>;

    fn push(&mut self, lane: usize, message: Message<'_>) -> Result<()>;

    /// See [`Sink::is_full`].
    fn is_full(&self) -> bool {
        false
    }

    /// See [`Sink::output`].
    fn output(&self) -> Option<(String, u64)>;

    /// See [`Sink::commit`].
    fn commit(&mut self, save: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    fn keep_alive(&mut self) -> Result<()>;
}

struct Kept {
    known: TopicState,
    /// The most partitions that it has been said to have.
    reported: usize,
}

pub(crate) struct QueueSink<P> {
    producer: RefCell<P>,
    /// The first lane of each open topic, and its number of them.
    lanes: Vec<(usize, usize)>,
    by_name: HashMap<String, OpenTopic>,
    kept: BTreeMap<String, Kept>,
    /// The topic that was last looked at, and when.
    tended: (String, Instant),
}

impl<P: Producer> QueueSink<P> {
    pub fn new(producer: P) -> Self {
        let (lanes, by_name, kept) = Default::default();
        Self {
            producer: RefCell::new(producer),
            lanes,
            by_name,
            kept,
            tended: (String::new(), Instant::now()),
        }
    }

    /// A topic as it is now. It fails if one that is kept has been deleted.
    fn find(&mut self, name: &str) -> Result<Option<TopicState>> {
        let now = self.producer.get_mut().describe(name)?;
        match self.kept.get(name) {
            Some(Kept { known, .. }) if now.as_ref().is_none_or(|now| known.is_replaced_by(now)) => {
                Err(Error::new(Code::TopicDeleted, format!("the topic `{name}` has been deleted"))
                    .fix("nothing; it is created again, and filled from its tables"))
            }
            _ => Ok(now),
        }
    }
}

impl<P: Producer> Sink for QueueSink<P> {
    fn open_topic(&mut self, name: &str, _: bool) -> Result<OpenTopic> {
        if let Some(&topic) = self.by_name.get(name) {
            return Ok(topic);
        }
        let found = self.find(name)?;
        let producer = self.producer.get_mut();
        let now = match found {
            Some(now) => now,
            None => producer.create(name).inspect(|_| tracing::info!("created the topic {name}"))?,
        };
        let kept = self.kept.entry(name.to_owned()).or_insert(Kept { reported: now.partitions, known: now });
        let partitions = kept.known.partitions;
        let max_size = producer.limit(name)?.saturating_sub(OVERHEAD);
        let topic = OpenTopic { id: TopicId(self.lanes.len()), max_size };
        self.lanes.push((producer.open(name, partitions)?, partitions));
        self.by_name.insert(name.to_owned(), topic);
        Ok(topic)
    }

    fn send(&mut self, messages: &Messages) -> Result<()> {
        let producer = self.producer.get_mut();
        messages.iter().try_for_each(|(TopicId(at), message)| {
            let (first, count) = self.lanes[at];
            match message.route {
                Route::EveryPartition => {
                    (first..first + count).try_for_each(|lane| producer.push(lane, message))
                }
                route => {
                    producer.push(first + Partitioner::Murmur2.place(route, message.key, count), message)
                }
            }
        })
    }

    fn is_full(&self) -> bool {
        self.producer.borrow().is_full()
    }

    fn output(&self) -> Option<(String, u64)> {
        self.producer.borrow().output()
    }

    fn commit(&mut self, _: &Writes, save: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.producer.get_mut().commit(save)
    }

    fn partitioned(&mut self) -> Option<&mut dyn Partitioned> {
        Some(self)
    }
}

impl<P: Producer> Partitioned for QueueSink<P> {
    fn describe(&self, names: &[String]) -> Result<HashMap<String, TopicState>> {
        let mut found = HashMap::new();
        for name in names {
            found.extend(self.producer.borrow_mut().describe(name)?.map(|state| (name.clone(), state)));
        }
        Ok(found)
    }

    fn topic_limits(&self, names: &[String]) -> Result<Vec<Result<usize>>> {
        let limit = |name: &String| match self.producer.borrow_mut().limit(name) {
            Err(error) if error.is_retryable() => Err(error),
            own => Ok(own),
        };
        names.iter().map(limit).collect()
    }

    /// Neither system has a request for many, so each is left to its opening.
    fn create_topics(&mut self, _: &[(String, bool)]) -> Result<()> {
        Ok(())
    }

    fn keep(&mut self, name: &str, known: TopicState, partitions: usize) {
        self.kept.insert(name.to_owned(), Kept { known, reported: partitions });
    }

    fn kept(&self, name: &str) -> Option<TopicState> {
        self.kept.get(name).map(|kept| kept.known.clone())
    }

    fn take_growth(&mut self) -> Result<Vec<Growth>> {
        if self.tended.1.elapsed() < TEND_EVERY {
            return Ok(Vec::new());
        }
        self.producer.get_mut().keep_alive()?;
        let mut later = self.kept.range::<String, _>((Bound::Excluded(&self.tended.0), Bound::Unbounded));
        let topic = later.next().or(self.kept.first_key_value()).map(|(name, _)| name.clone());
        self.tended = (topic.clone().unwrap_or_default(), Instant::now());
        let Some(topic) = topic else { return Ok(Vec::new()) };
        let partitions = self.find(&topic)?.map_or(0, |now| now.partitions);
        let Some(kept) = self.kept.get_mut(&topic).filter(|kept| partitions > kept.reported) else {
            return Ok(Vec::new());
        };
        kept.reported = partitions;
        Ok(vec![Growth { topic, used: kept.known.partitions, partitions }])
    }
}

//! Topics, one transactional producer, and the state topic.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tailrace_model::{Extent, ReadBack, ReadFrom, Received, Records, Result, Take, TopicState, Writes};

pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Message {
    pub topic: String,
    /// `None` if every partition gets it.
    pub partition: Option<usize>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

#[derive(Clone)]
pub struct Topic {
    id: u64,
    /// Each committed message, after the number of all that were committed before it.
    partitions: Vec<Vec<(i64, Arc<Message>)>>,
    /// Retention has taken the messages with numbers below this.
    kept_from: i64,
}

/// Messages and records that have been sent, and not committed.
#[derive(Default)]
pub struct Transaction {
    pub messages: Vec<Message>,
    pub writes: Writes,
    pub began: Option<Duration>,
    /// The broker has its commit, and has not answered. It lands at some time, at the latest at the next fencing.
    pub is_committing: bool,
}

#[derive(Default)]
pub struct Kafka {
    topics: BTreeMap<String, Arc<Topic>>,
    pub records: Records,
    pub open: Transaction,
    counter: u64,
}

impl Kafka {
    pub fn state(&self, name: &str) -> Option<TopicState> {
        let topic = self.topics.get(name)?;
        Some(TopicState { id: Some(topic.id.to_string()), partitions: topic.partitions.len() })
    }

    pub fn create(&mut self, name: &str, partitions: usize) {
        self.counter += 1;
        self.topics.insert(
            name.to_owned(),
            Arc::new(Topic { id: self.counter, partitions: vec![Vec::new(); partitions], kept_from: 0 }),
        );
    }

    pub fn delete(&mut self, name: &str) {
        self.topics.remove(name);
    }

    pub fn grow(&mut self, name: &str) {
        if let Some(topic) = self.topics.get_mut(name) {
            Arc::make_mut(topic).partitions.push(Vec::new());
        }
    }

    pub fn trim(&mut self, name: &str) {
        if let Some(topic) = self.topics.get_mut(name) {
            Arc::make_mut(topic).kept_from = self.counter as i64;
        }
    }

    pub fn append(&mut self, message: Message) {
        self.counter += 1;
        let message = Arc::new(message);
        let topic = Arc::make_mut(self.topics.get_mut(&message.topic).expect("the producer has opened it"));
        for (at, partition) in topic.partitions.iter_mut().enumerate() {
            if message.partition.is_none_or(|own| own == at) {
                partition.push((self.counter as i64, message.clone()));
            }
        }
    }

    /// A reader of the topics as they are now.
    pub fn reader(&self) -> Box<dyn ReadBack> {
        Box::new(Reader(self.topics.clone()))
    }
}

struct Reader(BTreeMap<String, Arc<Topic>>);

impl ReadBack for Reader {
    fn extent(&self, topic: &str) -> Result<Extent> {
        let partitions = self.0.get(topic).into_iter().flat_map(|topic| &topic.partitions);
        let partitions: Vec<_> = partitions
            .map(|messages| {
                messages.partition_point(|(number, _)| *number < self.0[topic].kept_from) as i64
                    ..messages.len() as i64
            })
            .collect();
        Ok(Extent {
            topic: topic.to_owned(),
            at_most: partitions.iter().map(|offsets| offsets.end).sum(),
            partitions,
        })
    }

    fn read(&self, extent: &Extent, _: ReadFrom, take: &mut Take<'_>) -> Result<ControlFlow<()>> {
        for (partition, offsets) in extent.partitions.iter().enumerate() {
            for offset in offsets.clone() {
                let (time, message) = &self.0[&extent.topic].partitions[partition][offset as usize];
                let key = message.key.as_deref();
                let value = message.value.as_deref();
                if take(Received {
                    topic: &extent.topic,
                    partition: partition as i32,
                    offset,
                    time: *time,
                    key,
                    value,
                    ..Received::default()
                })?
                .is_break()
                {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn follow(&self, _: &[String], _: ReadFrom, _: &mut Take<'_>) -> Result<()> {
        unreachable!("the core follows no topic")
    }
}

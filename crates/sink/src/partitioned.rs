//! A sink whose topics can change behind the pipeline's back.

use std::collections::HashMap;

use tailrace_model::Result;

use crate::ReadBack;

#[derive(Clone, Debug, PartialEq)]
pub struct TopicState {
    /// It tells a topic from a later one of its name. Old brokers give none.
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

pub trait Partitioned {
    /// Those of these topics that exist.
    fn describe(&self, names: &[String]) -> Result<HashMap<String, TopicState>>;

    /// From now on the topic's keys go to the partitions of `known`, and the sink fails if the topic is deleted.
    /// `partitions` is how many it has now. A topic that is opened without this is kept as it is found.
    fn keep(&mut self, name: &str, known: TopicState, partitions: usize);

    fn kept(&self, name: &str) -> Option<TopicState>;

    /// The topics that have grown since the last call. It does not wait.
    fn news(&mut self) -> Result<Vec<Growth>>;

    fn reader(&self) -> Result<Box<dyn ReadBack>>;
}

//! Reads what the other program sends for a stretch of the binlog.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::ops::{ControlFlow, Range};

use tailrace_format::Envelope;
use tailrace_model::{Extent, Position, ReadBack, ReadFrom, Result, Route};
use tailrace_sink::{Partitioner, TopicReader};

use super::reading::Reading;
use super::sample::Sample;

/// How far the other program's clock may be behind MySQL's, in milliseconds.
const SKEW: i64 = 60_000;

struct Topic {
    /// How many partitions it had at first. With none, they are not compared.
    partitions: usize,
    /// Where each was last read to.
    ends: Option<Vec<i64>>,
}

pub(super) struct Live {
    reader: TopicReader,
    reading: Reading,
    partitioner: Partitioner,
    positions: Range<Position>,
    /// When the stretch began, in milliseconds since 1970.
    began: i64,
    topics: BTreeMap<String, Topic>,
    /// Where each partition's last message lay. A tombstone names no position, and follows its delete.
    sides: HashMap<(String, i32), Option<Ordering>>,
}

impl Live {
    pub fn new(
        reader: TopicReader,
        reading: Reading,
        partitioner: Partitioner,
        positions: Range<Position>,
        began: i64,
    ) -> Self {
        Self {
            reader,
            reading,
            partitioner,
            positions,
            began,
            topics: BTreeMap::new(),
            sides: HashMap::new(),
        }
    }

    pub fn watch(&mut self, name: String) -> Result<()> {
        let partitions = self.reader.extent(&name)?.partitions.len();
        self.topics.insert(name, Topic { partitions, ends: None });
        Ok(())
    }

    /// How many partitions a message's own is compared among. Kafka's producer puts one with no key anywhere.
    fn choice(&self, sample: &Sample) -> Option<usize> {
        let is_placed = sample.key.is_some() || self.reading.envelope == Envelope::CanalJson;
        self.topics.get(&sample.topic).map(|topic| topic.partitions).filter(|&count| count > 0 && is_placed)
    }

    /// A shadow's message, with the partition that it would go to.
    pub fn placed(&self, sample: Sample) -> Sample {
        let route = sample.hash.map_or(Route::ByKey, Route::Hash);
        let sent = sample.sent_key.as_ref().and_then(|key| hex::decode(key).ok());
        let key = sent.as_deref().or(sample.key.as_deref().map(str::as_bytes));
        Sample {
            partition: self.choice(&sample).map(|count| self.partitioner.place(route, key, count) as i32),
            ..sample
        }
    }

    /// Hands over what has come since the last call, each with the side of the stretch that it lies on, if it says that.
    pub fn read(&mut self, take: &mut dyn FnMut(Sample, Option<Ordering>) -> Result<()>) -> Result<()> {
        let mut sides = std::mem::take(&mut self.sides);
        for name in Vec::from_iter(self.topics.keys().cloned()) {
            let whole = self.reader.extent(&name)?;
            let ends = Some(Vec::from_iter(whole.partitions.iter().map(|range| range.end)));
            let read =
                self.topics.get_mut(&name).and_then(|topic| std::mem::replace(&mut topic.ends, ends.clone()));
            if read == ends {
                continue;
            }
            let from = if read.is_some() { ReadFrom::Start } else { ReadFrom::Time(self.began - SKEW) };
            let starts = read.into_iter().flatten().chain(std::iter::repeat(0));
            let partitions = whole
                .partitions
                .iter()
                .zip(starts)
                .map(|(range, start)| range.start.max(start)..range.end)
                .collect();
            let _ = self.reader.read(&Extent { partitions, ..whole }, from, &mut |message| {
                for sample in self.reading.samples(&name, [message.key, message.value], message.headers)? {
                    let side = sides.entry((name.clone(), message.partition)).or_default();
                    if !sample.is_tombstone() {
                        *side = sample.position().map(|at| match self.positions.contains(&at) {
                            true => Ordering::Equal,
                            false => at.cmp(&self.positions.start),
                        });
                    }
                    let partition = self.choice(&sample).map(|_| message.partition);
                    take(
                        Sample { partition, stored: Some((message.offset, message.time)), ..sample },
                        *side,
                    )?;
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        self.sides = sides;
        Ok(())
    }
}

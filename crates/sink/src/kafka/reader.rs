//! Reads topics back, as a `read_committed` consumer sees them.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Kind};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Message, Offset, TopicPartitionList};
use tailrace_model::{
    ByteForm, Code, Error, Extent, Header, HeadersBuf, ReadBack, ReadFrom, Received, Result, Take,
};

use super::client::{Consumer, KafkaContext, SLICE};
use super::topics::partitions;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a crashed producer's transaction stays open.
const SETTLE: Duration = Duration::from_secs(90);

fn hand_over(topic: &str, message: &BorrowedMessage<'_>, take: &mut Take<'_>) -> Result<ControlFlow<()>> {
    let mut headers = HeadersBuf::default();
    for header in message.headers().into_iter().flat_map(|all| all.iter()) {
        headers.push(Header { name: header.key, value: header.value, form: ByteForm::Binary });
    }
    take(Received {
        topic,
        partition: message.partition(),
        offset: message.offset(),
        time: message.timestamp().to_millis().unwrap_or(0),
        key: message.key(),
        value: message.payload(),
        binary_key: None,
        headers: headers.get(),
    })
}

fn each_partition(topic: &str, count: usize) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    if count > 0 {
        list.add_partition_range(topic, 0, count as i32 - 1);
    }
    list
}

pub struct TopicReader {
    kafka: KafkaContext,
    committed: Consumer,
    /// Only it is told the true end of a partition on which a transaction is open.
    uncommitted: Consumer,
}

impl TopicReader {
    pub(super) fn new(kafka: &KafkaContext, group: Option<&str>) -> Result<Self> {
        // Messages are unpacked a whole fetch at a time.
        let mut own = vec![
            ("auto.offset.reset", "error"),
            ("fetch.max.bytes", "1048576"),
            ("fetch.queue.backoff.ms", "1"),
        ];
        own.extend(group.map(|group| ("group.id", group)));
        let uncommitted = kafka.consumer(&[("isolation.level", "read_uncommitted")])?;
        Ok(Self { kafka: kafka.clone(), committed: kafka.consumer(&own)?, uncommitted })
    }

    /// The names of all topics that the account may see.
    pub fn topics(&self) -> Result<Vec<String>> {
        let metadata = self
            .uncommitted
            .fetch_metadata(None, TIMEOUT)
            .map_err(|error| self.kafka.failed("list the topics", &error))?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    fn failed(&self, topic: &str, error: &KafkaError) -> Error {
        self.kafka.failed_to_read(topic, error)
    }

    /// The offset of one end of each partition, by one request to each broker.
    fn bounds(&self, consumer: &Consumer, topic: &str, count: usize, end: Offset) -> Result<Vec<i64>> {
        let ask = || {
            if count == 0 {
                return Ok(Vec::new());
            }
            let mut list = each_partition(topic, count);
            list.set_all_offsets(end)?;
            let found = consumer.offsets_for_times(list, TIMEOUT)?;
            let offset = |partition: &TopicPartitionListElem<'_>| match partition.offset() {
                Offset::Offset(offset) => partition.error().map(|()| offset),
                _ => partition.error().and(Err(KafkaError::MetadataFetch(Kind::LeaderNotAvailable))),
            };
            found.elements().iter().map(offset).collect()
        };
        // A topic that has just been created has no leaders for a moment.
        let is_election = |error: &KafkaError| {
            matches!(error.rdkafka_error_code(), Some(Kind::NotLeaderForPartition | Kind::LeaderNotAvailable))
        };
        let began = Instant::now();
        loop {
            match ask() {
                Err(error) if is_election(&error) && began.elapsed() < TIMEOUT => {
                    self.kafka.stop.sleep(SLICE)?
                }
                outcome => return outcome.map_err(|error| self.failed(topic, &error)),
            }
        }
    }

    /// Where each partition's reading begins.
    fn starts(&self, Extent { topic, partitions, .. }: &Extent, from: ReadFrom) -> Result<Vec<i64>> {
        let failed = |error| self.failed(topic, &error);
        let mut list = each_partition(topic, partitions.len());

        let (found, otherwise) = match from {
            ReadFrom::Time(time) if list.count() > 0 => {
                list.set_all_offsets(Offset::Offset(time.max(0))).map_err(failed)?;
                (self.committed.offsets_for_times(list, TIMEOUT).map_err(failed)?, i64::MAX)
            }
            ReadFrom::Group if list.count() > 0 => {
                (self.committed.committed_offsets(list, TIMEOUT).map_err(failed)?, 0)
            }
            ReadFrom::Offset(offset) => (list, offset),
            ReadFrom::End => (list, i64::MAX),
            _ => (list, 0),
        };
        let start = |(range, at): (&Range<i64>, i32)| {
            let offset = found.find_partition(topic, at).and_then(|found| found.offset().to_raw());
            offset.filter(|offset| *offset >= 0).unwrap_or(otherwise).max(range.start).min(range.end)
        };
        Ok(partitions.iter().zip(0..).map(start).collect())
    }

    fn assign(&self, places: &[(&str, i32, i64)]) -> Result<()> {
        let mut list = TopicPartitionList::new();
        if let Some((topic, ..)) = places.first() {
            // A partition whose leader is not known yet waits for the next look at the metadata.
            drop(self.committed.fetch_metadata(Some(topic), SLICE));
        }
        for &(topic, partition, offset) in places {
            list.add_partition_offset(topic, partition, Offset::Offset(offset))
                .map_err(|error| self.failed(topic, &error))?;
        }
        self.committed.assign(&list).map_err(|error| self.kafka.failed("read topics", &error))
    }

    /// A message, or the number of a partition that has no more for now, or nothing.
    fn poll(&self, topic: &str) -> Result<Option<Result<BorrowedMessage<'_>, i32>>> {
        match self.committed.poll(SLICE) {
            Some(Ok(message)) => Ok(Some(Ok(message))),
            Some(Err(KafkaError::PartitionEOF(partition))) => Ok(Some(Err(partition))),
            Some(Err(error)) => match error.rdkafka_error_code() {
                Some(Kind::AutoOffsetReset | Kind::OffsetOutOfRange) => Err(Error::new(
                    Code::KafkaRefused,
                    format!("`{topic}` lost messages while it was being read"),
                )
                .fix("retention has overtaken the reader; run the command again")),
                Some(Kind::TopicAuthorizationFailed | Kind::BadMessage | Kind::BadCompression) => {
                    Err(self.failed(topic, &error))
                }
                _ => Ok(None),
            },
            None => Ok(None),
        }
    }

    /// Waits until every transaction that was open within the extent has ended.
    fn settle(&self, Extent { topic, partitions, .. }: &Extent) -> Result<()> {
        let began = Instant::now();
        loop {
            let stable = self.bounds(&self.committed, topic, partitions.len(), Offset::End)?;
            if partitions.iter().zip(stable).all(|(range, stable)| range.is_empty() || stable >= range.end) {
                return Ok(());
            }
            if began.elapsed() > SETTLE {
                return Err(Error::new(
                    Code::KafkaRefused,
                    format!("a transaction on `{topic}` does not end"),
                )
                .fix("start the pipeline, which settles its own; kafka-transactions.sh finds any other"));
            }
            self.kafka.stop.sleep(Duration::from_millis(20))?;
        }
    }
}

impl ReadBack for TopicReader {
    fn extent(&self, topic: &str) -> Result<Extent> {
        // A consumer hears of a refused login only when it is polled.
        drop(self.uncommitted.poll(Duration::ZERO));
        let count = partitions(self.uncommitted.client(), topic)?.unwrap_or(0);
        let starts = self.bounds(&self.uncommitted, topic, count, Offset::Beginning)?;
        let ends = self.bounds(&self.uncommitted, topic, count, Offset::End)?;
        let partitions: Vec<_> = starts.into_iter().zip(ends).map(|(start, end)| start..end).collect();
        Ok(Extent {
            topic: topic.to_owned(),
            at_most: partitions.iter().map(|range| range.end - range.start).sum(),
            partitions,
        })
    }

    fn read(&self, extent: &Extent, from: ReadFrom, take: &mut Take<'_>) -> Result<ControlFlow<()>> {
        self.settle(extent)?;
        let topic = extent.topic.as_str();
        let ranges = &extent.partitions;
        let starts = self.starts(extent, from)?.into_iter().zip(0..).map(|(start, at)| (topic, at, start));
        let mut open: Vec<_> = starts.filter(|&(_, at, start)| start < ranges[at as usize].end).collect();
        self.assign(&open)?;
        let what = format!("read the topic `{topic}`");
        while !open.is_empty() {
            let next = self
                .poll(topic)?
                .map_or_else(|| self.committed.context().wait(&what, || self.poll(topic)), Ok);
            let ended = match next? {
                Ok(message) if message.offset() < ranges[message.partition() as usize].end => {
                    if hand_over(topic, &message, take)?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                    continue;
                }
                Ok(message) => message.partition(),
                Err(partition) => partition,
            };
            open.retain(|&(_, at, _)| at != ended);
        }
        Ok(ControlFlow::Continue(()))
    }

    fn follow(&self, topics: &[String], from: ReadFrom, take: &mut Take<'_>) -> Result<()> {
        let (mut missing, mut from, mut looked_at): (Vec<_>, _, Option<Instant>) =
            (topics.iter().collect(), from, None);
        loop {
            if !missing.is_empty() && looked_at.is_none_or(|time| time.elapsed() > 4 * SLICE) {
                for topic in std::mem::take(&mut missing) {
                    let extent = self.extent(topic)?;
                    let mut list = TopicPartitionList::new();
                    missing.extend(extent.partitions.is_empty().then_some(topic));
                    drop(self.committed.fetch_metadata(Some(topic), SLICE));
                    for (start, at) in self.starts(&extent, from)?.into_iter().zip(0..) {
                        list.add_partition_offset(topic, at, Offset::Offset(start))
                            .map_err(|error| self.failed(topic, &error))?;
                    }
                    self.committed.incremental_assign(&list).map_err(|error| self.failed(topic, &error))?;
                }
                from = ReadFrom::Start;
                looked_at = Some(Instant::now());
            }
            self.committed.context().check()?;
            if let Some(Ok(message)) = self.poll(topics.first().map_or("", String::as_str))?
                && hand_over(message.topic(), &message, take)?.is_break()
            {
                return Ok(());
            }
        }
    }
}

//! Messages into queues. A broker works on requests side by side, so each queue has one batch on its way at a time.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use tailrace_model::{Code, Error, Message, Result, Stop, TopicState};
use uuid::Uuid;

use super::client::{Answer, Client, Fields, Request};
use super::message;
use super::options::{ROCKETMQ, RocketMqOptions, rocketmq_topic};
use super::queues::{Queue, Queues, cluster};
use crate::clock::now;
use crate::queue::Producer;

const DEFAULT_LIMIT: usize = 4 << 20;
const LONGEST_NAME: usize = 127;
const BATCH_BYTES: usize = 256 << 10;
/// The bytes that may wait, over all queues.
const WAITING: usize = 8 << 20;
/// So many batches are on their way at once. A broker turns away one that has waited 200 ms for its threads.
const IN_FLIGHT: usize = 16;
/// How long a broker may stay busy, or take to show what it has stored.
const PATIENCE: Duration = Duration::from_secs(20);

struct Lane {
    queue: Queue,
    batch: Vec<u8>,
    count: i64,
    /// The offset after the last message that it has sent.
    end: Option<i64>,
}

pub(super) struct Writer {
    client: Client,
    queues: Queues,
    /// The least `maxMessageSize` of the brokers.
    limit: usize,
    lanes: Vec<Lane>,
    /// Those that have had messages since the last commit.
    touched: BTreeSet<usize>,
    waiting: usize,
    last_id: u128,
}

impl Writer {
    pub fn connect(options: &RocketMqOptions, stop: &Stop) -> Result<Self> {
        let mut client = Client::new(options, stop);
        let mut limit = usize::MAX;
        for address in cluster(&mut client)?.values() {
            let own = client.setting(address, "maxMessageSize")?.and_then(|size| size.parse().ok());
            limit = limit.min(own.unwrap_or(DEFAULT_LIMIT));
        }
        let (queues, last_id) = (Queues::load(&client)?, Uuid::new_v4().as_u128());
        Ok(Self { client, queues, limit, lanes: Vec::new(), touched: BTreeSet::new(), waiting: 0, last_id })
    }

    /// Sends these lanes' batches. One that a busy broker has turned away stays.
    fn send_together(&mut self, lanes: &[usize]) -> Result<()> {
        let mut due = HashMap::new();
        for &at in lanes {
            let Lane { queue, batch, .. } = &self.lanes[at];
            // The group, the topic, and the one to copy if that is missing, which as itself creates nothing; then the
            // queue, the time, and that it is a batch.
            let fields: &Fields<'_> = &[
                ("a", &"tailrace"),
                ("b", &queue.topic),
                ("c", &queue.topic),
                ("d", &1),
                ("e", &queue.number),
                ("f", &0),
                ("g", &now()),
                ("h", &0),
                ("i", &"WAIT\x01true\x02"),
                ("m", &true),
            ];
            due.insert(self.client.send(&queue.address, Request::SendBatch, fields, batch)?, at);
        }
        for &at in lanes {
            let answer = self.client.receive(&self.lanes[at].queue.address)?;
            let lane = &mut self.lanes[due.remove(&answer.opaque).ok_or_else(|| answer.malformed())?];
            if answer.code != Answer::BUSY {
                let stored =
                    answer.done(&format!("write to `{}`", lane.queue.topic)).map_err(Error::of_pipeline)?;
                lane.end =
                    Some(stored.number("queueOffset")?.saturating_add(std::mem::take(&mut lane.count)));
                self.waiting -= std::mem::take(&mut lane.batch).len();
            }
        }
        Ok(())
    }

    /// Repeats a step, which returns a lane that is not done, until there is none.
    fn insist(&mut self, what: &str, step: impl Fn(&mut Self) -> Result<Option<usize>>) -> Result<()> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
        while let Some(at) = step(self)? {
            if began.elapsed() >= PATIENCE {
                return Err(ROCKETMQ.unreachable(&self.lanes[at].queue.address, what));
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(500));
        }
        Ok(())
    }

    /// Sends the batches of at least this size.
    fn flush(&mut self, least: usize) -> Result<()> {
        self.client.drop_idle_links();
        self.insist("it stays busy", |writer| {
            let due = |writer: &Self| {
                Vec::from_iter(
                    writer.touched.iter().copied().filter(|&at| writer.lanes[at].batch.len() >= least),
                )
            };
            due(writer).chunks(IN_FLIGHT).try_for_each(|lanes| writer.send_together(lanes))?;
            Ok(due(writer).pop())
        })
    }

    fn check_name(topic: &str) -> Result<()> {
        if topic.len() <= LONGEST_NAME {
            return Ok(());
        }
        let cause = format_args!("a name has {LONGEST_NAME} characters at most");
        Err(ROCKETMQ.refused(
            &format!("take `{topic}` for a topic"),
            cause,
            "give the table a shorter `topic`",
        ))
    }
}

impl Producer for Writer {
    fn describe(&mut self, topic: &str) -> Result<Option<TopicState>> {
        let partitions = self.queues.of(&mut self.client, topic)?.len();
        Ok((partitions > 0).then_some(TopicState { id: None, partitions }))
    }

    fn limit(&mut self, topic: &str) -> Result<usize> {
        Self::check_name(topic).map(|()| self.limit)
    }

    fn create(&mut self, topic: &str) -> Result<TopicState> {
        Self::check_name(topic)?;
        let (name, count, brokers) =
            (rocketmq_topic(topic), self.client.options.queues, cluster(&mut self.client)?);
        let fields: &Fields<'_> = &[
            ("topic", &name),
            ("defaultTopic", &"TBW102"),
            ("readQueueNums", &count),
            ("writeQueueNums", &count),
            // It can be read and written.
            ("perm", &6),
            ("topicFilterType", &"SINGLE_TAG"),
            ("order", &false),
        ];
        for address in brokers.values() {
            self.client
                .ask(address, Request::CreateTopic, fields)?
                .done(&format!("create the topic `{name}`"))?;
        }
        let began = Instant::now();
        loop {
            match self.describe(topic)? {
                Some(state) if state.partitions >= brokers.len() * usize::from(count) => return Ok(state),
                _ if began.elapsed() < PATIENCE => self.client.stop.sleep(Duration::from_millis(20))?,
                _ => {
                    return Err(
                        ROCKETMQ.unreachable("the name server", format_args!("it has no route to `{name}`"))
                    );
                }
            }
        }
    }

    fn open(&mut self, topic: &str, partitions: usize) -> Result<usize> {
        let (first, queues) = (self.lanes.len(), self.queues.of(&mut self.client, topic)?);
        if queues.len() < partitions {
            return Err(Error::new(Code::TopicDeleted, format!("the topic `{topic}` has been deleted")));
        }
        self.queues.save()?;
        let lane = |queue| Lane { queue, batch: Vec::new(), count: 0, end: None };
        self.lanes.extend(queues.into_iter().take(partitions).map(lane));
        Ok(first)
    }

    fn push(&mut self, at: usize, message: Message<'_>) -> Result<()> {
        // The broker counts what it adds to each message against the batch's limit.
        let (room, held) = (BATCH_BYTES.min(self.limit / 4), self.lanes[at].batch.len());
        if self.waiting >= WAITING {
            self.flush(1)?;
        } else if held > 0 && held + message.size() > room {
            self.flush(held.min(room / 2))?;
        }
        let lane = &mut self.lanes[at];
        let before = lane.batch.len();
        self.last_id = self.last_id.wrapping_add(1);
        message::write(&mut lane.batch, message, self.last_id).map_err(|cause| {
            Error::new(
                Code::MessageTooLarge,
                format!("RocketMQ can't take a message for `{}`", lane.queue.topic),
            )
            .cause(cause)
            .fix("give its table's rule shorter `key_columns` or `headers`")
            .of_pipeline()
        })?;
        lane.count += 1;
        self.waiting += lane.batch.len() - before;
        self.touched.insert(at);
        Ok(())
    }

    fn output(&self) -> Option<(String, u64)> {
        None
    }

    /// A broker adds a message to its queue a moment after it has answered. A repair that follows must find it there.
    fn commit(&mut self, _: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.flush(1)?;
        self.insist("its queues lag behind its log", |writer| {
            while let Some(&at) = writer.touched.first() {
                let lane = &writer.lanes[at];
                if Some(lane.queue.offset(&mut writer.client, Request::MaxOffset)?) < lane.end {
                    return Ok(Some(at));
                }
                writer.touched.remove(&at);
            }
            Ok(None)
        })
    }

    /// Connections have no state, so one that has been idle is simply opened again.
    fn keep_alive(&mut self) -> Result<()> {
        Ok(())
    }
}

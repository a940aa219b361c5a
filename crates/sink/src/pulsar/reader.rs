//! Reads partitions through subscriptions that are not durable.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};

use tailrace_model::{Code, Error, Extent, Received, Result, Stop, Take};
use uuid::Uuid;

use super::admin::Admin;
use super::client::Client;
use super::entry::Entry;
use super::options::PulsarOptions;
use super::protocol::{AskLast, CloseConsumer, Command, Flow, MessageId, Metadata, Subscribe};
use crate::queue::Log;

/// An offset is a ledger's id, and in its lowest bits an entry's.
const ENTRY_BITS: u32 = 28;
/// So many messages may be on their way.
const PERMITS: u32 = 1000;

/// A broker's connection, and a consumer's id on it.
type Consumer = (usize, u64);

/// Takes an entry and its offset.
type Visit<'a> = dyn FnMut(i64, &Entry<'_>) -> Result<ControlFlow<()>> + 'a;

/// The offset after a message id.
fn after(id: &MessageId) -> Result<i64> {
    if id.ledger >> (62 - ENTRY_BITS) > 0 || id.entry >> ENTRY_BITS > 0 {
        return Err(Error::new(
            Code::BadMessage,
            format!("the message id {}:{} is too large", id.ledger, id.entry),
        )
        .fix("read this topic with Pulsar's own client"));
    }
    Ok((id.ledger.max(0) << ENTRY_BITS) + id.entry.max(-1) + 1)
}

/// The offset so many entries before `end`, or 0 if there are fewer.
fn back_from(end: i64, mut count: i64, ledgers: &[(i64, i64)]) -> i64 {
    let last = (end >> ENTRY_BITS, end % (1 << ENTRY_BITS));
    for &(id, entries) in [&last].into_iter().chain(ledgers.iter().rev().filter(|(id, _)| *id < last.0)) {
        if count <= entries {
            return (id << ENTRY_BITS) + entries - count;
        }
        count -= entries;
    }
    0
}

fn damaged(partition: &str, offset: i64) -> Error {
    Error::new(Code::BadMessage, format!("the entry at offset {offset} of `{partition}` cannot be read"))
        .fix("read a topic whose messages are neither encrypted nor chunked")
}

pub(super) struct Reader {
    client: Client,
    admin: Admin,
    stop: Stop,
    /// Consumers that take no message, and only ask for their partitions' ends.
    watchers: HashMap<String, Consumer>,
}

impl Reader {
    pub fn connect(options: &PulsarOptions, stop: &Stop) -> Result<Self> {
        let (client, admin) = (Client::connect(options, stop)?, Admin::new(options, stop)?);
        Ok(Self { client, admin, stop: stop.clone(), watchers: HashMap::new() })
    }

    /// Connects afresh if the brokers may have given the connections up.
    fn wake(&mut self) -> Result<()> {
        if self.client.keep_alive().is_err() {
            *self = Self::connect(&self.client.options, &self.stop)?;
        }
        Ok(())
    }

    fn subscribe(&mut self, partition: &str, offset: i64) -> Result<Consumer> {
        let (at, id) = (self.client.locate(partition)?, self.client.new_id());
        // With an index into a batch, the start is inclusive.
        let start_message_id = match offset {
            0 => MessageId { ledger: -1, entry: -1, batch_index: None },
            _ => MessageId {
                ledger: offset >> ENTRY_BITS,
                entry: offset % (1 << ENTRY_BITS),
                batch_index: Some(0),
            },
        };
        let subscribe = Subscribe {
            topic: self.client.options.full_name(partition),
            subscription: format!("tailrace-{}", Uuid::new_v4()),
            consumer_id: id,
            request_id: id,
            start_message_id,
            initial_position: 1,
            ..Subscribe::default()
        };
        self.client.connections[at].ask(&format!("read `{partition}`"), &Command::Subscribe(subscribe))?;
        Ok((at, id))
    }

    fn close(&mut self, (at, consumer_id): Consumer) -> Result<()> {
        let close = Command::CloseConsumer(CloseConsumer { consumer_id, request_id: self.client.new_id() });
        self.client.connections[at].ask("end a read", &close).map(drop)
    }

    /// The offset after the last message, or 0 if none lies ahead of the consumer.
    fn end(&mut self, (at, consumer_id): Consumer) -> Result<i64> {
        let ask = Command::AskLast(AskLast { consumer_id, request_id: self.client.new_id() });
        let connection = &mut self.client.connections[at];
        let Command::Last(last) = connection.ask("find a partition's end", &ask)? else {
            return Err(connection.out_of_turn());
        };
        let (end, passed) =
            (after(&last.message_id)?, last.mark_delete_position.as_ref().map_or(Ok(0), after)?);
        Ok(if last.message_id.entry < 0 || passed >= end { 0 } else { end })
    }

    /// Visits the entries at these offsets. Returns the partition's end, or 0 if it has nothing from their start on.
    fn entries(&mut self, partition: &str, offsets: Range<i64>, visit: &mut Visit<'_>) -> Result<i64> {
        let consumer @ (at, consumer_id) = self.subscribe(partition, offsets.start)?;
        let present_end = self.end(consumer)?;
        let (end, connection) = (offsets.end.min(present_end), &mut self.client.connections[at]);
        // Many reads want only one entry.
        let (mut next, mut permits, mut window) = (offsets.start, 0_i64, 1);
        while next < end {
            if permits <= i64::from(window / 4) {
                let more = window + permits.min(0).unsigned_abs() as u32;
                connection.send(&Command::Flow(Flow { consumer_id, permits: more }), &[])?;
                connection.link.flush()?;
                (permits, window) = (permits + i64::from(more), (window * 8).min(PERMITS));
            }
            let (Some(Command::Delivered(delivered)), body) = connection.receive("read a topic")? else {
                continue;
            };
            if delivered.consumer_id != consumer_id {
                continue;
            }
            let offset = after(&delivered.message_id)? - 1;
            let entry = Entry::read(&body).ok_or_else(|| damaged(partition, offset))?;
            permits -= i64::from(entry.metadata.messages_in_batch.unwrap_or(1).clamp(1, 1 << 20));
            if (next..end).contains(&offset) && visit(offset, &entry)?.is_break() {
                break;
            }
            next = next.max(offset + 1);
        }
        self.close(consumer).map(|()| present_end)
    }

    /// The metadata of a producer's last message in a partition. With `searches` false, only the very last is looked at.
    pub fn last_of(&mut self, producer: &str, partition: &str, searches: bool) -> Result<Option<Metadata>> {
        self.wake()?;
        let mut found = None;
        let end = self.entries(partition, 0..0, &mut |_, _| Ok(ControlFlow::Break(())))?;
        for start in [end - 1].into_iter().chain(searches.then_some(0)) {
            if found.is_none() && end > 0 {
                self.entries(partition, start..end, &mut |_, Entry { metadata, .. }| {
                    if metadata.producer_name == producer {
                        found = Some(metadata.clone());
                    }
                    Ok(ControlFlow::Continue(()))
                })?;
            }
        }
        Ok(found)
    }

    /// The metadata of a producer's messages among so many at a partition's end, and whether it has no others.
    pub fn tail_of(
        &mut self,
        producer: &str,
        partition: &str,
        count: usize,
    ) -> Result<(Vec<Metadata>, bool)> {
        self.wake()?;
        let end = self.entries(partition, 0..0, &mut |_, _| Ok(ControlFlow::Break(())))?;
        let start = back_from(end, count as i64, &self.admin.ledgers(partition)?);
        let mut found = Vec::new();
        self.entries(partition, start..end, &mut |_, Entry { metadata, .. }| {
            found.extend((metadata.producer_name == producer).then(|| metadata.clone()));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((found, start == 0))
    }

    fn partitions(&mut self, topic: &str) -> Result<Vec<String>> {
        self.wake()?;
        Ok(self.admin.topic(topic)?.map(|found| found.partitions).unwrap_or_default())
    }
}

impl Log for Reader {
    /// Pulsar does not say whether a partition has lost its beginning. It has not if its first message is the first of its
    /// producer, or if nothing expires.
    fn extent(&mut self, topic: &str) -> Result<Extent> {
        let mut extent = Extent { topic: topic.to_owned(), partitions: Vec::new(), at_most: 0 };
        let partitions = self.partitions(topic)?;
        let keeps_all = !partitions.is_empty() && self.admin.keeps_all(topic)?;
        for partition in partitions {
            let mut start = i64::from(!keeps_all);
            let end = self.entries(&partition, 0..i64::MAX, &mut |offset, entry| {
                start = if entry.metadata.sequence_id == 0 { 0 } else { offset.max(1) };
                Ok(ControlFlow::Break(()))
            })?;
            extent.partitions.push(start..end.max(start));
            extent.at_most += self.admin.entries(&partition)?;
        }
        Ok(extent)
    }

    fn ends(&mut self, topic: &str) -> Result<Vec<i64>> {
        let mut ends = Vec::new();
        for partition in self.partitions(topic)? {
            let watcher =
                self.watchers.get(&partition).copied().map_or_else(|| self.subscribe(&partition, 0), Ok)?;
            self.watchers.insert(partition, watcher);
            ends.push(self.end(watcher)?);
        }
        Ok(ends)
    }

    fn read(
        &mut self,
        topic: &str,
        at: usize,
        offsets: Range<i64>,
        take: &mut Take<'_>,
    ) -> Result<ControlFlow<()>> {
        let mut flow = ControlFlow::Continue(());
        if let Some(name) = self.partitions(topic)?.get(at) {
            self.entries(name, offsets, &mut |offset, entry| {
                let (partition, time) = (at as i32, entry.metadata.publish_time as i64);
                let place = Received { topic, partition, offset, time, ..Received::default() };
                let taken = entry.messages(&mut |key, value| take(Received { key, value, ..place }));
                flow = taken.ok_or_else(|| damaged(name, offset))??;
                Ok(flow)
            })?;
        }
        Ok(flow)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_back_passes_from_ledger_to_ledger() {
        let offset = |ledger: i64, entry| (ledger << ENTRY_BITS) + entry;
        let starts =
            [1, 2, 3, 7, 8].map(|count| back_from(offset(9, 2), count, &[(4, 5), (6, 0), (9, 0), (11, 3)]));
        assert_eq!(starts, [offset(9, 1), offset(9, 0), offset(4, 4), offset(4, 0), 0]);
    }
}

//! Writes messages to Kafka, in order and once each.
//!
//! librdkafka sends a request for each partition, copies and allocates for each message, and waits 20 ms between two
//! transactions, so this one job is done here. It has no thread of its own. A message's way:
//!
//! 1. [`accumulator`] adds it to its partition's records, and numbers them when they are enough for a batch.
//! 2. [`batch`] compresses those records, and gives them a header.
//! 3. [`transaction`] tells the coordinator of a partition that is new to the transaction.
//! 4. [`sender`] finds the partition's leader, and its [`link`] sends the batch with all others for that broker.
//!
//! A batch keeps its sequence numbers when it is sent again, so the broker drops one that it has, and refuses one that
//! would leave a gap.

mod accumulator;
mod batch;
mod brokers;
mod compression;
mod connection;
#[cfg(feature = "kerberos")]
mod gssapi;
mod link;
mod lz4;
mod properties;
mod retry;
mod sasl;
mod sender;
mod settings;
mod tls;
mod transaction;

use accumulator::Accumulator;
pub(super) use accumulator::Slots;
use batch::{Batch, Filled, Identity};
use brokers::Brokers;
use compression::Compressor;
use kafka_protocol::messages::TopicName;
use sender::Sender;
use settings::Settings;
use tailrace_model::{Code, Error, Message, Result};
use transaction::Transaction;

use super::client::Callbacks;

/// The least and the most bytes of records that one thread makes into batches at a time.
const SHARE: [usize; 2] = [16_000, 900_000];
/// The queue's size is at least this many batches, since those that are compressed or in flight come on top of it.
const BATCHES_IN_QUEUE: usize = 10;
/// A value of this size is compressed from where it lies, and the producer waits for its acknowledgement.
const LARGE_VALUE: usize = 4 << 20;

pub(super) struct Producer {
    brokers: Brokers,
    accumulator: Accumulator,
    /// One for each thread that compresses.
    compressors: Vec<Compressor>,
    share: usize,
    sender: Sender,
    transaction: Transaction,
    /// The time that messages get, in milliseconds since 1970.
    now: i64,
}

impl Producer {
    /// It connects at its first use, and gives up any wait once `events` has a fatal error.
    pub fn new(events: &Callbacks) -> Result<Self> {
        let settings = Settings::of(&events.kafka)?;
        let threads = events.kafka.options.threads.max(1);
        let queue_size = events.kafka.options.queue_size();
        let batch_size = (queue_size / BATCHES_IN_QUEUE).max(SHARE[0]);
        Ok(Self {
            accumulator: Accumulator::new(
                settings.batch_size.min(batch_size),
                queue_size,
                settings.compression,
                threads,
            ),
            share: (batch_size * 9 / 10 / threads).clamp(SHARE[0], SHARE[1]),
            compressors: (0..threads).map(|_| Compressor::new(settings.compression)).collect(),
            sender: Sender::default(),
            transaction: Transaction::new(&settings),
            brokers: Brokers::new(settings, events),
            now: 0,
        })
    }

    /// Fails unless a broker answers, and accepts the login.
    pub fn reach(&mut self) -> Result<()> {
        self.brokers.retry("connect", |brokers| brokers.metadata([]).map(drop))
    }

    /// Gets a producer id. With transactions, that fences older producers and settles what they left open.
    pub fn start(&mut self) -> Result<()> {
        self.transaction.identity(&mut self.brokers).map(drop)
    }

    /// `limit` is how many bytes of records the topic takes in one batch.
    pub fn open(&mut self, topic: &str, partitions: usize, limit: usize) -> Slots {
        self.accumulator.open(TopicName(topic.to_owned().into()), partitions, limit)
    }

    /// The messages that follow have this moment as their timestamp.
    pub fn note_time(&mut self) {
        self.now = crate::clock::now() as i64;
    }

    #[inline]
    pub fn push(&mut self, slot: usize, message: Message<'_>) -> Result<()> {
        if message.value.is_some_and(|value| value.len() >= LARGE_VALUE) {
            return self.push_large(slot, message);
        }
        self.accumulator.push(slot, message, self.now).map_err(cannot_compress)?;
        if self.accumulator.filled_bytes() >= self.share * self.compressors.len() {
            self.send_filled()?;
        }
        Ok(())
    }

    /// Returns once every message is acknowledged, and their transaction, if there are transactions, is committed.
    pub fn commit(&mut self) -> Result<()> {
        self.accumulator.close_all();
        self.send_filled()?;
        self.flush()?;
        self.transaction.commit(&mut self.brokers)
    }

    #[cold]
    fn push_large(&mut self, slot: usize, message: Message<'_>) -> Result<()> {
        let (partition, sequence) = self.accumulator.reserve(slot);
        self.send_filled()?;
        let identity = self.transaction.identity(&mut self.brokers)?;
        let batch = Batch::of_one(partition, sequence, message, self.now, identity, &mut self.compressors[0]);
        self.send(vec![batch.map_err(cannot_compress)?])?;
        self.flush()
    }

    /// It goes share by share, so that the brokers work on one while the next is compressed.
    fn send_filled(&mut self) -> Result<()> {
        while self.accumulator.filled_bytes() > 0 {
            let identity = self.transaction.identity(&mut self.brokers)?;
            let shares = self.compressors.iter().map(|_| self.accumulator.take_filled(self.share)).collect();
            let batches = compress(shares, identity, &mut self.compressors).map_err(cannot_compress)?;
            self.send(batches)?;
        }
        Ok(())
    }

    fn send(&mut self, batches: Vec<Batch>) -> Result<()> {
        let partitions = batches.iter().map(|batch| &batch.partition);
        if !self.transaction.covers(partitions.clone()) {
            // One request serves those that will follow, too.
            self.transaction.add(partitions.chain(self.accumulator.partitions()), &mut self.brokers)?;
        }
        self.sender.send(batches, &mut self.brokers).map(|()| self.reuse_spent())
    }

    fn flush(&mut self) -> Result<()> {
        self.sender.flush(&mut self.brokers).map(|()| self.reuse_spent())
    }

    fn reuse_spent(&mut self) {
        self.sender.take_spent().for_each(|batch| self.accumulator.reuse(batch));
    }
}

impl Drop for Producer {
    /// An open transaction would hold consumers up until it timed out.
    fn drop(&mut self) {
        // A batch that came after the abort would begin a transaction that nothing ends.
        if self.transaction.is_open() && self.sender.settle(&self.brokers) {
            self.transaction.abort();
        }
    }
}

/// Gives each share to a thread, and returns the batches in their order.
fn compress(
    shares: Vec<Vec<Filled>>,
    identity: Identity,
    compressors: &mut [Compressor],
) -> std::io::Result<Vec<Batch>> {
    let work = |(share, compressor): (Vec<Filled>, &mut Compressor)| -> std::io::Result<Vec<Batch>> {
        share.into_iter().map(|filled| Batch::of(filled, identity, compressor)).collect()
    };
    let mut jobs = shares.into_iter().filter(|share| !share.is_empty()).zip(compressors);
    let own = jobs.next();
    std::thread::scope(|scope| {
        let spawn = |job| {
            std::thread::Builder::new().name("compress".to_owned()).spawn_scoped(scope, move || work(job))
        };
        let others: Vec<_> = jobs.map(spawn).collect::<Result<_, _>>()?;
        let mut batches = own.map_or(Ok(Vec::new()), work)?;
        for other in others {
            batches.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(batches)
    })
}

fn cannot_compress(error: std::io::Error) -> Error {
    Error::new(Code::Internal, "cannot compress messages")
        .cause(error)
        .fix("raise the limits on memory and processes")
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use kafka_protocol::records;

    use super::compression::Compression;
    use super::*;

    #[test]
    fn batches_keep_their_order_on_any_number_of_threads() {
        let batches = |threads: usize| {
            let mut accumulator = Accumulator::new(10_000, 1 << 20, Compression::Lz4, threads);
            let slots = accumulator.open(TopicName("t".into()), 2, 10_000);
            for at in 0..400 {
                let value = at.to_string().repeat(100);
                accumulator
                    .push(
                        slots.of(at % 2),
                        Message { value: Some(value.as_bytes()), ..Message::default() },
                        7,
                    )
                    .unwrap();
            }
            accumulator.close_all();
            let shares = (0..threads).map(|_| accumulator.take_filled(200_000 / threads)).collect();
            let mut compressors = Vec::from_iter((0..threads).map(|_| Compressor::new(Compression::Lz4)));
            let batches = compress(shares, Identity::default(), &mut compressors).unwrap();
            Vec::from_iter(batches.into_iter().map(|batch| (batch.partition.index, batch.sequence())))
        };
        assert!(batches(1).len() > 10);
        assert_eq!(batches(4), batches(1));
    }

    #[test]
    fn blocks_compressed_on_arrival_hold_every_record_whatever_the_memory_held_before() {
        let mut rng = fastrand::Rng::with_seed(1);
        for partitions in [1, 3, 80] {
            let mut accumulator = Accumulator::new(500_000, 8 << 20, Compression::Lz4, 1);
            let slots = accumulator.open(TopicName("t".into()), partitions, 500_000);
            let compressor = &mut Compressor::new(Compression::Lz4);
            let (mut sent, mut read) = (vec![Vec::new(); partitions], vec![Vec::new(); partitions]);
            for at in 1..=2000 {
                let most = if at % 100 == 0 { 40_000 } else { 300 };
                let value = format!(r#","c{at}":{}"#, rng.u32(..)).repeat(rng.usize(..most)).into_bytes();
                let partition = rng.usize(..partitions);
                let message = Message { value: Some(&value), ..Message::default() };
                accumulator.push(slots.of(partition), message, 7).unwrap();
                sent[partition].push(value);
                if at % 1000 == 0 {
                    accumulator.close_all();
                }
                for filled in accumulator.take_filled(usize::MAX) {
                    let batch = Batch::of(filled, Identity::default(), compressor).unwrap();
                    read[batch.partition.index as usize].extend(values(&batch.bytes));
                    accumulator.reuse(batch.bytes);
                }
            }
            assert!(read == sent, "{partitions} partitions");
        }
    }

    fn values(batch: &[u8]) -> Vec<Vec<u8>> {
        let inflate = |bytes: &mut bytes::Bytes, codec| {
            let mut plain = bytes.to_vec();
            if codec == records::Compression::Lz4 {
                plain.clear();
                ::lz4::Decoder::new(&bytes[..])?.read_to_end(&mut plain)?;
            }
            Ok(bytes::Bytes::from(plain))
        };
        let read = records::RecordBatchDecoder::decode_with_custom_compression(
            &mut bytes::Bytes::copy_from_slice(batch),
            Some(inflate),
        );
        Vec::from_iter(read.unwrap().records.into_iter().map(|record| record.value.unwrap().to_vec()))
    }
}

//! Gathers each partition's records until they are worth a batch.

use std::collections::VecDeque;

use kafka_protocol::messages::TopicName;
use tailrace_model::Message;

use super::batch::{Filled, Partition, Records};
use super::compression::Compression;
use super::lz4::{Lz4, WHOLE_BLOCK};

/// A broker's work for a batch hardly depends on its size. Busy partitions share this many bytes, and each gets
/// [`LEAST_BATCH`] at least.
const SHARED_BYTES: usize = 2 << 20;
const LEAST_BATCH: usize = 40 << 10;
/// Where that least is all that they get, records are compressed while they wait, in blocks between these sizes. The same
/// memory then gives batches of twice the records.
const BLOCK: [usize; 2] = [4 << 10, 16 << 10];

/// As many batches as one partition has filled and in flight.
const SPARES: usize = 8;

/// Where a topic's partitions are in the accumulator.
#[derive(Clone, Copy)]
pub(crate) struct Slots {
    first: usize,
}

impl Slots {
    #[inline]
    pub fn of(self, partition: usize) -> usize {
        self.first + partition
    }
}

struct Slot {
    partition: Partition,
    /// The most bytes of records in a batch. A larger record gets a batch to itself.
    limit: usize,
    records: Records,
    /// That of the first of those records.
    sequence: i32,
    is_busy: bool,
}

impl Slot {
    /// Kafka's sequence numbers wrap from the largest to 0.
    fn number(&mut self, count: i32) -> i32 {
        let next = self.sequence.wrapping_add(count) & i32::MAX;
        std::mem::replace(&mut self.sequence, next)
    }
}

pub(super) struct Accumulator {
    batch_size: usize,
    /// The most bytes that all slots together may hold.
    limit: usize,
    slots: Vec<Slot>,
    bytes: usize,
    /// The slots that have had records since they last made room, the earliest first.
    busy: VecDeque<usize>,
    /// A batch is closed at this size, with that many busy slots.
    target: usize,
    /// `None` for a codec that has no blocks.
    lz4: Option<Lz4>,
    /// Records are compressed at this size.
    block: usize,
    /// Where no other thread would do it later, a whole lz4 block is compressed while it is still in the cache.
    compresses_at_once: bool,
    /// Memory for such batches. The allocator would return it to the kernel, and the next batch would fault it in again.
    spares: Vec<Vec<u8>>,
    filled: VecDeque<Filled>,
    /// As they are held. Records that are compressed already count as that much, so that they still fill a request.
    filled_bytes: usize,
}

impl Accumulator {
    pub fn new(batch_size: usize, limit: usize, compression: Compression, threads: usize) -> Self {
        Self {
            batch_size,
            limit,
            slots: Vec::new(),
            bytes: 0,
            busy: VecDeque::new(),
            target: SHARED_BYTES,
            lz4: matches!(compression, Compression::Lz4).then(Lz4::new),
            block: usize::MAX,
            compresses_at_once: threads == 1 && matches!(compression, Compression::Lz4),
            spares: Vec::new(),
            filled: VecDeque::new(),
            filled_bytes: 0,
        }
    }

    pub fn open(&mut self, topic: TopicName, partitions: usize, limit: usize) -> Slots {
        let first = self.slots.len();
        self.slots.extend((0..partitions as i32).map(|index| Slot {
            partition: Partition { topic: topic.clone(), index },
            limit: limit.min(self.batch_size),
            records: Records::default(),
            sequence: 0,
            is_busy: false,
        }));
        Slots { first }
    }

    #[inline]
    pub fn push(&mut self, at: usize, message: Message<'_>, now: i64) -> std::io::Result<()> {
        if !std::mem::replace(&mut self.slots[at].is_busy, true) {
            self.note_busy(at);
        }
        let Slot { records, limit, .. } = &self.slots[at];
        let size = message.size() + Records::OVERHEAD;
        if records.size() > 0 && (records.size() + size > *limit || records.memory() + size > self.target) {
            let room = self.target.min(self.block).min(*limit);
            let room = if self.compresses_at_once { room.min(WHOLE_BLOCK + size) } else { room };
            self.close(at);
            // It has filled one batch, so it will probably fill the next.
            self.slots[at].records.reserve(room);
        }
        let records = &mut self.slots[at].records;
        // Growing to a block's size would copy the records several times.
        if records.count() == 1 && self.block <= self.limit / self.busy.len() {
            records.reserve(self.block);
        }
        self.bytes -= records.memory();
        if let Some(lz4) = self.lz4.as_mut().filter(|_| records.plain_size() + size > self.block) {
            records.compress(lz4)?;
        }
        records.push(message, now);
        // A record beyond the partition's share would count as compressed, and keep its memory.
        if (WHOLE_BLOCK..=self.target).contains(&records.plain_size())
            && self.compresses_at_once
            && let Some(lz4) = &mut self.lz4
        {
            records.compress_whole_blocks(lz4, || self.spares.pop().unwrap_or_default())?;
        }
        self.bytes += records.memory();
        if self.bytes > self.limit {
            self.make_room();
        }
        Ok(())
    }

    /// Takes the memory of a batch that a broker has acknowledged.
    pub fn reuse(&mut self, batch: Vec<u8>) {
        if self.compresses_at_once
            && self.spares.len() < SPARES
            && (WHOLE_BLOCK..=2 * self.batch_size).contains(&batch.capacity())
        {
            self.spares.push(batch);
        }
    }

    fn note_busy(&mut self, at: usize) {
        self.busy.push_back(at);
        self.target = (SHARED_BYTES / self.busy.len()).max(LEAST_BATCH);
        self.block = if self.lz4.is_some() && self.target == LEAST_BATCH {
            (self.limit / self.busy.len() / 2).clamp(BLOCK[0], BLOCK[1])
        } else {
            usize::MAX
        };
    }

    /// Numbers one record that does not pass through here. It must be sent after all that is filled.
    pub fn reserve(&mut self, at: usize) -> (Partition, i32) {
        self.close(at);
        let slot = &mut self.slots[at];
        (slot.partition.clone(), slot.number(1))
    }

    /// Makes a little room. Taking turns gives each partition batches twice as large as closing them all would.
    #[cold]
    fn make_room(&mut self) {
        while self.bytes > self.limit - self.limit / 32 && self.close_oldest() {}
    }

    pub fn close_all(&mut self) {
        while self.close_oldest() {}
    }

    /// Returns false if no slot is busy.
    fn close_oldest(&mut self) -> bool {
        let Some(at) = self.busy.pop_front() else { return false };
        self.slots[at].is_busy = false;
        self.close(at);
        true
    }

    fn close(&mut self, at: usize) {
        let slot = &mut self.slots[at];
        let mut records = std::mem::take(&mut slot.records);
        if records.size() > 0 {
            records.release_room();
            self.bytes -= records.memory();
            self.filled_bytes += records.memory();
            let sequence = slot.number(records.count());
            self.filled.push_back(Filled { partition: slot.partition.clone(), sequence, records });
        }
    }

    #[inline]
    pub fn filled_bytes(&self) -> usize {
        self.filled_bytes
    }

    /// The oldest filled batches, until they have `bytes`.
    pub fn take_filled(&mut self, bytes: usize) -> Vec<Filled> {
        let rest = self.filled_bytes.saturating_sub(bytes);
        let mut taken = Vec::new();
        while self.filled_bytes > rest
            && let Some(filled) = self.filled.pop_front()
        {
            self.filled_bytes -= filled.records.memory();
            taken.push(filled);
        }
        taken
    }

    /// The partitions that it has records for, some of them twice.
    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        let busy = self.busy.iter().map(|&at| &self.slots[at].partition);
        busy.chain(self.filled.iter().map(|filled| &filled.partition))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_stay_within_their_topics_limit_and_are_numbered_with_no_gap() {
        let mut accumulator = Accumulator::new(1_000_000, 50_000, Compression::Lz4, 1);
        let slots = accumulator.open(TopicName("t".into()), 40, 3000);
        let (mut random, mut pushed) = (fastrand::Rng::with_seed(1), [0; 40]);
        for _ in 0..5000 {
            let (partition, value) =
                (random.usize(..40), vec![0; random.usize(..4000) / random.usize(1..40)]);
            accumulator
                .push(slots.of(partition), Message { value: Some(&value), ..Message::default() }, 0)
                .unwrap();
            pushed[partition] += 1;
            assert!(accumulator.bytes <= 50_000);
        }
        accumulator.close_all();
        let mut next = [0; 40];
        for Filled { partition, sequence, records } in accumulator.take_filled(usize::MAX) {
            assert!(records.size() <= 3000 || records.count() == 1);
            assert_eq!(sequence, next[partition.index as usize]);
            next[partition.index as usize] += records.count();
        }
        assert_eq!((next, accumulator.filled_bytes()), (pushed, 0));
    }

    #[test]
    fn many_partitions_get_batches_larger_than_their_share_of_memory() {
        let mut accumulator = Accumulator::new(1_000_000, 1 << 20, Compression::Lz4, 1);
        let slots = accumulator.open(TopicName("t".into()), 100, 1_000_000);
        let message = Message { value: Some(&[b'x'; 1000]), ..Message::default() };
        for at in 0..10_000 {
            accumulator.push(slots.of(at % 100), message, 0).unwrap();
        }
        accumulator.close_all();
        assert!(accumulator.filled_bytes() < 1 << 20, "they count as compressed, and so fit one request");
        let counts = accumulator.take_filled(usize::MAX).into_iter().map(|filled| filled.records.count());
        assert_eq!((Vec::from_iter(counts), accumulator.bytes), (vec![100; 100], 0));
    }

    #[test]
    fn large_records_that_compress_well_take_no_more_memory_than_is_counted() {
        let value = vec![b'x'; 8 * WHOLE_BLOCK];
        for partitions in [1, 100] {
            let mut accumulator = Accumulator::new(1_000_000, 8 << 20, Compression::Lz4, 1);
            let slots = accumulator.open(TopicName("t".into()), partitions, 1_000_000);
            for at in 0..100 {
                let message = Message { value: Some(&value), ..Message::default() };
                accumulator.push(slots.of(at % partitions), message, 0).unwrap();
            }
            let open = accumulator.slots.iter().map(|slot| &slot.records);
            let all = open.chain(accumulator.filled.iter().map(|filled| &filled.records));
            let held: usize = all.map(Records::capacity).sum();
            let counted = accumulator.bytes + accumulator.filled_bytes;
            assert!(held <= 2 * (counted + SHARED_BYTES), "{held} for {counted} on {partitions}");
        }
    }

    #[test]
    fn sequence_numbers_wrap_to_zero() {
        let mut accumulator = Accumulator::new(1000, 1000, Compression::None, 1);
        accumulator.open(TopicName("t".into()), 1, 1000);
        accumulator.slots[0].sequence = i32::MAX - 1;
        assert_eq!([(); 3].map(|()| accumulator.reserve(0).1), [i32::MAX - 1, i32::MAX, 0]);
    }
}

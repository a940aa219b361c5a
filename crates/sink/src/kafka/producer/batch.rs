//! Kafka's record batch, version 2. `kafka-protocol` would have each record in allocations of its own.

use bytes::BufMut;
use kafka_protocol::messages::TopicName;
use tailrace_model::Headers;
use tailrace_model::Message;

use super::compression::Compressor;
use super::lz4::{self, Lz4, WHOLE_BLOCK};

const HEADER_BYTES: usize = 61;
/// The batch's length counts from here, and its checksum from there.
const AFTER_LENGTH: usize = 12;
const AFTER_CHECKSUM: usize = 21;
const IN_TRANSACTION: i16 = 0x10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Partition {
    pub topic: TopicName,
    pub index: i32,
}

/// Who writes a batch.
#[derive(Clone, Copy, Default)]
pub(super) struct Identity {
    pub id: i64,
    pub epoch: i16,
    pub is_transactional: bool,
}

/// Encoded records of one partition.
#[derive(Default)]
pub(super) struct Records {
    /// The batch so far, if its earlier records have been compressed while they waited: room for its header, and the start of
    /// an lz4 frame. It may be in pieces, since one buffer would be copied as it grew.
    begun: Vec<Vec<u8>>,
    /// The size of those records before that, and after.
    size_in_blocks: usize,
    size_of_blocks: usize,
    bytes: Vec<u8>,
    count: i32,
    first_time: i64,
    latest_time: i64,
}

impl Records {
    /// The most that a record adds to its message's size.
    pub const OVERHEAD: usize = 42;

    /// As a consumer sees them.
    #[inline]
    pub fn size(&self) -> usize {
        self.size_in_blocks + self.bytes.len()
    }

    /// As they are held.
    #[inline]
    pub fn memory(&self) -> usize {
        self.size_of_blocks + self.bytes.len()
    }

    /// Of those that are not compressed yet.
    #[inline]
    pub fn plain_size(&self) -> usize {
        self.bytes.len()
    }

    /// Compresses them all, and holds them in no more memory than they need.
    pub fn compress(&mut self, lz4: &mut Lz4) -> std::io::Result<()> {
        if self.begun.is_empty() {
            self.begun.push(begin(Vec::new()));
        }
        let blocks = lz4.blocks(&self.bytes)?;
        self.note_compressed(self.bytes.len(), blocks.len());
        self.begun.push(blocks);
        Ok(())
    }

    /// Compresses their whole blocks straight into the batch. `spare` gives memory for one that has not begun.
    pub fn compress_whole_blocks(
        &mut self,
        lz4: &mut Lz4,
        spare: impl FnOnce() -> Vec<u8>,
    ) -> std::io::Result<()> {
        let mut last = self.begun.pop().unwrap_or_else(|| begin(spare()));
        let (before, mut rest) = (last.len(), &self.bytes[..]);
        while rest.len() >= WHOLE_BLOCK {
            rest = lz4.append_block(rest, &mut last)?;
        }
        self.note_compressed(self.bytes.len() - rest.len(), last.len() - before);
        self.begun.push(last);
        Ok(())
    }

    /// Frees the room that whole blocks have left. No record should follow.
    pub fn release_room(&mut self) {
        if self.bytes.capacity() >= WHOLE_BLOCK && !self.begun.is_empty() {
            self.bytes.shrink_to_fit();
        }
    }

    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        self.begun.iter().chain([&self.bytes]).map(Vec::capacity).sum()
    }

    fn note_compressed(&mut self, before: usize, after: usize) {
        self.bytes.drain(..before);
        self.size_in_blocks += before;
        self.size_of_blocks += after;
    }

    pub fn count(&self) -> i32 {
        self.count
    }

    /// Makes room for this many bytes that are not compressed, in all.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes.saturating_sub(self.bytes.len()));
    }

    #[inline]
    pub fn push(&mut self, message: Message<'_>, now: i64) {
        self.put_before_value(message, now);
        self.bytes.extend_from_slice(message.value.unwrap_or_default());
        put_headers(&mut self.bytes, message);
    }

    #[inline]
    fn put_before_value(&mut self, message: Message<'_>, now: i64) {
        if self.count == 0 {
            self.first_time = now;
        }
        self.latest_time = self.latest_time.max(now);
        let delay = now - self.first_time;
        let offset = i64::from(self.count);
        // The attributes take a byte.
        let length = 1
            + varint_bytes(delay)
            + varint_bytes(offset)
            + part_bytes(message.key)
            + part_bytes(message.value)
            + header_bytes(message.headers);
        let out = &mut self.bytes;
        put_varint(out, length as i64);
        out.push(0);
        put_varint(out, delay);
        put_varint(out, offset);
        put_part(out, message.key);
        put_varint(out, stated_length(message.value));
        self.count += 1;
    }
}

fn begin(mut batch: Vec<u8>) -> Vec<u8> {
    batch.clear();
    batch.resize(HEADER_BYTES, 0);
    batch.extend_from_slice(&lz4::HEADER);
    batch
}

#[inline]
fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

#[inline]
fn varint_bytes(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut rest = zigzag(number);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
fn stated_length(part: Option<&[u8]>) -> i64 {
    part.map_or(-1, |part| part.len() as i64)
}

#[inline]
fn part_bytes(part: Option<&[u8]>) -> usize {
    varint_bytes(stated_length(part)) + part.map_or(0, <[u8]>::len)
}

#[inline]
fn put_part(out: &mut Vec<u8>, part: Option<&[u8]>) {
    put_varint(out, stated_length(part));
    out.extend_from_slice(part.unwrap_or_default());
}

#[inline]
fn header_bytes(headers: Headers<'_>) -> usize {
    if headers.is_empty() {
        return 1;
    }
    let parts =
        headers.iter().map(|header| part_bytes(Some(header.name.as_bytes())) + part_bytes(header.value));
    varint_bytes(headers.iter().count() as i64) + parts.sum::<usize>()
}

#[inline]
fn put_headers(out: &mut Vec<u8>, Message { headers, .. }: Message<'_>) {
    if headers.is_empty() {
        return out.push(0);
    }
    put_varint(out, headers.iter().count() as i64);
    for header in headers.iter() {
        put_part(out, Some(header.name.as_bytes()));
        put_part(out, header.value);
    }
}

/// The records of one batch.
pub(super) struct Filled {
    pub partition: Partition,
    pub sequence: i32,
    pub records: Records,
}

/// A batch as the broker gets it.
pub(super) struct Batch {
    pub partition: Partition,
    pub bytes: Vec<u8>,
}

impl Batch {
    pub fn of(filled: Filled, identity: Identity, compressor: &mut Compressor) -> std::io::Result<Self> {
        Self::with_rest(filled, [&[], &[]], identity, compressor)
    }

    /// A batch of one message, with no copy of its value.
    pub fn of_one(
        partition: Partition,
        sequence: i32,
        message: Message<'_>,
        now: i64,
        identity: Identity,
        compressor: &mut Compressor,
    ) -> std::io::Result<Self> {
        let mut records = Records::default();
        let mut headers = Vec::new();
        records.put_before_value(message, now);
        put_headers(&mut headers, message);
        let rest = [message.value.unwrap_or_default(), &headers];
        Self::with_rest(Filled { partition, sequence, records }, rest, identity, compressor)
    }

    /// `rest` is what the last record lacks.
    fn with_rest(
        Filled { partition, sequence, mut records }: Filled,
        rest: [&[u8]; 2],
        identity: Identity,
        compressor: &mut Compressor,
    ) -> std::io::Result<Self> {
        let mut begun = std::mem::take(&mut records.begun).into_iter();
        let is_begun = begun.len() > 0;
        let mut bytes = begun.next().unwrap_or_else(|| vec![0; HEADER_BYTES]);
        let room = bytes.capacity();
        bytes.reserve_exact((HEADER_BYTES + records.memory()).saturating_sub(bytes.len()));
        begun.for_each(|piece| bytes.extend_from_slice(&piece));
        let codec = compressor.append(is_begun, &[&records.bytes, rest[0], rest[1]], &mut bytes)?;
        // Memory that it came with will serve another batch.
        bytes.shrink_to(room);
        let mut header = &mut bytes[AFTER_CHECKSUM..];
        header.put_i16(codec | if identity.is_transactional { IN_TRANSACTION } else { 0 });
        header.put_i32(records.count - 1);
        header.put_i64(records.first_time);
        header.put_i64(records.latest_time);
        header.put_i64(identity.id);
        header.put_i16(identity.epoch);
        header.put_i32(sequence);
        header.put_i32(records.count);
        let (length, checksum) =
            (bytes.len() - AFTER_LENGTH, crc_fast::crc32_iscsi(&bytes[AFTER_CHECKSUM..]));
        let mut header = &mut bytes[..];
        // The broker sets the first offset and the leader's epoch.
        header.put_i64(0);
        header.put_i32(length as i32);
        header.put_i32(-1);
        header.put_u8(2);
        header.put_u32(checksum);
        Ok(Self { partition, bytes })
    }

    #[cfg(test)]
    pub fn sequence(&self) -> i32 {
        bytes::Buf::get_i32(&mut &self.bytes[HEADER_BYTES - 8..])
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use tailrace_model::{ByteForm, Header, HeadersBuf};

    use super::super::compression::Compression;
    use super::*;

    #[test]
    fn another_decoder_reads_what_is_written() {
        let (partition, long) = (Partition { topic: TopicName("t".into()), index: 0 }, vec![b'x'; 20_000]);
        let identity = Identity { id: 5, epoch: 6, is_transactional: true };
        let mut headers = HeadersBuf::from(Header { name: "h", value: Some(b"1"), form: ByteForm::Text });
        headers.push(Header { name: "none", value: None, form: ByteForm::Text });
        let messages = [
            (Message { key: Some(b"k"), ..Message::default() }, 1000),
            (Message { value: Some(&long), headers: headers.get(), ..Message::default() }, 90_000),
            (Message { key: Some(b""), value: Some(b""), ..Message::default() }, 400),
        ];
        let mut records = Records::default();
        for (message, now) in messages {
            let before = records.size();
            records.push(message, now);
            assert!(records.size() - before <= message.size() + Records::OVERHEAD);
        }
        let compressor = &mut Compressor::new(Compression::None);
        let all =
            Batch::of(Filled { partition: partition.clone(), sequence: 7, records }, identity, compressor);
        let one = Batch::of_one(partition, 10, messages[1].0, messages[1].1, identity, compressor);
        let decode =
            |batch: Batch| RecordBatchDecoder::decode(&mut bytes::Bytes::from(batch.bytes)).unwrap().records;
        let read = [all, one].map(|batch| decode(batch.unwrap())).concat();
        assert_eq!(read.len(), 4);
        for ((record, (message, now)), sequence) in
            read.iter().zip([0, 1, 2, 1].map(|at| messages[at])).zip(7..)
        {
            assert_eq!((record.key.as_deref(), record.value.as_deref()), (message.key, message.value));
            let headers = record.headers.iter().map(|(name, value)| (name.as_str(), value.as_deref()));
            assert!(headers.eq(message.headers.iter().map(|header| (header.name, header.value))));
            assert_eq!((record.timestamp, record.sequence), (now, sequence));
            assert_eq!((record.producer_id, record.producer_epoch, record.transactional), (5, 6, true));
        }
    }
}

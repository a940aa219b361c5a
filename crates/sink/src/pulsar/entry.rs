//! What a partition stores under one message id: metadata, and a message or a batch of them.

use std::borrow::Cow;
use std::io::Read;
use std::ops::ControlFlow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use crc_fast::CrcAlgorithm::Crc32Iscsi;
use prost::Message as _;
use tailrace_model::{Message, Result};

use super::protocol::{BatchedMetadata, Metadata, Property};

pub(super) const CHECKSUM_BYTES: usize = 6;
const CHECKSUM_FOLLOWS: [u8; 2] = [0x0e, 0x01];
const BROKER_METADATA_FOLLOWS: [u8; 2] = [0x0e, 0x02];
const LARGEST_BATCH: u32 = 256 << 20;

/// Pulsar's keys and properties are text. Returns whether the bytes had to become base64.
fn text(bytes: &[u8]) -> (String, bool) {
    str::from_utf8(bytes)
        .map_or_else(|_| (BASE64_STANDARD.encode(bytes), true), |text| (text.to_owned(), false))
}

/// One message to an entry. A batch would go whole to one consumer of a Key_Shared subscription, whatever keys it had.
/// A tombstone is an empty payload, as compaction has it: Flink's connector fails at a null one.
pub(super) fn write(metadata: &mut Metadata, message: Message<'_>, entry: &mut Vec<u8>) {
    let (key, is_base64) = message.key.map(text).unzip();
    metadata.key = key;
    metadata.is_key_base64 = is_base64.filter(|is| *is);
    metadata.properties.clear();
    for header in message.headers.iter() {
        let property = |value| Property { key: header.name.to_owned(), value: text(value).0 };
        metadata.properties.extend(header.value.map(property));
    }
    put(metadata, message.value.unwrap_or_default(), entry);
}

fn put(metadata: &Metadata, payload: &[u8], entry: &mut Vec<u8>) {
    entry.clear();
    entry.extend((metadata.encoded_len() as u32).to_be_bytes());
    metadata.encode_raw(entry);
    entry.extend_from_slice(payload);
}

/// What goes before an entry on the wire.
pub(super) fn checksum(entry: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let [a, b, c, d] = (crc_fast::checksum(Crc32Iscsi, entry) as u32).to_be_bytes();
    [CHECKSUM_FOLLOWS[0], CHECKSUM_FOLLOWS[1], a, b, c, d]
}

/// Takes off a part that begins with its length.
fn sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
    rest.split_off(..size as usize)
}

/// Takes a key and a value.
type Take<'a> = dyn FnMut(Option<&[u8]>, Option<&[u8]>) -> Result<ControlFlow<()>> + 'a;

pub(super) struct Entry<'a> {
    pub metadata: Metadata,
    payload: Cow<'a, [u8]>,
}

impl<'a> Entry<'a> {
    /// `None` if it is damaged.
    pub fn read(mut rest: &'a [u8]) -> Option<Self> {
        if let Some(after) = rest.strip_prefix(&BROKER_METADATA_FOLLOWS) {
            rest = after;
            sized(&mut rest)?;
        }
        if rest.starts_with(&CHECKSUM_FOLLOWS) {
            (rest.split_off(..CHECKSUM_BYTES)? == checksum(rest)).then_some(())?;
        }
        let metadata = Metadata::decode(sized(&mut rest)?).ok()?;
        let size = Some(metadata.uncompressed_size()).filter(|size| *size <= LARGEST_BATCH)?;
        let payload = match metadata.compression() {
            0 => Cow::Borrowed(rest),
            1 => lz4::block::decompress(rest, Some(size as i32)).ok()?.into(),
            2 => {
                // Java's client flushes its stream, and does not end it.
                let mut bytes = vec![0; size as usize];
                flate2::read::ZlibDecoder::new(rest).read_exact(&mut bytes).ok()?;
                bytes.into()
            }
            3 => zstd::bulk::decompress(rest, size as usize).ok()?.into(),
            4 => {
                let mut bytes = vec![0; size as usize];
                snap::raw::Decoder::new().decompress(rest, &mut bytes).ok()?;
                bytes.into()
            }
            _ => return None,
        };
        Some(Self { metadata, payload })
    }

    /// The bytes of an entry that [`write`] has made, with another sequence id and time.
    pub fn renumbered(self, (sequence_id, publish_time): (u64, u64)) -> Vec<u8> {
        let mut entry = Vec::new();
        put(&Metadata { sequence_id, publish_time, ..self.metadata }, &self.payload, &mut entry);
        entry
    }

    /// Hands over its messages. `None` if it is a damaged batch.
    pub fn messages(&self, take: &mut Take<'_>) -> Option<Result<ControlFlow<()>>> {
        let mut give = |key: &Option<String>, is_base64: bool, value: &[u8]| {
            let decoded = key.as_ref().filter(|_| is_base64).and_then(|key| BASE64_STANDARD.decode(key).ok());
            take(
                decoded.as_deref().or(key.as_deref().map(str::as_bytes)),
                Some(value).filter(|value| !value.is_empty()),
            )
        };
        let (whole, mut rest) = (&self.metadata, &*self.payload);
        let Some(count) = whole.messages_in_batch else {
            return Some(give(&whole.key, whole.is_key_base64(), rest));
        };
        for _ in 0..count {
            let own = BatchedMetadata::decode(sized(&mut rest)?).ok()?;
            let value = rest.split_off(..usize::try_from(own.payload_size).ok()?)?;
            if !own.is_compacted_out() {
                match give(&own.key, own.is_key_base64(), value) {
                    Ok(ControlFlow::Continue(())) => {}
                    other => return Some(other),
                }
            }
        }
        Some(Ok(ControlFlow::Continue(())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_comes_back_as_it_went_unless_it_is_damaged() {
        for (key, value) in [(Some(&b"\xff"[..]), None), (None, Some(&b"{}"[..])), (Some(b"k"), Some(b"v"))] {
            let mut entry = Vec::new();
            write(&mut Metadata::default(), Message { key, value, ..Message::default() }, &mut entry);
            let sent = [&checksum(&entry)[..], &entry].concat();
            let found = Entry::read(&sent).unwrap().messages(&mut |own_key, own_value| {
                assert_eq!((own_key, own_value), (key, value));
                Ok(ControlFlow::Break(()))
            });
            assert!(found.unwrap().unwrap().is_break());
            assert!((0..sent.len()).all(|length| Entry::read(&sent[..length]).is_none()));
        }
    }
}

//! Hands librdkafka many messages in one call, which its Rust wrapper cannot. That spares each of them a search
//! for its topic, two looks at the clock and several locks.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr::{NonNull, null_mut};

use rdkafka::bindings::*;
use rdkafka::error::RDKafkaErrorCode as Kind;
use rdkafka::producer::{Producer, ThreadedProducer};
use rdkafka::types::RDKafkaRespErr;

use super::client::Events;

/// Keeps the producer that it belongs to alive.
pub(super) struct TopicHandle {
    handle: NonNull<rd_kafka_topic_t>,
    _producer: ThreadedProducer<Events>,
}

impl TopicHandle {
    pub fn new(producer: &ThreadedProducer<Events>, name: &str) -> Option<Self> {
        let name = CString::new(name).ok()?;
        // SAFETY: the client is alive, and the name is copied. With no settings it takes the client's.
        let handle = unsafe { rd_kafka_topic_new(producer.client().native_ptr(), name.as_ptr(), null_mut()) };
        Some(Self { handle: NonNull::new(handle)?, _producer: producer.clone() })
    }

    pub fn as_ptr(&self) -> *mut rd_kafka_topic_t {
        self.handle.as_ptr()
    }

    /// Queues a message without copying its value.
    ///
    /// # Safety
    /// `value` must stay as it is until the producer's queue is empty.
    pub unsafe fn lend(&self, partition: i32, key: Option<&[u8]>, value: &[u8]) -> Result<(), Kind> {
        let (key, key_length) = key.map_or((std::ptr::null(), 0), |key| (key.as_ptr().cast(), key.len()));
        let payload = value.as_ptr().cast_mut().cast();
        // SAFETY: librdkafka copies the key, and only reads the value, which the caller keeps.
        match unsafe {
            rd_kafka_produce(self.as_ptr(), partition, 0, payload, value.len(), key, key_length, null_mut())
        } {
            0 => Ok(()),
            // SAFETY: it reads this thread's own last error.
            _ => Err(unsafe { rd_kafka_last_error() }.into()),
        }
    }
}

impl Drop for TopicHandle {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one reference, and its client outlives the call.
        unsafe { rd_kafka_topic_destroy(self.handle.as_ptr()) }
    }
}

/// Messages for one topic.
#[derive(Default)]
pub(super) struct Stage {
    bytes: Vec<u8>,
    /// The partition of each message, and the lengths of its key and value.
    lengths: Vec<(i32, [Option<usize>; 2])>,
    /// How many messages and bytes librdkafka has taken.
    taken: (usize, usize),
    native: Vec<rd_kafka_message_t>,
}

impl Stage {
    /// It stays in the processor's cache.
    pub const BYTES: usize = 32 << 10;

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    pub fn push(&mut self, partition: i32, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.bytes.extend_from_slice(key.unwrap_or_default());
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.lengths.push((partition, [key, value].map(|part| part.map(<[u8]>::len))));
    }

    /// After [`Kind::QueueFull`], another call goes on with the first message that was refused.
    pub fn hand_over(&mut self, topic: &TopicHandle) -> Result<(), Kind> {
        let mut rest = &self.bytes[self.taken.1..];
        let mut part = |length: Option<usize>| {
            let bytes = length.and_then(|length| rest.split_off(..length));
            bytes.map_or((null_mut(), 0), |bytes| (bytes.as_ptr().cast_mut().cast(), bytes.len()))
        };
        self.native.clear();
        self.native.extend(self.lengths[self.taken.0..].iter().map(|&(partition, [key, value])| {
            let ((key, key_len), (payload, len)) = (part(key), part(value));
            let err = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
            rd_kafka_message_t {
                err,
                rkt: null_mut(),
                partition,
                payload,
                len,
                key,
                key_len,
                offset: 0,
                _private: null_mut(),
            }
        }));
        let (messages, count) = (self.native.as_mut_ptr(), self.native.len() as i32);
        // One partition for all is looked up once.
        let first = self.native.first().map_or(0, |message| message.partition);
        let (partition, flags) = match self.native.iter().all(|message| message.partition == first) {
            true => (first, RD_KAFKA_MSG_F_COPY),
            false => (-1, RD_KAFKA_MSG_F_COPY | RD_KAFKA_MSG_F_PARTITION),
        };
        // SAFETY: each message points into `bytes`, which librdkafka only reads, and copies before it returns.
        let accepted =
            unsafe { rd_kafka_produce_batch(topic.handle.as_ptr(), partition, flags, messages, count) };
        for (message, at) in self.native.iter().zip(0..) {
            match Kind::from(message.err) {
                Kind::NoError => {
                    self.taken = (self.taken.0 + 1, self.taken.1 + message.key_len + message.len)
                }
                // One that was taken after a refused one would be out of order.
                Kind::QueueFull if accepted != at => return Err(Kind::Fail),
                kind => return Err(kind),
            }
        }
        self.bytes.clear();
        self.lengths.clear();
        self.taken = (0, 0);
        Ok(())
    }
}

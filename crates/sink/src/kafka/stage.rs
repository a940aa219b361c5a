//! Hands librdkafka many messages in one call, which its Rust wrapper cannot. That spares each of them a search
//! for its topic, two looks at the clock and several locks.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

use rdkafka::bindings::*;
use rdkafka::error::RDKafkaErrorCode as Kind;
use rdkafka::producer::{Producer, ThreadedProducer};
use rdkafka::types::RDKafkaRespErr;

use super::client::Callbacks;

/// Keeps the producer that it belongs to alive.
pub(super) struct TopicHandle {
    handle: NonNull<rd_kafka_topic_t>,
    _producer: ThreadedProducer<Callbacks>,
}

impl TopicHandle {
    pub fn new(producer: &ThreadedProducer<Callbacks>, name: &str) -> Option<Self> {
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

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl Send for TopicHandle {}

/// Messages for one topic, which stay where they lie until librdkafka copies them.
#[derive(Default)]
pub(super) struct Stage<'a> {
    messages: Vec<rd_kafka_message_t>,
    size: usize,
    bytes: PhantomData<&'a [u8]>,
}

impl<'a> Stage<'a> {
    /// The bound on librdkafka's queue is kept to within this.
    pub const BYTES: usize = 128 << 10;

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn push(&mut self, partition: i32, key: Option<&'a [u8]>, value: Option<&'a [u8]>) {
        let raw = |part: Option<&[u8]>| {
            part.map_or((null_mut(), 0), |bytes| (bytes.as_ptr().cast_mut().cast(), bytes.len()))
        };
        let (key, key_len) = raw(key);
        let (payload, len) = raw(value);
        self.size += key_len + len;
        self.messages.push(rd_kafka_message_t {
            err: RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
            rkt: null_mut(),
            partition,
            payload,
            len,
            key,
            key_len,
            offset: 0,
            _private: null_mut(),
        });
    }

    /// After [`Kind::QueueFull`], another call goes on with the first message that was refused.
    pub fn hand_over(&mut self, topic: &TopicHandle) -> Result<(), Kind> {
        // One partition for all is looked up once.
        let first = self.messages.first().map_or(0, |message| message.partition);
        let (partition, flags) = match self.messages.iter().all(|message| message.partition == first) {
            true => (first, RD_KAFKA_MSG_F_COPY),
            false => (-1, RD_KAFKA_MSG_F_COPY | RD_KAFKA_MSG_F_PARTITION),
        };
        let count = self.messages.len() as i32;
        // SAFETY: each message points at bytes that live for `'a`. librdkafka only reads them, and copies them before it
        // returns.
        let accepted = unsafe {
            rd_kafka_produce_batch(topic.as_ptr(), partition, flags, self.messages.as_mut_ptr(), count)
        };
        let mut outcomes = self.messages.iter().map(|message| Kind::from(message.err)).enumerate();
        let Some((at, kind)) = outcomes.find(|(_, kind)| *kind != Kind::NoError) else {
            self.messages.clear();
            self.size = 0;
            return Ok(());
        };
        self.messages.drain(..at);
        // One that was taken after a refused one would be out of order.
        Err(if kind == Kind::QueueFull && accepted as usize != at { Kind::Fail } else { kind })
    }
}

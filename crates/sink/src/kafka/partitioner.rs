//! Chooses a key's partition among as many as the checkpoint has. librdkafka would use as many as the topic has now.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;

use rdkafka::bindings::*;

use super::stage::TopicHandle;

type Function =
    unsafe extern "C" fn(*const rd_kafka_topic_t, *const c_void, usize, i32, *mut c_void, *mut c_void) -> i32;

#[derive(Clone, Copy)]
pub(super) struct Partitioner(Function);

impl Partitioner {
    /// The name is a value of librdkafka's `partitioner`. `None` for one that does not go by the key. The `_random`
    /// ones differ only for messages with no key, which never get here.
    pub fn named(name: &str) -> Option<Self> {
        Some(Self(match name.trim_end_matches("_random") {
            "murmur2" => rd_kafka_msg_partitioner_murmur2,
            "consistent" => rd_kafka_msg_partitioner_consistent,
            "fnv1a" => rd_kafka_msg_partitioner_fnv1a,
            _ => return None,
        }))
    }

    #[inline]
    pub fn partition(self, topic: &TopicHandle, key: &[u8], partitions: usize) -> i32 {
        if partitions == 1 {
            return 0;
        }
        // SAFETY: these functions only hash the key's bytes, and the topic is alive.
        unsafe {
            self.0(topic.as_ptr(), key.as_ptr().cast(), key.len(), partitions as i32, null_mut(), null_mut())
        }
    }
}

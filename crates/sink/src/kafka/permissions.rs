//! What the account may do with a topic. librdkafka can ask, and its Rust wrapper cannot.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Kind;

use super::client::Events;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Or the broker is too old to say.
    Writable,
    Missing,
    Denied,
}

/// A pointer with the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: each `Owned` is made from a fresh object and the destructor that librdkafka names for it.
            unsafe { self.1(self.0) }
        }
    }
}

/// # Safety
/// `start` is null, or points at `count` values that outlive the slice.
unsafe fn slice<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: by the caller's promise.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// `names` must differ from each other.
pub(super) fn describe(
    client: &Client<Events>,
    names: &[String],
    timeout: Duration,
) -> Result<HashMap<String, Access>, Kind> {
    let names: Vec<_> = names.iter().filter_map(|name| CString::new(name.as_str()).ok()).collect();
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (client, mut count) = (client.native_ptr(), 0);
    // SAFETY: the client outlives this call, and librdkafka copies the names and the options. All that is read
    // belongs to `event`, which lives to the end of the block, and whose type is checked by the cast to a result.
    unsafe {
        let queue = Owned(rd_kafka_queue_new(client), rd_kafka_queue_destroy);
        let topics = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned(topics, rd_kafka_TopicCollection_destroy);
        let options =
            rd_kafka_AdminOptions_new(client, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned(options, rd_kafka_AdminOptions_destroy);
        drop(Owned(
            rd_kafka_AdminOptions_set_include_authorized_operations(options.0, 1),
            rd_kafka_error_destroy,
        ));
        rd_kafka_DescribeTopics(client, topics.0, options.0, queue.0);
        let event = Owned(rd_kafka_queue_poll(queue.0, timeout.as_millis() as i32), rd_kafka_event_destroy);
        let result = rd_kafka_event_DescribeTopics_result(event.0);
        if result.is_null() {
            return Err(Kind::OperationTimedOut);
        }
        match Kind::from(rd_kafka_event_error(event.0)) {
            Kind::NoError => {}
            kind => return Err(kind),
        }
        let described = rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let access = |&topic: &*const rd_kafka_TopicDescription_t| {
            let mut count = 0;
            let allowed = rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
            let writes = allowed.is_null()
                || slice(allowed, count).contains(&rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE);
            let access = match Kind::from(rd_kafka_error_code(rd_kafka_TopicDescription_error(topic))) {
                Kind::UnknownTopicOrPartition | Kind::InvalidTopic => Access::Missing,
                Kind::TopicAuthorizationFailed => Access::Denied,
                Kind::NoError if !writes => Access::Denied,
                _ => Access::Writable,
            };
            (CStr::from_ptr(rd_kafka_TopicDescription_name(topic)).to_string_lossy().into_owned(), access)
        };
        Ok(slice(described, count).iter().map(access).collect())
    }
}

//! Admin requests whose answers librdkafka's Rust wrapper does not pass on: a topic's id, what the account may do
//! with it, and a broker's reason for refusing one.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Kind;

use super::client::Callbacks;
use tailrace_model::TopicState;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Or the broker is too old to say.
    Writable,
    Missing,
    Denied,
}

pub(super) struct Description {
    pub access: Access,
    /// `None` unless the broker has listed its partitions.
    pub state: Option<TopicState>,
    /// How many copies its first partition has.
    pub replicas: usize,
}

/// -1 asks for the broker's default.
#[derive(Clone)]
pub(super) struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    pub replication: i32,
    pub settings: Vec<(&'a str, String)>,
}

/// A broker's answer to a topic that it does not create.
pub(super) struct Refusal {
    pub kind: Kind,
    pub reason: String,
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

/// # Safety
/// `start` is null, or points at a string that ends in a zero.
unsafe fn text(start: *const std::ffi::c_char) -> String {
    if start.is_null() {
        String::new()
    } else {
        // SAFETY: by the caller's promise.
        unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
    }
}

fn c_string(text: &str) -> Result<CString, Kind> {
    CString::new(text).map_err(|_| Kind::InvalidTopic)
}

/// Lets `send` make a request with these options and this queue, and waits for its answer.
fn ask(
    client: &Client<Callbacks>,
    operation: rd_kafka_admin_op_t,
    timeout: Duration,
    send: impl FnOnce(*mut rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
) -> Result<Owned<rd_kafka_event_t>, Kind> {
    // SAFETY: the client outlives this call, and the event is only looked at if there is one.
    unsafe {
        let queue = Owned(rd_kafka_queue_new(client.native_ptr()), rd_kafka_queue_destroy);
        let options =
            Owned(rd_kafka_AdminOptions_new(client.native_ptr(), operation), rd_kafka_AdminOptions_destroy);
        send(options.0, queue.0);
        let event = Owned(rd_kafka_queue_poll(queue.0, timeout.as_millis() as i32), rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(Kind::OperationTimedOut);
        }
        match Kind::from(rd_kafka_event_error(event.0)) {
            Kind::NoError => Ok(event),
            kind => Err(kind),
        }
    }
}

/// # Safety
/// `topic` belongs to an event that is alive.
unsafe fn description(topic: *const rd_kafka_TopicDescription_t) -> Description {
    let mut rights = 0;
    let mut partitions = 0;
    let mut replicas = 0;
    // SAFETY: by the caller's promise; each list has the length that comes with it.
    unsafe {
        let allowed = rd_kafka_TopicDescription_authorized_operations(topic, &mut rights);
        let writes = allowed.is_null()
            || slice(allowed, rights).contains(&rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE);
        let access = match Kind::from(rd_kafka_error_code(rd_kafka_TopicDescription_error(topic))) {
            Kind::UnknownTopicOrPartition | Kind::InvalidTopic => Access::Missing,
            Kind::TopicAuthorizationFailed => Access::Denied,
            Kind::NoError if !writes => Access::Denied,
            _ => Access::Writable,
        };
        let listed = rd_kafka_TopicDescription_partitions(topic, &mut partitions);
        if let Some(&first) = slice(listed, partitions).first() {
            rd_kafka_TopicPartitionInfo_replicas(first, &mut replicas);
        }
        let id = rd_kafka_TopicDescription_topic_id(topic);
        let halves = (rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id));
        let id = (halves != (0, 0)).then(|| format!("{:016x}{:016x}", halves.0, halves.1));
        Description { access, state: (partitions > 0).then_some(TopicState { id, partitions }), replicas }
    }
}

/// `names` must differ from each other.
pub(super) fn describe(
    client: &Client<Callbacks>,
    names: &[String],
    timeout: Duration,
) -> Result<HashMap<String, Description>, Kind> {
    let mut found = HashMap::new();
    for names in names.chunks(1000) {
        let names: Vec<_> = names.iter().map(|name| c_string(name)).collect::<Result<_, _>>()?;
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: librdkafka copies the names and the options. All that is read belongs to `event`, which lives to
        // the end of the block, and is the answer to this request.
        unsafe {
            let topics = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            let topics = Owned(topics, rd_kafka_TopicCollection_destroy);
            let operation = rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
            let event = ask(client, operation, timeout, |options, queue| {
                drop(Owned(
                    rd_kafka_AdminOptions_set_include_authorized_operations(options, 1),
                    rd_kafka_error_destroy,
                ));
                rd_kafka_DescribeTopics(client.native_ptr(), topics.0, options, queue);
            })?;
            let mut count = 0;
            let described = rd_kafka_DescribeTopics_result_topics(
                rd_kafka_event_DescribeTopics_result(event.0),
                &mut count,
            );
            for &topic in slice(described, count) {
                found.insert(text(rd_kafka_TopicDescription_name(topic)), description(topic));
            }
        }
    }
    Ok(found)
}

/// Returns the topics that were refused, by name. With `is_trial` it creates none.
pub(super) fn create(
    client: &Client<Callbacks>,
    topics: &[NewTopic<'_>],
    is_trial: bool,
    timeout: Duration,
) -> Result<HashMap<String, Refusal>, Kind> {
    let mut unread = [0; 256];
    // SAFETY: librdkafka copies every string and topic, and writes at most the given length to `unread`. All that is
    // read belongs to `event`, which lives to the end of the block, and is the answer to this request.
    unsafe {
        let mut new = Vec::new();
        for NewTopic { name, partitions, replication, settings } in topics {
            let topic = rd_kafka_NewTopic_new(
                c_string(name)?.as_ptr(),
                *partitions,
                *replication,
                unread.as_mut_ptr(),
                unread.len(),
            );
            if topic.is_null() {
                return Err(Kind::InvalidPartitions);
            }
            new.push(Owned(topic, rd_kafka_NewTopic_destroy));
            for (key, value) in settings {
                rd_kafka_NewTopic_set_config(topic, c_string(key)?.as_ptr(), c_string(value)?.as_ptr());
            }
        }
        let mut pointers: Vec<_> = new.iter().map(|topic| topic.0).collect();
        let event =
            ask(client, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_CREATETOPICS, timeout, |options, queue| {
                rd_kafka_AdminOptions_set_validate_only(
                    options,
                    is_trial.into(),
                    unread.as_mut_ptr(),
                    unread.len(),
                );
                rd_kafka_CreateTopics(
                    client.native_ptr(),
                    pointers.as_mut_ptr(),
                    pointers.len(),
                    options,
                    queue,
                );
            })?;
        let mut count = 0;
        let mut refused = HashMap::new();
        let results =
            rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(event.0), &mut count);
        for &result in slice(results, count) {
            let kind = Kind::from(rd_kafka_topic_result_error(result));
            if !matches!(kind, Kind::NoError | Kind::TopicAlreadyExists) {
                let reason = text(rd_kafka_topic_result_error_string(result));
                refused.insert(text(rd_kafka_topic_result_name(result)), Refusal { kind, reason });
            }
        }
        Ok(refused)
    }
}

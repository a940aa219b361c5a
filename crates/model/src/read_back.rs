//! Reading back what a sink holds.

use std::ops::{ControlFlow, Range};

use crate::{Headers, Result};

/// The offsets that each partition of a topic had at one moment. A missing topic has no partitions.
#[derive(Clone, Debug)]
pub struct Extent {
    pub topic: String,
    pub partitions: Vec<Range<i64>>,
    /// It has no more messages than this.
    pub at_most: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadFrom {
    Start,
    End,
    Offset(i64),
    /// Milliseconds since 1970.
    Time(i64),
    /// Where the reader's group stands, or else the start.
    Group,
}

#[derive(Clone, Copy, Default)]
pub struct Received<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970, or 0 where the sink keeps no time.
    pub time: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The key's own bytes, if `key` has been turned into JSON.
    pub binary_key: Option<&'a [u8]>,
    /// Only Kafka's are read back.
    pub headers: Headers<'a>,
}

impl<'a> Received<'a> {
    /// The key as it was sent.
    pub fn sent_key(&self) -> Option<&'a [u8]> {
        self.binary_key.or(self.key)
    }
}

impl std::fmt::Display for Received<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the message at offset {} of `{}`, partition {}", self.offset, self.topic, self.partition)
    }
}

pub type Take<'a> = dyn FnMut(Received<'_>) -> Result<ControlFlow<()>> + 'a;

/// It sees only what has been committed. A sink that has all topics in one stream gives the whole of that for an empty name.
pub trait ReadBack: Send {
    fn extent(&self, topic: &str) -> Result<Extent>;

    /// Hands over the messages up to the extent's end, each partition's in order.
    fn read(&self, extent: &Extent, from: ReadFrom, take: &mut Take<'_>) -> Result<ControlFlow<()>>;

    /// Hands over messages until `take` has had enough. A topic that is missing is read from its start once it
    /// is there.
    fn follow(&self, topics: &[String], from: ReadFrom, take: &mut Take<'_>) -> Result<()>;
}

//! A change on its way from the source, and a message on its way to a sink.

use crate::{Gtid, Position, Row};

/// Where a snapshot row stands in its snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMark {
    First,
    FirstInTable,
    Middle,
    LastInTable,
    Last,
    /// The table is being read again, so consumers may have this row already.
    Repeat,
}

#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    Read(Row<'a>, ReadMark),
    Insert(Row<'a>),
    Update { before: Row<'a>, after: Row<'a> },
    Delete(Row<'a>),
}

/// Where and when a group of changes happened: one binlog event, or one snapshot chunk.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    /// Microseconds since 1970.
    pub time: i64,
    pub server_id: u32,
    pub gtid: Option<&'a Gtid>,
    pub file: &'a str,
    pub offset: u64,
    pub thread: Option<u32>,
}

impl<'a> Origin<'a> {
    /// Of what a query found while the stream stood at `position`.
    pub fn read(position: &'a Position, time: i64) -> Self {
        Self { time, server_id: 0, gtid: None, file: &position.file, offset: position.offset, thread: None }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub header: Option<(&'static str, &'a [u8])>,
}

impl Message<'_> {
    pub fn size(&self) -> usize {
        let header = self.header.map_or(0, |(name, value)| name.len() + value.len());
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + header
    }
}

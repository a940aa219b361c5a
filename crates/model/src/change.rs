//! A change on its way from the source, and a message on its way to a sink.

use serde::{Deserialize, Serialize};

use crate::{ByteForm, Gtid, GtidSet, Headers, Position, Row};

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

impl<'a> Change<'a> {
    /// The row that it leaves, or for a delete the one that it removes.
    #[inline]
    pub fn row(self) -> Row<'a> {
        match self {
            Self::Read(row, _) | Self::Insert(row) | Self::Delete(row) | Self::Update { after: row, .. } => {
                row
            }
        }
    }

    /// The change that leads from one row to the other, if there is either.
    pub fn between(before: Option<Row<'a>>, after: Option<Row<'a>>) -> Option<Self> {
        match (before, after) {
            (Some(before), Some(after)) => Some(Self::Update { before, after }),
            (Some(before), None) => Some(Self::Delete(before)),
            (None, after) => after.map(Self::Insert),
        }
    }

    /// The rows before and after it.
    #[inline]
    pub fn images(self) -> [Option<Row<'a>>; 2] {
        match self {
            Self::Insert(row) | Self::Read(row, _) => [None, Some(row)],
            Self::Update { before, after } => [Some(before), Some(after)],
            Self::Delete(row) => [Some(row), None],
        }
    }
}

/// Where and when a group of changes happened: one binlog event, or one snapshot chunk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin<'a> {
    /// Microseconds since 1970.
    pub time: i64,
    pub server_id: u32,
    pub gtid: Option<&'a Gtid>,
    pub file: &'a str,
    pub offset: u64,
    /// The offset at which the transaction begins.
    pub start: u64,
    pub thread: Option<u32>,
    /// The number in the transaction's closing event.
    pub xid: Option<u64>,
    /// The statement's text, if it is logged, wanted and safe to show.
    pub query: Option<&'a str>,
    /// Every transaction before this one.
    pub earlier: Option<&'a GtidSet>,
}

impl<'a> Origin<'a> {
    /// Of what a query found while the stream stood at `position`.
    pub fn read(position: &'a Position, time: i64) -> Self {
        Self { time, file: &position.file, offset: position.offset, ..Self::default() }
    }
}

/// An [`Origin`] that outlives its transaction.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct OwnedOrigin {
    time: i64,
    server_id: u32,
    gtid: Option<Gtid>,
    file: String,
    offset: u64,
    start: u64,
    thread: Option<u32>,
    xid: Option<u64>,
    query: Option<String>,
    earlier: Option<GtidSet>,
}

impl OwnedOrigin {
    pub fn of(origin: &Origin<'_>) -> Self {
        Self {
            time: origin.time,
            server_id: origin.server_id,
            gtid: origin.gtid.cloned(),
            file: origin.file.to_owned(),
            offset: origin.offset,
            start: origin.start,
            thread: origin.thread,
            xid: origin.xid,
            query: origin.query.map(str::to_owned),
            earlier: origin.earlier.cloned(),
        }
    }

    pub fn get(&self) -> Origin<'_> {
        Origin {
            time: self.time,
            server_id: self.server_id,
            gtid: self.gtid.as_ref(),
            file: &self.file,
            offset: self.offset,
            start: self.start,
            thread: self.thread,
            xid: self.xid,
            query: self.query.as_deref(),
            earlier: self.earlier.as_ref(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    /// The partition that Kafka's Java client picks for the key; the first if there is no key.
    #[default]
    ByKey,
    /// The remainder of this number, without its sign.
    Hash(i32),
    EveryPartition,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Content {
    pub key: ByteForm,
    pub value: ByteForm,
}

impl Content {
    pub const JSON: Self = Self { key: ByteForm::Json, value: ByteForm::Json };
    pub const TEXT_KEY: Self = Self { key: ByteForm::Text, value: ByteForm::Json };
    pub const BINARY: Self = Self { key: ByteForm::Binary, value: ByteForm::Binary };
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Message<'a> {
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    pub route: Route,
    pub content: Content,
}

/// A message whose value is still in the buffer that it was written in, so that a large one can be moved on.
#[derive(Debug, Default)]
pub struct Draft<'a> {
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a mut Vec<u8>>,
    pub headers: Headers<'a>,
    pub route: Route,
    pub content: Content,
}

impl Draft<'_> {
    #[inline]
    pub fn message(&self) -> Message<'_> {
        let Self { key, headers, route, content, .. } = *self;
        Message { key, value: self.value.as_deref().map(Vec::as_slice), headers, route, content }
    }
}

impl Message<'_> {
    pub fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + self.headers.size()
    }
}

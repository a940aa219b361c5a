//! What a message says, and why one can't be read.

use std::fmt;

use serde::Deserialize;
use tailrace_format::{Members, Text};

/// Why a message can't be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadMessage(String);

impl fmt::Display for BadMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadMessage {}

pub(crate) type Parsed<T> = Result<T, BadMessage>;

pub(crate) fn bad<T>(what: impl Into<String>) -> Parsed<T> {
    Err(BadMessage(what.into()))
}

pub(crate) trait Fields<'a> {
    /// `None` if it is absent or null.
    fn member<T: Deserialize<'a>>(&self, name: &str) -> Parsed<Option<T>>;

    fn required<T: Deserialize<'a>>(&self, name: &str) -> Parsed<T> {
        self.member(name)?.map_or_else(|| bad(format!("it has no `{name}`")), Ok)
    }
}

impl<'a> Fields<'a> for Members<'a> {
    fn member<T: Deserialize<'a>>(&self, name: &str) -> Parsed<Option<T>> {
        serde_json::from_str(self.get(name, 0).unwrap_or("null"))
            .or_else(|_| bad(format!("its `{name}` has the wrong type")))
    }
}

pub(crate) enum Op<'a> {
    Read(Members<'a>),
    Insert(Members<'a>),
    Update {
        before: Members<'a>,
        after: Members<'a>,
    },
    /// An update that does not say what the row was.
    Upsert(Members<'a>),
    Delete(Members<'a>),
    Truncate,
}

/// How a message names its table.
#[derive(Clone)]
pub(crate) enum Label<'a> {
    Apart {
        db: Option<Text<'a>>,
        table: Option<Text<'a>>,
    },
    /// `db.table`.
    Joined(Text<'a>),
}

/// One change in a message.
pub(crate) struct Logged<'a> {
    pub op: Op<'a>,
    pub label: Label<'a>,
    /// When it was committed, in milliseconds since 1970.
    pub time: Option<i64>,
    /// The names of the key's columns.
    pub key: Vec<Text<'a>>,
}

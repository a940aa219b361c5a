//! What a checkpoint keeps for one table, or for one topic, besides a definition.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_model::{ErrorReport, Key};

use crate::Resume;

/// A table that is still to be read, in whole or in part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Consumers have the table already, so all its changes flow while it is read.
    pub repeat: bool,
    pub progress: Progress,
    /// Rows published so far.
    pub rows: u64,
    /// Another read was asked for, to follow this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub then_repeat: bool,
    /// Which parts of the key are read from the highest value down, as its index has them. Empty if none is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub descending: Vec<bool>,
    /// For a table with no key: its changes from here on wait behind its rows, and are not published yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Resume>,
}

impl Snapshot {
    /// A read of a table that consumers have already.
    pub fn repeated() -> Self {
        Self { repeat: true, ..Self::default() }
    }

    /// Whether consumers have none of the table's rows.
    pub fn is_new(&self) -> bool {
        !self.repeat && self.progress == Progress::Unread
    }

    /// The same, and not even part of a table with no key, whose progress is only its count of rows.
    pub fn has_sent_nothing(&self) -> bool {
        self.is_new() && self.rows == 0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    #[default]
    Unread,
    /// Every key up to this one, in the server's order, is done.
    Through(Key),
    /// That key, encrypted, since a rule hides it.
    #[serde(rename = "sealed")]
    Encrypted(#[serde(with = "hex")] Vec<u8>),
}

/// Why a table's changes are not being published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    pub fault: ErrorReport,
    /// Consumers have none of its rows.
    pub was_unread: bool,
    /// The pipeline brings it back by itself, in the first of these ways that is open. With none, it waits for a
    /// command.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ways_back: Vec<WayBack>,
}

/// How consumers get what they have missed of a table. With `then_read`, a repeated snapshot follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WayBack {
    /// Its changes since `from`, out of the binlog. `sent` of them are committed.
    Replay { from: Box<Resume>, sent: u64, then_read: bool },
    /// The difference between its topic and its rows.
    Compare { then_read: bool },
    /// A tombstone for each key that its topic holds, and then a first snapshot.
    Clear,
    /// A repeated snapshot alone, which brings no deletes.
    Read,
}

/// Where a table's messages have gone, and in what form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub topic: String,
    /// The value of each setting that shapes its keys, its partitions or its values, by the setting's name.
    pub settings: BTreeMap<String, String>,
    /// The first known names of its key's columns.
    pub key: Vec<String>,
    /// The first known names of the columns that every message has had as a hash.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub always_hashed: Vec<String>,
    /// For each partition, the offset before which its messages have been taken back by tombstones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starts: Vec<i64>,
    /// Set while the config leaves the table out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ways_back: Option<Vec<WayBack>>,
}

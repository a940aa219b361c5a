//! What a checkpoint keeps for one table, or for one topic, besides a definition.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_model::sql::Condition;
use tailrace_model::{ErrorReport, Key};

use crate::Resume;

pub(crate) fn is_zero(number: &u64) -> bool {
    *number == 0
}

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
    /// How many of those have been published since.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub waiting_sent: u64,
    /// Set once it has had an [`EarlyRow`]. It tells the secret that they are hashed under from another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub early_form: Option<u32>,
    /// Set for a backfill: a repeated read of just the rows that meet it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<Condition>,
}

impl Snapshot {
    /// A read of a table that consumers have already.
    pub fn repeated() -> Self {
        Self { repeat: true, ..Self::default() }
    }

    /// Whether consumers have none of the table's rows.
    pub fn is_new(&self) -> bool {
        !self.repeat && self.progress == Progress::Unread && self.early_form.is_none()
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
    Replay {
        from: Box<Resume>,
        sent: u64,
        then_read: bool,
        /// See [`Missed::is_after_ddl`].
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_after_ddl: bool,
    },
    /// The difference between its topic and its rows.
    Compare { then_read: bool },
    /// A tombstone for each key that its topic holds, and then a first snapshot.
    Clear,
    /// A TRUNCATE message and a first snapshot; or, where the config ignores unlogged changes, a repeated snapshot alone.
    Read,
    /// The changes that it has missed, each against what its topic holds, and then the difference. With `is_first`, it
    /// takes the place of a first snapshot, and a row that the topic lacks is a READ.
    Repair { missed: Option<Missed>, is_first: bool, then_read: bool },
    /// The changes that it has missed, as during a first snapshot, and then that snapshot.
    Snapshot { missed: Missed },
}

impl WayBack {
    pub fn replay(Missed { from, sent, is_after_ddl, .. }: Missed, then_read: bool) -> Self {
        Self::Replay { from, sent, then_read, is_after_ddl }
    }

    /// Where the changes begin that it is still to send, and how many of them are committed.
    pub fn missed(&self) -> Option<Missed> {
        match self {
            Self::Replay { from, sent, is_after_ddl, .. } => {
                Some(Missed { from: from.clone(), sent: *sent, is_after_ddl: *is_after_ddl, has_gaps: false })
            }
            Self::Repair { missed, .. } => missed.clone(),
            Self::Snapshot { missed } => Some(missed.clone()),
            _ => None,
        }
    }

    pub fn sent_mut(&mut self) -> Option<&mut u64> {
        match self {
            Self::Replay { sent, .. }
            | Self::Repair { missed: Some(Missed { sent, .. }), .. }
            | Self::Snapshot { missed: Missed { sent, .. } } => Some(sent),
            _ => None,
        }
    }
}

/// A table's changes that consumers do not have yet: all from a point on, but the first `sent`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Missed {
    pub from: Box<Resume>,
    pub sent: u64,
    /// The DDL of the first transaction is part of the table's definition.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_after_ddl: bool,
    /// Rows have changed between them with no row events.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_gaps: bool,
}

/// A row that consumers have, and that its table's first snapshot has not reached: a hash of the table's name, and then
/// one of the row's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EarlyRow(#[serde(with = "hex")] pub [u8; 24]);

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
    /// A checksum of the `where` of its rules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// Its rows choose their topics, and `topic` is only their pattern.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_outbox: bool,
    /// For each partition, the offset before which its messages have been taken back by tombstones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starts: Vec<i64>,
    /// Consumers may have messages that the sink no longer does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_trimmed: bool,
    /// Set while its topic is known to differ from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub difference: Option<Difference>,
    /// Set while the config leaves the table out, and while the clearing of its topic waits for it to come back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ways_back: Option<Vec<WayBack>>,
}

impl Layout {
    pub fn awaits_clearing(&self) -> bool {
        self.ways_back.as_deref().and_then(<[_]>::first) == Some(&WayBack::Clear)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// Seconds since 1970.
    pub since: i64,
    pub cause: String,
}

//! The one record that every commit rewrites.

use serde::{Deserialize, Serialize};
use tailrace_model::TableFilter;
use uuid::Uuid;

use crate::Resume;
use crate::tables::is_zero;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub pipeline: Uuid,
    /// Rises with every commit. Of two checkpoints of one pipeline, the higher is the later.
    pub sequence: u64,
    /// It was committed to the state topic, which must therefore have it or a later one.
    pub in_kafka: bool,
    /// `None` before the first start, and after a reset.
    pub resume: Option<Resume>,
    /// The tables that were captured, so that the next start can tell which are new.
    pub filter: TableFilter,
    /// The file sink's path and its length at this checkpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<(String, u64)>,
    /// No message has had a higher `__version`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub version: u64,
    /// Format 1 knew how far a repair had got by these two. They are kept as they are found.
    #[serde(default, skip_serializing_if = "Uuid::is_nil")]
    pub era: Uuid,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub repaired: u64,
    /// The zone in which DATETIME values have been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The position in `source.startup` that the pipeline began at, if it did at one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began_at: Option<String>,
    /// Captured databases in which the account could see only some tables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partly_visible: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intent: Option<Intent>,
    /// The last comparison that `verify.every` has run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified: Option<Verified>,
    /// The requests that it has taken, until they are known to have their outcomes. None of them is taken again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<Uuid>,
    /// It was stored in format 1, and no start has yet taken its layouts from the config.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_layouts: bool,
}

/// What `state reset` or `state adopt` has asked of the next start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// It comes from a reset. Where the config ignores unlogged changes, rows that a topic holds are read again too.
    pub reads_again: bool,
    /// Take a snapshot, whatever `source.startup` says.
    pub takes_snapshot: bool,
    /// Spread keys over the partitions that their topics have gained.
    pub uses_new_partitions: bool,
    /// Send nothing that takes back a row which a topic holds.
    pub keeps_rows: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verified {
    /// When it ended, in seconds since 1970.
    pub time: i64,
    /// The rows that it has compared, and those that differed.
    pub rows: u64,
    pub differences: u64,
    /// The tables that it could not compare whole.
    pub incomplete: u64,
}

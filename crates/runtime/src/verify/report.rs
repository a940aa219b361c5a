//! What `verify` has found.

use std::path::PathBuf;

use serde::Serialize;
use uuid::Uuid;

use super::history::Kind;

#[derive(Debug, Serialize)]
pub struct Difference {
    pub table: String,
    pub kind: Kind,
    /// The key's columns as JSON; in a table with no key, the row.
    pub key: String,
    pub rows: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct TableReport {
    pub table: String,
    pub topic: String,
    pub rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// Rows that the topic may have had before retention trimmed it.
    pub unchecked: u64,
    /// Why the table was not compared at all.
    pub skipped: Option<String>,
    /// Differences that a repair must leave: it could not take those rows back without showing a hidden value.
    #[serde(skip)]
    pub unrepairable: u64,
}

impl TableReport {
    pub fn differences(&self) -> u64 {
        self.missing + self.extra + self.different
    }
}

#[derive(Debug)]
pub struct Repair {
    pub id: Uuid,
    /// The request, which is there until the pipeline has sent it.
    pub path: PathBuf,
    pub changes: u64,
}

#[derive(Debug, Default)]
pub struct Verification {
    pub tables: Vec<TableReport>,
    pub messages: u64,
    /// Messages that are not in the pipeline's envelope.
    pub unreadable: u64,
    /// The server has purged binlog that the pipeline needs.
    pub has_gap: bool,
    pub repair: Option<Repair>,
}

impl Verification {
    /// Whether every row of every table that was asked for has been compared.
    pub fn is_complete(&self) -> bool {
        !self.tables.is_empty()
            && self.tables.iter().all(|report| report.skipped.is_none() && report.unchecked == 0)
    }

    pub fn unrepairable(&self) -> u64 {
        self.tables.iter().map(|report| report.unrepairable).sum()
    }
}

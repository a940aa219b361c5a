//! What `verify` has found.

use serde::Serialize;
use tailrace_core::repair::Outcome;

use super::history::Kind;
use crate::control::Reply;

#[derive(Debug, Serialize)]
pub struct Difference {
    pub table: String,
    pub kind: Kind,
    /// The key's columns as JSON; in a table with no key, the row.
    pub key: String,
    pub rows: u64,
}

/// The first few differences of each table, for a person to look at.
#[derive(Debug, Default)]
pub struct Sample {
    pub differences: Vec<Difference>,
    /// How many more there were.
    pub left_out: u64,
}

impl Sample {
    const OF_TABLE: usize = 10;
    const OF_ALL: usize = 50;

    pub fn add(&mut self, difference: Difference) {
        let of_table = self.differences.iter().filter(|other| other.table == difference.table);
        if self.differences.len() < Self::OF_ALL && of_table.count() < Self::OF_TABLE {
            self.differences.push(difference);
        } else {
            self.left_out += 1;
        }
    }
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
    pub changes: u64,
    pub reply: Reply,
}

impl Repair {
    /// `None` while it waits for the pipeline.
    pub fn outcome(&self) -> Option<&Outcome> {
        if let Reply::Acknowledged(outcome) = &self.reply { Some(outcome) } else { None }
    }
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

//! Things that don't stop the stream but that its owner must know.

use crate::{Error, TableName};

crate::code::names! {
    /// A stable name for a kind of warning: the `kind` label of `tailrace_warnings_total`.
    WarningKind:
    InvalidDate = "invalid-date",
    LossyText = "lossy-text",
    UnsureLabel = "unsure-label",
    Truncate = "truncate",
    Cascade = "cascade",
    UnloggedChange = "unlogged-change",
    SchemaRecovered = "schema-recovered",
    RepeatedRead = "repeated-read",
    TableLock = "table-lock",
    DeadLetter = "dead-letter",
    SkippedTransaction = "skipped-transaction",
    BinlogGap = "binlog-gap",
    NoKey = "no-key",
    NoTables = "no-tables",
    NoGtids = "no-gtids",
    UnmatchedPattern = "unmatched-pattern",
    DoubtfulRule = "doubtful-rule",
    ShortRetention = "short-retention",
    LargeRows = "large-rows",
    SetAside = "set-aside",
    RepairDropped = "repair-dropped",
    BinlogFilter = "binlog-filter",
    UnsyncedBinlog = "unsynced-binlog",
    HiddenTables = "hidden-tables",
    ZoneChanged = "zone-changed",
    TopicRefilled = "topic-refilled",
    PartitionsAdded = "partitions-added",
    StateReplicas = "state-replicas",
}

#[derive(Clone, Debug)]
pub struct Warning {
    pub kind: WarningKind,
    pub table: Option<TableName>,
    /// Set for a warning about values, which is logged once for each column and counted every time.
    pub column: Option<String>,
    /// What happened and what to do about it.
    pub text: String,
}

/// One result of `tailrace check`.
#[derive(Debug)]
pub enum Finding {
    Fine(String),
    /// Something that could not be tested, or that the config does not ask to have verified.
    Untested(String),
    Warning(Warning),
    Problem(Error),
}

impl Warning {
    pub fn table(kind: WarningKind, table: &TableName, text: impl Into<String>) -> Self {
        Self { kind, table: Some(table.clone()), column: None, text: text.into() }
    }

    pub fn column(kind: WarningKind, table: &TableName, column: &str, text: impl Into<String>) -> Self {
        Self { column: Some(column.to_owned()), ..Self::table(kind, table, text) }
    }

    pub fn pipeline(kind: WarningKind, text: impl Into<String>) -> Self {
        Self { kind, table: None, column: None, text: text.into() }
    }
}

impl std::fmt::Display for Warning {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.table, &self.column) {
            (Some(table), Some(column)) => {
                write!(f, "[{}] `{table}.{column}`: {}", self.kind.as_str(), self.text)
            }
            (Some(table), None) => write!(f, "[{}] `{table}`: {}", self.kind.as_str(), self.text),
            (None, _) => write!(f, "[{}] {}", self.kind.as_str(), self.text),
        }
    }
}

//! Things that don't stop the stream but that its owner must know.

use crate::TableName;

/// A stable name for a kind of warning: the `kind` label of `tailrace_warnings_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WarningKind {
    InvalidDate,
    LossyText,
    UnsureLabel,
    Truncate,
    Cascade,
    UnloggedChange,
    SchemaRecovered,
    RepeatedRead,
    TableLock,
    DeadLetter,
    SkippedTransaction,
    BinlogGap,
}

impl WarningKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidDate => "invalid-date",
            Self::LossyText => "lossy-text",
            Self::UnsureLabel => "unsure-label",
            Self::Truncate => "truncate",
            Self::Cascade => "cascade",
            Self::UnloggedChange => "unlogged-change",
            Self::SchemaRecovered => "schema-recovered",
            Self::RepeatedRead => "repeated-read",
            Self::TableLock => "table-lock",
            Self::DeadLetter => "dead-letter",
            Self::SkippedTransaction => "skipped-transaction",
            Self::BinlogGap => "binlog-gap",
        }
    }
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

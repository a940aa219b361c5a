//! Things that don't stop the stream but that its owner must know.

use std::collections::BTreeMap;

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
    GeneratedColumn = "generated-column",
    NoTables = "no-tables",
    NoGtids = "no-gtids",
    UnmatchedPattern = "unmatched-pattern",
    DoubtfulRule = "doubtful-rule",
    ShortRetention = "short-retention",
    LargeRows = "large-rows",
    SetAside = "set-aside",
    RepairDropped = "repair-dropped",
    BackfillDropped = "backfill-dropped",
    BadSignal = "bad-signal",
    ReplicaLag = "replica-lag",
    BinlogFilter = "binlog-filter",
    UnsyncedBinlog = "unsynced-binlog",
    UnsyncedBroker = "unsynced-broker",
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

impl Finding {
    pub fn into_problem(self) -> Option<Error> {
        if let Self::Problem(error) = self { Some(error) } else { None }
    }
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

impl Warning {
    /// Up to this many of one kind get a line each.
    pub const LISTED: usize = 3;

    /// One line for `count` warnings of a kind. `tables` are some of theirs, and `text` is that of the first.
    pub fn summary(kind: &str, count: usize, tables: &[String], text: &str) -> String {
        let listed = tables.iter().take(Self::LISTED).map(|table| format!("`{table}`, "));
        let such_as = if tables.is_empty() {
            String::new()
        } else {
            format!(", for {}and others", String::from_iter(listed))
        };
        format!("[{kind}] {count} warnings{such_as}; the first: {text}")
    }

    /// A line for each warning, or one for all of a kind that has many.
    pub fn lines<'a>(warnings: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        for warning in warnings {
            kinds.entry(warning.kind).or_default().push(warning);
        }
        let lines = |(kind, all): (WarningKind, Vec<&Self>)| {
            if all.len() <= Self::LISTED {
                return all.iter().map(ToString::to_string).collect();
            }
            let tables =
                Vec::from_iter(all.iter().filter_map(|warning| Some(warning.table.as_ref()?.to_string())));
            vec![Self::summary(kind.as_str(), all.len(), &tables, &all[0].text)]
        };
        kinds.into_iter().flat_map(lines).collect()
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

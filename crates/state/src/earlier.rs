//! The definitions that DDL has replaced, by which a checkpoint can be rewound.

use serde::{Deserialize, Serialize};
use tailrace_model::{Collation, Definition, TableName};

/// A transaction, and a name that its DDL concerns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DdlSubject {
    /// Its GTID, or else its position.
    pub transaction: String,
    /// A database has an empty name in the place of a table's.
    pub name: TableName,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Earlier {
    /// When that transaction committed, in microseconds since 1970.
    pub time: i64,
    pub was: Was,
    /// The columns that rules hid then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hidden: Vec<String>,
}

/// What a name stood for before the transaction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Was {
    Nothing,
    Table(Definition),
    View,
    Database(Option<Collation>),
}

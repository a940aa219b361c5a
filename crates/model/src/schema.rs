//! Table definitions. They are stored in checkpoints, so a change here is a change of the state format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::FormerNames;
use crate::column::{Collation, Column, ColumnType};
use crate::name::TableName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexKind {
    Primary,
    Unique,
    Plain,
    /// Made by the server for a foreign key, and dropped by it when another index covers that key.
    Implicit,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexPart {
    Column(String),
    /// This many characters of a column.
    Prefix(String, u32),
    Expression,
}

impl IndexPart {
    pub fn column(&self) -> Option<&str> {
        match self {
            Self::Column(name) | Self::Prefix(name, _) => Some(name),
            Self::Expression => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub kind: IndexKind,
    pub parts: Vec<IndexPart>,
}

/// What a change to a parent's key does to the rows that refer to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reaction {
    #[default]
    Refuse,
    Cascade,
    SetNull,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    /// Empty for the parent's primary key.
    pub parent_columns: Vec<String>,
    pub on_delete: Reaction,
    pub on_update: Reaction,
}

impl ForeignKey {
    /// Whether a change to the parent can change rows of the child.
    pub fn cascades(&self) -> bool {
        self.on_delete != Reaction::Refuse || self.on_update != Reaction::Refuse
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// In the server's order, which decides what stands in for a missing primary key.
    pub indexes: Vec<Index>,
    /// What a new column gets by default. `None` if the log did not say.
    pub collation: Option<Collation>,
    #[serde(rename = "past", default, skip_serializing_if = "FormerNames::is_empty")]
    pub former: FormerNames,
    /// The log left the table's collation out, as it does for one made LIKE a temporary table. The database's
    /// stands in for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub collation_is_assumed: bool,
    /// The log has shown the table's whole life, and no trigger in it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_no_triggers: bool,
    /// In the order of their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
}

impl Table {
    /// Whether it has a key whose ranges the server can select exactly.
    pub fn is_chunkable(&self) -> bool {
        let key = self.key();
        // The server compares FLOAT(M, D) with a tolerance.
        let is_fuzzy = |&at: &usize| {
            matches!(
                self.columns[at].ty,
                ColumnType::Float { digits: Some(_) } | ColumnType::Double { digits: Some(_) }
            )
        };
        // It sorts long values by their beginnings only.
        let is_hashed =
            |index| self.is_hashed(index) && self.identifying_columns(index).as_ref() == Some(&key);
        !key.is_empty() && !key.iter().any(is_fuzzy) && !self.indexes.iter().any(is_hashed)
    }

    /// With no indexes.
    pub fn new(name: TableName, columns: Vec<Column>, collation: Option<Collation>) -> Self {
        Self {
            name,
            columns,
            indexes: Vec::new(),
            collation,
            former: FormerNames::default(),
            collation_is_assumed: false,
            has_no_triggers: false,
            foreign_keys: Vec::new(),
        }
    }

    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.is_named(name))
    }

    /// The index of a column, by a name that it has or has had.
    pub fn find_column(&self, name: &str) -> Option<usize> {
        let has_had =
            |column: &Column| self.former.names_of(column).any(|old| old.eq_ignore_ascii_case(name));
        self.column_index(name).or_else(|| self.columns.iter().position(has_had))
    }

    /// The columns of an index that identifies a row: unique, and on NOT NULL columns only.
    pub fn identifying_columns(&self, index: &Index) -> Option<Vec<usize>> {
        matches!(index.kind, IndexKind::Primary | IndexKind::Unique).then_some(())?;
        let column =
            |part: &IndexPart| self.column_index(part.column()?).filter(|&at| !self.columns[at].nullable);
        index.parts.iter().map(column).collect()
    }

    /// Whether the server keeps any two rows from agreeing in all of these columns.
    pub fn is_unique_by(&self, columns: &[usize]) -> bool {
        let mut keys = self.indexes.iter().filter_map(|index| self.identifying_columns(index));
        keys.any(|key| key.iter().all(|at| columns.contains(at)))
    }

    /// Whether an index covers a whole TEXT or BLOB, which only MariaDB can do, by a hash.
    pub fn is_hashed(&self, index: &Index) -> bool {
        let is_long = |at: usize| matches!(self.columns[at].ty, ColumnType::Text { .. });
        index.parts.iter().any(
            |part| matches!(part, IndexPart::Column(name) if self.column_index(name).is_some_and(is_long)),
        )
    }

    /// The columns of the primary key, or of the first unique key that can stand in for it. Empty if
    /// there is neither.
    pub fn key(&self) -> Vec<usize> {
        let primary = self.indexes.iter().filter(|index| index.kind == IndexKind::Primary);
        primary.chain(&self.indexes).find_map(|index| self.identifying_columns(index)).unwrap_or_default()
    }
}

/// What is known of a table that exists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Known(Arc<Table>),
    /// The reason why its columns are not known.
    Unknown(String),
    /// A MariaDB sequence: it logs row events, but holds no data.
    Sequence,
}

impl Definition {
    pub fn table(&self) -> Option<&Arc<Table>> {
        match self {
            Self::Known(table) => Some(table),
            Self::Unknown(_) | Self::Sequence => None,
        }
    }
}

//! What a statement has done to tables.

use std::sync::Arc;

use tailrace_model::{Collation, Table, TableName};

#[derive(Debug)]
pub enum TableChange {
    Create(Arc<Table>),
    Alter { old: Option<Arc<Table>>, new: Arc<Table> },
    Drop(TableName),
}

impl TableChange {
    pub fn definitions(&mut self) -> Vec<&mut Arc<Table>> {
        match self {
            Self::Create(table) => vec![table],
            Self::Alter { old, new } => old.iter_mut().chain([new]).collect(),
            Self::Drop(_) => Vec::new(),
        }
    }

    pub(crate) fn name(&self) -> &TableName {
        match self {
            Self::Create(table) | Self::Alter { new: table, .. } => &table.name,
            Self::Drop(name) => name,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DdlKind {
    CreateDatabase,
    AlterDatabase,
    DropDatabase,
    CreateTable,
    AlterTable,
    RenameTable,
    DropTable,
    Truncate,
}

#[derive(Debug)]
pub struct SchemaChange<'a> {
    pub kind: DdlKind,
    pub db: &'a str,
    /// The database's, after the statement.
    pub collation: Option<&'a Collation>,
    pub sql: &'a str,
    /// The captured tables that the statement concerns.
    pub named: Vec<&'a TableName>,
    /// What consumers can see of it.
    pub tables: Vec<TableChange>,
    /// It describes a table as the snapshot found it, and comes from no binlog.
    pub from_snapshot: bool,
}

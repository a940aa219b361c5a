//! What a logged statement says, as far as it bears on transactions, columns, keys and names.

use std::fmt;

use tailrace_model::{Column, ColumnDefault, ForeignKey, IndexKind, IndexPart, TableName};

/// The name of an XA transaction.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Xid(String);

impl Xid {
    pub(crate) fn new(global: &[u8], branch: &[u8], format: u32) -> Self {
        Self(format!("X'{}',X'{}',{format}", hex::encode(global), hex::encode(branch)))
    }
}

impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, PartialEq)]
pub enum Statement {
    /// `BEGIN` or `XA START`.
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaCommit(Xid),
    XaRollback(Xid),
    Ddl(Ddl),
    /// Rows changed, and the log has only the statement.
    Dml(Dml),
    /// Changes no table's columns or rows.
    Other,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dml {
    Table(TableName),
    /// `DELETE FROM t` and nothing more, which the server logs for a MEMORY table after a restart.
    DeleteAll(TableName),
    /// A join. Any of these names may be a table that it changes.
    Join(Vec<TableName>),
    /// A stored function, which may change any table.
    Anything,
}

#[derive(Debug, PartialEq)]
pub enum Ddl {
    CreateDatabase {
        name: String,
        if_not_exists: bool,
        or_replace: bool,
        charset: CharsetSpec,
    },
    AlterDatabase {
        name: String,
        charset: CharsetSpec,
    },
    DropDatabase(String),
    CreateTable {
        name: TableName,
        if_not_exists: bool,
        body: TableBody,
    },
    AlterTable {
        name: TableName,
        clauses: Vec<Clause>,
    },
    Rename(Vec<(TableName, TableName)>),
    Drop(Vec<TableName>),
    Truncate(TableName),
    CreateView(TableName),
    DropViews(Vec<TableName>),
    /// On this table.
    CreateTrigger(TableName),
    /// In this database.
    DropTrigger(String),
    /// Creates or drops the stored function of this name, in lower case.
    Function(String),
}

#[derive(Debug, PartialEq)]
pub enum TableBody {
    Like(TableName),
    /// A new table's definition has the form of clauses that add to an empty one.
    Clauses(Vec<Clause>),
    /// The server's own text for a table made LIKE a temporary one. It lacks the table's character set.
    Printed(Vec<Clause>),
    /// `CREATE TABLE … SELECT` logged as a statement: neither its columns nor its rows are in the log.
    Select,
    Sequence,
}

/// `DEFAULT` as either name means the database's, or the character set's default collation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CharsetSpec {
    pub charset: Option<String>,
    pub collation: Option<String>,
    /// The `BINARY` attribute: the character set's `_bin` collation.
    pub binary: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Label {
    Text(String),
    /// Already in the column's character set.
    Stored(Vec<u8>),
}

/// A column before its table's character set is applied to it.
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnSpec {
    pub column: Column,
    pub charset: CharsetSpec,
    /// The n of `TEXT(n)`.
    pub text_length: Option<u32>,
    pub labels: Vec<Label>,
    pub says_null: bool,
    pub place: Option<Place>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    First,
    After(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct IndexSpec {
    pub name: Option<String>,
    pub kind: IndexKind,
    /// Each with its prefix length, if it has one.
    pub parts: Vec<(IndexPart, Option<u32>)>,
    pub if_not_exists: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Clause {
    AddColumn {
        spec: ColumnSpec,
        if_not_exists: bool,
    },
    ChangeColumn {
        old: String,
        spec: ColumnSpec,
        if_exists: bool,
    },
    DropColumn {
        name: String,
        if_exists: bool,
    },
    RenameColumn {
        old: String,
        new: String,
    },
    SetDefault {
        column: String,
        default: Option<ColumnDefault>,
    },
    AddIndex(IndexSpec),
    DropIndex {
        name: String,
        certain: bool,
    },
    /// A unique key, a foreign key or a check.
    DropConstraint(String),
    RenameIndex {
        old: String,
        new: String,
    },
    /// Its name is empty if the server chooses it, and its parent's database if that is the table's own.
    AddForeignKey(ForeignKey),
    DropForeignKey(String),
    DefaultCharset(CharsetSpec),
    ConvertCharset(CharsetSpec),
    RenameTo(TableName),
    /// Rows come or go with no row events. `other` is a second table that this happens to.
    MovesRows {
        how: &'static str,
        other: Option<TableName>,
    },
    /// The rest of the statement could not be read, for this reason.
    Unreadable(String),
}

impl Clause {
    /// The names of the columns that it drops, renames or defines.
    pub fn redefined_columns(&self) -> Vec<&str> {
        match self {
            Self::AddColumn { spec, .. } => vec![&spec.column.name],
            Self::ChangeColumn { old, spec, .. } => vec![old, &spec.column.name],
            Self::DropColumn { name, .. } => vec![name],
            Self::RenameColumn { old, new } => vec![old, new],
            _ => Vec::new(),
        }
    }
}

impl Ddl {
    /// The tables and views whose definitions it may change.
    pub fn tables(&self) -> Vec<&TableName> {
        match self {
            Self::CreateDatabase { .. }
            | Self::AlterDatabase { .. }
            | Self::DropDatabase(_)
            | Self::Truncate(_)
            | Self::CreateTrigger(_)
            | Self::DropTrigger(_)
            | Self::Function(_) => Vec::new(),
            Self::CreateTable { name, .. } | Self::CreateView(name) => vec![name],
            Self::AlterTable { name, clauses } => {
                let others = clauses.iter().filter_map(|clause| match clause {
                    Clause::RenameTo(other) | Clause::MovesRows { other: Some(other), .. } => Some(other),
                    _ => None,
                });
                std::iter::once(name).chain(others).collect()
            }
            Self::Rename(pairs) => pairs.iter().flat_map(|(from, to)| [from, to]).collect(),
            Self::Drop(names) | Self::DropViews(names) => names.iter().collect(),
        }
    }

    /// The database that it creates, alters or drops.
    pub fn database(&self) -> Option<&str> {
        match self {
            Self::CreateDatabase { name, .. }
            | Self::AlterDatabase { name, .. }
            | Self::DropDatabase(name) => Some(name),
            _ => None,
        }
    }

    /// Whether it may change a table's definition or its rows.
    pub fn reaches(&self, name: &TableName) -> bool {
        matches!(self, Self::Truncate(emptied) if emptied == name)
            || self.tables().contains(&name)
            || self.emptied_database() == Some(&name.db)
    }

    /// The database whose tables it removes.
    pub fn emptied_database(&self) -> Option<&str> {
        if let Self::DropDatabase(name) | Self::CreateDatabase { name, or_replace: true, .. } = self {
            Some(name)
        } else {
            None
        }
    }
}

impl Statement {
    /// Those of a CREATE TABLE.
    pub fn foreign_keys(&self) -> Vec<ForeignKey> {
        let Self::Ddl(Ddl::CreateTable { name, body: TableBody::Clauses(clauses), .. }) = self else {
            return Vec::new();
        };
        foreign_keys_after(name, Vec::new(), clauses)
    }
}

/// The foreign keys that a table with these has after the clauses.
pub(crate) fn foreign_keys_after(
    table: &TableName,
    mut keys: Vec<ForeignKey>,
    clauses: &[Clause],
) -> Vec<ForeignKey> {
    let stem = format!("{}_ibfk_", table.table);
    let mut number =
        keys.iter().filter_map(|key| key.name.strip_prefix(&stem)?.parse::<u32>().ok()).max().unwrap_or(0);
    for clause in clauses {
        if let Clause::DropForeignKey(name) | Clause::DropConstraint(name) = clause {
            keys.retain(|key| key.name.to_lowercase() != name.to_lowercase());
        }
    }
    for clause in clauses {
        let Clause::AddForeignKey(key) = clause else { continue };
        let mut key = key.clone();
        if key.name.is_empty() {
            number = number.saturating_add(1);
            key.name = format!("{stem}{number}");
        }
        if key.parent.db.is_empty() {
            key.parent.db.clone_from(&table.db);
        }
        keys.push(key);
    }
    keys.sort_by(|a, b| a.name.cmp(&b.name));
    keys
}

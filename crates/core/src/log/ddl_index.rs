//! The DDL in a stretch of the binlog. It says how far back the server's present definitions hold.

use std::collections::{BTreeMap, HashMap, HashSet};

use tailrace_binlog::DumpFrom;
use tailrace_binlog::ddl::{Clause, Ddl, Statement};
use tailrace_model::{Position, Result, TableName};

use super::scan::Scan;
use crate::source::Source;

/// Where DDL last names each table and database.
#[derive(Default)]
pub struct DdlIndex {
    /// The server whose positions these are, and where the first scan began.
    origin: Option<(String, Position)>,
    scanned_to: Option<Position>,
    pub tables: BTreeMap<TableName, Position>,
    pub databases: BTreeMap<String, Position>,
    /// The tables whose first DDL creates them.
    pub created: HashSet<TableName>,
    /// Databases that lost all their tables.
    emptied: HashMap<String, Position>,
    /// Tables that were created, dropped, renamed or converted, and the columns that any other ALTER names.
    replaced: HashMap<TableName, Position>,
    columns: HashMap<(TableName, String), Position>,
    /// Databases that lost a trigger.
    dropped_triggers: HashMap<String, Position>,
    /// The stored functions that were created or dropped.
    pub functions: HashSet<String>,
    pub transactions: u64,
}

impl DdlIndex {
    /// Covers the binlog from `from` to its end, and scans only what it has not seen.
    pub fn extend(&mut self, source: &mut dyn Source, from: DumpFrom<'_>) -> Result<()> {
        let head = source.head()?;
        if let DumpFrom::Position(from) = from {
            let reaches =
                |(server, start): &(String, Position)| *server == source.context().server.id && start <= from;
            let is_within = self.scanned_to.as_ref().is_some_and(|end| from <= end && *end <= head);
            if !(is_within && self.origin.as_ref().is_some_and(reaches)) {
                *self = Self {
                    origin: Some((source.context().server.id.clone(), from.clone())),
                    ..Self::default()
                };
            }
        }
        let scanned_to = self.scanned_to.take();
        let from = scanned_to.as_ref().map_or(from, DumpFrom::Position);
        let mut scan = Scan::open(source, from, &head, false)?;
        while let Some(transaction) = scan.next_transaction(source)? {
            self.transactions += 1;
            for logged in &transaction.statements {
                if let Statement::Ddl(ddl) = &logged.statement {
                    self.note(ddl, &transaction.end_position());
                }
            }
        }
        self.scanned_to = Some(head);
        Ok(())
    }

    fn note(&mut self, ddl: &Ddl, at: &Position) {
        if let Ddl::CreateTable { name, .. } = ddl
            && self.last(name).is_none()
        {
            self.created.insert(name.clone());
        }
        self.tables.extend(ddl.tables().into_iter().map(|name| (name.clone(), at.clone())));
        self.databases.extend(ddl.database().map(|name| (name.to_owned(), at.clone())));
        self.emptied.extend(ddl.emptied_database().map(|name| (name.to_owned(), at.clone())));
        let replaces = |clause: &Clause| {
            matches!(clause, Clause::RenameTo(_) | Clause::ConvertCharset(_) | Clause::Unreadable(_))
        };
        match ddl {
            Ddl::AlterTable { name, clauses } if !clauses.iter().any(replaces) => {
                for column in clauses.iter().flat_map(Clause::redefined_columns) {
                    self.columns.insert((name.clone(), column.to_lowercase()), at.clone());
                }
            }
            Ddl::DropTrigger(db) => drop(self.dropped_triggers.insert(db.clone(), at.clone())),
            Ddl::Function(name) => drop(self.functions.insert(name.clone())),
            _ => self.replaced.extend(ddl.tables().into_iter().map(|name| (name.clone(), at.clone()))),
        }
    }

    pub fn has_ddl(&self) -> bool {
        !self.tables.is_empty() || !self.databases.is_empty()
    }

    /// Whether the name may have passed to another table, or to none, after `at`.
    pub fn is_replaced_after(&self, name: &TableName, at: &Position) -> bool {
        self.replaced.get(name).max(self.emptied.get(&name.db)) > Some(at)
    }

    /// Whether the server's column of this name may not be defined as it was at `at`.
    pub fn is_redefined_after(&self, name: &TableName, column: &str, at: &Position) -> bool {
        self.is_replaced_after(name, at)
            || self.columns.get(&(name.clone(), column.to_lowercase())) > Some(at)
    }

    /// Whether the table may have lost a trigger after `at`.
    pub fn may_lose_trigger_after(&self, name: &TableName, at: &Position) -> bool {
        self.is_replaced_after(name, at) || self.dropped_triggers.get(&name.db) > Some(at)
    }

    /// The end of the last statement that may have changed the table.
    pub fn last(&self, name: &TableName) -> Option<&Position> {
        self.tables.get(name).max(self.emptied.get(&name.db))
    }
}

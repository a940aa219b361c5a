//! Reads a stretch of the binlog beside the stream, to learn what lies ahead or behind.

use std::collections::{HashMap, HashSet};

use tailrace_binlog::ddl::{Clause, Ddl, Statement};
use tailrace_model::{Position, Result, TableName};
use tailrace_mysql::{Dump, DumpFrom};

use crate::source::Source;
use crate::transaction::{Assembler, Step};

/// Hands over each step that ends by `until`, for as long as `take` returns true.
pub(crate) fn scan(
    source: &mut Source,
    range: (DumpFrom<'_>, &Position),
    keeps_rows: bool,
    take: impl FnMut(Step) -> Result<bool>,
) -> Result<()> {
    scan_with(source, range, &mut Assembler::new(keeps_rows), take)
}

pub(crate) fn scan_with(
    source: &mut Source,
    (from, until): (DumpFrom<'_>, &Position),
    assembler: &mut Assembler,
    mut take: impl FnMut(Step) -> Result<bool>,
) -> Result<()> {
    if matches!(from, DumpFrom::Position(from) if from >= until) {
        return Ok(());
    }
    let mut dump = Dump::open(&source.server, from, &source.folder)?;
    loop {
        source.stop.check(std::time::Duration::ZERO)?;
        let batch = dump.next_batch()?;
        source.pulse.beat();
        for frame in &batch.frames {
            if (Position { file: batch.end.file.clone(), offset: frame.end }) > *until {
                return Ok(());
            }
            if let Some(step) = assembler.push(&batch, frame, source)?
                && !take(step)?
            {
                return Ok(());
            }
        }
        if batch.end >= *until {
            return Ok(());
        }
    }
}

/// Where DDL last names each table and database.
#[derive(Default)]
pub(crate) struct DdlIndex {
    /// The server whose positions these are, and where the first scan began.
    origin: Option<(String, Position)>,
    scanned_to: Option<Position>,
    pub tables: HashMap<TableName, Position>,
    pub databases: HashMap<String, Position>,
    /// Databases that lost all their tables.
    pub emptied: HashMap<String, Position>,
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
    pub fn extend(&mut self, source: &mut Source, from: DumpFrom<'_>) -> Result<()> {
        let head = source.head()?;
        if let DumpFrom::Position(from) = from {
            let reaches = |(server, start): &(String, Position)| *server == source.server.id && start <= from;
            let is_within = self.scanned_to.as_ref().is_some_and(|end| from <= end && *end <= head);
            if !(is_within && self.origin.as_ref().is_some_and(reaches)) {
                *self = Self { origin: Some((source.server.id.clone(), from.clone())), ..Self::default() };
            }
        }
        let scanned_to = self.scanned_to.take();
        let from = scanned_to.as_ref().map_or(from, DumpFrom::Position);
        scan(source, (from, &head), false, |step| {
            let Step::Transaction(transaction) = step else { return Ok(true) };
            self.transactions += 1;
            for logged in &transaction.statements {
                let Statement::Ddl(ddl) = &logged.statement else { continue };
                self.note(ddl, &transaction.end_position());
            }
            Ok(true)
        })?;
        self.scanned_to = Some(head);
        Ok(())
    }

    fn note(&mut self, ddl: &Ddl, at: &Position) {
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

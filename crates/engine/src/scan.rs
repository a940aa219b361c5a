//! Reads a stretch of the binlog beside the stream, to learn what lies ahead or behind.

use std::collections::HashMap;

use tailrace_binlog::ddl::{Statement, Xid};
use tailrace_model::{Position, Result, TableName};
use tailrace_mysql::{Dump, DumpFrom};

use crate::source::Source;
use crate::transaction::{Assembler, Ending, Step, Transaction};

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
                let at = || transaction.end_position();
                self.tables.extend(ddl.tables().into_iter().map(|name| (name.clone(), at())));
                self.databases.extend(ddl.database().map(|name| (name.to_owned(), at())));
                self.emptied.extend(ddl.emptied_database().map(|name| (name.to_owned(), at())));
            }
            Ok(true)
        })?;
        self.scanned_to = Some(head);
        Ok(())
    }

    /// The end of the last statement that may have changed the table.
    pub fn last(&self, name: &TableName) -> Option<&Position> {
        self.tables.get(name).max(self.emptied.get(&name.db))
    }
}

/// Finds the prepare of an XA transaction that commits at `commit`. Others that are still open in the
/// same file go into `prepared`, since their commits are near.
pub(crate) fn find_prepare(
    source: &mut Source,
    xid: &Xid,
    commit: &Position,
    prepared: &mut HashMap<Xid, Transaction>,
) -> Result<Option<Transaction>> {
    let files = source.server.files(&mut source.connection)?;
    for end in files.iter().rev().filter(|end| Position::start_of(&end.file) <= *commit) {
        let mut open = HashMap::new();
        let start = Position::start_of(&end.file);
        scan(source, (DumpFrom::Position(&start), end.min(commit)), true, |step| {
            if let Step::Transaction(transaction) = step {
                match transaction.ending.clone() {
                    Ending::Prepare(xid) => hold(&mut open, xid, transaction)?,
                    Ending::XaCommit(xid) | Ending::XaRollback(xid) => drop(open.remove(&xid)),
                    Ending::Commit | Ending::Rollback => {}
                }
            }
            Ok(true)
        })?;
        let found = open.remove(xid);
        if end.file == commit.file {
            prepared.extend(open);
        }
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

/// Keeps a prepared transaction, on disk unless it is small.
pub(crate) fn hold(
    prepared: &mut HashMap<Xid, Transaction>,
    xid: Xid,
    mut transaction: Transaction,
) -> Result<()> {
    transaction.events.spill_above(32 << 10)?;
    prepared.insert(xid, transaction);
    Ok(())
}

//! The questions that the core asks of MySQL. Each blocks until it is answered.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tailrace_binlog::catalog::{Catalog, Scope};
use tailrace_binlog::{Charsets, DumpFrom, EventBatch};
use tailrace_model::sql::Condition;
use tailrace_model::{
    Collation, Column, Error, GtidSet, Key, Position, Result, RowBuf, Table, TableLock, TableName, Triggers,
    Visibility, Zone,
};
use tailrace_state::Head;

use crate::context::{Context, lock};

/// A table, and the order in which its keys are read.
#[derive(Clone, Debug)]
pub struct TableRead {
    pub table: Arc<Table>,
    /// Which parts of the key are read from the highest value down. Empty if none is.
    pub descending: Vec<bool>,
    /// Only the rows that meet it are read.
    pub condition: Option<Condition>,
}

impl TableRead {
    /// Of all its rows.
    pub fn new(table: Arc<Table>, descending: Vec<bool>) -> Self {
        Self { table, descending, condition: None }
    }
}

/// At most `limit` rows, in key order.
#[derive(Clone, Copy, Debug)]
pub struct KeyRange<'a> {
    pub after: Option<&'a Key>,
    pub through: Option<&'a Key>,
    pub limit: u64,
}

#[derive(Debug, Default)]
pub struct Page {
    pub rows: RowBuf,
    /// The column of each value that had a character with no Unicode form.
    pub lossy: Vec<usize>,
}

/// The result of one SELECT.
pub trait Cursor {
    /// Appends rows until the page has `max_rows` more, or `max_bytes` in all. Returns true if the result has ended.
    fn fill(&mut self, page: &mut Page, max_rows: u64, max_bytes: usize) -> Result<bool>;
}

/// Each call waits for the binlog's next events. It takes the last batch back, for its memory.
pub type Dump = Box<dyn FnMut(Option<EventBatch>) -> Result<EventBatch>>;

/// One connection to one server.
pub trait Source: Charsets {
    fn context(&self) -> &Arc<Context>;

    fn new_connection(&self) -> Result<Box<dyn Source>>;

    /// The replica from which chunks are read, if the config names one. It answers questions about tables, and about
    /// which of this server's transactions it has applied.
    fn replica(&mut self) -> Result<Option<&mut dyn Source>>;

    /// Fails as soon as the work is to stop.
    fn sleep(&mut self, time: Duration) -> Result<()>;

    /// The server's settings and grants that keep the pipeline from working.
    fn unmet_requirements(&mut self) -> Result<Vec<Error>>;

    /// The server's clock, in microseconds since 1970.
    fn server_time(&mut self) -> Result<i64>;

    fn server_zone(&mut self) -> Result<Zone>;

    fn dump(&mut self, from: DumpFrom<'_>) -> Result<Dump>;

    /// Where the server says that its binlog ends.
    fn binlog_end(&mut self) -> Result<Position>;

    /// The end of the binlog. No read has seen anything past it. It fails if the binlog has been reset under a stream:
    /// a stream that lags would seem to be past that end, and so past what a read has seen.
    fn head(&mut self) -> Result<Position> {
        let reached = lock(&self.context().reached).clone();
        let head = self.binlog_end()?;
        match reached {
            Some(reached) if head < reached => return Err(self.context().server.reset()),
            Some(_) => self.context().note_reached(&head),
            None => {}
        }
        Ok(head)
    }

    /// The end of each binlog file, oldest first.
    fn files(&mut self) -> Result<Vec<Position>>;

    fn executed(&mut self) -> Result<GtidSet>;

    /// The transactions that are in no binlog file any more. MariaDB doesn't say.
    fn purged(&mut self) -> Result<GtidSet>;

    /// MariaDB's GTIDs at a position.
    fn gtids_at(&mut self, position: &Position) -> Result<GtidSet>;

    /// Whether some transaction has a GTID and has not finished committing.
    fn is_committing(&mut self) -> Result<bool>;

    /// Whether reads see every transaction before `point`. `passed` transactions are known to follow it.
    fn is_visible(&mut self, point: &Visibility, passed: u64) -> Result<bool>;

    /// The databases that the account can see.
    fn databases(&mut self) -> Result<Vec<String>>;

    fn catalog(&mut self, scope: Scope<'_>) -> Result<Catalog>;

    /// The tables and views of these databases, with no indexes.
    fn columns(&mut self, databases: &[String]) -> Result<Catalog>;

    /// It waits for DDL on the table that is under way.
    fn show_create(&mut self, name: &TableName) -> Result<Option<String>>;

    /// Whether the account may read every table that this database has or will have.
    fn may_read_all(&mut self, db: &str) -> Result<bool>;

    /// The error for a table that the account may not read whole, if it may not.
    fn denial(&mut self, name: &TableName) -> Result<Option<Error>>;

    /// The true text of an ENUM's or SET's label, if the server can show it.
    fn stored_label(&mut self, name: &TableName, column: &Column, label: usize) -> Result<Option<String>>;

    /// The names of the stored functions, in lower case.
    fn stored_functions(&mut self) -> Result<BTreeSet<String>>;

    /// `time`, in microseconds since 1970, is when a statement wrote to the table.
    fn triggers(&mut self, name: &TableName, time: i64) -> Result<Triggers>;

    /// See [`TableRead::descending`].
    fn key_directions(&mut self, table: &Table) -> Result<Vec<bool>>;

    /// How each of `keys` compares with `bound`, in the order in which the table is read.
    fn compare_keys(&mut self, read: &TableRead, keys: &[&Key], bound: &Key) -> Result<Vec<Ordering>>;

    /// Each character's weight under a collation. Characters of equal weight are equal.
    fn weights(&mut self, collation: &Collation, characters: &[char]) -> Result<Vec<Vec<u8>>>;

    fn compare_text(&mut self, collation: &Collation, texts: [&str; 2]) -> Result<Ordering>;

    fn estimate_rows(&mut self, name: &TableName) -> Result<u64>;

    /// The key of the `rows`th row after `after`, or `None` if no row follows that one.
    fn boundary(&mut self, read: &TableRead, after: Option<&Key>, rows: u64) -> Result<Option<Key>>;

    /// Reads a range, or with `None` the whole table, in one statement. `take` need not read to the end.
    fn select(
        &mut self,
        read: &TableRead,
        range: Option<KeyRange<'_>>,
        take: &mut dyn FnMut(&mut dyn Cursor) -> Result<()>,
    ) -> Result<()>;

    /// Keeps the table's writers out until this connection is dropped, or for a few seconds.
    fn lock_table(&mut self, name: &TableName) -> Result<TableLock>;
}

impl dyn Source + '_ {
    pub fn check_stop(&mut self) -> Result<()> {
        self.sleep(Duration::ZERO)
    }

    pub fn check_access(&mut self, name: &TableName) -> Result<()> {
        self.denial(name)?.map_or(Ok(()), Err)
    }

    pub fn captured_databases(&mut self) -> Result<Vec<String>> {
        let mut databases = self.databases()?;
        databases.retain(|db| self.context().filter.captures_database(db));
        Ok(databases)
    }

    /// Those of these databases in which the account can see only the tables that it has been granted.
    pub fn partly_visible(&mut self, databases: &[String]) -> Result<Vec<String>> {
        let mut partly = Vec::new();
        for db in databases {
            if !self.may_read_all(db)? {
                partly.push(db.clone());
            }
        }
        Ok(partly)
    }

    /// The zone in which DATETIME values were written: the config's, or the checkpoint's, or the server's.
    pub fn zone(&mut self, head: &Head) -> Result<Zone> {
        let settings = &self.context().settings;
        match settings.zone.or_else(|| head.zone.as_ref()?.parse().ok()) {
            Some(zone) => Ok(zone),
            None if settings.format.needs_zone() => self.server_zone(),
            None => Ok(Zone::UTC),
        }
    }

    /// When a binlog file was made, in seconds since 1970.
    pub fn file_created(&mut self, file: &str) -> Result<u32> {
        let mut next_batch = self.dump(DumpFrom::Position(&Position::start_of(file)))?;
        Ok(next_batch(None)?.file_created)
    }
}

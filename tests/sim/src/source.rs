//! Answers the core's questions from the model. The world moves before and after each answer.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use tailrace_binlog::catalog::{Catalog, Scope};
use tailrace_binlog::{Charset, Charsets, DumpFrom};
use tailrace_core::{Context, Cursor, Dump, KeyRange, Page, Source, TableRead};
use tailrace_model::{
    Code, Collation, Column, Error, GtidSet, Key, Position, Result, Table, TableLock, TableName, Triggers,
    Value, Visibility, Zone,
};

use crate::data::{Id, Row, place_of};
use crate::mysql::{Mysql, Server};
use crate::ports::{Shared, WriterSide};
use crate::world::World;

pub struct Connection {
    pub context: Arc<Context>,
    pub world: Shared<World>,
    /// The writer, which goes on while the core waits for an answer.
    pub writer: Weak<RefCell<WriterSide>>,
    /// The server's index.
    pub server: usize,
    pub holds_lock: bool,
}

fn lost() -> Error {
    Error::new(Code::MysqlConnection, "no connection to MySQL")
}

impl Connection {
    pub fn sibling(&self) -> Self {
        let Self { context, world, writer, server, .. } = self;
        Self {
            context: context.clone(),
            world: world.clone(),
            writer: writer.clone(),
            server: *server,
            holds_lock: false,
        }
    }

    fn wait(&self) -> Result<()> {
        if let Some(writer) = self.writer.upgrade()
            && self.world.borrow_mut().rng.bool()
        {
            // The core hears of a failure when it next hands over a batch.
            _ = writer.borrow_mut().step();
        }
        let world = &mut *self.world.borrow_mut();
        world.tick()?;
        if world.mysql.servers[self.server].is_down || world.strikes("a connection to MySQL is lost", 1) {
            Err(lost())
        } else {
            Ok(())
        }
    }

    pub fn ask<T>(&self, answer: impl FnOnce(&Mysql, &Server) -> T) -> Result<T> {
        self.wait()?;
        let mut world = self.world.borrow_mut();
        let answer = answer(&world.mysql, &world.mysql.servers[self.server]);
        world.tick().map(|()| answer)
    }

    /// The rows that a statement sees. It fails as MySQL does if the table lacks a column.
    fn rows(&self, read: &TableRead, after: Option<&Key>) -> Result<Vec<Row>> {
        let state = self.ask(|mysql, server| mysql.state(server.visible).clone())?;
        if state
            .catalog
            .table(&read.table.name)
            .is_none_or(|table| table.columns.len() < read.table.columns.len())
        {
            return Err(Error::new(Code::MysqlQuery, "unknown table or column"));
        }

        Ok(state
            .rows(&read.table.name)
            .iter()
            .filter(|row| after.is_none_or(|key| row.compare(key).is_gt()))
            .cloned()
            .collect())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.holds_lock {
            self.world.borrow_mut().mysql.locked = None;
        }
    }
}

impl Charsets for Connection {
    fn charset(&mut self, name: &str) -> Result<Charset> {
        ().charset(name)
    }
}

struct Rows<'a> {
    connection: &'a Connection,
    rows: std::vec::IntoIter<Row>,
    columns: usize,
}

impl Cursor for Rows<'_> {
    fn fill(&mut self, page: &mut Page, max_rows: u64, max_bytes: usize) -> Result<bool> {
        self.connection.wait()?;
        for _ in 0..max_rows {
            let Some(Row { id, v, note }) = self.rows.next() else { return Ok(true) };
            let id = match &id {
                Id::Number(number) => Value::Int((*number).into()),
                Id::Text(text) => Value::text(text),
            };
            let values =
                [id, v.map_or(Value::Null, |v| Value::Int(v.into())), Value::text(&note), Value::Null];
            values[..self.columns].iter().for_each(|value| page.rows.push(*value));
            if page.rows.size() >= max_bytes {
                break;
            }
        }
        Ok(false)
    }
}

impl Source for Connection {
    fn context(&self) -> &Arc<Context> {
        &self.context
    }

    fn new_connection(&self) -> Result<Box<dyn Source>> {
        self.wait()?;
        Ok(Box::new(self.sibling()))
    }

    fn replica(&mut self) -> Result<Option<&mut dyn Source>> {
        Ok(None)
    }

    fn sleep(&mut self, time: Duration) -> Result<()> {
        if time.is_zero() {
            return Ok(());
        }
        self.world.borrow_mut().pass(time);
        self.wait()
    }

    fn unmet_requirements(&mut self) -> Result<Vec<Error>> {
        self.ask(|_, _| Vec::new())
    }

    fn server_time(&mut self) -> Result<i64> {
        Ok(self.context.unix_micros())
    }

    fn server_zone(&mut self) -> Result<Zone> {
        Ok(Zone::UTC)
    }

    fn dump(&mut self, from: DumpFrom<'_>) -> Result<Dump> {
        let mut cursor = self.ask(|_, server| server.open_dump(from))??;
        let connection = self.sibling();
        Ok(Box::new(move |_| {
            let count = connection.world.borrow_mut().rng.usize(1..40);
            connection.ask(|_, server| server.next_batch(&mut cursor, count))?
        }))
    }

    fn binlog_end(&mut self) -> Result<Position> {
        self.ask(|_, server| server.head())
    }

    fn files(&mut self) -> Result<Vec<Position>> {
        self.ask(|_, server| server.files())
    }

    fn executed(&mut self) -> Result<GtidSet> {
        self.ask(|mysql, server| mysql.gtids(server.visible))
    }

    fn purged(&mut self) -> Result<GtidSet> {
        self.ask(|mysql, server| mysql.gtids(server.purged_transactions()))
    }

    fn gtids_at(&mut self, position: &Position) -> Result<GtidSet> {
        self.ask(|mysql, server| mysql.gtids(server.transactions_before(position)))
    }

    fn is_committing(&mut self) -> Result<bool> {
        self.ask(|_, server| server.visible < server.logged)
    }

    fn is_visible(&mut self, point: &Visibility, _: u64) -> Result<bool> {
        self.ask(|mysql, server| match mysql.has_gtids {
            true => point.gtids.minus(&mysql.gtids(server.visible)).is_empty(),
            false => server.transactions_before(&point.position) <= server.visible,
        })
    }

    fn databases(&mut self) -> Result<Vec<String>> {
        self.ask(|_, _| vec!["d".to_owned()])
    }

    fn catalog(&mut self, scope: Scope<'_>) -> Result<Catalog> {
        let mut catalog =
            Rc::unwrap_or_clone(self.ask(|mysql, server| mysql.state(server.visible).catalog.clone())?);
        if let Scope::Table(name) = scope {
            catalog.tables.retain(|other, _| other == name);
        }
        Ok(catalog)
    }

    fn columns(&mut self, databases: &[String]) -> Result<Catalog> {
        self.catalog(Scope::Databases(databases))
    }

    fn show_create(&mut self, _: &TableName) -> Result<Option<String>> {
        self.ask(|_, _| None)
    }

    fn may_read_all(&mut self, _: &str) -> Result<bool> {
        Ok(true)
    }

    fn denial(&mut self, _: &TableName) -> Result<Option<Error>> {
        Ok(None)
    }

    fn stored_label(&mut self, _: &TableName, _: &Column, _: usize) -> Result<Option<String>> {
        unreachable!("no table has labels")
    }

    fn stored_functions(&mut self) -> Result<BTreeSet<String>> {
        unreachable!("no write is logged as a statement")
    }

    fn triggers(&mut self, _: &TableName, _: i64) -> Result<Triggers> {
        unreachable!("no write is logged as a statement")
    }

    fn key_directions(&mut self, _: &Table) -> Result<Vec<bool>> {
        Ok(Vec::new())
    }

    fn compare_keys(&mut self, _: &TableRead, keys: &[&Key], bound: &Key) -> Result<Vec<Ordering>> {
        self.ask(|_, _| keys.iter().map(|key| place_of(key).cmp(&place_of(bound))).collect())
    }

    fn weights(&mut self, _: &Collation, _: &[char]) -> Result<Vec<Vec<u8>>> {
        unreachable!("every foreign key is a number")
    }

    fn compare_text(&mut self, _: &Collation, _: [&str; 2]) -> Result<Ordering> {
        unreachable!("every filter is on numbers")
    }

    fn estimate_rows(&mut self, _: &TableName) -> Result<u64> {
        Ok(10)
    }

    fn boundary(&mut self, read: &TableRead, after: Option<&Key>, rows: u64) -> Result<Option<Key>> {
        let rest = self.rows(read, after)?;
        Ok((rest.len() as u64 > rows).then(|| rest[rows as usize - 1].key(read.table.key().len())))
    }

    fn select(
        &mut self,
        read: &TableRead,
        range: Option<KeyRange<'_>>,
        take: &mut dyn FnMut(&mut dyn Cursor) -> Result<()>,
    ) -> Result<()> {
        if self.world.borrow_mut().strikes("a table is locked", 4) {
            return Err(Error::new(Code::MysqlLock, "a lock wait has timed out"));
        }
        let mut rows = self.rows(read, range.and_then(|range| range.after))?;
        if let Some(KeyRange { through, limit, .. }) = range {
            rows.retain(|row| through.is_none_or(|key| row.compare(key).is_le()));
            rows.truncate(limit as usize);
        }
        take(&mut Rows { connection: self, rows: rows.into_iter(), columns: read.table.columns.len() })
    }

    fn lock_table(&mut self, name: &TableName) -> Result<TableLock> {
        self.wait()?;
        let world = &mut *self.world.borrow_mut();
        if world.workload.holds(name) {
            return Ok(TableLock::Busy);
        }
        // The lock waits for the table's writers to commit.
        world.mysql.settle();
        world.mysql.locked = Some(name.clone());
        self.holds_lock = true;
        Ok(TableLock::Held)
    }
}

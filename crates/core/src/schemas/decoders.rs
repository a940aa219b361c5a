//! A decoder for each table map, made when a row first needs it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use tailrace_binlog::event::{Layout, TableMap};
use tailrace_binlog::row::RowDecoder;
use tailrace_model::{Position, Result, Table, TableName};

use super::definitions::{Schemas, unknown};
use crate::context::Context;
use crate::log::table_name;
use crate::source::Source;

pub(crate) type Decoder<T> = Rc<(Arc<RowDecoder>, T)>;

/// A table as one table map describes it. `T` is what its user keeps with the decoder.
pub(crate) struct TableMapEntry<T> {
    pub name: Rc<TableName>,
    columns: Vec<u8>,
    pub decoder: RefCell<Option<Decoder<T>>>,
    /// The decoder of a table that is not published, and whose rows foreign keys need.
    pub bare_decoder: RefCell<Option<Rc<RowDecoder>>>,
    was_reloaded: Cell<bool>,
}

impl<T> TableMapEntry<T> {
    /// `None` for a sequence. `at` is the end of the transaction.
    pub fn new_decoder(
        &self,
        schemas: &mut Schemas<'_>,
        at: &Position,
        source: &mut dyn Source,
    ) -> Result<Option<RowDecoder>> {
        let context = source.context().clone();
        let layout = Layout::parse(&self.columns, context.server.dialect.mariadb)?;
        let table = schemas.for_rows(&self.name, &layout, at, source)?;
        table.map(|table| context.row_decoder(table, &layout, source)).transpose()
    }

    /// Call it if a row uses a label that `table` lacks, which no table map shows.
    pub fn reload_definition(
        &self,
        table: &Table,
        column: usize,
        schemas: &mut Schemas<'_>,
        at: &Position,
        source: &mut dyn Source,
    ) -> Result<()> {
        let reason =
            format!("a row uses a label that the column `{}` does not have", table.columns[column].name);
        if self.was_reloaded.replace(true) {
            return Err(unknown(&table.name, reason));
        }
        let layout = Layout::parse(&self.columns, source.context().server.dialect.mariadb)?;
        schemas.reload(&table.name, &layout, &reason, at, source).map(drop)
    }
}

pub(crate) struct Decoders<T> {
    by_names: HashMap<Vec<u8>, Rc<TableMapEntry<T>>>,
    /// Each table's keys in `by_names`. There can be several where case does not count.
    spellings: HashMap<TableName, Vec<Vec<u8>>>,
}

impl<T> Decoders<T> {
    pub fn new() -> Self {
        Self { by_names: HashMap::default(), spellings: HashMap::default() }
    }

    pub fn entry(&mut self, map: &TableMap<'_>, context: &Context) -> Rc<TableMapEntry<T>> {
        if let Some(known) = self.by_names.get(map.names).filter(|known| known.columns == map.columns) {
            return known.clone();
        }
        let entry = Rc::new(TableMapEntry {
            name: Rc::new(table_name(map, context)),
            columns: map.columns.to_vec(),
            decoder: RefCell::default(),
            bare_decoder: RefCell::default(),
            was_reloaded: Cell::new(false),
        });
        if self.by_names.insert(map.names.to_vec(), entry.clone()).is_none() {
            self.spellings.entry(TableName::clone(&entry.name)).or_default().push(map.names.to_vec());
        }
        entry
    }

    pub fn forget(&mut self, name: &TableName) {
        for names in self.spellings.remove(name).unwrap_or_default() {
            self.by_names.remove(&names);
        }
    }
}

//! Holds each table map against the tracked definition, and recovers a definition where that is safe.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use tailrace_binlog::event::{Layout, TableMap};
use tailrace_binlog::row::{RowDecoder, mismatch, table_from_metadata, with_logged_labels};
use tailrace_model::{Code, Definition, Error, Position, Result, Table, TableName, Warning, WarningKind};
use tailrace_mysql::{DumpFrom, Scope};
use tailrace_state::Snapshot;

use super::Stream;
use crate::publish::Outlet;
use crate::source::Source;
use crate::transaction::{Transaction, table_name};

pub(super) struct Decoder {
    pub rows: RowDecoder,
    pub outlet: Rc<Outlet>,
}

/// A table as one table map describes it. Its decoder is made when a row first needs it.
pub(super) struct Mapped {
    pub name: Rc<TableName>,
    columns: Vec<u8>,
    decoder: RefCell<Option<Rc<Decoder>>>,
    was_distrusted: Cell<bool>,
}

impl Mapped {
    pub fn forget(&self) {
        self.decoder.take();
    }

    pub fn is_decoded(&self) -> bool {
        self.decoder.borrow().is_some()
    }
}

#[derive(Default)]
pub(super) struct Decoders {
    by_names: HashMap<Vec<u8>, Rc<Mapped>>,
    /// Each table's keys in `by_names`. There can be several where case does not count.
    spellings: HashMap<TableName, Vec<Vec<u8>>>,
}

impl Decoders {
    pub fn mapped(&mut self, map: &TableMap<'_>, source: &Source) -> Rc<Mapped> {
        if let Some(known) = self.by_names.get(map.names).filter(|known| known.columns == map.columns) {
            return known.clone();
        }
        let mapped = Rc::new(Mapped {
            name: Rc::new(table_name(map, source)),
            columns: map.columns.to_vec(),
            decoder: RefCell::default(),
            was_distrusted: Cell::new(false),
        });
        if self.by_names.insert(map.names.to_vec(), mapped.clone()).is_none() {
            self.spellings.entry(TableName::clone(&mapped.name)).or_default().push(map.names.to_vec());
        }
        mapped
    }

    pub fn forget(&mut self, name: &TableName) {
        for names in self.spellings.remove(name).unwrap_or_default() {
            self.by_names.remove(&names);
        }
    }
}

fn unknown(name: &TableName, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::SchemaUnknown, format!("the columns of `{name}` at this point are not known")).cause(cause).fix(
        "leave the table out with `source.exclude_tables` until the stream is past this point, then put it back; \
         binlog_row_metadata=FULL prevents this",
    )
}

impl Stream<'_> {
    /// `None` for a sequence.
    pub(super) fn decoder(
        &mut self,
        mapped: &Mapped,
        transaction: &Transaction,
    ) -> Result<Option<Rc<Decoder>>> {
        if let Some(decoder) = &*mapped.decoder.borrow() {
            return Ok(Some(decoder.clone()));
        }
        let (server, name) = (self.source.server.clone(), &*mapped.name);
        let layout = Layout::parse(&mapped.columns, server.dialect.mariadb)?;
        let tracked = match self.checkpoint.catalog.tables.get(name) {
            Some(Definition::Sequence) => return Ok(None),
            Some(Definition::Known(table)) => {
                let is_logged =
                    |at: usize| layout.columns.get(at).is_some_and(|column| column.collation.is_some());
                let table = self.settle_collations(table.clone(), &transaction.end_position(), is_logged)?;
                let cause = "the binlog does not give the character set of its column";
                let table = table.map_err(|column| {
                    unknown(name, format_args!("{cause} `{column}`, and later DDL has changed that column"))
                })?;
                mismatch(&table, &layout, &server.dialect).map_or(Ok(table), Err)
            }
            Some(Definition::Unknown(reason)) => Err(reason.clone()),
            None => Err("neither the binlog nor the server has shown its definition".to_owned()),
        };
        let mut table = tracked.or_else(|reason| self.recovered(name, &layout, &reason, transaction))?;
        if let Some(exact) =
            with_logged_labels(&table, &layout, &server.dialect, &mut self.source.charsets())?
        {
            table = self.define(exact);
        }
        let rows = RowDecoder::new(table.clone(), &layout, &server.dialect, &mut self.source.charsets())?;
        let decoder = Rc::new(Decoder { rows, outlet: self.outlet(&table)? });
        mapped.decoder.replace(Some(decoder.clone()));
        Ok(Some(decoder))
    }

    /// Takes from the server the collations that the log has left to be assumed. Gives the name of a column for which
    /// that is too late, unless the table map has its character set.
    pub(crate) fn settle_collations(
        &mut self,
        table: Arc<Table>,
        at: &Position,
        is_logged: impl Fn(usize) -> bool,
    ) -> Result<Result<Arc<Table>, String>> {
        if !table.columns.iter().any(|column| column.collation_is_assumed) {
            return Ok(Ok(table));
        }
        let (now, mut settled) = (self.server_definition(&table.name, at)?, Table::clone(&table));
        for (index, column) in
            settled.columns.iter_mut().enumerate().filter(|(_, column)| column.collation_is_assumed)
        {
            let now = now
                .as_ref()
                .filter(|_| !self.carried.ahead.is_redefined_after(&table.name, &column.name, at));
            match now.and_then(|now| Some(&now.columns[now.column_index(&column.name)?])) {
                Some(actual) => (column.ty, column.collation) = (actual.ty.clone(), actual.collation.clone()),
                None if is_logged(index) => continue,
                None => return Ok(Err(column.name.clone())),
            }
            column.collation_is_assumed = false;
        }
        Ok(Ok(self.define(settled)))
    }

    /// Gives a snapshot to a table whose first sign is a change: the account could not see it, or the binlog does not
    /// have its creation.
    pub(super) fn discover(&mut self, name: &TableName, at: &Position) -> Result<()> {
        if self.checkpoint.catalog.tables.contains_key(name) || self.is_aside(name) {
            return Ok(());
        }
        self.source.check_access(name)?;
        if self.server_definition(name, at)?.is_some() && !self.carried.ahead.is_replaced_after(name, at) {
            self.read_unseen(name);
        }
        Ok(())
    }

    pub(super) fn read_unseen(&mut self, name: &TableName) {
        if self.settings.snapshot.new_tables {
            tracing::info!("`{name}` has come into view; reading its rows");
            self.expect_table(name);
            let repeat = self.checkpoint.occupy(name);
            self.set_snapshot(name, Some(Snapshot { repeat, ..Snapshot::default() }));
        }
    }

    fn recovered(
        &mut self,
        name: &TableName,
        layout: &Layout<'_>,
        reason: &str,
        at: &Transaction,
    ) -> Result<Arc<Table>> {
        // The server hides the columns that the account may not read.
        self.source.check_access(name)?;
        let server = self.source.server.clone();
        let obstacle = match self.definition_after(name, &at.end_position())? {
            Ok(Some(table)) => match mismatch(&table, layout, &server.dialect) {
                None => {
                    return Ok(self.recover(table, reason));
                }
                Some(difference) => format!("the server's definition does not fit either: {difference}"),
            },
            Ok(None) => "the server does not show the table to this account".to_owned(),
            Err(later) => {
                format!("the server's definition is of no use, since DDL that ends at {later} changes it")
            }
        };
        let logged = table_from_metadata(name, layout, &server.dialect, &mut self.source.charsets())?;
        let table = Arc::new(logged.ok_or_else(|| unknown(name, format_args!("{reason}; {obstacle}")))?);
        Ok(self.adopt(table, format!("{reason}; going on with the row metadata in the binlog")))
    }

    /// The server's definition, if it also held where the stream stands; or else the end of the DDL that
    /// says it didn't.
    pub(crate) fn definition_from_server(
        &mut self,
        name: &TableName,
    ) -> Result<Result<Option<Arc<Table>>, Position>> {
        self.definition_after(name, &self.resume.position.clone())
    }

    fn definition_after(
        &mut self,
        name: &TableName,
        at: &Position,
    ) -> Result<Result<Option<Arc<Table>>, Position>> {
        let table = self.server_definition(name, at)?;
        Ok(self.carried.ahead.last(name).filter(|last| *last > at).cloned().map_or(Ok(table), Err))
    }

    /// As it is now. Afterwards, all DDL from `at` until now is known.
    fn server_definition(&mut self, name: &TableName, at: &Position) -> Result<Option<Arc<Table>>> {
        // This waits for DDL that is under way, and so is in the binlog when that is scanned.
        tailrace_mysql::show_create(&mut self.source.connection, name)?;
        let table = self.source.catalog(Scope::Table(name))?.table(name).cloned();
        self.look_ahead(at).map(|()| table)
    }

    pub(super) fn look_ahead(&mut self, at: &Position) -> Result<()> {
        // A start by GTIDs has no position until its first event.
        let from =
            if at.file.is_empty() { DumpFrom::After(&self.resume.gtids) } else { DumpFrom::Position(at) };
        self.carried.ahead.extend(&mut self.source, from)
    }

    /// Tracks a definition, and returns it with what the rules have added to it.
    pub(super) fn define(&mut self, table: Table) -> Arc<Table> {
        let table = Arc::new(table);
        let name = &table.name;
        self.checkpoint.catalog.tables.insert(name.clone(), Definition::Known(table.clone()));
        self.checkpoint.touch_table(name);
        self.mark_copy(name, false);
        self.checkpoint.catalog.table(name).unwrap_or(&table).clone()
    }

    /// Enters a table that exists on the server, and that the stream has not met.
    pub(super) fn expect_table(&mut self, name: &TableName) {
        let definition = Definition::Unknown("the binlog has not shown its definition".to_owned());
        self.checkpoint.catalog.tables.insert(name.clone(), definition);
        self.checkpoint.touch_table(name);
        self.idle_rules.strike([name]);
    }

    pub(crate) fn recover(&mut self, table: Arc<Table>, reason: &str) -> Arc<Table> {
        self.adopt(
            table,
            format!("{reason}; going on with the server's definition, which no later DDL changes"),
        )
    }

    fn adopt(&mut self, table: Arc<Table>, text: String) -> Arc<Table> {
        let mut table = Arc::unwrap_or_clone(table);
        let old = self.checkpoint.catalog.table(&table.name).cloned();
        if let Some(old) = &old {
            table.past = old.past.after_unlogged(&old.columns, &table.columns);
        }
        let table = self.define(table);
        let name = &table.name;
        self.options.monitor.warn(Warning::table(WarningKind::SchemaRecovered, name, text));
        self.decoders.forget(name);
        let snapshot = self.set_snapshot(name, None);
        self.carry_snapshot(name, snapshot, old.as_deref());
        table
    }

    /// A row has shown the definition to be wrong in a way that no table map can.
    pub(super) fn distrust(
        &mut self,
        table: &Table,
        column: usize,
        mapped: &Mapped,
        at: &Transaction,
    ) -> Result<()> {
        let reason =
            format!("a row uses a label that the column `{}` does not have", table.columns[column].name);
        if mapped.was_distrusted.replace(true) {
            return Err(unknown(&table.name, reason));
        }
        let layout = Layout::parse(&mapped.columns, self.source.server.dialect.mariadb)?;
        self.recovered(&table.name, &layout, &reason, at)?;
        mapped.forget();
        Ok(())
    }

    pub(crate) fn warn_of_lossy_text(&self, table: &Table, column: usize) {
        let text = "a stored character has no Unicode form, and is sent as `?`, as SELECT shows it";
        self.options.monitor.warn(Warning::column(
            WarningKind::LossyText,
            &table.name,
            &table.columns[column].name,
            text,
        ));
    }
}

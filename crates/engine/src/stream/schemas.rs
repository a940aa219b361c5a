//! Holds each table map against the tracked definition, and recovers a definition where that is safe.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tailrace_binlog::event::{Layout, TableMap};
use tailrace_binlog::row::{RowDecoder, mismatch, table_from_metadata, with_logged_labels};
use tailrace_model::{
    Code, ColumnType, Definition, Error, Position, Result, Table, TableName, Warning, WarningKind,
};
use tailrace_mysql::{DumpFrom, Scope};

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
}

#[derive(Default)]
pub(super) struct Decoders {
    by_names: HashMap<Vec<u8>, Rc<Mapped>>,
    /// Labels that were looked for in vain.
    unsettled: HashSet<(TableName, usize, usize)>,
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
        self.by_names.insert(map.names.to_vec(), mapped.clone());
        mapped
    }

    pub fn forget(&mut self, name: &TableName) {
        self.by_names.retain(|_, mapped| *mapped.name != *name);
        self.unsettled.retain(|(table, ..)| table != name);
    }
}

fn unknown(name: &TableName, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::SchemaUnknown, format!("the columns of `{name}` at this point are not known")).cause(cause).fix(
        "leave the table out with `source.exclude_tables` until the stream is past this point, then put it back to \
         have it read afresh; binlog_row_metadata=FULL prevents this",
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
                mismatch(table, &layout, &server.dialect).map_or(Ok(table.clone()), Err)
            }
            Some(Definition::Unknown(reason)) => Err(reason.clone()),
            None => Err("neither the binlog nor the server has shown its definition".to_owned()),
        };
        let mut table = tracked.or_else(|reason| self.recovered(name, &layout, &reason, transaction))?;
        if let Some(exact) =
            with_logged_labels(&table, &layout, &server.dialect, &mut self.source.charsets())?
        {
            table = Arc::new(exact);
            self.define(name, Definition::Known(table.clone()));
        }
        let rows = RowDecoder::new(table.clone(), &layout, &server.dialect, &mut self.source.charsets())?;
        let decoder = Rc::new(Decoder { rows, outlet: self.publisher.outlet(&table, &mut self.source)? });
        mapped.decoder.replace(Some(decoder.clone()));
        Ok(Some(decoder))
    }

    fn recovered(
        &mut self,
        name: &TableName,
        layout: &Layout<'_>,
        reason: &str,
        at: &Transaction,
    ) -> Result<Arc<Table>> {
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
        // This waits for DDL that is under way, and so is in the binlog when that is scanned.
        tailrace_mysql::show_create(&mut self.source.connection, name)?;
        let table = self.source.catalog(Scope::Table(name))?.table(name).cloned();
        Ok(self.later_ddl(name, at)?.map_or(Ok(table), Err))
    }

    fn later_ddl(&mut self, name: &TableName, at: &Position) -> Result<Option<Position>> {
        self.ahead.extend(&mut self.source, DumpFrom::Position(at))?;
        Ok(self.ahead.last(name).filter(|last| *last > at).cloned())
    }

    fn define(&mut self, name: &TableName, definition: Definition) {
        self.checkpoint.catalog.tables.insert(name.clone(), definition);
        self.checkpoint.touch_table(name);
    }

    /// Enters a table that exists on the server, and that the stream has not met.
    pub(super) fn expect_table(&mut self, name: &TableName) {
        self.define(name, Definition::Unknown("the binlog has not shown its definition".to_owned()));
    }

    pub(crate) fn recover(&mut self, table: Arc<Table>, reason: &str) -> Arc<Table> {
        self.adopt(
            table,
            format!("{reason}; going on with the server's definition, which no later DDL changes"),
        )
    }

    fn adopt(&mut self, mut table: Arc<Table>, text: String) -> Arc<Table> {
        let old = self.checkpoint.catalog.table(&table.name).cloned();
        old.iter().for_each(|old| Arc::make_mut(&mut table).past.clone_from(&old.past));
        let name = &table.name;
        self.options.monitor.warn(Warning::table(WarningKind::SchemaRecovered, name, text));
        self.define(name, Definition::Known(table.clone()));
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

    /// Looks for the true text of a label that the server printed with `?`. Returns whether it is found.
    pub(super) fn settle_label(
        &mut self,
        table: &Table,
        column: usize,
        label: usize,
        at: &Transaction,
    ) -> Result<bool> {
        let name = &table.name;
        if self.decoders.unsettled.insert((name.clone(), column, label)) {
            let found = tailrace_mysql::stored_label(
                &mut self.source.charsets(),
                name,
                &table.columns[column],
                label,
            );
            if self.later_ddl(name, &at.end_position())?.is_none()
                && let Some(text) = found?
            {
                let mut table = table.clone();
                if let ColumnType::Enum(labels) | ColumnType::Set(labels) = &mut table.columns[column].ty {
                    labels.unsure.retain(|&other| other != label);
                    labels.names[label] = text;
                }
                self.define(name, Definition::Known(Arc::new(table)));
                return Ok(true);
            }
        }
        let text = "the server prints a label with `?`, which may stand for an emoji, and no row shows its true text; \
                    binlog_row_metadata=FULL logs labels exactly";
        self.options.monitor.warn(Warning::column(
            WarningKind::UnsureLabel,
            name,
            &table.columns[column].name,
            text,
        ));
        Ok(false)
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

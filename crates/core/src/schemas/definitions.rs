//! The tracked definitions, and the ways to recover one from the server where that is safe.

use std::collections::BTreeSet;
use std::sync::Arc;

use tailrace_binlog::DumpFrom;
use tailrace_binlog::catalog::{Catalog, Scope};
use tailrace_binlog::event::Layout;
use tailrace_binlog::row::{mismatch, table_from_metadata, with_logged_labels};
use tailrace_model::{
    Code, ColumnType, Definition, Error, ForeignKey, GtidSet, Position, Result, Revision, Table, TableName,
    Tracked, Warning, WarningKind,
};
use tailrace_state::{DdlSubject, Delta, Earlier, RecordKey};

use super::earlier::EarlierDefinitions;
use crate::context::Context;
use crate::hiding::Originals;
use crate::log::DdlIndex;
use crate::source::Source;
use crate::tables::TableEvent;

/// How many of each table's schema changes are kept.
const REVISIONS: usize = 50;

/// What the server can say of a table's definition at a point in the binlog.
pub(crate) enum Lookup {
    Found(Arc<Table>),
    Missing,
    /// DDL that ends here has changed it since.
    ChangedAt(Position),
}

/// A table with every collation known, or the column whose collation can't be known any more.
type Settled = std::result::Result<Arc<Table>, String>;

pub(crate) struct Schemas<'a> {
    context: Arc<Context>,
    pub catalog: Catalog,
    pub history: Tracked<TableName, Arc<Vec<Revision>>>,
    pub(super) earlier: EarlierDefinitions,
    /// Captured databases in which the account can see only some tables.
    pub partly_visible: Vec<String>,
    /// What has happened to tables since the caller last drained it.
    pub events: Vec<(TableName, TableEvent)>,
    /// The tables whose decoders may be out of date. The caller drains them.
    pub changed: Vec<TableName>,
    /// Other tables' rows are wanted from the binlog now. The caller resets it.
    pub has_new_parents: bool,
    pub ahead: &'a mut DdlIndex,
    /// The GTIDs at which the stream began, for as long as it has no position.
    first_gtids: GtidSet,
    originals: Originals,
}

pub(super) fn unknown(name: &TableName, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::SchemaUnknown, format!("the columns of `{name}` at this point are not known")).cause(cause).fix(
        "leave the table out with `source.exclude_tables` until the stream is past this point, then put it back; \
         binlog_row_metadata=FULL prevents this",
    )
}

/// What a table's foreign keys do, whatever they are named.
fn reactions(table: &Table) -> BTreeSet<String> {
    let keys = table.foreign_keys.iter().filter(|key| key.cascades());
    keys.map(|key| format!("{:?}", ForeignKey { name: String::new(), ..key.clone() }).to_lowercase())
        .collect()
}

impl<'a> Schemas<'a> {
    pub fn new(
        context: &Arc<Context>,
        mut catalog: Catalog,
        history: Tracked<TableName, Arc<Vec<Revision>>>,
        earlier: Tracked<DdlSubject, Earlier>,
        partly_visible: Vec<String>,
        ahead: &'a mut DdlIndex,
        first_gtids: GtidSet,
    ) -> Self {
        let mut originals = Originals::default();
        originals.mark_all(&mut catalog, context.rules());
        Self {
            context: context.clone(),
            catalog,
            history,
            earlier: EarlierDefinitions::new(earlier),
            partly_visible,
            events: Vec::new(),
            changed: Vec::new(),
            has_new_parents: false,
            ahead,
            first_gtids,
            originals,
        }
    }

    pub fn has_news(&self) -> bool {
        let Catalog { databases, tables, views } = &self.catalog;
        databases.has_changes()
            || tables.has_changes()
            || views.has_changes()
            || self.history.has_changes()
            || self.earlier.all.has_changes()
    }

    pub fn add_changes(&mut self, delta: &mut Delta) {
        delta.add_catalog(&mut self.catalog);
        delta.add(RecordKey::History, &mut self.history);
        delta.add(RecordKey::Earlier, &mut self.earlier.all);
    }

    pub fn add_revision(&mut self, name: &TableName, revision: Revision) {
        let mut revisions = self.history.remove(name).map(Arc::unwrap_or_clone).unwrap_or_default();
        revisions.push(revision);
        revisions.drain(..revisions.len().saturating_sub(REVISIONS));
        self.history.insert(name.clone(), Arc::new(revisions));
    }

    /// Gives a table the rules of those that it is a copy of. One that `is_selected` was filled by a query.
    pub fn mark_copy(&mut self, name: &TableName, is_selected: bool) {
        self.originals.mark(&mut self.catalog, name, self.context.rules(), is_selected);
    }

    pub fn note_gone(&mut self, name: &TableName) {
        self.history.remove(name);
        self.events.push((name.clone(), TableEvent::Gone));
    }

    /// Tracks a definition, and returns it with what the rules have added to it.
    pub fn define(&mut self, table: Table) -> Arc<Table> {
        let table = Arc::new(table);
        self.catalog.tables.insert(table.name.clone(), Definition::Known(table.clone()));
        self.mark_copy(&table.name, false);
        self.catalog.table(&table.name).unwrap_or(&table).clone()
    }

    /// Enters a table that exists on the server, unless the stream has met it.
    pub fn expect(&mut self, name: &TableName) {
        if !self.catalog.tables.contains_key(name) {
            let definition = Definition::Unknown("the binlog has not shown its definition".to_owned());
            self.catalog.tables.insert(name.clone(), definition);
        }
    }

    /// Gives a snapshot to a table that the account could not see, or whose creation the binlog does not have.
    pub fn discover(&mut self, name: &TableName) {
        if self.context.settings.snapshot.new_tables {
            tracing::info!("`{name}` has come into view; reading its rows");
            self.expect(name);
            self.events.push((name.clone(), TableEvent::Discovered));
        }
    }

    /// The same for a table whose first sign is a change that ends `at` a position.
    pub fn discover_by_change(
        &mut self,
        name: &TableName,
        at: &Position,
        source: &mut dyn Source,
    ) -> Result<()> {
        source.check_access(name)?;
        if self.present_definition(name, at, source)?.is_some() && !self.ahead.is_replaced_after(name, at) {
            self.discover(name);
        }
        Ok(())
    }

    /// Afterwards, all DDL from `at` until now is known.
    pub fn look_ahead(&mut self, at: &Position, source: &mut dyn Source) -> Result<()> {
        let from =
            if at.file.is_empty() { DumpFrom::After(&self.first_gtids) } else { DumpFrom::Position(at) };
        self.ahead.extend(source, from)
    }

    fn present_definition(
        &mut self,
        name: &TableName,
        at: &Position,
        source: &mut dyn Source,
    ) -> Result<Option<Arc<Table>>> {
        // This waits for DDL that is under way, and so is in the binlog when that is scanned.
        source.show_create(name)?;
        let table = source.catalog(Scope::Table(name))?.table(name).cloned();
        self.look_ahead(at, source)?;
        Ok(table)
    }

    pub fn look_up(&mut self, name: &TableName, at: &Position, source: &mut dyn Source) -> Result<Lookup> {
        let table = self.present_definition(name, at, source)?;
        Ok(match self.ahead.last(name) {
            Some(last) if last > at => Lookup::ChangedAt(last.clone()),
            _ => table.map_or(Lookup::Missing, Lookup::Found),
        })
    }

    /// Goes on with the server's definition. `reason` says what was wrong with the tracked one.
    pub fn recover(&mut self, table: Arc<Table>, reason: &str) -> Arc<Table> {
        self.adopt(
            table,
            format!("{reason}; going on with the server's definition, which no later DDL changes"),
        )
    }

    fn adopt(&mut self, table: Arc<Table>, text: String) -> Arc<Table> {
        let mut table = Arc::unwrap_or_clone(table);
        let old = self.catalog.table(&table.name).cloned();
        if let Some(old) = &old {
            table.former = old.former.after_unlogged(&old.columns, &table.columns);
        }
        self.context.warn_of(WarningKind::SchemaRecovered, &table.name, text);
        self.events.push((table.name.clone(), TableEvent::Redefined(old)));
        self.define(table)
    }

    /// The definition by which to decode rows with this layout, in the transaction that ends `at` a position. `None` for
    /// a sequence.
    pub fn for_rows(
        &mut self,
        name: &TableName,
        layout: &Layout<'_>,
        at: &Position,
        source: &mut dyn Source,
    ) -> Result<Option<Arc<Table>>> {
        let context = self.context.clone();
        let dialect = &context.server.dialect;
        let tracked = match self.catalog.tables.get(name).cloned() {
            Some(Definition::Sequence) => return Ok(None),
            Some(Definition::Known(table)) => {
                let is_logged =
                    |at: usize| layout.columns.get(at).is_some_and(|column| column.collation.is_some());
                let table = self.settle_collations(table, at, is_logged, source)?.map_err(|column| {
                    let cause = "the binlog does not give the character set of its column";
                    unknown(name, format_args!("{cause} `{column}`, and later DDL has changed that column"))
                })?;
                mismatch(&table, layout, dialect).map_or(Ok(table), Err)
            }
            Some(Definition::Unknown(reason)) => Err(reason),
            None => Err("neither the binlog nor the server has shown its definition".to_owned()),
        };
        let table = tracked.or_else(|reason| self.reload(name, layout, &reason, at, source))?;
        let exact = with_logged_labels(&table, layout, dialect, source)?;
        Ok(Some(exact.map_or(table, |exact| self.define(exact))))
    }

    /// Finds a definition that fits rows with this layout, since the tracked one does not.
    pub fn reload(
        &mut self,
        name: &TableName,
        layout: &Layout<'_>,
        reason: &str,
        at: &Position,
        source: &mut dyn Source,
    ) -> Result<Arc<Table>> {
        // The server hides the columns that the account may not read.
        source.check_access(name)?;
        let context = self.context.clone();
        let obstacle = match self.look_up(name, at, source)? {
            Lookup::Found(table) => match mismatch(&table, layout, &context.server.dialect) {
                None => return Ok(self.recover(table, reason)),
                Some(difference) => format!("the server's definition does not fit either: {difference}"),
            },
            Lookup::Missing => "the server does not show the table to this account".to_owned(),
            Lookup::ChangedAt(later) => {
                format!("the server's definition is of no use, since DDL that ends at {later} changes it")
            }
        };
        let logged = table_from_metadata(name, layout, &context.server.dialect, source)?;
        let table = logged.ok_or_else(|| unknown(name, format_args!("{reason}; {obstacle}")))?;
        Ok(self.adopt(Arc::new(table), format!("{reason}; going on with the row metadata in the binlog")))
    }

    /// The definition by which to read a table with the stream `at` a position. [`Lookup::Missing`] leaves an event.
    pub fn for_read(&mut self, name: &TableName, at: &Position, source: &mut dyn Source) -> Result<Lookup> {
        let reason = match self.catalog.tables.get(name).cloned() {
            Some(Definition::Known(table)) => match self.settle_collations(table, at, |_| false, source)? {
                Ok(table) => return Ok(Lookup::Found(table)),
                Err(column) => format!("the character set of its column `{column}` is not known"),
            },
            Some(Definition::Unknown(reason)) => reason,
            Some(Definition::Sequence) | None => {
                self.note_gone(name);
                return Ok(Lookup::Missing);
            }
        };
        source.check_access(name)?;
        Ok(match self.look_up(name, at, source)? {
            Lookup::Found(table) => Lookup::Found(self.recover(table, &reason)),
            Lookup::Missing => self.lose(name, source).map(|()| Lookup::Missing)?,
            changed => changed,
        })
    }

    /// Whether the server shows a table's foreign keys as they are tracked. An engine other than InnoDB ignores them.
    pub fn has_foreign_keys_now(&self, table: &Table, source: &mut dyn Source) -> Result<bool> {
        let present = source.catalog(Scope::Table(&table.name))?;
        Ok(present.table(&table.name).is_some_and(|present| reactions(present) == reactions(table)))
    }

    /// The table with the foreign keys that the server has, once no DDL ahead can explain a difference.
    pub fn confirm_foreign_keys(
        &mut self,
        table: &Arc<Table>,
        at: &Position,
        source: &mut dyn Source,
    ) -> Result<Lookup> {
        let name = &table.name;
        let present = source.catalog(Scope::Table(name))?;
        let Some(present) = present.table(name).filter(|present| reactions(present) != reactions(table))
        else {
            return Ok(Lookup::Found(table.clone()));
        };
        self.look_ahead(at, source)?;
        let parents = present.foreign_keys.iter().chain(&table.foreign_keys).map(|key| &key.parent);
        if let Some(later) =
            parents.chain([name]).filter_map(|name| self.ahead.last(name)).max().filter(|last| *last > at)
        {
            return Ok(Lookup::ChangedAt(later.clone()));
        }
        self.changed.push(name.clone());
        Ok(Lookup::Found(
            self.define(Table { foreign_keys: present.foreign_keys.clone(), ..Table::clone(table) }),
        ))
    }

    /// Takes the news that the server has no definition for a table, with no logged DDL to explain that.
    pub fn lose(&mut self, name: &TableName, source: &mut dyn Source) -> Result<()> {
        source.check_access(name)?;
        if let Some(Definition::Unknown(reason)) = source.catalog(Scope::Table(name))?.tables.get(name) {
            let error = Error::new(Code::SchemaUnknown, format!("cannot read `{name}`")).cause(reason);
            return Err(error.fix("leave it out with `source.exclude_tables`"));
        }
        tracing::info!("`{name}` is not a table any more, so it is not read");
        self.catalog.tables.remove(name);
        self.note_gone(name);
        Ok(())
    }

    /// Takes from the server the collations that the log has left to be assumed. A column that later DDL has changed
    /// needs its character set in the table map.
    fn settle_collations(
        &mut self,
        table: Arc<Table>,
        at: &Position,
        is_logged: impl Fn(usize) -> bool,
        source: &mut dyn Source,
    ) -> Result<Settled> {
        if !table.columns.iter().any(|column| column.collation_is_assumed) {
            return Ok(Ok(table));
        }
        let present = self.present_definition(&table.name, at, source)?;
        let mut settled = Table::clone(&table);
        for (index, column) in
            settled.columns.iter_mut().enumerate().filter(|(_, column)| column.collation_is_assumed)
        {
            let actual = present
                .as_ref()
                .and_then(|present| Some(&present.columns[present.column_index(&column.name)?]));
            match actual {
                Some(actual) if !self.ahead.is_redefined_after(&table.name, &column.name, at) => {
                    column.ty = actual.ty.clone();
                    column.collation = actual.collation.clone();
                    column.collation_is_assumed = false;
                }
                _ if is_logged(index) => {}
                _ => return Ok(Err(column.name.clone())),
            }
        }
        Ok(Ok(self.define(settled)))
    }

    /// Finds the true text of an ENUM's or SET's label that the server has printed with `?`.
    pub fn resolve_label(
        &mut self,
        table: &Table,
        column: usize,
        label: usize,
        at: &Position,
        source: &mut dyn Source,
    ) -> Result<()> {
        let name = &table.name;
        let own = &table.columns[column];
        let found = source.stored_label(name, own, label);
        self.look_ahead(at, source)?;
        let is_redefined = self.ahead.is_redefined_after(name, &own.name, at);
        let text = if is_redefined { None } else { found? };
        if text.is_none() {
            let obstacle =
                if is_redefined { "later DDL has changed the column" } else { "no row has it any more" };
            let doubt =
                format!("the server prints a label with `?`, which may stand for an emoji, and {obstacle}");
            if !self.context.settings.trusts_printed_labels {
                let what = format!("the text of label {} of `{name}`.`{}` is not known", label + 1, own.name);
                return Err(Error::new(Code::SchemaUnknown, what).cause(doubt).fix(
                    "if it is a question mark, set `source.trust_printed_labels = true`; or else store a row with that \
                     label, and start again. binlog_row_metadata=FULL prevents this",
                ));
            }
            self.context.warn(Warning::column(WarningKind::UnsureLabel, name, &own.name, doubt));
        }
        let mut table = table.clone();
        if let ColumnType::Enum(labels) | ColumnType::Set(labels) = &mut table.columns[column].ty {
            labels.unsure.retain(|&other| other != label);
            if let Some(text) = text {
                labels.names[label] = text;
            }
        }
        self.define(table);
        Ok(())
    }
}

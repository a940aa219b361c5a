//! Follows DDL, and says what it means for consumers.

use std::collections::HashMap;
use std::sync::Arc;

use tailrace_binlog::catalog::Effect;
use tailrace_binlog::ddl::{Ddl, Logged, Statement, TableBody};
use tailrace_format::{DdlKind, SchemaChange, TableChange};
use tailrace_model::{
    Definition, Origin, Result, Revision, Table, TableName, Warning, WarningKind, online_change_target,
};
use tailrace_state::Snapshot;

use super::Stream;
use super::transactions::origin;
use crate::publish::plans;
use crate::transaction::Transaction;

/// A captured table as it was before a statement.
struct Former {
    table: Option<Arc<Table>>,
    snapshot: Option<Snapshot>,
}

/// Debezium gives a statement no thread.
fn statement_origin(transaction: &Transaction) -> Origin<'_> {
    Origin { thread: None, ..origin(transaction, transaction.start.offset) }
}

/// `None` for a statement that consumers are not told of.
fn kind(ddl: &Ddl) -> Option<DdlKind> {
    Some(match ddl {
        Ddl::CreateDatabase { .. } => DdlKind::CreateDatabase,
        Ddl::AlterDatabase { .. } => DdlKind::AlterDatabase,
        Ddl::DropDatabase(_) => DdlKind::DropDatabase,
        Ddl::CreateTable { .. } => DdlKind::CreateTable,
        Ddl::AlterTable { .. } => DdlKind::AlterTable,
        Ddl::Rename(_) => DdlKind::RenameTable,
        Ddl::Drop(_) => DdlKind::DropTable,
        Ddl::Truncate(_) => DdlKind::Truncate,
        Ddl::CreateView(_)
        | Ddl::DropViews(_)
        | Ddl::CreateTrigger(_)
        | Ddl::DropTrigger(_)
        | Ddl::Function(_) => {
            return None;
        }
    })
}

impl Stream<'_> {
    pub(super) fn follow(&mut self, logged: &Logged, transaction: &Transaction) -> Result<()> {
        let Statement::Ddl(ddl) = &logged.statement else { return Ok(()) };
        if self.may_be_void(ddl)? {
            return Ok(());
        }
        self.programs = Default::default();
        self.end_keyless_read(|name| {
            ddl.tables().contains(&name) || ddl.emptied_database() == Some(&name.db)
        })?;
        let (catalog, filter) = (&self.checkpoint.catalog, &self.source.filter);
        let exists = |name: &&TableName| filter.captures(name) && catalog.tables.contains_key(name);
        let former = |name: &TableName| {
            let snapshot = self.checkpoint.snapshots.get(name).cloned();
            (name.clone(), Former { table: catalog.table(name).cloned(), snapshot })
        };
        let formers: HashMap<_, _> = ddl.tables().into_iter().filter(exists).map(former).collect();

        let in_database = ddl.emptied_database().into_iter().flat_map(|db| catalog.views_in(db));
        let named_views = ddl.tables().into_iter().filter(|name| catalog.views.contains(name));
        let views: Vec<_> = in_database.chain(named_views).cloned().collect();

        let server = self.source.server.clone();
        let effects = self.checkpoint.catalog.apply(logged, &server.dialect, &mut self.source.charsets())?;
        ddl.database().into_iter().for_each(|db| self.checkpoint.touch_database(db));
        for name in ddl.tables().into_iter().chain(effects.iter().map(|(name, _)| name)) {
            self.checkpoint.touch_table(name);
            self.decoders.forget(name);
            if self.checkpoint.catalog.views.contains(name) {
                self.checkpoint.touch_view(name);
            }
        }
        views.iter().for_each(|name| self.checkpoint.touch_view(name));
        self.idle_rules.strike(ddl.tables());
        // The rows of CREATE … SELECT follow it in its transaction.
        let is_selected =
            matches!(ddl, Ddl::CreateTable { body: TableBody::Clauses(_), .. }) && transaction.has_begun();
        effects.iter().for_each(|(name, _)| self.mark_copy(name, is_selected));
        if let Ddl::CreateView(name) = ddl
            && formers.contains_key(name)
            && !self.checkpoint.catalog.tables.contains_key(name)
        {
            self.vacated(name);
        }

        let (mut changes, mut db) =
            (Vec::new(), ddl.database().filter(|db| self.source.filter.captures_database(db)));
        for (name, effect) in &effects {
            if let Effect::RenamedFrom(from) = effect
                && !self.checkpoint.catalog.tables.contains_key(from)
            {
                self.vacated(from);
            }
            if !self.source.filter.captures(name) {
                if matches!(effect, Effect::RenamedFrom(from) if self.source.filter.captures(from)) {
                    db = db.or(Some(&name.db));
                }
                continue;
            }
            db = db.or(Some(&name.db));
            let table = self.checkpoint.catalog.table(name).cloned();
            match effect {
                Effect::Created | Effect::Dropped => {
                    if *effect == Effect::Dropped {
                        tracing::info!("`{name}` was dropped; its topic keeps its rows");
                    }
                    if self.checkpoint.catalog.tables.contains_key(name) {
                        self.set_snapshot(name, None);
                        self.checkpoint.occupy(name);
                    } else {
                        self.vacated(name);
                    }
                    changes.extend(match effect {
                        Effect::Created => table.map(TableChange::Create),
                        _ => Some(TableChange::Drop(name.clone())),
                    });
                }
                Effect::Altered(old) => {
                    let snapshot = self.set_snapshot(name, None);
                    if self.checkpoint.catalog.tables.contains_key(name) {
                        self.carry_snapshot(name, snapshot, old.as_deref());
                    }
                    // A change of indexes or options is no change to what consumers see.
                    let differs = |new: &Arc<Table>| {
                        old.as_ref().is_none_or(|old| {
                            (&old.columns, old.key(), &old.collation)
                                != (&new.columns, new.key(), &new.collation)
                        })
                    };
                    changes.extend(
                        table.filter(differs).map(|new| TableChange::Alter { old: old.clone(), new }),
                    );
                }
                Effect::RenamedFrom(from) => {
                    self.renamed(from, name, formers.get(name));
                    let old =
                        table.as_ref().map(|new| Arc::new(Table { name: from.clone(), ..Table::clone(new) }));
                    changes.extend(table.map(|new| TableChange::Alter { old, new }));
                }
                Effect::Truncated => self.truncated(name, transaction)?,
                Effect::ValuesChanged(how) => self.values_changed(name, how),
                Effect::Cascade(parent) => {
                    self.source
                        .cascade(name, parent)
                        .into_iter()
                        .for_each(|warning| self.options.monitor.warn(warning));
                }
            }
        }
        changes.iter().for_each(|change| self.remember(change, &formers, transaction));
        let (Some(db), Some(kind)) = (db, kind(ddl)) else { return Ok(()) };
        let mut named: Vec<_> =
            effects.iter().map(|(name, _)| name).filter(|name| self.source.filter.captures(name)).collect();
        named.dedup();
        let (rules, catalog) = (self.source.rules(self.settings), &self.checkpoint.catalog);
        let leaning =
            named.iter().filter(|name| catalog.table(name).is_some_and(|table| rules.leans_on_past(table)));
        leaning.for_each(|name| self.options.monitor.warn(plans::renamed(name)));
        let collation = self.checkpoint.catalog.databases.get(db).and_then(Option::as_ref);
        let change = SchemaChange {
            kind,
            db,
            collation,
            sql: &logged.sql,
            named,
            tables: changes,
            from_snapshot: false,
        };
        self.publisher.schema_change(change, &statement_origin(transaction), &self.source, catalog)
    }

    /// The server logs CREATE … IF NOT EXISTS even if it does nothing, and the account may not have seen what exists.
    /// Such a table is found, with its rows, once it changes or comes into view.
    fn may_be_void(&mut self, ddl: &Ddl) -> Result<bool> {
        let (catalog, filter) = (&self.checkpoint.catalog, &self.source.filter);
        match ddl {
            Ddl::CreateDatabase { name, if_not_exists: true, .. }
                if filter.captures_database(name) && !catalog.databases.contains_key(name) =>
            {
                let partly = self.source.partly_visible(std::slice::from_ref(name))?;
                self.checkpoint.head.partly_visible.extend(partly);
                Ok(false)
            }
            Ddl::CreateTable { name, if_not_exists: true, .. } if filter.captures(name) => {
                let is_seen = catalog.databases.contains_key(&name.db)
                    && !self.checkpoint.head.partly_visible.contains(&name.db);
                Ok(!is_seen && !catalog.tables.contains_key(name))
            }
            _ => Ok(false),
        }
    }

    /// Gives a table the rules of those that it is a copy of.
    pub(super) fn mark_copy(&mut self, name: &TableName, is_selected: bool) {
        let rules = self.source.rules(self.settings);
        if self.originals.mark(&mut self.checkpoint.catalog, name, rules, is_selected) {
            self.checkpoint.touch_table(name);
        }
    }

    fn remember(
        &mut self,
        change: &TableChange,
        formers: &HashMap<TableName, Former>,
        transaction: &Transaction,
    ) {
        let (table, changes) = match change {
            TableChange::Drop(_) => return,
            TableChange::Create(table) => {
                (table, vec![format!("created with {} columns", table.columns.len())])
            }
            TableChange::Alter { old, new } => {
                let renamed = old
                    .iter()
                    .filter(|old| old.name != new.name)
                    .map(|old| format!("renamed from `{}`", old.name));
                let former = formers.get(&new.name).and_then(|former| former.table.as_ref()).or(old.as_ref());
                (new, renamed.chain(former.into_iter().flat_map(|old| new.changes_from(old))).collect())
            }
        };
        if !changes.is_empty() {
            let revision = Revision { time: transaction.time, position: transaction.start.clone(), changes };
            self.checkpoint.add_revision(&table.name, revision);
        }
    }

    /// No table has this name any more.
    pub(crate) fn vacated(&mut self, name: &TableName) {
        self.checkpoint.forget_history(name);
        self.checkpoint.set_aside(name, None);
        let is_new = self.set_snapshot(name, None).is_some_and(|snapshot| snapshot.is_new());
        if !is_new && self.source.filter.captures(name) {
            self.checkpoint.vacate(name);
        }
    }

    /// The captured name `to` now holds the rows that `from` had.
    fn renamed(&mut self, from: &TableName, to: &TableName, former: Option<&Former>) {
        let table = match self.checkpoint.catalog.tables.get(to) {
            None | Some(Definition::Sequence) => return,
            Some(definition) => definition.table().cloned(),
        };
        // pt-online-schema-change makes its copy from the text of a definition, which has no past.
        if let (Some(old), Some(Definition::Known(new))) =
            (former.and_then(|former| former.table.as_ref()), self.checkpoint.catalog.tables.get_mut(to))
        {
            Arc::make_mut(new).past.inherit(&old.past);
        }
        let is_swap = from.db == to.db
            && online_change_target(&from.table)
                .is_some_and(|target| target.trim_start_matches('_') == to.table.trim_start_matches('_'));
        if let Some(former) = former.filter(|_| is_swap) {
            tracing::info!("`{from}` has replaced `{to}` in an online schema change");
            self.carry_snapshot(to, former.snapshot.clone(), former.table.as_deref());
            if former.table.as_ref().zip(table).is_none_or(|(old, new)| old.columns != new.columns) {
                self.values_changed(
                    to,
                    "an online schema change, which may have filled or converted columns",
                );
            }
            return;
        }
        // Debezium's consumers expect no READ rows after a rename.
        let reads = self.settings.snapshot.new_tables && !self.settings.format.like_debezium();
        // Consumers that have rows under this name need every delete.
        let repeat = self.checkpoint.occupy(to) || former.is_some();
        self.set_snapshot(to, reads.then(|| Snapshot { repeat, ..Snapshot::default() }));
        if repeat || !reads {
            self.values_changed(to, &format!("it now holds the rows of `{from}`"));
        }
    }

    fn values_changed(&mut self, name: &TableName, how: &str) {
        let remedy = if self.settings.snapshot.after_ddl {
            self.read_again(name);
            "reading it again"
        } else {
            "`tailrace snapshot` reads it again, and `snapshot.after_ddl = true` does so by itself"
        };
        let text = format!("DDL changed its stored values with no row events ({how}); {remedy}");
        self.options.monitor.warn(Warning::table(WarningKind::UnloggedChange, name, text));
    }

    pub(super) fn truncated(&mut self, name: &TableName, transaction: &Transaction) -> Result<()> {
        self.end_keyless_read(|read| read == name)?;
        self.set_snapshot(name, None);
        if self.is_aside(name) {
            return Ok(());
        }
        if !self.settings.format.truncates {
            let text =
                "TRUNCATE emptied it, and consumers keep the old rows; `format.truncates = true` tells them";
            self.options.monitor.warn(Warning::table(WarningKind::Truncate, name, text));
            return Ok(());
        }
        // The message names no column, so an unknown definition need not stop it.
        let outlet = match self.checkpoint.catalog.table(name).cloned() {
            Some(table) => self.outlet(&table)?,
            None => self
                .publisher
                .outlet(&Arc::new(Table::new(name.clone(), Vec::new(), None)), &mut self.source)?,
        };
        self.publisher.truncate(&outlet, &statement_origin(transaction))
    }

    /// Opens the schema-change topic with the tables that a first start finds.
    pub(super) fn publish_definitions(&mut self) -> Result<()> {
        if self.settings.schema_topic.is_none() {
            return Ok(());
        }
        let (tables, connection) = (self.captured_tables(), &mut self.source.connection);
        // The queries come first, so that Kafka's transaction does not wait for them.
        let described =
            |table: &Arc<Table>| Ok((table.clone(), tailrace_mysql::show_create(connection, &table.name)?));
        for (table, sql) in tables.iter().map(described).collect::<Result<Vec<_>>>()? {
            let sql = sql.unwrap_or_default();
            let origin = Origin::read(&self.resume.position, crate::now() / 1000);
            let tables = vec![TableChange::Create(table.clone())];
            let (kind, db, named) = (DdlKind::CreateTable, &table.name.db, vec![&table.name]);
            let change =
                SchemaChange { kind, db, collation: None, sql: &sql, named, tables, from_snapshot: true };
            self.publisher.schema_change(change, &origin, &self.source, &self.checkpoint.catalog)?;
        }
        Ok(())
    }
}

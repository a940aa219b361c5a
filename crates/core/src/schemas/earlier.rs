//! Keeps what each DDL statement replaces, for as long as the binlog has that statement.

use std::collections::BTreeSet;

use tailrace_binlog::catalog::Catalog;
use tailrace_binlog::ddl::Ddl;
use tailrace_model::{Definition, MICROS, Table, TableName, Tracked};
use tailrace_state::{DdlSubject, Earlier, Was};

use crate::context::Context;
use crate::log::Transaction;
use crate::source::Source;

/// How many definitions are kept of captured tables, and of others, which matter only if one becomes captured.
const MOST: [usize; 2] = [20_000, 1000];
/// The list may grow by this many, or by a quarter, before the server is asked how far back its binlog goes.
const GROWTH: usize = 256;

pub(crate) struct EarlierDefinitions {
    pub all: Tracked<DdlSubject, Earlier>,
    /// The size at which it was last pruned.
    pruned_at: usize,
}

/// How a database is named among tables.
pub(crate) fn database(db: &str) -> TableName {
    TableName::new(db, "")
}

pub(crate) fn is_captured(context: &Context, name: &TableName) -> bool {
    if name.table.is_empty() { context.filter.captures_database(&name.db) } else { context.captures(name) }
}

pub(crate) fn hidden_columns(context: &Context, table: &Table) -> Vec<String> {
    let columns = table.columns.iter().zip(context.rules().hiding(table).shown());
    columns.filter(|(_, is_shown)| !is_shown).map(|(column, _)| column.name.clone()).collect()
}

/// All that a statement can change in the catalog.
fn concerned(context: &Context, catalog: &Catalog, ddl: &Ddl) -> BTreeSet<TableName> {
    let mut names = BTreeSet::from_iter(ddl.tables().into_iter().cloned());
    if matches!(ddl, Ddl::Rename(_) | Ddl::AlterTable { .. }) {
        // A foreign key follows its parent's names.
        let tables = catalog.tables.values().filter_map(Definition::table);
        let children =
            tables.filter(|table| table.foreign_keys.iter().any(|key| names.contains(&key.parent)));
        names.extend(Vec::from_iter(children.map(|table| table.name.clone())));
    }
    if let Some(db) = ddl.emptied_database() {
        names.extend(catalog.tables_in(db).filter(|name| context.captures(name)).cloned());
    }
    names.extend(ddl.database().map(database));
    names
}

impl EarlierDefinitions {
    pub fn new(all: Tracked<DdlSubject, Earlier>) -> Self {
        Self { all, pruned_at: 0 }
    }

    /// Call it before the catalog follows a statement.
    pub fn note(&mut self, catalog: &Catalog, ddl: &Ddl, transaction: &Transaction, source: &mut dyn Source) {
        let context = source.context().clone();
        for name in concerned(&context, catalog, ddl) {
            let was = match catalog.tables.get(&name) {
                _ if name.table.is_empty() => {
                    catalog.databases.get(&name.db).cloned().map_or(Was::Nothing, Was::Database)
                }
                Some(definition) => Was::Table(definition.clone()),
                None if catalog.views.contains_key(&name) => Was::View,
                None => Was::Nothing,
            };
            let hidden =
                catalog.table(&name).map(|table| hidden_columns(&context, table)).unwrap_or_default();
            let subject = DdlSubject { transaction: transaction.name(), name };
            // An earlier statement of the same transaction may have noted it.
            if self.all.get(&subject).is_none_or(|known| known.time != transaction.time) {
                self.all.insert(subject, Earlier { time: transaction.time, was, hidden });
            }
        }
        if self.all.len() >= self.pruned_at + GROWTH.max(self.pruned_at / 4) {
            self.prune(&context, source);
        }
    }

    fn prune(&mut self, context: &Context, source: &mut dyn Source) {
        // A purge may come between the two questions. The next time will do.
        let oldest = source.files().ok().and_then(|files| source.file_created(&files.first()?.file).ok());
        // A statement's time is that of its start on some servers, which can be long before it is logged.
        let since = oldest.map_or(0, |created| (i64::from(created) - 86_400) * MICROS);
        let cutoffs = [true, false].map(|captured| {
            let own = self.all.iter().filter(|(subject, _)| is_captured(context, &subject.name) == captured);
            let mut times = Vec::from_iter(own.map(|(_, earlier)| earlier.time));
            times.sort_unstable();
            times.into_iter().nth_back(MOST[usize::from(!captured)]).unwrap_or(since).max(since)
        });
        self.all.retain(|subject, earlier| {
            earlier.time > cutoffs[usize::from(!is_captured(context, &subject.name))]
        });
        self.pruned_at = self.all.len();
    }
}

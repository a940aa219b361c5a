//! Follows DDL, and says what it means for each table and for consumers.

use std::collections::HashMap;
use std::sync::Arc;

use tailrace_binlog::catalog::Effect;
use tailrace_binlog::ddl::{Ddl, Logged, TableBody};
use tailrace_format::{DdlKind, TableChange};
use tailrace_model::{Definition, Result, Revision, Table, TableName, online_change_target};

use super::definitions::Schemas;
use crate::context::lock;
use crate::emit::plans;
use crate::log::Transaction;
use crate::source::Source;
use crate::tables::TableEvent;

/// Each captured table that a statement names, with its definition before that, if it was known.
type Before = HashMap<TableName, Option<Arc<Table>>>;

/// What a statement has done.
#[derive(Default)]
pub(crate) struct Followed {
    /// All tables that it has had an effect on.
    pub affected: Vec<TableName>,
    /// What consumers are told that it is, and the database that it concerns. `None` if they are not told.
    pub notice: Option<(DdlKind, String)>,
    pub changes: Vec<TableChange>,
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

/// Applies a statement to the catalog, and leaves an event for each table that it concerns.
pub(crate) fn follow(
    schemas: &mut Schemas<'_>,
    logged: &Logged,
    ddl: &Ddl,
    transaction: &Transaction,
    source: &mut dyn Source,
) -> Result<Followed> {
    let context = source.context().clone();
    schemas.earlier.note(&schemas.catalog, ddl, transaction, source);
    if may_be_void(schemas, ddl, source)? {
        return Ok(Followed::default());
    }
    let exists = |name: &&TableName| context.captures(name) && schemas.catalog.tables.contains_key(name);
    let with_table = |name: &TableName| (name.clone(), schemas.catalog.table(name).cloned());
    let before: Before = ddl.tables().into_iter().filter(exists).map(with_table).collect();
    let effects = schemas.catalog.apply(logged, &context.server.dialect, source)?;
    // The rows of CREATE … SELECT follow it in its transaction.
    let is_selected =
        matches!(ddl, Ddl::CreateTable { body: TableBody::Clauses(_), .. }) && transaction.has_begun;
    for (name, _) in &effects {
        schemas.mark_copy(name, is_selected);
    }
    if let Ddl::CreateView(name) = ddl
        && before.contains_key(name)
        && !schemas.catalog.tables.contains_key(name)
    {
        schemas.note_gone(name);
    }
    let mut changes = Vec::new();
    let mut db = ddl.database().filter(|db| context.filter.captures_database(db));
    for (name, effect) in &effects {
        if let Effect::RenamedFrom(from) = effect {
            if !schemas.catalog.tables.contains_key(from) {
                schemas.note_gone(from);
            }
            if context.captures(from) {
                db.get_or_insert(&name.db);
            }
        }
        if context.captures(name) {
            db.get_or_insert(&name.db);
            changes.extend(take_effect(schemas, name, effect, &before));
        } else if lock(&context.parents).contains(name)
            || schemas.catalog.table(name).is_some_and(|table| !table.foreign_keys.is_empty())
        {
            // It may have an index.
            schemas.events.push((
                name.clone(),
                if let Effect::Altered(old) = effect {
                    TableEvent::Redefined(old.clone())
                } else {
                    TableEvent::ValuesChanged(String::new())
                },
            ));
        }
    }
    for change in &changes {
        add_revision(schemas, change, &before, transaction);
    }
    let notice = kind(ddl).zip(db.map(str::to_owned));
    let mut affected: Vec<_> = effects.into_iter().map(|(name, _)| name).collect();
    affected.dedup();
    for table in
        affected.iter().filter(|name| context.captures(name)).filter_map(|name| schemas.catalog.table(name))
    {
        if context.rules().hides_by_former_name(table) {
            context.warn(plans::former_name_warning(&table.name));
        }
    }
    Ok(Followed { affected, notice, changes })
}

/// The server logs CREATE … IF NOT EXISTS even if it does nothing, and the account may not have seen what exists. Such
/// a table is found, with its rows, once it changes or comes into view.
fn may_be_void(schemas: &mut Schemas<'_>, ddl: &Ddl, source: &mut dyn Source) -> Result<bool> {
    let catalog = &schemas.catalog;
    match ddl {
        Ddl::CreateDatabase { name, if_not_exists: true, .. }
            if source.context().filter.captures_database(name) && !catalog.databases.contains_key(name) =>
        {
            schemas.partly_visible.extend(source.partly_visible(std::slice::from_ref(name))?);
            Ok(false)
        }
        Ddl::CreateTable { name, if_not_exists: true, .. } if source.context().captures(name) => {
            let is_seen =
                catalog.databases.contains_key(&name.db) && !schemas.partly_visible.contains(&name.db);
            Ok(!is_seen && !catalog.tables.contains_key(name))
        }
        _ => Ok(false),
    }
}

/// Leaves the event for an effect on a captured table, and returns what consumers are told of it.
fn take_effect(
    schemas: &mut Schemas<'_>,
    name: &TableName,
    effect: &Effect,
    before: &Before,
) -> Option<TableChange> {
    let exists = schemas.catalog.tables.contains_key(name);
    let table = schemas.catalog.table(name).cloned();
    let mut note = |event| schemas.events.push((name.clone(), event));
    match effect {
        Effect::Created => {
            note(TableEvent::Created);
            return table.map(TableChange::Create);
        }
        Effect::Dropped => {
            tracing::info!("`{name}` was dropped; its topic keeps its rows");
            if !exists {
                schemas.note_gone(name);
            }
            return Some(TableChange::Drop(name.clone()));
        }
        Effect::Altered(old) => {
            if exists {
                note(TableEvent::Redefined(old.clone()));
            }
            // A change of indexes or options is no change to what consumers see.
            let looks_alike = |old: &Table, new: &Table| {
                old.columns == new.columns && old.key() == new.key() && old.collation == new.collation
            };
            let new = table.filter(|new| !old.as_ref().is_some_and(|old| looks_alike(old, new)))?;
            return Some(TableChange::Alter { old: old.clone(), new });
        }
        Effect::RenamedFrom(from) => {
            renamed(schemas, from, name, before);
            let new = table?;
            let old = Arc::new(Table { name: from.clone(), ..Table::clone(&new) });
            return Some(TableChange::Alter { old: Some(old), new });
        }
        Effect::Truncated => note(TableEvent::Truncated),
        Effect::ValuesChanged(how) => note(TableEvent::ValuesChanged(how.clone())),
    }
    None
}

/// The captured name `to` now holds the rows that `from` had.
fn renamed(schemas: &mut Schemas<'_>, from: &TableName, to: &TableName, before: &Before) {
    if matches!(schemas.catalog.tables.get(to), None | Some(Definition::Sequence)) {
        return;
    }
    let old = before.get(to).cloned().flatten();

    if let (Some(old), Some(Definition::Known(new))) = (&old, schemas.catalog.tables.get_mut(to)) {
        // pt-online-schema-change makes its copy from the text of a definition, which has no former names.
        Arc::make_mut(new).former.inherit(&old.former);
    }
    let is_target = |target: &str| target.trim_start_matches('_') == to.table.trim_start_matches('_');
    let had_table = before.contains_key(to);
    let mut note = |event| schemas.events.push((to.clone(), event));
    if !(had_table && from.db == to.db && online_change_target(&from.table).is_some_and(is_target)) {
        return note(TableEvent::Renamed { from: from.clone(), had_table });
    }
    tracing::info!("`{from}` has replaced `{to}` in an online schema change");
    note(TableEvent::Redefined(old));
    note(TableEvent::ValuesChanged(
        "an online schema change, whose copy may have other rows or values".to_owned(),
    ));
}

fn add_revision(schemas: &mut Schemas<'_>, change: &TableChange, before: &Before, transaction: &Transaction) {
    let mut changes = Vec::new();
    let table = match change {
        TableChange::Drop(_) => return,
        TableChange::Create(table) => {
            changes.push(format!("created with {} columns", table.columns.len()));
            table
        }
        TableChange::Alter { old, new } => {
            if let Some(old) = old.as_ref().filter(|old| old.name != new.name) {
                changes.push(format!("renamed from `{}`", old.name));
            }
            if let Some(former) = before.get(&new.name).and_then(Option::as_ref).or(old.as_ref()) {
                changes.extend(new.changes_from(former));
            }
            new
        }
    };
    if !changes.is_empty() {
        schemas.add_revision(
            &table.name,
            Revision { time: transaction.time, position: transaction.start.clone(), changes },
        );
    }
}

//! Every table's definition at one point in the binlog.
//!
//! Applying a statement never fails for what it says. What can't be followed makes a table's definition
//! [`Definition::Unknown`], which matters only if a row of that table must later be decoded.

mod columns;
mod foreign_keys;
mod indexes;
mod resolve;

use std::sync::Arc;

use resolve::{Context, Stuck};
use tailrace_model::{Collation, Definition, ForeignKey, Result, Table, TableFilter, TableName, Tracked};

use crate::ddl::{Clause, Ddl, Logged, Statement, TableBody};
use crate::{Charsets, Dialect};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// Each database's default collation, where it is known.
    pub databases: Tracked<String, Option<Collation>>,
    pub tables: Tracked<TableName, Definition>,
    /// They share their names with tables, and RENAME TABLE moves them too.
    pub views: Tracked<TableName, ()>,
}

/// The part of a server's catalog that is asked for.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    All,
    Databases(&'a [String]),
    Table(&'a TableName),
}

/// What a statement did to one table.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Created,
    /// With the definition before.
    Altered(Option<Arc<Table>>),
    Dropped,
    /// The table under this name had the other until now.
    RenamedFrom(TableName),
    Truncated,
    /// Stored values changed with no row events, in this way.
    ValuesChanged(String),
}

pub type Effects = Vec<(TableName, Effect)>;

impl Catalog {
    pub fn table(&self, name: &TableName) -> Option<&Arc<Table>> {
        self.tables.get(name)?.table()
    }

    /// The tables that hold data and that `filter` captures.
    pub fn captured<'a>(&'a self, filter: &'a TableFilter) -> impl Iterator<Item = &'a TableName> + Clone {
        let tables = self.tables.iter().filter(|(_, definition)| **definition != Definition::Sequence);
        tables.map(|(name, _)| name).filter(|name| filter.captures(name))
    }

    pub fn tables_in<'a>(&'a self, db: &'a str) -> impl Iterator<Item = &'a TableName> {
        self.tables
            .range(TableName::new(db, "")..)
            .map(|(name, _)| name)
            .take_while(move |name| name.db == db)
    }

    pub fn views_in<'a>(&'a self, db: &'a str) -> impl Iterator<Item = &'a TableName> {
        self.views
            .range(TableName::new(db, "")..)
            .map(|(name, ())| name)
            .take_while(move |name| name.db == db)
    }

    /// Gives definitions from the server the former names that the `tracked` ones know.
    pub fn keep_former_names(&mut self, tracked: &Self) {
        for old in tracked.tables.values().filter_map(Definition::table).filter(|old| !old.former.is_empty())
        {
            if let Some(Definition::Known(table)) = self.tables.get_mut(&old.name) {
                Arc::make_mut(table).former.clone_from(&old.former);
            }
        }
    }

    /// Follows one statement. Fails only if a character set can't be loaded.
    pub fn apply(
        &mut self,
        logged: &Logged,
        dialect: &Dialect,
        charsets: &mut dyn Charsets,
    ) -> Result<Effects> {
        let Statement::Ddl(ddl) = &logged.statement else { return Ok(Vec::new()) };
        let mut context = Context { logged, dialect, charsets };
        let mut effects = Vec::new();
        if let Some(db) = ddl.emptied_database() {
            let names: Vec<_> = self.tables_in(db).cloned().collect();
            self.drop_tables(&names, &mut effects);
            self.databases.remove(db);
            for view in self.views_in(db).cloned().collect::<Vec<_>>() {
                self.views.remove(&view);
            }
        }
        match ddl {
            Ddl::CreateDatabase { name, if_not_exists, charset, .. } => {
                if *if_not_exists && self.tables_in(name).next().is_some() {
                    self.databases.set(name, Some(self.databases.get(name).cloned().flatten()));
                } else if !(*if_not_exists && self.databases.contains_key(name)) {
                    // After a start in the past, names from the future may stand here.
                    let stale: Vec<_> = self.tables_in(name).cloned().collect();
                    self.drop_tables(&stale, &mut effects);
                    let collation = context.collation(charset, context.server_collation());
                    self.databases.insert(name.clone(), collation.ok());
                }
            }
            Ddl::AlterDatabase { name, charset } => {
                if charset.charset.is_some() || charset.collation.is_some() {
                    let collation = context.collation(charset, context.server_collation());
                    self.databases.insert(name.clone(), collation.ok());
                }
            }
            Ddl::DropDatabase(_) => {}
            Ddl::CreateTable { name, if_not_exists, body } => {
                if !(*if_not_exists && (self.tables.contains_key(name) || self.views.contains_key(name))) {
                    self.views.remove(name);
                    self.create(name, body, &mut context, &mut effects)?;
                }
            }
            Ddl::AlterTable { name, clauses } => self.alter(name, clauses, &mut context, &mut effects)?,
            Ddl::Rename(pairs) => pairs.iter().for_each(|(from, to)| self.rename(from, to, &mut effects)),
            Ddl::Drop(names) => self.drop_tables(names, &mut effects),
            Ddl::Truncate(name) => effects.push((name.clone(), Effect::Truncated)),
            // MariaDB also logs a CREATE VIEW IF NOT EXISTS that a table's name made void.
            Ddl::CreateView(name) if self.table(name).is_some() => {}
            Ddl::CreateView(name) => {
                self.tables.remove(name);
                self.views.insert(name.clone(), ());
            }
            Ddl::DropViews(names) => names.iter().for_each(|name| _ = self.views.remove(name)),
            Ddl::CreateTrigger(name) => {
                if let Some(Definition::Known(table)) = self.tables.get_mut(name) {
                    Arc::make_mut(table).has_no_triggers = false;
                }
            }
            Ddl::DropTrigger(_) | Ddl::Function(_) => {}
        }
        Ok(effects)
    }

    fn drop_tables(&mut self, names: &[TableName], effects: &mut Effects) {
        let dropped = names.iter().filter(|name| self.tables.remove(*name).is_some());
        effects.extend(dropped.map(|name| (name.clone(), Effect::Dropped)));
    }

    fn create(
        &mut self,
        name: &TableName,
        body: &TableBody,
        context: &mut Context<'_>,
        effects: &mut Effects,
    ) -> Result<()> {
        // MariaDB's OR REPLACE.
        if self.table(name).is_some() {
            effects.push((name.clone(), Effect::Dropped));
        }
        effects.push((name.clone(), Effect::Created));
        let definition = match body {
            TableBody::Sequence => Definition::Sequence,
            TableBody::Select => unknown(context, "the binlog does not list its columns"),
            TableBody::Like(source) => match self.tables.get(source) {
                Some(Definition::Known(table)) => known(Table {
                    name: name.clone(),
                    has_no_triggers: true,
                    foreign_keys: Vec::new(),
                    ..Table::clone(table)
                }),
                Some(Definition::Sequence) => Definition::Sequence,
                _ => unknown(context, &format!("the definition of `{source}` is not known")),
            },
            TableBody::Clauses(clauses) | TableBody::Printed(clauses) => {
                let collation = self.databases.get(&name.db).cloned().flatten();
                let empty = Table {
                    collation_is_assumed: matches!(body, TableBody::Printed(_)),
                    has_no_triggers: true,
                    ..Table::new(name.clone(), Vec::new(), collation)
                };
                self.changed(&empty, clauses, context, &mut Vec::new())?
            }
        };
        self.tables.insert(name.clone(), definition);

        Ok(())
    }

    fn alter(
        &mut self,
        name: &TableName,
        clauses: &[Clause],
        context: &mut Context<'_>,
        effects: &mut Effects,
    ) -> Result<()> {
        let before = self.table(name).cloned();
        let mut rewrites = Vec::new();
        if let Some(table) = &before {
            let definition = self.changed(table, clauses, context, &mut rewrites)?;
            self.tables.insert(name.clone(), definition);
        }
        self.rename_parent_columns(name, clauses);
        effects.push((name.clone(), Effect::Altered(before)));
        let renamed = clauses.iter().rev().find_map(|clause| match clause {
            Clause::RenameTo(to) if to != name => Some(to),
            _ => None,
        });
        if let Some(to) = renamed {
            self.rename(name, to, effects);
        }
        let name = renamed.unwrap_or(name);
        effects.extend(rewrites.into_iter().map(|how| (name.clone(), Effect::ValuesChanged(how))));
        self.move_rows(name, clauses, effects);
        Ok(())
    }

    fn move_rows(&mut self, name: &TableName, clauses: &[Clause], effects: &mut Effects) {
        for clause in clauses {
            let Clause::MovesRows { how, other } = clause else { continue };
            if let (Some(other), "CONVERT TABLE") = (other, *how) {
                self.drop_tables(std::slice::from_ref(other), effects);
            } else if let (Some(other), "CONVERT PARTITION") = (other, *how) {
                self.tables.insert(other.clone(), Definition::Unknown("it was a partition".to_owned()));
            }
            let moved = std::iter::once(name).chain(other).filter(|name| self.tables.contains_key(name));
            effects.extend(moved.map(|name| (name.clone(), Effect::ValuesChanged((*how).to_owned()))));
        }
    }

    /// The table after `clauses`. `rewrites` gets each way in which stored values change.
    fn changed(
        &self,
        table: &Table,
        clauses: &[Clause],
        context: &mut Context<'_>,
        rewrites: &mut Vec<String>,
    ) -> Result<Definition> {
        let database = self.databases.get(&table.name.db).cloned().flatten();
        let mut build = || {
            if let Some(Clause::Unreadable(reason)) =
                clauses.iter().find(|clause| matches!(clause, Clause::Unreadable(_)))
            {
                return Err(Stuck::Unknown(reason.clone()));
            }
            let (mut changed, origins) = columns::apply(table, clauses, database.as_ref(), context)?;
            indexes::apply(table, &mut changed, &origins, clauses)?;
            changed.foreign_keys = foreign_keys::after(table, clauses);
            columns::rewrites(table, &changed, &origins, clauses, rewrites);
            Ok(changed)
        };
        match build() {
            Ok(table) => Ok(known(table)),
            Err(Stuck::Unknown(reason)) => {
                rewrites.push(reason.clone());
                Ok(unknown(context, &reason))
            }
            Err(Stuck::Failed(error)) => Err(error),
        }
    }

    fn rename(&mut self, from: &TableName, to: &TableName, effects: &mut Effects) {
        if self.views.remove(from).is_some() {
            self.views.insert(to.clone(), ());
            return;
        }
        let definition = match self.tables.remove(from) {
            Some(Definition::Known(table)) => {
                let mut table = Arc::unwrap_or_clone(table);
                table.former.add_name(from);
                foreign_keys::follow_rename(&mut table, to);
                known(Table { name: to.clone(), ..table })
            }
            Some(other) => other,
            None => {
                Definition::Unknown(format!("it was renamed from `{from}`, whose definition is not known"))
            }
        };
        self.tables.insert(to.clone(), definition);
        self.change_references(from, |key| key.parent = to.clone());
        effects.push((to.clone(), Effect::RenamedFrom(from.clone())));
    }

    fn rename_parent_columns(&mut self, parent: &TableName, clauses: &[Clause]) {
        if foreign_keys::renames(clauses).next().is_some() {
            self.change_references(parent, |key| {
                foreign_keys::rename_columns(&mut key.parent_columns, clauses)
            });
        }
    }

    fn change_references(&mut self, parent: &TableName, change: impl Fn(&mut ForeignKey)) {
        let tables = self.tables.values().filter_map(Definition::table);
        let children: Vec<_> = tables
            .filter(|table| table.foreign_keys.iter().any(|key| key.parent == *parent))
            .cloned()
            .collect();
        for child in children {
            let mut child = Arc::unwrap_or_clone(child);
            child.foreign_keys.iter_mut().filter(|key| key.parent == *parent).for_each(&change);
            self.tables.insert(child.name.clone(), known(child));
        }
    }
}

/// The reason never quotes the statement: a default or a label in it may be a value that a rule hides.
fn unknown(context: &Context<'_>, reason: &str) -> Definition {
    let is_create = matches!(context.logged.statement, Statement::Ddl(Ddl::CreateTable { .. }));
    Definition::Unknown(format!(
        "cannot follow its {} TABLE: {reason}",
        if is_create { "CREATE" } else { "last ALTER" }
    ))
}

fn known(table: Table) -> Definition {
    Definition::Known(Arc::new(table))
}

#[cfg(test)]
mod tests;

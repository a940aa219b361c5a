//! Inspects the server now and then for what its binlog does not say: tables that have come into view, DDL with the
//! binlog turned off, and transactions that are in no file.

use std::collections::BTreeSet;
use std::time::Duration;

use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Column, ColumnType, Definition, GtidSet, Position, Result, Table, TableName};

use super::definitions::{Lookup, Schemas};
use crate::context::Context;
use crate::jobs::{Lane, Task, Workers};
use crate::source::Source;
use crate::tables::{TableEvent, Tables};

const LEAST_PAUSE: Duration = Duration::from_secs(5);
/// The server spends at most one part in this many on inspections.
const DUTY: u32 = 200;

/// What the server showed at one moment.
pub(crate) struct Inspection {
    /// The captured databases, with no indexes.
    catalog: Catalog,
    pub partly_visible: Vec<String>,
    pub purged: GtidSet,
    /// All that it shows was logged before this, if it was logged.
    head: Position,
    cost: Duration,
}

/// Takes inspections beside the stream, and no further one until the stream has reached the last.
pub(crate) enum Inspector {
    Resting { until: Duration },
    Inspecting(Task<Inspection>),
    Waiting(Box<Inspection>),
}

impl Inspector {
    /// The next inspection, once the stream has reached it.
    pub fn poll(
        &mut self,
        position: &Position,
        context: &Context,
        workers: &mut dyn Workers,
    ) -> Result<Option<Box<Inspection>>> {
        let rest = |pause: Duration| Self::Resting { until: context.now() + LEAST_PAUSE.max(pause) };
        match self {
            Self::Resting { until } if *until <= context.now() => {
                *self = Self::Inspecting(Task::start(workers, Lane::Inspection, |source, _| {
                    Inspection::take(source)
                })?);
            }
            Self::Inspecting(task) => match task.next_report() {
                Some(Ok(inspection)) => *self = Self::Waiting(Box::new(inspection)),
                // The stream reports an outage.
                Some(Err(error)) => {
                    tracing::debug!("cannot look at the server's tables: {}", error.summary());
                    *self = rest(Duration::ZERO);
                }
                None => {}
            },
            _ => {}
        }
        if let Self::Waiting(inspection) = self
            && inspection.head <= *position
            && let resting = rest(DUTY * inspection.cost)
            && let Self::Waiting(inspection) = std::mem::replace(self, resting)
        {
            return Ok(Some(inspection));
        }
        Ok(None)
    }
}

impl Inspection {
    pub fn take(source: &mut dyn Source) -> Result<Self> {
        let began = source.context().now();
        let databases = source.captured_databases()?;
        Ok(Self {
            catalog: source.columns(&databases)?,
            partly_visible: source.partly_visible(&databases)?,
            purged: source.purged()?,
            head: source.head()?,
            cost: source.context().now() - began,
        })
    }

    /// Fills in what a checkpoint of format 1 does not know: views, and what a generated column reads.
    pub fn complete(&self, schemas: &mut Schemas<'_>) {
        for name in self.catalog.views.keys().filter(|name| !schemas.catalog.tables.contains_key(name)) {
            schemas.catalog.views.set(name, Some(()));
        }
        for actual in self.catalog.tables.values().filter_map(Definition::table) {
            if let Some(table) = schemas.catalog.table(&actual.name).and_then(|old| with_reads(old, actual)) {
                schemas.define(table);
            }
        }
    }

    /// Enters the databases and tables that have come into view. The stream, `at` a position, must have reached it.
    pub fn discover(
        &self,
        schemas: &mut Schemas<'_>,
        tables: &Tables,
        at: &Position,
        source: &mut dyn Source,
    ) -> Result<()> {
        let context = source.context().clone();
        let known = &schemas.catalog;
        let new_databases: Vec<_> =
            self.catalog.databases.keys().filter(|db| !known.databases.contains_key(*db)).collect();
        let is_new = |name: &&TableName| {
            context.settings.snapshot.new_tables && !known.tables.contains_key(name) && !tables.is_aside(name)
        };
        let new_tables: Vec<_> = self.catalog.captured(&context.filter).filter(is_new).collect();
        // The binlog's filter may leave a new database out.
        if !new_databases.is_empty()
            && let Some(problem) = source.unmet_requirements()?.into_iter().next()
        {
            return Err(problem);
        }
        let databases: BTreeSet<_> =
            new_databases.iter().copied().chain(new_tables.iter().map(|name| &name.db)).cloned().collect();
        if !databases.is_empty() {
            // The stream may have dropped or renamed any of them since the inspection.
            let present = source.columns(&Vec::from_iter(databases))?;
            schemas.look_ahead(at, source)?;
            for (db, collation) in present.databases {
                if new_databases.contains(&&db) && schemas.ahead.databases.get(&db) <= Some(at) {
                    schemas.catalog.databases.insert(db, collation);
                }
            }
            for name in new_tables {
                if present.tables.contains_key(name) && !schemas.ahead.is_replaced_after(name, at) {
                    schemas.discover(name);
                }
            }
        }
        // A database that the account can't see at all is not among those that were inspected.
        schemas.partly_visible.retain(|db| !self.catalog.databases.contains_key(db));
        schemas.partly_visible.extend(self.partly_visible.iter().cloned());
        Ok(())
    }

    /// Recovers the definitions that were changed with the binlog turned off. `has_messages` says whether a table's
    /// topic may have been misled by that.
    pub fn follow_drift(
        &self,
        schemas: &mut Schemas<'_>,
        tables: &Tables,
        has_messages: impl Fn(&TableName) -> bool,
        at: &Position,
        source: &mut dyn Source,
    ) -> Result<()> {
        for seen in self.catalog.tables.values().filter_map(Definition::table) {
            let name = &seen.name;
            let Some(tracked) = schemas.catalog.table(name).cloned() else { continue };
            if !source.context().captures(name)
                || tables.is_aside(name)
                || hidden_difference(&tracked, seen).is_none()
                || source.denial(name)?.is_some()
            {
                continue;
            }
            // Logged DDL, before the inspection or after it, explains most differences.
            if let Lookup::Found(actual) = schemas.look_up(name, at, source)?
                && let Some(difference) = hidden_difference(&tracked, &actual)
            {
                schemas.recover(actual, &format!("it was changed with the binlog turned off: {difference}"));
                if has_messages(name) {
                    schemas.events.push((name.clone(), TableEvent::Drifted));
                }
            }
        }
        Ok(())
    }
}

/// The tracked table with what the server says that its generated columns read, if it lacks any of that.
fn with_reads(tracked: &Table, actual: &Table) -> Option<Table> {
    let mut filled = None;
    for (at, column) in tracked.columns.iter().enumerate().filter(|(_, column)| column.reads.is_none()) {
        let reads = actual.column_index(&column.name).and_then(|at| actual.columns[at].reads.clone());
        if reads.is_some() {
            filled.get_or_insert_with(|| tracked.clone()).columns[at].reads = reads;
        }
    }
    filled
}

/// The first way in which the server's columns differ from the tracked ones that a table map would not show.
fn hidden_difference(tracked: &Table, actual: &Table) -> Option<String> {
    if tracked.columns.len() != actual.columns.len() {
        return None;
    }
    tracked.columns.iter().zip(&actual.columns).find_map(|(old, new)| {
        if !old.is_named(&new.name) {
            return Some(format!("the server has the column `{}` in the place of `{}`", new.name, old.name));
        }
        (!reads_alike(old, new)).then(|| format!("the server defines the column `{}` otherwise", old.name))
    })
}

/// Whether the same bytes in the binlog mean the same value.
fn reads_alike(old: &Column, new: &Column) -> bool {
    use ColumnType as T;
    match (&old.ty, &new.ty) {
        (T::Int { unsigned: a, .. }, T::Int { unsigned: b, .. }) => a == b,
        // Servers print only part of a label that is not ASCII, or all as `?`.
        (T::Enum(a), T::Enum(b)) | (T::Set(a), T::Set(b)) => {
            a.names.iter().zip(&b.names).all(|(a, b)| a == b || a.contains('?') || b.contains('?'))
        }
        _ => match (&old.collation, &new.collation) {
            (Some(a), Some(b)) => a.charset() == b.charset() || old.collation_is_assumed,
            _ => true,
        },
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::Labels;

    use super::*;

    #[test]
    fn names_and_labels_count_but_a_label_that_is_added_or_misprinted_does_not() {
        let table = |names: [&str; 2], labels: &str| {
            let labels = Labels { names: labels.split(' ').map(str::to_owned).collect(), unsure: Vec::new() };
            let columns = names.map(|name| Column::new(name, ColumnType::Enum(labels.clone())));
            Table::new(TableName::new("d", "t"), columns.into(), None)
        };
        let differs =
            |names, labels| hidden_difference(&table(["a", "b"], "x 😀"), &table(names, labels)).is_some();
        assert!(!differs(["A", "b"], "x ? z"));
        assert!(differs(["b", "a"], "x 😀") && differs(["a", "b"], "y 😀"));
    }
}

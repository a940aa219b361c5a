//! Keeps the list of tables to read in step with DDL and with requests.

use std::sync::Arc;

use tailrace_model::{
    Code, Column, ColumnType, Definition, Error, Result, Table, TableName, Warning, WarningKind,
};
use tailrace_mysql::{Scope, is_chunkable};
use tailrace_state::{Progress, Snapshot};

use crate::aside;
use crate::stream::Stream;

fn key_columns(table: &Table) -> Vec<&Column> {
    table.key().into_iter().map(|at| &table.columns[at]).collect()
}

/// Whether a key that was done under one definition is done under the other.
fn orders_alike(old: &Table, new: &Table) -> bool {
    let (before, after) = (key_columns(old), key_columns(new));
    is_chunkable(new)
        && before.len() == after.len()
        && before.iter().zip(&after).all(|(a, b)| {
            let widens = matches!(
                (&a.ty, &b.ty),
                (ColumnType::Int { .. }, ColumnType::Int { .. })
                    | (ColumnType::VarChar { .. }, ColumnType::VarChar { .. })
            );
            a.is_named(&b.name) && a.collation == b.collation && (a.ty == b.ty || widens)
        })
}

impl Stream<'_> {
    /// Replaces what is left to read of a table, and returns what was.
    pub(crate) fn set_snapshot(&mut self, name: &TableName, snapshot: Option<Snapshot>) -> Option<Snapshot> {
        let snapshot = snapshot.filter(|_| !self.is_aside(name));
        if snapshot.is_some() {
            self.checkpoint.begin_era();
        }
        if self.snapshots.queue.iter().any(|chunk| chunk.name() == name) {
            self.snapshots.abandon();
        }
        self.snapshots.paces.remove(name);
        let old = self.checkpoint.snapshots.remove(name);
        if old.is_some() || snapshot.is_some() {
            self.checkpoint.touch_snapshot(name);
        }
        self.checkpoint.snapshots.extend(snapshot.map(|snapshot| (name.clone(), snapshot)));
        if self.snapshots.keyless.take_if(|read| read.name() == name).is_some() {
            aside::resume_cut_read(&mut self.checkpoint, name, &self.options.monitor);
        }
        old
    }

    /// Reads a table once more. A first snapshot must end first: its progress decides which changes flow.
    pub(crate) fn read_again(&mut self, name: &TableName) {
        if let Some(snapshot) = self.checkpoint.snapshots.get_mut(name)
            && self.snapshots.keyless.as_ref().is_some_and(|read| read.name() == name)
        {
            snapshot.then_repeat = true;
            return self.checkpoint.touch_snapshot(name);
        }
        let snapshot = match self.checkpoint.snapshots.get(name).filter(|snapshot| !snapshot.repeat) {
            Some(first) => Snapshot { then_repeat: first.progress != Progress::Unread, ..first.clone() },
            None => Snapshot::repeated(),
        };
        self.set_snapshot(name, Some(snapshot));
    }

    /// Goes on with a snapshot that began under the definition `old`.
    pub(crate) fn carry_snapshot(
        &mut self,
        name: &TableName,
        snapshot: Option<Snapshot>,
        old: Option<&Table>,
    ) {
        let alike =
            old.zip(self.checkpoint.catalog.table(name)).is_some_and(|(old, new)| orders_alike(old, new));
        let snapshot = snapshot.map(|snapshot| {
            if alike || snapshot.progress == Progress::Unread {
                return snapshot;
            }
            let text =
                "its key changed during its snapshot, which starts over; consumers get some rows twice";
            self.options.monitor.warn(Warning::table(WarningKind::RepeatedRead, name, text));
            Snapshot::repeated()
        });
        self.set_snapshot(name, snapshot);
    }

    /// The table's definition, or `None` if the stream must first get further.
    pub(super) fn table_to_read(&mut self, name: &TableName) -> Result<Option<Arc<Table>>> {
        let reason = match self.checkpoint.catalog.tables.get(name) {
            Some(Definition::Known(table)) => {
                match self.settle_collations(table.clone(), &self.resume.position.clone(), |_| false)? {
                    Ok(table) => return Ok(Some(table)),
                    Err(column) => format!("the character set of its column `{column}` is not known"),
                }
            }
            Some(Definition::Unknown(reason)) => reason.clone(),
            Some(Definition::Sequence) | None => {
                self.set_snapshot(name, None);
                return Ok(None);
            }
        };
        self.source.check_access(name)?;
        match self.definition_from_server(name)? {
            Ok(Some(table)) => drop(self.recover(table, &reason)),
            Err(later) => self.snapshots.not_before = later,
            Ok(None) => self.lose_table(name)?,
        }
        Ok(None)
    }

    /// Takes the news that the server has no definition for a table, with no logged DDL to explain that.
    pub(super) fn lose_table(&mut self, name: &TableName) -> Result<()> {
        self.source.check_access(name)?;
        if let Some(Definition::Unknown(reason)) = self.source.catalog(Scope::Table(name))?.tables.get(name) {
            let error = Error::new(Code::SchemaUnknown, format!("cannot read `{name}`")).cause(reason);
            return Err(error.fix("leave it out with `source.exclude_tables`"));
        }
        tracing::info!("`{name}` is not a table any more, so it is not read");
        self.checkpoint.catalog.tables.remove(name);
        self.checkpoint.touch_table(name);
        self.vacated(name);
        Ok(())
    }
}

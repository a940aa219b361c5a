//! Keeps the list of tables to read in step with DDL and with requests.

use std::sync::Arc;

use tailrace_model::{Code, ColumnType, Definition, Error, Result, Table, TableName, Warning, WarningKind};
use tailrace_mysql::is_chunkable;
use tailrace_state::{Progress, Snapshot};

use super::route::key_columns;
use crate::stream::Stream;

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
        old
    }

    /// Reads a table once more. A first snapshot must end first: its progress decides which changes flow.
    pub(crate) fn read_again(&mut self, name: &TableName) {
        let snapshot = match self.checkpoint.snapshots.get(name).filter(|snapshot| !snapshot.repeat) {
            Some(first) => Snapshot { then_repeat: first.progress != Progress::Unread, ..first.clone() },
            None => Snapshot { repeat: true, ..Snapshot::default() },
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
            Snapshot { repeat: true, ..Snapshot::default() }
        });
        self.set_snapshot(name, snapshot);
    }

    /// The table's definition, or `None` if the stream must first get further.
    pub(super) fn table_to_read(&mut self, name: &TableName) -> Result<Option<Arc<Table>>> {
        let reason = match self.checkpoint.catalog.tables.get(name) {
            Some(Definition::Known(table)) => return Ok(Some(table.clone())),
            Some(Definition::Unknown(reason)) => reason.clone(),
            Some(Definition::Sequence) | None => {
                self.set_snapshot(name, None);
                return Ok(None);
            }
        };
        match self.definition_from_server(name)? {
            Ok(Some(table)) => drop(self.recover(table, &reason)),
            Err(later) => self.snapshots.not_before = later,
            Ok(None) => {
                return Err(Error::new(Code::SchemaUnknown, format!("cannot read `{name}`"))
                    .cause(reason)
                    .fix("grant SELECT on it, or leave it out with `source.exclude_tables`"));
            }
        }
        Ok(None)
    }
}

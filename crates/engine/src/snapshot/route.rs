//! What becomes of a change to a table that is still to be read.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use tailrace_model::{Change, Column, Key, Result, Row, Table, TableName};
use tailrace_mysql::{compare_keys, is_chunkable};
use tailrace_state::Progress;

use crate::stream::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interest {
    Publish,
    /// A snapshot will read their result.
    Ignore,
    /// Each goes through [`Stream::route`].
    Route,
}

pub(super) fn key_columns(table: &Table) -> Vec<Column> {
    table.key().into_iter().map(|at| table.columns[at].clone()).collect()
}

impl Stream<'_> {
    /// Notes that the table changes, and says what to do with the rows.
    pub(crate) fn interest(&mut self, name: &TableName) -> Interest {
        let Some(snapshot) = self.checkpoint.snapshots.get(name) else {
            return if self.is_aside(name) { Interest::Ignore } else { Interest::Publish };
        };
        let state = &mut self.snapshots;
        state.queue.iter_mut().filter(|chunk| chunk.name() == name).for_each(|chunk| chunk.is_dirty = true);
        let has_key = || self.checkpoint.catalog.table(name).is_some_and(|table| is_chunkable(table));
        if state.overlays.contains_key(name) {
            Interest::Route
        } else if snapshot.repeat {
            Interest::Publish
        } else if snapshot.progress != Progress::Unread || state.may_have_leaked && has_key() {
            Interest::Route
        } else {
            Interest::Ignore
        }
    }

    /// Those of an event's keys that a first snapshot has passed. Judging them together costs at most one
    /// query for hundreds of rows.
    pub(crate) fn done_keys(
        &mut self,
        table: &Table,
        keys: impl FnOnce() -> Result<HashSet<Key>>,
    ) -> Result<HashSet<Key>> {
        let first = self.checkpoint.snapshots.get(&table.name).filter(|snapshot| !snapshot.repeat);
        let Some(Progress::Through(through)) = first.map(|snapshot| &snapshot.progress) else {
            return Ok(HashSet::new());
        };
        let keys: Vec<_> = keys()?.into_iter().collect();
        let orders = compare_keys(
            &mut self.source.connection,
            &key_columns(table),
            &keys.iter().collect::<Vec<_>>(),
            through,
        )?;
        Ok(keys.into_iter().zip(orders).filter(|(_, order)| order.is_le()).map(|(key, _)| key).collect())
    }

    /// Collects a change for the chunks in flight, and returns the part of it to publish. A change of key
    /// is a delete and an insert, judged apart.
    pub(crate) fn route<'r>(
        &mut self,
        table: &Table,
        change: Change<'r>,
        done: &HashSet<Key>,
    ) -> Result<Option<Change<'r>>> {
        let Some(snapshot) = self.checkpoint.snapshots.get(&table.name) else { return Ok(Some(change)) };
        let [before, after] = change.images();
        let columns = table.key();
        let key = |row: Option<Row<'_>>| row.map(|row| Key::of(row, &columns));
        let (old, new) = (key(before), key(after));
        let is_same = old == new;
        let is_done =
            |key: &Option<Key>| snapshot.repeat || key.as_ref().is_some_and(|key| done.contains(key));
        let (old_is_done, new_is_done) = (is_done(&old), is_done(&new));
        let state = &mut self.snapshots;
        if let Some(overlay) = state.overlays.get_mut(&table.name) {
            for (key, row, is_done) in [(old, None, old_is_done), (new, after, new_is_done)] {
                if let Some(key) = key.filter(|_| snapshot.repeat || !is_done) {
                    overlay.set(key, row, state.passed.load(Relaxed));
                }
            }
            if state.overlays.values().map(|overlay| overlay.bytes).sum::<usize>()
                > self.options.budget.overlay_bytes()
            {
                tracing::debug!("`{}` changes faster than a chunk can be read; trying again", table.name);
                state.abandon();
                state.not_before = self.source.head()?;
            }
        }
        // A row that was sent and never checkpointed would otherwise outlive its delete.
        let deletes = old_is_done || state.may_have_leaked && !is_same;
        Ok(match (before.filter(|_| deletes), after.filter(|_| new_is_done)) {
            (Some(before), Some(after)) => Some(Change::Update { before, after }),
            (Some(before), None) => Some(Change::Delete(before)),
            (None, after) => after.map(Change::Insert),
        })
    }
}

//! What becomes of a change to a table that is still to be read.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use tailrace_model::{Change, Key, Result, Row, Table, TableName};
use tailrace_mysql::{KeyOrder, is_chunkable};
use tailrace_state::{Progress, Snapshot};

use crate::stream::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interest {
    Publish,
    /// A snapshot will read their result.
    Ignore,
    /// Each goes through [`Stream::route`].
    Route,
    /// They wait behind the rows of a table with no key.
    Defer,
}

impl Stream<'_> {
    /// What to do with the table's changes.
    pub(crate) fn interest(&self, name: &TableName) -> Interest {
        let Some(snapshot) = self.checkpoint.snapshots.get(name) else {
            return if self.is_aside(name) { Interest::Ignore } else { Interest::Publish };
        };
        let state = &self.snapshots;
        let has_key = || self.checkpoint.catalog.table(name).is_some_and(|table| is_chunkable(table));
        if state.keyless.as_ref().is_some_and(|read| read.name() == name) {
            Interest::Defer
        } else if state.overlays.contains_key(name) {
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
        let Some(Snapshot { progress: Progress::Through(through), descending, .. }) = first else {
            return Ok(HashSet::new());
        };
        let keys: Vec<_> = keys()?.into_iter().collect();
        let orders = KeyOrder::new(table, descending).compare(
            &mut self.source.connection,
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
            if state.overlay_bytes() > self.options.budget.overlay_bytes() {
                self.make_room(&table.name)?;
            }
        }
        // A row that was sent and never checkpointed would otherwise outlive its delete.
        let deletes = old_is_done || self.snapshots.may_have_leaked && !is_same;
        Ok(match (before.filter(|_| deletes), after.filter(|_| new_is_done)) {
            (Some(before), Some(after)) => Some(Change::Update { before, after }),
            (Some(before), None) => Some(Change::Delete(before)),
            (None, after) => after.map(Change::Insert),
        })
    }

    /// Forgets the changes outside the ranges that are being read: a later chunk will see them. If that is not enough,
    /// the chunks start over, smaller.
    fn make_room(&mut self, name: &TableName) -> Result<()> {
        let state = &mut self.snapshots;
        state.take_reports()?;
        let mut chunks = state.queue.iter().filter(|chunk| chunk.name() == name);
        let (Some(first), Some(overlay)) = (chunks.next(), state.overlays.get_mut(name)) else {
            return Ok(());
        };
        let (upper, rows) = (chunks.next_back().unwrap_or(first).upper.clone().flatten(), first.rows);
        let inside =
            overlay.keys_within(first.reader.order(), &mut self.source.connection, [&first.lower, &upper])?;
        overlay.keep_only(&inside);
        // A few rows are kept whatever their size, or a large one that keeps changing would never be read.
        let is_few = inside.len() <= state.queue.len() && state.overlays.len() == 1;
        if !is_few && state.overlay_bytes() > self.options.budget.overlay_bytes() / 2 {
            tracing::debug!(
                "`{name}` changes faster than a chunk can be read; trying again with smaller ones"
            );
            state.paces.entry(name.clone()).and_modify(|pace| pace.most_rows = (rows / 4).max(1));
            state.abandon();
            state.not_before = self.source.head()?;
        }
        Ok(())
    }
}

//! The stream's changes to rows that are being read.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_model::{Key, Result, Row, RowBuf};

use crate::source::{Source, TableRead};

/// What an entry costs beside its row.
const ENTRY_BYTES: usize = 256;

struct Entry {
    /// `None` if the row was deleted.
    row: Option<RowBuf>,
    /// How many transactions the stream had passed before the change.
    passed: u64,
}

impl Entry {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.row.as_ref().map_or(0, |row| 2 * row.size())
    }
}

#[derive(Default)]
pub(super) struct Overlay {
    entries: BTreeMap<Key, Entry>,
    pub bytes: usize,
}

impl Overlay {
    pub fn set(&mut self, key: Key, row: Option<Row<'_>>, passed: u64) {
        let entry = Entry { row: row.map(Row::to_buf), passed };
        self.bytes += entry.bytes();
        self.bytes -= self.entries.insert(key, entry).map_or(0, |old| old.bytes());
    }

    pub fn keys_within(
        &self,
        read: &TableRead,
        after: Option<&Key>,
        through: Option<&Key>,
        source: &mut dyn Source,
    ) -> Result<BTreeSet<Key>> {
        let mut inside: Vec<_> = self.entries.keys().collect();
        for (bound, keeps_greater) in [(through, false), (after, true)] {
            let Some(bound) = bound else { continue };
            let mut orders = source.compare_keys(read, &inside, bound)?.into_iter();
            inside.retain(|_| orders.next().is_some_and(|order| order.is_gt() == keeps_greater));
        }
        Ok(inside.into_iter().cloned().collect())
    }

    pub fn take(&mut self, key: &Key) -> Option<RowBuf> {
        let entry = self.entries.remove(key)?;
        self.bytes -= entry.bytes();
        entry.row
    }

    /// Drops the changes that every read in flight is sure to see.
    pub fn forget_before(&mut self, passed: u64) {
        self.retain(|_, entry| entry.passed >= passed);
    }

    pub fn keep_only(&mut self, keys: &BTreeSet<Key>) {
        self.retain(|key, _| keys.contains(key));
    }

    fn retain(&mut self, keeps: impl Fn(&Key, &Entry) -> bool) {
        self.entries.retain(|key, entry| keeps(key, entry));
        self.bytes = self.entries.values().map(Entry::bytes).sum();
    }
}

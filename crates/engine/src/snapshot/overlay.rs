//! The stream's changes to rows that are being read. Images are whole, so the last change to a key is its
//! row, whether the read saw that change or not.

use std::collections::{HashMap, HashSet};

use tailrace_model::{Key, Result, Row, RowBuf};
use tailrace_mysql::{Connection, KeyOrder};

/// What an entry costs beside its row.
const ENTRY_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Overlay {
    /// Each key's row, or `None` if it was deleted, with the number of transactions passed by then.
    rows: HashMap<Key, (u64, Option<RowBuf>)>,
    pub bytes: usize,
}

fn cost(row: Option<&RowBuf>) -> usize {
    ENTRY_BYTES + row.map_or(0, |row| 2 * row.size())
}

impl Overlay {
    pub fn set(&mut self, key: Key, row: Option<Row<'_>>, passed: u64) {
        let row = row.map(Row::to_buf);
        self.bytes += cost(row.as_ref());
        if let Some((_, old)) = self.rows.insert(key, (passed, row)) {
            self.bytes -= cost(old.as_ref());
        }
    }

    /// Its keys after `lower` and through `upper`.
    pub fn keys_within(
        &self,
        order: &KeyOrder,
        connection: &mut Connection,
        [lower, upper]: [&Option<Key>; 2],
    ) -> Result<HashSet<Key>> {
        let mut inside: Vec<_> = self.rows.keys().collect();
        for (bound, keeps_greater) in [(upper, false), (lower, true)] {
            let Some(bound) = bound else { continue };
            let mut orders = order.compare(connection, &inside, bound)?.into_iter();
            inside.retain(|_| orders.next().is_some_and(|order| order.is_gt() == keeps_greater));
        }
        Ok(inside.into_iter().cloned().collect())
    }

    pub fn take(&mut self, key: &Key) -> Option<RowBuf> {
        let (_, row) = self.rows.remove(key)?;
        self.bytes -= cost(row.as_ref());
        row
    }

    /// Drops the changes that every read in flight is sure to see.
    pub fn forget_before(&mut self, passed: u64) {
        self.retain(|_, at| at >= passed);
    }

    pub fn keep_only(&mut self, keys: &HashSet<Key>) {
        self.retain(|key, _| keys.contains(key));
    }

    fn retain(&mut self, keeps: impl Fn(&Key, u64) -> bool) {
        self.rows.retain(|key, (at, _)| keeps(key, *at));
        self.bytes = self.rows.values().map(|(_, row)| cost(row.as_ref())).sum();
    }
}

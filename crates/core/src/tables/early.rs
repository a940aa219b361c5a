//! The rows that consumers have of a table whose first snapshot has not reached them.
//!
//! Every change is published when it is logged. If consumers lack the row that it changes, a READ of that goes first.
//! The row that it leaves is then early, and the snapshot leaves it out. In a table that is read whole, equal rows are
//! counted.

use std::collections::BTreeMap;

use openssl::sha::{Sha256, sha256};
use tailrace_model::{Key, KeyPart, Result, Row, Table, TableName, Tracked};
use tailrace_state::EarlyRow;

use crate::context::Context;

const PREFIX: usize = 8;

fn prefix(name: &TableName) -> [u8; PREFIX] {
    std::array::from_fn({
        let hash = sha256(name.quoted().as_bytes());
        move |at| hash[at]
    })
}

/// Names the rows of one table. The checkpoint must not show a hidden value, so a rule's secret is part of the hash.
#[derive(Clone)]
pub(crate) struct RowNamer {
    prefix: [u8; PREFIX],
    keyed: Sha256,
    columns: Vec<usize>,
}

impl RowNamer {
    pub fn new(context: &Context, table: &Table) -> Result<Self> {
        let mut keyed = Sha256::new();
        if let Some(secret) = context.rules().key_secret(table)? {
            keyed.update(secret.expose().as_bytes());
        }
        let shown = context.rules().hiding(table).shown();
        let columns = if table.is_chunkable() {
            table.key()
        } else {
            (0..shown.len()).filter(|&at| shown[at]).collect()
        };
        Ok(Self { prefix: prefix(&table.name), keyed, columns })
    }

    /// A checksum of all that its names depend on, besides the table's definition.
    pub fn form(&self) -> u32 {
        crc32fast::hash(&self.keyed.clone().finish()) ^ self.columns.len() as u32
    }

    pub fn name(&self, row: Row<'_>) -> EarlyRow {
        let mut hash = self.keyed.clone();
        for part in Key::of(row, &self.columns).0 {
            let bytes = match part {
                KeyPart::Number(number) => number.to_le_bytes().into(),
                KeyPart::Decimal(text) => text.into_bytes(),
                KeyPart::Bytes(bytes) => [&[0], &bytes[..]].concat(),
            };
            hash.update(&bytes.len().to_le_bytes());
            hash.update(&bytes);
        }
        let hash = hash.finish();
        EarlyRow(std::array::from_fn(|at| if at < PREFIX { self.prefix[at] } else { hash[at] }))
    }
}

pub(crate) struct EarlyRows {
    pub counts: Tracked<EarlyRow, u32>,
    sizes: BTreeMap<[u8; PREFIX], usize>,
}

fn table_of(row: &EarlyRow) -> [u8; PREFIX] {
    std::array::from_fn(|at| row.0[at])
}

impl EarlyRows {
    /// Keeps those of these tables alone.
    pub fn new<'a>(mut counts: Tracked<EarlyRow, u32>, tables: impl Iterator<Item = &'a TableName>) -> Self {
        let mut sizes: BTreeMap<_, _> = tables.map(|name| (prefix(name), 0)).collect();
        counts.retain(|row, _| sizes.get_mut(&table_of(row)).map(|size| *size += 1).is_some());
        Self { counts, sizes }
    }

    pub fn size(&self, name: &TableName) -> usize {
        if self.counts.is_empty() { 0 } else { self.sizes.get(&prefix(name)).copied().unwrap_or(0) }
    }

    pub fn clear(&mut self, name: &TableName) {
        if self.size(name) > 0 {
            let prefix = prefix(name);
            self.sizes.remove(&prefix);
            self.counts.retain(|row, _| table_of(row) != prefix);
        }
    }

    /// Takes one such row away. Returns false if there is none.
    pub fn take(&mut self, row: EarlyRow) -> bool {
        let Some(&count) = self.counts.get(&row) else { return false };
        self.counts.set(&row, (count > 1).then(|| count - 1));
        *self.sizes.entry(table_of(&row)).or_insert(1) -= usize::from(count == 1);
        true
    }

    /// Takes a change's rows, as far as they are unread. Returns whether consumers lack the one before.
    pub fn change(&mut self, before: Option<EarlyRow>, after: Option<EarlyRow>) -> bool {
        if before == after && before.is_some_and(|row| self.counts.contains_key(&row)) {
            return false;
        }
        let is_lacking = before.is_some_and(|row| !self.take(row));
        if let Some(row) = after {
            let count = self.counts.get(&row).copied().unwrap_or(0);
            self.counts.insert(row, count + 1);
            *self.sizes.entry(table_of(&row)).or_default() += usize::from(count == 0);
        }
        is_lacking
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_read_before_its_first_change_alone_and_equal_rows_are_counted() {
        let mut early = EarlyRows::new(Tracked::default(), [].iter());
        let [a, b] = [1, 2].map(|byte| Some(EarlyRow([byte; 24])));
        let steps = [(a, a), (a, b), (None, b), (a, None), (b, None), (b, None), (b, None)];
        assert_eq!(
            steps.map(|(before, after)| early.change(before, after)),
            [true, false, false, true, false, false, true]
        );
        assert!(early.counts.is_empty());
    }
}

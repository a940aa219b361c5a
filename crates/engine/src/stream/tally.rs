//! How far a transaction has got.

use std::collections::BTreeMap;
use std::rc::Rc;

use tailrace_format::Order;
use tailrace_model::TableName;
use tailrace_state::Partial;

#[derive(Default)]
pub(super) struct Count {
    pub seen: u64,
    /// Rows that were committed before a restart.
    pub done: u64,
    records: u64,
    /// The rows before the last that made a record.
    before_last: u64,
}

impl Count {
    /// The place of the next record, in a transaction that has had `total`.
    pub fn order(&self, total: u64) -> Order {
        Order { in_transaction: total, in_table: self.records }
    }

    /// Counts what the last row seen has made.
    pub fn add(&mut self, records: u64, total: &mut u64) {
        (self.records, self.before_last) = (self.records + records, self.seen - 1);
        *total += records;
    }
}

#[derive(Default)]
pub(super) struct Tally {
    pub tables: BTreeMap<Rc<TableName>, Count>,
    /// The records of all tables.
    pub total: u64,
}

impl Tally {
    pub fn after(done: Partial) -> Self {
        let mut tally =
            Self { total: done.records.iter().map(|(_, records)| records).sum(), ..Self::default() };
        done.rows
            .into_iter()
            .for_each(|(name, rows)| tally.tables.entry(Rc::new(name)).or_default().done = rows);
        done.records
            .into_iter()
            .for_each(|(name, records)| tally.tables.entry(Rc::new(name)).or_default().records = records);
        tally
    }

    /// Each table's records. `held` is the table whose last one the sink does not have yet.
    pub fn records(&self, held: Option<&TableName>) -> Vec<(TableName, u64)> {
        let records = self
            .tables
            .iter()
            .map(|(name, count)| (TableName::clone(name), count.records - u64::from(held == Some(name))));
        records.filter(|(_, records)| *records > 0).collect()
    }

    /// Each table's rows that a restart can pass over.
    pub fn rows(&self, held: Option<&TableName>) -> Vec<(TableName, u64)> {
        let rows = |name, count: &Count| {
            if held == Some(name) { count.before_last } else { count.seen.max(count.done) }
        };
        self.tables.iter().map(|(name, count)| (TableName::clone(name), rows(name, count))).collect()
    }
}

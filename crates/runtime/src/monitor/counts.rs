//! What a pipeline has sent, and how soon.

use std::collections::BTreeMap;

use serde::Serialize;
use tailrace_model::TableName;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TableCounts {
    pub rows: u64,
    pub bytes: u64,
    pub errors: u64,
}

/// The time from each transaction's commit to the sink's acknowledgement.
#[derive(Clone, Debug, Default)]
pub struct Delays {
    /// For each of [`Self::BOUNDS`], and then for any longer.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    pub seconds: f64,
}

impl Delays {
    pub const BOUNDS: [f64; 14] =
        [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 3600.0];

    pub(crate) fn add(&mut self, seconds: f64) {
        self.counts[Self::BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
        self.seconds += seconds;
    }
}

/// What is too large for the status.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// In the order of their first rows or errors, so that a cap on their number always keeps the same ones.
    pub tables: Vec<(TableName, TableCounts)>,
    places: BTreeMap<TableName, usize>,
    pub errors: BTreeMap<&'static str, u64>,
    pub delays: Delays,
}

impl Counts {
    pub fn of(&self, name: &TableName) -> TableCounts {
        self.places.get(name).map(|&at| self.tables[at].1).unwrap_or_default()
    }

    pub(crate) fn table(&mut self, name: &TableName) -> &mut TableCounts {
        let at = self.places.get(name).copied().unwrap_or_else(|| {
            self.places.insert(name.clone(), self.tables.len());
            self.tables.push((name.clone(), TableCounts::default()));
            self.tables.len() - 1
        });
        &mut self.tables[at].1
    }
}

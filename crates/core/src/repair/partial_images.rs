//! Matches the `before` images of a table with no key to their rows, where they lack a column that those had.
//!
//! Such a table's rows are counted by today's columns. If a column was dropped and has come back, a row that was deleted
//! in between would count as plus one with its value and minus one without. A second reading of the topic finds those pairs.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use tailrace_format::Members;
use tailrace_format::canonical::CanonicalRow;
use tailrace_model::{Column, Received};

/// Beyond this much in rows, or this many that are alike, pairs are left. A repair then sends both halves, which keeps the
/// count right.
const MOST_BYTES: usize = 64 << 20;
const MOST_ALIKE: usize = 1000;

/// The digests of the name and the value of each column that an image has.
type Cells = BTreeMap<u64, u64>;

fn digest(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

#[derive(Default)]
pub(super) struct PartialImages {
    /// For each column: whether some image has had it, and whether a `before` has lacked it since.
    columns: Vec<[bool; 2]>,
    /// The rows that consumers hold, by the columns that no image lacks.
    rows: HashMap<u64, Vec<(Cells, CanonicalRow)>>,
    bytes: usize,
    /// Each row, the image that has taken it away, and the place of that image's message.
    pub pairs: Vec<(CanonicalRow, CanonicalRow, Received<'static>)>,
}

impl PartialImages {
    /// Takes an image in the first reading.
    pub fn note(&mut self, columns: &[Column], image: &Members<'_>, exists: bool) {
        self.columns.resize(columns.len(), [false; 2]);
        for (at, (column, [was_there, is_lacked])) in columns.iter().zip(&mut self.columns).enumerate() {
            let is_there = image.get(&column.name, at).is_some();
            *is_lacked |= *was_there && !is_there && !exists;
            *was_there |= is_there;
        }
    }

    pub fn has_any(&self) -> bool {
        self.columns.iter().any(|[_, is_lacked]| *is_lacked)
    }

    /// Takes an image in the second reading, with its canonical `row`.
    pub fn follow(
        &mut self,
        columns: &[Column],
        image: &Members<'_>,
        row: &CanonicalRow,
        exists: bool,
        message: &Received<'_>,
    ) {
        let cells: Cells = image.iter().map(|(name, json)| (digest(name), digest(json))).collect();
        let steady =
            columns.iter().zip(&self.columns).enumerate().filter(|(_, (_, [_, is_lacked]))| !is_lacked);
        let group = digest(Vec::from_iter(
            steady.map(|(at, (column, _))| image.get(&column.name, at).unwrap_or("null")),
        ));
        if exists && self.bytes < MOST_BYTES {
            let rows = self.rows.entry(group).or_default();
            if rows.len() < MOST_ALIKE {
                self.bytes += 3 * row.row.len() + 32 * cells.len();
                rows.push((cells, row.clone()));
            }
        } else if let (false, Some(rows)) = (exists, self.rows.get_mut(&group)) {
            let null = digest("null");
            let agrees = |(held, _): &(Cells, CanonicalRow)| {
                cells.iter().all(|(name, value)| held.get(name).unwrap_or(&null) == value)
            };
            // Of several it is the latest. That does not depend on today's columns, so every repair chooses alike.
            let found = rows
                .iter()
                .rposition(agrees)
                .or_else(|| rows.iter().rposition(|(_, held)| held.key == row.key));
            if let Some((_, held)) = found.map(|at| rows.remove(at))
                && held.key != row.key
            {
                let Received { partition, offset, time, .. } = *message;
                self.pairs.push((
                    held,
                    row.clone(),
                    Received { partition, offset, time, ..Received::default() },
                ));
            }
        }
    }

    pub fn truncate(&mut self) {
        self.rows.clear();
        self.pairs.clear();
        self.bytes = 0;
    }
}

//! What has been learnt of a table while reading it.

use std::time::Duration;

/// Until a table's rows have been measured.
const FIRST_CHUNK_ROWS: u64 = 2000;
/// How long a table that can't be read now is left alone, at first and at most.
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    /// The server's rough count of the table's rows.
    pub rows: Option<u64>,
    pub seconds_left: Option<u64>,
}

pub(super) struct ReadStats {
    began: Duration,
    /// The rows that had been published by then.
    rows_then: u64,
    pub estimated_rows: Option<u64>,
    pub row_bytes: Option<usize>,
    /// Changes to a chunk's range must fit in memory, so a busy table gets smaller chunks.
    pub most_rows: u64,
    /// What `most_rows` can never grow past.
    pub ceiling: u64,
    /// The attempts in a row that have come to nothing, and when the next may begin.
    pub setbacks: u32,
    pub rests_until: Duration,
}

impl ReadStats {
    pub fn new(now: Duration, rows_then: u64) -> Self {
        Self {
            began: now,
            rows_then,
            estimated_rows: None,
            row_bytes: None,
            most_rows: u64::MAX,
            ceiling: u64::MAX,
            setbacks: 0,
            rests_until: now,
        }
    }

    /// How many rows a chunk of this size should ask for.
    pub fn chunk_rows(&self, bytes: usize) -> u64 {
        let fitting = self.row_bytes.map_or(FIRST_CHUNK_ROWS, |row| (bytes * 4 / 5 / row.max(1)) as u64);
        fitting.min(self.most_rows).min(self.ceiling)
    }

    pub fn note_chunk(&mut self, rows: usize, bytes: usize) {
        self.row_bytes = bytes.checked_div(rows).or(self.row_bytes);
        self.most_rows = self.most_rows.saturating_add(self.most_rows.div_ceil(4));
        self.setbacks = 0;
    }

    pub fn rest(&mut self, now: Duration) {
        self.rests_until = now + LONGEST_REST.min(FIRST_REST * (1 << self.setbacks.min(8)) / 2);
    }

    pub fn estimate(&self, published: u64, now: Duration) -> Estimate {
        let Some(rows) = self.estimated_rows.map(|rows| rows.max(published)) else {
            return Estimate::default();
        };
        let rate = published.saturating_sub(self.rows_then) as f64 / (now - self.began).as_secs_f64();
        let seconds_left = (rate > 0.0).then(|| ((rows - published) as f64 / rate).ceil() as u64);
        Estimate { rows: Some(rows), seconds_left }
    }
}

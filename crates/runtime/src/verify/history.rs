//! Decides from all that was seen of a key whether its topic agrees with its table.

use serde::Serialize;
use tailrace_core::repair::{Version, Versions};

use super::spill::{Entry, Seen};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The table has the row, and the topic does not.
    Missing,
    /// The topic has a row that the table does not.
    Extra,
    Different,
    /// The key has a row in another partition than that of its last message.
    Split,
}

#[derive(Debug, PartialEq)]
pub(super) struct Verdict {
    pub kind: Kind,
    /// More than one only in a table with no key.
    pub rows: u64,
}

/// A row's digest, or `None` where there is no row.
type Digest = Option<u64>;

/// Takes a key's entries from the topic, then from the table, and then from the binlog.
#[derive(Default)]
pub(super) struct KeyHistory {
    topic: Versions<()>,
    stored: Digest,
    stored_rows: u64,
    /// Those of the table's rows that have come since the checkpoint.
    later_rows: u64,
    /// The number of entries from the binlog, and the first, which is the row at the checkpoint.
    logged: u64,
    first_logged: Digest,
    held_was_logged: bool,
    stored_was_logged: bool,
}

impl KeyHistory {
    pub fn add(&mut self, entry: &Entry<'_>) {
        let Entry { digest, exists, partition, time, .. } = *entry;
        let row = exists.then_some(digest);
        match entry.seen {
            Seen::Topic => self.topic.add(Version { digest, exists, partition, time }, ()),
            Seen::Table if !exists => self.later_rows += 1,
            Seen::Table => {
                // Several rows can have one key if a rule chooses its columns.
                if self.stored_rows == 0 || row == self.held() {
                    self.stored = row;
                }
                self.stored_rows += 1;
            }
            Seen::Binlog => {
                if self.logged == 0 {
                    self.first_logged = row;
                }
                self.logged += 1;
                self.held_was_logged |= row == self.held();
                self.stored_was_logged |= row == self.stored;
            }
        }
    }

    fn held(&self) -> Digest {
        self.topic.held().map(|(version, ())| version.digest)
    }

    pub fn has_strays(&self) -> bool {
        self.topic.strays().next().is_some()
    }

    /// With `is_aside`, the topic has had nothing since the checkpoint. `is_own_key` is false if a chunk's read can miss a
    /// row that keeps its key.
    pub fn compare(&self, is_aside: bool, is_own_key: bool) -> Option<Verdict> {
        let held = self.held();
        let wanted = if self.logged > 0 { self.first_logged } else { self.stored };
        let topic_fits = held == wanted || !is_aside && self.held_was_logged;
        let table_fits = self.logged == 0 || self.stored_was_logged || !is_own_key && self.stored_rows != 1;
        let (has_held, has_wanted) = match (topic_fits, table_fits) {
            (true, true) => return None,
            (true, false) => (held.or(wanted).is_some() || self.stored.is_none(), self.stored.is_some()),
            (false, _) => (held.is_some(), wanted.is_some()),
        };
        let kind = match (has_held, has_wanted) {
            (false, _) => Kind::Missing,
            (_, false) => Kind::Extra,
            _ => Kind::Different,
        };
        Some(Verdict { kind, rows: 1 })
    }

    /// For a table with no key, where the whole row is the key and only its number can differ.
    pub fn compare_counts(&self) -> Option<Verdict> {
        let held = self.topic.count();
        let stored = self.stored_rows.saturating_sub(self.later_rows) as i64;
        let rows = held.abs_diff(stored);
        let kind = if held > stored { Kind::Extra } else { Kind::Missing };
        // Each change has two entries.
        (rows > self.logged / 2).then_some(Verdict { kind, rows })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A digit is a version, and `-` before it takes that away. `@` moves on to another partition.
    fn history(topic: &str, table: &str, binlog: &str) -> KeyHistory {
        let (mut history, mut partition) = (KeyHistory::default(), 0);
        for (seen, words) in [(Seen::Topic, topic), (Seen::Table, table), (Seen::Binlog, binlog)] {
            for word in words.split_whitespace() {
                partition += i32::from(word.starts_with('@'));
                let (copy, exists) = (&word.as_bytes()[word.len() - 1..], !word.contains('-'));
                history.add(&Entry { seen, exists, digest: copy[0].into(), partition, ..Entry::default() });
            }
        }
        history
    }

    fn outline(verdict: Option<Verdict>) -> String {
        verdict.map(|found| format!("{:?} {}", found.kind, found.rows)).unwrap_or_default()
    }

    #[test]
    fn a_topic_may_hold_any_version_that_is_in_flight_and_no_other() {
        for (topic, table, binlog, expected) in [
            ("1", "1", "", ""),
            ("1 -1", "", "", ""),
            ("1", "2", "", "Different 1"),
            ("1 -1", "2", "", "Missing 1"),
            ("1", "", "", "Extra 1"),
            ("1", "3", "1 2 2 3", ""),
            ("1 -1 2", "1", "1 2 2 3", ""),
            ("", "", "-1 1 1 -1", ""),
            ("9", "2", "1 2", "Different 1"),
            ("9", "1", "-1 1", "Extra 1"),
            ("2", "9", "1 2", "Different 1"),
            ("2", "", "1 2", "Extra 1"),
            ("1 @-1", "", "", ""),
            ("-1 @1", "", "", ""),
            ("1 2 @-1", "2", "", ""),
            ("-1 2 @1", "2", "", ""),
        ] {
            assert_eq!(
                outline(history(topic, table, binlog).compare(false, true)),
                expected,
                "{topic} | {table} | {binlog}"
            );
        }
        assert_eq!(outline(history("2", "2", "1 2").compare(true, true)), "Different 1");
    }

    #[test]
    fn rows_with_no_key_are_counted() {
        for (topic, table, binlog, expected) in [
            ("1 1 -1", "1", "", ""),
            ("1 1 1", "1", "", "Extra 2"),
            ("1", "1 1", "", "Missing 1"),
            ("-1", "", "", "Missing 1"),
            ("1", "1 1", "-1 1", ""),
            ("1", "1 1 1 -1", "", "Missing 1"),
            ("1", "1 1 1", "-1 1", "Missing 2"),
        ] {
            assert_eq!(
                outline(history(topic, table, binlog).compare_counts()),
                expected,
                "{topic} | {table} | {binlog}"
            );
        }
    }
}

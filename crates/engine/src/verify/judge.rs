//! Decides from all the sights of a key whether its topic agrees with its table.

use serde::Serialize;
use smallvec::SmallVec;

use super::spill::{Entry, Seen};

/// How many versions are kept in the count that settles a tie between partitions.
const COUNTED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The table has the row, and the topic does not.
    Missing,
    /// The topic has a row that the table does not.
    Extra,
    Different,
}

#[derive(Clone, Debug, Default)]
struct Version {
    /// `None` if there is no row.
    digest: Option<u64>,
    copy: Box<[u8]>,
}

impl Version {
    fn of(entry: &Entry<'_>) -> Self {
        Self { digest: entry.exists.then_some(entry.digest), copy: entry.copy.into() }
    }
}

/// The last message of one partition.
struct Last {
    partition: i32,
    time: i64,
    version: Version,
}

#[derive(Debug, PartialEq)]
pub(super) struct Verdict<'a> {
    pub kind: Kind,
    /// More than one only in a table with no key.
    pub rows: u64,
    /// The copies of what the topic holds and of what it should, unless that can't be told yet.
    pub mend: Option<[&'a [u8]; 2]>,
}

/// Takes a key's entries from the topic, then from the table, and then from the binlog.
#[derive(Default)]
pub(super) struct Case {
    lasts: SmallVec<[Last; 1]>,
    /// How often each version was put, less how often it was taken away, where that is not 0.
    balance: SmallVec<[(u64, i64); 1]>,
    stored: Version,
    stored_rows: u64,
    /// Those of them that have come since the checkpoint.
    later_rows: u64,
    /// What the row was at the checkpoint, if the binlog has changed it since.
    first: Option<Version>,
    logged: u64,
    held_was_logged: bool,
    stored_was_logged: bool,
}

impl Case {
    pub fn add(&mut self, entry: &Entry<'_>) {
        let version = Version::of(entry);
        match entry.seen {
            Seen::Topic => {
                let old = self
                    .balance
                    .iter()
                    .position(|(digest, _)| *digest == entry.digest)
                    .map(|at| self.balance.remove(at));
                let count = old.map_or(0, |(_, count)| count) + if entry.exists { 1 } else { -1 };
                self.balance.extend((count != 0).then_some((entry.digest, count)));
                self.balance.drain(..self.balance.len().saturating_sub(COUNTED));
                self.lasts.retain(|last| last.partition != entry.partition);
                self.lasts.push(Last { partition: entry.partition, time: entry.time, version });
            }
            Seen::Table if !entry.exists => self.later_rows += 1,
            Seen::Table => {
                // Several rows can have one key if a rule chooses its columns.
                if self.stored_rows == 0 || version.digest == self.held().digest {
                    self.stored = version;
                }
                self.stored_rows += 1;
            }
            Seen::Binlog => {
                self.logged += 1;
                self.held_was_logged |= version.digest == self.held().digest;
                self.stored_was_logged |= version.digest == self.stored.digest;
                self.first.get_or_insert(version);
            }
        }
    }

    fn balance_of(&self, digest: Option<u64>) -> i64 {
        self.balance.iter().find(|(other, _)| Some(*other) == digest).map_or(0, |(_, count)| *count)
    }

    /// A change of key can put a key's messages in several partitions. Where their times are equal, a version
    /// that no message took away is the last.
    fn held(&self) -> &Version {
        static NONE: std::sync::LazyLock<Version> = std::sync::LazyLock::new(Version::default);
        let rank = |last: &&Last| {
            (last.time, self.balance_of(last.version.digest) > 0, last.version.digest.is_none())
        };
        self.lasts.iter().max_by_key(rank).map_or(&NONE, |last| &last.version)
    }

    /// With `is_still`, the topic has had nothing since the checkpoint. `is_own_key` is false if a chunk's read
    /// can miss a row that keeps its key.
    pub fn verdict(&self, is_still: bool, is_own_key: bool) -> Option<Verdict<'_>> {
        let (held, wanted) = (self.held(), self.first.as_ref().unwrap_or(&self.stored));
        let agrees = held.digest == wanted.digest || !is_still && self.held_was_logged;
        let is_explained =
            self.first.is_none() || self.stored_was_logged || !is_own_key && self.stored_rows != 1;
        let (from, to, mend) = match (agrees, is_explained) {
            (true, true) => return None,
            (true, false) => (
                held.digest.or(wanted.digest).or(self.stored.digest.is_none().then_some(0)),
                self.stored.digest,
                None,
            ),
            (false, _) => (held.digest, wanted.digest, is_explained.then_some([&*held.copy, &*wanted.copy])),
        };
        let kind = match (from, to) {
            (None, _) => Kind::Missing,
            (_, None) => Kind::Extra,
            _ => Kind::Different,
        };
        let mend = mend.map(|[held_copy, wanted_copy]| {
            [(from, held_copy), (to, wanted_copy)].map(|(row, copy)| row.map_or(&[][..], |_| copy))
        });
        Some(Verdict { kind, rows: 1, mend })
    }

    /// For a table with no key, where the whole row is the key and only its number can differ.
    /// With `is_still`, changes in flight are to be sent on top of what the topic holds, so that must be known.
    pub fn count_verdict(&self, is_still: bool) -> Option<Verdict<'_>> {
        let held = self.balance.first().map_or(0, |(_, count)| *count).max(0) as u64;
        let stored = self.stored_rows.saturating_sub(self.later_rows);
        let rows = held.abs_diff(stored);
        let (kind, mend) = match self.lasts.last().filter(|_| held >= stored) {
            None => (Kind::Missing, [&[][..], &self.stored.copy]),
            Some(last) => (Kind::Extra, [&*last.version.copy, &[]]),
        };
        // Each change has two entries.
        let differs = rows > self.logged / 2 || is_still && self.logged > 0;
        differs.then_some(Verdict { kind, rows: rows.max(1), mend: (self.logged == 0).then_some(mend) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A digit is a version, and `-` before it takes that away. `@` moves on to another partition.
    fn case(topic: &str, table: &str, binlog: &str) -> Case {
        let (mut case, mut partition) = (Case::default(), 0);
        for (seen, words) in [(Seen::Topic, topic), (Seen::Table, table), (Seen::Binlog, binlog)] {
            for word in words.split_whitespace() {
                partition += i32::from(word.starts_with('@'));
                let (copy, exists) = (&word.as_bytes()[word.len() - 1..], !word.contains('-'));
                case.add(&Entry {
                    seen,
                    exists,
                    digest: copy[0].into(),
                    partition,
                    copy,
                    ..Entry::default()
                });
            }
        }
        case
    }

    fn outline(verdict: Option<Verdict<'_>>) -> String {
        let mend = |[held, wanted]: [&[u8]; 2]| format!(" {}>{}", held.escape_ascii(), wanted.escape_ascii());
        verdict
            .map(|found| {
                format!("{:?} {}{}", found.kind, found.rows, found.mend.map(mend).unwrap_or_default())
            })
            .unwrap_or_default()
    }

    #[test]
    fn a_topic_may_hold_any_version_that_is_in_flight_and_no_other() {
        for (topic, table, binlog, expected) in [
            ("1", "1", "", ""),
            ("1 -1", "", "", ""),
            ("1", "2", "", "Different 1 1>2"),
            ("1 -1", "2", "", "Missing 1 >2"),
            ("1", "", "", "Extra 1 1>"),
            ("1", "3", "1 2 2 3", ""),
            ("1 -1 2", "1", "1 2 2 3", ""),
            ("", "", "-1 1 1 -1", ""),
            ("9", "2", "1 2", "Different 1 9>1"),
            ("9", "1", "-1 1", "Extra 1 9>"),
            ("2", "9", "1 2", "Different 1"),
            ("2", "", "1 2", "Extra 1"),
            ("1 @-1", "", "", ""),
            ("-1 @1", "", "", ""),
            ("1 2 @-1", "2", "", ""),
            ("-1 2 @1", "2", "", ""),
        ] {
            assert_eq!(
                outline(case(topic, table, binlog).verdict(false, true)),
                expected,
                "{topic} | {table} | {binlog}"
            );
        }
        assert_eq!(outline(case("2", "2", "1 2").verdict(true, true)), "Different 1 2>1");
    }

    #[test]
    fn rows_with_no_key_are_counted() {
        for (topic, table, binlog, expected) in [
            ("1 1 -1", "1", "", ""),
            ("1 1 1", "1", "", "Extra 2 1>"),
            ("1", "1 1", "", "Missing 1 >1"),
            ("1", "1 1", "-1 1", ""),
            ("1", "1 1 1 -1", "", "Missing 1 >1"),
            ("1", "1 1 1", "-1 1", "Missing 2"),
        ] {
            assert_eq!(
                outline(case(topic, table, binlog).count_verdict(false)),
                expected,
                "{topic} | {table} | {binlog}"
            );
        }
    }
}

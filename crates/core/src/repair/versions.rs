//! What a topic's messages for one key add up to.

use serde::{Deserialize, Serialize};

/// How many versions are kept in the count that settles a tie between partitions.
const COUNTED: usize = 8;

/// One row image in one message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Version {
    pub digest: u64,
    /// False where the message takes this row away.
    pub exists: bool,
    pub partition: i32,
    pub time: i64,
}

/// `T` is what its user keeps with a version.
#[derive(Debug, Serialize, Deserialize)]
pub struct Versions<T> {
    /// The last version in each partition.
    lasts: smallvec::SmallVec<[(Version, T); 1]>,
    /// How often each digest was put, less how often it was taken away, where that is not 0.
    balance: smallvec::SmallVec<[(u64, i64); 1]>,
}

impl<T> Default for Versions<T> {
    fn default() -> Self {
        Self { lasts: Default::default(), balance: Default::default() }
    }
}

impl<T> Versions<T> {
    pub fn add(&mut self, version: Version, kept: T) {
        let count = self.balance_of(version.digest) + if version.exists { 1 } else { -1 };
        self.balance.retain(|(digest, _)| *digest != version.digest);
        if count != 0 {
            self.balance.push((version.digest, count));
        }
        self.balance.drain(..self.balance.len().saturating_sub(COUNTED));
        self.lasts.retain(|(last, _)| last.partition != version.partition);
        self.lasts.push((version, kept));
    }

    /// Takes a TRUNCATE in one partition.
    pub fn truncate(&mut self, partition: i32) {
        self.lasts.retain(|(last, _)| last.partition != partition);
        if self.lasts.is_empty() {
            self.balance.clear();
        }
    }

    fn balance_of(&self, digest: u64) -> i64 {
        self.balance.iter().find(|(other, _)| *other == digest).map_or(0, |(_, count)| *count)
    }

    /// The row that a consumer ends with. A change of key can put a key's messages in several partitions. Where their
    /// times are equal, a version that no message took away is the last.
    pub fn held(&self) -> Option<&(Version, T)> {
        let rank = |(last, _): &&(Version, T)| {
            (last.time, last.exists && self.balance_of(last.digest) > 0, !last.exists)
        };
        self.lasts.iter().max_by_key(rank).filter(|(last, _)| last.exists)
    }

    /// The rows that other partitions than that of the last message still end with.
    pub fn strays(&self) -> impl Iterator<Item = &(Version, T)> {
        let held = self.held().map(|(version, _)| version.partition);
        self.lasts.iter().filter(move |(last, _)| last.exists && Some(last.partition) != held)
    }

    /// In a table with no key, where the whole row is the key: how many such rows a consumer has.
    pub fn count(&self) -> i64 {
        self.balance.first().map_or(0, |(_, count)| *count)
    }
}

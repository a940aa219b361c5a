//! What consumers hold of the tables under repair, key by key. The job that folds the topics and the stream share it.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use foldhash::quality::FixedState;
use serde::{Deserialize, Serialize};
use tailrace_model::{Code, Error, Received, Result};

use super::compared::PublishedRow;
use super::topic_rows::TopicEntry;
use super::versions::{Version, Versions};
use crate::context::lock;
use crate::jobs::RowStore;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Held {
    /// What the topic had when it was folded.
    pub folded: Versions<Option<PublishedRow>>,
    /// A message has been sent under this key since, which has left `sample`.
    pub is_replaced: bool,
    /// In a table with no key, the row.
    pub sample: Option<PublishedRow>,
    /// The last read of the table that is known to have the row.
    pub seen: u32,
    /// In a table with no key: how many such rows have been published since the fold, and how many that read has.
    pub published: i64,
    pub in_table: i64,
}

impl Held {
    pub fn row(&self) -> Option<&PublishedRow> {
        if self.is_replaced { self.sample.as_ref() } else { self.folded.held()?.1.as_ref() }
    }

    /// Returns the rows that other partitions end with too.
    pub fn replace(&mut self, row: Option<PublishedRow>, read: u32) -> Vec<PublishedRow> {
        self.is_replaced = true;
        self.sample = row;
        self.seen = read;
        std::mem::take(&mut self.folded).strays().filter_map(|(_, row)| row.clone()).collect()
    }

    pub fn count(&self) -> i64 {
        self.folded.count() + self.published
    }

    pub fn count_in_table(&mut self, count: i64, read: u32) {
        self.in_table = count + if self.seen == read { self.in_table } else { 0 };
        self.seen = read;
    }
}

pub(super) type SharedStore = Arc<Mutex<Box<dyn RowStore>>>;

/// One table's part of the store.
#[derive(Clone)]
pub(super) struct HeldRows {
    store: SharedStore,
    prefix: [u8; 4],
}

fn damaged(error: serde_json::Error) -> Error {
    Error::new(Code::Disk, "a repair's temporary file is damaged").cause(error).private().fix("start again")
}

impl HeldRows {
    pub fn new(store: &SharedStore, number: u32) -> Self {
        Self { store: store.clone(), prefix: number.to_be_bytes() }
    }

    pub fn update<T>(&self, key: &[u8], change: impl FnOnce(&mut Held) -> T) -> Result<T> {
        let key = [&self.prefix, key].concat();
        let mut store = lock(&self.store);
        let stored = store.get(&key)?.map(|bytes| serde_json::from_slice(&bytes));
        let mut held: Held = stored.transpose().map_err(damaged)?.unwrap_or_default();
        let outcome = change(&mut held);
        if held.is_replaced {
            held.folded = Versions::default();
        }
        store.set(&key, &serde_json::to_vec(&held).map_err(damaged)?)?;
        Ok(outcome)
    }

    /// The first key that is greater than `key`. No key is empty.
    pub fn next_key(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let next = lock(&self.store).next_key(&[&self.prefix, key].concat())?;
        Ok(next.and_then(|next| Some(next.strip_prefix(&self.prefix)?.to_vec())))
    }

    /// Takes the next entry of the table's topic.
    pub fn fold(&self, entry: TopicEntry<'_>, message: &Received<'_>, has_key: bool) -> Result<()> {
        let TopicEntry::Row { row, exists } = entry else {
            let mut key = Vec::new();
            while let Some(next) = self.next_key(&key)? {
                key = next;
                self.update(&key, |held| held.folded.truncate(message.partition))?;
            }
            return Ok(());
        };
        let has_key = row.old_key.as_ref().map_or(has_key, |key| !key.is_empty());
        let digest = FixedState::default().hash_one(&row.row);
        let version = Version { digest, exists, partition: message.partition, time: message.time };
        let published = (exists || !has_key).then(|| PublishedRow::in_topic(row, message));
        self.update(&row.key, |held| {
            if has_key {
                return held.folded.add(version, published);
            }
            held.folded.add(version, None);
            held.sample = published.or(held.sample.take());
        })
    }
}

//! What consumers hold of the tables under repair, key by key. The job that folds the topics and the stream share it.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use foldhash::quality::FixedState;
use serde::{Deserialize, Serialize};
use tailrace_model::{Code, Error, Received, Result, Route};

use super::compared::PublishedRow;
use super::topic_rows::TopicEntry;
use super::versions::{Version, Versions};
use crate::jobs::{RowStore, lock};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Held {
    /// What the topic had when it was folded.
    folded: Versions<Option<PublishedRow>>,
    /// Consumers have this key's present row, whatever the topic had.
    pub is_settled: bool,
    /// In a table with no key: the row, how many of it have been published since the fold, and how many the table has.
    pub sample: Option<PublishedRow>,
    pub published: i64,
    pub in_table: i64,
}

impl Held {
    pub fn row(&self) -> Option<&PublishedRow> {
        self.folded.held()?.1.as_ref()
    }

    pub fn count(&self) -> i64 {
        self.folded.count() + self.published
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
    pub fn new(store: &SharedStore, table: usize) -> Self {
        Self { store: store.clone(), prefix: (table as u32).to_be_bytes() }
    }

    pub fn update<T>(&self, key: &[u8], change: impl FnOnce(&mut Held) -> T) -> Result<T> {
        let key = [&self.prefix, key].concat();
        let mut store = lock(&self.store);
        let stored = store.get(&key)?.map(|bytes| serde_json::from_slice(&bytes));
        let mut held: Held = stored.transpose().map_err(damaged)?.unwrap_or_default();
        let outcome = change(&mut held);
        if held.is_settled {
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
        let digest = FixedState::default().hash_one(&row.row);
        let version = Version { digest, exists, partition: message.partition, time: message.time };
        let published =
            (exists || !has_key).then(|| PublishedRow::new(row, message.key, Route::Hash(message.partition)));
        self.update(&row.key, |held| {
            if has_key {
                return held.folded.add(version, published);
            }
            held.folded.add(version, None);
            held.sample = published.or(held.sample.take());
        })
    }
}

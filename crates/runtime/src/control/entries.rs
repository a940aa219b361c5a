//! The records of a control store, as values.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_core::repair::Outcome;
use tailrace_core::{Clock, Request};
use tailrace_model::{Code, Error, Records, Result, Stop};
use tailrace_sink::ControlStore;
use uuid::Uuid;

use super::folder::ControlFolder;
use crate::monitor::Status;
use crate::settings::Settings;
use crate::system::SystemClock;

pub(super) const PAUSED: &str = "paused";
pub(super) const QUESTION: &str = "question";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    Paused,
    Question(Uuid),
    Process(Box<Report>),
    Request(Request),
    Reload,
    Outcome(Outcome),
    /// sled can't be opened beside a running pipeline, so that hands out copies.
    CheckpointWanted,
    /// As it is exported.
    Checkpoint(String),
    /// The offset of the next signal in a topic.
    Signals(String, i64),
}

/// What a process last said of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Report {
    /// False once it has ended, or has left a question unanswered.
    pub is_present: bool,
    /// Nanoseconds since 1970.
    pub time: i64,
    pub status: Status,
}

/// Ids sort by the time at which they were made.
pub(super) fn new_id() -> Uuid {
    Uuid::from_u64_pair(SystemClock.unix_nanos() as u64, Uuid::new_v4().as_u64_pair().1)
}

pub(super) fn age_of(id: Uuid) -> Duration {
    Duration::from_nanos((SystemClock.unix_nanos() as u64).saturating_sub(id.as_u64_pair().0))
}

#[derive(Debug, Default)]
pub(crate) struct Entries(BTreeMap<String, Entry>);

impl Entries {
    pub fn is_paused(&self) -> bool {
        self.0.contains_key(PAUSED)
    }

    /// The requests that have no outcome yet, oldest first.
    pub fn requests(&self) -> Vec<(Uuid, &Request)> {
        self.by_id()
            .filter_map(|(id, entry)| match entry {
                Entry::Request(request) => Some((id, request)),
                _ => None,
            })
            .collect()
    }

    pub(super) fn get(&self, key: impl ToString) -> Option<&Entry> {
        self.0.get(&key.to_string())
    }

    pub(super) fn by_id(&self) -> impl Iterator<Item = (Uuid, &Entry)> {
        self.0.iter().filter_map(|(key, entry)| Some((key.parse().ok()?, entry)))
    }

    pub(super) fn reports(&self) -> impl Iterator<Item = (Uuid, &Report)> {
        self.by_id().filter_map(|(id, entry)| match entry {
            Entry::Process(report) => Some((id, &**report)),
            _ => None,
        })
    }
}

/// A [`ControlStore`] of entries.
pub(super) struct EntryStore {
    store: Box<dyn ControlStore>,
    /// The records that `entries` were read from.
    parsed: Records,
    entries: Arc<Entries>,
}

impl EntryStore {
    /// It connects at its first use.
    pub fn of(settings: &Settings, stop: &Stop) -> Self {
        let store = settings.connector(stop).control();
        Self {
            store: store.unwrap_or_else(|| Box::new(ControlFolder::of(&settings.folder))),
            parsed: Records::new(),
            entries: Arc::default(),
        }
    }

    /// See [`ControlStore::read`].
    pub fn read(&mut self) -> Result<Arc<Entries>> {
        self.parse(<dyn ControlStore>::read)
    }

    /// See [`ControlStore::peek`].
    pub fn peek(&mut self) -> Result<Arc<Entries>> {
        self.parse(<dyn ControlStore>::peek)
    }

    fn parse(
        &mut self,
        read: for<'a> fn(&'a mut (dyn ControlStore + 'static)) -> Result<&'a Records>,
    ) -> Result<Arc<Entries>> {
        let records = read(&mut *self.store)?;
        if *records != self.parsed {
            let entry = |(key, value): (&String, &Vec<u8>)| {
                let entry = serde_json::from_slice(value).ok();
                if entry.is_none() && !self.parsed.contains_key(key) {
                    tracing::warn!(
                        "the control record `{key}` is not one that this version knows, and is left as it is"
                    );
                }
                Some((key.clone(), entry?))
            };
            self.entries = Arc::new(Entries(records.iter().filter_map(entry).collect()));
            self.parsed = records.clone();
        }
        Ok(self.entries.clone())
    }

    pub fn set(&mut self, key: impl ToString, entry: &Entry) -> Result<()> {
        let value = serde_json::to_vec(entry)
            .map_err(|error| Error::new(Code::Internal, "cannot write a control record").cause(error))?;
        self.store.write(&key.to_string(), Some(&value))
    }

    pub fn remove(&mut self, key: impl ToString) -> Result<()> {
        self.store.write(&key.to_string(), None)
    }
}

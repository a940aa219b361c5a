//! The stored form of a checkpoint's parts: `{"format":2,"crc32":…,"data":…}` under a JSON key.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tailrace_model::{Code, Error, Records, Result, TableName, Writes};

use crate::{DdlSubject, EarlyRow};

/// Raised whenever an older release could not read a record, or would misread it.
pub const FORMAT_VERSION: u32 = 2;

/// The writes that turn `old` into `new`.
pub fn difference(old: &Records, new: &Records) -> Writes {
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), None));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    removed.chain(changed.map(|(key, value)| (key.clone(), Some(value.clone())))).collect()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordKey {
    Head,
    Database(String),
    Table(TableName),
    Snapshot(TableName),
    #[serde(rename = "vacated")]
    Gone(TableName),
    Aside(TableName),
    History(TableName),
    View(TableName),
    Layout(TableName),
    Topic(String),
    Early(EarlyRow),
    Earlier(DdlSubject),
}

impl RecordKey {
    pub fn text(&self) -> String {
        to_json(self)
    }

    pub fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|_| damaged(format_args!("it has a record named {text}")))
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("state has only string keys and finite numbers")
}

pub(crate) fn encode(data: &impl Serialize) -> Vec<u8> {
    let data = to_json(data);
    format!(r#"{{"format":{FORMAT_VERSION},"crc32":{},"data":{data}}}"#, crc32fast::hash(data.as_bytes()))
        .into_bytes()
}

fn unreadable(key: &str, error: serde_json::Error) -> Error {
    damaged(format_args!("the record {key} is unreadable: {error}"))
}

/// The record's format, if this version can read that.
pub(crate) fn format(key: &str, value: &[u8]) -> Result<u32> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let Version { format } = serde_json::from_slice(value).map_err(|error| unreadable(key, error))?;
    if format > FORMAT_VERSION {
        return Err(Error::new(Code::StateNewer, "the checkpoint was written by a newer Tailrace")
            .cause(format_args!("it has format {format}, and this version reads up to {FORMAT_VERSION}"))
            .fix("run the newer version again; nothing has been changed"));
    }
    Ok(format)
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Stored<'a> {
        crc32: u32,
        #[serde(borrow)]
        data: &'a RawValue,
    }
    let unreadable = |error| unreadable(key, error);
    format(key, value)?;
    let stored: Stored<'_> = serde_json::from_slice(value).map_err(unreadable)?;
    if crc32fast::hash(stored.data.get().as_bytes()) != stored.crc32 {
        return Err(damaged(format_args!("the record {key} fails its checksum")));
    }
    serde_json::from_str(stored.data.get()).map_err(unreadable)
}

pub fn damaged(cause: impl Display) -> Error {
    Error::new(Code::StateDamaged, "the checkpoint is damaged").cause(cause).fix(
        "restore it with `tailrace state import`, or run `tailrace state reset` to start again with a new snapshot",
    )
}

/// The records as one JSON document. Each keeps its version and checksum.
pub fn export(records: &Records) -> Result<String> {
    let entry = |(key, value): (&String, &Vec<u8>)| {
        Ok(Exported { key: serde_json::from_str(key)?, value: serde_json::from_slice(value)? })
    };
    let entries: serde_json::Result<Vec<_>> = records.iter().map(entry).collect();
    entries.and_then(|records| serde_json::to_string_pretty(&Export { records })).map_err(damaged)
}

/// Reads what [`export`] wrote.
pub fn import(text: &str) -> Result<Records> {
    let export: Export = serde_json::from_str(text).map_err(damaged)?;
    Ok(export.records.iter().map(|entry| (to_json(&entry.key), to_json(&entry.value).into_bytes())).collect())
}

#[derive(Serialize, Deserialize)]
struct Export {
    records: Vec<Exported>,
}

#[derive(Serialize, Deserialize)]
struct Exported {
    key: serde_json::Value,
    value: serde_json::Value,
}

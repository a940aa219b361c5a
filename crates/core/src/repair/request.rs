//! What `verify --repair` asks of the pipeline, and the answer. A request names rows only by checksums of their keys.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tailrace_model::TableName;
use tailrace_state::Verified;
use uuid::Uuid;

/// With more, a table is repaired whole.
const MOST_SUSPECTS: usize = 1_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RepairRequest {
    pub id: Uuid,
    pub tables: Vec<RequestedTable>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RequestedTable {
    pub name: TableName,
    #[serde(default)]
    pub suspects: Suspects,
}

/// The keys that may differ. The others are neither kept nor compared, so a small repair takes little disk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Suspects {
    #[default]
    All,
    /// `form` is the `ComparedTable::form` under which the keys were written.
    Checksums { form: u32, keys: BTreeSet<u32> },
}

impl Suspects {
    pub fn none(form: u32) -> Self {
        Self::Checksums { form, keys: BTreeSet::new() }
    }

    pub(super) fn fit(&self, table_form: u32) -> bool {
        matches!(self, Self::Checksums { form, .. } if *form == table_form)
    }

    pub fn insert(&mut self, key: &[u8]) {
        match self {
            Self::Checksums { keys, .. } if keys.len() < MOST_SUSPECTS => {
                _ = keys.insert(crc32fast::hash(key))
            }
            _ => *self = Self::All,
        }
    }

    pub(super) fn may_have(&self, key: &[u8]) -> bool {
        match self {
            Self::All => true,
            Self::Checksums { keys, .. } => keys.contains(&crc32fast::hash(key)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RepairOutcome {
    pub id: Uuid,
    pub sent: u64,
    /// Rows of a table with no key that could not be taken back without showing a hidden value.
    pub passed_over: u64,
    /// Why all of it, or a table's part, was dropped.
    pub refusal: Option<String>,
}

/// What `verify` has found, for the pipeline to remember.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VerifyResult {
    /// The number of rows that differ in each table that was compared.
    pub tables: Vec<(TableName, u64)>,
    /// Set if `verify.every` has run it.
    pub scheduled: Option<Verified>,
}

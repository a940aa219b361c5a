//! What `verify --repair` asks of the pipeline, and the answer. A request names rows only by checksums of their keys.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tailrace_model::TableName;
use uuid::Uuid;

/// A request must fit in one Kafka message. With more, its tables are repaired whole.
const MOST_SUSPECTS: usize = 50_000;

pub(crate) struct RepairRequest {
    pub id: Uuid,
    pub tables: Vec<RequestedTable>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RequestedTable {
    pub name: TableName,
    #[serde(default)]
    pub suspects: Suspects,
}

impl RequestedTable {
    /// Leaves the tables of one request with no more suspects together than one alone may have.
    pub fn limit(tables: &mut [Self]) {
        let mut total = 0;
        for Self { suspects, .. } in tables {
            match suspects {
                Suspects::Checksums { keys, .. } if total + keys.len() <= MOST_SUSPECTS => {
                    total += keys.len()
                }
                _ => *suspects = Suspects::All,
            }
        }
    }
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

/// What has come of a request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub id: Uuid,
    /// The changes of a repair.
    pub sent: u64,
    /// Rows of a table with no key that could not be taken back without showing a hidden value.
    pub passed_over: u64,
    /// Why all of it, or a table's part, was dropped.
    pub refusal: Option<String>,
}

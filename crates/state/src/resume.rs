//! Where in the source's history a checkpoint lies.

use serde::{Deserialize, Serialize};
use tailrace_binlog::DumpFrom;
use tailrace_model::{Gtid, GtidSet, Position, TableName, Visibility};

/// A boundary between two transactions of the source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    /// The server in whose files `position` lies. Empty if it [is by GTIDs](Self::is_by_gtids).
    pub server: String,
    pub position: Position,
    /// When that file was made, in seconds since 1970, or 0. It tells a file from its namesake after a reset.
    pub file_created: u32,
    /// Every transaction before `position`. Empty if the server has no GTIDs.
    pub gtids: GtidSet,
    /// When the last transaction committed, in microseconds since 1970, or 0.
    pub time: i64,
    /// Set if part of the next transaction has been published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partial: Option<Partial>,
    /// What another program has sent of XA transactions that are still prepared. Each is named by its XID.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prepared: Vec<Partial>,
    /// `gtids` may lack earlier transactions until the next file lists them, so their absence shows no hole.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gtids_are_partial: bool,
    /// Transactions that the server has executed, and that its binlog has been found to lack.
    #[serde(default, skip_serializing_if = "GtidSet::is_empty")]
    pub hole: GtidSet,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    /// Set if the latest transactions touched no captured table. A server may lack those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needed: Option<Needed>,
}

impl Resume {
    pub fn new(server: &str, position: Position, gtids: GtidSet) -> Self {
        Self {
            server: server.to_owned(),
            position,
            file_created: 0,
            gtids,
            time: 0,
            partial: None,
            prepared: Vec::new(),
            gtids_are_partial: false,
            hole: GtidSet::default(),
            witness: None,
            needed: None,
        }
    }

    /// Whether only `gtids` says where it lies. That is so on a new server, until the stream is past all that the
    /// server may leave out of a dump by GTID.
    pub fn is_by_gtids(&self) -> bool {
        self.server.is_empty()
    }

    pub fn dump_from(&self) -> DumpFrom<'_> {
        if self.is_by_gtids() { DumpFrom::After(&self.gtids) } else { DumpFrom::Position(&self.position) }
    }

    pub fn visibility(&self) -> Visibility {
        Visibility { position: self.position.clone(), gtids: self.gtids.clone() }
    }

    pub fn describe(&self) -> String {
        match self.dump_from() {
            DumpFrom::Position(position) => position.to_string(),
            DumpFrom::After(gtids) => format!("the first transaction not in `{gtids}`"),
        }
    }
}

/// The last transaction of a set. If a server has another under the same GTID, the two histories have parted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub gtid: Gtid,
    pub stamp: CommitTime,
}

/// A time that replication keeps as it is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommitTime {
    /// Microseconds since 1970, on the server that first committed it. MySQL 8 and later log it.
    Committed(i64),
    /// When its first change began, in seconds since 1970.
    Began(u32),
    /// It was never seen, but had committed by this time, in microseconds since 1970.
    NotAfter(i64),
}

/// The history up to the last transaction that touched a captured table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Needed {
    pub gtids: GtidSet,
    pub witness: Option<Witness>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partial {
    /// The transaction's GTID, or else its position.
    pub transaction: String,
    /// How many rows of each table are done. A count for each table stays right if the filter changes.
    pub rows: Vec<(TableName, u64)>,
    /// How many records those rows made, for the envelopes that number them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<(TableName, u64)>,
    /// A table whose last row that is done has had only this many of its messages, since another program stopped there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<(TableName, u32)>,
    /// How many of its statements the catalog has followed.
    pub statements: u32,
}

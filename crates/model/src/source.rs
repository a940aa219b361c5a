//! Answers that a source server gives.

use crate::{GtidSet, Position};

/// A point in the binlog, in the terms by which a server shows that reads can see all before it.
#[derive(Clone, Debug)]
pub struct Visibility {
    pub position: Position,
    pub gtids: GtidSet,
}

/// What came of an attempt to keep a table's writers out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableLock {
    Held,
    /// The account lacks LOCK TABLES. With the statement that grants it.
    Denied(String),
    /// A transaction that has written to the table stays open.
    Busy,
}

/// Whether a table has triggers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triggers {
    None,
    Some,
    /// A server shows a table's triggers only to an account that may drop them.
    Hidden,
}

//! What can happen to a table, apart from changes to its rows.

use std::sync::Arc;

use tailrace_model::{Table, TableName};

#[derive(Clone, Debug)]
pub(crate) enum TableEvent {
    /// It is new and empty.
    Created,
    /// It was there already, and has only now come into view.
    Discovered,
    /// No table has its name any more.
    Gone,
    /// DDL, an online schema change or a recovery has changed it. With its definition until now, if that was known.
    Redefined(Option<Arc<Table>>),
    /// It now holds the rows of the table `from`.
    Renamed {
        from: TableName,
        had_table: bool,
    },
    Truncated,
    /// DDL has changed its stored values with no row events, in this way.
    ValuesChanged(String),
    /// It was changed with the binlog turned off, and nothing says since when its messages have been wrong.
    Drifted,
    /// `tailrace snapshot` has named it.
    Requested,
}

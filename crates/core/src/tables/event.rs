//! What can happen to a table, apart from changes to its rows.

use std::sync::Arc;

use tailrace_format::FormatOptions;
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
    /// The `where` of its rules has changed, or what that means.
    Refiltered,
    /// `tailrace snapshot` has named it.
    Requested,
}

impl TableEvent {
    /// How the event makes a table, which is now `table`, differ from the rows that consumers have under its name.
    pub fn difference(&self, table: Option<&Table>, format: &FormatOptions) -> Option<String> {
        let key = |table: &Table| {
            let columns = table.key().into_iter().map(|at| &table.columns[at]);
            Vec::from_iter(
                columns.map(|column| (column.name.clone(), format.is_typed().then(|| column.ty.clone()))),
            )
        };
        Some(match self {
            Self::Created | Self::Discovered => "another table has had its name".to_owned(),
            Self::Renamed { from, .. } => format!("it now holds the rows of `{from}`"),
            Self::Truncated if !format.truncates => "TRUNCATE emptied it".to_owned(),
            Self::ValuesChanged(how) => format!("its rows changed with no row events ({how})"),
            Self::Drifted => "it was changed with the binlog turned off".to_owned(),
            Self::Refiltered => "other rows meet its `where` now".to_owned(),
            Self::Redefined(Some(old)) if table.is_some_and(|new| key(old) != key(new)) => {
                "it has a new key".to_owned()
            }
            Self::Truncated | Self::Redefined(_) | Self::Gone | Self::Requested => return None,
        })
    }
}

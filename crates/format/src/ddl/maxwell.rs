//! DDL as Maxwell's messages.

use serde_json::{Value, json};
use tailrace_model::{Collation, Column, ColumnType, Table, TableName};

use super::change::{DdlKind, SchemaChange, TableChange};

fn column(column: &Column) -> Value {
    let mut json = json!({"type": column.type_name(), "name": column.name});
    match (&column.ty, &column.collation) {
        (ColumnType::Enum(labels) | ColumnType::Set(labels), _) => json["enum-values"] = json!(labels.names),
        (ColumnType::Int { unsigned, .. }, _) => json["signed"] = json!(!unsigned),
        (
            ColumnType::Time { fraction }
            | ColumnType::DateTime { fraction }
            | ColumnType::Timestamp { fraction },
            _,
        ) => json["column-length"] = json!(fraction),
        (_, Some(collation)) => json["charset"] = json!(collation.charset()),
        _ => {}
    }
    json
}

fn definition(table: &Table) -> Value {
    json!({
        "database": table.name.db,
        "charset": table.collation.as_ref().map(Collation::charset),
        "table": table.name.table,
        "columns": Value::from_iter(table.columns.iter().map(column)),
        "primary-key": Value::from_iter(table.key().into_iter().map(|at| table.columns[at].name.as_str())),
    })
}

fn of_table(change: &TableChange) -> Value {
    let about =
        |kind: &str, name: &TableName| json!({"type": kind, "database": name.db, "table": name.table});
    let (mut json, old, new) = match change {
        TableChange::Create(table) => (about("table-create", &table.name), None, Some(table)),
        TableChange::Alter { old, new } => {
            (about("table-alter", &old.as_ref().unwrap_or(new).name), old.as_ref(), Some(new))
        }
        TableChange::Drop(name) => (about("table-drop", name), None, None),
    };
    for (member, table) in [("old", old), ("def", new)] {
        if let Some(table) = table {
            json[member] = definition(table);
        }
    }
    json
}

/// Each message's table, and its members before `ts`.
pub(crate) fn messages<'a>(change: &'a SchemaChange<'_>) -> Vec<(Option<&'a TableName>, Value)> {
    let db = change.db;
    let charset = change.collation.map(Collation::charset);
    match change.kind {
        _ if change.from_snapshot => Vec::new(),
        DdlKind::CreateDatabase => {
            vec![(None, json!({"type": "database-create", "database": db, "charset": charset}))]
        }
        DdlKind::AlterDatabase => {
            vec![(None, json!({"type": "database-alter", "database": db, "charset": charset}))]
        }
        DdlKind::DropDatabase => vec![(None, json!({"type": "database-drop", "database": db}))],
        _ => change.tables.iter().map(|table| (Some(table.name()), of_table(table))).collect(),
    }
}

//! DDL as Maxwell's messages.

use serde_json::{Value, json};
use tailrace_model::{
    Collation, Column, ColumnType, Content, Message, Origin, Result, Route, Table, TableName,
};

use super::{DdlKind, EmitDdl, SchemaChange, TableChange};
use crate::Encoder;
use crate::envelope::maxwell::write_source;
use crate::partition::java_hash;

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
        table.into_iter().for_each(|table| json[member] = definition(table));
    }
    json
}

impl Encoder {
    pub(super) fn maxwell_ddl(
        &self,
        change: &SchemaChange<'_>,
        origin: &Origin<'_>,
        emit: &mut EmitDdl<'_>,
    ) -> Result<()> {
        let (db, charset) = (change.db, change.collation.map(Collation::charset));
        let messages = match change.kind {
            DdlKind::CreateDatabase => {
                vec![(None, json!({"type": "database-create", "database": db, "charset": charset}))]
            }
            DdlKind::AlterDatabase => {
                vec![(None, json!({"type": "database-alter", "database": db, "charset": charset}))]
            }
            DdlKind::DropDatabase => vec![(None, json!({"type": "database-drop", "database": db}))],
            _ => change.tables.iter().map(|table| (Some(table.name()), of_table(table))).collect(),
        };
        messages.into_iter().try_for_each(|(table, mut json)| {
            (json["ts"], json["sql"]) = (json!(origin.time / 1000), json!(change.sql));
            let (key, mut value) = (uuid::Uuid::new_v4().to_string(), json.to_string().into_bytes());
            value.pop();
            write_source(&mut value, &self.options, origin);
            value.push(b'}');
            let route = Route::Hash(java_hash(table.map_or(db, |name| &name.db).as_bytes()));
            emit(
                table,
                Message {
                    key: Some(key.as_bytes()),
                    value: Some(&value),
                    header: None,
                    route,
                    content: Content::TextKey,
                },
            )
        })
    }
}

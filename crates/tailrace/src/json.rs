//! JSON that both the API and the commands give.

use serde_json::{Value, json};
use tailrace_model::TableName;
use tailrace_state::Checkpoint;

/// The members of two objects.
pub(crate) fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(members), Value::Object(more)) = (first.as_object_mut(), second) {
        members.extend(more);
    }
    first
}

/// A table's columns and their changes, with nothing that could be a value.
pub(crate) fn describe_table(checkpoint: &Checkpoint, name: &TableName) -> Value {
    let columns = checkpoint.catalog.table(name).map(|table| {
        let key = table.key();
        let columns = table.columns.iter().enumerate();
        Value::from_iter(columns.map(|(at, column)| {
            json!({"name": column.name, "type": column.sized_type(), "nullable": column.nullable, "key": key.contains(&at)})
        }))
    });
    json!({"table": name.to_string(), "columns": columns, "history": checkpoint.history(name)})
}

//! An outbox's row as an event, in the form that Debezium's router gives it.

use tailrace_model::{ByteForm, ColumnType, Content, Draft, Result, Row, Value, write_json_string};

use crate::TablePlan;

/// Takes an event with the text of its route: empty if the topic has none, and `None` for NULL.
pub type EmitEvent<'a> = dyn FnMut(Option<&str>, Draft<'_>) -> Result<()> + 'a;

impl TablePlan {
    /// `row` has its published values.
    pub(crate) fn event(&self, row: Row<'_>, scratch: &mut Vec<u8>, emit: &mut EmitEvent<'_>) -> Result<()> {
        let Some(columns) = &self.projection.addressing.event else { return Ok(()) };
        let route = columns.route.map_or(Ok(Some(Vec::new())), |at| self.text(&self.row.fields[at], row))?;
        let route = route.as_deref().map(String::from_utf8_lossy);
        let (mut value, form) = match row.get(columns.payload) {
            Value::Text { text, .. } if columns.quotes_payload => {
                let mut json = Vec::new();
                write_json_string(&mut json, text.as_bytes());
                (Some(json), ByteForm::Json)
            }
            Value::Text { text, .. } => {
                // MySQL 5.7 leaves the line breaks of a binary member unescaped.
                let is_json = self.columns()[columns.payload].ty == ColumnType::Json && !text.contains('\n');
                (Some(text.into()), if is_json { ByteForm::Json } else { ByteForm::Text })
            }
            Value::Bytes(bytes) if !columns.quotes_payload => (Some(bytes.to_vec()), ByteForm::Binary),
            _ => (self.json(&self.row.fields[columns.payload], row)?, ByteForm::Json),
        };
        let draft = Draft {
            value: value.as_mut(),
            route: self.partitioner.route(row, scratch),
            content: Content { value: form, ..Content::JSON },
            ..Draft::default()
        };
        self.emit(row, draft, &mut |draft| emit(route.as_deref(), draft))
    }
}

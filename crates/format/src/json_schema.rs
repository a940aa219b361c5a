//! A JSON Schema for a table's messages. It gives the types of the rows, and leaves the rest of an envelope open.

use serde_json::{Value, json};
use tailrace_model::{Column, ColumnType};

use crate::plan::{Fallback, Field, Layout};
use crate::value::{Form, Temporal};
use crate::{DecimalForm, TablePlan};

/// Any column can be null, if only as a date that is not on the calendar.
fn column(column: &Column, field: &Field) -> Value {
    let kind = match (field.form, &column.ty) {
        (Form::Document | Form::Verbatim { .. }, _) => return json!({}),
        (Form::Temporal(Temporal::Count { .. } | Temporal::TimeOfDay), _)
            if field.fallback == Fallback::Text =>
        {
            return json!({"type": ["integer", "string", "null"]});
        }
        (Form::Temporal(Temporal::Count { .. } | Temporal::TimeOfDay) | Form::Wrapped, _)
        | (Form::Natural, ColumnType::Int { .. } | ColumnType::Year | ColumnType::Bit { .. }) => "integer",
        (Form::Rounded { .. } | Form::Decimal(DecimalForm::Number | DecimalForm::Double), _)
        | (Form::Natural, ColumnType::Float { .. } | ColumnType::Double { .. }) => "number",
        (Form::Boolean, _) => "boolean",
        (Form::Spatial { .. }, _) => "object",
        (Form::Vector | Form::List, _) => "array",
        _ => "string",
    };
    json!({"type": [kind, "null"]})
}

pub(crate) fn of(plan: &TablePlan) -> String {
    let object = |properties: Value| json!({"type": ["object", "null"], "properties": properties});
    let columns = plan.projection.columns().iter().zip(&plan.row.fields);
    let row = object(columns.map(|(own, field)| (own.name.clone(), column(own, field))).collect());
    let (images, rows) =
        (object(json!({"before": row, "after": row})), json!({"type": ["array", "null"], "items": row}));
    let mut schema = match &plan.layout {
        Layout::Debezium(wrapper) if !wrapper.is_empty() => object(json!({"payload": images})),
        Layout::Flat => row,
        Layout::Maxwell(_) => object(json!({"data": row, "old": row})),
        Layout::Canal(_) => object(json!({"data": rows, "old": rows})),
        _ => images,
    };
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    (schema["type"], schema["title"]) = ("object".into(), plan.name().to_string().into());
    schema.to_string()
}

//! A JSON Schema for a table's messages. It gives the types of the rows, and leaves the rest of an envelope open.

use serde_json::{Value, json};
use tailrace_model::{Column, ColumnType, Registry, Result};

use crate::binary::{frame, legal, refused};
use crate::plan::{Fallback, Field};
use crate::value::{Form, Temporal};
use crate::{DecimalForm, Subject, TablePlan};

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

pub(crate) fn object(properties: Value) -> Value {
    json!({"type": ["object", "null"], "properties": properties})
}

pub(crate) fn images(row: Value) -> Value {
    object(json!({"before": row, "after": row}))
}

/// `envelope` makes the message's schema of the row's.
pub(crate) fn register(
    plan: &mut TablePlan,
    subject: Subject<'_>,
    registry: &mut dyn Registry,
    envelope: impl FnOnce(Value) -> Value,
) -> Result<()> {
    let name = plan.name();
    let mut schema =
        envelope(object(plan.fields().map(|(own, field)| (own.name.clone(), column(own, field))).collect()));
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["type"] = "object".into();
    schema["title"] = name.to_string().into();
    let subject = format!("{}/{}.{}", subject.topic, legal(&name.db), legal(&name.table));
    let id = registry.register(&subject, "JSON", &schema.to_string())?;
    let id = id.map_err(|refusal| refused(&plan.projection.table, &subject, &refusal, &[]))?;
    plan.frame = frame(registry.framing(), id, None);
    Ok(())
}

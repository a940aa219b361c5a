//! One value as plain text: for keys that are not JSON, for hashes and for masks.

use tailrace_model::{Column, ColumnType, Row, Value, Zone};

use super::form::Form;
use super::json::{Unfit, latin1};
use super::write_stored;
use crate::Envelope;

impl Form {
    /// The text inside the value's JSON, with no escapes. NULL has none.
    pub(crate) fn write_text(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Unfit> {
        match (value, self) {
            (Value::Null, _) => {}
            (Value::Label { number, .. }, Self::Digits(_)) => super::write_integer(out, number),
            (Value::Text { text, .. } | Value::Label { text, .. }, _) => {
                out.extend_from_slice(text.as_bytes())
            }
            (Value::Bytes(bytes), Self::Latin1) => out.extend_from_slice(latin1(bytes).as_bytes()),
            _ => unquoted(out, |out| self.write(value, out))?,
        }
        Ok(())
    }
}

/// Takes the quotes off what `write` adds, which must have no escapes.
pub(crate) fn unquoted<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    let outcome = write(out);
    if out.get(start) == Some(&b'"') {
        out.remove(start);
        out.pop();
    }
    outcome
}

/// Reads one column of a row as text.
#[derive(Clone, Debug)]
pub(crate) struct Textual {
    pub column: usize,
    form: Form,
    ty: ColumnType,
}

impl Textual {
    /// With ogg-json's text, which no option changes.
    pub fn new(columns: &[Column], column: usize) -> Self {
        Self::like(Envelope::OggJson, columns, column, Zone::UTC)
    }

    pub fn like(envelope: Envelope, columns: &[Column], column: usize, zone: Zone) -> Self {
        Self {
            column,
            form: Form::original(&columns[column], envelope, zone),
            ty: columns[column].ty.clone(),
        }
    }

    pub fn write(&self, row: Row<'_>, out: &mut Vec<u8>) {
        let value = row.get(self.column);
        if self.form.write_text(value, out).is_err() {
            unquoted(out, |out| write_stored(value, &self.ty, out));
        }
    }
}

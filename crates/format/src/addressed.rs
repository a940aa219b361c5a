//! Gives a row's message the key and the headers of its [`Addressing`].

use tailrace_model::{
    ByteForm, ColumnType, Content, Draft, Header, HeadersBuf, Result, Row, Value, write_json_string,
};

use crate::addressing::Addressing;
use crate::value::{Form, Temporal};
use crate::{DecimalForm, Emit, Field, KeyFormat, TablePlan};

impl TablePlan {
    /// Hands over an envelope's message for a row, with the key and the headers that the rules give it.
    #[inline(always)]
    pub(crate) fn emit(&self, row: Row<'_>, draft: Draft<'_>, emit: &mut Emit<'_>) -> Result<()> {
        let Addressing { key_format, headers, .. } = &self.projection.addressing;
        // With one call, the draft is made where the callee reads it. A copy would wait for the stores of its fields.
        let emit: &mut Emit<'_> = if *key_format == KeyFormat::Envelope && headers.is_empty() {
            emit
        } else {
            &mut |draft| self.emit_addressed(row, draft, emit)
        };
        emit(draft)
    }

    #[inline(never)]
    fn emit_addressed(&self, row: Row<'_>, draft: Draft<'_>, emit: &mut Emit<'_>) -> Result<()> {
        let addressing = &self.projection.addressing;
        let mut headers = HeadersBuf::from(draft.headers);
        for (name, at) in &addressing.headers {
            let text = self.text(&self.row.fields[*at], row)?;
            headers.push(Header { name, value: text.as_deref(), form: ByteForm::Text });
        }
        let headers = headers.get();
        let (key, form) = match (addressing.key_format, &self.key.fields[..]) {
            (KeyFormat::Scalar, [field]) => (self.json(field, row)?, ByteForm::Json),
            (KeyFormat::Text, [field]) => (self.text(field, row)?, ByteForm::Text),
            _ => return emit(Draft { headers, ..draft }),
        };
        emit(Draft { key: key.as_deref(), headers, content: Content { key: form, ..draft.content }, ..draft })
    }

    /// `None` for NULL.
    pub(crate) fn json(&self, field: &Field, row: Row<'_>) -> Result<Option<Vec<u8>>> {
        let mut json = Vec::new();
        self.write_field(field, row.get(field.column), &mut json, &mut Vec::new())?;
        Ok((json != b"null").then_some(json))
    }

    /// The same, with a string as its text.
    pub(crate) fn text(&self, field: &Field, row: Row<'_>) -> Result<Option<Vec<u8>>> {
        if let (Value::Text { text, .. }, Form::Natural) = (row.get(field.column), field.form) {
            return Ok(Some(text.into()));
        }
        let unquoted =
            |json: Vec<u8>| serde_json::from_slice::<String>(&json).map_or(json, String::into_bytes);
        Ok(self.json(field, row)?.map(unquoted))
    }

    /// The JSON of a key of one value, given its text.
    pub fn key_json(&self, text: &[u8]) -> Vec<u8> {
        use ColumnType as T;
        let is_string = |field: &Field| match (field.form, &self.columns()[field.column].ty) {
            (Form::Natural, T::Int { .. } | T::Year | T::Bit { .. } | T::Float { .. } | T::Double { .. })
            | (Form::Wrapped | Form::Boolean | Form::Rounded { .. }, _)
            | (Form::Decimal(DecimalForm::Number | DecimalForm::Double), _) => false,
            // A date that is not on the calendar is its text.
            (Form::Temporal(Temporal::Count { .. } | Temporal::TimeOfDay), _) => {
                str::from_utf8(text).is_ok_and(|text| text.parse::<i64>().is_err())
            }
            _ => true,
        };
        if !self.key.fields.first().is_some_and(is_string) {
            return text.to_vec();
        }
        let mut json = Vec::new();
        write_json_string(&mut json, text);
        json
    }

    /// The key of flat-json that has this JSON in its one column.
    pub fn key_object(&self, json: &[u8]) -> Vec<u8> {
        let label = self.key.fields.first().map_or(&[][..], |field| field.label.text());
        [b"{", label, json, b"}"].concat()
    }
}

//! What a rule adds to a row's message, whatever its envelope: a key that is one value, and headers.

use std::collections::BTreeMap;

use tailrace_model::{
    ByteForm, ColumnType, Content, Draft, Header, HeadersBuf, Result, Row, Table, Value, write_json_string,
};

use crate::hiding::{missing, wrong};
use crate::value::{Form, Temporal};
use crate::{DecimalForm, Emit, Field, KeyFormat, Outbox, Rule, TablePlan};

/// Its columns are those of the published row.
#[derive(Clone, Debug, Default)]
pub(crate) struct Addressing {
    pub key_format: KeyFormat,
    headers: Vec<(String, usize)>,
    pub event: Option<EventColumns>,
}

#[derive(Clone, Debug)]
pub(crate) struct EventColumns {
    /// A column of the table, since a key can have one that the row lacks.
    pub key: usize,
    pub payload: usize,
    /// `None` if the topic does not depend on the row.
    pub route: Option<usize>,
    pub quotes_payload: bool,
}

impl Addressing {
    /// `shown` has the place of each of the table's columns in the published row.
    pub fn of(table: &Table, rules: &[&Rule], shown: &[Option<usize>]) -> Result<Self> {
        let own = |name: &str| table.find_column(name).ok_or_else(|| missing(table, name));
        let place = |name: &str| {
            let what = format!("sends `{name}` in a header or an event, and leaves that column out");
            shown[own(name)?].ok_or_else(|| wrong(table, what, "show the column, or name another"))
        };
        let outbox = rules.iter().rev().find_map(|rule| Some((rule.outbox.as_ref()?, *rule)));
        let mut named = BTreeMap::new();
        for rule in rules {
            let counts = |(_, column): &(&String, &String)| !rule.optional || own(column).is_ok();
            named.extend(rule.headers.iter().filter(counts).map(|(name, column)| (&**name, &**column)));
        }
        let id = outbox.map(|(outbox, _)| ("id", named.remove("id").unwrap_or(&outbox.id)));
        let headers = id.into_iter().chain(named).map(|(name, column)| Ok((name.to_owned(), place(column)?)));
        let event = |(outbox, rule): (&Outbox, &Rule)| {
            let is_routed = rule.topic.as_ref().is_none_or(|topic| topic.contains(Outbox::ROUTE));
            Ok(EventColumns {
                key: own(&outbox.key)?,
                payload: place(&outbox.payload)?,
                route: is_routed.then(|| place(&outbox.route_by)).transpose()?,
                quotes_payload: outbox.quote_payload,
            })
        };
        let key_format = match rules.iter().rev().find_map(|rule| rule.key_format).unwrap_or_default() {
            KeyFormat::Envelope if outbox.is_some() => KeyFormat::Scalar,
            format => format,
        };
        let event: Result<_> = outbox.map(event).transpose();
        Ok(Self { key_format, event: event?, headers: headers.collect::<Result<_>>()? })
    }

    /// With `is_shared`, a key must also name its table or its server.
    pub fn check_key(&self, table: &Table, key: &[usize], is_shared: bool) -> Result<()> {
        match (self.key_format, key) {
            (KeyFormat::Envelope, _) => Ok(()),
            (_, [_]) if !is_shared => Ok(()),
            (_, [_]) => Err(wrong(
                table,
                "gives it a key of one value, in a topic where another table's could be the same",
                "give it a topic of its own; between tables of one server, `shard_key = false` accepts that",
            )),
            _ => Err(wrong(
                table,
                format!("has a `key_format` for one column, and its key has {}", key.len()),
                "name that column in `key_columns`",
            )),
        }
    }
}

impl TablePlan {
    /// Hands over an envelope's message for a row, with the key and the headers that the rules give it.
    #[inline(always)]
    pub(crate) fn emit(&self, row: Row<'_>, draft: Draft<'_>, emit: &mut Emit<'_>) -> Result<()> {
        let Addressing { key_format, headers, .. } = &self.projection.addressing;
        if *key_format == KeyFormat::Envelope && headers.is_empty() {
            return emit(draft);
        }
        self.emit_addressed(row, draft, emit)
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

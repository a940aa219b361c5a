//! Everything about a table's messages that does not change from row to row.

use std::sync::Arc;

use tailrace_model::{Code, Error, Result, Row, Table, Value, Warning, WarningKind, Zone, write_json_string};

use crate::value::{Form, write_stored_date};
use crate::{Envelope, FormatOptions, InvalidDates, changelog, connect_schema};

/// What to do with a date that is not on the calendar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fallback {
    Null,
    Epoch,
    Text,
    Stop,
}

#[derive(Debug)]
pub(crate) struct Field {
    pub column: usize,
    /// `"name":`, after a comma unless it is the first.
    label: Vec<u8>,
    pub form: Form,
    pub fallback: Fallback,
}

/// A JSON object of columns, between fixed text.
#[derive(Debug)]
pub(crate) struct Object {
    pub open: Vec<u8>,
    pub fields: Vec<Field>,
    pub close: Vec<u8>,
}

#[derive(Debug)]
pub struct TablePlan {
    pub(crate) table: Arc<Table>,
    pub(crate) row: Object,
    /// Has no fields if the table has no key.
    pub(crate) key: Object,
    /// The text before a message's value: the schema wrapper, or nothing.
    pub(crate) wrapper: Vec<u8>,
    /// The database's and the table's names as JSON strings.
    pub(crate) names: [Vec<u8>; 2],
}

pub(crate) fn json_string(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    write_json_string(&mut out, text.as_bytes());
    out
}

impl TablePlan {
    /// `stem` begins the names of the table's Connect schemas.
    pub(crate) fn new(table: Arc<Table>, stem: &str, options: &FormatOptions, zone: Zone) -> Result<Self> {
        let object = |columns: &[usize], is_key: bool| {
            let field = |(at, &index): (usize, &usize)| {
                let column = &table.columns[index];
                let fallback = match options.invalid_dates {
                    InvalidDates::Stop => Fallback::Stop,
                    InvalidDates::Text => Fallback::Text,
                    InvalidDates::Null if options.like_debezium() && !column.nullable => Fallback::Epoch,
                    // Null would give different rows one key.
                    InvalidDates::Null if is_key && !options.schemas => Fallback::Text,
                    InvalidDates::Null => Fallback::Null,
                };
                let label =
                    [if at == 0 { &b""[..] } else { b"," }, &json_string(&column.name), b":"].concat();
                Field { column: index, label, form: Form::of(column, options, zone), fallback }
            };
            Object {
                open: b"{".to_vec(),
                fields: columns.iter().enumerate().map(field).collect(),
                close: b"}".to_vec(),
            }
        };
        let mut plan = Self {
            row: object(&(0..table.columns.len()).collect::<Vec<_>>(), false),
            key: object(&table.key(), true),
            wrapper: Vec::new(),
            names: [json_string(&table.name.db), json_string(&table.name.table)],
            table,
        };
        match options.envelope {
            Envelope::ChangelogJson => changelog::add_names(&mut plan, options)?,
            Envelope::DebeziumJson if options.schemas => connect_schema::wrap(&mut plan, stem, options),
            Envelope::DebeziumJson => {}
        }
        Ok(plan)
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    pub(crate) fn has_key(&self) -> bool {
        !self.key.fields.is_empty()
    }

    pub(crate) fn write_key(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        self.write(&self.key, row, out, &mut Vec::new())
    }

    pub(crate) fn write_row(
        &self,
        row: Row<'_>,
        out: &mut Vec<u8>,
        warnings: &mut Vec<Warning>,
    ) -> Result<()> {
        self.write(&self.row, row, out, warnings)
    }

    fn write(
        &self,
        object: &Object,
        row: Row<'_>,
        out: &mut Vec<u8>,
        warnings: &mut Vec<Warning>,
    ) -> Result<()> {
        out.extend_from_slice(&object.open);
        for field in &object.fields {
            out.extend_from_slice(&field.label);
            let value = row.get(field.column);
            if field.form.write(value, out).is_err() {
                warnings.push(self.write_off_calendar(field, value, out)?);
            }
        }
        out.extend_from_slice(&object.close);
        Ok(())
    }

    #[cold]
    fn write_off_calendar(&self, field: &Field, value: Value<'_>, out: &mut Vec<u8>) -> Result<Warning> {
        let (table, column) = (&self.table.name, &self.table.columns[field.column]);
        let what = format!("column `{}` of `{table}` holds a date that is not on the calendar", column.name);
        let outcome = match field.fallback {
            Fallback::Null => {
                out.extend_from_slice(b"null");
                "null"
            }
            Fallback::Epoch => {
                field.form.write_epoch(&column.ty, out);
                "1970-01-01, as Debezium writes it"
            }
            Fallback::Text => {
                write_stored_date(value, &column.ty, out);
                "its stored text"
            }
            Fallback::Stop => {
                let mut stored = Vec::new();
                write_stored_date(value, &column.ty, &mut stored);
                return Err(Error::new(Code::InvalidDate, what)
                    .cause(format_args!("the value is {}", String::from_utf8_lossy(&stored)))
                    .fix("set `format.invalid_dates` to \"null\" or \"text\" to pass it"));
            }
        };
        let text = format!("{what}; it is written as {outcome} (see `format.invalid_dates`)");
        Ok(Warning::column(WarningKind::InvalidDate, table, &column.name, text))
    }
}

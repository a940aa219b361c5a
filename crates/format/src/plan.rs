//! Everything about a table's messages that does not change from row to row.

use std::any::Any;
use std::sync::Arc;

use tailrace_model::tail::Tail;
use tailrace_model::{
    Change, Code, Column, Encoding, Error, JsonRow, Label, Result, Row, RowBuf, Table, TableName, Value,
    Warning, WarningKind, Zone, write_json_string,
};

use crate::partition::Partitioner;
use crate::value::{Form, Temporal, write_array, write_stored};
use crate::{FormatOptions, InvalidDates, Projection};

/// What to do with a date that is not on the calendar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fallback {
    Null,
    Epoch,
    Text,
    Stop,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub column: usize,
    /// `"name":`, after a comma unless it is the first.
    pub label: Label,
    pub form: Form,
    pub fallback: Fallback,
}

/// A JSON object of columns, between fixed text.
#[derive(Clone, Debug)]
pub(crate) struct Object {
    pub open: Vec<u8>,
    pub fields: Vec<Field>,
    pub close: Vec<u8>,
}

/// Appends a published row to the first buffer. The second is for its own use.
type WriteRow = fn(&TablePlan, Row<'_>, [&mut Vec<u8>; 2], &mut Vec<Warning>) -> Result<()>;

/// The buffers of [`TablePlan::encode_row`].
#[derive(Default)]
pub struct RowScratch {
    projected: [RowBuf; 2],
    bytes: Vec<u8>,
}

#[derive(Debug)]
pub struct TablePlan {
    pub(crate) projection: Projection,
    pub(crate) row: Object,
    /// Has no fields if the table has no key.
    pub(crate) key: Object,
    /// What only the envelope needs, in a type of its own.
    pub(crate) parts: Box<dyn Any + Send + Sync>,
    /// How the envelope writes a whole row.
    pub(crate) row_writer: WriteRow,
    /// The envelope writes rows only whole, and as JSON.
    pub(crate) takes_printed: bool,
    pub(crate) partitioner: Partitioner,
    /// The database's and the table's names as JSON strings.
    pub(crate) names: [Vec<u8>; 2],
    /// A registry's header for a JSON envelope's values, if they have one.
    pub(crate) frame: Vec<u8>,
}

pub(crate) fn json_string(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    write_json_string(&mut out, text.as_bytes());
    out
}

impl Object {
    /// Gives each field the label that `label` makes of its column's name.
    pub fn relabel(&mut self, columns: &[Column], label: impl Fn(&str) -> Vec<u8>) {
        for (at, field) in self.fields.iter_mut().enumerate() {
            field.label = Label::new(
                [if at == 0 { &b""[..] } else { b"," }, &label(&columns[field.column].name)].concat(),
            );
        }
    }
}

impl TablePlan {
    /// An envelope must then prepare it.
    pub(crate) fn new(projection: Projection, options: &FormatOptions, zone: Zone) -> Self {
        let table = projection.table.clone();
        let object = |columns: &[usize], is_key: bool| {
            let field = |&index: &usize| {
                let column = &table.columns[index];
                let form = Form::of(&table.columns[index], options, zone);
                let has_epoch = !column.nullable && form != Form::Temporal(Temporal::TimeOfDay);
                let fallback = match options.invalid_dates() {
                    InvalidDates::Stop => Fallback::Stop,
                    InvalidDates::Text => Fallback::Text,
                    InvalidDates::Null if options.like_debezium() && has_epoch => Fallback::Epoch,
                    // Null would give different rows one key.
                    InvalidDates::Null if is_key && !options.is_typed() => Fallback::Text,
                    InvalidDates::Null => Fallback::Null,
                };
                Field { column: index, label: Label::default(), form, fallback }
            };
            let mut object = Object {
                open: b"{".to_vec(),
                fields: columns.iter().map(field).collect(),
                close: b"}".to_vec(),
            };
            object.relabel(&table.columns, |name| [&json_string(name)[..], b":"].concat());
            object
        };
        Self {
            row: object(&(0..projection.width).collect::<Vec<_>>(), false),
            key: object(&projection.key, true),
            parts: Box::new(()),
            row_writer: |plan, row, [out, _], warnings| plan.write_row(row, out, warnings),
            takes_printed: false,
            partitioner: Partitioner::new(&projection, options.envelope, zone),
            names: [json_string(&table.name.db), json_string(&table.name.table)],
            frame: Vec::new(),
            projection,
        }
    }

    /// Makes the plan take rows as they were published: each value is its JSON, as text. With `quoted`, anything but a
    /// string is made one.
    #[must_use]
    pub fn verbatim(mut self, quoted: bool) -> Self {
        self.projection.stop_projecting();
        for field in self.row.fields.iter_mut().chain(&mut self.key.fields) {
            field.form = Form::Verbatim { quoted };
        }
        self
    }

    #[inline]
    pub(crate) fn parts<T: Any>(&self) -> &T {
        self.parts.downcast_ref().expect("a plan is used with the envelope that has prepared it")
    }

    /// Each column of a message's row, and how it is written.
    pub fn fields(&self) -> impl Iterator<Item = (&Column, &Field)> {
        self.projection.columns().iter().zip(&self.row.fields)
    }

    pub fn projection(&self) -> &Projection {
        &self.projection
    }

    pub fn name(&self) -> &TableName {
        &self.projection.table.name
    }

    /// Whether a rule leaves this change out.
    #[inline]
    pub fn skips(&self, change: &Change<'_>) -> bool {
        self.projection.skips(change)
    }

    pub(crate) fn columns(&self) -> &[Column] {
        &self.projection.table.columns
    }

    pub(crate) fn has_key(&self) -> bool {
        !self.key.fields.is_empty()
    }

    pub(crate) fn changes_key(&self, before: Row<'_>, after: Row<'_>) -> bool {
        self.projection.key.iter().any(|&at| !before.get(at).is_same(after.get(at)))
    }

    /// The names of the key's columns, without the shard, as a JSON array.
    pub(crate) fn key_names(&self, key: &[usize]) -> Vec<u8> {
        let mut out = Vec::new();
        let own = key.iter().filter(|&&at| at < self.projection.width);
        write_array(&mut out, own, |out, &at| write_json_string(out, self.columns()[at].name.as_bytes()));
        out
    }

    /// Fails if an added member would hide a column. `option` is the key that adds it.
    pub(crate) fn reserve(&self, member: &str, option: &str) -> Result<()> {
        if self.columns().iter().all(|column| column.name != member) {
            return Ok(());
        }
        Err(Error::new(Code::NameClash, format!("`{}` has a column named `{member}`", self.name()))
            .cause("the envelope puts a member of that name in every row, and one would hide the other")
            .fix(format!("change `format.{option}`, or leave the column out with a rule")))
    }

    pub(crate) fn write_key(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        self.write(&self.key, row, out, &mut Vec::new())
    }

    /// Appends the bytes that a table's row has in a message, after the rules. `None` if that gives an error or a warning.
    pub fn encode_row(&self, row: Row<'_>, out: &mut Vec<u8>, scratch: &mut RowScratch) -> Option<()> {
        let RowScratch { projected, bytes } = scratch;
        let row = self.projection.project(Change::Insert(row), projected, bytes).row();
        let mut warnings = Vec::new();
        (self.row_writer)(self, row, [out, bytes], &mut warnings).ok()?;
        warnings.is_empty().then_some(())
    }

    /// How a decoder may print rows itself, if the envelope reads no values but those that key or route a message.
    pub fn json_row(&self) -> Option<JsonRow> {
        let Projection { key, partition_columns, addressing, .. } = &self.projection;
        let member = |field: &Field| {
            let at = &field.column;
            let is_read = key.contains(at)
                || partition_columns.contains(at)
                || addressing.headers.iter().any(|(_, column)| column == at);
            let form = field.form.of_member(is_read);
            let open = if *at == 0 { &self.row.open[..] } else { &[] };
            (Label::new([open, field.label.text()].concat()), form)
        };
        (self.takes_printed && !self.projection.projects()).then(|| JsonRow {
            members: self.row.fields.iter().map(member).collect(),
            close: Label::new(self.row.close.clone()),
        })
    }

    /// Appends a column's value in such a row. `None` if that would give an error or a warning.
    pub fn member_writer(&self) -> impl Fn(usize, Value<'_>, &mut Vec<u8>) -> Option<()> {
        |column, value, out| self.row.fields[column].form.write(value, out).ok()
    }

    /// Marks bytes from [`Self::encode_row`] or from such a decoder as this plan's. A row that carries them is not encoded again.
    pub fn encoding<'a>(&'a self, bytes: &'a [u8]) -> Encoding<'a> {
        Encoding { plan: std::ptr::from_ref(self).addr(), bytes }
    }

    /// Appends the bytes that a row carries, if this plan has made them, and returns whether it has.
    #[inline(always)]
    pub(crate) fn copy_encoded(&self, row: Row<'_>, out: &mut Vec<u8>) -> bool {
        let own = row.encoding.filter(|encoding| encoding.plan == std::ptr::from_ref(self).addr());
        own.map(|encoding| out.extend_from_slice(encoding.bytes)).is_some()
    }

    #[inline]
    pub(crate) fn write_row(
        &self,
        row: Row<'_>,
        out: &mut Vec<u8>,
        warnings: &mut Vec<Warning>,
    ) -> Result<()> {
        if self.copy_encoded(row, out) { Ok(()) } else { self.write(&self.row, row, out, warnings) }
    }

    #[inline]
    pub(crate) fn write(
        &self,
        object: &Object,
        row: Row<'_>,
        out: &mut Vec<u8>,
        warnings: &mut Vec<Warning>,
    ) -> Result<()> {
        let mut tail = Tail::of(out, 0);
        tail.append(&object.open);
        for field in &object.fields {
            field.label.put(&mut tail);
            if !field.form.put_usual(row.get(field.column), &mut tail) {
                tail.with_vector(|out| self.write_column(field, row, out, warnings))?;
            }
        }
        tail.append(&object.close);
        row.release();
        Ok(())
    }

    #[inline(never)]
    fn write_column(
        &self,
        field: &Field,
        row: Row<'_>,
        out: &mut Vec<u8>,
        warnings: &mut Vec<Warning>,
    ) -> Result<()> {
        self.write_field(field, row.get(field.column), out, warnings)
    }

    /// The columns of `before` that differ in `after`, or with `whole` all of them.
    pub(crate) fn write_old(
        &self,
        [before, after]: [Row<'_>; 2],
        whole: bool,
        out: &mut Vec<u8>,
        warnings: &mut Vec<Warning>,
    ) -> Result<()> {
        out.push(b'{');
        let start = out.len();
        for field in &self.row.fields {
            let value = before.get(field.column);
            if whole || !value.is_same(after.get(field.column)) {
                after.release();
                out.extend_from_slice(
                    &field.label.text()[usize::from(out.len() == start && field.column > 0)..],
                );
                self.write_field(field, value, out, warnings)?;
            }
        }
        out.push(b'}');
        before.release();
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn write_field(
        &self,
        field: &Field,
        value: Value<'_>,
        out: &mut Vec<u8>,
        warnings: &mut Vec<Warning>,
    ) -> Result<()> {
        if field.form.write(value, out).is_err() {
            warnings.push(self.write_unfit(field, value, out)?);
        }
        Ok(())
    }

    /// Writes, as JSON, what stands in for a value that its form can't carry.
    #[cold]
    pub(crate) fn write_unfit(&self, field: &Field, value: Value<'_>, out: &mut Vec<u8>) -> Result<Warning> {
        let table = self.name();
        let column = &self.columns()[field.column];
        let is_real = Form::Temporal(Temporal::Text { fraction: 0 }).write(value, &mut Vec::new()).is_ok();
        let kind = if is_real {
            "a time that `format.time_precision` cannot carry"
        } else {
            "a date that is not on the calendar"
        };
        let what = format!("column `{}` of `{table}` holds {kind}", column.name);
        let outcome = match (field.fallback, field.form) {
            (Fallback::Epoch, Form::Temporal(temporal)) => {
                temporal.write_epoch(&column.ty, out);
                "1970-01-01, as Debezium writes it"
            }
            (Fallback::Null | Fallback::Epoch, _) => {
                out.extend_from_slice(b"null");
                "null"
            }
            (Fallback::Text, _) => {
                write_stored(value, &column.ty, out);
                "its stored text"
            }
            (Fallback::Stop, _) => {
                let mut stored = Vec::new();
                write_stored(value, &column.ty, &mut stored);
                return Err(Error::new(Code::InvalidDate, what)
                    .cause(format_args!("the value is {}", String::from_utf8_lossy(&stored)))
                    .fix("set `format.invalid_dates` to \"null\" or \"text\" to pass it")
                    .private());
            }
        };
        let text = format!("{what}; it is written as {outcome} (see `format.invalid_dates`)");
        Ok(Warning::column(WarningKind::InvalidDate, table, &column.name, text))
    }
}

/// A table as its consumers get it.
#[derive(Debug)]
pub struct PublishedTable {
    /// Before the rules.
    pub table: Arc<Table>,
    pub topic: String,
    pub plan: TablePlan,
}

impl PublishedTable {
    pub fn name(&self) -> &TableName {
        &self.table.name
    }

    /// The names of the key's columns.
    pub fn key(&self) -> Vec<&str> {
        self.plan.projection.key().into_iter().map(|at| &*self.plan.columns()[at].name).collect()
    }
}

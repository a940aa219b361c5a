//! Row images to values.
//!
//! A [`RowDecoder`] is compiled once for each table version, from a definition that has been compared
//! with the table map. After that, a row costs no lookup and no allocation.

mod column;
pub(crate) mod decimal;
mod layout;
mod print;
pub(crate) mod temporal;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use column::ColumnDecoder;
use print::RowPrinter;
use tailrace_model::{Code, Error, JsonRow, LargeValue, Result, RowBuf, Table, Value};

use crate::event::{Layout, Rows, RowsKind, Wire};
use crate::reader::{Malformed, Parsed, Reader};
use crate::{Charset, Charsets, Dialect, json};

pub use column::{Note, Scratch};
pub use layout::{mismatch, table_from_metadata, with_logged_labels};
pub use print::{ImagePlace, WriteValue};

/// A value of this size that an update leaves as it is, is held once for both images.
const LARGE_VALUE: usize = 1 << 20;
/// A value of this size in an update waits on disk for its message, so that the event, both images and the message
/// are never in memory together.
const HUGE_VALUE: usize = 8 << 20;

#[derive(Debug)]
pub struct RowDecoder {
    table: Arc<Table>,
    /// The table's columns, then the hidden ones.
    columns: Vec<ColumnDecoder>,
    /// How many of them are the table's.
    visible: usize,
    /// Whether an image may lack each column, which is then NULL.
    dispensable: Vec<bool>,
    json_columns: usize,
    style: json::Style,
    printer: Option<RowPrinter>,
}

#[inline]
fn bit(bitmap: &[u8], at: usize) -> bool {
    bitmap.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 != 0)
}

/// Whether the first `count` bits are set.
#[inline]
fn has_all(bitmap: &[u8], count: usize) -> bool {
    let last = bitmap.get(count / 8).map_or(0, |byte| byte.trailing_ones() as usize);
    bitmap.iter().take(count / 8).all(|byte| *byte == u8::MAX) && last >= count % 8
}

/// An image has a null bit for each column that is `present`. This gives every column one, and sets those of the others.
#[cold]
fn spread_nulls(present: &[u8], nulls: &[u8], width: usize) -> Vec<u8> {
    let mut spread = vec![u8::MAX; width.div_ceil(8)];
    for (number, at) in (0..width).filter(|&at| bit(present, at)).enumerate() {
        spread[at / 8] &= !(u8::from(!bit(nulls, number)) << (at % 8));
    }
    spread
}

impl RowDecoder {
    /// `table` and `layout` must have no [`mismatch`].
    pub fn new(
        table: Arc<Table>,
        layout: &Layout<'_>,
        dialect: &Dialect,
        charsets: &mut dyn Charsets,
    ) -> Result<Self> {
        let decoder = |(at, logged): (usize, &crate::event::WireColumn<'_>)| match table.columns.get(at) {
            Some(column) => ColumnDecoder::new(column, logged.wire, charsets),
            None => Ok(ColumnDecoder::hidden(logged.wire)),
        };
        let columns: Vec<_> = layout.columns.iter().enumerate().map(decoder).collect::<Result<_>>()?;
        let json_columns = columns.iter().filter(|column| matches!(column.wire, Wire::Json(_))).count();
        let visible = table.columns.len().min(columns.len());
        Ok(Self {
            table,
            columns,
            visible,
            dispensable: Vec::new(),
            json_columns,
            style: json::Style::of(dialect),
            printer: None,
        })
    }

    /// It then takes images that lack these columns.
    pub fn without(self, dispensable: Vec<bool>) -> Self {
        Self { dispensable, ..self }
    }

    /// Lets it [print](RowCursor::print) rows in this way.
    #[must_use]
    pub fn printing(self, json: JsonRow) -> Self {
        Self { printer: RowPrinter::new(json, &self.columns, self.style), ..self }
    }

    pub fn prints(&self) -> bool {
        self.printer.is_some()
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Starts on an event's rows. `data` is [`Rows::data`].
    #[inline]
    pub fn rows<'a>(&'a self, event: &'a Rows<'a>, data: &'a [u8]) -> Result<RowCursor<'a>> {
        let is_whole = event.width == self.columns.len()
            && event.present.iter().all(|present| has_all(present, event.width));
        let null_bytes =
            if is_whole { [event.width.div_ceil(8); 2] } else { self.null_bytes_of_part(event)? };
        Ok(RowCursor {
            decoder: self,
            event,
            reader: Reader(data),
            null_bytes,
            is_whole,
            documents: VecDeque::new(),
            large: Vec::new(),
        })
    }

    /// Fails unless the event lacks only hidden and dispensable columns.
    #[cold]
    fn null_bytes_of_part(&self, event: &Rows<'_>) -> Result<[usize; 2]> {
        if event.width != self.columns.len() {
            return Err(Malformed("its rows and their table map differ in width").into());
        }
        let is_missing = |at: &usize| {
            !event.present.iter().all(|present| bit(present, *at)) && self.dispensable.get(*at) != Some(&true)
        };
        let missing = (0..self.table.columns.len()).filter(is_missing).map(|at| &self.table.columns[at]);
        if let Some(column) = missing.min_by_key(|column| column.generated) {
            let (cause, fix) = if column.generated {
                (
                    "it is generated, and this server logs no such column in an update or a delete",
                    "list it in a rule's `exclude_columns`, if no key, foreign key or `where` needs it, and start again; or make \
                     it an ordinary column which a trigger fills",
                )
            } else {
                (
                    "the session that wrote it had binlog_row_image=MINIMAL or NOBLOB",
                    "set binlog_row_image=FULL for the server and for that application",
                )
            };
            return Err(Error::new(Code::BinlogIncomplete, format!("a row of `{}` is not whole", self.table.name))
                .cause(format_args!("the binlog lacks its column `{}`: {cause}", column.name))
                .fix(format!(
                    "{fix}; then list the transaction in `source.skip_transactions`, and the tables that it changed are \
                     repaired; under `unlogged = \"ignore\"`, run `tailrace verify --repair` too"
                )));
        }
        let count = |present: &[u8]| (0..event.width).filter(|&at| bit(present, at)).count().div_ceil(8);
        Ok(event.present.map(count))
    }
}

pub struct RowCursor<'a> {
    decoder: &'a RowDecoder,
    event: &'a Rows<'a>,
    reader: Reader<'a>,
    null_bytes: [usize; 2],
    is_whole: bool,
    /// In a partial update, the stored form of each JSON column of the first image that the second has not passed.
    documents: VecDeque<Option<&'a [u8]>>,
    /// The large values of the first image: each one's column, its bytes in the event, and itself.
    large: Vec<(usize, &'a [u8], Arc<LargeValue>)>,
}

impl RowCursor<'_> {
    /// Decodes the next row into `images`: an update fills both, any other row the first. Returns false
    /// after the last row.
    #[inline]
    pub fn next(&mut self, images: &mut [RowBuf; 2], scratch: &mut Scratch) -> Parsed<bool> {
        if self.reader.is_empty() {
            return Ok(false);
        }
        images[0].clear();
        self.first_image(&mut images[0], scratch)?;
        if self.event.kind.has_two_images() {
            images[1].clear();
            self.second_image(&mut images[1], scratch)?;
        }
        Ok(true)
    }

    /// Decodes the next row behind the values that `out` has, and returns where each of its images lies.
    pub fn append(
        &mut self,
        out: &mut RowBuf,
        scratch: &mut Scratch,
    ) -> Parsed<impl Iterator<Item = Range<usize>> + use<>> {
        let start = out.count();
        self.first_image(out, scratch)?;
        let middle = out.count();
        let second = self.event.kind.has_two_images().then(|| self.second_image(out, scratch)).transpose()?;
        Ok(std::iter::once(start..middle).chain(second.map(|()| middle..out.count())))
    }

    /// Appends the JSON of the next row's images to `out`, and their values to `values`. Only those that
    /// its [`JsonRow`] asks for can be read there. A row with one image has it in both places.
    ///
    /// After `None` the cursor is still before the row, and what was appended means nothing.
    #[inline]
    pub fn print(
        &mut self,
        values: &mut RowBuf,
        out: &mut Vec<u8>,
        scratch: &mut Scratch,
        write: &WriteValue<'_>,
    ) -> Option<[ImagePlace; 2]> {
        let printer = self.decoder.printer.as_ref()?;
        let mut reader = self.reader;
        if !self.is_whole || self.event.kind == RowsKind::PartialUpdate || reader.0.len() >= LARGE_VALUE {
            return None;
        }
        let mut image = || {
            let (first, start) = (values.count(), out.len());
            reader = printer.image(&self.decoder.columns, reader, values, out, scratch, write)?;
            Some(ImagePlace { values: first..values.count(), bytes: start..out.len() })
        };
        let first = image()?;
        let second = if self.event.kind.has_two_images() { image()? } else { first.clone() };
        self.reader = reader;
        Some([first, second])
    }

    #[inline]
    fn first_image(&mut self, out: &mut RowBuf, scratch: &mut Scratch) -> Parsed<()> {
        scratch.notes.clear();
        self.documents.clear();
        self.large.clear();
        self.image(0, &[], out, scratch)
    }

    #[inline]
    fn second_image(&mut self, out: &mut RowBuf, scratch: &mut Scratch) -> Parsed<()> {
        let has_edits = self.event.kind == RowsKind::PartialUpdate && self.reader.packed()? & 1 != 0;
        let edited = self.reader.take(if has_edits { self.decoder.json_columns.div_ceil(8) } else { 0 })?;
        self.image(1, edited, out, scratch)
    }

    pub fn has_ended(&self) -> bool {
        self.reader.is_empty()
    }

    /// Reads a BLOB, TEXT or JSON value, if it is a large one. Otherwise it returns false.
    #[cold]
    fn large_value(&mut self, at: usize, out: &mut RowBuf, scratch: &mut Scratch) -> Parsed<bool> {
        let column = &self.decoder.columns[at];
        let mut after = self.reader;
        let (Wire::Blob { width, .. } | Wire::Json(width)) = column.wire else { return Ok(false) };
        let stored = after.prefixed(width.into())?;
        if stored.len() < LARGE_VALUE {
            return Ok(false);
        }
        if let Some((.., same)) =
            self.large.iter().find(|(column, bytes, _)| *column == at && *bytes == stored)
        {
            self.reader = after;
            out.push_shared(same.clone());
            return Ok(true);
        }
        let mut value = RowBuf::default();
        let note = column.read(&mut self.reader, self.decoder.style, &mut value, &mut Vec::new())?;
        scratch.notes.extend(note.map(|note| (at, note)));
        let is_update = self.event.kind.has_two_images();
        let value = Arc::new(match &scratch.folder {
            Some(folder) if is_update && stored.len() >= HUGE_VALUE => LargeValue::on_disk(value, folder),
            _ => LargeValue::in_memory(value),
        });
        out.push_shared(value.clone());
        self.large.push((at, stored, value));
        Ok(true)
    }

    /// Reads a JSON value of a partial update, if it is logged as edits. Otherwise it returns false.
    #[cold]
    fn edited_value(
        &mut self,
        image: Image<'_>,
        at: usize,
        out: &mut RowBuf,
        scratch: &mut Scratch,
    ) -> Parsed<bool> {
        let Wire::Json(width) = self.decoder.columns[at].wire else { return Ok(false) };
        let is_null = bit(image.nulls, at);
        if image.is_first {
            let stored = (!is_null).then(|| self.reader.clone().prefixed(width.into()));
            self.documents.push_back(stored.transpose()?);
            return Ok(false);
        }
        let number = self.decoder.json_columns - self.documents.len();
        let before = self.documents.pop_front().flatten();
        if is_null || !bit(image.edited, number) {
            return Ok(false);
        }
        let before = before.ok_or(Malformed("it edits a NULL document"))?;
        scratch.text.clear();
        json::print_edited(before, self.reader.prefixed(4)?, self.decoder.style, &mut scratch.text)?;
        if !Charset::Utf8.push(&scratch.text, out) {
            scratch.notes.push((at, Note::LossyText));
        }
        Ok(true)
    }

    /// Whether it has read the column as an edited value, or as a large one.
    #[cold]
    fn unusual_value(
        &mut self,
        image: Image<'_>,
        at: usize,
        out: &mut RowBuf,
        scratch: &mut Scratch,
    ) -> Parsed<bool> {
        let is_partial = self.event.kind == RowsKind::PartialUpdate;
        Ok(is_partial && self.edited_value(image, at, out, scratch)?
            || !bit(image.nulls, at) && self.large_value(at, out, scratch)?)
    }

    fn image(&mut self, which: usize, edited: &[u8], out: &mut RowBuf, scratch: &mut Scratch) -> Parsed<()> {
        let decoder = self.decoder;
        let (mut nulls, spread) = (self.reader.take(self.null_bytes[which])?, &mut Vec::new());
        if !self.is_whole {
            *spread = spread_nulls(self.event.present[which], nulls, decoder.columns.len());
            nulls = spread;
        }
        let image = Image { is_first: which == 0, nulls, edited };
        let is_usual = self.event.kind != RowsKind::PartialUpdate && self.reader.0.len() < LARGE_VALUE;
        for (at, column) in decoder.columns[..decoder.visible].iter().enumerate() {
            if !is_usual && self.unusual_value(image, at, out, scratch)? {
                continue;
            }
            if bit(nulls, at) {
                out.push(Value::Null);
                continue;
            }
            match column.read(&mut self.reader, decoder.style, out, &mut scratch.text) {
                Ok(None) => {}
                Ok(Some(note)) => scratch.notes.push((at, note)),
                Err(fault) => {
                    scratch.notes.push((at, Note::Unreadable));
                    return Err(fault);
                }
            }
        }
        if decoder.columns.len() > decoder.visible {
            self.pass_hidden(nulls, scratch)?;
        }
        if out.size() > RowBuf::MAX_SIZE {
            return Err(Malformed("one of its rows decodes to more than 4 GiB"));
        }
        Ok(())
    }

    #[cold]
    fn pass_hidden(&mut self, nulls: &[u8], scratch: &mut Scratch) -> Parsed<()> {
        let RowDecoder { columns, visible, style, .. } = self.decoder;
        for (at, column) in columns.iter().enumerate().skip(*visible) {
            if !bit(nulls, at) {
                column.read(&mut self.reader, *style, &mut RowBuf::default(), &mut scratch.text)?;
            }
        }
        Ok(())
    }
}

/// The bitmaps that come before an image's values.
#[derive(Clone, Copy)]
struct Image<'a> {
    is_first: bool,
    nulls: &'a [u8],
    /// A bit for each JSON column.
    edited: &'a [u8],
}

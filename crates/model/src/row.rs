//! Rows in a reusable arena.
//!
//! The binlog decoder and the snapshot reader both fill a [`RowBuf`], and the envelopes read nothing
//! else. That is why a row has the same bytes from either source.

use std::sync::Arc;

use crate::number::DecimalText;
use crate::tail::append_text;
use crate::{Date, DateTime};

/// A value that a row holds by reference.
pub trait SharedValue: std::fmt::Debug + Send + Sync {
    fn size(&self) -> usize;

    fn get(&self) -> Value<'_>;

    /// Gives back the memory that reading the value has taken. The value can still be read.
    fn release(&self);
}

/// One column's value, borrowed from a [`RowBuf`].
#[derive(Clone, Copy, Debug, PartialEq)]
// With every variant's fields aligned alike, the compiler keeps a value in registers.
#[repr(u64)]
pub enum Value<'a> {
    Null,
    /// A signed integer or a YEAR.
    Int(i64),
    /// An unsigned integer or a BIT.
    UInt(u64),
    Float(f32),
    Double(f64),
    /// Digits with the column's scale and no leading zeros.
    Decimal(&'a str),
    /// A string, or a JSON document as MySQL prints it. `stored` has the bytes in the column's own
    /// character set: two stored strings can give one text, and a key must tell them apart.
    Text {
        text: &'a str,
        stored: &'a [u8],
    },
    /// A binary string, a geometry (SRID, then WKB) or a vector (little-endian floats).
    Bytes(&'a [u8]),
    /// An ENUM with its index, or a SET with its mask.
    Label {
        text: &'a str,
        number: u64,
    },
    Date(Date),
    /// Signed microseconds.
    Time(i64),
    DateTime(DateTime),
    /// Microseconds since 1970. 0 is MySQL's zero value, which is not an instant.
    Timestamp(i64),
}

impl<'a> Value<'a> {
    pub fn text(text: &'a str) -> Self {
        Self::Text { text, stored: text.as_bytes() }
    }

    /// Unlike `==`, it tells 0.0 from -0.0.
    pub fn is_same(self, other: Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Double(a), Self::Double(b)) => a.to_bits() == b.to_bits(),
            _ => self == other,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Span {
    start: u32,
    end: u32,
}

impl Span {
    fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Copy, Debug)]
enum Cell {
    Null,
    Int(i64),
    UInt(u64),
    Float(f32),
    Double(f64),
    Decimal(Span),
    Utf8(Span),
    Recoded {
        text: Span,
        stored: Span,
    },
    Bytes(Span),
    Label(Span, u64),
    Date(Date),
    Time(i64),
    /// In its parts, as they are stored: reading both at once would wait for those stores.
    DateTime(Date, i64),
    Timestamp(i64),
    /// An index into `shared`.
    Shared(usize),
    /// The value is only in the row's [`Encoding`].
    Printed,
}

/// Values pushed one after another: one row, or many rows of one width.
#[derive(Clone, Debug, Default)]
pub struct RowBuf {
    cells: Vec<Cell>,
    text: String,
    bytes: Vec<u8>,
    shared: Vec<Arc<dyn SharedValue>>,
    shared_size: usize,
}

impl RowBuf {
    /// Whoever fills a buffer must stop before [`Self::size`] passes this.
    pub const MAX_SIZE: usize = u32::MAX as usize;

    #[inline]
    pub fn clear(&mut self) {
        self.cells.clear();
        self.text.clear();
        self.bytes.clear();
        if !self.shared.is_empty() {
            self.shared = Vec::new();
            self.shared_size = 0;
        }
    }

    /// Bytes in use.
    pub fn size(&self) -> usize {
        self.cells.len() * size_of::<Cell>() + self.text.len() + self.bytes.len() + self.shared_size
    }

    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) {
        let cell = match value {
            Value::Null => Cell::Null,
            Value::Int(number) => Cell::Int(number),
            Value::UInt(number) => Cell::UInt(number),
            Value::Float(number) => Cell::Float(number),
            Value::Double(number) => Cell::Double(number),
            Value::Decimal(text) => Cell::Decimal(self.add_text(text)),
            Value::Text { text, stored } if std::ptr::eq(text.as_bytes(), stored) => {
                Cell::Utf8(self.add_text(text))
            }
            Value::Text { text, stored } => {
                Cell::Recoded { text: self.add_text(text), stored: self.add_bytes(stored, 0) }
            }
            Value::Bytes(bytes) => Cell::Bytes(self.add_bytes(bytes, 0)),
            Value::Label { text, number } => Cell::Label(self.add_text(text), number),
            Value::Date(date) => Cell::Date(date),
            Value::Time(micros) => Cell::Time(micros),
            Value::DateTime(wall) => Cell::DateTime(wall.date, wall.time),
            Value::Timestamp(micros) => Cell::Timestamp(micros),
        };
        self.cells.push(cell);
    }

    /// Pushes stored text if it is ASCII, or with `takes_utf8` if it is UTF-8, and returns whether it is.
    #[inline(always)]
    pub fn push_text(&mut self, stored: &[u8], takes_utf8: bool) -> bool {
        let start = self.text.len();
        let is_kept = append_text(&mut self.text, stored, takes_utf8);
        if is_kept {
            self.cells.push(Cell::Utf8(Span::new(start, start + stored.len())));
        }
        is_kept
    }

    /// Pushes the decimal that `print` writes.
    #[inline(always)]
    pub fn push_decimal<T>(&mut self, print: impl FnOnce(DecimalText<'_, '_>) -> T) -> T {
        let start = self.text.len();
        let outcome = DecimalText::append_to(&mut self.text, print);
        self.cells.push(Cell::Decimal(Span::new(start, self.text.len())));
        outcome
    }

    /// Leaves out the values before the one at this place, which is pushed next. They can't be read.
    #[inline]
    pub fn pass_to(&mut self, place: usize) {
        self.cells.resize(place, Cell::Printed);
    }

    pub fn push_shared(&mut self, value: Arc<dyn SharedValue>) {
        self.cells.push(Cell::Shared(self.shared.len()));
        self.shared_size += value.size();
        self.shared.push(value);
    }

    /// Pushes one of another row's values.
    #[inline]
    pub fn push_from(&mut self, row: Row<'_>, column: usize) {
        match row.cells[column] {
            Cell::Shared(at) => self.push_shared(row.buffer.shared[at].clone()),
            _ => self.push(row.get(column)),
        }
    }

    #[cold]
    #[inline(never)]
    fn shared_value(&self, at: usize) -> Value<'_> {
        self.shared[at].get()
    }

    /// Pushes bytes, with zeros after them up to `length`.
    pub fn push_padded(&mut self, bytes: &[u8], length: usize) {
        let span = self.add_bytes(bytes, length);
        self.cells.push(Cell::Bytes(span));
    }

    /// Pushes the text that `decode` appends, as the meaning of `stored`.
    pub fn push_recoded<T>(&mut self, stored: &[u8], decode: impl FnOnce(&mut String) -> T) -> T {
        let start = self.text.len();
        let outcome = decode(&mut self.text);
        let cell =
            Cell::Recoded { text: Span::new(start, self.text.len()), stored: self.add_bytes(stored, 0) };
        self.cells.push(cell);
        outcome
    }

    /// All the values, as one row.
    pub fn row(&self) -> Row<'_> {
        Row { buffer: self, cells: &self.cells, encoding: None }
    }

    /// How many values it has.
    pub fn count(&self) -> usize {
        self.cells.len()
    }

    /// Some of the values, as one row.
    pub fn slice(&self, values: std::ops::Range<usize>) -> Row<'_> {
        Row { buffer: self, cells: &self.cells[values], encoding: None }
    }

    pub fn rows(&self, width: usize) -> impl DoubleEndedIterator<Item = Row<'_>> + ExactSizeIterator {
        self.cells.chunks_exact(width.max(1)).map(|cells| Row { buffer: self, cells, encoding: None })
    }

    #[inline]
    fn add_text(&mut self, text: &str) -> Span {
        let start = self.text.len();
        self.text.push_str(text);
        Span::new(start, self.text.len())
    }

    fn add_bytes(&mut self, bytes: &[u8], at_least: usize) -> Span {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.bytes.resize(start + bytes.len().max(at_least), 0);
        Span::new(start, self.bytes.len())
    }
}

/// The bytes that stand for a row in a message, made before the message.
#[derive(Clone, Copy, Debug)]
pub struct Encoding<'a> {
    /// The address of the plan that has made them. They are wrong for any other.
    pub plan: usize,
    pub bytes: &'a [u8],
}

/// A row's values, in table order.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    buffer: &'a RowBuf,
    cells: &'a [Cell],
    pub encoding: Option<&'a Encoding<'a>>,
}

impl<'a> Row<'a> {
    #[must_use]
    pub fn with_encoding(self, encoding: Option<&'a Encoding<'a>>) -> Self {
        Self { encoding, ..self }
    }

    #[inline(always)]
    pub fn get(self, column: usize) -> Value<'a> {
        let text = |span: Span| &self.buffer.text[span.range()];
        let bytes = |span: Span| &self.buffer.bytes[span.range()];
        match self.cells[column] {
            Cell::Null => Value::Null,
            Cell::Int(number) => Value::Int(number),
            Cell::UInt(number) => Value::UInt(number),
            Cell::Float(number) => Value::Float(number),
            Cell::Double(number) => Value::Double(number),
            Cell::Decimal(span) => Value::Decimal(text(span)),
            Cell::Utf8(span) => Value::text(text(span)),
            Cell::Recoded { text: span, stored } => Value::Text { text: text(span), stored: bytes(stored) },
            Cell::Bytes(span) => Value::Bytes(bytes(span)),
            Cell::Label(span, number) => Value::Label { text: text(span), number },
            Cell::Date(date) => Value::Date(date),
            Cell::Time(micros) => Value::Time(micros),
            Cell::DateTime(date, time) => Value::DateTime(DateTime { date, time }),
            Cell::Timestamp(micros) => Value::Timestamp(micros),
            Cell::Shared(at) => self.buffer.shared_value(at),
            Cell::Printed => unreachable!("an envelope names each value that it reads"),
        }
    }

    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        (0..self.cells.len()).map(move |column| self.get(column))
    }

    /// See [`SharedValue::release`]. Call it once the row is encoded.
    #[inline]
    pub fn release(self) {
        for value in &self.buffer.shared {
            value.release();
        }
    }

    /// A copy that outlives the buffer.
    pub fn to_buf(self) -> RowBuf {
        let mut copy = RowBuf::default();
        self.values().for_each(|value| copy.push(value));
        copy
    }
}

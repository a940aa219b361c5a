//! Row images straight to JSON, in one pass.
//!
//! Most values of most rows are only ever printed. They are read, escaped and written at once, and the row's text is checked
//! for UTF-8 as a whole. Any row that is out of the ordinary is left to be decoded, so both give the same message.

use std::ops::Range;

use tailrace_model::cache::will_read;
use tailrace_model::number::{DecimalText, put_integer, signed};
use tailrace_model::tail::Tail;
use tailrace_model::{JsonRow, Label, MemberForm, RowBuf, Unit, Value, Zone, put_json_string};

use super::column::{ColumnDecoder, Meaning, Scratch, short_string};
use super::{decimal, temporal};
use crate::event::Wire;
use crate::reader::{Reader, utf8};
use crate::{Charset, json};

/// After so many columns, memory is asked for: stored bytes some way ahead, and about as much as the columns print.
const GROUP: usize = 16;
const STORED_AHEAD: Range<usize> = 1024..1536;
const PRINTED_BYTES: usize = 704;

/// Appends the JSON of a column's value. `None` if that gives an error or a warning.
pub type WriteValue<'a> = dyn Fn(usize, Value<'_>, &mut Vec<u8>) -> Option<()> + 'a;

#[derive(Debug)]
pub(super) struct RowPrinter {
    members: Vec<Member>,
    close: Label,
    style: json::Style,
}

#[derive(Debug)]
struct Member {
    label: Label,
    step: Step,
    column: usize,
}

/// A column's stored form and its JSON form together.
#[derive(Debug)]
// With a tag of its own, choosing the arm is one jump.
#[repr(u8)]
enum Step {
    Signed {
        bytes: u8,
    },
    Unsigned {
        bytes: u8,
    },
    Short {
        max_bytes: u32,
        text: Text,
    },
    Long {
        width: u8,
        text: Text,
    },
    Decimal(decimal::Shape),
    DateTime {
        digits: u8,
        zone: Zone,
        unit: Unit,
    },
    Json {
        width: u8,
    },
    /// An integer that the envelope reads too.
    Key {
        bytes: u8,
        is_signed: bool,
    },
    /// It is decoded, and the envelope writes it.
    Value,
}

/// What a column's bytes must be for them to be their own text.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Text {
    Utf8,
    Ascii,
}

impl Text {
    /// Returns false, having written nothing, if the bytes must be decoded.
    #[inline(always)]
    fn put(self, stored: &[u8], tail: &mut Tail<'_>, is_ascii: &mut bool) -> bool {
        if self == Self::Ascii && !stored.is_ascii() {
            return false;
        }
        *is_ascii &= put_json_string(tail, stored);
        true
    }
}

impl Step {
    fn of(column: &ColumnDecoder, form: MemberForm) -> Self {
        let text = match &column.meaning {
            Meaning::Text(Charset::Utf8) => Some(Text::Utf8),
            Meaning::Text(charset) if charset.keeps_ascii() => Some(Text::Ascii),
            _ => None,
        };
        let is_signed = matches!(column.meaning, Meaning::Signed);
        match (form, column.wire, text) {
            (MemberForm::Key, Wire::Int(bytes), _) => Self::Key { bytes, is_signed },
            (MemberForm::Count { zone, unit }, Wire::DateTime(digits), _) => {
                Self::DateTime { digits, zone, unit }
            }
            (MemberForm::Count { .. } | MemberForm::Key | MemberForm::Value, ..) => Self::Value,
            (_, Wire::Int(bytes), _) if is_signed => Self::Signed { bytes },
            (_, Wire::Int(bytes), _) => Self::Unsigned { bytes },
            (_, Wire::Char { max_bytes } | Wire::VarChar { max_bytes, compressed: false }, Some(text)) => {
                Self::Short { max_bytes, text }
            }
            (_, Wire::Blob { width, compressed: false }, Some(text)) => Self::Long { width, text },
            (_, Wire::Decimal { precision, scale }, _) => {
                decimal::Shape::of(precision, scale).map_or(Self::Value, Self::Decimal)
            }
            (_, Wire::Json(width), _) => Self::Json { width },
            _ => Self::Value,
        }
    }

    /// Returns false, having read and written nothing, if the value must be decoded. It clears `is_ascii` if it
    /// may have written anything else.
    #[inline(always)]
    fn put(
        &self,
        reader: &mut Reader<'_>,
        style: &json::Style,
        tail: &mut Tail<'_>,
        is_ascii: &mut bool,
    ) -> Option<bool> {
        let mut after = *reader;
        match *self {
            Self::Signed { bytes: 4 } => {
                let (is_negative, size) = signed(i32::from_le_bytes(after.array().ok()?).into());
                put_integer(tail, is_negative, size);
            }
            Self::Signed { bytes } => {
                let (is_negative, size) = signed(after.signed_le(bytes.into()).ok()?);
                put_integer(tail, is_negative, size);
            }
            Self::Unsigned { bytes } => put_integer(tail, false, after.le(bytes.into()).ok()?),
            Self::Short { max_bytes, text } => {
                if !text.put(short_string(&mut after, max_bytes).ok()?, tail, is_ascii) {
                    return Some(false);
                }
            }
            Self::Long { width, text } => {
                if !text.put(after.prefixed(width.into()).ok()?, tail, is_ascii) {
                    return Some(false);
                }
            }
            Self::Decimal(ref shape) => {
                tail.append(b"\"");
                decimal::print(&mut after, shape, DecimalText::on(tail)).ok()?;
                tail.append(b"\"");
            }
            Self::DateTime { digits, zone, unit } => {
                let wall = temporal::datetime(&mut after, digits).ok()?;
                let Some(count) = zone.instant(wall).and_then(|micros| unit.count(micros)) else {
                    return Some(false);
                };
                let (is_negative, size) = signed(count);
                put_integer(tail, is_negative, size);
            }
            Self::Json { width } => {
                let document = after.prefixed(width.into()).ok()?;
                tail.with_vector(|out| json::print_as_string(document, *style, out)).ok()?;
                *is_ascii = false;
            }
            Self::Key { .. } | Self::Value => return Some(false),
        }
        *reader = after;
        Some(true)
    }
}

/// Where a row image has its values and its bytes.
#[derive(Clone, Debug)]
pub struct ImagePlace {
    pub values: Range<usize>,
    pub bytes: Range<usize>,
}

impl RowPrinter {
    /// `None` if some columns are hidden.
    pub fn new(
        JsonRow { members, close }: JsonRow,
        columns: &[ColumnDecoder],
        style: json::Style,
    ) -> Option<Self> {
        let member =
            |(column, (label, form))| Member { label, step: Step::of(&columns[column], form), column };
        (members.len() == columns.len()).then(|| Self {
            members: members.into_iter().enumerate().map(member).collect(),
            close,
            style,
        })
    }

    /// Returns what follows the image.
    pub fn image<'a>(
        &self,
        columns: &[ColumnDecoder],
        mut reader: Reader<'a>,
        values: &mut RowBuf,
        out: &mut Vec<u8>,
        scratch: &mut Scratch,
        write: &WriteValue<'_>,
    ) -> Option<Reader<'a>> {
        let null_bits = reader.0;
        reader.take(self.members.len().div_ceil(8)).ok()?;
        let (first, start) = (values.count(), out.len());
        let mut is_ascii = true;
        let mut tail = Tail::of(out, 0);
        for (group, members) in self.members.chunks(GROUP).enumerate() {
            if group > 0 {
                will_read(reader.0, STORED_AHEAD);
                scratch.upcoming.iter_mut().for_each(|upcoming| upcoming.advance(PRINTED_BYTES));
            }
            let mut nulls = u64::from_le_bytes(Reader(&null_bits[GROUP / 8 * group..]).peek());
            for Member { label, step, column } in members {
                label.put(&mut tail);
                if nulls & 1 != 0 {
                    tail.append(b"null");
                    if matches!(step, Step::Key { .. } | Step::Value) {
                        values.pass_to(first + column);
                        values.push(Value::Null);
                    }
                } else if !step.put(&mut reader, &self.style, &mut tail, &mut is_ascii)? {
                    values.pass_to(first + column);
                    if let Step::Key { bytes, is_signed } = *step {
                        put_key(&mut reader, bytes, is_signed, values, &mut tail)?;
                    } else {
                        reader = decode(&columns[*column], self.style, reader, values, scratch)?;
                        tail.with_vector(|out| write(*column, values.row().get(first + column), out))?;
                    }
                }
                nulls >>= 1;
            }
        }
        self.close.put(&mut tail);
        drop(tail);
        // One gap at the end is enough to stop whatever would take these for all the values.
        values.pass_to(values.count().min(first + self.members.len() - 1) + 1);
        // Each text lies between quotes, so the whole is UTF-8 only if each is.
        (is_ascii || utf8(&out[start..]).is_ok()).then_some(reader)
    }
}

#[inline(always)]
fn put_key(
    reader: &mut Reader<'_>,
    bytes: u8,
    is_signed: bool,
    values: &mut RowBuf,
    tail: &mut Tail<'_>,
) -> Option<()> {
    let (is_negative, size) = if is_signed {
        signed(reader.signed_le(bytes.into()).ok().inspect(|&number| values.push(Value::Int(number)))?)
    } else {
        (false, reader.le(bytes.into()).ok().inspect(|&number| values.push(Value::UInt(number)))?)
    };
    put_integer(tail, is_negative, size);
    Some(())
}

/// Returns what follows the value. `None` if that has a fault or a note.
#[inline(never)]
fn decode<'a>(
    column: &ColumnDecoder,
    style: json::Style,
    mut reader: Reader<'a>,
    values: &mut RowBuf,
    scratch: &mut Scratch,
) -> Option<Reader<'a>> {
    let note = column.read(&mut reader, style, values, &mut scratch.text).ok()?;
    note.is_none().then_some(reader)
}

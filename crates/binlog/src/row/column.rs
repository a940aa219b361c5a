//! One column of a row image to one value.

use std::net::{Ipv4Addr, Ipv6Addr};

use tailrace_model::cache::Upcoming;
use tailrace_model::{Column, ColumnType, Labels, Result, RowBuf, Value};

use super::{decimal, temporal};
use crate::event::Wire;
use crate::reader::{Malformed, Parsed, Reader, inflate};
use crate::{Charset, Charsets, json};

/// What stored bytes or numbers mean, which the table map doesn't say.
#[derive(Debug)]
pub(super) enum Meaning {
    Signed,
    Unsigned,
    /// The fraction digits of a time in an old format.
    Digits(u8),
    Text(Charset),
    /// Bytes, padded with zeros to this length: the log drops them from a BINARY.
    Bytes(usize),
    Labels(Labels),
    Uuid,
    Inet4,
    Inet6,
}

#[derive(Debug)]
pub(super) struct ColumnDecoder {
    pub wire: Wire,
    pub meaning: Meaning,
}

/// Buffers that outlive a row.
#[derive(Debug, Default)]
pub struct Scratch {
    /// Where huge values may wait.
    pub folder: Option<std::sync::Arc<std::path::Path>>,
    pub(super) text: Vec<u8>,
    /// Where printed rows will be copied to, if anywhere.
    pub upcoming: Option<Upcoming>,
    /// What was remarkable about the last row, with the column's index.
    pub notes: Vec<(usize, Note)>,
}

impl ColumnDecoder {
    pub fn new(column: &Column, wire: Wire, charsets: &mut dyn Charsets) -> Result<Self> {
        let meaning = match (&column.ty, &column.collation) {
            (ColumnType::Int { unsigned: false, .. }, _) => Meaning::Signed,
            (ColumnType::Int { .. }, _) => Meaning::Unsigned,
            (
                ColumnType::Time { fraction }
                | ColumnType::DateTime { fraction }
                | ColumnType::Timestamp { fraction },
                _,
            ) => Meaning::Digits(*fraction),
            (ColumnType::Enum(labels) | ColumnType::Set(labels), _) => Meaning::Labels(labels.clone()),
            (ColumnType::Uuid, _) => Meaning::Uuid,
            (ColumnType::Inet4, _) => Meaning::Inet4,
            (ColumnType::Inet6, _) => Meaning::Inet6,
            (ColumnType::Char { length }, _) if column.is_binary() => Meaning::Bytes(*length as usize),
            (_, Some(collation)) if !collation.is_binary() => {
                Meaning::Text(charsets.charset(collation.charset())?)
            }
            _ => Meaning::Bytes(0),
        };
        Ok(Self { wire, meaning })
    }

    /// A decoder for a hidden column, whose value is read only to find the next.
    pub fn hidden(wire: Wire) -> Self {
        let wire = if let Wire::Json(width) = wire { Wire::Blob { width, compressed: false } } else { wire };
        Self { wire, meaning: Meaning::Bytes(0) }
    }

    #[inline(always)]
    pub fn read(
        &self,
        reader: &mut Reader<'_>,
        style: json::Style,
        out: &mut RowBuf,
        text: &mut Vec<u8>,
    ) -> Parsed<Option<Note>> {
        // Each arm pushes its own value, so that the push is compiled for that one kind.
        match self.wire {
            Wire::Int(bytes) => match self.meaning {
                Meaning::Signed => out.push(Value::Int(reader.signed_le(bytes.into())?)),
                _ => out.push(Value::UInt(reader.le(bytes.into())?)),
            },
            Wire::Float => out.push(Value::Float(f32::from_le_bytes(reader.array()?))),
            Wire::Double => out.push(Value::Double(f64::from_le_bytes(reader.array()?))),
            Wire::Decimal { precision, scale } => decimal::push(reader, precision, scale, out)?,
            Wire::Bit { bits } => out.push(Value::UInt(reader.be(bits.div_ceil(8).into())?)),
            Wire::Year => out.push(Value::Int(
                reader.u8().map(|year| if year == 0 { 0 } else { 1900 + i64::from(year) })?,
            )),
            Wire::Date => out.push(Value::Date(temporal::date(reader)?)),
            Wire::Time(digits) => out.push(Value::Time(temporal::time(reader, digits)?)),
            Wire::DateTime(digits) => out.push(Value::DateTime(temporal::datetime(reader, digits)?)),
            Wire::Timestamp(digits) => out.push(Value::Timestamp(temporal::timestamp(reader, digits)?)),
            Wire::OldTime => out.push(Value::Time(temporal::old_time(reader, self.digits())?)),
            Wire::OldDateTime => out.push(Value::DateTime(temporal::old_datetime(reader, self.digits())?)),
            Wire::OldTimestamp => out.push(Value::Timestamp(temporal::old_timestamp(reader, self.digits())?)),
            Wire::Char { max_bytes } => return self.string(short_string(reader, max_bytes)?, false, out),
            Wire::VarChar { max_bytes, compressed } => {
                return self.string(short_string(reader, max_bytes)?, compressed, out);
            }
            Wire::Blob { width, compressed } => {
                return self.string(reader.prefixed(width.into())?, compressed, out);
            }
            Wire::Spatial(width) | Wire::Vector(width) => out.push_padded(reader.prefixed(width.into())?, 0),
            Wire::Enum(width) | Wire::Set(width) => return self.labels(reader.le(width.into())?, out, text),
            Wire::Json(width) => {
                text.clear();
                json::print(reader.prefixed(width.into())?, style, text)?;
                return Ok((!Charset::Utf8.push(text, out)).then_some(Note::LossyText));
            }
        }
        Ok(None)
    }

    fn digits(&self) -> u8 {
        if let Meaning::Digits(digits) = self.meaning { digits } else { 0 }
    }

    #[inline(always)]
    fn string(&self, stored: &[u8], compressed: bool, out: &mut RowBuf) -> Parsed<Option<Note>> {
        match &self.meaning {
            Meaning::Text(charset) if !compressed => {
                Ok((!charset.push(stored, out)).then_some(Note::LossyText))
            }
            _ => self.other_string(stored, compressed, out),
        }
    }

    fn other_string(&self, stored: &[u8], compressed: bool, out: &mut RowBuf) -> Parsed<Option<Note>> {
        if compressed {
            return match stored {
                [] => self.string(stored, false, out),
                [0, plain @ ..] => self.string(plain, false, out),
                _ => self.string(&inflate(stored)?, false, out),
            };
        }
        let text = match &self.meaning {
            Meaning::Uuid => uuid::Uuid::from_bytes(padded(stored)?).to_string(),
            Meaning::Inet4 => Ipv4Addr::from(padded::<4>(stored)?).to_string(),
            Meaning::Inet6 => inet6_text(Ipv6Addr::from(padded::<16>(stored)?)),
            other => {
                out.push_padded(stored, if let Meaning::Bytes(length) = other { *length } else { 0 });
                return Ok(None);
            }
        };
        out.push(Value::text(&text));
        Ok(None)
    }

    fn labels(&self, number: u64, out: &mut RowBuf, text: &mut Vec<u8>) -> Parsed<Option<Note>> {
        let Meaning::Labels(labels) = &self.meaning else {
            out.push(Value::UInt(number));
            return Ok(None);
        };
        let mut note = None;
        text.clear();
        let mut add = |at: usize| {
            let Some(label) = labels.names.get(at) else { return note = Some(Note::UnknownLabel) };
            if labels.unsure.contains(&at) {
                note = note.or(Some(Note::UnsureLabel(at)));
            }
            if !text.is_empty() {
                text.push(b',');
            }
            text.extend_from_slice(label.as_bytes());
        };
        match self.wire {
            // Index 0 is what MySQL stores for a value that is not in the list.
            Wire::Enum(_) if number == 0 => {}
            Wire::Enum(_) => add(number as usize - 1),
            _ => (0..64).filter(|bit| number >> bit & 1 != 0).for_each(add),
        }
        out.push(Value::Label { text: crate::reader::utf8(text)?, number });
        Ok(note)
    }
}

/// A CHAR or a VARCHAR.
#[inline(always)]
pub(super) fn short_string<'a>(reader: &mut Reader<'a>, max_bytes: u32) -> Parsed<&'a [u8]> {
    let length = if max_bytes > 255 { u16::from_le_bytes(reader.array()?) } else { reader.u8()?.into() };
    reader.take(length.into())
}

fn padded<const N: usize>(stored: &[u8]) -> Parsed<[u8; N]> {
    let mut bytes = [0; N];
    bytes
        .get_mut(..stored.len())
        .ok_or(Malformed("it has a value longer than its column"))?
        .copy_from_slice(stored);
    Ok(bytes)
}

/// An address as MariaDB prints it. Unlike RFC 5952, it shortens a lone zero group, and writes an
/// IPv4-compatible address with dots.
fn inet6_text(address: Ipv6Addr) -> String {
    let groups = address.segments();
    let zeros_from = |at: usize| groups[at..].iter().take_while(|&&group| group == 0).count();
    let start = (0..8).rev().max_by_key(|&at| zeros_from(at)).unwrap_or(0);
    let end = start + zeros_from(start);
    let join = |groups: &[u16]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    match (address.to_ipv4(), start, end) {
        (Some(v4), 0, 6) => format!("::{v4}"),
        (Some(v4), 0, 5) => format!("::ffff:{v4}"),
        _ if start == end => join(&groups),
        _ => format!("{}::{}", join(&groups[..start]), join(&groups[end..])),
    }
}

/// Something about a decoded value that the caller must act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// A character has no Unicode form, and became `?`.
    LossyText,
    /// The value uses this label, whose text may be wrong (see [`tailrace_model::Labels`]).
    UnsureLabel(usize),
    /// The value uses a label that the definition lacks, so the definition is wrong.
    UnknownLabel,
    /// Decoding failed at this value.
    Unreadable,
}

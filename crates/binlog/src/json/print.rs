use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tailrace_model::number::{DecimalText, Digits, put_integer, signed, write_integer};
use tailrace_model::tail::Tail;
use tailrace_model::{escaped, put_inner_json_string, put_json_string, write_time};

use super::edit::Tree;
use super::stored::{BAD, MAX_DEPTH, Stored, Text};
use crate::Dialect;
use crate::reader::{Parsed, Reader};
use crate::row::{decimal, temporal};

/// With `IN_STRING`, all that it prints is escaped once more.
pub(super) struct Printer<const IN_STRING: bool> {
    style: Style,
    /// Offsets in a damaged document can point many entries at one value; no sound one grows this much.
    limit: usize,
}

impl<const IN_STRING: bool> Printer<IN_STRING> {
    pub fn new(out: &[u8], style: Style, stored_size: usize) -> Self {
        Self { style, limit: out.len() + 16 * stored_size + 128 }
    }

    #[inline]
    pub fn document(&self, document: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
        self.stored(Stored::document(document), 0, &mut Tail::of(out, 0))
    }

    pub fn tree(&self, tree: &Tree<'_>, depth: usize, out: &mut Vec<u8>) -> Parsed<()> {
        match tree {
            Tree::Stored(value) => self.stored(*value, depth, &mut Tail::of(out, 0)),
            Tree::Open { is_object, members } => {
                self.members(*is_object, members.len(), depth, out, |at, tail| {
                    if *is_object {
                        Self::put_key(Text::new(&members[at].0, members[at].0.len())?, tail);
                    }
                    tail.with_vector(|out| self.tree(&members[at].1, depth + 1, out))
                })
            }
        }
    }

    #[inline(never)]
    fn container(&self, value: Stored<'_>, depth: usize, out: &mut Vec<u8>) -> Parsed<()> {
        // Nearly all are small objects and small arrays, and each of those gets code of its own.
        match value.kind {
            0 => self.entries(Stored { kind: 0, ..value }, depth, out),
            2 => self.entries(Stored { kind: 2, ..value }, depth, out),
            _ => self.entries(value, depth, out),
        }
    }

    #[inline(always)]
    fn entries(&self, value: Stored<'_>, depth: usize, out: &mut Vec<u8>) -> Parsed<()> {
        let mut container = value.container()?.ok_or(BAD)?;
        self.members(
            container.is_object,
            container.count,
            depth,
            out,
            #[inline(always)]
            |_, tail| {
                if container.is_object {
                    Self::put_key(container.next_key()?, tail);
                }
                self.stored(container.next_value()?, depth + 1, tail)
            },
        )
    }

    #[inline(always)]
    fn stored(&self, value: Stored<'_>, depth: usize, tail: &mut Tail<'_>) -> Parsed<()> {
        let mut data = Reader(value.data);
        let (is_negative, size) = match value.kind {
            ..4 => return tail.with_vector(|out| self.container(value, depth, out)),
            4 => {
                match data.u8()? {
                    0 => tail.append(b"null"),
                    1 => tail.append(b"true"),
                    2 => tail.append(b"false"),
                    _ => return Err(BAD),
                }
                return Ok(());
            }
            5 => signed(i16::from_le_bytes(data.array()?).into()),
            6 => (false, u16::from_le_bytes(data.array()?).into()),
            7 => signed(i32::from_le_bytes(data.array()?).into()),
            8 => (false, data.u32()?.into()),
            9 => signed(i64::from_le_bytes(data.array()?)),
            10 => (false, u64::from_le_bytes(data.array()?)),
            11 => return tail.with_vector(|out| self.double(data, out)),
            12 => {
                Self::put_string(sized(data)?, tail);
                return Ok(());
            }
            15 if IN_STRING => return tail.with_vector(|out| escaped(out, |out| self.opaque(data, out))),
            15 => return tail.with_vector(|out| self.opaque(data, out)),
            _ => return Err(BAD),
        };
        put_integer(tail, is_negative, size);
        Ok(())
    }

    #[inline(always)]
    fn members(
        &self,
        is_object: bool,
        count: usize,
        depth: usize,
        out: &mut Vec<u8>,
        mut member: impl FnMut(usize, &mut Tail<'_>) -> Parsed<()>,
    ) -> Parsed<()> {
        let [open, close] = if is_object { *b"{}" } else { *b"[]" };
        let mut tail = Tail::of(out, 0);
        tail.append(&[open]);
        for at in 0..count {
            if depth >= MAX_DEPTH || tail.written() > self.limit {
                return Err(BAD);
            }
            if at > 0 {
                tail.append(b", ");
            }
            member(at, &mut tail)?;
        }
        tail.append(&[close]);
        Ok(())
    }

    #[inline(always)]
    fn put_key(key: Text<'_>, tail: &mut Tail<'_>) {
        Self::put_string(key, tail);
        tail.append(b": ");
    }

    #[inline(always)]
    fn put_string(text: Text<'_>, tail: &mut Tail<'_>) {
        if IN_STRING {
            put_inner_json_string(tail, text.data, text.length);
        } else {
            put_json_string(tail, text.bytes());
        }
    }

    /// The server uses an exponent outside 1e-15 to 1e15, unless there are digits after the point.
    #[inline(never)]
    fn double(&self, mut data: Reader<'_>, out: &mut Vec<u8>) -> Parsed<()> {
        let parts = Digits::of(Some(f64::from_le_bytes(data.array()?)).filter(|n| n.is_finite()).ok_or(BAD)?);
        let digits = parts.digits();
        let point = parts.point;
        if point >= -14 && (point <= 15 || digits.len() as i32 > point) {
            parts.write_fixed(out);
            if self.style.bare_whole_doubles && out.ends_with(b".0") {
                out.truncate(out.len() - 2);
            }
            return Ok(());
        }
        out.extend(parts.negative.then_some(b'-'));
        out.push(digits[0]);
        out.extend((digits.len() > 1).then_some(b'.'));
        out.extend_from_slice(&digits[1..]);
        out.push(b'e');
        write_integer(out, point - 1);
        Ok(())
    }

    /// A value of a column type that JSON lacks.
    #[inline(never)]
    fn opaque(&self, mut stored: Reader<'_>, out: &mut Vec<u8>) -> Parsed<()> {
        let column_type = stored.u8()?;
        let bytes = sized(stored)?.bytes();
        let mut data = Reader(bytes);
        if column_type == 246 {
            let precision = data.u8()?;
            let scale = data.u8()?;
            return decimal::print(
                &mut data,
                &decimal::Shape::of(precision, scale)?,
                DecimalText::on(&mut Tail::of(out, 0)),
            );
        }
        out.push(b'"');
        if matches!(column_type, 7 | 10..=12) {
            let packed = data.le(8)? as i64;
            let bits = packed.unsigned_abs() >> 24;
            let micros = packed.unsigned_abs() & 0xff_ffff;
            match column_type {
                10 => temporal::unpack_datetime(bits, micros).date.write(out),
                11 => write_time(out, packed.signum() * temporal::unpack_time(bits, micros), 6),
                _ => temporal::unpack_datetime(bits, micros).write(out, b' ', 6),
            }
        } else {
            out.extend_from_slice(b"base64:type");
            write_integer(out, column_type);
            out.push(b':');
            // The server breaks its base64 into lines of 76.
            for (at, line) in bytes.chunks(57).enumerate() {
                if at > 0 {
                    out.extend_from_slice(if self.style.raw_line_breaks { b"\n" } else { b"\\n" });
                }
                out.extend_from_slice(BASE64_STANDARD.encode(line).as_bytes());
            }
        }
        out.push(b'"');
        Ok(())
    }
}

/// Bytes after a length of seven bits to the byte.
#[inline(always)]
fn sized(mut data: Reader<'_>) -> Parsed<Text<'_>> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = data.u8()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Text::new(data.0, length);
        }
    }
    Err(BAD)
}

/// How the server's version prints JSON.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// 5.7 prints the double 2.0 as `2`.
    bare_whole_doubles: bool,
    /// Older servers leave the line breaks in base64 unescaped.
    raw_line_breaks: bool,
}

impl Style {
    pub fn of(dialect: &Dialect) -> Self {
        Self { bare_whole_doubles: dialect.version < 80004, raw_line_breaks: dialect.version < 80000 }
    }
}

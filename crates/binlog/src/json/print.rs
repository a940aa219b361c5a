use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tailrace_model::number::{Digits, write_integer};
use tailrace_model::tail::append_short;
use tailrace_model::write_time;

use super::edit::Tree;
use super::stored::{BAD, MAX_DEPTH, Stored};
use crate::Dialect;
use crate::reader::{Parsed, Reader};
use crate::row::{decimal, temporal};

pub(super) struct Printer<'o> {
    out: &'o mut Vec<u8>,
    style: Style,
    /// Offsets in a damaged document can point many entries at one value; no sound one grows this much.
    limit: usize,
}

impl<'o> Printer<'o> {
    pub fn new(out: &'o mut Vec<u8>, style: Style, stored_size: usize) -> Self {
        let limit = out.len() + 16 * stored_size + 128;
        Self { out, style, limit }
    }

    pub fn tree(&mut self, tree: &Tree<'_>, depth: usize) -> Parsed<()> {
        match tree {
            Tree::Stored(value) => self.stored(*value, depth),
            Tree::Open { is_object, members } => {
                self.members(*is_object, members.len(), depth, |printer, at| {
                    if *is_object {
                        printer.key(&members[at].0);
                    }
                    printer.tree(&members[at].1, depth + 1)
                })
            }
        }
    }

    #[inline(never)]
    fn container(&mut self, value: Stored<'_>, depth: usize) -> Parsed<()> {
        let container = value.container()?.ok_or(BAD)?;
        self.members(
            container.is_object,
            container.count,
            depth,
            #[inline(always)]
            |printer, at| {
                if container.is_object {
                    printer.key(container.key(at)?);
                }
                printer.stored(container.value(at)?, depth + 1)
            },
        )
    }

    #[inline(always)]
    pub fn stored(&mut self, value: Stored<'_>, depth: usize) -> Parsed<()> {
        let mut data = Reader(value.data);
        match value.kind {
            ..4 => self.container(value, depth)?,
            4 => self.put(["null", "true", "false"].get(usize::from(data.u8()?)).ok_or(BAD)?),
            5 => self.integer(data.le(2)? as i16),
            6 => self.integer(data.le(2)?),
            7 => self.integer(data.le(4)? as i32),
            8 => self.integer(data.le(4)?),
            9 => self.integer(data.le(8)? as i64),
            10 => self.integer(data.le(8)?),
            11 => self.double(Some(f64::from_le_bytes(data.array()?)).filter(|n| n.is_finite()).ok_or(BAD)?),
            12 => self.string(sized(&mut data)?),
            15 => self.opaque(data.u8()?, sized(&mut data)?)?,
            _ => return Err(BAD),
        }
        Ok(())
    }

    #[inline(always)]
    fn members(
        &mut self,
        is_object: bool,
        count: usize,
        depth: usize,
        mut member: impl FnMut(&mut Self, usize) -> Parsed<()>,
    ) -> Parsed<()> {
        self.put(if is_object { "{" } else { "[" });
        for at in 0..count {
            if depth >= MAX_DEPTH || self.out.len() > self.limit {
                return Err(BAD);
            }
            if at > 0 {
                self.put(", ");
            }
            member(self, at)?;
        }
        self.put(if is_object { "}" } else { "]" });
        Ok(())
    }

    #[inline]
    fn put(&mut self, text: &str) {
        append_short(self.out, text.as_bytes());
    }

    fn integer(&mut self, number: impl Into<i128>) {
        write_integer(self.out, number);
    }

    #[inline]
    fn key(&mut self, key: &[u8]) {
        self.string(key);
        self.put(": ");
    }

    #[inline]
    fn string(&mut self, text: &[u8]) {
        tailrace_model::write_json_string(self.out, text);
    }

    /// The server uses an exponent outside 1e-15 to 1e15, unless there are digits after the point.
    #[inline(never)]
    fn double(&mut self, number: f64) {
        let parts = Digits::of(number);
        let digits = parts.digits();
        let point = parts.point;
        if point >= -14 && (point <= 15 || digits.len() as i32 > point) {
            parts.write_fixed(self.out);
            if self.style.bare_whole_doubles && self.out.ends_with(b".0") {
                self.out.truncate(self.out.len() - 2);
            }
            return;
        }
        self.put(if parts.negative { "-" } else { "" });
        self.out.push(digits[0]);
        self.put(if digits.len() > 1 { "." } else { "" });
        self.out.extend_from_slice(&digits[1..]);
        self.put("e");
        self.integer(point - 1);
    }

    /// A value of a column type that JSON lacks.
    #[inline(never)]
    fn opaque(&mut self, column_type: u8, bytes: &[u8]) -> Parsed<()> {
        let mut data = Reader(bytes);
        if column_type == 246 {
            let precision = data.u8()?;
            let scale = data.u8()?;
            return decimal::print(&mut data, precision, scale, self.out);
        }
        self.put("\"");
        if matches!(column_type, 7 | 10..=12) {
            let packed = data.le(8)? as i64;
            let bits = packed.unsigned_abs() >> 24;
            let micros = packed.unsigned_abs() & 0xff_ffff;
            match column_type {
                10 => temporal::unpack_datetime(bits, micros).date.write(self.out),
                11 => write_time(self.out, packed.signum() * temporal::unpack_time(bits, micros), 6),
                _ => temporal::unpack_datetime(bits, micros).write(self.out, b' ', 6),
            }
        } else {
            self.put("base64:type");
            self.integer(column_type);
            self.put(":");
            // The server breaks its base64 into lines of 76.
            for (at, line) in bytes.chunks(57).enumerate() {
                if at > 0 {
                    self.put(if self.style.raw_line_breaks { "\n" } else { "\\n" });
                }
                self.put(&BASE64_STANDARD.encode(line));
            }
        }
        self.put("\"");
        Ok(())
    }
}

/// Bytes after a length of seven bits to the byte.
#[inline(always)]
fn sized<'a>(data: &mut Reader<'a>) -> Parsed<&'a [u8]> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = data.u8()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return data.take(length);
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

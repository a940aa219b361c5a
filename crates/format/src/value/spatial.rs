//! A geometry as MySQL stores it: the SRID, then little-endian WKB.

use std::fmt::Write;

use super::json::write_base64;
use super::number::write_double;
use super::write_integer;

const NAMES: [&str; 7] =
    ["POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "GEOMETRYCOLLECTION"];
const MAX_DEPTH: usize = 100;

pub(crate) struct Spatial<'a> {
    pub srid: Option<i32>,
    pub wkb: &'a [u8],
}

impl<'a> Spatial<'a> {
    /// A NOT NULL column added to a table holds no bytes.
    pub fn of(stored: &'a [u8]) -> Self {
        let (srid, wkb) =
            stored.split_first_chunk().map_or((0, stored), |(srid, wkb)| (i32::from_le_bytes(*srid), wkb));
        Self { srid: (srid != 0).then_some(srid), wkb }
    }

    /// A point's x and y.
    pub fn coordinates(&self) -> [f64; 2] {
        let mut numbers = self.wkb.get(5..).unwrap_or_default().as_chunks().0.iter();
        [(); 2].map(|()| numbers.next().map_or(f64::NAN, |bytes| f64::from_le_bytes(*bytes)))
    }

    pub(super) fn write_json(&self, out: &mut Vec<u8>, point: bool) {
        out.push(b'{');
        if point {
            for (name, number) in [b"\"x\":", b"\"y\":"].into_iter().zip(self.coordinates()) {
                out.extend_from_slice(name);
                write_double(out, number);
                out.push(b',');
            }
        }
        out.extend_from_slice(b"\"wkb\":");
        write_base64(out, self.wkb);
        out.extend_from_slice(b",\"srid\":");
        match self.srid {
            Some(srid) => write_integer(out, srid),
            None => out.extend_from_slice(b"null"),
        }
        out.push(b'}');
    }

    /// `None` if the bytes are not a geometry.
    pub(super) fn wkt(&self) -> Option<String> {
        let mut printer = Wkt { rest: self.wkb, text: String::new() };
        printer.shape(true, 0)?;
        printer.rest.is_empty().then_some(printer.text)
    }
}

struct Wkt<'a> {
    rest: &'a [u8],
    text: String,
}

impl Wkt<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }

    fn point(&mut self) -> Option<()> {
        let x = f64::from_le_bytes(self.take()?);
        let y = f64::from_le_bytes(self.take()?);
        write!(self.text, "{x} {y}").ok()
    }

    fn items(&mut self, count: u32, item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        for at in 0..count {
            self.text.push_str(if at == 0 { "(" } else { ", " });
            item(self)?;
        }
        self.text.push_str(if count == 0 { "EMPTY" } else { ")" });
        Some(())
    }

    fn list(&mut self, item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        let count = u32::from_le_bytes(self.take()?);
        self.items(count, item)
    }

    fn shape(&mut self, is_named: bool, depth: usize) -> Option<()> {
        let ([1, code @ 1..=7, 0, 0, 0], ..MAX_DEPTH) = (self.take()?, depth) else { return None };
        if is_named {
            self.text.extend([NAMES[usize::from(code) - 1], " "]);
        }
        match code {
            1 => self.items(1, Self::point),
            2 => self.list(Self::point),
            3 => self.list(|ring| ring.list(Self::point)),
            _ => self.list(|member| member.shape(code == 7, depth + 1)),
        }
    }
}

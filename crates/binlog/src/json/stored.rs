//! A JSON value in MySQL's binary form.

use crate::reader::{Malformed, Parsed, Reader};

/// MySQL nests at most 100 deep; the rest is slack.
pub(super) const MAX_DEPTH: usize = 150;

pub(super) const BAD: Malformed = Malformed("it has a damaged JSON value");

/// A value as stored: its type, and bytes that begin with its data.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    pub kind: u8,
    pub data: &'a [u8],
}

impl<'a> Stored<'a> {
    /// MySQL stores no bytes for the JSON null that it puts in a NOT NULL column with no value.
    pub fn document(bytes: &'a [u8]) -> Self {
        bytes.split_first().map_or(Self { kind: 4, data: &[0] }, |(&kind, data)| Self { kind, data })
    }

    fn is_container(self) -> bool {
        self.kind < 4
    }

    #[inline(always)]
    pub fn container(self) -> Parsed<Option<Container<'a>>> {
        if !self.is_container() {
            return Ok(None);
        }
        let width = if self.kind & 1 == 0 { 2 } else { 4 };
        let mut header = Reader(self.data);
        let count = offset(&mut header, width)?;
        let size = offset(&mut header, width)?;
        let data = self.data.get(..size).ok_or(BAD)?;
        let is_object = self.kind < 2;
        let mut entries = Reader(data);
        entries.take(2 * width)?;
        let keys = Reader(entries.take(if is_object { count * (width + 2) } else { 0 })?);
        Ok(Some(Container { is_object, count, width, data, keys, values: entries }))
    }
}

/// A key or a string, with the bytes that follow it.
#[derive(Clone, Copy)]
pub(super) struct Text<'a> {
    pub data: &'a [u8],
    pub length: usize,
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub fn new(data: &'a [u8], length: usize) -> Parsed<Self> {
        if length <= data.len() { Ok(Self { data, length }) } else { Err(BAD) }
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.data[..self.length]
    }
}

/// An object or array: a header, an entry for each key, an entry for each value, then what they point to.
pub(super) struct Container<'a> {
    pub is_object: bool,
    pub count: usize,
    /// Of an offset, in bytes.
    width: usize,
    data: &'a [u8],
    /// The entries that have not been read.
    keys: Reader<'a>,
    values: Reader<'a>,
}

impl<'a> Container<'a> {
    #[inline(always)]
    fn at(&self, offset: usize) -> Parsed<Reader<'a>> {
        self.data.get(offset..).map(Reader).ok_or(BAD)
    }

    #[inline(always)]
    pub fn next_key(&mut self) -> Parsed<Text<'a>> {
        let mut entry = Reader(self.keys.take(self.width + 2)?);
        Text::new(self.at(offset(&mut entry, self.width)?)?.0, offset(&mut entry, 2)?)
    }

    #[inline(always)]
    pub fn next_value(&mut self) -> Parsed<Stored<'a>> {
        let mut entry = Reader(self.values.take(1 + self.width)?);
        let kind = entry.u8()?;
        let inline = matches!(kind, 4..=6) || self.width == 4 && matches!(kind, 7 | 8);
        let data = if inline { entry.0 } else { self.at(offset(&mut entry, self.width)?)?.0 };
        Ok(Stored { kind, data })
    }
}

/// An offset, a count or a size, of two or four bytes.
#[inline(always)]
fn offset(reader: &mut Reader<'_>, width: usize) -> Parsed<usize> {
    Ok(if width == 2 { u16::from_le_bytes(reader.array()?).into() } else { reader.u32()? as usize })
}

//! MySQL's binary JSON to the text that SELECT gives for it.

mod edit;
mod print;

use print::Printer;

use crate::Dialect;
use crate::reader::{Malformed, Parsed, Reader};

/// MySQL nests at most 100 deep; the rest is slack.
const MAX_DEPTH: usize = 150;
const BAD: Malformed = Malformed("it has a damaged JSON value");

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

/// Appends a stored document's text.
pub fn print(document: &[u8], style: Style, out: &mut Vec<u8>) -> Parsed<()> {
    Printer::new(out, style, document.len()).stored(Stored::document(document), 0)
}

/// Appends the text of a stored document after the edits of a partial update.
pub fn print_edited(document: &[u8], edits: &[u8], style: Style, out: &mut Vec<u8>) -> Parsed<()> {
    let tree = edit::apply(Stored::document(document), edits)?;
    Printer::new(out, style, document.len() + edits.len()).tree(&tree, 0)
}

/// A value as stored: its type, and bytes that begin with its data.
#[derive(Clone, Copy)]
struct Stored<'a> {
    kind: u8,
    data: &'a [u8],
}

impl<'a> Stored<'a> {
    /// MySQL stores no bytes for the JSON null that it puts in a NOT NULL column with no value.
    fn document(bytes: &'a [u8]) -> Self {
        bytes.split_first().map_or(Self { kind: 4, data: &[0] }, |(&kind, data)| Self { kind, data })
    }

    fn container(self) -> Parsed<Option<Container<'a>>> {
        if self.kind > 3 {
            return Ok(None);
        }
        let width = if self.kind & 1 == 0 { 2 } else { 4 };
        let mut header = Reader(self.data);
        let (count, size) = (header.le(width)? as usize, header.le(width)? as usize);
        let data = self.data.get(..size).filter(|_| count <= size).ok_or(BAD)?;
        Ok(Some(Container { is_object: self.kind < 2, count, width, data }))
    }
}

/// An object or array: a header, an entry for each key, an entry for each value, then what they point to.
struct Container<'a> {
    is_object: bool,
    count: usize,
    /// Of an offset, in bytes.
    width: usize,
    data: &'a [u8],
}

impl<'a> Container<'a> {
    fn at(&self, offset: usize) -> Parsed<Reader<'a>> {
        self.data.get(offset..).map(Reader).ok_or(BAD)
    }

    fn key(&self, index: usize) -> Parsed<&'a [u8]> {
        let mut entry = self.at(2 * self.width + index * (self.width + 2))?;
        self.at(entry.le(self.width)? as usize)?.take(entry.le(2)? as usize)
    }

    fn value(&self, index: usize) -> Parsed<Stored<'a>> {
        let keys = if self.is_object { self.count * (self.width + 2) } else { 0 };
        let mut entry = self.at(2 * self.width + keys + index * (self.width + 1))?;
        let kind = entry.u8()?;
        let inline = matches!(kind, 4..=6) || self.width == 4 && matches!(kind, 7 | 8);
        let data = if inline { entry.0 } else { self.at(entry.le(self.width)? as usize)?.0 };
        Ok(Stored { kind, data })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `{"a": [1, true], "bc": "x"}`
    const DOCUMENT: &str = "0002002100120001001300020002150 00c1f006162630 2000a00050100040100 0178";

    fn text(edits: &[u8]) -> Parsed<String> {
        let mut out = Vec::new();
        print_edited(&hex::decode(DOCUMENT.replace(' ', "")).unwrap(), edits, Style::default(), &mut out)?;
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn edits_apply_in_order() {
        assert_eq!(text(b"").unwrap(), r#"{"a": [1, true], "bc": "x"}"#);
        let edits = b"\x02\x06$.a[0]\x01\x07$.\"z y\"\x02\x04\x00\x01\x03$.b\x03\x05\x07\x00\x00\x09$.a[last]\x02\x04\x02";
        assert_eq!(text(edits).unwrap(), r#"{"a": [false], "b": 7, "bc": "x", "z y": null}"#);
        assert!(text(b"\x02\x06$.nope").is_err());
    }

    #[test]
    fn an_array_that_holds_itself_is_refused() {
        let looped = [2, 2, 0, 10, 0, 2, 0, 0, 2, 0, 0];
        assert!(print(&looped, Style::default(), &mut Vec::new()).is_err());
    }
}

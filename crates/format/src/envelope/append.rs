//! Writes JSON piece by piece.

use std::io::Write;

use tailrace_model::{Gtid, Origin, write_json_string};

use crate::value::write_integer;

/// Appends a label and the JSON that follows it.
pub(crate) trait AppendJson {
    fn raw(&mut self, label: &str, json: &[u8]);
    fn number(&mut self, label: &str, number: impl Into<i128>);
    fn optional(&mut self, label: &str, number: Option<impl Into<i128>>);
    fn text(&mut self, label: &str, text: Option<&str>);
    fn gtid(&mut self, label: &str, origin: &Origin<'_>);
    /// `file:offset`.
    fn position(&mut self, label: &str, origin: &Origin<'_>);
}

impl AppendJson for Vec<u8> {
    #[inline(always)]
    fn raw(&mut self, label: &str, json: &[u8]) {
        self.extend_from_slice(label.as_bytes());
        self.extend_from_slice(json);
    }

    #[inline(always)]
    fn number(&mut self, label: &str, number: impl Into<i128>) {
        self.extend_from_slice(label.as_bytes());
        write_integer(self, number);
    }

    #[inline]
    fn optional(&mut self, label: &str, number: Option<impl Into<i128>>) {
        match number {
            Some(number) => self.number(label, number),
            None => self.raw(label, b"null"),
        }
    }

    #[inline]
    fn text(&mut self, label: &str, text: Option<&str>) {
        self.extend_from_slice(label.as_bytes());
        match text {
            Some(text) => write_json_string(self, text.as_bytes()),
            None => self.extend_from_slice(b"null"),
        }
    }

    fn gtid(&mut self, label: &str, origin: &Origin<'_>) {
        match origin.gtid {
            Some(Gtid::MySql { source, tag, number }) if tag.is_empty() => {
                self.raw(label, b"\"");
                self.extend_from_slice(source.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
                self.number(":", *number);
                self.push(b'"');
            }
            Some(gtid) => drop(write!(self, "{label}\"{gtid}\"")),
            None => self.raw(label, b"null"),
        }
    }

    fn position(&mut self, label: &str, origin: &Origin<'_>) {
        self.text(label, Some(origin.file));
        self.pop();
        self.number(":", origin.offset);
        self.push(b'"');
    }
}

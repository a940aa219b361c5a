//! Stored text to Unicode, as the server would convert it.
//!
//! The Unicode encodings are built in. Every other mapping is learnt from the server's own `CONVERT`,
//! because no library agrees with it on every code, and versions differ among themselves.

use std::borrow::Cow;
use std::sync::Arc;

use tailrace_model::{Code, Error, Result, RowBuf};

/// Gives the decoder for a character set's name.
pub trait Charsets {
    fn charset(&mut self, name: &str) -> Result<Charset>;
}

/// The built-in character sets and no others.
impl Charsets for () {
    fn charset(&mut self, name: &str) -> Result<Charset> {
        Charset::built_in(name).ok_or_else(|| {
            Error::new(Code::SchemaUnknown, format!("the character set `{name}` is not loaded"))
        })
    }
}

#[derive(Clone, Debug)]
pub enum Charset {
    Utf8,
    Ucs2,
    Utf16,
    Utf16Le,
    Utf32,
    Mapped(Arc<CharMap>),
}

impl Charset {
    /// `binary` reads as UTF-8: that is what becomes of its labels and statements.
    pub fn built_in(name: &str) -> Option<Self> {
        Some(match name {
            "utf8" | "utf8mb3" | "utf8mb4" | "binary" => Self::Utf8,
            "ucs2" => Self::Ucs2,
            "utf16" => Self::Utf16,
            "utf16le" => Self::Utf16Le,
            "utf32" => Self::Utf32,
            _ => return None,
        })
    }

    /// Pushes a stored string. Returns false if a character has no Unicode form, and so became `?`.
    #[inline(always)]
    pub fn push(&self, stored: &[u8], row: &mut RowBuf) -> bool {
        matches!(self, Self::Utf8) && row.push_text(stored, true) || self.push_other(stored, row)
    }

    #[inline(never)]
    fn push_other(&self, stored: &[u8], row: &mut RowBuf) -> bool {
        self.keeps_ascii() && row.push_text(stored, false)
            || row.push_recoded(stored, |out| self.decode_into(stored, out))
    }

    /// Whether it is one of the server's mappings, and ASCII is itself there.
    pub(crate) fn keeps_ascii(&self) -> bool {
        matches!(self, Self::Mapped(map) if map.keeps_ascii)
    }

    pub fn decode<'a>(&self, stored: &'a [u8]) -> Cow<'a, str> {
        self.unchanged(stored).map_or_else(
            || {
                let mut text = String::new();
                self.decode_into(stored, &mut text);
                Cow::Owned(text)
            },
            Cow::Borrowed,
        )
    }

    /// Whether a column of this character set can store the character.
    pub(crate) fn holds(&self, c: char) -> bool {
        match self {
            Self::Mapped(map) if map.tables[3].is_empty() => {
                map.tables.iter().any(|table| table.contains(&Mapping::To(c)))
            }
            _ => true,
        }
    }

    /// The bytes that a column of this character set stores for a text. `None` if they can't be told, and for
    /// the character sets that are no superset of ASCII.
    pub(crate) fn encode(&self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Utf8 => Some(text.into()),
            Self::Mapped(map) => {
                text.chars().map(|c| map.code_of(c)).collect::<Option<Vec<_>>>().map(|codes| codes.concat())
            }
            _ => None,
        }
    }

    fn unchanged<'a>(&self, stored: &'a [u8]) -> Option<&'a str> {
        match self {
            Self::Utf8 => crate::reader::utf8(stored).ok(),
            _ if self.keeps_ascii() && stored.is_ascii() => crate::reader::utf8(stored).ok(),
            _ => None,
        }
    }

    fn decode_into(&self, stored: &[u8], out: &mut String) -> bool {
        let mut exact = true;
        let mut put = |c: Option<char>| {
            exact &= c.is_some();
            out.push(c.unwrap_or('?'));
        };
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte));
        match self {
            Self::Utf8 => {
                for chunk in stored.utf8_chunks() {
                    chunk.valid().chars().for_each(|c| put(Some(c)));
                    for _ in chunk.invalid().iter() {
                        put(None);
                    }
                }
            }
            Self::Ucs2 => stored.chunks(2).for_each(|unit| put(char::from_u32(number(unit)))),
            Self::Utf32 => stored.chunks(4).for_each(|unit| put(char::from_u32(number(unit)))),
            Self::Utf16 | Self::Utf16Le => {
                let units = stored.chunks(2).map(|unit| number(unit) as u16);
                let units =
                    units.map(|unit| if matches!(self, Self::Utf16) { unit } else { unit.swap_bytes() });
                char::decode_utf16(units).for_each(|c| put(c.ok()));
            }
            Self::Mapped(map) => {
                let mut rest = stored;
                while !rest.is_empty() {
                    let (c, length) = map.next(rest);
                    put(c);
                    rest = &rest[length..];
                }
            }
        }
        exact
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Mapping {
    /// The bytes are not a whole character.
    #[default]
    Invalid,
    /// A character that Unicode lacks.
    Unmapped,
    To(char),
}

/// A mapping from the codes of a one- to four-byte character set.
#[derive(Debug, Default)]
pub struct CharMap {
    /// Indexed by the code's length less one, then by [`slot`].
    tables: [Vec<Mapping>; 4],
    keeps_ascii: bool,
}

/// The first four-byte code of gb18030 that stands for U+10000; those after it follow in order.
const GB18030_SUPPLEMENTARY: usize = 189_000;

/// Where a code is in its table. Three-byte codes are EUC-JP's, and four-byte ones gb18030's.
fn slot(code: &[u8]) -> Option<usize> {
    let n = usize::from;
    match *code {
        [a] => Some(n(a)),
        [a, b] | [0x8f, a, b] => Some(n(a) << 8 | n(b)),
        [a @ 0x81..=0xfe, b @ 0x30..=0x39, c @ 0x81..=0xfe, d @ 0x30..=0x39] => {
            Some(((n(a - 0x81) * 10 + n(b - 0x30)) * 126 + n(c - 0x81)) * 10 + n(d - 0x30))
        }
        _ => None,
    }
}

impl CharMap {
    /// Takes each valid code with what the server converts it to.
    pub fn new(codes: impl IntoIterator<Item = (Vec<u8>, char)>) -> Self {
        let mut map = Self::default();
        for (code, c) in codes {
            let Some(slot) = slot(&code) else { continue };
            let table = &mut map.tables[code.len() - 1];
            table.resize(table.len().max(slot + 1), Mapping::Invalid);
            table[slot] = if c == '?' && code != b"?" { Mapping::Unmapped } else { Mapping::To(c) };
        }
        map.keeps_ascii =
            (0..128).all(|byte| map.tables[0].get(usize::from(byte)) == Some(&Mapping::To(byte.into())));
        map
    }

    /// The character's code, if it has just one, of one or two bytes.
    fn code_of(&self, c: char) -> Option<Vec<u8>> {
        let mut codes = self.tables[..2].iter().zip(1..).flat_map(|(table, length)| {
            let slots = (0..=u16::MAX).zip(table).filter(move |(_, mapping)| **mapping == Mapping::To(c));
            slots.map(move |(slot, _)| slot.to_be_bytes()[2 - length..].to_vec())
        });
        let first = codes.next();
        if codes.next().is_none() { first } else { None }
    }

    /// The first character of `bytes`, and its length.
    fn next(&self, bytes: &[u8]) -> (Option<char>, usize) {
        for (table, length) in self.tables.iter().zip(1..).filter(|(table, _)| !table.is_empty()) {
            let Some(slot) = bytes.get(..length).and_then(slot) else { continue };
            match table.get(slot).copied().unwrap_or_default() {
                Mapping::To(c) => return (Some(c), length),
                Mapping::Unmapped => return (None, length),
                Mapping::Invalid if length == 4 => {
                    let beyond = slot.checked_sub(GB18030_SUPPLEMENTARY);
                    return (beyond.and_then(|beyond| char::from_u32(0x10000 + beyond as u32)), length);
                }
                Mapping::Invalid => {}
            }
        }
        (None, 1)
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::Value;

    use super::*;

    #[test]
    fn utf16_has_no_byte_order_mark() {
        assert_eq!(Charset::Utf16.decode(&[0xff, 0xfe, 0, 0x41, 0xd8, 0x3d, 0xde, 0]), "\u{fffe}A😀");
    }

    #[test]
    fn a_character_with_no_unicode_form_is_reported() {
        let codes = [(vec![b'a'], 'a'), (vec![0xba, 0xba], '汉'), (vec![0xaa, 0xa1], '?')];
        let charset = Charset::Mapped(Arc::new(CharMap::new(codes)));
        let mut row = RowBuf::default();
        assert!(charset.push(&[0xba, 0xba, b'a'], &mut row));
        assert!(!charset.push(&[0xaa, 0xa1], &mut row));
        assert_eq!(row.row().get(0), Value::Text { text: "汉a", stored: &[0xba, 0xba, b'a'] });
        assert_eq!(row.row().get(1), Value::Text { text: "?", stored: &[0xaa, 0xa1] });
    }
}

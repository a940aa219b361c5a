use std::borrow::Cow;

use tailrace_model::{Change, Row, RowBuf};

use crate::reader::{Parsed, Reader, inflate};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowsKind {
    Insert,
    Update,
    /// An update in which a JSON column may be a list of edits.
    PartialUpdate,
    Delete,
}

/// An event of row images, still undecoded.
#[derive(Debug)]
pub struct Rows<'a> {
    pub table_id: u64,
    pub kind: RowsKind,
    /// False under `foreign_key_checks = 0`, when nothing cascades.
    pub checks_foreign_keys: bool,
    pub(crate) width: usize,
    /// Bitmaps of the columns that each row's first and second image hold.
    pub(crate) present: [&'a [u8]; 2],
    data: &'a [u8],
    pub is_compressed: bool,
}

impl<'a> Rows<'a> {
    #[inline]
    pub(super) fn parse(code: u8, mut body: Reader<'a>) -> Parsed<Self> {
        let kind = match code {
            23 | 30 | 166 | 169 => RowsKind::Insert,
            24 | 31 | 167 | 170 => RowsKind::Update,
            39 => RowsKind::PartialUpdate,
            _ => RowsKind::Delete,
        };
        let table_id = body.le(6)?;
        let checks_foreign_keys = body.le(2)? & 2 == 0;
        if matches!(code, 30..=39 | 169..) {
            let extra = body.le(2)? as usize;
            body.take(extra.saturating_sub(2))?;
        }
        let width = body.packed()? as usize;
        let first = body.take(width.div_ceil(8))?;
        let second = if kind.has_two_images() { body.take(first.len())? } else { first };
        Ok(Self {
            table_id,
            kind,
            checks_foreign_keys,
            width,
            present: [first, second],
            data: body.0,
            is_compressed: code >= 166,
        })
    }

    /// The images, one after another.
    pub fn data(&self) -> Parsed<Cow<'a, [u8]>> {
        if self.is_compressed { inflate(self.data).map(Cow::Owned) } else { Ok(Cow::Borrowed(self.data)) }
    }
}

impl RowsKind {
    pub fn has_two_images(self) -> bool {
        matches!(self, Self::Update | Self::PartialUpdate)
    }

    /// The change whose images a cursor has just read.
    #[inline]
    pub fn change(self, [first, second]: &[RowBuf; 2]) -> Change<'_> {
        self.change_of(first.row(), second.row())
    }

    /// Only an update has a use for `second`.
    #[inline]
    pub fn change_of<'a>(self, first: Row<'a>, second: Row<'a>) -> Change<'a> {
        match self {
            Self::Insert => Change::Insert(first),
            Self::Delete => Change::Delete(first),
            Self::Update | Self::PartialUpdate => Change::Update { before: first, after: second },
        }
    }
}

//! Checked reads from a byte slice.

use std::io::Read;

use tailrace_model::{Code, Error};

/// The most that the protocol can carry in one event or value.
const MAX_INFLATED: u64 = 1 << 30;

/// Bytes that no server writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

impl From<Malformed> for Error {
    fn from(fault: Malformed) -> Self {
        Self::new(Code::BinlogCorrupt, "cannot read a binlog event").cause(fault.0).fix(
            "check the file with `mysqlbinlog --verify-binlog-checksum`; if it is damaged, point `source.url` at \
             a replica, or run `tailrace state reset` to take a new snapshot",
        )
    }
}

pub(crate) type Parsed<T> = Result<T, Malformed>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Parsed<&'a [u8]> {
        let (taken, rest) =
            self.0.split_at_checked(count).ok_or(Malformed("it ends before its data does"))?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    #[inline]
    pub fn u8(&mut self) -> Parsed<u8> {
        Ok(self.array::<1>()?[0])
    }

    #[inline]
    pub fn u32(&mut self) -> Parsed<u32> {
        Ok(u32::from_le_bytes(self.array()?))
    }

    /// The next eight bytes, with zeros for those that there are not.
    #[inline(always)]
    pub fn peek(&self) -> [u8; 8] {
        #[cold]
        fn padded(bytes: &[u8]) -> [u8; 8] {
            std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
        }
        match self.0.first_chunk() {
            Some(word) => *word,
            None => padded(self.0),
        }
    }

    /// A little-endian number of up to eight bytes.
    #[inline]
    pub fn le(&mut self, bytes: usize) -> Parsed<u64> {
        let word = u64::from_le_bytes(self.peek());
        self.take(bytes)?;
        Ok(word & !u64::MAX.unbounded_shl(8 * bytes as u32))
    }

    /// The same with a sign, of one byte or more.
    #[inline]
    pub fn signed_le(&mut self, bytes: usize) -> Parsed<i64> {
        let word = i64::from_le_bytes(self.peek());
        self.take(bytes)?;
        let unused = 64 - 8 * bytes as u32;
        Ok(word << unused >> unused)
    }

    /// A big-endian number of up to eight bytes.
    #[inline]
    pub fn be(&mut self, bytes: usize) -> Parsed<u64> {
        let word = u64::from_be_bytes(self.peek());
        self.take(bytes)?;
        Ok(word.unbounded_shr(64_u32.saturating_sub(8 * bytes as u32)))
    }

    /// Bytes after their length, which itself takes `width` bytes.
    #[inline]
    pub fn prefixed(&mut self, width: usize) -> Parsed<&'a [u8]> {
        let length = self.le(width)?;
        self.take(length as usize)
    }

    /// The protocol's length-encoded integer.
    #[inline]
    pub fn packed(&mut self) -> Parsed<u64> {
        match self.u8()? {
            small @ ..=250 => Ok(small.into()),
            252 => self.le(2),
            253 => self.le(3),
            254 => self.le(8),
            _ => Err(Malformed("it has a bad length")),
        }
    }

    pub fn packed_bytes(&mut self) -> Parsed<&'a [u8]> {
        let length = self.packed()?;
        self.take(length as usize)
    }

    /// The integer of MySQL 8.4's serialization library: the trailing ones of its first byte count the
    /// bytes that follow.
    pub fn varint(&mut self) -> Parsed<u64> {
        let first = self.u8()?;
        match first.trailing_ones() {
            8 => self.le(8),
            more => Ok((self.le(more as usize)? << 8 | u64::from(first)) >> (more + 1)),
        }
    }
}

pub(crate) fn utf8(bytes: &[u8]) -> Parsed<&str> {
    simdutf8::basic::from_utf8(bytes).or(Err(Malformed("it has text that is not UTF-8")))
}

/// Inflates a MariaDB event body or column: a header byte, the length, then zlib or bare deflate.
pub(crate) fn inflate(bytes: &[u8]) -> Parsed<Vec<u8>> {
    let mut reader = Reader(bytes);
    let header = reader.u8()?;
    let length = reader.be(usize::from(header & 7))?;
    let limit = length.min(MAX_INFLATED) + 1;
    let mut out = Vec::new();
    let read = if header & 8 == 0 {
        flate2::bufread::ZlibDecoder::new(reader.0).take(limit).read_to_end(&mut out)
    } else {
        flate2::bufread::DeflateDecoder::new(reader.0).take(limit).read_to_end(&mut out)
    };
    if header & 0xf0 != 0x80 || read.is_err() || out.len() as u64 != length {
        return Err(Malformed("its compressed data does not inflate"));
    }
    Ok(out)
}

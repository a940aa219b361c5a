//! Debezium's salted hashes, byte for byte.

use schemars::JsonSchema;
use serde::Deserialize;
use sha2::digest::DynDigest;
use tailrace_model::{Column, ColumnType, Secret};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Algorithm {
    #[serde(rename = "md5")]
    Md5,
    #[serde(rename = "sha-1")]
    Sha1,
    #[serde(rename = "sha-256")]
    Sha256,
    #[serde(rename = "sha-384")]
    Sha384,
    #[serde(rename = "sha-512")]
    Sha512,
}

#[derive(Clone, Debug)]
pub(crate) struct Digest {
    pub algorithm: Algorithm,
    pub salt: Secret,
    /// The text is hashed as Java serialises a string, and not as UTF-8.
    pub is_java: bool,
    /// It is cut to this many digits.
    pub length: usize,
}

/// The length that Debezium takes a column to have.
pub(crate) fn length_of(column: &Column) -> usize {
    match &column.ty {
        ColumnType::Char { length: length @ 1.. } | ColumnType::VarChar { length: length @ 1.. } => {
            *length as usize
        }
        ColumnType::Enum(_) => 1,
        ColumnType::Set(labels) => (2 * labels.names.len()).max(2) - 1,
        _ => usize::MAX,
    }
}

/// A stream of one string: a header, its length, and each UTF-16 unit as UTF-8, where NUL takes two bytes.
fn serialised(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let tail = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
        match unit {
            1..0x80 => bytes.push(unit as u8),
            0 | 0x80..0x800 => bytes.extend([0xc0 | (unit >> 6) as u8, tail(0)]),
            _ => bytes.extend([0xe0 | (unit >> 12) as u8, tail(6), tail(0)]),
        }
    }
    match u16::try_from(bytes.len()) {
        Ok(length) => [&b"\xac\xed\0\x05\x74"[..], &length.to_be_bytes(), &bytes].concat(),
        Err(_) => [&b"\xac\xed\0\x05\x7c"[..], &(bytes.len() as u64).to_be_bytes(), &bytes].concat(),
    }
}

impl Digest {
    /// In hex.
    pub fn of(&self, text: &str) -> String {
        let mut hasher: Box<dyn DynDigest> = match self.algorithm {
            Algorithm::Md5 => Box::new(md5::Md5::default()),
            Algorithm::Sha1 => Box::new(sha1::Sha1::default()),
            Algorithm::Sha256 => Box::new(sha2::Sha256::default()),
            Algorithm::Sha384 => Box::new(sha2::Sha384::default()),
            Algorithm::Sha512 => Box::new(sha2::Sha512::default()),
        };
        hasher.update(self.salt.expose().as_bytes());
        if self.is_java {
            hasher.update(&serialised(text))
        } else {
            hasher.update(text.as_bytes())
        }
        let mut digits = hex::encode(hasher.finalize());
        digits.truncate(self.length);
        digits
    }
}

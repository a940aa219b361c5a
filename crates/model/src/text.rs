//! The one place where users' files become text: UTF-8, or with a byte order mark UTF-16.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The most that a file of each kind may have, in MiB.
pub mod limit {
    /// A password or a token.
    pub const SECRET: u64 = 1;
    /// A config, another program's settings, or a consumer's SQL.
    pub const SETTINGS: u64 = 16;
    /// One sample message.
    pub const MESSAGE: u64 = 64;
    /// An exported checkpoint, or another program's offsets.
    pub const STATE: u64 = 512;
}

/// Bytes that are not UTF-8 are passed on, for the reader to refuse.
pub fn decoded(bytes: impl Read) -> impl BufRead {
    BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}

/// `None` and `-` are standard input.
pub fn open(path: Option<&Path>) -> io::Result<Box<dyn Read>> {
    Ok(match path.filter(|path| path.as_os_str() != "-") {
        Some(path) => Box::new(File::open(path)?),
        None => Box::new(io::stdin()),
    })
}

pub fn too_large(mebibytes: u64) -> io::Error {
    io::Error::other(format!("it is larger than the limit of {mebibytes} MiB"))
}

pub fn read_bytes(input: impl Read, mebibytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take((mebibytes << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > mebibytes << 20 { Err(too_large(mebibytes)) } else { Ok(bytes) }
}

pub fn read_from(input: impl Read, mebibytes: u64) -> io::Result<String> {
    String::from_utf8(read_bytes(decoded(input), mebibytes)?).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
        io::Error::other(format!("line {line} is not UTF-8; save the file in that encoding"))
    })
}

pub fn read(path: &Path, mebibytes: u64) -> io::Result<String> {
    read_from(File::open(path)?, mebibytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_dropped_and_an_endless_file_is_refused() {
        let utf16: Vec<_> = "\u{feff}订单".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in ["订单".as_bytes(), "\u{feff}订单".as_bytes(), &utf16] {
            assert_eq!(read_from(bytes, 1).unwrap(), "订单");
        }
        assert!(read_from(&b"a\nb\xe9"[..], 1).unwrap_err().to_string().contains("line 2"));
        assert!(read_from(io::repeat(b' '), 1).unwrap_err().to_string().contains("1 MiB"));
    }
}

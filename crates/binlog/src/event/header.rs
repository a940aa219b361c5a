//! What every event begins with.

use crate::reader::{Parsed, Reader};

pub const HEADER_SIZE: usize = 19;

/// Event type codes that the connection must tell apart before it parses anything.
pub mod code {
    pub const ROTATE: u8 = 4;
    pub const FORMAT: u8 = 15;
    pub const HEARTBEAT: u8 = 27;
    pub const PAYLOAD: u8 = 40;
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// Seconds since 1970, when the statement began.
    pub timestamp: u32,
    pub code: u8,
    pub server_id: u32,
    pub size: u32,
    /// The low 32 bits of the offset after this event, or 0 if the server doesn't say.
    pub end: u32,
    pub flags: u16,
}

impl Header {
    #[inline]
    pub fn parse(event: &[u8]) -> Parsed<Self> {
        let mut reader = Reader(Reader(event).take(HEADER_SIZE)?);
        Ok(Self {
            timestamp: reader.u32()?,
            code: reader.u8()?,
            server_id: reader.u32()?,
            size: reader.u32()?,
            end: reader.u32()?,
            flags: u16::from_le_bytes(reader.array()?),
        })
    }

    /// Made up by the server for this connection, and not in any file.
    pub fn is_artificial(&self) -> bool {
        self.flags & 0x20 != 0
    }

    pub fn has_rows(&self) -> bool {
        matches!(self.code, 23..=25 | 30..=32 | 39 | 166..=171)
    }

    pub(super) fn is_ignorable(&self) -> bool {
        self.flags & 0x80 != 0
    }
}

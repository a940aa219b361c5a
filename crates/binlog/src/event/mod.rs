//! Binlog events, parsed in place. An event's bytes here have no checksum: the connection checks and
//! removes it.

mod gtid;
mod header;
mod query;
mod rows;
mod table_map;

pub use gtid::{TransactionStart, encode_gtid_set};
pub use header::HEADER_SIZE;
pub use header::Header;
pub use header::code;
pub use query::{Query, Session};
pub use rows::{Rows, RowsKind};
pub use table_map::{Layout, TableMap, Wire, WireColumn};
use tailrace_model::GtidSet;

use crate::ddl::Xid;
use crate::reader::{Malformed, Parsed, Reader, utf8};

#[derive(Debug)]
pub enum Event<'a> {
    Start(TransactionStart),
    /// Every GTID in earlier files.
    PreviousGtids(GtidSet),
    Query(Query<'a>),
    TableMap(TableMap<'a>),
    Rows(Rows<'a>),
    /// With the transaction's number.
    Commit(u64),
    /// The text of the statement whose rows follow.
    RowsQuery(&'a [u8]),
    XaPrepare {
        xid: Xid,
        one_phase: bool,
    },
    /// A transaction's events, compressed with zstd unless `compressed` is false. The data starts
    /// `offset` bytes into the event.
    Payload {
        compressed: bool,
        offset: usize,
    },
    /// The server knows that it failed to log something.
    Incident(String),
    /// `LOAD DATA`, logged as a statement.
    LoadData(Query<'a>),
    /// An event known to change nothing.
    Inert,
    Unknown,
}

impl<'a> Event<'a> {
    /// Returning an event through memory would cost more than parsing it.
    #[inline(always)]
    pub fn parse(header: &Header, event: &'a [u8]) -> Parsed<Self> {
        let mut body = Reader(event);
        body.take(HEADER_SIZE)?;
        Ok(match header.code {
            2 => Self::Query(Query::parse(header, body, 0, false)?),
            165 => Self::Query(Query::parse(header, body, 0, true)?),
            18 => Self::LoadData(Query::parse(header, body, 13, false)?),
            16 => Self::Commit(body.le(8)?),
            29 => Self::RowsQuery(body.0.get(1..).unwrap_or_default()),
            160 => Self::RowsQuery(body.0),
            19 => Self::TableMap(TableMap::parse(body)?),
            _ if header.has_rows() => Self::Rows(Rows::parse(header.code, body)?),
            33 | 34 => Self::Start(TransactionStart::mysql(body, header.code == 34)?),
            42 => Self::Start(TransactionStart::tagged(body)?),
            162 => Self::Start(TransactionStart::mariadb(body, header.server_id)?),
            35 => Self::PreviousGtids(gtid::decode_gtid_set(body)?),
            163 => Self::PreviousGtids(gtid::decode_gtid_list(body)?),
            26 => Self::Incident(String::from_utf8_lossy(body.0.get(3..).unwrap_or_default()).into_owned()),
            38 => xa_prepare(body)?,
            code::PAYLOAD => payload(body, event.len())?,
            // Stop, rotate, format and heartbeats; context for a statement, which is judged itself;
            // group replication's and MariaDB's bookkeeping.
            3..=5 | 9 | 11 | 13..=15 | 17 | 27 | 28 | 36 | 37 | 41 | 161 | 164 => Self::Inert,
            _ if header.is_ignorable() => Self::Inert,
            _ => Self::Unknown,
        })
    }
}

fn xa_prepare<'a>(mut body: Reader<'_>) -> Parsed<Event<'a>> {
    let one_phase = body.u8()? != 0;
    let format = body.u32()?;
    let global = body.u32()?;
    let branch = body.u32()?;
    let xid = Xid::new(body.take(global as usize)?, body.take(branch as usize)?, format);
    Ok(Event::XaPrepare { xid, one_phase })
}

fn payload<'a>(mut body: Reader<'_>, event_size: usize) -> Parsed<Event<'a>> {
    let mut compressed = true;
    loop {
        let field = body.packed()?;
        if field == 0 {
            return Ok(Event::Payload { compressed, offset: event_size - body.0.len() });
        }
        let mut value = Reader(body.packed_bytes()?);
        if field == 2 {
            compressed = match value.packed()? {
                0 => true,
                255 => false,
                _ => return Err(Malformed("its compression is not zstd")),
            };
        }
    }
}

/// The file and offset that a rotate event points to.
pub fn rotate_target(event: &[u8]) -> Parsed<(&str, u64)> {
    let mut body = Reader(event);
    body.take(HEADER_SIZE)?;
    let offset = body.le(8)?;
    Ok((utf8(body.0)?, offset))
}

/// Whether the events after this format description end in a CRC-32. It always has room for its own.
pub fn format_has_checksums(event: &[u8]) -> Parsed<bool> {
    match event.len().checked_sub(5).and_then(|at| event.get(at)) {
        Some(0) => Ok(false),
        Some(1) => Ok(true),
        _ => Err(Malformed("its checksum algorithm is not CRC-32")),
    }
}

/// Checks an event's CRC-32, and returns the event without it.
#[inline]
pub fn strip_checksum(event: &[u8]) -> Parsed<&[u8]> {
    match event.split_last_chunk() {
        Some((data, sum)) if crc32fast::hash(data) == u32::from_le_bytes(*sum) => Ok(data),
        _ => Err(Malformed("its checksum does not match its bytes")),
    }
}

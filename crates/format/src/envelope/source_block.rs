//! Debezium's `source` block, in JSON.

use tailrace_model::Origin;

use super::append::AppendJson;
use super::writer::reset;
use crate::plan::json_string;
use crate::value::write_integer;
use tailrace_model::tail::append_short;

pub(crate) const VERSION: &str = concat!("tailrace-", env!("CARGO_PKG_VERSION"));

pub(crate) fn transaction_id(origin: &Origin<'_>) -> String {
    origin.gtid.map_or_else(|| format!("file={},pos={}", origin.file, origin.start), ToString::to_string)
}

/// What `snapshot` says of a change.
pub(crate) const NO_SNAPSHOT: &str = "false";

/// The block of one event's rows, up to a row's number. [`write_source_end`] gives the rest.
#[derive(Debug, Default)]
pub(crate) struct SourceBlock {
    producer: Vec<u8>,
    start: Vec<u8>,
    /// Where that has [`NO_SNAPSHOT`].
    snapshot_at: usize,
}

impl SourceBlock {
    pub fn new(name: &str) -> Self {
        let opening = format!(r#"{{"version":"{VERSION}","connector":"mysql","name":"#);
        Self { producer: [opening.as_bytes(), &json_string(name)].concat(), ..Self::default() }
    }

    /// The names are JSON.
    pub fn set(&mut self, [db, table]: &[Vec<u8>; 2], origin: &Origin<'_>) {
        let nanos = origin.time.saturating_mul(1000);
        let out = reset(&mut self.start);
        out.extend_from_slice(&self.producer);
        out.number(r#","ts_ms":"#, nanos / 1_000_000);
        out.extend_from_slice(br#","snapshot":""#);
        self.snapshot_at = out.len();
        out.extend_from_slice(NO_SNAPSHOT.as_bytes());
        out.raw(r#"","db":"#, db);
        out.number(r#","sequence":null,"ts_us":"#, nanos / 1000);
        out.number(r#","ts_ns":"#, nanos);
        out.raw(r#","table":"#, table);
        out.number(r#","server_id":"#, origin.server_id);
        out.gtid(r#","gtid":"#, origin);
        out.text(r#","file":"#, Some(origin.file));
        out.number(r#","pos":"#, origin.offset);
        out.extend_from_slice(br#","row":"#);
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>, snapshot: &str, row: u32) {
        if snapshot == NO_SNAPSHOT {
            out.extend_from_slice(&self.start);
        } else {
            let (before, rest) = self.start.split_at(self.snapshot_at);
            out.extend_from_slice(before);
            append_short(out, snapshot.as_bytes());
            out.extend_from_slice(&rest[NO_SNAPSHOT.len()..]);
        }
        write_integer(out, row);
    }
}

pub(crate) fn write_source_end(out: &mut Vec<u8>, origin: &Origin<'_>) {
    out.optional(r#","thread":"#, origin.thread);
    out.text(r#","query":"#, origin.query);
    out.push(b'}');
}

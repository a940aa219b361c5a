//! Debezium's `source` block, in JSON.

use tailrace_model::Origin;

use super::append::{AppendJson, coarser};
use super::writer::reset;
use crate::label::append_short;
use crate::plan::json_string;
use crate::value::write_integer;

pub(crate) const VERSION: &str = concat!("tailrace-", env!("CARGO_PKG_VERSION"));

pub(crate) fn transaction_id(origin: &Origin<'_>) -> String {
    origin.gtid.map_or_else(|| format!("file={},pos={}", origin.file, origin.start), ToString::to_string)
}

/// The block of one event's rows, cut where a row's own values go.
#[derive(Debug, Default)]
pub(crate) struct SourceBlock {
    producer: Vec<u8>,
    before_snapshot: Vec<u8>,
    before_row: Vec<u8>,
    after_row: Vec<u8>,
}

impl SourceBlock {
    pub fn new(name: &str) -> Self {
        let opening = format!(r#"{{"version":"{VERSION}","connector":"mysql","name":"#);
        Self { producer: [opening.as_bytes(), &json_string(name)].concat(), ..Self::default() }
    }

    /// The names are JSON.
    pub fn set(&mut self, [db, table]: &[Vec<u8>; 2], origin: &Origin<'_>) {
        let mut digits = itoa::Buffer::new();
        let nanos = digits.format(origin.time.saturating_mul(1000));
        let out = reset(&mut self.before_snapshot);
        out.extend_from_slice(&self.producer);
        out.raw(r#","ts_ms":"#, coarser(nanos, 6));
        out.extend_from_slice(br#","snapshot":""#);

        let out = reset(&mut self.before_row);
        out.raw(r#"","db":"#, db);
        out.raw(r#","sequence":null,"ts_us":"#, coarser(nanos, 3));
        out.raw(r#","ts_ns":"#, nanos.as_bytes());
        out.raw(r#","table":"#, table);
        out.number(r#","server_id":"#, origin.server_id);
        out.gtid(r#","gtid":"#, origin);
        out.text(r#","file":"#, Some(origin.file));
        out.number(r#","pos":"#, origin.offset);
        out.extend_from_slice(br#","row":"#);

        let out = reset(&mut self.after_row);
        out.optional(r#","thread":"#, origin.thread);
        out.text(r#","query":"#, origin.query);
        out.push(b'}');
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>, snapshot: &str, row: u32) {
        out.extend_from_slice(&self.before_snapshot);
        append_short(out, snapshot.as_bytes());
        out.extend_from_slice(&self.before_row);
        write_integer(out, row);
        out.extend_from_slice(&self.after_row);
    }
}

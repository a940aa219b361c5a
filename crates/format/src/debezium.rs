//! debezium-json.

use std::io::Write;

use tailrace_model::{Change, Message, Origin, ReadMark, Result, Row, write_json_string};

use crate::plan::json_string;
use crate::value::write_integer;
use crate::{Emit, Encoder, TablePlan};

/// The text of `source` and of the producer's clock, which all rows of one event share. It is kept in
/// pieces, cut where a row's own values go.
#[derive(Debug, Default)]
pub(crate) struct Stamp {
    producer: Vec<u8>,
    before_snapshot: Vec<u8>,
    before_row: Vec<u8>,
    after_row: Vec<u8>,
    clock: Vec<u8>,
}

impl Stamp {
    pub fn new(name: &str) -> Self {
        let version = concat!(
            r#"{"version":"tailrace-"#,
            env!("CARGO_PKG_VERSION"),
            r#"","connector":"mysql","name":"#
        );
        Self {
            producer: [version.as_bytes(), &json_string(name), br#","ts_ms":"#].concat(),
            ..Self::default()
        }
    }

    /// `db` and `table` are JSON.
    pub fn set(&mut self, db: &[u8], table: &[u8], origin: &Origin<'_>, now: i64) {
        let number = |out: &mut Vec<u8>, label: &[u8], number: i64| {
            out.extend_from_slice(label);
            write_integer(out, number);
        };
        let text = |out: &mut Vec<u8>, label: &[u8], json: &[u8]| {
            out.extend_from_slice(label);
            out.extend_from_slice(json);
        };
        for piece in [&mut self.before_snapshot, &mut self.before_row, &mut self.after_row, &mut self.clock] {
            piece.clear();
        }
        number(&mut self.before_snapshot, &self.producer, origin.time / 1000);
        self.before_snapshot.extend_from_slice(br#","snapshot":""#);

        let out = &mut self.before_row;
        text(out, br#"","db":"#, db);
        number(out, br#","sequence":null,"ts_us":"#, origin.time);
        number(out, br#","ts_ns":"#, origin.time.saturating_mul(1000));
        text(out, br#","table":"#, table);
        number(out, br#","server_id":"#, origin.server_id.into());
        match origin.gtid {
            Some(gtid) => drop(write!(out, r#","gtid":"{gtid}","file":"#)),
            None => out.extend_from_slice(br#","gtid":null,"file":"#),
        }
        write_json_string(out, origin.file.as_bytes());
        number(out, br#","pos":"#, origin.offset as i64);
        out.extend_from_slice(br#","row":"#);

        match origin.thread {
            Some(thread) => number(&mut self.after_row, br#","thread":"#, thread.into()),
            None => self.after_row.extend_from_slice(br#","thread":null"#),
        }
        self.after_row.extend_from_slice(br#","query":null}"#);

        number(&mut self.clock, br#"","ts_ms":"#, now / 1_000_000);
        number(&mut self.clock, br#","ts_us":"#, now / 1000);
        number(&mut self.clock, br#","ts_ns":"#, now);
        self.clock.push(b'}');
    }

    pub fn write_source(&self, out: &mut Vec<u8>, snapshot: &str, index: u32) {
        out.extend_from_slice(&self.before_snapshot);
        out.extend_from_slice(snapshot.as_bytes());
        out.extend_from_slice(&self.before_row);
        write_integer(out, index);
        out.extend_from_slice(&self.after_row);
    }
}

/// What one message's value says.
#[derive(Clone, Copy)]
struct Record<'a> {
    op: u8,
    before: Option<Row<'a>>,
    after: Option<Row<'a>>,
    snapshot: &'static str,
    index: u32,
}

const EMPTY: Record<'_> = Record { op: b't', before: None, after: None, snapshot: "false", index: 0 };

impl Encoder {
    pub(crate) fn debezium(
        &mut self,
        plan: &TablePlan,
        change: Change<'_>,
        index: u32,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        let insert = |row| Record { op: b'c', after: Some(row), index, ..EMPTY };
        let delete = |row| Record { op: b'd', before: Some(row), index, ..EMPTY };
        let (record, keyed_by) = match change {
            Change::Read(row, mark) => (Record { op: b'r', snapshot: mark_text(mark), ..insert(row) }, row),
            Change::Insert(row) => (insert(row), row),
            Change::Delete(row) => (delete(row), row),
            Change::Update { before, after } => {
                (Record { op: b'u', before: Some(before), ..insert(after) }, after)
            }
        };
        plan.write_key(keyed_by, &mut self.key)?;
        if let Change::Update { before, after } = change {
            plan.write_key(before, &mut self.old_key)?;
            if self.old_key != self.key {
                std::mem::swap(&mut self.key, &mut self.old_key);
                self.send(plan, delete(before), Some("__debezium.newkey"), emit)?;
                std::mem::swap(&mut self.key, &mut self.old_key);
                return self.send(plan, insert(after), Some("__debezium.oldkey"), emit);
            }
        }
        self.send(plan, record, None, emit)
    }

    /// Sends a record under `self.key`. A header holds `self.old_key`.
    fn send(
        &mut self,
        plan: &TablePlan,
        record: Record<'_>,
        header: Option<&'static str>,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        self.write_value(plan, record)?;
        let key = plan.has_key().then_some(&self.key[..]);
        // A header has the other key's columns, with no schema around them.
        let bare_key = &self
            .old_key
            .get(plan.key.open.len() - 1..(self.old_key.len() + 1).saturating_sub(plan.key.close.len()));
        let header = header.zip(*bare_key);
        emit(Message { key, value: Some(&self.value), header })?;
        // A tombstone with no key deletes nothing, but Debezium sends one.
        if record.op == b'd' && self.options.tombstones && (key.is_some() || self.options.like_debezium()) {
            emit(Message { key, value: None, header })?;
        }
        Ok(())
    }

    /// The message for a TRUNCATE of the table last given to [`Self::begin`].
    pub fn truncate(&mut self, plan: &TablePlan) -> Result<Message<'_>> {
        self.write_value(plan, EMPTY)?;
        Ok(Message { value: Some(&self.value), ..Message::default() })
    }

    fn write_value(&mut self, plan: &TablePlan, record: Record<'_>) -> Result<()> {
        let out = &mut self.value;
        out.clear();
        out.extend_from_slice(&plan.wrapper);
        for (label, image) in [(&br#"{"before":"#[..], record.before), (br#","after":"#, record.after)] {
            out.extend_from_slice(label);
            match image {
                Some(row) => plan.write_row(row, out, &mut self.warnings)?,
                None => out.extend_from_slice(b"null"),
            }
        }
        out.extend_from_slice(br#","source":"#);
        self.stamp.write_source(out, record.snapshot, record.index);
        out.extend_from_slice(br#","transaction":null,"op":""#);
        out.push(record.op);
        out.extend_from_slice(&self.stamp.clock);
        if !plan.wrapper.is_empty() {
            out.push(b'}');
        }
        Ok(())
    }
}

fn mark_text(mark: ReadMark) -> &'static str {
    match mark {
        ReadMark::First => "first",
        ReadMark::FirstInTable => "first_in_data_collection",
        ReadMark::Middle => "true",
        ReadMark::LastInTable => "last_in_data_collection",
        ReadMark::Last => "last",
        ReadMark::Repeat => "incremental",
    }
}

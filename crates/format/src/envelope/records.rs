//! Debezium's records, which are the same in JSON, Avro and Protobuf.

use tailrace_model::{ByteForm, Change, Content, Draft, Header, Headers, HeadersBuf, ReadMark, Result, Row};

use super::source_block::NO_SNAPSHOT;
use super::writer::Buffers;
use crate::plan::Object;
use crate::{Emit, FormatOptions, Place, TablePlan};

/// What one message's value says.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub op: u8,
    pub before: Option<&'a Row<'a>>,
    pub after: Option<&'a Row<'a>>,
    pub snapshot: &'static str,
    pub place: Place,
}

pub(crate) const TRUNCATE: Record<'_> = Record {
    op: b't',
    before: None,
    after: None,
    snapshot: NO_SNAPSHOT,
    place: Place { row: 0, order: None },
};

pub(crate) trait RecordWriter {
    const CONTENT: Content;

    fn options(&self) -> &FormatOptions;

    fn write_key(&self, plan: &TablePlan, row: Row<'_>, out: &mut Buffers) -> Result<()>;

    fn write_value(&self, plan: &TablePlan, record: &Record<'_>, out: &mut Buffers) -> Result<()>;

    /// Returns the number of records: a change of key is a delete and an insert.
    #[inline]
    fn write_records(
        &self,
        plan: &TablePlan,
        change: &Change<'_>,
        place: Place,
        out: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        let mut send = |record: &Record<'_>, keyed_by: &Row<'_>, headers: Headers<'_>| {
            let keyed_by = *keyed_by;
            let has_key = plan.has_key() && !out.skips_keys;
            if has_key {
                self.write_key(plan, keyed_by, out)?;
            }
            self.write_value(plan, record, out)?;
            let key = has_key.then_some(&out.key[..]);
            let route = plan.partitioner.route(keyed_by, &mut out.scratch);
            let content = Self::CONTENT;
            plan.emit(keyed_by, Draft { key, value: Some(&mut out.value), headers, route, content }, emit)?;
            // A tombstone with no key deletes nothing, but Debezium sends one.
            if record.op == b'd'
                && self.options().tombstones
                && (plan.has_key() || self.options().like_debezium())
            {
                return plan.emit(keyed_by, Draft { key, value: None, headers, route, content }, emit);
            }
            Ok(())
        };
        let insert = |row| Record { op: b'c', after: Some(row), place, ..TRUNCATE };
        let delete = |row| Record { op: b'd', before: Some(row), place, ..TRUNCATE };
        let (record, row) = match change {
            Change::Read(row, mark) => (Record { op: b'r', snapshot: mark_text(*mark), ..insert(row) }, row),
            Change::Insert(row) => (insert(row), row),
            Change::Delete(row) => (delete(row), row),
            Change::Update { before, after } if plan.changes_key(*before, *after) => {
                send(&delete(before), before, key_header("__debezium.newkey", plan, *after)?.get())?;
                let record = Record { place: place.after(1), ..insert(after) };
                return send(&record, after, key_header("__debezium.oldkey", plan, *before)?.get())
                    .map(|()| 2);
            }
            Change::Update { before, after } => {
                (Record { op: b'u', before: Some(before), ..insert(after) }, after)
            }
        };
        send(&record, row, Headers::default()).map(|()| 1)
    }
}

/// A header has the key's columns as JSON, with no schema around them.
pub(super) fn key_header(name: &str, plan: &TablePlan, row: Row<'_>) -> Result<HeadersBuf> {
    let bare = Object { open: b"{".to_vec(), close: b"}".to_vec(), ..plan.key.clone() };
    let mut key = Vec::new();
    plan.write(&bare, row, &mut key, &mut Vec::new())?;
    Ok(Header { name, value: Some(&key), form: ByteForm::Json }.into())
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

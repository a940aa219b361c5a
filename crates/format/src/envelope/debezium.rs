//! Debezium's records, and their form in JSON.

use tailrace_model::{Change, Content, Message, Origin, ReadMark, Result, Row};

use super::Members;
use super::notices::transaction_id;
use crate::plan::{Layout, Object, json_string};
use crate::value::write_integer;
use crate::{Emit, Encoder, Order, Place, TablePlan};

/// The text that all rows of one event share. It is kept in pieces, cut where a row's own values go.
/// Each envelope has its own use for them.
#[derive(Debug, Default)]
pub(crate) struct Stamp {
    producer: Vec<u8>,
    pub first: Vec<u8>,
    pub second: Vec<u8>,
    pub third: Vec<u8>,
    pub clock: Vec<u8>,
    /// Empty unless rows name their transaction.
    pub transaction: Vec<u8>,
}

pub(crate) const VERSION: &str = concat!("tailrace-", env!("CARGO_PKG_VERSION"));

impl Stamp {
    pub fn new(name: &str) -> Self {
        let opening = format!(r#"{{"version":"{VERSION}","connector":"mysql","name":"#);
        Self { producer: [opening.as_bytes(), &json_string(name)].concat(), ..Self::default() }
    }

    pub fn clear(&mut self) {
        for piece in
            [&mut self.first, &mut self.second, &mut self.third, &mut self.clock, &mut self.transaction]
        {
            piece.clear();
            piece.shrink_to(1 << 16);
        }
    }

    /// The names are JSON.
    pub fn set(&mut self, [db, table]: &[Vec<u8>; 2], origin: &Origin<'_>, now: i64, counts: bool) {
        self.first.extend_from_slice(&self.producer);
        self.first.number(r#","ts_ms":"#, origin.time / 1000);
        self.first.extend_from_slice(br#","snapshot":""#);

        let out = &mut self.second;
        out.raw(r#"","db":"#, db);
        out.number(r#","sequence":null,"ts_us":"#, origin.time);
        out.number(r#","ts_ns":"#, origin.time.saturating_mul(1000));
        out.raw(r#","table":"#, table);
        out.number(r#","server_id":"#, origin.server_id);
        out.gtid(r#","gtid":"#, origin);
        out.text(r#","file":"#, Some(origin.file));
        out.number(r#","pos":"#, origin.offset);
        out.extend_from_slice(br#","row":"#);

        self.third.optional(r#","thread":"#, origin.thread);
        self.third.text(r#","query":"#, origin.query);
        self.third.push(b'}');

        self.clock.number(r#"","ts_ms":"#, now / 1_000_000);
        self.clock.number(r#","ts_us":"#, now / 1000);
        self.clock.number(r#","ts_ns":"#, now);
        self.clock.push(b'}');
        if counts {
            self.transaction.text(r#","transaction":{"id":"#, Some(&transaction_id(origin)));
        }
    }

    pub fn write_source(&self, out: &mut Vec<u8>, snapshot: &str, index: u32) {
        out.extend_from_slice(&self.first);
        out.extend_from_slice(snapshot.as_bytes());
        out.extend_from_slice(&self.second);
        write_integer(out, index);
        out.extend_from_slice(&self.third);
    }
}

/// What one message's value says.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub op: u8,
    pub before: Option<Row<'a>>,
    pub after: Option<Row<'a>>,
    pub snapshot: &'static str,
    pub place: Place,
}

const EMPTY: Record<'_> =
    Record { op: b't', before: None, after: None, snapshot: "false", place: Place { row: 0, order: None } };

impl TablePlan {
    pub(crate) fn content(&self) -> Content {
        if matches!(self.layout, Layout::Binary(_)) { Content::Binary } else { Content::Json }
    }
}

impl Encoder {
    pub(crate) fn debezium(
        &mut self,
        plan: &TablePlan,
        change: Change<'_>,
        place: Place,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        let insert = |row| Record { op: b'c', after: Some(row), place, ..EMPTY };
        let delete = |row| Record { op: b'd', before: Some(row), place, ..EMPTY };
        let record = match change {
            Change::Read(row, mark) => Record { op: b'r', snapshot: mark_text(mark), ..insert(row) },
            Change::Insert(row) => insert(row),
            Change::Delete(row) => delete(row),
            Change::Update { before, after } if plan.changes_key(before, after) => {
                // A header has the other key's columns as JSON, with no schema around them.
                let bare = Object { open: b"{".to_vec(), close: b"}".to_vec(), ..plan.key.clone() };
                let [mut old, mut new] = [Vec::new(), Vec::new()];
                plan.write(&bare, before, &mut old, &mut Vec::new())?;
                plan.write(&bare, after, &mut new, &mut Vec::new())?;
                self.send(plan, delete(before), before, Some(("__debezium.newkey", &new)), emit)?;
                let next = |order: Order| Order {
                    in_transaction: order.in_transaction + 1,
                    in_table: order.in_table + 1,
                };
                let record =
                    Record { place: Place { order: place.order.map(next), ..place }, ..insert(after) };
                return self.send(plan, record, after, Some(("__debezium.oldkey", &old)), emit).map(|()| 2);
            }
            Change::Update { before, after } => Record { op: b'u', before: Some(before), ..insert(after) },
        };
        self.send(plan, record, super::subject(change), None, emit).map(|()| 1)
    }

    fn send(
        &mut self,
        plan: &TablePlan,
        record: Record<'_>,
        keyed_by: Row<'_>,
        header: Option<(&'static str, &[u8])>,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        match &plan.layout {
            Layout::Binary(parts) => self.binary_key(plan, parts, keyed_by)?,
            _ => plan.write_key(keyed_by, &mut self.key)?,
        }
        self.write_value(plan, record)?;
        let (key, route) =
            (plan.has_key().then_some(&self.key[..]), plan.partitioner.route(keyed_by, &mut self.scratch));
        let message = Message { key, value: Some(&self.value), header, route, content: plan.content() };
        emit(message)?;
        // A tombstone with no key deletes nothing, but Debezium sends one.
        if record.op == b'd' && self.options.tombstones && (key.is_some() || self.options.like_debezium()) {
            emit(Message { value: None, ..message })?;
        }
        Ok(())
    }

    pub(crate) fn debezium_truncate(&mut self, plan: &TablePlan) -> Result<()> {
        self.write_value(plan, EMPTY)
    }

    fn write_value(&mut self, plan: &TablePlan, record: Record<'_>) -> Result<()> {
        let wrapper = match &plan.layout {
            Layout::Binary(parts) => return self.binary_value(plan, parts, record),
            Layout::Debezium(wrapper) => &wrapper[..],
            _ => &[],
        };
        let out = &mut self.value;
        out.clear();
        out.extend_from_slice(wrapper);
        for (label, image) in [(r#"{"before":"#, record.before), (r#","after":"#, record.after)] {
            out.extend_from_slice(label.as_bytes());
            match image {
                Some(row) => plan.write(&plan.row, row, out, &mut self.warnings)?,
                None => out.extend_from_slice(b"null"),
            }
        }
        out.extend_from_slice(br#","source":"#);
        self.stamp.write_source(out, record.snapshot, record.place.row);
        match record.place.order.filter(|_| self.counts_transactions) {
            Some(order) => {
                out.extend_from_slice(&self.stamp.transaction);
                out.number(r#","total_order":"#, order.in_transaction + 1);
                out.number(r#","data_collection_order":"#, order.in_table + 1);
                out.extend_from_slice(br#"},"op":""#);
            }
            None => out.extend_from_slice(br#","transaction":null,"op":""#),
        }
        out.push(record.op);
        out.extend_from_slice(&self.stamp.clock);
        if !wrapper.is_empty() {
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

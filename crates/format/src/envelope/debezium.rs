//! debezium-json.

use serde_json::json;
use tailrace_model::{Change, Content, Origin, Registry, Result, Row};

use super::append::{AppendJson, coarser};
use super::records::{Record, RecordWriter, TRUNCATE};
use super::source_block::{SourceBlock, transaction_id};
use super::writer::{Buffers, EnvelopeWriter, reset};
use crate::label::append_short;
use crate::{Emit, FormatOptions, Place, Subject, TablePlan, connect_schema, json_schema};

#[derive(Debug)]
pub(crate) struct Debezium {
    options: FormatOptions,
    counts_transactions: bool,
    source: SourceBlock,
    /// The `transaction` block, up to its counts.
    transaction: Vec<u8>,
    /// All after the letter in `op`.
    clock: Vec<u8>,
}

/// The text before a table's values: Kafka Connect's schema, or nothing.
struct Wrapper(Vec<u8>);

impl Debezium {
    pub fn new(name: &str, options: &FormatOptions, counts_transactions: bool) -> Self {
        Self {
            options: options.clone(),
            counts_transactions,
            source: SourceBlock::new(name),
            transaction: Vec::new(),
            clock: Vec::new(),
        }
    }
}

impl EnvelopeWriter for Debezium {
    fn prepare(&self, plan: &mut TablePlan, stem: &[&str]) -> Result<()> {
        let wrapper =
            self.options.schemas.then(|| connect_schema::wrap(plan, &stem.join("."), &self.options));
        plan.parts = Box::new(Wrapper(wrapper.unwrap_or_default()));
        Ok(())
    }

    fn register(
        &self,
        plan: &mut TablePlan,
        subject: Subject<'_>,
        registry: &mut dyn Registry,
    ) -> Result<()> {
        json_schema::register(plan, subject, registry, |row| {
            let images = json_schema::images(row);
            if self.options.schemas { json_schema::object(json!({"payload": images})) } else { images }
        })
    }

    fn begin(&mut self, plan: &TablePlan, origin: &Origin<'_>, now: i64) {
        self.source.set(&plan.names, origin);
        let clock = reset(&mut self.clock);
        let mut digits = itoa::Buffer::new();
        let nanos = digits.format(now);
        clock.raw(r#"","ts_ms":"#, coarser(nanos, 6));
        clock.raw(r#","ts_us":"#, coarser(nanos, 3));
        clock.raw(r#","ts_ns":"#, nanos.as_bytes());
        clock.push(b'}');
        if self.counts_transactions {
            reset(&mut self.transaction).text(r#","transaction":{"id":"#, Some(&transaction_id(origin)));
        }
    }

    fn change(
        &mut self,
        plan: &TablePlan,
        change: Change<'_>,
        place: Place,
        out: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        self.write_records(plan, change, place, out, emit)
    }

    fn truncate(&mut self, plan: &TablePlan, out: &mut Buffers) -> Result<Option<Content>> {
        self.write_value(plan, TRUNCATE, out).map(|()| Some(Self::CONTENT))
    }
}

impl RecordWriter for Debezium {
    const CONTENT: Content = Content::Json;

    fn options(&self) -> &FormatOptions {
        &self.options
    }

    fn write_key(&self, plan: &TablePlan, row: Row<'_>, out: &mut Buffers) -> Result<()> {
        plan.write_key(row, &mut out.key)
    }

    #[inline(always)]
    fn write_value(&self, plan: &TablePlan, record: Record<'_>, buffers: &mut Buffers) -> Result<()> {
        let Wrapper(wrapper) = plan.parts();
        let out = &mut buffers.value;
        out.clear();
        append_short(out, wrapper);
        out.extend_from_slice(br#"{"before":"#);
        match record.before {
            Some(row) => plan.write(&plan.row, row, out, &mut buffers.warnings)?,
            None => out.extend_from_slice(b"null"),
        }
        out.extend_from_slice(br#","after":"#);
        match record.after {
            Some(row) => plan.write(&plan.row, row, out, &mut buffers.warnings)?,
            None => out.extend_from_slice(b"null"),
        }
        out.extend_from_slice(br#","source":"#);
        self.source.write(out, record.snapshot, record.place.row);
        match record.place.order {
            Some(order) if self.counts_transactions => {
                out.extend_from_slice(&self.transaction);
                out.number(r#","total_order":"#, order.in_transaction + 1);
                out.number(r#","data_collection_order":"#, order.in_table + 1);
                out.extend_from_slice(br#"},"op":""#);
            }
            _ => out.extend_from_slice(br#","transaction":null,"op":""#),
        }
        out.push(record.op);
        out.extend_from_slice(&self.clock);
        if !wrapper.is_empty() {
            out.push(b'}');
        }
        Ok(())
    }
}

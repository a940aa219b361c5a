//! debezium-json.

use serde_json::json;
use tailrace_model::{Change, Content, Origin, Registry, Result, Row};

use super::append::AppendJson;
use super::records::{Record, RecordWriter, TRUNCATE};
use super::source_block::{SourceBlock, transaction_id, write_source_end};
use super::writer::{Buffers, EnvelopeWriter, reset};
use crate::{Emit, FormatOptions, Place, Subject, TablePlan, connect_schema, json_schema};

#[derive(Debug)]
pub(crate) struct Debezium {
    options: FormatOptions,
    counts_transactions: bool,
    source: SourceBlock,
    /// The `transaction` block, up to its counts.
    transaction: Vec<u8>,
    /// All after `row` in the `source` block, with [`NO_TRANSACTION`].
    end: Vec<u8>,
    /// Where that has it.
    transaction_at: usize,
}

const NO_TRANSACTION: &[u8] = br#","transaction":null"#;
const BEFORE_OP: &[u8] = br#","op":""#;

/// The text before a table's values: Kafka Connect's schema, or nothing.
struct Wrapper(Vec<u8>);

impl Debezium {
    pub fn new(name: &str, options: &FormatOptions, counts_transactions: bool) -> Self {
        Self {
            options: options.clone(),
            counts_transactions,
            source: SourceBlock::new(name),
            transaction: Vec::new(),
            end: Vec::new(),
            transaction_at: 0,
        }
    }
}

impl EnvelopeWriter for Debezium {
    fn prepare(&self, plan: &mut TablePlan, stem: &[&str]) -> Result<()> {
        let schema =
            self.options.is_typed().then(|| connect_schema::wrap(plan, &stem.join("."), &self.options));
        let wrapper = schema.filter(|_| self.options.schemas).map(|schema| schema.wrapper());
        plan.takes_printed = true;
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
        let end = reset(&mut self.end);
        write_source_end(end, origin);
        self.transaction_at = end.len();
        end.extend_from_slice(NO_TRANSACTION);
        end.extend_from_slice(BEFORE_OP);
        end.number(r#"?","ts_ms":"#, now / 1_000_000);
        end.number(r#","ts_us":"#, now / 1000);
        end.number(r#","ts_ns":"#, now);
        end.push(b'}');
        if self.options.schemas {
            end.push(b'}');
        }
        if self.counts_transactions {
            reset(&mut self.transaction).text(r#","transaction":{"id":"#, Some(&transaction_id(origin)));
        }
    }

    fn change(
        &mut self,
        plan: &TablePlan,
        change: &Change<'_>,
        place: Place,
        out: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        self.write_records(plan, change, place, out, emit)
    }

    fn truncate(&mut self, plan: &TablePlan, out: &mut Buffers) -> Result<Option<Content>> {
        self.write_value(plan, &TRUNCATE, out).map(|()| Some(Self::CONTENT))
    }
}

impl RecordWriter for Debezium {
    const CONTENT: Content = Content::JSON;

    fn options(&self) -> &FormatOptions {
        &self.options
    }

    fn write_key(&self, plan: &TablePlan, row: Row<'_>, out: &mut Buffers) -> Result<()> {
        plan.write_key(row, &mut out.key)
    }

    #[inline(always)]
    fn write_value(&self, plan: &TablePlan, record: &Record<'_>, buffers: &mut Buffers) -> Result<()> {
        let out = &mut buffers.value;
        out.clear();
        if self.options.schemas {
            out.extend_from_slice(&plan.parts::<Wrapper>().0);
        }
        out.extend_from_slice(br#"{"before":"#);
        match record.before {
            Some(row) => plan.write_row(*row, out, &mut buffers.warnings)?,
            None => out.extend_from_slice(b"null"),
        }
        out.extend_from_slice(br#","after":"#);
        match record.after {
            Some(row) => plan.write_row(*row, out, &mut buffers.warnings)?,
            None => out.extend_from_slice(b"null"),
        }
        out.extend_from_slice(br#","source":"#);
        self.source.write(out, record.snapshot, record.place.row);
        let after_transaction = &self.end[self.transaction_at + NO_TRANSACTION.len()..];
        match record.place.order {
            Some(order) if self.counts_transactions => {
                out.extend_from_slice(&self.end[..self.transaction_at]);
                out.extend_from_slice(&self.transaction);
                out.number(r#","total_order":"#, order.in_transaction + 1);
                out.number(r#","data_collection_order":"#, order.in_table + 1);
                out.raw("}", after_transaction);
            }
            _ => out.extend_from_slice(&self.end),
        }
        let op_at = out.len() - after_transaction.len() + BEFORE_OP.len();
        out[op_at] = record.op;
        Ok(())
    }
}

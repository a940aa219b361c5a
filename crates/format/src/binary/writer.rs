//! Debezium's records as Avro or Protobuf.

use tailrace_model::{Change, Code, Content, Error, Origin, Registry, Result, Row, Warning};

use super::codec::{Codec, Slot};
use super::decode::BinarySchema;
use super::parts::Parts;
use super::subject::register;
use super::{avro, protobuf};
use crate::envelope::records::{Record, RecordWriter, TRUNCATE};
use crate::envelope::source_block::{VERSION, transaction_id};
use crate::envelope::writer::{Buffers, EnvelopeWriter, reset};
use crate::{Emit, FormatOptions, Place, Subject, TablePlan};

/// The numbers of its fields follow their order in `connect_schema`.
#[derive(Debug, Default)]
pub(crate) struct Binary {
    name: String,
    options: FormatOptions,
    counts_transactions: bool,
    /// The `source` of one event's rows, cut where a row's own values go.
    before_snapshot: Vec<u8>,
    before_row: Vec<u8>,
    after_row: Vec<u8>,
    transaction: Vec<u8>,
    clock: Vec<u8>,
}

impl Binary {
    pub fn new(name: &str, options: &FormatOptions, counts_transactions: bool) -> Self {
        Self { name: name.to_owned(), options: options.clone(), counts_transactions, ..Self::default() }
    }
}

fn write_row(
    plan: &TablePlan,
    row: Row<'_>,
    [out, scratch]: [&mut Vec<u8>; 2],
    warnings: &mut Vec<Warning>,
) -> Result<()> {
    if plan.copy_encoded(row, out) {
        return Ok(());
    }
    let parts: &Parts = plan.parts();
    parts.write_row((plan, &plan.row.fields, &parts.row), row, [out, scratch], warnings)
}

impl EnvelopeWriter for Binary {
    fn prepare(&self, plan: &mut TablePlan, stem: &[&str]) -> Result<()> {
        plan.parts = Box::new(Parts::new(plan, stem, &self.options));
        plan.row_writer = write_row;
        Ok(())
    }

    fn register(
        &self,
        plan: &mut TablePlan,
        subject: Subject<'_>,
        registry: &mut dyn Registry,
    ) -> Result<()> {
        let Some(parts) = plan.parts.downcast_mut() else { return Ok(()) };
        register(parts, &plan.projection.table, subject, registry)
    }

    fn begin(&mut self, plan: &TablePlan, origin: &Origin<'_>, now: i64) {
        let codec: Codec = plan.parts::<Parts>().codec;
        let name = plan.name();
        let text =
            |out: &mut Vec<u8>, number, text: &str| codec.bytes(out, Slot::required(number), text.as_bytes());
        let out = reset(&mut self.before_snapshot);
        text(out, 1, VERSION);
        text(out, 2, "mysql");
        text(out, 3, &self.name);
        codec.integer(out, Slot::required(4), origin.time / 1000);

        let out = reset(&mut self.before_row);
        text(out, 6, &name.db);
        codec.optional_text(out, 7, None);
        codec.optional_integer(out, 8, Some(origin.time));
        codec.optional_integer(out, 9, Some(origin.time.saturating_mul(1000)));
        codec.optional_text(out, 10, Some(&name.table));
        codec.integer(out, Slot::required(11), origin.server_id.into());
        codec.optional_text(out, 12, origin.gtid.map(ToString::to_string).as_deref());
        text(out, 13, origin.file);
        codec.integer(out, Slot::required(14), origin.offset as i64);

        let out = reset(&mut self.after_row);
        codec.optional_integer(out, 16, origin.thread.map(i64::from));
        codec.optional_text(out, 17, origin.query);
        self.clock.clear();
        for (number, time) in [(6, now / 1_000_000), (7, now / 1000), (8, now)] {
            codec.optional_integer(&mut self.clock, number, Some(time));
        }
        if self.counts_transactions {
            text(reset(&mut self.transaction), 1, &transaction_id(origin));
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

    fn values(
        &self,
        plan: &TablePlan,
        row: Row<'_>,
        out: &mut Buffers,
        take: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let parts: &Parts = plan.parts();
        out.value.clear();
        write_row(plan, row, [&mut out.value, &mut out.scratch], &mut out.warnings)?;
        let schema = parts.own_schema.get_or_init(|| {
            BinarySchema::parse(&match parts.codec {
                Codec::Avro => avro::print(parts, "Envelope", &parts.envelope),
                Codec::Protobuf => protobuf::print(parts, "Envelope", &parts.envelope, &Default::default()),
            })
        });
        let read = schema.as_ref().and_then(|schema| schema.read_row(&out.value, take));
        read.ok_or_else(|| {
            Error::new(Code::Internal, format!("a row of `{}` does not fit its own schema", plan.name()))
                .fix("report this with the table's definition")
        })
    }

    fn truncate(&mut self, plan: &TablePlan, out: &mut Buffers) -> Result<Option<Content>> {
        self.write_value(plan, &TRUNCATE, out).map(|()| Some(Self::CONTENT))
    }
}

impl RecordWriter for Binary {
    const CONTENT: Content = Content::BINARY;

    fn options(&self) -> &FormatOptions {
        &self.options
    }

    fn write_key(&self, plan: &TablePlan, row: Row<'_>, out: &mut Buffers) -> Result<()> {
        let parts: &Parts = plan.parts();
        out.key.clone_from(&parts.frames[0]);
        parts.write_row(
            (plan, &plan.key.fields, &parts.key),
            row,
            [&mut out.key, &mut out.scratch],
            &mut Vec::new(),
        )
    }

    fn write_value(&self, plan: &TablePlan, record: &Record<'_>, buffers: &mut Buffers) -> Result<()> {
        let parts: &Parts = plan.parts();
        let codec = parts.codec;
        let out = &mut buffers.value;
        out.clone_from(&parts.frames[1]);
        for (number, image) in [(1, record.before), (2, record.after)] {
            match image {
                Some(row) => codec.record(out, Slot::optional(number), |out| {
                    write_row(plan, *row, [out, &mut buffers.scratch], &mut buffers.warnings)
                })?,
                None => codec.null(out),
            }
        }
        codec.record(out, Slot::required(3), |out| {
            out.extend_from_slice(&self.before_snapshot);
            codec.optional_text(out, 5, Some(record.snapshot));
            out.extend_from_slice(&self.before_row);
            codec.integer(out, Slot::required(15), record.place.row.into());
            out.extend_from_slice(&self.after_row);
        });
        match record.place.order {
            Some(order) if self.counts_transactions => codec.record(out, Slot::optional(4), |out| {
                out.extend_from_slice(&self.transaction);
                codec.integer(out, Slot::required(2), order.in_transaction as i64 + 1);
                codec.integer(out, Slot::required(3), order.in_table as i64 + 1);
            }),
            _ => codec.null(out),
        }
        codec.bytes(out, Slot::required(5), &[record.op]);
        out.extend_from_slice(&self.clock);
        Ok(())
    }
}

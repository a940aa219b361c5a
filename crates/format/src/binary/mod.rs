//! Debezium's records as Avro or Protobuf, in a registry's framing.

mod avro;
mod codec;
mod names;
mod protobuf;
mod subject;
mod types;

use codec::{Codec, Slot};
pub use subject::Subject;
use tailrace_model::{Origin, Result, Row, Value, Warning};
use types::{Kind, Member};

use crate::envelope::debezium::{Record, VERSION};
use crate::envelope::notices::transaction_id;
use crate::plan::Field;
use crate::value::{Form, Spatial, rounded, unquoted, unscaled};
use crate::{Encoder, Envelope, FormatOptions, TablePlan, connect_schema};

#[derive(Debug)]
pub(crate) struct Parts {
    codec: Codec,
    namespace: String,
    key: Vec<Member>,
    row: Vec<Member>,
    envelope: Vec<Member>,
    /// What comes before a key and before a value, once their schemas are registered.
    frames: [Vec<u8>; 2],
    /// A Protobuf schema imports nothing, since Pravega's reader resolves no imports.
    is_self_contained: bool,
}

impl Parts {
    pub fn new(plan: &TablePlan, stem: &[&str], options: &FormatOptions) -> Self {
        let codec = if options.envelope == Envelope::Avro { Codec::Avro } else { Codec::Protobuf };
        let [key, envelope] = connect_schema::of_table(plan, "", options);
        let columns = |schemas, fields| types::columns(schemas, fields, codec, options);
        let mut row = columns(&envelope.fields[0].fields, &plan.row.fields);
        // So that adding or dropping any column is a compatible change.
        row.iter_mut().for_each(|member| member.slot.optional = true);
        Self {
            codec,
            namespace: stem.iter().map(|part| names::legal(part)).collect::<Vec<_>>().join("."),
            key: columns(&key.fields, &plan.key.fields),
            row,
            envelope: types::members(&envelope.fields),
            frames: Default::default(),
            is_self_contained: false,
        }
    }

    fn write_row(
        &self,
        (plan, fields, members): (&TablePlan, &[Field], &[Member]),
        row: Row<'_>,
        [out, scratch]: [&mut Vec<u8>; 2],
        warnings: &mut Vec<Warning>,
    ) -> Result<()> {
        for (field, member) in fields.iter().zip(members) {
            let value = row.get(field.column);
            if self.write(member, &field.form, value, out, scratch).is_none() {
                scratch.clear();
                warnings.push(unquoted(scratch, |text| plan.write_unfit(field, value, text))?);
                match &scratch[..] {
                    b"null" => self.codec.null(out),
                    text if member.kind == Kind::String => self.codec.bytes(out, member.slot, text),
                    _ => self.codec.count(out, member, 0),
                }
            }
        }
        row.release();
        Ok(())
    }

    /// `None`, with nothing written, if the form can't carry the value.
    #[inline]
    fn write(
        &self,
        member: &Member,
        form: &Form,
        value: Value<'_>,
        out: &mut Vec<u8>,
        scratch: &mut Vec<u8>,
    ) -> Option<()> {
        let (codec, slot) = (self.codec, member.slot);
        match (value, &member.kind, form) {
            (Value::Null, ..) => codec.null(out),
            (Value::Text { text, .. } | Value::Label { text, .. }, ..) => {
                codec.bytes(out, slot, text.as_bytes())
            }
            (_, Kind::String, _) => {
                scratch.clear();
                form.write_text(value, scratch).ok()?;
                codec.bytes(out, slot, scratch);
            }
            (Value::Int(number), ..) => codec.integer(out, slot, number),
            (Value::UInt(bits), Kind::Boolean, _) => codec.boolean(out, slot, bits != 0),
            (Value::UInt(bits), _, Form::Bits { bytes }) => {
                codec.bytes(out, slot, &bits.to_le_bytes()[..*bytes])
            }
            (Value::UInt(number), Kind::Decimal { .. }, _) => {
                unscaled(itoa::Buffer::new().format(number), |bytes| codec.decimal(out, member, bytes))
            }
            (Value::UInt(number), ..) => codec.integer(out, slot, number as i64),
            (Value::Float(number), _, Form::Rounded { places }) => {
                codec.fixed(out, slot, rounded(number, *places).to_le_bytes())
            }
            (Value::Float(number), ..) => codec.fixed(out, slot, number.to_le_bytes()),
            (Value::Double(number), ..) => codec.fixed(out, slot, number.to_le_bytes()),
            (Value::Decimal(text), Kind::Double, _) => {
                codec.fixed(out, slot, text.parse::<f64>().ok()?.to_le_bytes())
            }
            (Value::Decimal(text), ..) => unscaled(text, |bytes| codec.decimal(out, member, bytes)),
            (Value::Bytes(bytes), Kind::Vector, _) => codec.floats(out, slot, bytes),
            (Value::Bytes(bytes), Kind::Record { members, .. }, _) => codec.record(out, slot, |out| {
                let spatial = Spatial::of(bytes);
                let (coordinates, [wkb, srid]) = members.split_last_chunk()?;
                for (member, number) in coordinates.iter().zip(spatial.coordinates()) {
                    codec.fixed(out, member.slot, number.to_le_bytes());
                }
                codec.bytes(out, wkb.slot, spatial.wkb);
                codec.optional_integer(out, srid.slot.number, spatial.srid.map(i64::from));
                Some(())
            })?,
            (Value::Bytes(bytes), ..) => codec.bytes(out, slot, bytes),
            (_, _, Form::Temporal(temporal)) => codec.count(out, member, temporal.count(value)?),
            _ => return None,
        }
        Some(())
    }
}

/// The numbers here follow the order of the fields in [`connect_schema`].
impl Encoder {
    pub(crate) fn begin_binary(&mut self, plan: &TablePlan, parts: &Parts, origin: &Origin<'_>, now: i64) {
        let (codec, name) = (parts.codec, plan.name());
        let text =
            |out: &mut Vec<u8>, number, text: &str| codec.bytes(out, Slot::required(number), text.as_bytes());
        let out = &mut self.stamp.first;
        text(out, 1, VERSION);
        text(out, 2, "mysql");
        text(out, 3, &self.name);
        codec.integer(out, Slot::required(4), origin.time / 1000);

        let out = &mut self.stamp.second;
        text(out, 6, &name.db);
        codec.optional_text(out, 7, None);
        codec.optional_integer(out, 8, Some(origin.time));
        codec.optional_integer(out, 9, Some(origin.time.saturating_mul(1000)));
        codec.optional_text(out, 10, Some(&name.table));
        codec.integer(out, Slot::required(11), origin.server_id.into());
        codec.optional_text(out, 12, origin.gtid.map(ToString::to_string).as_deref());
        text(out, 13, origin.file);
        codec.integer(out, Slot::required(14), origin.offset as i64);

        codec.optional_integer(&mut self.stamp.third, 16, origin.thread.map(i64::from));
        codec.optional_text(&mut self.stamp.third, 17, origin.query);
        for (number, time) in [(6, now / 1_000_000), (7, now / 1000), (8, now)] {
            codec.optional_integer(&mut self.stamp.clock, number, Some(time));
        }
        if self.counts_transactions {
            text(&mut self.stamp.transaction, 1, &transaction_id(origin));
        }
    }

    pub(crate) fn binary_key(&mut self, plan: &TablePlan, parts: &Parts, row: Row<'_>) -> Result<()> {
        self.key.clone_from(&parts.frames[0]);
        parts.write_row(
            (plan, &plan.key.fields, &parts.key),
            row,
            [&mut self.key, &mut self.scratch],
            &mut Vec::new(),
        )
    }

    pub(crate) fn binary_value(&mut self, plan: &TablePlan, parts: &Parts, record: Record<'_>) -> Result<()> {
        let (codec, out, stamp) = (parts.codec, &mut self.value, &self.stamp);
        out.clone_from(&parts.frames[1]);
        for (number, image) in [(1, record.before), (2, record.after)] {
            match image {
                Some(row) => codec.record(out, Slot::optional(number), |out| {
                    parts.write_row(
                        (plan, &plan.row.fields, &parts.row),
                        row,
                        [out, &mut self.scratch],
                        &mut self.warnings,
                    )
                })?,
                None => codec.null(out),
            }
        }
        codec.record(out, Slot::required(3), |out| {
            out.extend_from_slice(&stamp.first);
            codec.optional_text(out, 5, Some(record.snapshot));
            out.extend_from_slice(&stamp.second);
            codec.integer(out, Slot::required(15), record.place.row.into());
            out.extend_from_slice(&stamp.third);
        });
        match record.place.order.filter(|_| self.counts_transactions) {
            Some(order) => codec.record(out, Slot::optional(4), |out| {
                out.extend_from_slice(&stamp.transaction);
                codec.integer(out, Slot::required(2), order.in_transaction as i64 + 1);
                codec.integer(out, Slot::required(3), order.in_table as i64 + 1);
            }),
            None => codec.null(out),
        }
        codec.bytes(out, Slot::required(5), &[record.op]);
        out.extend_from_slice(&stamp.clock);
        Ok(())
    }
}

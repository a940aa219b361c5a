//! A table's fields in Avro or Protobuf, and the bytes of its rows.

use std::sync::OnceLock;

use tailrace_model::{Result, Row, Value, Warning};

use super::codec::Codec;
use super::decode::BinarySchema;
use super::types::{Kind, Member};
use super::{names, types};
use crate::plan::Field;
use crate::value::{Form, Spatial, rounded, unquoted, unscaled};
use crate::{Envelope, FormatOptions, TablePlan, connect_schema};

#[derive(Debug)]
pub(crate) struct Parts {
    pub codec: Codec,
    pub namespace: String,
    pub key: Vec<Member>,
    pub row: Vec<Member>,
    pub envelope: Vec<Member>,
    /// What comes before a key and before a value, once their schemas are registered.
    pub frames: [Vec<u8>; 2],
    /// A Protobuf schema imports nothing, since Pravega's reader resolves no imports.
    pub is_self_contained: bool,
    /// The envelope's schema as a reader has it, once that has been needed.
    pub own_schema: OnceLock<Option<BinarySchema>>,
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
            own_schema: OnceLock::new(),
        }
    }

    pub fn write_row(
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
                    _ => member.write_count(self.codec, out, 0),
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
        let codec = self.codec;
        let slot = member.slot;
        match (value, &member.kind, form) {
            (Value::Null, ..) => codec.null(out),
            (Value::Text { text, .. }, _, Form::Verbatim { .. }) => member.write_json(codec, text, out),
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
                unscaled(&number.to_string(), |bytes| member.write_decimal(codec, out, bytes))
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
            (Value::Decimal(text), ..) => unscaled(text, |bytes| member.write_decimal(codec, out, bytes)),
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
            (_, _, Form::Temporal(temporal)) => member.write_count(codec, out, temporal.count(value)?),
            _ => return None,
        }
        Some(())
    }
}

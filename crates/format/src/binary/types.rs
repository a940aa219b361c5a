//! The types that Avro and Protobuf share, derived from Kafka Connect's.

use serde_json::Value;
use tailrace_model::{DateTime, MICROS};

use super::codec::{Codec, Slot};
use super::names;
use crate::connect_schema::Schema;
use crate::plan::Field;
use crate::value::Form;
use crate::{DateTimeForm, FormatOptions};

#[derive(Debug, PartialEq)]
pub(super) enum Kind {
    Int,
    Long,
    /// Only in Protobuf.
    Unsigned,
    Float,
    Double,
    Boolean,
    String,
    Bytes,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    TimeOfDay,
    /// Signed microseconds. Avro's own time can't hold them.
    Duration,
    Instant {
        micros: bool,
        is_local: bool,
    },
    Vector,
    /// The table's row.
    Row,
    Record {
        name: String,
        members: Vec<Member>,
    },
}

#[derive(Debug, PartialEq)]
pub(super) struct Member {
    /// Legal in both formats.
    pub name: String,
    pub slot: Slot,
    pub kind: Kind,
    /// Connect's name for the type, and its parameters, for its Avro converter.
    pub connect: Option<(String, Vec<(&'static str, String)>)>,
}

impl Member {
    pub fn write_decimal(&self, codec: Codec, out: &mut Vec<u8>, unscaled: &[u8]) {
        self.write_scaled(
            codec,
            out,
            unscaled,
            if let Kind::Decimal { scale, .. } = self.kind { scale } else { 0 },
        );
    }

    pub fn write_scaled(&self, codec: Codec, out: &mut Vec<u8>, unscaled: &[u8], scale: u8) {
        let (Codec::Protobuf, &Kind::Decimal { precision, .. }) = (codec, &self.kind) else {
            return codec.bytes(out, self.slot, unscaled);
        };
        codec.record(out, self.slot, |out| {
            codec.bytes(out, Slot::required(1), unscaled);
            codec.integer(out, Slot::required(2), precision.into());
            codec.integer(out, Slot::required(3), scale.into());
        });
    }

    /// A date or a time, in its own unit.
    #[inline]
    pub fn write_count(&self, codec: Codec, out: &mut Vec<u8>, count: i64) {
        let slot = self.slot;
        match (codec, &self.kind) {
            (Codec::Protobuf, Kind::Date) => {
                let date = DateTime::from_epoch_micros(count * 86_400 * MICROS).date;
                codec.integers(out, slot, [date.year.into(), date.month.into(), date.day.into()]);
            }
            (Codec::Protobuf, Kind::Duration) => {
                codec.integers(out, slot, [count / MICROS, count % MICROS * 1000])
            }
            (Codec::Protobuf, &Kind::Instant { micros, .. }) => {
                let time = if micros { count } else { count * 1000 };
                codec.integers(out, slot, [time.div_euclid(MICROS), time.rem_euclid(MICROS) * 1000]);
            }
            _ => codec.integer(out, slot, count),
        }
    }
}

fn kind(schema: &Schema) -> Kind {
    let name = schema.name.as_deref().unwrap_or_default();
    let parameter = |key| {
        schema.parameters.iter().find(|(name, _)| *name == key).and_then(|(_, value)| value.parse().ok())
    };
    match (schema.kind, name.strip_prefix("org.apache.kafka.connect.data.")) {
        (_, Some("Decimal")) => Kind::Decimal {
            precision: parameter("connect.decimal.precision").unwrap_or(0),
            scale: parameter("scale").unwrap_or(0),
        },
        (_, Some("Date")) => Kind::Date,
        (_, Some("Time")) => Kind::TimeOfDay,
        (_, Some("Timestamp")) => Kind::Instant { micros: false, is_local: false },
        ("int16" | "int32", _) => Kind::Int,
        ("int64", _) => Kind::Long,
        ("float", _) => Kind::Float,
        ("double", _) => Kind::Double,
        ("boolean", _) => Kind::Boolean,
        ("bytes", _) => Kind::Bytes,
        ("array", _) => Kind::Vector,
        ("struct", _) if name == ".Value" => Kind::Row,
        ("struct", _) => Kind::Record { name: name.to_owned(), members: members(&schema.fields) },
        _ => Kind::String,
    }
}

pub(super) fn members(schemas: &[Schema]) -> Vec<Member> {
    let member = |(schema, number): (&Schema, u32)| Member {
        name: schema.field.clone().unwrap_or_default(),
        slot: Slot { number, optional: schema.optional },
        kind: kind(schema),
        connect: schema.name.clone().map(|name| (name, schema.parameters.clone())),
    };
    schemas.iter().zip(1..).map(member).collect()
}

/// Unless values are to be Debezium's, dates and times take the format's own types.
pub(super) fn columns(
    schemas: &[Schema],
    fields: &[Field],
    codec: Codec,
    options: &FormatOptions,
) -> Vec<Member> {
    let mut members = members(schemas);
    let is_local = options.datetime() == DateTimeForm::WallClock;
    let legal = names::of_columns(members.iter().map(|member| member.name.as_str()), codec);
    for ((member, field), name) in members.iter_mut().zip(fields).zip(legal) {
        member.name = name;
        let time = member.connect.as_ref().and_then(|(name, _)| name.strip_prefix("io.debezium.time."));
        member.kind = match if options.like_debezium() { None } else { time } {
            Some("Date") => Kind::Date,
            Some("Timestamp") => Kind::Instant { micros: false, is_local },
            Some("MicroTimestamp") => Kind::Instant { micros: true, is_local },
            Some("ZonedTimestamp") => Kind::Instant { micros: true, is_local: false },
            Some("MicroTime") if codec == Codec::Protobuf => Kind::Duration,
            _ if codec == Codec::Protobuf
                && field.form == Form::Natural
                && matches!(member.kind, Kind::Decimal { .. }) =>
            {
                Kind::Unsigned
            }
            _ => continue,
        };
        member.connect = None;
    }
    members
}

/// A column in a registered schema.
#[derive(Debug)]
pub(super) struct Declared {
    pub name: String,
    pub ty: Value,
    pub number: u32,
}

//! Avro and Protobuf as JSON. A value has one form whatever its schema's version: a decimal is its text, a date is in days,
//! an instant is in microseconds, and bytes are base64.

use num_bigint::{BigInt, Sign};
use tailrace_model::{Date, MICROS, write_json_string};

use super::codec::Codec;
use super::declarations;
use super::schema::{Field, Type};
use crate::value::{write_array, write_base64, write_double, write_float, write_integer};

/// More than any DECIMAL has.
const MOST_DIGITS: usize = 100;

/// A registered schema of keys or of envelopes.
#[derive(Debug)]
pub struct BinarySchema {
    codec: Codec,
    ty: Type,
}

impl BinarySchema {
    /// `None` if it is in neither format, or has a type that no column gets.
    pub fn parse(text: &str) -> Option<Self> {
        match Type::of_avro(text) {
            Some(ty) => Some(Self { codec: Codec::Avro, ty }),
            None => Some(Self { codec: Codec::Protobuf, ty: declarations::read_type(text)? }),
        }
    }

    /// The id of a message's schema in Confluent's framing, and the rest of it.
    pub fn unframe(message: &[u8]) -> Option<(u32, &[u8])> {
        let (id, rest) = message.strip_prefix(&[0])?.split_first_chunk()?;
        Some((u32::from_be_bytes(*id), rest))
    }

    /// Appends that rest as JSON. `None` if it does not fit the schema.
    pub fn write_json(&self, mut bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self.codec {
            Codec::Avro => avro(&self.ty, &mut bytes, out).filter(|()| bytes.is_empty()),
            // The index of the schema's first message.
            Codec::Protobuf => protobuf(&self.ty, Wire::Bytes(bytes.strip_prefix(&[0])?), out),
        }
    }

    /// Hands over the JSON of each value in an envelope's row.
    pub(super) fn read_row(&self, mut bytes: &[u8], take: &mut dyn FnMut(&[u8])) -> Option<()> {
        let Type::Record(fields) = self.ty.field("after")? else { return None };
        let wires = if self.codec == Codec::Protobuf { wires(bytes)? } else { Vec::new() };
        let mut json = Vec::new();
        for (at, field) in fields.iter().enumerate() {
            json.clear();
            match self.codec {
                Codec::Avro => avro(&field.ty, &mut bytes, &mut json)?,
                Codec::Protobuf => protobuf(&field.ty, find(&wires, field.number, at), &mut json)?,
            }
            take(&json);
        }
        Some(())
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn zigzag(bytes: &mut &[u8]) -> Option<i64> {
    varint(bytes).map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
}

fn write_record(
    fields: &[Field],
    out: &mut Vec<u8>,
    mut write: impl FnMut(usize, &Field, &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    out.push(b'{');
    for (at, field) in fields.iter().enumerate() {
        if at > 0 {
            out.push(b',');
        }
        write_json_string(out, field.name.as_bytes());
        out.push(b':');
        write(at, field, out)?;
    }
    out.push(b'}');
    Some(())
}

fn write_decimal(unscaled: &[u8], scale: usize, out: &mut Vec<u8>) -> Option<()> {
    if unscaled.len().max(scale) > MOST_DIGITS {
        return None;
    }
    let number = BigInt::from_signed_bytes_be(unscaled);
    let mut text = format!("{:0>1$}", number.magnitude().to_string(), scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    if number.sign() == Sign::Minus {
        text.insert(0, '-');
    }
    write_json_string(out, text.as_bytes());
    Some(())
}

/// A value that both formats store as the same bytes.
fn write_bytes(ty: &Type, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match ty {
        Type::Float => write_float(out, f32::from_le_bytes(bytes.try_into().ok()?)),
        Type::Double => write_double(out, f64::from_le_bytes(bytes.try_into().ok()?)),
        Type::String => write_json_string(out, std::str::from_utf8(bytes).ok()?.as_bytes()),
        Type::Bytes => write_base64(out, bytes),
        Type::Floats => {
            write_array(out, bytes.as_chunks().0, |out, float| write_float(out, f32::from_le_bytes(*float)))
        }
        Type::Decimal { scale } => write_decimal(bytes, *scale, out)?,
        _ => return None,
    }
    Some(())
}

fn avro(ty: &Type, bytes: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let length = |bytes: &mut &[u8]| usize::try_from(zigzag(bytes)?).ok();
    match ty {
        Type::Null => out.extend_from_slice(b"null"),
        Type::Boolean => {
            out.extend_from_slice(if *bytes.split_off_first()? == 0 { b"false" } else { b"true" })
        }
        Type::Integer(factor) => write_integer(out, zigzag(bytes)?.checked_mul(*factor)?),
        Type::Float => write_bytes(ty, bytes.split_off(..4)?, out)?,
        Type::Double => write_bytes(ty, bytes.split_off(..8)?, out)?,
        Type::Floats => {
            let mut floats = Vec::new();
            while let count @ 1.. = length(bytes)? {
                floats.extend_from_slice(bytes.split_off(..count.checked_mul(4)?)?);
            }
            write_bytes(ty, &floats, out)?;
        }
        Type::Record(fields) => write_record(fields, out, |_, field, out| avro(&field.ty, bytes, out))?,
        Type::Union(branches) => avro(branches.get(length(bytes)?)?, bytes, out)?,
        _ => {
            let length = length(bytes)?;
            write_bytes(ty, bytes.split_off(..length)?, out)?;
        }
    }
    Some(())
}

/// A field of a Protobuf message.
#[derive(Clone, Copy)]
enum Wire<'a> {
    Absent,
    Number(u64),
    Bytes(&'a [u8]),
}

fn wires(mut bytes: &[u8]) -> Option<Vec<(u32, Wire<'_>)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let tag = varint(&mut bytes)?;
        let wire = match tag & 7 {
            0 => Wire::Number(varint(&mut bytes)?),
            1 => Wire::Bytes(bytes.split_off(..8)?),
            2 => {
                let length = usize::try_from(varint(&mut bytes)?).ok()?;
                Wire::Bytes(bytes.split_off(..length)?)
            }
            5 => Wire::Bytes(bytes.split_off(..4)?),
            _ => return None,
        };
        fields.push(((tag >> 3) as u32, wire));
    }
    Some(fields)
}

/// `guess` is where the field is if none before it is absent.
fn find<'a>(wires: &[(u32, Wire<'a>)], number: u32, guess: usize) -> Wire<'a> {
    wires
        .get(guess)
        .into_iter()
        .chain(wires)
        .find(|(own, _)| *own == number)
        .map_or(Wire::Absent, |(_, wire)| *wire)
}

fn protobuf(ty: &Type, wire: Wire<'_>, out: &mut Vec<u8>) -> Option<()> {
    match (ty, wire) {
        (_, Wire::Absent) => out.extend_from_slice(b"null"),
        (Type::Boolean, Wire::Number(number)) => {
            out.extend_from_slice(if number == 0 { b"false" } else { b"true" })
        }
        (Type::Integer(_), Wire::Number(number)) => write_integer(out, number as i64),
        (Type::Unsigned, Wire::Number(number)) => write_integer(out, number),
        (_, Wire::Number(_)) => return None,
        (Type::Record(_) | Type::Decimal { .. } | Type::Date | Type::Time, Wire::Bytes(bytes)) => {
            protobuf_message(ty, &wires(bytes)?, out)?
        }
        (_, Wire::Bytes(bytes)) => write_bytes(ty, bytes, out)?,
    }
    Some(())
}

fn protobuf_message(ty: &Type, wires: &[(u32, Wire<'_>)], out: &mut Vec<u8>) -> Option<()> {
    let number = |field| if let Wire::Number(number) = find(wires, field, 0) { number as i64 } else { 0 };
    match (ty, find(wires, 1, 0)) {
        (Type::Record(fields), _) => write_record(fields, out, |at, field, out| {
            protobuf(&field.ty, find(wires, field.number, at), out)
        })?,
        (Type::Decimal { .. }, Wire::Bytes(unscaled)) => {
            write_decimal(unscaled, number(3).try_into().ok()?, out)?
        }
        (Type::Date, _) => write_integer(
            out,
            Date { year: number(1) as u16, month: number(2) as u8, day: number(3) as u8 }.epoch_days()?,
        ),
        (Type::Time, _) => write_integer(out, number(1).checked_mul(MICROS)?.checked_add(number(2) / 1000)?),
        _ => return None,
    }
    Some(())
}

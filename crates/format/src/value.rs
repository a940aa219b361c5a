//! One value as JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use num_bigint::BigInt;
use tailrace_model::number::Digits;
use tailrace_model::{Column, ColumnType, DateTime, Shape, Value, Zone, write_json_string, write_time};

use crate::{DateTimeForm, DecimalForm, FormatOptions};

/// How a column's values are written, where its type and the options leave a choice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Natural,
    Wrapped,
    Boolean,
    /// A BIT's bytes, least significant first.
    Bits {
        bytes: usize,
    },
    /// `FLOAT(M,D)`, as the double with the digits that SELECT shows.
    Rounded {
        places: usize,
    },
    Decimal(DecimalForm),
    /// A date or a time as text, with this many digits of fraction.
    Text {
        fraction: u8,
    },
    /// A DATETIME as a count since 1970.
    Epoch {
        zone: Zone,
        micros: bool,
    },
    /// A TIMESTAMP in ISO 8601.
    Iso {
        fraction: u8,
    },
    Spatial {
        point: bool,
    },
    Vector,
}

/// The value is a date that is not on the calendar. Nothing was written.
pub(crate) struct OffCalendar;

impl Form {
    pub fn of(column: &Column, options: &FormatOptions, zone: Zone) -> Self {
        match column.ty {
            ColumnType::Int { bytes: 8, unsigned: true } if options.wraps_unsigned() => Self::Wrapped,
            ColumnType::Bit { bits: 1 } => Self::Boolean,
            ColumnType::Bit { bits } => Self::Bits { bytes: bits.div_ceil(8).min(8).into() },
            ColumnType::Float { digits: Some((_, places)) } => Self::Rounded { places: places.into() },
            ColumnType::Decimal { .. } => Self::Decimal(options.decimal()),
            ColumnType::Date if options.is_text(options.date) => Self::Text { fraction: 0 },
            ColumnType::Time { fraction } if options.is_text(options.time) => Self::Text { fraction },
            ColumnType::Timestamp { fraction } if options.is_text(options.timestamp) => {
                Self::Text { fraction }
            }
            ColumnType::Timestamp { fraction } => Self::Iso { fraction },
            ColumnType::DateTime { fraction } => match options.datetime() {
                DateTimeForm::Text => Self::Text { fraction },
                DateTimeForm::Instant => Self::Epoch { zone, micros: fraction > 3 },
                DateTimeForm::WallClock => Self::Epoch { zone: Zone::UTC, micros: fraction > 3 },
            },
            ColumnType::Spatial(shape) => Self::Spatial { point: shape == Shape::Point },
            ColumnType::Vector { .. } => Self::Vector,
            _ => Self::Natural,
        }
    }

    #[inline]
    pub fn write(self, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), OffCalendar> {
        match (value, self) {
            (Value::Null, _) => out.extend_from_slice(b"null"),
            (Value::Text { text, .. } | Value::Label { text, .. }, _) => {
                write_json_string(out, text.as_bytes())
            }
            (Value::UInt(bits), Self::Boolean) => {
                out.extend_from_slice(if bits == 0 { b"false" } else { b"true" })
            }
            (Value::UInt(bits), Self::Bits { bytes }) => write_base64(out, &bits.to_le_bytes()[..bytes]),
            (Value::UInt(number), Self::Wrapped) => write_integer(out, number as i64),
            (Value::UInt(number), _) => write_integer(out, number),
            (Value::Float(number), Self::Rounded { places }) => {
                write_double(out, format!("{:.places$}", f64::from(number)).parse().unwrap_or(number.into()));
            }
            (Value::Float(number), _) => write_float(out, number),
            (Value::Double(number), _) => write_double(out, number),
            (Value::Decimal(text), Self::Decimal(DecimalForm::Base64)) => write_unscaled(out, text),
            (Value::Decimal(text), Self::Decimal(DecimalForm::Number)) => {
                out.extend_from_slice(text.as_bytes())
            }
            (Value::Decimal(text), _) => quoted(out, |out| out.extend_from_slice(text.as_bytes())),
            (Value::Bytes(bytes), Self::Spatial { point }) => write_spatial(out, bytes, point),
            (Value::Bytes(bytes), Self::Vector) => write_vector(out, bytes),
            (Value::Bytes(bytes), _) => write_base64(out, bytes),
            (Value::Time(micros), Self::Text { fraction }) => {
                quoted(out, |out| write_time(out, micros, fraction))
            }
            (Value::Int(number) | Value::Time(number), _) => write_integer(out, number),
            (Value::Date(date), Self::Text { .. }) => {
                date.epoch_days().ok_or(OffCalendar)?;
                quoted(out, |out| date.write(out));
            }
            (Value::Date(date), _) => write_integer(out, date.epoch_days().ok_or(OffCalendar)?),
            (Value::DateTime(wall), Self::Epoch { zone, micros }) => {
                let instant = zone.instant(wall).ok_or(OffCalendar)?;
                write_integer(out, if micros { instant } else { instant.div_euclid(1000) });
            }
            (Value::DateTime(wall), _) => {
                wall.date.epoch_days().ok_or(OffCalendar)?;
                quoted(out, |out| wall.write(out, b' ', self.fraction()));
            }
            (Value::Timestamp(0), _) => return Err(OffCalendar),
            (Value::Timestamp(micros), _) => self.write_instant(micros, out),
        }
        Ok(())
    }

    fn fraction(self) -> u8 {
        if let Self::Text { fraction } | Self::Iso { fraction } = self { fraction } else { 0 }
    }

    fn write_instant(self, micros: i64, out: &mut Vec<u8>) {
        let separator = if matches!(self, Self::Iso { .. }) { b'T' } else { b' ' };
        quoted(out, |out| {
            DateTime::from_epoch_micros(micros).write(out, separator, self.fraction());
            out.push(b'Z');
        });
    }

    /// What Debezium writes for a date that is not on the calendar, in a NOT NULL column.
    pub fn write_epoch(self, ty: &ColumnType, out: &mut Vec<u8>) {
        let epoch = DateTime::from_epoch_micros(0);
        match (ty, self) {
            (ColumnType::Timestamp { .. }, _) => self.write_instant(0, out),
            (ColumnType::Date, Self::Text { .. }) => quoted(out, |out| epoch.date.write(out)),
            (_, Self::Text { fraction }) => quoted(out, |out| epoch.write(out, b' ', fraction)),
            _ => out.push(b'0'),
        }
    }
}

/// A date that is not on the calendar, as SELECT shows it.
pub(crate) fn write_stored_date(value: Value<'_>, ty: &ColumnType, out: &mut Vec<u8>) {
    quoted(out, |out| match (value, ty) {
        (Value::Date(date), _) => date.write(out),
        (Value::DateTime(wall), ColumnType::DateTime { fraction }) => wall.write(out, b' ', *fraction),
        (_, ColumnType::Timestamp { fraction }) => DateTime::default().write(out, b' ', *fraction),
        _ => {}
    });
}

#[inline]
fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

#[inline]
pub(crate) fn write_integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    quoted(out, |out| {
        let start = out.len();
        out.resize(start + bytes.len().div_ceil(3) * 4, 0);
        let written = BASE64_STANDARD.encode_slice(bytes, &mut out[start..]);
        debug_assert!(written.is_ok(), "the room made above is exact");
    });
}

/// A decimal's digits as one integer: big-endian, two's complement, in the fewest bytes.
fn write_unscaled(out: &mut Vec<u8>, text: &str) {
    let digits = text.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0');
    let sign = if text.starts_with('-') { -1 } else { 1 };
    if text.len() <= 38 {
        let number = sign * digits.fold(0_i128, |sum, digit| sum * 10 + i128::from(digit));
        let spare_bytes = ((number ^ number >> 127).leading_zeros() as usize - 1) / 8;
        write_base64(out, &number.to_be_bytes()[spare_bytes..]);
    } else {
        let number = digits.fold(BigInt::ZERO, |sum, digit| sum * 10_u8 + digit) * sign;
        write_base64(out, &number.to_signed_bytes_be());
    }
}

fn write_float(out: &mut Vec<u8>, number: f32) {
    if number.is_finite() { write_digits(out, &Digits::of(number)) } else { write_double(out, number.into()) }
}

/// No column holds a number that is not finite, but a vector or a point can. Kafka Connect quotes those.
fn write_double(out: &mut Vec<u8>, number: f64) {
    match number {
        f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
        f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
        _ if number.is_nan() => out.extend_from_slice(b"\"NaN\""),
        _ => write_digits(out, &Digits::of(number)),
    }
}

/// As Java prints a float, so that a key with one hashes to the same partition.
fn write_digits(out: &mut Vec<u8>, number: &Digits) {
    if (-2..=7).contains(&number.point) {
        return number.write_fixed(out);
    }
    let (first, rest) = number.digits().split_at(1);
    let parts: [&[u8]; 5] = [
        if number.negative { b"-" } else { b"" },
        first,
        b".",
        if rest.is_empty() { b"0" } else { rest },
        b"E",
    ];
    parts.iter().for_each(|part| out.extend_from_slice(part));
    write_integer(out, number.point - 1);
}

fn write_vector(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'[');
    for (at, element) in bytes.as_chunks().0.iter().enumerate() {
        if at > 0 {
            out.push(b',');
        }
        write_float(out, f32::from_le_bytes(*element));
    }
    out.push(b']');
}

/// MySQL stores the SRID, then little-endian WKB. A NOT NULL column added to a table holds no bytes.
fn write_spatial(out: &mut Vec<u8>, stored: &[u8], point: bool) {
    let (srid, wkb) =
        stored.split_first_chunk().map_or((0, stored), |(srid, wkb)| (u32::from_le_bytes(*srid), wkb));
    out.push(b'{');
    if point {
        let mut coordinates = wkb.get(5..).unwrap_or_default().as_chunks().0.iter();
        for name in [b"\"x\":", b"\"y\":"] {
            out.extend_from_slice(name);
            write_double(out, coordinates.next().map_or(f64::NAN, |bytes| f64::from_le_bytes(*bytes)));
            out.push(b',');
        }
    }
    out.extend_from_slice(b"\"wkb\":");
    write_base64(out, wkb);
    out.extend_from_slice(b",\"srid\":");
    if srid == 0 {
        out.extend_from_slice(b"null")
    } else {
        write_integer(out, srid as i32)
    }
    out.push(b'}');
}

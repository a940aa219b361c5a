//! The ways in which a column's values can be written.

use base64::prelude::BASE64_URL_SAFE;
use tailrace_model::number::{put_integer, signed};
use tailrace_model::tail::Tail;
use tailrace_model::{
    Column, ColumnType, GeometryKind, MemberForm, Value, Zone, put_json_string, write_json_string,
};

use super::json::{
    Unfit, quoted, write_array, write_base64, write_compact, write_encoded, write_latin1, write_list,
    write_verbatim,
};
use super::number::{rounded, unscaled, write_double, write_float};
use super::spatial::Spatial;
use super::temporal::Temporal;
use super::write_integer;
use crate::{BinaryForm, DecimalForm, Envelope, FormatOptions, UnsignedForm};

/// How a column's values are written, where its type and the options leave a choice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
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
    Binary(BinaryForm),
    Temporal(Temporal),
    Spatial {
        point: bool,
    },
    Wkt,
    Vector,
    /// Canal's: a number or a label's number in quotes, with at least this many digits.
    Digits(usize),
    /// Canal's: one character for each byte.
    Latin1,
    /// Maxwell's: an ENUM's label, and null for index 0.
    Label,
    /// Maxwell's: a SET as a list.
    List,
    /// Maxwell's: a JSON document as itself.
    Document,
    /// Text that is JSON already. If `quoted`, anything but a string is made one.
    Verbatim {
        quoted: bool,
    },
}

impl Form {
    pub(crate) fn of(column: &Column, options: &FormatOptions, zone: Zone) -> Self {
        if options.envelope.has_own_values() {
            return Self::original(column, options.envelope, zone);
        }
        match column.ty {
            ColumnType::Int { bytes: 8, unsigned: true } => match options.unsigned() {
                UnsignedForm::Exact => Self::Natural,
                UnsignedForm::Wrap => Self::Wrapped,
                UnsignedForm::Base64 => Self::Decimal(DecimalForm::Base64),
            },
            ColumnType::Bit { bits: 1 } => Self::Boolean,
            ColumnType::Bit { bits } => Self::Bits { bytes: bits.div_ceil(8).min(8).into() },
            ColumnType::Float { digits: Some((_, places)) } => Self::Rounded { places: places.into() },
            ColumnType::Decimal { .. } => Self::Decimal(options.decimal()),
            ColumnType::Spatial(kind) => Self::Spatial { point: kind == GeometryKind::Point },
            ColumnType::Vector { .. } => Self::Vector,
            ColumnType::Char { .. } | ColumnType::VarChar { .. } | ColumnType::Text { .. }
                if column.is_binary() =>
            {
                Self::Binary(options.binary)
            }
            _ => Temporal::of(&column.ty, options, zone).map_or(Self::Natural, Self::Temporal),
        }
    }

    /// As Maxwell or Canal writes it, or else in the form for ogg-json.
    pub(super) fn original(column: &Column, envelope: Envelope, zone: Zone) -> Self {
        use ColumnType as T;
        let is_canal = envelope == Envelope::CanalJson;
        let is_maxwell = envelope == Envelope::MaxwellJson;
        match column.ty {
            T::Date => Self::Temporal(Temporal::Text { fraction: 0 }),
            T::Time { fraction } | T::DateTime { fraction } => Self::Temporal(Temporal::Text { fraction }),
            T::Timestamp { fraction } => {
                Self::Temporal(Temporal::Wall { fraction, zone: if is_canal { zone } else { Zone::UTC } })
            }
            T::Decimal { .. } => {
                Self::Decimal(if is_canal { DecimalForm::String } else { DecimalForm::Number })
            }
            T::Year if is_canal => Self::Digits(4),
            T::Int { .. } | T::Float { .. } | T::Double { .. } | T::Bit { .. } | T::Enum(_) | T::Set(_)
                if is_canal =>
            {
                Self::Digits(0)
            }
            _ if is_canal => Self::Latin1,
            T::Enum(_) if is_maxwell => Self::Label,
            T::Set(_) if is_maxwell => Self::List,
            T::Json if is_maxwell => Self::Document,
            T::Float { digits: Some((_, places)) } => Self::Rounded { places: places.into() },
            T::Spatial(_) => Self::Wkt,
            T::Vector { .. } => Self::Vector,
            _ => Self::Natural,
        }
    }

    /// The same form as a decoder knows it. With `is_read`, the envelope has another use for the value too.
    pub(crate) fn of_member(self, is_read: bool) -> MemberForm {
        match self {
            Self::Natural if is_read => MemberForm::Key,
            _ if is_read => MemberForm::Value,
            Self::Natural | Self::Decimal(DecimalForm::String) => MemberForm::Plain,
            Self::Temporal(Temporal::Count { zone, unit }) => MemberForm::Count { zone, unit },
            _ => MemberForm::Value,
        }
    }

    /// Does what [`Self::write`] does for the values that most rows are made of, in little enough code for a row's loop.
    /// For any other it writes nothing, and returns false.
    #[inline(always)]
    pub(crate) fn put_usual(&self, value: Value<'_>, tail: &mut Tail<'_>) -> bool {
        let (is_negative, size) = match (value, self) {
            (Value::Int(number), Self::Natural) => signed(number),
            (Value::UInt(number), Self::Natural) => (false, number),
            (Value::DateTime(wall), Self::Temporal(temporal @ Temporal::Count { .. })) => {
                let Some(count) = temporal.count(Value::DateTime(wall)) else { return false };
                signed(count)
            }
            (Value::Text { text, .. }, Self::Natural | Self::Latin1)
            | (Value::Decimal(text), Self::Decimal(DecimalForm::String)) => {
                put_json_string(tail, text.as_bytes());
                return true;
            }
            (Value::Null, _) => {
                tail.append(b"null");
                return true;
            }
            _ => return false,
        };
        put_integer(tail, is_negative, size);
        true
    }

    #[inline(always)]
    pub(crate) fn write(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Unfit> {
        match (value, self) {
            (Value::Null, _) | (Value::Label { number: 0, .. }, Self::Label) => {
                out.extend_from_slice(b"null")
            }
            (Value::Text { text, .. }, Self::Document) => write_compact(out, text),
            (Value::Text { text, .. }, Self::Verbatim { quoted }) => write_verbatim(out, text, *quoted),
            (Value::Label { text, number }, Self::List) => write_list(out, text, number),
            (Value::Label { number, .. } | Value::UInt(number), Self::Digits(_)) => {
                quoted(out, |out| write_integer(out, number))
            }
            (Value::Text { text, .. } | Value::Label { text, .. }, _) => {
                write_json_string(out, text.as_bytes())
            }
            (Value::Int(0), Self::Digits(4)) => out.extend_from_slice(b"\"0000\""),
            (Value::Int(number), Self::Digits(_)) => quoted(out, |out| write_integer(out, number)),
            (Value::Int(number), _) => write_integer(out, number),
            (Value::UInt(bits), Self::Boolean) => {
                out.extend_from_slice(if bits == 0 { b"false" } else { b"true" })
            }
            (Value::UInt(bits), Self::Bits { bytes }) => write_base64(out, &bits.to_le_bytes()[..*bytes]),
            (Value::UInt(number), Self::Wrapped) => write_integer(out, number as i64),
            (Value::UInt(number), Self::Decimal(_)) => {
                unscaled(&number.to_string(), |bytes| write_base64(out, bytes))
            }
            (Value::UInt(number), _) => write_integer(out, number),
            (Value::Float(number), Self::Rounded { places }) => write_double(out, rounded(number, *places)),
            (Value::Float(number), Self::Digits(_)) if number.is_finite() => {
                quoted(out, |out| write_float(out, number))
            }
            (Value::Float(number), _) => write_float(out, number),
            (Value::Double(number), Self::Digits(_)) if number.is_finite() => {
                quoted(out, |out| write_double(out, number))
            }
            (Value::Double(number), _) => write_double(out, number),
            (Value::Decimal(text), Self::Decimal(DecimalForm::Base64)) => {
                unscaled(text, |bytes| write_base64(out, bytes))
            }
            (Value::Decimal(text), Self::Decimal(DecimalForm::Number)) => {
                out.extend_from_slice(text.as_bytes())
            }
            (Value::Decimal(text), Self::Decimal(DecimalForm::Double)) => {
                write_double(out, text.parse().or(Err(Unfit))?)
            }
            (Value::Decimal(text), _) => write_json_string(out, text.as_bytes()),
            (Value::Bytes(bytes), _) => self.write_bytes(bytes, out),
            (_, Self::Temporal(temporal)) => temporal.write(value, out)?,
            _ => return Err(Unfit),
        }
        Ok(())
    }

    fn write_bytes(&self, bytes: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Spatial { point } => Spatial::of(bytes).write_json(out, *point),
            Self::Wkt => match Spatial::of(bytes).wkt() {
                Some(text) => write_json_string(out, text.as_bytes()),
                None => write_base64(out, bytes),
            },
            Self::Vector => write_array(out, bytes.as_chunks().0, |out, element| {
                write_float(out, f32::from_le_bytes(*element))
            }),
            Self::Latin1 => write_latin1(out, bytes),
            Self::Binary(BinaryForm::Hex) => {
                quoted(out, |out| out.extend_from_slice(hex::encode(bytes).as_bytes()))
            }
            Self::Binary(BinaryForm::Base64UrlSafe) => write_encoded(out, bytes, &BASE64_URL_SAFE),
            _ => write_base64(out, bytes),
        }
    }
}

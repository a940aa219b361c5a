//! What a rule makes of one column and its values.

use hmac::{Hmac, Mac};
use sha2::Sha256;
use tailrace_model::{
    Collation, Column, ColumnDefault, ColumnType, Date, DateTime, Result, Row, RowBuf, Table, Value, pattern,
};

use crate::digest::{Digest, length_of};
use crate::hiding::{Fate, wrong};
use crate::value::Textual;
use crate::{Mask, Rule};

/// Where a published value comes from.
#[derive(Clone, Debug)]
pub(crate) enum Cell {
    Copy(usize),
    Hash(Textual, Box<Hmac<Sha256>>),
    /// NULL stays NULL.
    Constant(usize, String),
    /// Also in the place of NULL.
    Fixed(String),
    Truncate(usize, usize),
    Digest(usize, Box<Digest>),
    /// With the row whose one value takes the place of any but NULL.
    Replace(usize, Box<RowBuf>),
    Boolean(usize),
    Shard(String),
}

impl Cell {
    #[inline]
    pub fn push(&self, row: Row<'_>, out: &mut RowBuf, scratch: &mut Vec<u8>) {
        match self {
            Self::Copy(at) => out.push_from(row, *at),
            Self::Hash(Textual { column: at, .. }, _) | Self::Constant(at, _) | Self::Replace(at, _)
                if row.get(*at) == Value::Null =>
            {
                out.push(Value::Null)
            }
            Self::Hash(textual, keyed) => {
                scratch.clear();
                textual.write(row, scratch);
                out.push(Value::text(&keyed_hash(keyed, scratch)));
            }
            Self::Constant(_, text) | Self::Fixed(text) | Self::Shard(text) => out.push(Value::text(text)),
            Self::Replace(_, value) => out.push_from(value.row(), 0),
            Self::Digest(at, digest) => match row.get(*at) {
                Value::Text { text, .. } | Value::Label { text, .. } => {
                    out.push(Value::text(&digest.of(text)))
                }
                _ => out.push(Value::Null),
            },
            Self::Boolean(at) => out.push(match row.get(*at) {
                Value::Int(number) => Value::UInt((number > 0).into()),
                Value::UInt(number) => Value::UInt((number > 0).into()),
                _ => Value::Null,
            }),
            Self::Truncate(at, length) => out.push(match row.get(*at) {
                Value::Text { text, .. } | Value::Label { text, .. } => {
                    Value::text(first_chars(text, *length))
                }
                Value::Bytes(bytes) => Value::Bytes(bytes.get(..*length).unwrap_or(bytes)),
                _ => Value::Null,
            }),
        }
    }
}

pub(crate) fn keyed_hash(keyed: &Hmac<Sha256>, text: &[u8]) -> String {
    hex::encode(keyed.clone().chain_update(text).finalize().into_bytes())
}

pub(crate) fn first_chars(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

pub(crate) fn text_column(name: &str, length: u32, nullable: bool) -> Column {
    let collation = Some(Collation::new("utf8mb4_bin"));
    Column { nullable, collation, ..Column::new(name, ColumnType::VarChar { length }) }
}

/// The published form of the column at `at`: `None` if it is left out.
pub(crate) fn publish(table: &Table, at: usize, fate: Fate<'_>) -> Result<Option<(Column, Cell)>> {
    let column = &table.columns[at];
    let text = |length| text_column(&column.name, length, column.nullable);
    Ok(Some(match fate {
        Fate::LeftOut => return Ok(None),
        Fate::Shown => (column.clone(), Cell::Copy(at)),
        Fate::Masked(Mask::Constant(constant), rule) => {
            let cell = if rule.as_debezium {
                Cell::Fixed(constant.clone())
            } else {
                Cell::Constant(at, constant.clone())
            };
            (text(constant.chars().count() as u32), cell)
        }
        Fate::Masked(Mask::Hash, rule) => {
            let keyed =
                rule.hash_key.as_ref().and_then(|key| Hmac::new_from_slice(key.expose().as_bytes()).ok());
            let keyed = keyed.ok_or_else(|| wrong(table, "has a hash and no key", "set its `hash_key`"))?;
            (text(64), Cell::Hash(Textual::new(&table.columns, at), Box::new(keyed)))
        }
        Fate::Masked(mask @ (Mask::Digest(algorithm) | Mask::JavaDigest(algorithm)), rule) => {
            let salt = rule
                .hash_key
                .clone()
                .ok_or_else(|| wrong(table, "has a digest and no salt", "set its `hash_key`"))?;
            if column.collation.is_none() || column.is_binary() {
                return Err(wrong(
                    table,
                    format!("has a digest of `{}`, which is not text", column.name),
                    "mask it by hash",
                ));
            }
            let digest = Digest {
                algorithm: *algorithm,
                salt,
                is_java: matches!(mask, Mask::JavaDigest(_)),
                length: length_of(column),
            };
            (text(digest.of("").len() as u32), Cell::Digest(at, Box::new(digest)))
        }
        Fate::Masked(Mask::Replace(replacement), _) => {
            let mut value = RowBuf::default();
            value.push(replacing(column, replacement).ok_or_else(|| {
                let what = format!(
                    "replaces the {} `{}` by a value of another kind",
                    column.type_name(),
                    column.name
                );
                wrong(table, what, "mask it by hash or constant")
            })?);
            let is_label = matches!(column.ty, ColumnType::Enum(_) | ColumnType::Set(_));
            let column = if is_label {
                text(replacement.chars().count() as u32)
            } else {
                Column { default: None, ..column.clone() }
            };
            (column, Cell::Replace(at, Box::new(value)))
        }
        Fate::Masked(Mask::Truncate(length), rule) => {
            let cell = Cell::Truncate(at, *length as usize);
            match column.ty {
                ColumnType::Char { .. } | ColumnType::VarChar { .. } | ColumnType::Text { .. } => {
                    (Column { default: None, ..column.clone() }, cell)
                }
                _ if rule.as_debezium => (text(*length), cell),
                _ => {
                    let what = format!("truncates `{}`, which is not a string", column.name);
                    return Err(wrong(table, what, "mask it by hash or constant"));
                }
            }
        }
    }))
}

/// Some text as a value of the column's type. For a number or a time, empty text is zero.
fn replacing<'a>(column: &Column, text: &'a str) -> Option<Value<'a>> {
    use ColumnType as T;
    let digits = if text.is_empty() { "0" } else { text };
    Some(match column.ty {
        T::Int { unsigned: true, .. } | T::Bit { .. } => Value::UInt(digits.parse().ok()?),
        T::Int { .. } | T::Year => Value::Int(digits.parse().ok()?),
        T::Float { .. } => Value::Float(digits.parse().ok()?),
        T::Double { .. } => Value::Double(digits.parse().ok()?),
        T::Date if text.is_empty() => Value::Date(Date::parse(b"1970-01-01")?),
        T::DateTime { .. } if text.is_empty() => Value::DateTime(DateTime::parse(b"1970-01-01 00:00:00")?),
        T::Json => Value::text(text),
        _ if column.collation.is_some() && !column.is_binary() => Value::text(text),
        _ => return None,
    })
}

/// The column at `at` as a boolean, if one of these rules makes it one.
pub(crate) fn as_boolean(table: &Table, at: usize, rules: &[&Rule]) -> Option<(Column, Cell)> {
    let column =
        table.columns.get(at).filter(|column| matches!(column.ty, ColumnType::Int { bytes: 1, .. }))?;
    let names = [column.name.clone(), format!("{}.{}", table.name, column.name)];
    let takes = |rule: &&Rule| {
        (column.is_boolean || rule.booleans_of_any_width)
            && rule.booleans.iter().any(|own| names.iter().any(|name| pattern::matches(own, name, true)))
    };
    let default = match &column.default {
        Some(ColumnDefault::Text(digits)) => {
            digits.parse::<i16>().ok().map(|number| u8::from(number > 0).to_string())
        }
        _ => None,
    };
    let boolean = Column {
        ty: ColumnType::Bit { bits: 1 },
        default: default.map(ColumnDefault::Text),
        ..column.clone()
    };
    rules.iter().any(takes).then_some((boolean, Cell::Boolean(at)))
}

//! A row's key, in a form that can be stored, hashed, ordered and written as SQL.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::number::compare_decimals;
use crate::{Collation, Column, ColumnType, Date, DateTime, Row, Value, quote_name, write_time};

const DAY: i128 = 86_400_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyPart {
    /// Anything that maps to an integer in the server's order: integers, floats, times, ENUM indexes.
    Number(#[serde(with = "as_text")] i128),
    Decimal(String),
    /// A string in its column's character set, or bytes.
    Bytes(#[serde(with = "hex")] Vec<u8>),
}

/// Two keys are equal when their stored values are, whatever the collation says. [`Ord`] is not the server's order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub Vec<KeyPart>);

impl Key {
    pub fn of(row: Row<'_>, columns: &[usize]) -> Self {
        Self(columns.iter().map(|&column| KeyPart::of(row.get(column))).collect())
    }
}

impl KeyPart {
    fn of(value: Value<'_>) -> Self {
        let day =
            |date: Date| (i128::from(date.year) * 100 + i128::from(date.month)) * 100 + i128::from(date.day);
        let float = |number: f64| i128::from(number.abs().to_bits()) * if number < 0.0 { -1 } else { 1 };
        match value {
            Value::Null => Self::Number(i128::MIN),
            Value::Int(number) | Value::Time(number) | Value::Timestamp(number) => {
                Self::Number(number.into())
            }
            Value::UInt(number) | Value::Label { number, .. } => Self::Number(number.into()),
            Value::Float(number) => Self::Number(float(number.into())),
            Value::Double(number) => Self::Number(float(number)),
            Value::Date(date) => Self::Number(day(date) * DAY),
            Value::DateTime(wall) => Self::Number(day(wall.date) * DAY + i128::from(wall.time)),
            Value::Decimal(text) => Self::Decimal(text.to_owned()),
            Value::Text { stored: bytes, .. } | Value::Bytes(bytes) => Self::Bytes(bytes.to_vec()),
        }
    }

    /// The server's order, or `None` where only the server knows it: between some collated strings.
    pub fn compare(&self, other: &Self, column: &Column) -> Option<Ordering> {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => Some(a.cmp(b)),
            (Self::Decimal(a), Self::Decimal(b)) => Some(compare_decimals(a, b)),
            (Self::Bytes(a), Self::Bytes(b)) if column.is_binary() || a == b => Some(a.cmp(b)),
            (Self::Bytes(a), Self::Bytes(b)) => evident_order(a, b, column.collation.as_ref()?),
            _ => None,
        }
    }

    /// The value as SQL, for a session whose time zone is UTC. Strings are written in hex, so none can
    /// end the literal.
    pub fn literal(&self, column: &Column) -> String {
        match self {
            Self::Number(number) => number_literal(*number, &column.ty),
            Self::Decimal(text) => text.chars().filter(|c| matches!(c, '0'..='9' | '.' | '-')).collect(),
            Self::Bytes(bytes) => match &column.collation {
                Some(collation) if collation.is_binary() => format!("_binary x'{}'", hex::encode(bytes)),
                Some(collation) => {
                    // `utf8` is the one spelling that every server takes.
                    let name = collation.name().replace("utf8mb3", "utf8");
                    let charset: String = name.chars().take_while(char::is_ascii_alphanumeric).collect();
                    format!("_{charset} x'{}' COLLATE {}", hex::encode(bytes), quote_name(&name))
                }
                None => format!("CAST(_ascii x'{}' AS {})", hex::encode(bytes), column.type_name()),
            },
        }
    }
}

/// The order of two strings that first differ in an ASCII letter or digit, under the common collations
/// that tailor none of those. Most keys are settled so, without a query.
pub fn evident_order(a: &[u8], b: &[u8], collation: &Collation) -> Option<Ordering> {
    let (charset, rules) = collation.name().split_once('_')?;
    matches!(charset, "utf8mb4" | "utf8mb3" | "latin1" | "ascii" | "gbk").then_some(())?;
    let fold: fn(&u8) -> u8 = match (charset, rules) {
        (_, "bin" | "0900_bin") => |byte| *byte,
        (
            _,
            "general_ci" | "0900_ai_ci" | "unicode_ci" | "unicode_520_ci" | "uca1400_ai_ci" | "chinese_ci",
        )
        | ("latin1", "swedish_ci") => u8::to_ascii_lowercase,
        _ => return None,
    };
    let (a, b) =
        a.iter().map(fold).zip(b.iter().map(fold)).find(|(a, b)| a != b || !(b' '..=b'~').contains(a))?;
    (a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric()).then(|| a.cmp(&b))
}

fn number_literal(number: i128, ty: &ColumnType) -> String {
    let mut text = Vec::new();
    let day = number / DAY;
    let date = Date { year: (day / 10_000) as u16, month: (day / 100 % 100) as u8, day: (day % 100) as u8 };
    match *ty {
        ColumnType::Float { .. } | ColumnType::Double { .. } => {
            return format!("{:e}", f64::from_bits(number.unsigned_abs() as u64).copysign(number as f64));
        }
        ColumnType::Date => date.write(&mut text),
        ColumnType::DateTime { fraction } => {
            DateTime { date, time: (number % DAY) as i64 }.write(&mut text, b' ', fraction);
        }
        ColumnType::Timestamp { .. } if number == 0 => DateTime::default().write(&mut text, b' ', 0),
        ColumnType::Timestamp { fraction } => {
            DateTime::from_epoch_micros(number as i64).write(&mut text, b' ', fraction);
        }
        ColumnType::Time { fraction } => {
            write_time(&mut text, number as i64, fraction);
            return format!("TIME'{}'", text.escape_ascii());
        }
        _ => return number.to_string(),
    }
    format!("'{}'", text.escape_ascii())
}

/// JSON readers lose digits of a number this wide.
mod as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(number: &i128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(number)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i128, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_give_the_value_back() {
        let wall = DateTime::parse(b"1994-06-00 07:08:09.100").unwrap();
        for (ty, value, literal) in [
            (ColumnType::DateTime { fraction: 3 }, Value::DateTime(wall), "'1994-06-00 07:08:09.100'"),
            (ColumnType::Date, Value::Date(wall.date), "'1994-06-00'"),
            (ColumnType::Time { fraction: 1 }, Value::Time(-500_000), "TIME'-00:00:00.5'"),
            (ColumnType::Double { digits: None }, Value::Double(-0.25), "-2.5e-1"),
            (ColumnType::Int { bytes: 8, unsigned: true }, Value::UInt(u64::MAX), "18446744073709551615"),
        ] {
            assert_eq!(KeyPart::of(value).literal(&Column::new("k", ty)), literal);
        }
    }

    #[test]
    fn collated_strings_are_left_to_the_server_unless_their_order_is_evident() {
        let mut column = Column::new("k", ColumnType::VarChar { length: 9 });
        column.collation = Some(Collation::new("utf8mb4_general_ci"));
        let (a, b) = (KeyPart::of(Value::text("a'")), KeyPart::of(Value::text("B")));
        assert_eq!(a.compare(&b, &column), Some(Ordering::Less));
        assert_eq!(a.compare(&KeyPart::of(Value::text("A_")), &column), None);
        assert_eq!(a.literal(&column), "_utf8mb4 x'6127' COLLATE `utf8mb4_general_ci`");
        column.collation = Some(Collation::binary());
        assert_eq!(a.compare(&b, &column), Some(Ordering::Greater));
    }
}

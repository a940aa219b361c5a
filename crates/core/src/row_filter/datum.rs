//! A column's value, or a constant, in the form in which the server would compare it.

use std::borrow::Cow;
use std::cmp::Ordering;

use tailrace_model::{Collation, Date, DateTime, Result, Row, Value};

use crate::collator::Collator;
use crate::source::Source;

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    /// Integers, decimals, and the numbers of labels.
    Exact,
    Float,
    /// DATE and DATETIME.
    Wall,
    Time,
    Instant,
    Text(Collation),
    Bytes,
}

#[derive(Clone, PartialEq)]
pub(super) struct Reading {
    pub column: usize,
    pub kind: Kind,
}

pub(super) enum Datum<'a> {
    /// Decimal digits, which may have a sign and a point.
    Exact(Cow<'a, str>),
    Float(f64),
    /// A time of any kind, as a number that orders it.
    Moment(i128),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

impl Datum<'_> {
    pub fn wall(DateTime { date: Date { year, month, day }, time }: DateTime) -> Self {
        let day = i128::from(year) << 16 | i128::from(month) << 8 | i128::from(day);
        Self::Moment(day << 64 | i128::from(time))
    }

    pub fn borrowed(&self) -> Datum<'_> {
        match self {
            Self::Exact(digits) => Datum::Exact(digits.as_ref().into()),
            Self::Float(number) => Datum::Float(*number),
            Self::Moment(number) => Datum::Moment(*number),
            Self::Text(text) => Datum::Text(text.as_ref().into()),
            Self::Bytes(bytes) => Datum::Bytes(bytes.as_ref().into()),
        }
    }
}

/// Whether it is below zero, and its digits before and after the point, with no zeros that do not count.
fn parts(digits: &str) -> (bool, &str, &str) {
    let size = digits.trim_start_matches('-');
    let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    (size.len() < digits.len() && whole.len() + fraction.len() > 0, whole, fraction)
}

pub(super) fn order_exactly(a: &str, b: &str) -> Ordering {
    let [(is_a_negative, a), (is_b_negative, b)] =
        [a, b].map(parts).map(|(is_negative, whole, fraction)| (is_negative, (whole.len(), whole, fraction)));
    is_b_negative.cmp(&is_a_negative).then(if is_a_negative { b.cmp(&a) } else { a.cmp(&b) })
}

impl Reading {
    /// `None` for NULL.
    pub fn read<'a>(&self, row: Row<'a>) -> Option<Datum<'a>> {
        let exact = |digits: Cow<'a, str>| match self.kind {
            Kind::Float => digits.parse().ok().map(Datum::Float),
            _ => Some(Datum::Exact(digits)),
        };
        match (row.get(self.column), &self.kind) {
            (Value::Null, _) => None,
            (Value::Text { text, .. } | Value::Label { text, .. }, Kind::Text(_)) => {
                Some(Datum::Text(text.into()))
            }
            (Value::Text { text, .. } | Value::Label { text, .. }, Kind::Bytes)
            | (Value::Text { text, .. }, _) => Some(Datum::Bytes(text.as_bytes().into())),
            (Value::Bytes(bytes), _) => Some(Datum::Bytes(bytes.into())),
            (Value::Int(number), _) => exact(number.to_string().into()),
            (Value::UInt(number) | Value::Label { number, .. }, _) => exact(number.to_string().into()),
            (Value::Decimal(digits), _) => exact(digits.into()),
            (Value::Float(number), _) => Some(Datum::Float(number.into())),
            (Value::Double(number), _) => Some(Datum::Float(number)),
            (Value::Date(date), _) => Some(Datum::wall(DateTime { date, time: 0 })),
            (Value::DateTime(wall), _) => Some(Datum::wall(wall)),
            (Value::Time(micros) | Value::Timestamp(micros), _) => Some(Datum::Moment(micros.into())),
        }
    }

    /// Bytes that are equal just if two of its values are.
    pub fn identity(
        &self,
        datum: &Datum<'_>,
        collator: &mut Collator,
        source: &mut dyn Source,
    ) -> Result<Vec<u8>> {
        Ok(match (datum, &self.kind) {
            (Datum::Exact(digits), _) => {
                let (is_negative, whole, fraction) = parts(digits);
                [if is_negative { "-" } else { "" }, whole, ".", fraction].concat().into_bytes()
            }
            // Adding zero takes the sign off -0.
            (Datum::Float(number), _) => (number + 0.0).to_le_bytes().into(),
            (Datum::Moment(number), _) => number.to_le_bytes().into(),
            (Datum::Text(text), Kind::Text(collation)) => collator.weigh(text, collation, source)?,
            (Datum::Text(text), _) => text.as_bytes().into(),
            (Datum::Bytes(bytes), _) => bytes.to_vec(),
        })
    }

    /// Both must be of its kind.
    pub fn order(
        &self,
        a: &Datum<'_>,
        b: &Datum<'_>,
        collator: &mut Collator,
        source: &mut dyn Source,
    ) -> Result<Ordering> {
        Ok(match (a, b, &self.kind) {
            (Datum::Exact(a), Datum::Exact(b), _) => order_exactly(a, b),
            (Datum::Float(a), Datum::Float(b), _) => (a + 0.0).total_cmp(&(b + 0.0)),
            (Datum::Moment(a), Datum::Moment(b), _) => a.cmp(b),
            (Datum::Text(a), Datum::Text(b), Kind::Text(collation)) => {
                collator.order([a, b], collation, source)?
            }
            _ => self.identity(a, collator, source)?.cmp(&self.identity(b, collator, source)?),
        })
    }
}

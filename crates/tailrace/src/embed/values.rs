//! A change as values that a program owns.

use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, FixedOffset, NaiveDate, TimeDelta, Utc};
use tailrace_model::{self as model, Column, ColumnType, MICROS, Origin, TableName, Zone};

/// One column's value.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// NULL.
    Null,
    /// A signed integer or a YEAR.
    Int(i64),
    /// An unsigned integer or a BIT.
    UInt(u64),
    /// FLOAT.
    Float(f32),
    /// DOUBLE.
    Double(f64),
    /// DECIMAL, with all its digits.
    Decimal(String),
    /// A string, or the labels of an ENUM or a SET.
    Text(String),
    /// A JSON document, as MySQL prints it.
    Json(String),
    /// A binary string, a geometry (SRID, then WKB) or a vector (little-endian floats).
    Bytes(Vec<u8>),
    /// DATE.
    Date(NaiveDate),
    /// TIME, which can be negative or longer than a day.
    Time(TimeDelta),
    /// DATETIME: the stored wall clock, with the offset that `source.time_zone` had then.
    DateTime(DateTime<FixedOffset>),
    /// TIMESTAMP.
    Timestamp(DateTime<Utc>),
    /// A date or time that is not on the calendar, such as `0000-00-00`, as it is stored.
    InvalidDate(String),
}

/// A table as it was at a change, after the config's rules. It prints as `db.table`.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Table {
    /// Its database.
    pub db: String,
    /// Its own name.
    pub name: String,
    /// The names of a row's columns.
    pub columns: Vec<String>,
    /// The indexes of those that make its key.
    pub key: Vec<usize>,
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.db, self.name)
    }
}

/// A whole row.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    table: Arc<Table>,
    values: Vec<Value>,
}

impl Row {
    /// The value of the column with this name.
    pub fn get(&self, column: &str) -> Option<&Value> {
        self.iter().find(|(name, _)| *name == column).map(|(_, value)| value)
    }

    /// Each column's name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.table.columns.iter().map(String::as_str).zip(&self.values)
    }

    /// The values, in the order of [`Table::columns`].
    pub fn values(&self) -> &[Value] {
        &self.values
    }
}

/// What a change does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// A row from a snapshot.
    Read,
    /// INSERT.
    Insert,
    /// UPDATE, which may change the key.
    Update,
    /// DELETE.
    Delete,
    /// TRUNCATE, which has no row.
    Truncate,
}

/// One change to one row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change {
    /// Whose row it is.
    pub table: Arc<Table>,
    /// What it does.
    pub operation: Operation,
    /// The row before an update or a delete.
    pub before: Option<Row>,
    /// The row that was read, inserted or updated.
    pub after: Option<Row>,
    /// When it was committed, or read.
    pub time: DateTime<Utc>,
}

/// What a group of changes have in common.
pub(super) struct Setting {
    table: Arc<Table>,
    types: Vec<ColumnType>,
    time: DateTime<Utc>,
    zone: Zone,
}

impl Setting {
    pub fn new(name: &TableName, columns: &[Column], key: &[usize], origin: &Origin<'_>, zone: Zone) -> Self {
        let names = columns.iter().map(|column| column.name.clone()).collect();
        Self {
            table: Arc::new(Table {
                db: name.db.clone(),
                name: name.table.clone(),
                columns: names,
                key: key.to_vec(),
            }),
            types: columns.iter().map(|column| column.ty.clone()).collect(),
            time: DateTime::from_timestamp_micros(origin.time).unwrap_or_default(),
            zone,
        }
    }

    pub fn change(&self, change: Option<model::Change<'_>>) -> Change {
        let operation = match change {
            Some(model::Change::Read(..)) => Operation::Read,
            Some(model::Change::Insert(_)) => Operation::Insert,
            Some(model::Change::Update { .. }) => Operation::Update,
            Some(model::Change::Delete(_)) => Operation::Delete,
            None => Operation::Truncate,
        };
        let own = |row: model::Row<'_>| Row {
            table: self.table.clone(),
            values: row.values().zip(&self.types).map(|(value, ty)| self.value(value, ty)).collect(),
        };
        let [before, after] = change.map_or([None; 2], model::Change::images).map(|row| row.map(own));
        Change { table: self.table.clone(), operation, before, after, time: self.time }
    }

    fn zoned(&self, wall: model::DateTime) -> Option<DateTime<FixedOffset>> {
        let instant = self.zone.instant(wall)?;
        let offset = FixedOffset::east_opt(((wall.epoch_micros()? - instant) / MICROS) as i32)?;
        Some(DateTime::from_timestamp_micros(instant)?.with_timezone(&offset))
    }

    fn value(&self, value: model::Value<'_>, ty: &ColumnType) -> Value {
        let invalid = |wall: model::DateTime| {
            let mut text = Vec::new();
            match ty {
                ColumnType::DateTime { fraction } | ColumnType::Timestamp { fraction } => {
                    wall.write(&mut text, b' ', *fraction)
                }
                _ => wall.date.write(&mut text),
            }
            Value::InvalidDate(String::from_utf8_lossy(&text).into_owned())
        };
        match value {
            model::Value::Null => Value::Null,
            model::Value::Int(number) => Value::Int(number),
            model::Value::UInt(number) => Value::UInt(number),
            model::Value::Float(number) => Value::Float(number),
            model::Value::Double(number) => Value::Double(number),
            model::Value::Decimal(text) => Value::Decimal(text.to_owned()),
            model::Value::Text { text, .. } if *ty == ColumnType::Json => Value::Json(text.to_owned()),
            model::Value::Text { text, .. } | model::Value::Label { text, .. } => {
                Value::Text(text.to_owned())
            }
            model::Value::Bytes(bytes) => Value::Bytes(bytes.to_vec()),
            model::Value::Date(date) => {
                NaiveDate::from_ymd_opt(date.year.into(), date.month.into(), date.day.into())
                    .map_or_else(|| invalid(model::DateTime { date, ..Default::default() }), Value::Date)
            }
            model::Value::Time(micros) => Value::Time(TimeDelta::microseconds(micros)),
            model::Value::DateTime(wall) => self.zoned(wall).map_or_else(|| invalid(wall), Value::DateTime),
            model::Value::Timestamp(0) => invalid(Default::default()),
            model::Value::Timestamp(micros) => DateTime::from_timestamp_micros(micros)
                .map_or_else(|| invalid(Default::default()), Value::Timestamp),
        }
    }
}

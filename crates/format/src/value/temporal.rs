//! Dates and times, as counts and as text.

use tailrace_model::{ColumnType, DateTime, MICROS, Unit, Value, Zone, write_time};

use super::json::{Unfit, quoted};
use super::write_integer;
use crate::{DateTimeForm, FormatOptions, TimePrecision};

const DAY: i64 = 86_400 * MICROS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Temporal {
    /// A DATE in days, and a DATETIME or a TIME in `unit`.
    Count { zone: Zone, unit: Unit },
    /// Kafka Connect's TIME: milliseconds within one day.
    TimeOfDay,
    /// As SELECT shows it, with this many digits of fraction. A TIMESTAMP is in UTC, and ends in `Z`.
    Text { fraction: u8 },
    /// A TIMESTAMP in ISO 8601.
    Iso { fraction: u8 },
    /// A TIMESTAMP as the wall clock of a zone.
    Wall { fraction: u8, zone: Zone },
    /// Debezium's `isostring`: no trailing zeros, and a `Z`.
    Trimmed { zone: Zone },
}

impl Temporal {
    pub(super) fn of(ty: &ColumnType, options: &FormatOptions, zone: Zone) -> Option<Self> {
        let (fraction, is_text) = match *ty {
            ColumnType::Date => (0, options.is_text(options.date)),
            ColumnType::Time { fraction } => (fraction, options.is_text(options.time)),
            ColumnType::DateTime { fraction } => (fraction, options.datetime() == DateTimeForm::Text),
            ColumnType::Timestamp { fraction } => (fraction, options.is_text(options.timestamp)),
            _ => return None,
        };
        let zone = if options.datetime() == DateTimeForm::Instant { zone } else { Zone::UTC };
        let count = |unit| Self::Count { zone, unit };
        Some(match (ty, options.time_precision) {
            _ if is_text => Self::Text { fraction },
            (ColumnType::Timestamp { .. }, _) => Self::Iso { fraction },
            (_, TimePrecision::Isostring) => Self::Trimmed { zone },
            (ColumnType::Time { .. }, TimePrecision::Connect) if options.is_typed() => Self::TimeOfDay,
            (_, TimePrecision::Connect)
            | (ColumnType::DateTime { fraction: ..=3 }, TimePrecision::Adaptive) => count(Unit::Millis),
            (_, TimePrecision::Nanoseconds) => count(Unit::Nanos),
            _ => count(Unit::Micros),
        })
    }

    /// The number for a form that is one. A TIMESTAMP's is in microseconds.
    #[inline(always)]
    pub(crate) fn count(self, value: Value<'_>) -> Option<i64> {
        let (micros, unit) = match (value, self) {
            (Value::Date(date), _) => return date.epoch_days(),
            (Value::DateTime(wall), Self::Count { zone, unit }) => (zone.instant(wall)?, unit),
            (Value::Time(micros), Self::Count { unit: Unit::Millis, .. }) => return Some(micros / 1000),
            (Value::Time(micros), Self::Count { unit, .. }) => (micros, unit),
            (Value::Time(micros @ 0..DAY), _) => (micros, Unit::Millis),
            (Value::Timestamp(micros), _) if micros != 0 => (micros, Unit::Micros),
            _ => return None,
        };
        unit.count(micros)
    }

    #[inline]
    pub(super) fn write(self, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Unfit> {
        let fits = match (value, self) {
            (_, Self::Count { .. } | Self::TimeOfDay) => {
                return self.count(value).map(|count| write_integer(out, count)).ok_or(Unfit);
            }
            (Value::Date(date) | Value::DateTime(DateTime { date, .. }), _) => date.epoch_days().is_some(),
            _ => value != Value::Timestamp(0),
        };
        fits.then(|| self.write_text(value, out)).ok_or(Unfit)
    }

    fn write_text(self, value: Value<'_>, out: &mut Vec<u8>) {
        let (fraction, separator) = match self {
            Self::Text { fraction } | Self::Wall { fraction, .. } => (fraction, b' '),
            Self::Iso { fraction } => (fraction, b'T'),
            _ => (6, b'T'),
        };
        let value = match (value, self) {
            (Value::Timestamp(micros), Self::Wall { zone, .. }) => {
                let offset = i64::from(zone.offset_at(micros.div_euclid(MICROS)));
                Value::DateTime(DateTime::from_epoch_micros(micros + offset * MICROS))
            }
            (Value::DateTime(wall), Self::Trimmed { zone }) => {
                Value::DateTime(zone.instant(wall).map_or(wall, DateTime::from_epoch_micros))
            }
            _ => value,
        };
        quoted(out, |out| {
            match value {
                Value::Date(date) => date.write(out),
                Value::Time(micros) => write_time(out, micros, fraction),
                Value::DateTime(wall) => wall.write(out, separator, fraction),
                Value::Timestamp(micros) => {
                    DateTime::from_epoch_micros(micros).write(out, separator, fraction)
                }
                _ => {}
            }
            let is_trimmed = matches!(self, Self::Trimmed { .. });
            if is_trimmed && !matches!(value, Value::Date(_)) {
                while out.pop_if(|digit| *digit == b'0').is_some() {}
                out.pop_if(|point| *point == b'.');
            }
            if is_trimmed || matches!(value, Value::Timestamp(_)) {
                out.push(b'Z');
            }
        });
    }

    /// What Debezium writes for a date that is not on the calendar, in a NOT NULL column.
    pub(crate) fn write_epoch(self, ty: &ColumnType, out: &mut Vec<u8>) {
        let epoch = DateTime::from_epoch_micros(0);
        match ty {
            _ if matches!(self, Self::Count { .. } | Self::TimeOfDay) => out.push(b'0'),
            ColumnType::Date => self.write_text(Value::Date(epoch.date), out),
            ColumnType::Timestamp { .. } => self.write_text(Value::Timestamp(0), out),
            _ => self.write_text(Value::DateTime(epoch), out),
        }
    }
}

/// A date or a time as SELECT shows it, on the calendar or not.
pub(crate) fn write_stored(value: Value<'_>, ty: &ColumnType, out: &mut Vec<u8>) {
    let fraction = match *ty {
        ColumnType::Time { fraction }
        | ColumnType::DateTime { fraction }
        | ColumnType::Timestamp { fraction } => fraction,
        _ => 0,
    };
    let value = if value == Value::Timestamp(0) { Value::DateTime(DateTime::default()) } else { value };
    Temporal::Text { fraction }.write_text(value, out);
}

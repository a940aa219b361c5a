//! From a wall clock to the instant it names.

use std::fmt;
use std::str::FromStr;

use chrono::{Datelike, LocalResult, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;

use crate::{DateTime, MICROS};

/// chrono-tz spells out the rules up to this year, and knows no summer time after it.
const LAST_RULED_YEAR: i32 = 2099;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    /// Seconds east of UTC.
    Fixed(i32),
    Named(Tz),
}

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    pub fn all_named() -> impl Iterator<Item = Self> {
        chrono_tz::TZ_VARIANTS.iter().copied().map(Self::Named)
    }

    /// Microseconds since 1970, or `None` for a date that is not on the calendar.
    ///
    /// A wall clock that occurs twice takes the earlier instant. One that a clock change skipped takes
    /// the offset in force before the change.
    #[inline]
    pub fn instant(self, wall: DateTime) -> Option<i64> {
        let as_utc = wall.epoch_micros()?;
        let offset = match self {
            Self::Fixed(offset) => offset,
            Self::Named(zone) => offset_of_wall(zone, as_utc)?,
        };
        Some(as_utc - i64::from(offset) * MICROS)
    }

    /// Seconds east of UTC at an instant.
    pub fn offset_at(self, epoch_seconds: i64) -> i32 {
        match self {
            Self::Fixed(offset) => offset,
            Self::Named(zone) => {
                let instant = chrono::DateTime::from_timestamp(epoch_seconds, 0).unwrap_or_default();
                zone.offset_from_utc_datetime(&instant.naive_utc()).fix().local_minus_utc()
            }
        }
    }
}

/// Seconds east of UTC at a wall clock, which is counted as if it were UTC.
#[inline(never)]
fn offset_of_wall(zone: Tz, as_utc: i64) -> Option<i32> {
    let local = in_ruled_years(chrono::DateTime::from_timestamp_micros(as_utc)?.naive_utc())?;
    // Step back out of a gap; the longest ever was a day.
    (0..=48).find_map(|step| {
        match zone.offset_from_local_datetime(&(local - TimeDelta::minutes(30 * step))) {
            LocalResult::Single(offset) | LocalResult::Ambiguous(offset, _) => {
                Some(offset.fix().local_minus_utc())
            }
            LocalResult::None => None,
        }
    })
}

/// The same wall clock in a year that has rules and the same calendar.
fn in_ruled_years(local: NaiveDateTime) -> Option<NaiveDateTime> {
    if local.year() <= LAST_RULED_YEAR {
        return Some(local);
    }
    let calendar = |year| NaiveDate::from_ymd_opt(year, 1, 1).map(|day| (day.weekday(), day.leap_year()));
    let twin =
        (LAST_RULED_YEAR - 28..=LAST_RULED_YEAR).rev().find(|&year| calendar(year) == calendar(local.year()));
    local.with_year(twin?)
}

impl FromStr for Zone {
    type Err = ();

    /// Takes an IANA name in any case, or an offset such as `+08:00`.
    fn from_str(text: &str) -> Result<Self, ()> {
        let sign = match text.chars().next() {
            Some('+') => 1,
            Some('-') => -1,
            _ => {
                let named = chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(text));
                return named.copied().map(Self::Named).ok_or(());
            }
        };
        let (hours, minutes) = text[1..].split_once(':').ok_or(())?;
        match (hours.parse::<u8>(), minutes.parse::<u8>()) {
            (Ok(hours @ 0..=14), Ok(minutes @ 0..60)) => {
                Ok(Self::Fixed(sign * (i32::from(hours) * 3600 + i32::from(minutes) * 60)))
            }
            _ => Err(()),
        }
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(offset) => {
                let sign = if *offset < 0 { '-' } else { '+' };
                write!(f, "{sign}{:02}:{:02}", offset.abs() / 3600, offset.abs() / 60 % 60)
            }
            Self::Named(zone) => f.write_str(zone.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utc(zone: &str, wall: &str) -> String {
        let instant =
            zone.parse::<Zone>().unwrap().instant(DateTime::parse(wall.as_bytes()).unwrap()).unwrap();
        let mut out = Vec::new();
        DateTime::from_epoch_micros(instant).write(&mut out, b' ', 0);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn follows_the_rules_of_each_date() {
        for (zone, wall, expected) in [
            ("+08:00", "2024-03-01 08:00:00", "2024-03-01 00:00:00"),
            ("Asia/Shanghai", "1988-07-01 09:00:00", "1988-07-01 00:00:00"),
            ("Asia/Shanghai", "1992-07-01 08:00:00", "1992-07-01 00:00:00"),
            ("Asia/Shanghai", "1900-01-01 08:05:43", "1900-01-01 00:00:00"),
            ("America/New_York", "2024-03-10 02:30:00", "2024-03-10 07:30:00"),
            ("America/New_York", "2024-11-03 01:30:00", "2024-11-03 05:30:00"),
            ("America/New_York", "1969-07-20 16:17:40", "1969-07-20 20:17:40"),
            ("America/New_York", "2500-07-01 12:00:00", "2500-07-01 16:00:00"),
            ("asia/kolkata", "2024-01-01 05:30:00", "2024-01-01 00:00:00"),
            ("Australia/Lord_Howe", "2024-10-06 02:15:00", "2024-10-05 15:45:00"),
            ("Pacific/Apia", "2011-12-30 23:00:00", "2011-12-31 09:00:00"),
            ("-03:30", "0001-01-01 00:00:00", "0001-01-01 03:30:00"),
        ] {
            assert_eq!(utc(zone, wall), expected, "{wall} in {zone}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_zone() {
        for text in ["CST", "+8", "+25:00", "", "Asia/Shangai"] {
            assert!(text.parse::<Zone>().is_err(), "{text}");
        }
    }
}

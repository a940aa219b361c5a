//! MySQL's dates and times as stored. A `Date` need not be on the calendar.

use chrono::{Datelike, NaiveDate};

use crate::number::{NUMBER_ROOM, put_padded, write_integer};
use crate::tail::Tail;

/// Microseconds in a second.
pub const MICROS: i64 = 1_000_000;
const DAY: i64 = 86_400 * MICROS;
/// Days from chrono's day 0 to 1970-01-01.
const EPOCH_DAY: i64 = 719_163;

/// What a time is counted in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    /// `None` if 64 bits can't hold it.
    #[inline(always)]
    pub fn count(self, micros: i64) -> Option<i64> {
        match self {
            // Without a sign, dividing takes half as long.
            Self::Millis if micros >= 0 => Some((micros as u64 / 1000) as i64),
            Self::Millis => {
                std::hint::cold_path();
                Some(micros.div_euclid(1000))
            }
            Self::Micros => Some(micros),
            Self::Nanos => micros.checked_mul(1000),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Date {
    pub year: u16,
    pub month: u8,
    pub day: u8,
}

impl Date {
    /// Days since 1970-01-01 in the proleptic Gregorian calendar. `None` for a date that is not on it.
    #[inline]
    pub fn epoch_days(self) -> Option<i64> {
        /// Each month's first day, counted from March so that a leap day comes last, and its days.
        const MONTHS: [(u16, u8); 13] = [
            (0, 0),
            (306, 31),
            (337, 28),
            (0, 31),
            (31, 30),
            (61, 31),
            (92, 30),
            (122, 31),
            (153, 31),
            (184, 30),
            (214, 31),
            (245, 30),
            (275, 31),
        ];
        /// Days from March of the year -400 to 1970.
        const EPOCH: i64 = 865_565;
        let (first, days) = *MONTHS.get(usize::from(self.month))?;
        if !(1..=days).contains(&self.day) {
            std::hint::cold_path();
            NaiveDate::from_ymd_opt(self.year.into(), self.month.into(), self.day.into())?;
        }
        let years = u32::from(self.year) + 400 - u32::from(self.month < 3);
        let leap_days = years / 4 - years / 100 + years / 400;
        Some(i64::from(years * 365 + leap_days + u32::from(first) + u32::from(self.day) - 1) - EPOCH)
    }

    /// Reads `2024-03-01`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        match text {
            [year @ .., b'-', m1, m2, b'-', d1, d2] if year.len() == 4 => Some(Self {
                year: digits(year)? as u16,
                month: digits(&[*m1, *m2])? as u8,
                day: digits(&[*d1, *d2])? as u8,
            }),
            _ => None,
        }
    }

    pub fn write(self, out: &mut Vec<u8>) {
        write_padded(out, self.year.into(), 4);
        out.push(b'-');
        write_padded(out, self.month.into(), 2);
        out.push(b'-');
        write_padded(out, self.day.into(), 2);
    }
}

/// A wall clock with no zone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DateTime {
    pub date: Date,
    /// Microseconds since midnight.
    pub time: i64,
}

impl DateTime {
    /// Microseconds since 1970, counting the wall clock as if it were UTC.
    #[inline]
    pub fn epoch_micros(self) -> Option<i64> {
        Some(self.date.epoch_days()? * DAY + self.time)
    }

    /// The wall clock in UTC at an instant. Instants outside the years 0 to 65535 give the zero date.
    pub fn from_epoch_micros(micros: i64) -> Self {
        let date = i32::try_from(micros.div_euclid(DAY) + EPOCH_DAY)
            .ok()
            .and_then(NaiveDate::from_num_days_from_ce_opt)
            .and_then(|date| {
                Some(Date {
                    year: date.year().try_into().ok()?,
                    month: date.month() as u8,
                    day: date.day() as u8,
                })
            });
        Self { date: date.unwrap_or_default(), time: micros.rem_euclid(DAY) }
    }

    /// Reads `2024-03-01 08:00:00.123`, or a date alone.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (date, rest) = text.split_at_checked(10)?;
        let time = match rest {
            [] => 0,
            [b' ' | b'T', time @ ..] => parse_time(time)?,
            _ => return None,
        };
        Some(Self { date: Date::parse(date)?, time })
    }

    pub fn write(self, out: &mut Vec<u8>, separator: u8, fraction: u8) {
        self.date.write(out);
        out.push(separator);
        write_time(out, self.time, fraction);
    }
}

/// A length of time in words. It is never rounded up, since it may be the time that is left.
pub fn span(seconds: u64) -> String {
    let mut units = [(86_400, "days"), (3600, "hours"), (60, "minutes")].into_iter();
    let (size, unit) = units
        .find(|(size, _)| seconds >= 2 * size)
        .unwrap_or((1, if seconds == 1 { "second" } else { "seconds" }));
    format!("{} {unit}", seconds / size)
}

/// Reads `-838:59:59.5` as microseconds.
pub fn parse_time(text: &[u8]) -> Option<i64> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
    let (clock, fraction) = match text.iter().position(|&byte| byte == b'.') {
        Some(dot) => {
            let fraction = &text[dot + 1..];
            (&text[..dot], digits(fraction)? * 10_i64.pow(6 - fraction.len() as u32))
        }
        None => (text, 0),
    };
    let [hours @ .., b':', m1, m2, b':', s1, s2] = clock else { return None };
    let seconds = digits(hours)? * 3600 + digits(&[*m1, *m2])? * 60 + digits(&[*s1, *s2])?;
    Some(sign * (seconds * MICROS + fraction))
}

/// Writes microseconds as MySQL prints a TIME with `fraction` digits.
pub fn write_time(out: &mut Vec<u8>, micros: i64, fraction: u8) {
    if micros < 0 {
        out.push(b'-');
    }
    let seconds = micros.unsigned_abs() / 1_000_000;
    let rest = micros.unsigned_abs() % 1_000_000;
    write_padded(out, seconds / 3600, 2);
    out.push(b':');
    write_padded(out, seconds / 60 % 60, 2);
    out.push(b':');
    write_padded(out, seconds % 60, 2);
    let fraction = fraction.min(6);
    if fraction > 0 {
        out.push(b'.');
        write_padded(out, rest / 10_u64.pow(6 - u32::from(fraction)), fraction.into());
    }
}

/// One to six decimal digits.
fn digits(text: &[u8]) -> Option<i64> {
    (1..=6).contains(&text.len()).then_some(())?;
    text.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0')))
}

/// `width` is that of the shortest text, and six at most.
#[inline(always)]
fn write_padded(out: &mut Vec<u8>, number: u64, width: usize) {
    if number >= 10_u64.pow(width as u32) {
        return write_integer(out, number);
    }
    put_padded(&mut Tail::of(out, NUMBER_ROOM), number, width);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_their_sign_and_fraction() {
        for (text, fraction, micros) in [
            ("-00:00:00.4", 1, -400_000),
            ("838:59:59", 0, 3_020_399_000_000),
            ("00:00:01.000020", 6, 1_000_020),
        ] {
            assert_eq!(parse_time(text.as_bytes()), Some(micros));
            let mut out = Vec::new();
            write_time(&mut out, micros, fraction);
            assert_eq!(out, text.as_bytes());
        }
        assert_eq!(parse_time(b"00:00:01.1234567"), None);
    }

    #[test]
    fn only_calendar_dates_have_a_day_number() {
        let days = |text: &str| Date::parse(text.as_bytes()).unwrap().epoch_days();
        assert_eq!(days("1970-01-01"), Some(0));
        assert_eq!(days("0001-01-01"), Some(-719_162));
        assert_eq!(days("1582-10-10"), Some(-141_432));
        for text in ["0000-00-00", "1994-06-00", "2021-02-31"] {
            assert_eq!(days(text), None);
        }
    }

    #[test]
    fn day_numbers_are_chronos_for_all_that_a_row_can_hold() {
        for year in (0..2500).chain([9999, u16::MAX]) {
            for (month, day) in (0..16).flat_map(|month| (0..32).map(move |day| (month, day))) {
                let known = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into());
                let days = known.map(|date| i64::from(date.num_days_from_ce()) - EPOCH_DAY);
                assert_eq!(Date { year, month, day }.epoch_days(), days, "{year}-{month}-{day}");
            }
        }
    }
}

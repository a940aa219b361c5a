//! Dates and times in each format that a row image or a JSON document can hold.

use tailrace_model::{Date, DateTime, MICROS};

use crate::reader::{Parsed, Reader};

fn clock(hours: u64, minutes: u64, seconds: u64, micros: u64) -> i64 {
    (((hours * 60 + minutes) * 60 + seconds) as i64).saturating_mul(MICROS).saturating_add(micros as i64)
}

/// The width of a fraction, and the microseconds in its unit.
fn fraction_format(digits: u8) -> (usize, u64) {
    static UNITS: [u64; 4] = [1_000_000, 10_000, 100, 1];
    let bytes = digits.min(6).div_ceil(2);
    (bytes.into(), UNITS[usize::from(bytes)])
}

#[inline(always)]
fn read_fraction(reader: &mut Reader<'_>, digits: u8) -> Parsed<u64> {
    let (bytes, unit) = fraction_format(digits);
    Ok(reader.be(bytes)? * unit)
}

pub(crate) fn date(reader: &mut Reader<'_>) -> Parsed<Date> {
    let bits = reader.le(3)?;
    Ok(Date { year: (bits >> 9) as u16, month: (bits >> 5 & 15) as u8, day: (bits & 31) as u8 })
}

/// `bits` is the year and month, day, hour, minute and second in 17, 5, 5, 6 and 6 bits.
pub(crate) fn unpack_datetime(bits: u64, micros: u64) -> DateTime {
    let months = bits >> 22 & 0x1_ffff;
    DateTime {
        date: Date { year: (months / 13) as u16, month: (months % 13) as u8, day: (bits >> 17 & 31) as u8 },
        time: clock(bits >> 12 & 31, bits >> 6 & 63, bits & 63, micros),
    }
}

/// `bits` is the hour, minute and second in 10, 6 and 6 bits.
pub(crate) fn unpack_time(bits: u64, micros: u64) -> i64 {
    clock(bits >> 12 & 0x3ff, bits >> 6 & 63, bits & 63, micros)
}

#[inline(always)]
pub(super) fn datetime(reader: &mut Reader<'_>, digits: u8) -> Parsed<DateTime> {
    Ok(unpack_datetime(reader.be(5)?, read_fraction(reader, digits)?))
}

#[inline(always)]
pub(super) fn timestamp(reader: &mut Reader<'_>, digits: u8) -> Parsed<i64> {
    Ok(clock(0, 0, reader.be(4)?, read_fraction(reader, digits)?))
}

/// The clock and its fraction are one number, offset so that its bytes sort.
pub(super) fn time(reader: &mut Reader<'_>, digits: u8) -> Parsed<i64> {
    let (bytes, unit) = fraction_format(digits);
    let shift = 8 * bytes;
    let signed = reader.be(3 + bytes)? as i64 - (0x80_0000 << shift);
    let size = signed.unsigned_abs();
    Ok(signed.signum() * unpack_time(size >> shift, (size & ((1 << shift) - 1)) * unit))
}

/// With a fraction, the old formats are MariaDB 5.3's: big-endian counts of the last digit's unit.
fn old_unit(digits: u8) -> u64 {
    10_u64.pow(6 - u32::from(digits.min(6)))
}

pub(super) fn old_timestamp(reader: &mut Reader<'_>, digits: u8) -> Parsed<i64> {
    if digits == 0 {
        return Ok(clock(0, 0, reader.le(4)?, 0));
    }
    Ok(clock(0, 0, reader.be(4)?, reader.be(fraction_format(digits).0)? * old_unit(digits)))
}

pub(super) fn old_time(reader: &mut Reader<'_>, digits: u8) -> Parsed<i64> {
    const ZERO: i64 = 839 * 3600 * MICROS;
    if digits == 0 {
        let signed = (reader.le(3)? << 40) as i64 >> 40;
        let size = signed.unsigned_abs();
        return Ok(signed.signum() * clock(size / 10_000, size / 100 % 100, size % 100, 0));
    }
    let bytes = [4, 4, 5, 5, 5, 6][usize::from(digits.min(6)) - 1];
    Ok((reader.be(bytes)? * old_unit(digits)) as i64 - ZERO)
}

pub(super) fn old_datetime(reader: &mut Reader<'_>, digits: u8) -> Parsed<DateTime> {
    let (mut number, radixes) = if digits == 0 {
        (reader.le(8)?, [1, 100, 100, 100, 100, 100])
    } else {
        let bytes = [6, 6, 7, 7, 7, 8][usize::from(digits.min(6)) - 1];
        (reader.be(bytes)?.wrapping_mul(old_unit(digits)), [1_000_000, 60, 60, 24, 32, 13])
    };
    let [micros, second, minute, hour, day, month] = radixes.map(|radix| {
        let part = number % radix;
        number /= radix;
        part
    });
    let date = Date { year: number as u16, month: month as u8, day: day as u8 };
    Ok(DateTime { date, time: clock(hour, minute, second, micros) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negative_times_borrow_from_the_clock() {
        assert_eq!(time(&mut Reader(&[0x7f, 0xff, 0xfe, 0xce]), 1), Ok(-1_500_000));
        assert_eq!(time(&mut Reader(&[0x7f, 0xff, 0xff, 0xff, 0xff, 0xfe]), 6), Ok(-2));
    }

    #[test]
    fn old_formats_are_decimal_digits() {
        let bytes = 20_240_301_080_910_u64.to_le_bytes();
        assert_eq!(old_datetime(&mut Reader(&bytes), 0).ok(), DateTime::parse(b"2024-03-01 08:09:10"));
        assert_eq!(old_time(&mut Reader(&(-8_385_959_i32).to_le_bytes()), 0), Ok(-3_020_399 * MICROS));
    }
}

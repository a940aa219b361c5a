//! MySQL's packed DECIMAL: groups of nine digits in four big-endian bytes, with shorter groups at both ends.

use tailrace_model::RowBuf;
use tailrace_model::number::DecimalText;

use crate::reader::{Malformed, Parsed, Reader};

const BAD: Malformed = Malformed("it has an impossible DECIMAL");
/// That of a decimal inside JSON.
const MOST_DIGITS: u8 = 81;

/// For each number of digits in a group, its bytes and the first number that it can't hold.
const GROUPS: [(usize, u32); 10] = [
    (0, 1),
    (1, 10),
    (1, 100),
    (2, 1000),
    (2, 10_000),
    (3, 100_000),
    (3, 1_000_000),
    (4, 10_000_000),
    (4, 100_000_000),
    (4, 1_000_000_000),
];

#[derive(Clone, Copy)]
struct Groups<'a> {
    reader: Reader<'a>,
    /// The bits that are stored the other way in the next group, from its first on. A negative number has them all so,
    /// and any number its first.
    flipped: u64,
    later_flipped: u64,
}

impl Groups<'_> {
    #[inline(always)]
    fn next(&mut self, digits: usize) -> Parsed<u32> {
        let (bytes, limit) = GROUPS[digits];
        let number = (u64::from_be_bytes(self.reader.peek()) ^ self.flipped) >> (64 - 8 * bytes);
        self.reader.take(bytes)?;
        self.flipped = self.later_flipped;
        if number < limit.into() { Ok(number as u32) } else { Err(BAD) }
    }

    #[cold]
    fn are_zeros(mut self, digits: usize) -> bool {
        (0..digits).step_by(9).all(|at| self.next((digits - at).min(9)) == Ok(0))
    }
}

/// Appends its text, with its scale and no leading zeros.
#[inline(always)]
pub(crate) fn print(
    reader: &mut Reader<'_>,
    precision: u8,
    scale: u8,
    mut out: DecimalText<'_, '_>,
) -> Parsed<()> {
    if precision == 0 || precision > MOST_DIGITS || scale > precision {
        return Err(BAD);
    }
    let is_negative = reader.0.first().is_some_and(|byte| byte & 0x80 == 0);
    let flipped = if is_negative { u64::MAX } else { 0 };
    let mut groups = Groups { reader: *reader, flipped: flipped ^ 1 << 63, later_flipped: flipped };
    let mut whole = precision - scale;
    let mut first = 0;
    while first == 0 && whole > 0 {
        let digits = (whole - 1) % 9 + 1;
        first = groups.next(digits.into())?;
        whole -= digits;
    }
    let scale = usize::from(scale);
    out.begin(is_negative && !(first == 0 && groups.are_zeros(scale)), first);
    for _ in 0..whole / 9 {
        out.add(false, groups.next(9)?, 9);
    }
    let mut fraction = scale;
    while fraction > 0 {
        let digits = fraction.min(9);
        out.add(fraction == scale, groups.next(digits)?, digits);
        fraction -= digits;
    }
    *reader = groups.reader;
    Ok(())
}

/// The same, as a row's next value.
#[inline(never)]
pub(super) fn push(reader: &mut Reader<'_>, precision: u8, scale: u8, row: &mut RowBuf) -> Parsed<()> {
    row.push_decimal(
        #[inline(always)]
        |text| print(reader, precision, scale, text),
    )
}

#[cfg(test)]
mod tests {
    use tailrace_model::tail::Tail;

    use super::*;

    #[test]
    fn reads_both_signs_and_short_groups() {
        for (bytes, precision, scale, expected) in [
            ("810dfb38d204d2", 14, 4, "1234567890.1234"),
            ("7ef204c72dfb2d", 14, 4, "-1234567890.1234"),
            ("800000", 5, 2, "0.00"),
            ("7ffb", 3, 3, "-0.004"),
            ("7ffffffffe", 10, 10, "-0.0000000001"),
            ("7fffffffff", 10, 10, "0.0000000000"),
            ("87", 1, 0, "7"),
            ("7fffff", 5, 2, "0.00"),
            ("8000000000000000000100000002", 30, 0, "1000000002"),
            ("875bcd150000000100", 19, 19, "0.1234567890000000010"),
        ] {
            let bytes = hex::decode(bytes).unwrap();
            let mut text = Vec::new();
            print(&mut Reader(&bytes), precision, scale, DecimalText::on(&mut Tail::of(&mut text, 0)))
                .unwrap();
            assert_eq!(String::from_utf8(text).unwrap(), expected);
        }
        assert_eq!(
            print(&mut Reader(&[0x8a]), 1, 0, DecimalText::on(&mut Tail::of(&mut Vec::new(), 0))),
            Err(BAD)
        );
    }
}

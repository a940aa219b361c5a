//! MySQL's packed DECIMAL: groups of nine digits in four big-endian bytes, with shorter groups at both ends.

use tailrace_model::RowBuf;
use tailrace_model::number::DecimalText;

use crate::reader::{Malformed, Parsed, Reader};

const BAD: Malformed = Malformed("it has an impossible DECIMAL");
/// That of a decimal inside JSON.
const MOST_DIGITS: u8 = 81;

/// Up to nine digits.
#[derive(Clone, Copy, Debug)]
struct Group {
    digits: u8,
    bytes: u8,
    /// The first number that it can't hold.
    limit: u32,
}

impl Group {
    const FULL: Self = Self::of(9);

    const fn of(digits: u8) -> Self {
        const BYTES: [u8; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
        const LIMITS: [u32; 10] =
            [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];
        Self { digits, bytes: BYTES[digits as usize], limit: LIMITS[digits as usize] }
    }
}

/// The groups of a precision and a scale.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// It has no digits only if none come before the point.
    first: Group,
    /// The full groups after it, before the point and behind it.
    whole: u8,
    fraction: u8,
    last: Group,
}

impl Shape {
    #[inline]
    pub fn of(precision: u8, scale: u8) -> Parsed<Self> {
        if precision == 0 || precision > MOST_DIGITS || scale > precision {
            return Err(BAD);
        }
        let whole = (precision - scale).saturating_sub(1) / 9;
        Ok(Self {
            first: Group::of(precision - scale - 9 * whole),
            whole,
            fraction: scale / 9,
            last: Group::of(scale % 9),
        })
    }
}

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
    fn next(&mut self, Group { bytes, limit, .. }: Group) -> Parsed<u32> {
        let number = (u64::from_be_bytes(self.reader.peek()) ^ self.flipped) >> (64 - 8 * bytes);
        self.reader.take(bytes.into())?;
        self.flipped = self.later_flipped;
        if number < limit.into() { Ok(number as u32) } else { Err(BAD) }
    }

    #[cold]
    fn are_zeros(mut self, shape: Shape) -> bool {
        (0..shape.fraction).all(|_| self.next(Group::FULL) == Ok(0))
            && (shape.last.digits == 0 || self.next(shape.last) == Ok(0))
    }
}

/// Appends its text, with its scale and no leading zeros.
#[inline(always)]
pub(crate) fn print(reader: &mut Reader<'_>, shape: &Shape, mut out: DecimalText<'_, '_>) -> Parsed<()> {
    let is_negative = reader.0.first().is_some_and(|byte| byte & 0x80 == 0);
    let flipped = if is_negative { u64::MAX } else { 0 };
    let mut groups = Groups { reader: *reader, flipped: flipped ^ 1 << 63, later_flipped: flipped };
    let mut whole = shape.whole;
    let mut first = if shape.first.digits == 0 { 0 } else { groups.next(shape.first)? };
    while first == 0 && whole > 0 {
        first = groups.next(Group::FULL)?;
        whole -= 1;
    }
    out.begin(is_negative && !(first == 0 && groups.are_zeros(*shape)), first);
    for _ in 0..whole {
        out.add(false, groups.next(Group::FULL)?, 9);
    }
    for at in 0..shape.fraction {
        out.add(at == 0, groups.next(Group::FULL)?, 9);
    }
    if shape.last.digits > 0 {
        out.add(shape.fraction == 0, groups.next(shape.last)?, shape.last.digits.into());
    }
    *reader = groups.reader;
    Ok(())
}

/// The same, as a row's next value.
#[inline(never)]
pub(super) fn push(reader: &mut Reader<'_>, precision: u8, scale: u8, row: &mut RowBuf) -> Parsed<()> {
    let shape = Shape::of(precision, scale)?;
    row.push_decimal(
        #[inline(always)]
        |text| print(reader, &shape, text),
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
            print(
                &mut Reader(&bytes),
                &Shape::of(precision, scale).unwrap(),
                DecimalText::on(&mut Tail::of(&mut text, 0)),
            )
            .unwrap();
            assert_eq!(String::from_utf8(text).unwrap(), expected);
        }
        assert_eq!(
            print(
                &mut Reader(&[0x8a]),
                &Shape::of(1, 0).unwrap(),
                DecimalText::on(&mut Tail::of(&mut Vec::new(), 0))
            ),
            Err(BAD)
        );
    }
}

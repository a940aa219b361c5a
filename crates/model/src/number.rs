//! Numbers as text.

use std::cmp::Ordering;

use crate::tail::Tail;

const BILLION: u64 = 1_000_000_000;
/// The most room that [`put_unsigned`] and [`put_padded`] need.
pub(crate) const NUMBER_ROOM: usize = 24;

/// For each number below 1,000, its three digits, and then how many of them are leading zeros.
static TRIPLES: [[u8; 4]; 1000] = {
    let mut triples = [[0; 4]; 1000];
    let mut at = 0;
    while at < 1000 {
        let zeros = (at < 100) as u8 + (at < 10) as u8;
        triples[at] = [b'0' + (at / 100) as u8, b'0' + (at / 10 % 10) as u8, b'0' + (at % 10) as u8, zeros];
        at += 1;
    }
    triples
};

/// Puts the three digits of a number below 1,000, without so many of the first.
#[inline(always)]
fn put_triple(tail: &mut Tail<'_>, number: u32, skipped: usize) {
    let digits = u32::from_le_bytes(TRIPLES[number as usize]) >> (8 * skipped);
    tail.put_start(&digits.to_le_bytes(), 3 - skipped);
}

/// Puts a number below a billion in one, two or three triples, without the digits that `skipped` counts in the first.
#[inline(always)]
fn put_triples(tail: &mut Tail<'_>, number: u32, count: usize, skipped: impl Fn(u32) -> usize) {
    if count == 1 {
        return put_triple(tail, number, skipped(number));
    }
    let high = number / 1000;
    if count == 2 {
        put_triple(tail, high, skipped(high));
    } else {
        put_triple(tail, high / 1000, skipped(high / 1000));
        put_triple(tail, high % 1000, 0);
    }
    put_triple(tail, number % 1000, 0);
}

/// The `itoa` crate writes to a buffer of its own, and copying from there costs as much as making the digits.
#[inline(always)]
fn put_unsigned(tail: &mut Tail<'_>, number: u64) {
    let first = if number < BILLION {
        number
    } else if number < BILLION * BILLION {
        number / BILLION
    } else {
        number / BILLION / BILLION
    };
    let count = if first < 1000 {
        1
    } else if first < 1_000_000 {
        2
    } else {
        3
    };
    put_triples(tail, first as u32, count, |triple| usize::from(TRIPLES[triple as usize][3] % 4));
    if number >= BILLION * BILLION {
        put_padded(tail, number / BILLION % BILLION, 9);
    }
    if number >= BILLION {
        put_padded(tail, number % BILLION, 9);
    }
}

/// Puts a number in one to nine places, which must be enough for it, with zeros before it.
#[inline(always)]
pub(crate) fn put_padded(tail: &mut Tail<'_>, number: u64, width: usize) {
    let count = if width <= 3 {
        1
    } else if width <= 6 {
        2
    } else {
        3
    };
    put_triples(tail, number as u32, count, |_| 3 * count - width);
}

/// Takes the parts of a decimal. It can only write ASCII, so a row's text takes them with no check and no copy.
pub struct DecimalText<'t, 'a>(&'t mut Tail<'a>);

impl<'t, 'a> DecimalText<'t, 'a> {
    #[inline(always)]
    pub fn on(tail: &'t mut Tail<'a>) -> Self {
        Self(tail)
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    pub(crate) fn append_to<T>(text: &mut String, print: impl FnOnce(DecimalText<'_, '_>) -> T) -> T {
        // SAFETY: the methods below only append, and only ASCII.
        print(DecimalText(&mut Tail::of(unsafe { text.as_mut_vec() }, 0)))
    }

    /// The sign and the first digits.
    #[inline(always)]
    pub fn begin(&mut self, is_negative: bool, number: u32) {
        put_integer(self.0, is_negative, number.into());
    }

    /// One to nine more digits, which with `has_point` begin the fraction.
    #[inline(always)]
    pub fn add(&mut self, has_point: bool, number: u32, width: usize) {
        self.0.reserve(1 + NUMBER_ROOM);
        self.0.put_start(b".", has_point.into());
        put_padded(self.0, number.into(), width);
    }
}

/// For any integer of up to 64 bits.
#[inline(always)]
pub fn write_integer(out: &mut Vec<u8>, number: impl Into<i128>) {
    #[inline]
    fn write(out: &mut Vec<u8>, is_negative: bool, size: u64) {
        put_integer(&mut Tail::of(out, 0), is_negative, size);
    }
    let number = number.into();
    write(out, number < 0, number.unsigned_abs() as u64);
}

/// A number as [`put_integer`] takes it.
#[inline(always)]
pub fn signed(number: i64) -> (bool, u64) {
    (number < 0, number.unsigned_abs())
}

/// It reserves its own room.
#[inline(always)]
pub fn put_integer(tail: &mut Tail<'_>, is_negative: bool, size: u64) {
    tail.reserve(1 + NUMBER_ROOM);
    if is_negative {
        tail.put(b"-");
    }
    put_unsigned(tail, size);
}

/// The shortest decimal digits that read back as a float: its value is `0.DIGITS * 10^point`.
pub struct Digits {
    pub negative: bool,
    pub point: i32,
    buffer: [u8; 24],
    length: usize,
}

impl Digits {
    /// `value` must be finite. Zero is the digit `0` with `point` 1.
    pub fn of<F: ryu::Float>(value: F) -> Self {
        let mut text = ryu::Buffer::new();
        let text = text.format_finite(value);
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let (negative, mantissa) = mantissa.strip_prefix('-').map_or((false, mantissa), |rest| (true, rest));
        let whole = mantissa.find('.').unwrap_or(mantissa.len()) as i32;
        let mut digits =
            Self { negative, point: whole + exponent.parse().unwrap_or(0), buffer: [b'0'; 24], length: 0 };
        for digit in mantissa.bytes().filter(u8::is_ascii_digit) {
            if digits.length == 0 && digit == b'0' {
                digits.point -= 1;
            } else {
                digits.buffer[digits.length] = digit;
                digits.length += 1;
            }
        }
        while digits.length > 1 && digits.buffer[digits.length - 1] == b'0' {
            digits.length -= 1;
        }
        if digits.length == 0 {
            digits.length = 1;
            digits.point = 1;
        }
        digits
    }

    pub fn digits(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// Writes the value without an exponent, and with at least one digit after the point.
    pub fn write_fixed(&self, out: &mut Vec<u8>) {
        if self.negative {
            out.push(b'-');
        }
        let whole = usize::try_from(self.point).unwrap_or(0);
        let (before, after) = self.digits().split_at(whole.min(self.length));
        out.extend_from_slice(if whole == 0 { b"0" } else { before });
        out.resize(out.len() + whole - before.len(), b'0');
        out.push(b'.');
        out.resize(out.len() + usize::try_from(-self.point).unwrap_or(0), b'0');
        out.extend_from_slice(if after.is_empty() { b"0" } else { after });
    }
}

/// Orders two decimals of one scale, written with no leading zeros.
pub fn compare_decimals(a: &str, b: &str) -> Ordering {
    match (a.strip_prefix('-'), b.strip_prefix('-')) {
        (None, None) => (a.len(), a).cmp(&(b.len(), b)),
        (Some(a), Some(b)) => (b.len(), b).cmp(&(a.len(), a)),
        (Some(_), None) => Ordering::Less,
        (None, Some(_)) => Ordering::Greater,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_of_every_length_are_written_as_the_standard_library_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let edges = (0..20).flat_map(|power| [10_u64.pow(power) - 1, 10_u64.pow(power)]);
        let drawn = (0..20_000).map(|at| rng.u64(..) >> (at % 64));
        for number in
            edges.chain(drawn).chain((0..1000).map(|triple| triple * 1_001_001)).chain([1 << 63, u64::MAX])
        {
            let (mut out, width) = (Vec::new(), number as usize % 9 + 1);
            write_integer(&mut out, number);
            write_integer(&mut out, number as i64);
            let last = number % 10_u64.pow(width as u32);
            put_padded(&mut Tail::of(&mut out, NUMBER_ROOM), last, width);
            assert_eq!(String::from_utf8(out).unwrap(), format!("{number}{}{last:0width$}", number as i64));
        }
    }

    #[test]
    fn fixed_text_reads_back() {
        for (value, text) in
            [(0.0, "0.0"), (-0.00125, "-0.00125"), (1200.0, "1200.0"), (12.5, "12.5"), (0.5, "0.5")]
        {
            let mut out = Vec::new();
            Digits::of::<f64>(value).write_fixed(&mut out);
            assert_eq!(String::from_utf8(out).unwrap(), text);
        }
    }

    #[test]
    fn decimals_order_by_value() {
        let sorted = ["-10.00", "-9.99", "-0.01", "0.00", "0.10", "9.99", "10.00"];
        for (i, a) in sorted.iter().enumerate() {
            for (j, b) in sorted.iter().enumerate() {
                assert_eq!(compare_decimals(a, b), i.cmp(&j));
            }
        }
    }
}

//! Numbers as text.

use std::cmp::Ordering;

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

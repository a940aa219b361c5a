//! Numbers in the forms that Java gives them.

use num_bigint::BigInt;
use tailrace_model::number::{Digits, write_integer};

pub(crate) fn rounded(number: f32, places: usize) -> f64 {
    format!("{:.places$}", f64::from(number)).parse().unwrap_or(number.into())
}

/// Lends out a decimal's digits as one integer: big-endian, two's complement, in the fewest bytes.
pub(crate) fn unscaled(text: &str, take: impl FnOnce(&[u8])) {
    let digits = text.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0');
    let sign = if text.starts_with('-') { -1 } else { 1 };
    if text.len() <= 38 {
        let number = sign * digits.fold(0_i128, |sum, digit| sum * 10 + i128::from(digit));
        let spare_bytes = ((number ^ number >> 127).leading_zeros() as usize - 1) / 8;
        take(&number.to_be_bytes()[spare_bytes..]);
    } else {
        let number = digits.fold(BigInt::ZERO, |sum, digit| sum * 10_u8 + digit) * sign;
        take(&number.to_signed_bytes_be());
    }
}

pub(crate) fn write_float(out: &mut Vec<u8>, number: f32) {
    if number.is_finite() { write_digits(out, &Digits::of(number)) } else { write_double(out, number.into()) }
}

/// No column holds a number that is not finite, but a vector or a point can. Kafka Connect quotes those.
pub(crate) fn write_double(out: &mut Vec<u8>, number: f64) {
    match number {
        f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
        f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
        _ if number.is_nan() => out.extend_from_slice(b"\"NaN\""),
        _ => write_digits(out, &Digits::of(number)),
    }
}

/// As Java prints a float, so that a key with one hashes to the same partition.
fn write_digits(out: &mut Vec<u8>, number: &Digits) {
    if (-2..=7).contains(&number.point) {
        return number.write_fixed(out);
    }
    let (first, rest) = number.digits().split_at(1);
    let parts: [&[u8]; 5] = [
        if number.negative { b"-" } else { b"" },
        first,
        b".",
        if rest.is_empty() { b"0" } else { rest },
        b"E",
    ];
    for part in parts.iter() {
        out.extend_from_slice(part);
    }
    write_integer(out, number.point - 1);
}

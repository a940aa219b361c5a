//! MySQL's packed DECIMAL: groups of nine digits in four big-endian bytes, with shorter groups at both ends.

use crate::reader::{Malformed, Parsed, Reader, utf8};

const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// `00` to `99`.
const PAIRS: [[u8; 2]; 100] = {
    let mut pairs = [[0; 2]; 100];
    let mut at = 0;
    while at < 100 {
        pairs[at as usize] = [b'0' + at / 10, b'0' + at % 10];
        at += 1;
    }
    pairs
};

/// Room for a sign, the 81 digits of a decimal inside JSON, a point and a leading zero.
pub(crate) type DecimalText = [u8; 84];

pub(crate) fn read<'t>(
    reader: &mut Reader<'_>,
    precision: u8,
    scale: u8,
    text: &'t mut DecimalText,
) -> Parsed<&'t str> {
    const BAD: Malformed = Malformed("it has an impossible DECIMAL");
    if precision == 0 || precision > 81 || scale > precision {
        return Err(BAD);
    }
    let whole = usize::from(precision - scale);
    let scale = usize::from(scale);
    let negative = reader.0.first().is_some_and(|byte| byte & 0x80 == 0);
    let mut sign_bit = 0x80_u32;
    // The first two places are kept for a sign and a zero.
    text[1] = b'0';
    let mut end = 2;
    let mut group = |digits: usize, end: &mut usize, text: &mut DecimalText| -> Parsed<()> {
        let bytes = GROUP_BYTES[digits];
        if bytes == 0 {
            return Ok(());
        }
        let flipped = if negative { u32::MAX >> (32 - 8 * bytes) } else { 0 };
        let mut number =
            reader.be(bytes)? as u32 ^ flipped ^ std::mem::take(&mut sign_bit) << (8 * bytes - 8);
        let (odd, pairs) = text[*end..*end + digits].as_rchunks_mut();
        for pair in pairs.iter_mut().rev() {
            *pair = PAIRS[(number % 100) as usize];
            number /= 100;
        }
        if let [place] = odd {
            *place = b'0' + (number % 10) as u8;
            number /= 10;
        }
        *end += digits;
        if number == 0 { Ok(()) } else { Err(BAD) }
    };
    group(whole % 9, &mut end, text)?;
    for _ in 0..whole / 9 {
        group(9, &mut end, text)?;
    }
    let mut start = (1..end).find(|&at| text[at] != b'0').unwrap_or(end - 1);
    if scale > 0 {
        text[end] = b'.';
        end += 1;
        for _ in 0..scale / 9 {
            group(9, &mut end, text)?;
        }
        group(scale % 9, &mut end, text)?;
    }
    if negative && text[start..end].iter().any(|&digit| digit > b'0') {
        start -= 1;
        text[start] = b'-';
    }
    utf8(&text[start..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_signs_and_short_groups() {
        for (bytes, precision, scale, expected) in [
            ("810dfb38d204d2", 14, 4, "1234567890.1234"),
            ("7ef204c72dfb2d", 14, 4, "-1234567890.1234"),
            ("800000", 5, 2, "0.00"),
            ("7ffb", 3, 3, "-0.004"),
            ("87", 1, 0, "7"),
        ] {
            let bytes = hex::decode(bytes).unwrap();
            assert_eq!(read(&mut Reader(&bytes), precision, scale, &mut [0; 84]), Ok(expected));
        }
    }
}

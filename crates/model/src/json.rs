//! JSON strings, escaped as MySQL and Kafka Connect both escape them.

use smallvec::SmallVec;
use wide::u8x16;

use crate::tail::Tail;

const BLOCK: usize = 16;

/// Zero for a control character, a quote or a backslash: flipping that bit moves the quote next to the first.
#[inline(always)]
fn distance_to_escapes(block: u8x16) -> u8x16 {
    (block ^ u8x16::splat(2)).saturating_sub(u8x16::splat(0x20)).min(block ^ u8x16::splat(b'\\'))
}

/// A bit for each zero.
#[inline(always)]
fn zeros(block: u8x16) -> u32 {
    block.simd_eq(u8x16::ZERO).to_bitmask()
}

/// Appends UTF-8 text in quotes.
#[inline]
pub fn write_json_string(out: &mut Vec<u8>, text: &[u8]) {
    put_json_string(&mut Tail::of(out, 0), text);
}

/// The same, and it reserves its own room. Returns whether the text is ASCII.
#[inline(always)]
pub fn put_json_string(tail: &mut Tail<'_>, text: &[u8]) -> bool {
    tail.reserve(text.len() + 2);
    tail.put(b"\"");
    let seen = put_and_check(tail, text);
    if seen.needs_escapes {
        tail.with_vector(|out| {
            escape_end(out, text);
            out.push(b'"');
        });
    } else {
        tail.put(b"\"");
    }
    seen.is_ascii
}

/// The same for a string in a document that is itself in a string. It is the first `length` bytes of `data`.
#[inline(always)]
pub fn put_inner_json_string(tail: &mut Tail<'_>, data: &[u8], length: usize) {
    const QUOTE: &[u8; 2] = br#"\""#;
    // Most are short, and with what follows them they fill one block.
    if let Some(block) = data.first_chunk()
        && (zeros(distance_to_escapes(u8x16::from_array(*block))) | 1 << BLOCK).trailing_zeros() as usize
            >= length
    {
        tail.reserve(BLOCK + 2 * QUOTE.len());
        tail.put(QUOTE);
        tail.put_start(block, length);
        return tail.put(QUOTE);
    }
    let text = &data[..length];
    tail.reserve(text.len() + 2 * QUOTE.len());
    tail.put(QUOTE);
    if !put_and_check(tail, text).needs_escapes {
        return tail.put(QUOTE);
    }
    tail.with_vector(|out| {
        out.truncate(out.len() - text.len() - QUOTE.len());
        escaped(out, |out| write_json_string(out, text));
    });
}

/// Escapes what `write` appends.
#[inline(never)]
pub fn escaped<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    let outcome = write(out);
    let text = SmallVec::<[u8; 256]>::from_slice(&out[start..]);
    escape_end(out, &text);
    outcome
}

struct Seen {
    needs_escapes: bool,
    is_ascii: bool,
}

/// Puts the text as it is.
#[inline(always)]
fn put_and_check(tail: &mut Tail<'_>, text: &[u8]) -> Seen {
    let fold = |(least, bits): (u8x16, u8x16), block| (least.min(distance_to_escapes(block)), bits | block);
    let (least, bits) = tail.put_folding(text, (u8x16::MAX, u8x16::ZERO), fold);
    Seen { needs_escapes: zeros(least) != 0, is_ascii: bits.to_bitmask() == 0 }
}

/// Replaces the text, which `out` ends in.
#[inline(never)]
fn escape_end(out: &mut Vec<u8>, mut text: &[u8]) {
    out.truncate(out.len() - text.len());
    let mut tail = Tail::of(out, 0);
    while let Some(ahead) = text.first_chunk() {
        put_block(&mut tail, ahead);
        text = &text[BLOCK..];
    }
    let mut padded = [b' '; 3 * BLOCK];
    padded[..text.len()].copy_from_slice(text);
    let blocks = text.len().div_ceil(BLOCK);
    for at in 0..blocks {
        put_block(&mut tail, &padded[at * BLOCK..].as_chunks().0[0]);
    }
    drop(tail);
    out.truncate(out.len() + text.len() - blocks * BLOCK);
}

/// Puts the first of two blocks. A JSON column has quotes every few bytes, and a block is copied from each to the next.
#[inline(always)]
fn put_block(tail: &mut Tail<'_>, ahead: &[u8; 2 * BLOCK]) {
    let block_at = |at: usize| -> &[u8; BLOCK] { &ahead[at % BLOCK..].as_chunks().0[0] };
    let block = u8x16::from_array(*block_at(0));
    if zeros(block.saturating_sub(u8x16::splat(0x1f))) != 0 {
        return tail.with_vector(|out| block_at(0).iter().for_each(|&byte| write_byte(out, byte)));
    }
    let mut escapes = zeros(distance_to_escapes(block));
    tail.reserve(3 * BLOCK);
    let mut from = 0;
    while escapes != 0 {
        let at = escapes.trailing_zeros() as usize;
        tail.put_start(block_at(from), at - from);
        tail.put(b"\\");
        from = at;
        escapes &= escapes - 1;
    }
    tail.put_start(block_at(from), BLOCK - from);
}

fn write_byte(out: &mut Vec<u8>, byte: u8) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        0x08 => out.extend_from_slice(b"\\b"),
        0x0c => out.extend_from_slice(b"\\f"),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        b'\t' => out.extend_from_slice(b"\\t"),
        ..0x20 => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
        _ => out.push(byte),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_control_characters_quotes_and_backslashes_are_escaped() {
        let escaped = (0..=u8::MAX).filter(|&byte| zeros(distance_to_escapes(u8x16::splat(byte))) != 0);
        assert!(escaped.eq((0..0x20).chain(*b"\"\\")));
    }

    #[test]
    fn agrees_with_serde_json() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let (length, rarity) = (rng.usize(..100), rng.choice([0, 4, 30, 255]).unwrap());
            let draw = |_| {
                if rng.u8(..) < rarity {
                    let odd = [rng.char('\0'..'#'), '"', '\\'];
                    rng.choice(odd).unwrap()
                } else {
                    rng.choice(['a', '汉', 'b', 'c']).unwrap()
                }
            };
            let text: String = (0..length).map(draw).collect();
            let mut out = Vec::new();
            write_json_string(&mut out, text.as_bytes());
            assert_eq!(out, serde_json::to_vec(&text).unwrap());
        }
    }
}

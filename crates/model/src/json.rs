//! JSON strings, escaped as MySQL and Kafka Connect both escape them.

/// Bytes looked at in one step. The compiler turns the test of a whole block into vector instructions.
const BLOCK: usize = 16;

/// A control character, a quote or a backslash, in one comparison: flipping that bit moves the quote next to the first.
#[inline(always)]
fn needs_escape(byte: u8) -> bool {
    (byte ^ 2).saturating_sub(0x20).min(byte ^ b'\\') == 0
}

#[inline(always)]
fn any(block: &[u8; BLOCK], test: impl Fn(u8) -> bool) -> bool {
    block.iter().fold(0, |any, &byte| any | u8::from(test(byte))) != 0
}

/// Appends UTF-8 text in quotes.
#[inline]
pub fn write_json_string(out: &mut Vec<u8>, text: &[u8]) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    let (blocks, rest) = text.as_chunks::<BLOCK>();
    // One copy of a long text costs less than one for each block.
    if blocks.len() > 2 && !blocks.iter().chain(text.last_chunk()).any(|block| any(block, needs_escape)) {
        out.extend_from_slice(text);
        return out.push(b'"');
    }
    for block in blocks {
        if any(block, needs_escape) { write_block(out, block) } else { out.extend_from_slice(block) }
    }
    match text.last_chunk() {
        // The last block's worth of bytes covers the rest, and overlaps what was written as it is.
        Some(last) if !any(last, needs_escape) => {
            out.truncate(out.len() - (BLOCK - rest.len()));
            out.extend_from_slice(last);
        }
        None if !rest.iter().fold(false, |any, &byte| any | needs_escape(byte)) => {
            out.extend_from_slice(rest)
        }
        _ => rest.iter().for_each(|&byte| write_byte(out, byte)),
    }
    out.push(b'"');
}

/// A JSON column has quotes every few bytes, so they are escaped with no branch.
fn write_block(out: &mut Vec<u8>, block: &[u8; BLOCK]) {
    if any(block, |byte| byte < 0x20) {
        return block.iter().for_each(|&byte| write_byte(out, byte));
    }
    let start = out.len();
    out.extend_from_slice(&[b'\\'; 2 * BLOCK]);
    let room = &mut out[start..start + 2 * BLOCK];
    let mut end = 0;
    for &byte in block {
        end += usize::from((byte == b'"') | (byte == b'\\'));
        room[end % (2 * BLOCK)] = byte;
        end += 1;
    }
    out.truncate(start + end);
}

#[inline(always)]
fn write_byte(out: &mut Vec<u8>, byte: u8) {
    if needs_escape(byte) { write_escape(out, byte) } else { out.push(byte) }
}

fn write_escape(out: &mut Vec<u8>, byte: u8) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        0x08 => out.extend_from_slice(b"\\b"),
        0x0c => out.extend_from_slice(b"\\f"),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        b'\t' => out.extend_from_slice(b"\\t"),
        _ => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_control_characters_quotes_and_backslashes_are_escaped() {
        let escaped = (0..=u8::MAX).filter(|&byte| super::needs_escape(byte));
        assert!(escaped.eq((0..0x20).chain(*b"\"\\")));
    }

    #[test]
    fn agrees_with_serde_json() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let (length, rarity) = (rng.usize(..70), rng.choice([0, 4, 30, 255]).unwrap());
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
            super::write_json_string(&mut out, text.as_bytes());
            assert_eq!(out, serde_json::to_vec(&text).unwrap());
        }
    }
}

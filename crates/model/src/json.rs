//! JSON strings, escaped as MySQL and Kafka Connect both escape them.

/// Bytes looked at in one step. The compiler turns the test of a whole block into vector instructions.
const BLOCK: usize = 16;

#[inline]
fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

/// The length of the longest prefix that needs no escape.
#[inline]
fn clean_prefix(text: &[u8]) -> usize {
    let (blocks, _) = text.as_chunks::<BLOCK>();
    let is_clean =
        |block: &&[u8; BLOCK]| block.iter().fold(0, |any, &byte| any | u8::from(needs_escape(byte))) == 0;
    let clean = blocks.iter().take_while(is_clean).count() * BLOCK;
    // What is left over lies within the last block's worth of bytes.
    if text.len() - clean < BLOCK && text.last_chunk().is_some_and(|last| is_clean(&last)) {
        return text.len();
    }
    clean + text[clean..].iter().take_while(|&&byte| !needs_escape(byte)).count()
}

/// Appends UTF-8 text in quotes.
#[inline]
pub fn write_json_string(out: &mut Vec<u8>, mut text: &[u8]) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    loop {
        let (clean, rest) = text.split_at(clean_prefix(text));
        out.extend_from_slice(clean);
        let Some((&byte, rest)) = rest.split_first() else { break };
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
        text = rest;
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    #[test]
    fn agrees_with_serde_json() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let draw = |_| {
                if rng.u8(..) < 12 {
                    rng.char('\0'..'#')
                } else {
                    rng.choice(['a', '\\', '汉', 'b', 'c']).unwrap()
                }
            };
            let text: String = (0..70).map(draw).collect();
            let mut out = Vec::new();
            super::write_json_string(&mut out, text.as_bytes());
            assert_eq!(out, serde_json::to_vec(&text).unwrap());
        }
    }
}

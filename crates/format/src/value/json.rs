//! Pieces of JSON.

use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::prelude::BASE64_STANDARD;
use tailrace_model::write_json_string;

/// The form can't carry the value, such as a date that is not on the calendar. Nothing was written.
pub(crate) struct Unfit;

pub(super) fn latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// In pieces, so that a large value is not held once more.
pub(super) fn write_latin1(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    for piece in bytes.chunks(64 << 10) {
        let start = out.len();
        write_json_string(out, latin1(piece).as_bytes());
        out.remove(start);
        out.pop();
    }
    out.push(b'"');
}

#[inline]
pub(super) fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

pub(crate) fn write_array<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(b'[');
    for (at, item) in items.into_iter().enumerate() {
        if at > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(b']');
}

/// A SET's labels have no commas.
pub(super) fn write_list(out: &mut Vec<u8>, text: &str, mask: u64) {
    if mask == 0 {
        return out.extend_from_slice(b"[]");
    }
    write_array(out, text.split(','), |out, label| write_json_string(out, label.as_bytes()));
}

/// MySQL's text without its spaces. 5.7 leaves line breaks in base64 unescaped.
pub(super) fn write_compact(out: &mut Vec<u8>, document: &str) {
    let mut in_string = false;
    let mut is_escaped = false;
    for byte in document.bytes() {
        match byte {
            b' ' if !in_string => {}
            b'\n' => out.extend_from_slice(b"\\n"),
            _ => out.push(byte),
        }
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
}

pub(super) fn write_verbatim(out: &mut Vec<u8>, json: &str, quoted: bool) {
    match json {
        _ if !quoted || json.starts_with('"') => out.extend_from_slice(json.as_bytes()),
        "true" | "false" => out.extend_from_slice(if json == "true" { b"\"1\"" } else { b"\"0\"" }),
        _ => write_json_string(out, json.as_bytes()),
    }
}

pub(crate) fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    write_encoded(out, bytes, &BASE64_STANDARD);
}

pub(super) fn write_encoded(out: &mut Vec<u8>, bytes: &[u8], alphabet: &GeneralPurpose) {
    quoted(out, |out| {
        let start = out.len();
        out.resize(start + bytes.len().div_ceil(3) * 4, 0);
        let written = alphabet.encode_slice(bytes, &mut out[start..]);
        debug_assert!(written.is_ok(), "the room made above is exact");
    });
}

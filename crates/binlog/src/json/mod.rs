//! MySQL's binary JSON to the text that SELECT gives for it.

mod edit;
mod print;
mod stored;

use print::Printer;
pub use print::Style;
use stored::Stored;

use crate::reader::Parsed;

/// Appends a stored document's text.
pub fn print(document: &[u8], style: Style, out: &mut Vec<u8>) -> Parsed<()> {
    Printer::<false>::new(out, style, document.len()).document(document, out)
}

/// Appends that text as a JSON string.
#[inline]
pub fn print_as_string(document: &[u8], style: Style, out: &mut Vec<u8>) -> Parsed<()> {
    out.push(b'"');
    Printer::<true>::new(out, style, document.len()).document(document, out)?;
    out.push(b'"');
    Ok(())
}

/// Appends the text of a stored document after the edits of a partial update.
pub fn print_edited(document: &[u8], edits: &[u8], style: Style, out: &mut Vec<u8>) -> Parsed<()> {
    let tree = edit::apply(Stored::document(document), edits)?;
    Printer::<false>::new(out, style, document.len() + edits.len()).tree(&tree, 0, out)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `{"a": [1, true], "bc": "x"}`
    const DOCUMENT: &str = "0002002100120001001300020002150 00c1f006162630 2000a00050100040100 0178";

    fn text(edits: &[u8]) -> Parsed<String> {
        let mut out = Vec::new();
        print_edited(&hex::decode(DOCUMENT.replace(' ', "")).unwrap(), edits, Style::default(), &mut out)?;
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn edits_apply_in_order() {
        assert_eq!(text(b"").unwrap(), r#"{"a": [1, true], "bc": "x"}"#);
        let edits = b"\x02\x06$.a[0]\x01\x07$.\"z y\"\x02\x04\x00\x01\x03$.b\x03\x05\x07\x00\x00\x09$.a[last]\x02\x04\x02";
        assert_eq!(text(edits).unwrap(), r#"{"a": [false], "b": 7, "bc": "x", "z y": null}"#);
        assert!(text(b"\x02\x06$.nope").is_err());
    }

    #[test]
    fn an_array_that_holds_itself_is_refused() {
        let looped = [2, 2, 0, 10, 0, 2, 0, 0, 2, 0, 0];
        assert!(print(&looped, Style::default(), &mut Vec::new()).is_err());
    }
}

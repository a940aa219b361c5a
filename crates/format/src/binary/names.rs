//! MySQL's names as Avro's and Protobuf's. The mapping can be undone, so no two names become one.

use std::collections::HashSet;

use super::codec::Codec;

/// The code unit that the text begins with, if that is an escape: `_u` and four hex digits.
fn leading_escape(text: &str) -> Option<u16> {
    let digits = text
        .strip_prefix("_u")?
        .get(..4)
        .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    u16::from_str_radix(digits, 16).ok()
}

/// Escapes what is not legal, and the first `forced` characters whatever they are.
fn escaped(name: &str, forced: usize) -> String {
    let mut text = String::new();
    for (count, (at, c)) in name.char_indices().enumerate() {
        let is_legal = c.is_ascii_alphabetic()
            || c.is_ascii_digit() && at > 0
            || c == '_' && leading_escape(&name[at..]).is_none();
        if is_legal && count >= forced {
            text.push(c);
        } else {
            text.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("_u{unit:04x}")));
        }
    }
    text
}

pub(crate) fn legal(name: &str) -> String {
    if name.is_empty() { "_u0000".to_owned() } else { escaped(name, 0) }
}

pub(super) fn original(mut name: &str) -> String {
    let mut units = Vec::new();
    while let Some(c) = name.chars().next() {
        let (unit, length) = leading_escape(name).map_or((c as u16, c.len_utf8()), |unit| (unit, 6));
        units.push(unit);
        name = &name[length..];
    }
    String::from_utf16_lossy(&units)
}

/// proto3 also refuses two names that differ only in case and underscores.
pub(super) fn of_columns<'a>(names: impl Iterator<Item = &'a str>, codec: Codec) -> Vec<String> {
    let mut taken = HashSet::new();
    let distinct = |name: &str| {
        let is_free =
            |text: &String| codec == Codec::Avro || taken.insert(text.replace('_', "").to_lowercase());
        (0..=name.len()).map(|forced| escaped(name, forced)).find(is_free).unwrap_or_else(|| legal(name))
    };
    names.map(distinct).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_becomes_a_legal_one_of_its_own() {
        let names = ["user_id", "userId", "a-b", "a_u002db", "1st", "订单", "😀", "_", "_u", "_u12"];
        let legal = of_columns(names.into_iter(), Codec::Protobuf);
        assert_eq!(
            legal[..6],
            ["user_id", "_u0075serId", "a_u002db", "a_u005fu002db", "_u0031st", "_u8ba2_u5355"]
        );
        assert_eq!(legal.iter().map(|name| original(name)).collect::<Vec<_>>(), names);
        assert_eq!(of_columns(names.into_iter(), Codec::Avro)[1], "userId");
    }
}

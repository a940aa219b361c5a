//! Gives canal-json's values, which are all strings, their types back.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::row::Row;
use crate::read::{Parsed, bad};

const NUMBERS: [&str; 15] = [
    "tinyint",
    "smallint",
    "mediumint",
    "int",
    "integer",
    "bigint",
    "bool",
    "boolean",
    "year",
    "bit",
    "decimal",
    "numeric",
    "float",
    "double",
    "real",
];
const BYTES: [&str; 14] = [
    "binary",
    "varbinary",
    "tinyblob",
    "blob",
    "mediumblob",
    "longblob",
    "vector",
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
];

/// The labels in `enum('a','it''s')`.
fn labels(ty: &str) -> Vec<String> {
    let mut labels = Vec::<String>::new();
    let mut in_label = false;
    let mut chars = ty.chars().peekable();
    while let Some(c) = chars.next() {
        match if in_label { labels.last_mut() } else { None } {
            Some(label) if c != '\'' || chars.next_if_eq(&'\'').is_some() => label.push(c),
            Some(_) => in_label = false,
            None if c == '\'' => {
                in_label = true;
                labels.push(String::new());
            }
            None => {}
        }
    }
    labels
}

/// Without the zeros of ZEROFILL, which JSON forbids.
fn number(text: &str) -> Option<String> {
    let zeros =
        text.as_bytes().windows(2).take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit()).count();
    let digits = &text[zeros..];
    let is_number = digits.starts_with(|c: char| c == '-' || c.is_ascii_digit());
    (is_number && serde_json::from_str::<serde::de::IgnoredAny>(digits).is_ok())
        .then(|| digits.trim_end().to_owned())
}

/// The JSON for a string of this MySQL type. `None` if it can't be one.
fn typed(text: &str, ty: &str) -> Option<String> {
    let name = ty.split(['(', ' ']).next().unwrap_or_default().to_lowercase();
    let text = match (name.as_str(), text.parse::<u64>()) {
        (name, _) if NUMBERS.contains(&name) => return number(text),
        (name, _) if BYTES.contains(&name) || name.ends_with("collection") => {
            BASE64_STANDARD.encode(text.chars().map(|c| u8::try_from(c).ok()).collect::<Option<Vec<_>>>()?)
        }
        ("enum", Ok(0)) => String::new(),
        ("enum", Ok(index)) if ty.contains('\'') => labels(ty).into_iter().nth(index as usize - 1)?,
        ("set", Ok(mask)) if ty.contains('\'') => {
            let chosen: Vec<_> = labels(ty)
                .into_iter()
                .zip(0..64)
                .filter(|(_, bit)| mask >> bit & 1 != 0)
                .map(|(label, _)| label)
                .collect();
            (chosen.len() == mask.count_ones() as usize).then(|| chosen.join(","))?
        }
        _ => text.to_owned(),
    };
    Some(Value::from(text).to_string())
}

/// `types` is the message's `mysqlType`.
pub(super) fn restore(row: &mut Row, types: &HashMap<String, String>) -> Parsed<()> {
    for (name, json) in &mut row.0 {
        if let (Ok(text), Some(ty)) = (serde_json::from_str::<String>(json), types.get(name)) {
            let Some(value) = typed(&text, ty) else {
                return bad(format!("its column `{name}` does not hold a {ty}"));
            };
            *json = value.into();
        }
    }
    Ok(())
}

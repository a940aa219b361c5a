//! How the server compares text.

use std::cmp::Ordering;

use tailrace_model::{Code, Collation, Error, Result, quote_name};

use crate::Connection;

/// Text as SQL, under a collation.
fn collated(text: &str, collation: &Collation) -> String {
    // `utf8` is the one spelling that every server takes.
    let name = collation.name().replace("utf8mb3", "utf8");
    let charset: String = name.chars().take_while(char::is_ascii_alphanumeric).collect();
    format!("CONVERT(_utf8mb4 x'{}' USING {charset}) COLLATE {}", hex::encode(text), quote_name(&name))
}

/// Each character's weight under a collation. Characters of equal weight are equal to the server.
pub fn weights(
    connection: &mut Connection,
    collation: &Collation,
    characters: &[char],
) -> Result<Vec<Vec<u8>>> {
    let weight = |character: &char| format!("WEIGHT_STRING({})", collated(&character.to_string(), collation));
    let row =
        connection.first(&format!("SELECT {}", Vec::from_iter(characters.iter().map(weight)).join(", ")))?;
    Ok((0..characters.len()).map(|at| row.bytes(at).unwrap_or_default().to_vec()).collect())
}

pub fn compare_text(
    connection: &mut Connection,
    collation: &Collation,
    texts: [&str; 2],
) -> Result<Ordering> {
    let [a, b] = texts.map(|text| collated(text, collation));
    let sign = connection.first(&format!("SELECT STRCMP({a}, {b}) AS o"))?.number::<i8>(0);
    sign.map(|sign| sign.cmp(&0))
        .ok_or_else(|| Error::new(Code::MysqlQuery, "the server could not compare two strings"))
}

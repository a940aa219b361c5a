//! The other programs' filters on values, as a rule's `where`.

use regex::Regex;
use tailrace_model::quote_name;
use tailrace_model::sql::Predicate;

/// How a `where` differs from any of them.
pub(super) const DIFFERENCE: &str = "it becomes a `where`, so an update into the filter is an insert, one out of it a delete, the \
                                     deletes of other rows are left out, and text compares by its column's collation";

/// A test for equality that, as in Java, is never unknown. `None` is NULL.
pub(super) fn equals(column: &str, value: Option<&str>) -> String {
    let value = value
        .map_or("NULL".to_owned(), |text| format!("'{}'", text.replace('\\', r"\\").replace('\'', "''")));
    format!("{} <=> {value}", quote_name(column))
}

/// Groovy or JavaScript that compares a row's columns with constants. `is_flat` says that the row has been unwrapped.
pub(super) fn of_script(script: &str, is_flat: bool) -> Option<String> {
    let row = if is_flat { r"value\??\." } else { r"value\??\.after\??\." };
    let constant = r#"'([^'\\]*)'|"([^"\\$]*)"|(-?\d+(?:\.\d+)?|null|true|false)\b"#;
    let piece = Regex::new(&format!(
        r"^\s*(?:{row}([^\W_]\w*)\s*(===?|!==?|<=?|>=?)\s*(?:{constant})|(&&|\|\||!?\(|\)))"
    ))
    .ok()?;
    let (mut rest, mut words) = (script.trim(), Vec::new());
    while !rest.is_empty() {
        let found = piece.captures(rest)?;
        rest = &rest[found[0].len()..];
        let part = |at| found.get(at).map(|part| part.as_str());
        words.push(match (part(6), part(1).zip(part(2))) {
            (Some("&&"), _) => "AND".to_owned(),
            (Some("||"), _) => "OR".to_owned(),
            (Some(bracket), _) => bracket.replace('!', "NOT "),
            (_, Some((column, operator))) => {
                let same = part(5).map_or_else(
                    || equals(column, part(3).or(part(4))),
                    |word| format!("{} <=> {word}", quote_name(column)),
                );
                match operator.as_bytes()[0] {
                    b'=' => same,
                    b'!' => format!("NOT ({same})"),
                    // Scripts order text by its characters, and not by a collation.
                    _ => format!("{} {operator} {}", quote_name(column), part(5)?),
                }
            }
            _ => return None,
        });
    }
    Some(words.join(" ")).filter(|sql| sql.parse::<Predicate>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_comparisons_of_columns_with_constants_are_carried() {
        let script = r#"value.after?.region == "it's" && !(value.after.n >= 5 || value.after.gone != null)"#;
        let sql = "`region` <=> 'it''s' AND NOT ( `n` >= 5 OR NOT (`gone` <=> null) )";
        assert_eq!(of_script(script, false).as_deref(), Some(sql));
        assert_eq!(of_script("value.n === 1", true).as_deref(), Some("`n` <=> 1"));
        for other in [
            "value.op == 'c'",
            "value.before.n == 1",
            "value.after.n == 1 &&",
            "value.after.v.startsWith('a')",
            "value.after.v < 'a'",
        ] {
            assert_eq!(of_script(other, false), None, "{other}");
        }
        assert_eq!(of_script("value.__op == 'c'", true), None);
    }
}

//! Java's regular expressions for names, as Tailrace's patterns.

use tailrace_model::pattern;

/// The expressions between commas. A comma inside brackets, or after a backslash, is part of one.
pub(super) fn split(list: &str) -> Vec<&str> {
    let mut depth = 0_u32;
    let mut is_escaped = false;
    let pieces = list.split(|c| {
        match (std::mem::take(&mut is_escaped), c) {
            (true, _) => return false,
            (_, '\\') => is_escaped = true,
            (_, '(' | '[' | '{') => depth += 1,
            (_, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0
    });
    pieces.map(str::trim).filter(|piece| !piece.is_empty()).collect()
}

/// Debezium and Canal ignore case, and so does an expression, but not a glob. `None` if it needs what only Java has.
pub(super) fn name(expression: &str) -> Option<String> {
    pattern::whole(expression).ok().map(|_| format!("/{expression}/"))
}

/// A pattern for `db.table`.
pub(super) fn table(expression: &str) -> Option<String> {
    if matches!(expression, ".*" | r".*\..*") { Some("*.*".to_owned()) } else { name(expression) }
}

/// A pattern for every table of the databases that an expression names.
pub(super) fn tables_of(database: &str) -> Option<String> {
    name(database).map(|_| format!(r"/(?:{database})\..*/"))
}

/// Whether it spells out one name. A bare dot is taken for the one between names.
pub(super) fn is_plain(expression: &str) -> bool {
    pattern::literal(&format!("/{expression}/")).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_stays_one_unless_only_java_reads_it() {
        assert_eq!(split(r"a.b, c\.d{1,2},(e,f)\,g,"), ["a.b", r"c\.d{1,2}", r"(e,f)\,g"]);
        for (expression, expected) in
            [("shop.orders", Some("/shop.orders/")), (r".*\..*", Some("*.*")), (r"d\.(?!tmp).*", None)]
        {
            assert_eq!(table(expression).as_deref(), expected, "{expression}");
        }
        assert_eq!(tables_of("a|b").as_deref(), Some(r"/(?:a|b)\..*/"));
    }
}

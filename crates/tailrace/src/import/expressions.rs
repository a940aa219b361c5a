//! Java's regular expressions for names, as Tailrace's patterns.

use tailrace_model::pattern;

/// The expressions between commas. A comma inside brackets, or after a backslash, is part of one.
pub(super) fn split(list: &str) -> Vec<&str> {
    let (mut depth, mut is_escaped) = (0_u32, false);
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

/// The glob that says the same, if it has only names, dots and `.*`. A bare dot is taken for the one between names.
fn glob(expression: &str) -> Option<String> {
    let bare = expression.strip_prefix('^').unwrap_or(expression);
    let bare = bare.strip_suffix('$').unwrap_or(bare);
    let piece = |piece: &str| {
        piece.chars().all(|c| c.is_alphanumeric() || "_-. \0".contains(c)).then(|| piece.to_owned())
    };
    // An escaped dot is set aside, so that `\.*` is not read as `.*`.
    let pieces: Option<Vec<_>> = bare.replace(r"\.", "\0").split(".*").map(piece).collect();
    Some(pieces?.join("*").replace('\0', "."))
}

fn between_slashes(expression: &str) -> Option<String> {
    pattern::whole(expression).ok().map(|_| format!("/{expression}/"))
}

/// A pattern for one name. `None` if the expression needs what only Java has.
pub(super) fn name(expression: &str) -> Option<String> {
    glob(expression).filter(|glob| !glob.contains('.')).or_else(|| between_slashes(expression))
}

/// A pattern for `db.table`.
pub(super) fn table(expression: &str) -> Option<String> {
    let fits = |glob: &String| glob.matches('.').count() == 1 || glob.contains('*') && !glob.contains('.');
    glob(expression).filter(fits).or_else(|| between_slashes(expression))
}

/// A pattern for every table of the databases that an expression names.
pub(super) fn tables_of(database: &str) -> Option<String> {
    name(database).map(|name| {
        pattern::expression(&name).map_or(format!("{name}.*"), |text| format!(r"/(?:{text})\..*/"))
    })
}

/// The patterns for the table and for the column of an expression for `db.table.column`. Neither becomes a glob, since
/// a name in another case would leave a hidden value in the open.
pub(super) fn column(expression: &str) -> Option<(String, String)> {
    let is_separator = |&(at, _): &(usize, &str)| !expression[at + 1..].starts_with(['*', '+', '?', '{']);
    let (at, _) = expression.rmatch_indices('.').find(is_separator)?;
    let (before, after) = (&expression[..at], &expression[at + 1..]);
    // A choice outside any group would not part here.
    if split(&expression.replace('|', ",")).len() > 1 {
        return None;
    }
    Some((between_slashes(before.strip_suffix('\\').unwrap_or(before))?, between_slashes(after)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_simple_expression_becomes_a_glob_and_any_other_stays() {
        assert_eq!(split(r"a.b, c\.d{1,2},(e,f)\,g,"), ["a.b", r"c\.d{1,2}", r"(e,f)\,g"]);
        for (expression, expected) in [
            ("shop.orders", Some("shop.orders")),
            (r"^shop_.*\..*$", Some("shop_*.*")),
            (".*", Some("*")),
            (r"d\.*", Some(r"/d\.*/")),
            ("d.t_..", Some("/d.t_../")),
            (r"d\.t_\d+", Some(r"/d\.t_\d+/")),
            (r"d\.(?!tmp).*", None),
        ] {
            assert_eq!(table(expression).as_deref(), expected, "{expression}");
        }
        for (expression, expected) in [
            ("d.t.secret", Some(("/d.t/", "/secret/"))),
            (r".*\.password", Some(("/.*/", "/password/"))),
            (r"d\.t\.pin_.*", Some((r"/d\.t/", "/pin_.*/"))),
            (r"d.t.(a|b)", Some(("/d.t/", "/(a|b)/"))),
            (r"d.t.a|d.u.b", None),
            (".*password", None),
        ] {
            assert_eq!(
                column(expression),
                expected.map(|(a, b)| (a.to_owned(), b.to_owned())),
                "{expression}"
            );
        }
        assert_eq!(tables_of("a|b").as_deref(), Some(r"/(?:a|b)\..*/"));
    }
}

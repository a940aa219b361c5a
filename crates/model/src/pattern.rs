//! What chooses names: a glob, or between slashes a regular expression for the whole name.

use std::cell::RefCell;
use std::collections::HashMap;

use regex::Regex;
use wildmatch::WildMatch;

/// What is between the slashes, if it is not a glob.
pub fn expression(pattern: &str) -> Option<&str> {
    pattern.strip_prefix('/')?.strip_suffix('/')
}

/// An expression that must match a whole name. Fails with the reason.
pub fn whole(expression: &str) -> Result<Regex, String> {
    // It is first read alone, since `a)(b` would pass inside the group.
    let compiled = Regex::new(expression).and_then(|_| Regex::new(&format!("^(?:{expression})$")));
    compiled.map_err(|error| error.to_string().lines().last().unwrap_or_default().replace("error: ", ""))
}

/// Whether it can match more than one name.
pub fn is_wide(pattern: &str) -> bool {
    pattern.contains(['*', '?']) || expression(pattern).is_some()
}

/// The one name that it spells out, if it does. In an expression, a bare dot is taken for the one between names.
pub fn literal(pattern: &str) -> Option<String> {
    let Some(text) = expression(pattern) else { return (!is_wide(pattern)).then(|| pattern.to_owned()) };
    Some(text.replace(r"\.", "."))
        .filter(|name| name.chars().all(|c| c.is_alphanumeric() || "_-. ".contains(c)))
}

/// An expression always ignores case, as those of Debezium and Canal do. One that is not valid matches nothing.
pub fn matches(pattern: &str, name: &str, ignore_case: bool) -> bool {
    thread_local!(static COMPILED: RefCell<HashMap<String, Option<Regex>>> = RefCell::default());
    match expression(pattern) {
        Some(text) => COMPILED.with_borrow_mut(|compiled| {
            let regex = compiled.entry(text.to_owned()).or_insert_with(|| whole(&format!("(?i){text}")).ok());
            regex.as_ref().is_some_and(|regex| regex.is_match(name))
        }),
        None if ignore_case => WildMatch::new_case_insensitive(pattern).matches(name),
        None => WildMatch::new(pattern).matches(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_matches_a_whole_name_in_any_case() {
        let found =
            ["d.T_12", "d.t_12x", "xd.t_1", "e.u"].map(|name| matches(r"/d\.t_\d+|e\.u/", name, false));
        assert_eq!(found, [true, false, false, true]);
        assert!(whole("a)(b").is_err() && whole("(?!a)").is_err());
    }
}

//! Pieces of Flink's statements.

use regex::Regex;
use tailrace_model::quote_name;

use crate::sql::script::list;

/// What is printed in the place of a secret.
pub const STARS: &str = "******";
pub const UTC: &str = "SET 'table.local-time-zone' = 'UTC'";

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(super) fn key_clause(key: &[String]) -> Option<String> {
    let names: Vec<_> = key.iter().map(|name| quote_name(name)).collect();
    (!names.is_empty()).then(|| format!("PRIMARY KEY ({}) NOT ENFORCED", names.join(", ")))
}

pub(super) fn with_clause(options: &[(String, String)]) -> String {
    let options: Vec<_> =
        options.iter().map(|(key, value)| format!("{} = {}", literal(key), literal(value))).collect();
    format!("WITH (\n{}\n)", list(&options))
}

/// The same after a space, or nothing if there are no options.
pub(super) fn with_suffix(options: &[(String, String)]) -> String {
    if options.is_empty() { String::new() } else { format!(" {}", with_clause(options)) }
}

pub(crate) fn create_table(name: &str, lines: &[String], options: &[(String, String)]) -> String {
    format!("CREATE TABLE {name} (\n{}\n){}", list(lines), with_suffix(options))
}

/// Stars each option that is a secret, and each password in a URL.
pub(super) fn star_secrets(options: &mut [(String, String)]) {
    const SIGNS: [&str; 12] = [
        "password",
        "passwd",
        "secret",
        "jaas",
        ".key",
        "access-key",
        "accesskey",
        "api-key",
        "user-info",
        "token",
        "credential",
        "auth",
    ];
    let in_url =
        Regex::new(r"(?i)(://[^/:@]*:|:thin:[^/@]*/).*(@)|((?:password|pwd|secret|token)\w*=)[^&;]*").ok();
    for (key, value) in options {
        let name = key.to_lowercase();
        let is_layout = name.starts_with("key.") && !name.contains("auth") || name.contains("key-delimiter");
        if SIGNS.iter().any(|sign| name.contains(sign)) && !is_layout {
            STARS.clone_into(value);
        } else if let Some(in_url) = &in_url {
            *value = in_url.replace_all(value, format!("$1$3{STARS}$2")).into_owned();
        }
    }
}

/// The keys and values of a table's WITH clause.
pub type Options = Vec<(String, String)>;

pub fn with_options(pairs: &[(&str, &str)]) -> Options {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

//! Pieces of Flink's statements.

use tailrace_model::quote_name;

use crate::sql::script::list;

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

/// The keys and values of a table's WITH clause.
pub type Options = Vec<(String, String)>;

pub fn with_options(pairs: &[(&str, &str)]) -> Options {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

//! ClickHouse's quoting.

use tailrace_model::TableName;

fn escaped(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace('\\', r"\\").replace(quote, &format!("\\{quote}")))
}

pub(super) fn literal(text: &str) -> String {
    escaped(text, '\'')
}

pub(super) fn quote(name: &str) -> String {
    escaped(name, '`')
}

pub(super) fn quoted(name: &TableName) -> String {
    format!("{}.{}", quote(&name.db), quote(&name.table))
}

//! Debezium's outbox `EventRouter`, as a rule.

use toml::{Table, Value};

use super::draft::entry;
use super::keys::Keys;

const COLUMNS: [(&str, &str); 4] = [
    ("table.field.event.id", "id"),
    ("table.field.event.key", "key"),
    ("table.field.event.payload", "payload"),
    ("route.by.field", "route_by"),
];

/// Its settings that bear on no message.
pub(super) const NEEDLESS: [&str; 3] =
    ["table.op.invalid.behavior", "table.field.event.timestamp", "tracing."];

/// The rule, and whether the router makes the payload's JSON the value.
pub(super) fn rule(own: &mut Keys, tables: Value) -> (Table, bool) {
    let columns = COLUMNS.into_iter().filter_map(|(from, to)| Some((to.to_owned(), own.take(from)?.into())));
    let mut rule = entry([("tables", tables), ("outbox", Table::from_iter(columns).into())]);
    own.agree(&[
        ("route.topic.regex", "(?<routedByValue>.*)"),
        ("route.tombstone.on.empty.payload", "false"),
    ]);
    let topic =
        |text: &str| Some(text.replace("${routedByValue}", "{route}")).filter(|text| !text.contains('$'));
    rule.extend(own.known("route.topic.replacement", topic).map(|topic| ("topic".to_owned(), topic.into())));

    let header = |text: &str| match Vec::from_iter(text.trim().split(':'))[..] {
        [column, "header"] => Some((column.to_owned(), column.into())),
        [column, "header", name] => Some((name.to_owned(), column.into())),
        _ => None,
    };
    let headers = own.known("table.fields.additional.placement", |list| {
        list.split(',').map(header).collect::<Option<Table>>()
    });
    rule.extend(headers.map(|headers| ("headers".to_owned(), headers.into())));
    (rule, own.flag("table.expand.json.payload") == Some(true))
}

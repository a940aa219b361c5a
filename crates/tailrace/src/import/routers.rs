//! Kafka Connect's and Debezium's topic routers, as `[[renames]]`.

use tailrace_model::pattern;

use super::draft::{Draft, entry};
use super::keys::Keys;

/// Java's replacement, with its groups as `[[renames]]` has them.
fn replacement(text: &str, regex: &regex::Regex) -> Option<String> {
    let mut text = text.to_owned();
    for (number, name) in regex.capture_names().enumerate() {
        text = name.map_or(text.clone(), |name| text.replace(&format!("${{{name}}}"), &format!("${number}")));
    }
    let is_group = |piece: &str| {
        let digits = &piece[..piece.len() - piece.trim_start_matches(|c: char| c.is_ascii_digit()).len()];
        digits.parse().is_ok_and(|group: usize| group < regex.captures_len())
    };
    text.split('$').skip(1).all(is_group).then(|| text.replace('\\', ""))
}

/// Takes out an expression and its replacement.
fn rewriting(own: &mut Keys, [from, to]: [&str; 2]) -> Option<(String, String)> {
    let to = replacement(own.get(to)?, &pattern::whole(own.get(from)?).ok()?)
        .filter(|_| own.take(to).is_some())?;
    Some((own.take(from)?, to))
}

pub(super) fn plain(draft: &mut Draft, own: &mut Keys) -> bool {
    let found = rewriting(own, ["regex", "replacement"]);
    found.map(|(from, to)| draft.push("renames", entry([("from", from.into()), ("to", to.into())]))).is_some()
}

/// Debezium's own router also renames the schemas, and names the table in each key.
pub(super) fn logical(draft: &mut Draft, own: &mut Keys) -> bool {
    let Some((from, to)) = rewriting(own, ["topic.regex", "topic.replacement"]) else { return false };
    let shard_key = own.flag("key.enforce.uniqueness").unwrap_or(true);
    own.agree(&[("schema.name.adjustment.mode", "none")]);
    let mut rename = entry([
        ("from", from.into()),
        ("to", to.into()),
        ("shard_key", shard_key.into()),
        ("schemas", true.into()),
    ]);
    // A pipeline's keys have one name for that member, and it holds a table's first topic.
    if !draft.has("renames") {
        draft.set_some("format.shard_field", own.take("key.field.name"));
        if let Some((from, to)) = rewriting(own, ["key.field.regex", "key.field.replacement"]) {
            rename.extend(entry([("shard_from", from.into()), ("shard_to", to.into())]));
        }
    } else {
        let field = draft.get("format", "shard_field").and_then(|field| field.as_str());
        own.agree(&[(
            "key.field.name",
            field.unwrap_or(&tailrace_format::FormatOptions::default().shard_field),
        )]);
    }
    draft.push("renames", rename);
    true
}

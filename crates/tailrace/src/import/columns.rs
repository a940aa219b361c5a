//! What Debezium and Kafka Connect hide of a row, as rules. What can't be said the same way is left out, or refused.

use toml::Table;

use super::draft::{Draft, entry};
use super::expressions;
use super::keys::Keys;

/// The patterns of a list of expressions, which has had several names. An expression that is lost would widen a list
/// of what is hidden, or empty a list of what is not.
pub(super) fn patterns(
    draft: &mut Draft,
    keys: &mut Keys,
    names: &[&str],
    read: fn(&str) -> Option<String>,
) -> Vec<String> {
    let list = keys.any(names).unwrap_or_default();
    let all: Option<Vec<_>> = expressions::split(&list).into_iter().map(read).collect();
    // The rest of a hash mask's name is its salt.
    let name = if names[0].starts_with(HASH) { "column.mask.hash.*" } else { names[0] };
    if list.contains("${") {
        draft.refuse(name, "its value comes from a config provider");
    } else if all.is_none() {
        draft.refuse(name, "one of its expressions needs what only Java has, such as a look-ahead");
    }
    all.unwrap_or_default()
}

const HASH: &str = "column.mask.hash.";

fn for_all_tables(draft: &mut Draft, mut rule: Table) {
    rule.extend(entry([("tables", vec!["*.*"].into()), ("as_debezium", true.into())]));
    draft.push_optional_rule(rule);
}

/// Debezium's lists and masks, each of which is one for all tables.
pub(super) fn translate(draft: &mut Draft, keys: &mut Keys) {
    let included = patterns(draft, keys, &["column.include.list", "column.whitelist"], expressions::name);
    let mut excluded = patterns(draft, keys, &["column.exclude.list", "column.blacklist"], expressions::name);
    let mut truncations = Vec::new();
    let mut constants = Vec::new();
    for key in keys.names() {
        let length = |start| key.strip_prefix(start)?.strip_suffix(".chars")?.parse::<u16>().ok();
        match (length("column.truncate.to."), length("column.mask.with.")) {
            (Some(length), _) => truncations.push((key, entry([("truncate", i64::from(length).into())]))),
            (_, Some(length)) => {
                constants.push((key, entry([("constant", "*".repeat(length.into()).into())])))
            }
            _ if key.starts_with(HASH) => {
                excluded.extend(patterns(draft, keys, &[&key], expressions::name));
                draft.lose(
                    "column.mask.hash.*",
                    "its columns are left out; `mask` in `[[rules]]` has another hash",
                );
            }
            _ => {}
        }
    }
    let mut rule = Table::new();
    for (key, list) in [("include_columns", included), ("exclude_columns", excluded)] {
        if !list.is_empty() {
            rule.insert(key.to_owned(), list.into());
        }
    }
    if !rule.is_empty() {
        for_all_tables(draft, rule);
    }
    // The later rule wins, and a constant shows less.
    for (key, mask) in truncations.into_iter().chain(constants) {
        let masks = patterns(draft, keys, &[&key], expressions::name)
            .into_iter()
            .map(|pattern| (pattern, mask.clone().into()));
        for_all_tables(draft, entry([("mask", Table::from_iter(masks).into())]));
    }
    draft.refuse_any(keys, &["column.mask.", "column.truncate."], "this kind of mask is not known");
}

/// `message.key.columns`. Debezium asks for no uniqueness, and keeps the primary key of a table that lacks a column.
pub(super) fn keys(draft: &mut Draft, keys: &mut Keys) {
    let one = |text: &str| {
        let (table, columns) = text.rsplit_once(':')?;
        let names: Vec<_> = columns.split(',').map(|name| name.trim().to_owned()).collect();
        let is_plain = names.iter().all(|name| expressions::is_plain(name) && !name.contains('.'));
        Some((expressions::table(table.trim())?, is_plain.then_some(names)?))
    };
    let all = |list: &str| {
        list.split(';').filter(|text| !text.trim().is_empty()).map(one).collect::<Option<Vec<_>>>()
    };
    for (table, names) in keys.known("message.key.columns", all).unwrap_or_default() {
        draft.note(format!(
            "rows of {table} that agree in {} share a key, as they do in Debezium",
            names.join(", ")
        ));
        let members = [
            ("tables", vec![table].into()),
            ("key_columns", names.into()),
            ("allow_duplicate_keys", true.into()),
        ];
        draft.push_optional_rule(entry(members));
    }
}

/// Connect's `MaskField$Value` and `ReplaceField$Value`, which see columns once the row is unwrapped. Returns whether
/// all that the transform hides stays hidden.
pub(super) fn of_transform(draft: &mut Draft, own: &mut Keys, prefix: &str, is_flat: bool) -> bool {
    let fields = |list: Option<String>| -> Vec<String> {
        let list = list.unwrap_or_default();
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.map(|name| format!(r"/.*\.{}/", regex::escape(name))).collect()
    };
    let masked = fields(own.take("fields"));
    let excluded = fields(own.any(&["exclude", "blacklist"]));
    let included = fields(own.any(&["include", "whitelist"]));
    let is_conditional = own.take("predicate").is_some();
    let is_provided =
        masked.iter().chain(&excluded).chain(&included).any(|pattern| pattern.contains(r"\$\{"));
    let hides = !(masked.is_empty() && excluded.is_empty() && included.is_empty());
    // Of two lists of wanted columns only the later would count.
    if hides && (!is_flat || is_provided)
        || !included.is_empty() && (is_conditional || draft.includes_columns())
    {
        return false;
    }
    if !masked.is_empty() {
        own.take("replacement");
        draft.lose(&format!("{prefix}fields"), "its columns are left out, and not masked");
    }
    if is_conditional {
        draft.lose(&format!("{prefix}predicate"), "its columns are left out of every table");
    }
    if !included.is_empty() {
        for_all_tables(draft, entry([("include_columns", included.into())]));
    }
    if !masked.is_empty() || !excluded.is_empty() {
        for_all_tables(draft, entry([("exclude_columns", [masked, excluded].concat().into())]));
    }
    true
}

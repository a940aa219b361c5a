//! What Debezium and Kafka Connect hide of a row, as rules. What can't be said the same way is left out, or refused.

use toml::Table;

use super::draft::{Draft, entry};
use super::expressions;
use super::keys::Keys;
use super::predicates::Scope;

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
    rule.entry("tables").or_insert(vec!["*.*"].into());
    rule.insert("as_debezium".to_owned(), true.into());
    draft.push_optional_rule(rule);
}

/// The mask and the salt in a name such as `column.mask.hash.v2.SHA-256.with.salt.SALT`.
fn digest(key: &str) -> Option<(Table, &str)> {
    let (algorithm, salt) = key.strip_prefix(HASH)?.split_once(".with.salt.")?;
    let (kind, algorithm) =
        algorithm.strip_prefix("v2.").map_or(("java-digest", algorithm), |rest| ("digest", rest));
    let name = ["md5", "sha-1", "sha-256", "sha-384", "sha-512"]
        .into_iter()
        .find(|name| name.eq_ignore_ascii_case(algorithm))?;
    Some((entry([(kind, name.into())]), salt))
}

/// Debezium's `TinyIntOneToBooleanConverter`.
pub(super) fn booleans(draft: &mut Draft, keys: &mut Keys) {
    for name in keys.list("converters") {
        let mut own = keys.section(&format!("{name}."));
        if !own.take("type").is_some_and(|class| class.ends_with(".TinyIntOneToBooleanConverter")) {
            draft.lose(
                &format!("{name}.*"),
                "Tailrace can't apply this converter, so its columns will have other values",
            );
            continue;
        }
        let columns = own
            .known("selector", |list| expressions::split(list).into_iter().map(expressions::name).collect());
        let members = [
            ("tables", vec!["*.*"].into()),
            ("booleans", columns.unwrap_or(vec!["*".to_owned()]).into()),
            ("booleans_of_any_width", (own.flag("length.checker") == Some(false)).into()),
        ];
        draft.push("rules", entry(members));
        draft.list_rest(&format!("{name}."), &own, &[]);
    }
}

/// Debezium's lists and masks, each of which is one for all tables.
pub(super) fn translate(draft: &mut Draft, keys: &mut Keys) {
    let included = patterns(draft, keys, &["column.include.list", "column.whitelist"], expressions::name);
    let mut excluded = patterns(draft, keys, &["column.exclude.list", "column.blacklist"], expressions::name);
    let mut truncations = Vec::new();
    let mut constants = Vec::new();
    let mut digests = Vec::new();
    for key in keys.names() {
        let length = |start| key.strip_prefix(start)?.strip_suffix(".chars")?.parse::<u16>().ok();
        match (length("column.truncate.to."), length("column.mask.with.")) {
            (Some(length), _) => truncations.push((key, entry([("truncate", i64::from(length).into())]))),
            (_, Some(length)) => {
                constants.push((key, entry([("constant", "*".repeat(length.into()).into())])))
            }
            _ if let Some((mask, salt)) = digest(&key) => digests.push((key.clone(), mask, salt.to_owned())),
            _ if key.starts_with(HASH) => {
                excluded.extend(patterns(draft, keys, &[&key], expressions::name));
                draft
                    .lose("column.mask.hash.*", "Tailrace lacks this algorithm, so its columns are left out");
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
    for ((key, mask, salt), number) in digests.into_iter().zip(1..) {
        let columns = patterns(draft, keys, &[&key], expressions::name);
        let what = format!("the salt in the name of the hash mask for {}", columns.join(", "));
        for_all_tables(
            draft,
            entry([(
                "mask",
                Table::from_iter(columns.into_iter().map(|own| (own, mask.clone().into()))).into(),
            )]),
        );
        draft.set_hash_key(&salt, &format!("MASK_SALT_{number}"), &what);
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

/// A tombstone has no fields to change.
fn tables_of(scope: &Scope) -> Option<toml::Value> {
    if *scope == Scope::NoTombstones { Scope::All.tables() } else { scope.tables() }
}

/// The `renames` of Connect's `ReplaceField$Value`, unless one is of a field that unwrapping has added.
pub(super) fn renames(draft: &mut Draft, own: &mut Keys, scope: &Scope) {
    let pair = |text: &str| {
        let (old, new) =
            text.trim().split_once(':').filter(|(old, _)| !old.starts_with("__") && !text.contains("${"))?;
        Some((old.to_owned(), new.into()))
    };
    if let Some(tables) = tables_of(scope)
        && let Some(names) = own.known("renames", |list| list.split(',').map(pair).collect::<Option<Table>>())
    {
        for_all_tables(draft, entry([("tables", tables), ("rename", names.into())]));
    }
}

/// Connect's `MaskField$Value` and `ReplaceField$Value`, which see columns once the row is unwrapped. Returns whether
/// all that the transform hides stays hidden.
pub(super) fn of_transform(
    draft: &mut Draft,
    own: &mut Keys,
    prefix: &str,
    is_flat: bool,
    scope: &Scope,
) -> bool {
    let fields = |list: Option<String>| -> Vec<String> {
        let list = list.unwrap_or_default();
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.map(|name| format!(r"/.*\.{}/", regex::escape(name))).collect()
    };
    let masked = fields(own.take("fields"));
    let excluded = fields(own.any(&["exclude", "blacklist"]));
    let included = fields(own.any(&["include", "whitelist"]));
    let tables = tables_of(scope);
    let is_conditional = tables.is_none();
    let is_provided =
        masked.iter().chain(&excluded).chain(&included).any(|pattern| pattern.contains(r"\$\{"));
    let hides = !(masked.is_empty() && excluded.is_empty() && included.is_empty());
    // Of two lists of wanted columns only the later would count.
    if hides && (!is_flat || is_provided)
        || !included.is_empty() && (is_conditional || draft.includes_columns())
    {
        return false;
    }
    if is_conditional {
        draft.lose(&format!("{prefix}predicate"), "its columns are hidden in every table");
    }
    own.agree(&[("replace.null.with.default", "false")]);
    let mask = entry([("replace", own.take("replacement").unwrap_or_default().into())]);
    let masks = Table::from_iter(masked.into_iter().map(|pattern| (pattern, mask.clone().into())));
    let parts = [
        ("include_columns", included.is_empty(), included.into()),
        ("exclude_columns", excluded.is_empty(), excluded.into()),
        ("mask", masks.is_empty(), masks.into()),
    ];
    for (key, _, value) in parts.into_iter().filter(|(_, is_empty, _)| !is_empty) {
        for_all_tables(
            draft,
            entry([(key, value)])
                .into_iter()
                .chain(tables.clone().map(|own| ("tables".to_owned(), own)))
                .collect(),
        );
    }
    true
}

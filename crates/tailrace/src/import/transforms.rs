//! Kafka Connect's transforms.

use toml::Table;

use super::draft::{Draft, entry};
use super::keys::Keys;
use super::predicates::{self, Scope};
use super::{columns, conditions, outbox, routers, unwrap};

/// Transforms that reshape or route records, and hide nothing. Any other that can't be applied might.
const HIDE_NOTHING: [&str; 24] = [
    "ByLogicalTableRouter",
    "Cast",
    "ContentBasedRouter",
    "DropHeaders",
    "EventRouter",
    "ExtractChangedRecordState",
    "ExtractField$Key",
    "ExtractNewRecordState",
    "ExtractTopic",
    "Flatten",
    "HeaderFrom",
    "HeaderToValue",
    "HoistField",
    "InsertField",
    "InsertHeader",
    "PartitionRouting",
    "RegexRouter",
    "SetSchemaMetadata",
    "TimestampConverter",
    "TimestampRouter",
    "TimezoneConverter",
    "ToLogicalTopicRouter",
    "UnwrapFromEnvelope",
    "ValueToKey",
];

/// What the transforms leave for the converters to write.
#[derive(Default)]
pub(super) struct Records {
    pub is_flat: bool,
    /// The rules for tables whose key is one value, each with whether it is for all tables.
    pub scalar_keys: Vec<(Table, bool)>,
    /// An outbox's payloads are parsed as JSON.
    pub expands_payloads: bool,
    /// Fields no longer have their columns' names.
    has_renames: bool,
}

pub(super) fn translate(draft: &mut Draft, keys: &mut Keys) -> Records {
    let mut records = Records::default();
    keys.take("predicates");
    let predicates = keys.section("predicates.");
    for name in keys.list("transforms") {
        let prefix = format!("transforms.{name}.");
        let mut own = keys.section(&prefix);
        let class = own.take("type").unwrap_or_default();
        let kind = class.rsplit('.').next().unwrap_or_default();
        let scope = predicates::scope(draft, &mut own, &predicates);
        if apply(draft, &mut records, (kind, &prefix), &mut own, scope) {
            draft.list_rest(
                &prefix,
                &own,
                &[&outbox::NEEDLESS[..], &["logical.table.cache.size", "language"]].concat(),
            );
        } else if HIDE_NOTHING.iter().any(|name| *name == kind || kind.split('$').next() == Some(name)) {
            draft.lose(
                &format!("{prefix}*"),
                &format!("Tailrace can't apply this {class}, so its messages or topics will differ"),
            );
        } else {
            draft.refuse(
                &format!("{prefix}*"),
                &format!("Tailrace can't apply this {class}, which may hide rows or values"),
            );
        }
    }
    records
}

/// Returns whether the config now does what the transform does.
fn apply(
    draft: &mut Draft,
    records: &mut Records,
    (kind, prefix): (&str, &str),
    own: &mut Keys,
    scope: Scope,
) -> bool {
    let is_for_all = scope == Scope::All;
    match (kind, scope.tables()) {
        ("MaskField$Value" | "ReplaceField$Value" | "ValueToKey" | "Filter", _) if records.has_renames => {
            false
        }
        ("MaskField$Value" | "ReplaceField$Value", _) => {
            let is_applied = columns::of_transform(draft, own, prefix, records.is_flat, &scope);
            records.has_renames = records.is_flat && own.get("renames").is_some();
            if is_applied && records.is_flat {
                columns::renames(draft, own, &scope);
            }
            is_applied
        }
        ("ExtractNewRecordState" | "UnwrapFromEnvelope", _) if is_for_all || scope == Scope::NoTombstones => {
            unwrap::translate(draft, own, prefix, !is_for_all);
            records.is_flat = true;
            true
        }
        ("RegexRouter", _) if is_for_all => routers::plain(draft, own),
        ("ByLogicalTableRouter" | "ToLogicalTopicRouter", _) if is_for_all => routers::logical(draft, own),
        ("EventRouter", Some(tables)) if !records.is_flat => {
            let rule;
            (rule, records.expands_payloads) = outbox::rule(own, tables);
            records.scalar_keys.push((rule, is_for_all));
            true
        }
        ("ValueToKey", Some(tables)) if records.is_flat && own.get("fields").is_some() => {
            let columns = own.list("fields");
            draft.push_optional_rule(entry([
                ("tables", tables),
                ("key_columns", columns.into()),
                ("allow_duplicate_keys", true.into()),
            ]));
            draft.lose(
                &format!("{prefix}fields"),
                "tombstones and changes of these columns will be keyed by them too",
            );
            true
        }
        ("ExtractField$Key", Some(tables)) => own.take("field").is_some_and(|field| {
            let members = [
                ("key_columns", vec![field].into()),
                ("allow_duplicate_keys", true.into()),
                ("shard_key", false.into()),
            ];
            records
                .scalar_keys
                .push((entry(members).into_iter().chain(entry([("tables", tables)])).collect(), is_for_all));
            true
        }),
        ("Filter", _) => {
            let scope = own.take("topic.regex").map_or(scope.clone(), |expression| match is_for_all {
                true => predicates::of_topics(draft, &expression, false),
                false => Scope::Unknown,
            });
            let sql = own.known("condition", |script| conditions::of_script(script, records.is_flat));
            own.take("null.handling.mode");
            sql.zip(scope.tables()).is_some_and(|(sql, tables)| {
                draft.push("rules", entry([("tables", tables), ("where", sql.into())]));
                draft.lose(&format!("{prefix}condition"), conditions::DIFFERENCE);
                true
            })
        }
        _ => false,
    }
}

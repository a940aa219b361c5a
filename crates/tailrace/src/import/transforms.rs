//! What Kafka Connect does to Debezium's records: its transforms, and then its converters.

use tailrace_model::pattern;

use super::columns;
use super::draft::{Draft, entry};
use super::keys::Keys;

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
const FIELDS: [&str; 5] = ["op", "db", "table", "ts_ms", "source.ts_ms"];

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

/// Returns whether they unwrap the records.
pub(super) fn translate(draft: &mut Draft, keys: &mut Keys) -> bool {
    let mut is_flat = false;
    for name in
        keys.take("transforms").unwrap_or_default().split(',').map(str::trim).filter(|name| !name.is_empty())
    {
        let prefix = format!("transforms.{name}.");
        let mut own = keys.section(&prefix);
        let class = own.take("type").unwrap_or_default();
        let kind = class.rsplit('.').next().unwrap_or_default();
        let is_carried = match kind {
            "MaskField$Value" | "ReplaceField$Value" => {
                columns::of_transform(draft, &mut own, &prefix, is_flat)
            }
            _ if own.get("predicate").is_some() => false,
            "ExtractNewRecordState" | "UnwrapFromEnvelope" => {
                unwrap(draft, &mut own, &prefix);
                is_flat = true;
                true
            }
            "RegexRouter" => route(draft, &mut own, ["regex", "replacement"], false),
            "ByLogicalTableRouter" | "ToLogicalTopicRouter" => {
                route(draft, &mut own, ["topic.regex", "topic.replacement"], true)
            }
            _ => false,
        };
        if is_carried {
            draft.list_rest(&prefix, &own, &["logical.table.cache.size"]);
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
    is_flat
}

fn unwrap(draft: &mut Draft, own: &mut Keys, prefix: &str) {
    draft.set("format.envelope", "flat-json");
    let modes = ["drop", "tombstone", "rewrite", "rewrite-with-tombstone"].map(|word| (word, word));
    let mode = own.word(
        "delete.tombstone.handling.mode",
        &[&modes[..], &[("delete-to-tombstone", "tombstone")]].concat(),
    );
    let handling = own.word("delete.handling.mode", &["drop", "rewrite", "none"].map(|word| (word, word)));
    let older = match (handling, own.flag("drop.tombstones")) {
        (None, None) => None,
        (Some("rewrite"), Some(false)) => Some("rewrite-with-tombstone"),
        (Some("rewrite"), _) => Some("rewrite"),
        (Some("none"), _) | (_, Some(false)) => Some("tombstone"),
        _ => Some("drop"),
    };
    if mode.or(older).is_none() {
        draft.note("deletes become tombstones, as in Debezium 3.2 and later; if yours dropped them, set `format.deletes = \"drop\"`");
    }
    draft.set("format.deletes", mode.or(older).unwrap_or("tombstone"));
    let mut fields = Vec::new();
    for name in
        own.take("add.fields").unwrap_or_default().split(',').map(str::trim).filter(|name| !name.is_empty())
    {
        match FIELDS.into_iter().find(|field| *field == name) {
            Some(field) => fields.push(field),
            None => draft.lose(&format!("{prefix}add.fields"), &format!("messages will not have `{name}`")),
        }
    }
    draft.set_list("format.fields", fields);
    own.agree(&[("add.fields.prefix", "__"), ("replace.null.with.default", "false")]);
    if draft.remove("sink", "transaction_topic").is_some() {
        draft.lose("provide.transaction.metadata", "flat-json has no transaction topic");
    }
}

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

/// Debezium's own router also renames the schemas, and names the table in each key.
fn route(draft: &mut Draft, own: &mut Keys, [from, to]: [&str; 2], is_logical: bool) -> bool {
    let Some((from, to)) = own.take(from).zip(own.take(to)) else { return false };
    let Some(to) = pattern::whole(&from).ok().and_then(|regex| replacement(&to, &regex)) else {
        return false;
    };
    let shard_key = is_logical && own.flag("key.enforce.uniqueness").unwrap_or(true);
    own.agree(&[("key.field.name", tailrace_format::SHARD_FIELD), ("schema.name.adjustment.mode", "none")]);
    let members = [
        ("from", from.into()),
        ("to", to.into()),
        ("shard_key", shard_key.into()),
        ("schemas", is_logical.into()),
    ];
    draft.push("renames", entry(members));
    true
}

/// A connector that names a converter takes none of the worker's settings for it.
fn converter(keys: &mut Keys, worker: &mut Keys, side: &str) -> (Option<String>, Keys) {
    let name = format!("{side}.converter");
    let prefix = format!("{side}.converter.");
    let own = keys.section(&prefix);
    let class = keys.take(&name);
    match class {
        Some(class) => (Some(class), own),
        None => (worker.take(&name), worker.section(&prefix)),
    }
}

pub(super) fn converters(draft: &mut Draft, keys: &mut Keys, worker: &mut Keys, is_flat: bool) {
    let (key_class, mut key) = converter(keys, worker, "key");
    let (class, mut value) = converter(keys, worker, "value");
    if class.is_none() || key_class.is_none() {
        draft.note("the converters are the worker's, so JSON with schemas is assumed; give `--worker` if they are others");
    }
    let key_class = key_class.unwrap_or(JSON.to_owned());
    let class = class.unwrap_or(JSON.to_owned());
    if key_class != class {
        draft.lose(
            "key.converter",
            "keys are written as values are, so they and their partitions will differ",
        );
    }
    let binary = [
        ("io.confluent.connect.avro.AvroConverter", "avro"),
        ("io.confluent.connect.protobuf.ProtobufConverter", "protobuf"),
    ];
    match binary
        .into_iter()
        .find(|(name, _)| *name == class && !is_flat && value.get("schema.registry.url").is_some())
    {
        Some((_, envelope)) => {
            draft.set("format.envelope", envelope);
            for side in [&mut key, &mut value] {
                registry(draft, side);
            }
            draft.note("a key begins with its schema's id, so if the registry gives Tailrace's schema a new one, keys move to other partitions");
        }
        None if class == JSON => json(draft, &mut key, &mut value, is_flat),
        None if class.to_lowercase().contains("crypt") => {
            draft.refuse("value.converter", "messages would not be encrypted")
        }
        None => draft.lose("value.converter", "messages will be JSON"),
    }
    draft.list_rest("key.converter.", &key, &["schemas.cache.size"]);
    draft.list_rest("value.converter.", &value, &["schemas.cache.size"]);
}

fn json(draft: &mut Draft, key: &mut Keys, value: &mut Keys, is_flat: bool) {
    let [in_key, in_value] = [&mut *key, &mut *value].map(|side| side.flag("schemas.enable").unwrap_or(true));
    if is_flat && in_value {
        draft.lose("value.converter.schemas.enable", "an unwrapped row is sent with no schema around it");
    }
    if in_key != (in_value && !is_flat) {
        draft.lose(
            "key.converter.schemas.enable",
            "keys have a schema just if values do, so they and their partitions will differ",
        );
    }
    draft.set("format.schemas", in_value && !is_flat);
    let is_numeric = value.word("decimal.format", &[("NUMERIC", true), ("BASE64", false)]) == Some(true);
    if is_numeric && draft.get("format", "decimal").is_none_or(|form| form.as_str() == Some("base64")) {
        draft.set("format.decimal", "number");
    }
    key.agree(&[("decimal.format", if is_numeric { "NUMERIC" } else { "BASE64" })]);
    for side in [key, value] {
        side.agree(&[("replace.null.with.default", "false")]);
    }
}

fn registry(draft: &mut Draft, side: &mut Keys) {
    if let Some(url) = side.take("schema.registry.url") {
        let first = url.split(',').next().unwrap_or_default().trim();
        // A user and a password in it must not be copied.
        let text = if first.contains('@') { "${}" } else { first };
        draft.set_provided(
            "registry.url",
            text,
            "REGISTRY_URL",
            "the registry's URL, with no credentials in it",
        );
    }
    let account = side.any(&["basic.auth.user.info", "schema.registry.basic.auth.user.info"]);
    if let Some(account) = account
        && draft.get("registry", "user").is_none()
    {
        let (user, password) =
            account.split_once(':').filter(|(user, _)| !user.starts_with("${")).unwrap_or(("${}", ""));
        draft.set_provided("registry.user", user, "REGISTRY_USER", "the registry's user");
        draft.set_secret("registry.password", password, "REGISTRY_PASSWORD", "the registry's password");
    }
    side.agree(&[("basic.auth.credentials.source", "USER_INFO"), ("auto.register.schemas", "true")]);
    for key in ["key.subject.name.strategy", "value.subject.name.strategy"] {
        let strategies = [
            (".TopicNameStrategy", "topic"),
            (".RecordNameStrategy", "record"),
            (".TopicRecordNameStrategy", "topic-record"),
        ];
        let strategy =
            side.known(key, |class| strategies.into_iter().find(|(name, _)| class.ends_with(name)));
        draft.set_some("registry.subjects", strategy.map(|(_, word)| word));
    }
}

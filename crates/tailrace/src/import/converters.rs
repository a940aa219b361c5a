//! Kafka Connect's converters, which make bytes of its records.

use super::draft::{Draft, entry};
use super::keys::Keys;
use super::transforms::Records;

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
const APICURIO: &str = "io.apicurio.registry.utils.converter.AvroConverter";
const BINARY: [(&str, &str); 3] = [
    ("io.confluent.connect.avro.AvroConverter", "avro"),
    ("io.confluent.connect.protobuf.ProtobufConverter", "protobuf"),
    (APICURIO, "avro"),
];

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

pub(super) fn translate(draft: &mut Draft, keys: &mut Keys, worker: &mut Keys, records: Records) {
    let (key_class, mut key) = converter(keys, worker, "key");
    let (class, mut value) = converter(keys, worker, "value");
    if class.is_none() || key_class.is_none() {
        draft.note("the converters are the worker's, so JSON with schemas is assumed; give `--worker` if they are others");
    }
    let (key_class, class) = (key_class.unwrap_or(JSON.to_owned()), class.unwrap_or(JSON.to_owned()));
    let has_headers = draft.get("format", "headers").is_some()
        || records.scalar_keys.iter().any(|(rule, _)| rule.contains_key("outbox"));
    if has_headers
        && converter(keys, worker, "header").0.is_some_and(|class| {
            !class.ends_with("SimpleHeaderConverter") && !class.ends_with("StringConverter")
        })
    {
        draft.lose("header.converter", "headers will be plain text");
    }
    converter(keys, worker, "header");

    let [in_key, in_value] = [(&key_class, &mut key), (&class, &mut value)]
        .map(|(class, side)| side.flag("schemas.enable").unwrap_or(true) && class == JSON);
    let is_text_key = key_class.ends_with(".StringConverter");
    let is_raw = [".StringConverter", ".ByteArrayConverter", ".BinaryDataConverter"]
        .iter()
        .any(|name| class.ends_with(name));
    let is_all_scalar = records.scalar_keys.iter().any(|(_, is_for_all)| *is_for_all);
    let is_all_outbox =
        records.scalar_keys.iter().any(|(rule, is_for_all)| *is_for_all && rule.contains_key("outbox"));
    for (mut rule, _) in records.scalar_keys {
        rule.insert("key_format".to_owned(), if is_text_key { "text" } else { "scalar" }.into());
        if !is_text_key && (in_key || key_class != JSON) {
            draft.lose(
                "key.converter",
                "a key of one value has no schema, so keys and their partitions will differ",
            );
        }
        if let Some(outbox) = rule.get_mut("outbox").and_then(toml::Value::as_table_mut) {
            outbox.insert("quote_payload".to_owned(), (class == JSON && !records.expands_payloads).into());
            if in_value || class != JSON && (records.expands_payloads || !is_raw) {
                draft.lose(
                    "value.converter",
                    "an outbox's payload is sent as its column has it, with no schema",
                );
            }
        }
        draft.push("rules", rule);
    }
    if key_class != class && !(is_all_scalar && (is_text_key || key_class == JSON)) {
        draft.lose(
            "key.converter",
            "keys are written as values are, so they and their partitions will differ",
        );
    }

    if in_key || in_value {
        name_schemas(draft);
    }
    let has_url = ["schema.registry.url", "apicurio.registry.url"].iter().any(|url| value.get(url).is_some());
    match BINARY.into_iter().find(|(name, _)| *name == class && !records.is_flat && has_url) {
        Some((_, envelope)) => {
            draft.set("format.envelope", envelope);
            for (side, name) in [(&mut key, "key"), (&mut value, "value")] {
                if class == APICURIO {
                    apicurio(draft, side, name);
                }
                registry(draft, side);
            }
            if key_class == class {
                draft.lose("key.converter", "a key begins with its schema's id, so if the registry gives Tailrace's schema a new one, keys move to other partitions");
            }
        }
        None if class == JSON => json(draft, [&mut key, &mut value], [in_key, in_value]),
        None if is_all_outbox && is_raw => {}
        None if class.to_lowercase().contains("crypt") => {
            draft.refuse("value.converter", "messages would not be encrypted")
        }
        None => draft.lose("value.converter", "messages will be JSON"),
    }
    key.agree(&[("replace.null.with.default", "false")]);
    draft.list_rest("key.converter.", &key, &["schemas.cache.size"]);
    draft.list_rest("value.converter.", &value, &["schemas.cache.size", "delegate.converter."]);
}

/// Debezium's schemas are named with its topics' delimiter, and Tailrace's follow only a rename.
fn name_schemas(draft: &mut Draft) {
    let topic = draft.get("sink", "topic").and_then(toml::Value::as_str).unwrap_or_default().to_owned();
    let delimiter = topic
        .strip_prefix("{name}")
        .and_then(|rest| rest.split_once("{db}"))
        .map_or(".", |(delimiter, _)| delimiter);
    if delimiter != "." && draft.has("renames") {
        draft.lose("topic.delimiter", "schemas will be named with dots");
    } else if delimiter != "." {
        let from = format!(r"({})\.([^.]+)\.(.*)", regex::escape(draft.name()));
        draft.set("sink.topic", "{name}.{db}.{table}");
        draft.push(
            "renames",
            entry([
                ("from", from.into()),
                ("to", ["$1", "$2", "$3"].join(delimiter).into()),
                ("schemas", true.into()),
            ]),
        );
    }
}

fn json(draft: &mut Draft, [key, value]: [&mut Keys; 2], [in_key, in_value]: [bool; 2]) {
    draft.set("format.schemas", in_value);
    draft.set_some("format.key_schemas", (in_key != in_value).then_some(in_key));
    let is_numeric = value.word("decimal.format", &[("NUMERIC", true), ("BASE64", false)]) == Some(true);
    if is_numeric && draft.get("format", "decimal").is_none_or(|form| form.as_str() == Some("base64")) {
        draft.set("format.decimal", "number");
    }
    key.agree(&[("decimal.format", if is_numeric { "NUMERIC" } else { "BASE64" })]);
    value.agree(&[("replace.null.with.default", "false")]);
}

/// Tailrace reaches that registry by its Confluent API, and frames messages as Confluent does.
fn apicurio(draft: &mut Draft, side: &mut Keys, name: &str) {
    let mut own = side.section("apicurio.");
    let is_confluent = own.flag("registry.as-confluent") == Some(true);
    let has_headers = own.flag("registry.headers.enabled").unwrap_or(!is_confluent);
    let is_by_content = own.word("registry.use-id", &[("contentId", true), ("globalId", false)]);
    if !is_confluent || has_headers || is_by_content != Some(true) {
        let why = "messages will begin with a content id of four bytes, so consumers need `as-confluent`, `use-id=contentId` and no headers";
        draft.lose(&format!("{name}.converter.apicurio.registry.as-confluent"), why);
    }
    let url = own.take("registry.url").map(|url| match url.rsplit_once("/apis/registry/v") {
        Some((root, "2" | "2/")) => format!("{root}/apis/ccompat/v6"),
        Some((root, _)) => format!("{root}/apis/ccompat/v7"),
        None => url,
    });
    let account = own
        .take("auth.username")
        .map(|user| format!("{user}:{}", own.take("auth.password").unwrap_or_default()));
    *side = std::mem::take(side)
        .with("schema.registry.url", url.as_deref())
        .with("basic.auth.user.info", account.as_deref())
        .with("bearer.auth.issuer.endpoint.url", own.take("auth.service.token.endpoint").as_deref())
        .with("bearer.auth.client.id", own.take("auth.client.id").as_deref())
        .with("bearer.auth.client.secret", own.take("auth.client.secret").as_deref());
    draft.list_rest(
        &format!("{name}.converter.apicurio."),
        &own,
        &["registry.auto-register", "registry.find-latest", "registry.check-period"],
    );
}

fn oauth(draft: &mut Draft, side: &mut Keys) {
    let mut own = side.section("bearer.auth.");
    if draft.get("registry", "oauth").is_some() || draft.get("registry", "token").is_some() {
        return;
    }
    if let Some(token) = own.take("token") {
        draft.set_secret("registry.token", &token, "REGISTRY_TOKEN", "the registry's token");
    }
    if let Some(secret) = own.take("client.secret") {
        draft.set_secret(
            "registry.oauth.client_secret",
            &secret,
            "REGISTRY_CLIENT_SECRET",
            "the secret of the registry's OAuth client",
        );
        let names = [
            ("issuer.endpoint.url", "token_url"),
            ("client.id", "client_id"),
            ("scope", "scope"),
            ("logical.cluster", "logical_cluster"),
            ("identity.pool.id", "identity_pool"),
        ];
        for (value, name) in names.into_iter().filter_map(|(from, to)| Some((own.take(from)?, to))) {
            draft.set_provided(
                &format!("registry.oauth.{name}"),
                &value,
                &format!("REGISTRY_{}", name.to_uppercase()),
                &format!("the registry's {name}"),
            );
        }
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
    oauth(draft, side);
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

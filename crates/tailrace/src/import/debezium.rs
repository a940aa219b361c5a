//! The settings of Debezium's MySQL and MariaDB connectors.

use std::collections::BTreeMap;

use tailrace_model::{Code, Error, Result};
use toml::{Table, Value};

use super::draft::{Draft, entry};
use super::keys::Keys;
use super::offsets::Connector;
use super::{expressions, kafka, transforms};

const NEEDLESS: [&str; 24] = [
    "tasks.max",
    "database.server.id",
    "database.history",
    "schema.history.",
    "database.allowPublicKeyRetrieval",
    "database.connectionTimeZone",
    "database.serverTimezone",
    "max.batch.size",
    "max.queue.size",
    "poll.interval.ms",
    "connect.",
    "snapshot.locking.mode",
    "snapshot.lock.timeout.ms",
    "snapshot.fetch.size",
    "snapshot.max.threads",
    "snapshot.delay.ms",
    "min.row.count",
    "incremental.snapshot.",
    "errors.",
    "binlog.buffer.size",
    "offset.",
    "exactly.once.",
    "transaction.boundary",
    "topic.creation.enable",
];
const NOT_AN_EXPRESSION: &str = "one of its expressions can't be read, so add that to the config by hand";

/// `worker` has the defaults for converters and for the producer.
pub(super) fn translate(
    mut keys: Keys,
    mut worker: Keys,
    brokers: Option<&str>,
) -> Result<(Draft, Connector)> {
    let advice = "give the file of a Debezium connector for MySQL or MariaDB";
    let class = keys.require(&["connector.class"], advice)?;
    if !class.ends_with("MySqlConnector") && !class.ends_with("MariaDbConnector") {
        return Err(Error::new(Code::Config, "the connector is not one for MySQL or MariaDB").fix(advice));
    }
    let prefix = keys.require(&["topic.prefix", "database.server.name"], advice)?;
    let (mut draft, connector) =
        (Draft::default(), Connector { name: keys.take("name"), server: prefix.clone() });
    draft.set("name", prefix);
    let host = (
        keys.require(&["database.hostname"], advice)?,
        keys.take("database.port").unwrap_or("3306".to_owned()),
    );
    draft.set_source(
        &keys.require(&["database.user"], advice)?,
        keys.take("database.password").as_deref(),
        &[host],
    );
    draft.set_tls(&mut keys, "database.ssl.mode");
    tables(&mut draft, &mut keys);
    columns(&mut draft, &mut keys);

    let producer = keys
        .section("producer.override.")
        .over(worker.section("producer."))
        .over(worker.only("bootstrap.servers"));
    kafka::producer(&mut draft, "producer.override.", producer, brokers)?;
    topics(&mut draft, &mut keys);
    values(&mut draft, &mut keys);
    let is_flat = transforms::translate(&mut draft, &mut keys);
    transforms::converters(&mut draft, &mut keys, &mut worker, is_flat);
    operations(&mut draft, &mut keys, is_flat);
    draft.list_rest("", &keys, &NEEDLESS);
    Ok((draft, connector))
}

/// The patterns of a list of expressions, which has had two names.
fn patterns<T>(draft: &mut Draft, keys: &mut Keys, names: [&str; 2], read: fn(&str) -> Option<T>) -> Vec<T> {
    let list = keys.any(&names).unwrap_or_default();
    let all: Vec<_> = expressions::split(&list).into_iter().map(read).collect();
    if all.iter().any(Option::is_none) {
        draft.lose(names[0], NOT_AN_EXPRESSION);
    }
    all.into_iter().flatten().collect()
}

fn tables(draft: &mut Draft, keys: &mut Keys) {
    let databases = patterns(draft, keys, ["database.include.list", "database.whitelist"], expressions::name);
    let tables = patterns(draft, keys, ["table.include.list", "table.whitelist"], expressions::table);
    let mut excluded = patterns(draft, keys, ["table.exclude.list", "table.blacklist"], expressions::table);
    excluded.extend(patterns(
        draft,
        keys,
        ["database.exclude.list", "database.blacklist"],
        expressions::tables_of,
    ));
    draft.set_list("source.databases", databases);
    draft.set_list("source.tables", tables);
    draft.set_list("source.exclude_tables", excluded);
    if keys.get("snapshot.mode").is_some_and(|mode| mode.eq_ignore_ascii_case("when_needed")) {
        draft.set("source.on_purged", "snapshot");
    }
    let modes = [
        ("initial", "initial"),
        ("when_needed", "initial"),
        ("no_data", "latest"),
        ("schema_only", "latest"),
        ("recovery", "latest"),
        ("schema_only_recovery", "latest"),
        ("never", "earliest"),
    ];
    draft.set_some("source.startup", keys.word("snapshot.mode", &modes));
}

fn columns(draft: &mut Draft, keys: &mut Keys) {
    let mut rules = BTreeMap::<String, Table>::new();
    for (names, key) in [
        (["column.include.list", "column.whitelist"], "include_columns"),
        (["column.exclude.list", "column.blacklist"], "exclude_columns"),
    ] {
        for (table, column) in patterns(draft, keys, names, expressions::column) {
            let list = rules.entry(table).or_default().entry(key).or_insert(Value::Array(Vec::new()));
            list.as_array_mut().into_iter().for_each(|list| list.push(column.as_str().into()));
        }
    }
    for key in keys.names() {
        let length = |start| key.strip_prefix(start)?.strip_suffix(".chars")?.parse::<u16>().ok();
        let mask = match (length("column.truncate.to."), length("column.mask.with.")) {
            (Some(length), _) => entry([("truncate", i64::from(length).into())]),
            (_, Some(length)) => entry([("constant", "*".repeat(length.into()).into())]),
            _ if key.starts_with("column.mask.hash.") => {
                keys.take(&key);
                // The rest of its name is the salt.
                draft.lose(
                    "column.mask.hash.*",
                    "its columns would be sent as they are; `mask` in `[[rules]]` has another hash",
                );
                continue;
            }
            _ => continue,
        };
        for (table, column) in patterns(draft, keys, [&key, &key], expressions::column) {
            let masks = rules.entry(table).or_default().entry("mask").or_insert(Table::new().into());
            masks.as_table_mut().and_then(|masks| masks.insert(column, mask.clone().into()));
        }
    }
    let key_columns = |list: &str| {
        let one = |text: &str| {
            let (table, columns) = text.rsplit_once(':')?;
            let names: Vec<_> = columns.split(',').map(|name| name.trim().to_owned()).collect();
            let is_plain = names.iter().all(|name| expressions::name(name).as_ref() == Some(name));
            Some((expressions::table(table.trim())?, is_plain.then_some(names)?))
        };
        list.split(';').filter(|text| !text.trim().is_empty()).map(one).collect::<Option<Vec<_>>>()
    };
    for (table, names) in keys.known("message.key.columns", key_columns).unwrap_or_default() {
        rules.entry(table).or_default().insert("key_columns".to_owned(), names.into());
    }
    for (table, mut rule) in rules {
        rule.insert("tables".to_owned(), vec![table].into());
        draft.push("rules", rule);
    }
}

fn topics(draft: &mut Draft, keys: &mut Keys) {
    let dot = keys.take("topic.delimiter").unwrap_or(".".to_owned());
    draft.set("sink.topic", ["{name}", "{db}", "{table}"].join(&dot));
    draft.set_some(
        "sink.schema_topic",
        keys.flag("include.schema.changes").unwrap_or(true).then_some("{name}"),
    );
    let (transactions, heartbeats) =
        (keys.take("topic.transaction"), keys.any(&["topic.heartbeat.prefix", "heartbeat.topics.prefix"]));
    if keys.flag("provide.transaction.metadata") == Some(true) {
        draft.set(
            "sink.transaction_topic",
            format!("{{name}}{dot}{}", transactions.as_deref().unwrap_or("transaction")),
        );
    }
    if let Some(interval) = keys.number("heartbeat.interval.ms").filter(|interval| *interval > 0) {
        draft.set("sink.heartbeat_ms", interval);
        draft.set(
            "sink.heartbeat_topic",
            format!("{}{dot}{{name}}", heartbeats.as_deref().unwrap_or("__debezium-heartbeat")),
        );
    }
    let mut created = |key: &str| keys.number(&format!("topic.creation.default.{key}"));
    draft.set_some("sink.partitions", created("partitions").filter(|count| *count > 0));
    draft.set_some("sink.replication", created("replication.factor").filter(|count| *count > 0));
    draft.set_some("sink.retention_ms", created("retention.ms"));
    draft.set_some(
        "sink.compact",
        keys.word("topic.creation.default.cleanup.policy", &[("compact", true), ("delete", false)]),
    );
}

fn values(draft: &mut Draft, keys: &mut Keys) {
    draft.set("format.values", "debezium");
    let mut carry = |from, to, words: &[(&str, &str)]| draft.set_some(to, keys.word(from, words));
    carry(
        "decimal.handling.mode",
        "format.decimal",
        &[("precise", "base64"), ("double", "double"), ("string", "string")],
    );
    carry(
        "bigint.unsigned.handling.mode",
        "format.bigint_unsigned",
        &[("long", "wrap"), ("precise", "base64")],
    );
    carry(
        "binary.handling.mode",
        "format.binary",
        &["bytes", "base64", "base64-url-safe", "hex"].map(|word| (word, word)),
    );
    let precisions = ["connect", "isostring", "microseconds", "nanoseconds"].map(|word| (word, word));
    carry(
        "time.precision.mode",
        "format.time_precision",
        &[&precisions[..], &[("adaptive_time_microseconds", "adaptive")]].concat(),
    );
    keys.agree(&[
        ("schema.name.adjustment.mode", "none"),
        ("field.name.adjustment.mode", "none"),
        ("table.ignore.builtin", "true"),
        ("event.processing.failure.handling.mode", "fail"),
        ("inconsistent.schema.handling.mode", "fail"),
        ("skip.messages.without.change", "false"),
        ("include.schema.comments", "false"),
        ("enable.time.adjuster", "false"),
    ]);
}

fn operations(draft: &mut Draft, keys: &mut Keys, is_flat: bool) {
    let (tombstones, query) = (keys.flag("tombstones.on.delete"), keys.flag("include.query"));
    let letters = |list: &str| {
        let letters: Vec<_> = list.split(',').map(|letter| letter.trim().to_lowercase()).collect();
        letters.iter().all(|letter| ["c", "u", "d", "t", "none"].contains(&&**letter)).then_some(letters)
    };
    let letters = keys.known("skipped.operations", letters).unwrap_or(vec!["t".to_owned()]);
    let skips = |letter: &str| letters.iter().any(|other| other == letter);
    let skipped =
        [("c", "insert"), ("u", "update"), ("d", "delete")].into_iter().filter(|(letter, _)| skips(letter));
    draft.skip_operations(skipped.map(|(_, name)| name).collect());
    if !is_flat {
        draft.set_some("format.tombstones", tombstones);
        draft.set_some("format.query", query);
        draft.set_some("format.truncates", (!skips("t")).then_some(true));
    }
}

//! The settings of Debezium's MySQL and MariaDB connectors.

use tailrace_model::{Code, Error, Result};

use super::columns::{self, patterns};
use super::draft::Draft;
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

/// `worker` has the defaults for converters and for the producer. With `has_position`, no snapshot follows.
pub(super) fn translate(
    mut keys: Keys,
    mut worker: Keys,
    brokers: Option<&str>,
    has_position: bool,
) -> Result<(Draft, Connector)> {
    let advice = "give the file of a Debezium connector for MySQL or MariaDB";
    let class = keys.require(&["connector.class"], advice)?;
    if !class.ends_with("MySqlConnector") && !class.ends_with("MariaDbConnector") {
        return Err(Error::new(Code::Config, "the connector is not one for MySQL or MariaDB").fix(advice));
    }
    let prefix = keys.require(&["topic.prefix", "database.server.name"], advice)?;
    let mut draft = Draft::default();
    let connector = Connector { name: keys.take("name"), server: prefix.clone() };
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
    columns::translate(&mut draft, &mut keys);
    columns::keys(&mut draft, &mut keys);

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
    draft.refuse_any(
        &mut keys,
        &["skipped.operations", "gtid.source."],
        "Tailrace would send the changes that it holds back",
    );
    if !has_position
        && draft.get("source", "startup").is_none_or(|startup| startup.as_str() == Some("initial"))
    {
        let selective = ["snapshot.select.statement.overrides", "snapshot.include.collection.list"];
        draft.refuse_any(
            &mut keys,
            &selective,
            "the snapshot would read every row; with a position there is none",
        );
    }
    draft.list_rest("", &keys, &NEEDLESS);
    Ok((draft, connector))
}

fn tables(draft: &mut Draft, keys: &mut Keys) {
    let databases =
        patterns(draft, keys, &["database.include.list", "database.whitelist"], expressions::name);
    let tables = patterns(draft, keys, &["table.include.list", "table.whitelist"], expressions::table);
    let mut excluded = patterns(draft, keys, &["table.exclude.list", "table.blacklist"], expressions::table);
    excluded.extend(patterns(
        draft,
        keys,
        &["database.exclude.list", "database.blacklist"],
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

fn topics(draft: &mut Draft, keys: &mut Keys) {
    let dot = keys.take("topic.delimiter").unwrap_or(".".to_owned());
    draft.set("sink.topic", ["{name}", "{db}", "{table}"].join(&dot));
    draft.set_some(
        "sink.schema_topic",
        keys.flag("include.schema.changes").unwrap_or(true).then_some("{name}"),
    );
    let transactions = keys.take("topic.transaction");
    let heartbeats = keys.any(&["topic.heartbeat.prefix", "heartbeat.topics.prefix"]);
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
    let tombstones = keys.flag("tombstones.on.delete");
    let query = keys.flag("include.query");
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

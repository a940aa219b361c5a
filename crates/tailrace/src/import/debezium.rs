//! The settings of Debezium's MySQL and MariaDB connectors.

use tailrace_model::{Code, Error, Result};

use super::columns::{self, patterns};
use super::draft::{Draft, entry};
use super::keys::Keys;
use super::offsets::Connector;
use super::{converters, expressions, kafka, stores, topics, transforms};

const NEEDLESS: [&str; 25] = [
    "config.",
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
    certificates(&mut draft, &mut keys);
    tables(&mut draft, &mut keys);
    columns::booleans(&mut draft, &mut keys);
    columns::translate(&mut draft, &mut keys);
    columns::keys(&mut draft, &mut keys);

    let producer = keys
        .section("producer.override.")
        .over(worker.section("producer."))
        .over(worker.only("bootstrap.servers"));
    kafka::producer(&mut draft, "producer.override.", producer, brokers)?;
    topics::translate(&mut draft, &mut keys);
    values(&mut draft, &mut keys);
    let records = transforms::translate(&mut draft, &mut keys);
    let is_flat = records.is_flat;
    converters::translate(&mut draft, &mut keys, &mut worker, records);
    operations(&mut draft, &mut keys, is_flat);
    draft.refuse_any(
        &mut keys,
        &["skipped.operations", "gtid.source."],
        "Tailrace would send the changes that it holds back",
    );
    first_rows(&mut draft, &mut keys, has_position);
    draft.list_rest("", &keys, &NEEDLESS);
    Ok((draft, connector))
}

fn certificates(draft: &mut Draft, keys: &mut Keys) {
    let verifies = draft
        .get("source", "tls")
        .and_then(|tls| tls.get("mode")?.as_str())
        .is_some_and(|mode| mode.starts_with("verify"));
    for (store, key, file) in
        [("truststore", "source.tls.ca", "mysql-ca.pem"), ("keystore", "source.tls.cert", "mysql-client.pem")]
    {
        let name = format!("database.ssl.{store}");
        keys.take(&format!("{name}.password"));
        if keys.take(&name).is_some() && (verifies || store == "keystore") {
            stores::explain(draft, &name, file, store == "keystore");
            draft.set(key, file);
        }
    }
}

/// The condition of a SELECT that takes whole rows of one table.
fn condition_of(select: &str) -> Option<String> {
    let form = regex::Regex::new(
        r"(?is)^select\s+\*\s+from\s+[^\s(),]+(?:\s+where\s+(.*?))?(?:\s+order\s+by\s+[\w`\s,.]+?)?\s*;?$",
    )
    .ok()?;
    let condition = form.captures(select)?.get(1).map_or("TRUE", |found| found.as_str());
    let has_more = condition
        .split_whitespace()
        .any(|word| ["limit", "group", "having"].iter().any(|own| word.eq_ignore_ascii_case(own)));
    (!has_more && condition.parse::<tailrace_model::sql::Condition>().is_ok()).then(|| condition.to_owned())
}

/// What limits the first snapshot. After a position, that is only the snapshot of a table that is added later.
fn first_rows(draft: &mut Draft, keys: &mut Keys, has_position: bool) {
    const OVERRIDES: &str = "snapshot.select.statement.overrides";
    let listed = patterns(draft, keys, &["snapshot.include.collection.list"], expressions::table);
    let mut rule = |tables: Vec<String>, condition: &str| {
        draft.push("rules", entry([("tables", tables.into()), ("snapshot_where", condition.into())]))
    };
    if !listed.is_empty() {
        rule(vec!["*.*".to_owned()], "FALSE");
        rule(listed.clone(), "TRUE");
    }
    let is_read = |table: &String| {
        listed.is_empty() || listed.iter().any(|own| tailrace_model::pattern::matches(own, table, true))
    };
    for table in keys.list(OVERRIDES) {
        if let Some(condition) =
            keys.known(&format!("{OVERRIDES}.{table}"), condition_of).filter(|_| is_read(&table))
        {
            rule(vec![format!("/{}/", regex::escape(&table))], &condition);
        }
    }
    let takes_snapshot = draft
        .get("source", "startup")
        .is_none_or(|word| matches!(word.as_str(), Some("initial" | "snapshot-only")));
    if takes_snapshot && !has_position {
        draft.refuse_any(
            keys,
            &[OVERRIDES],
            "it is more than SELECT * with a condition on the row; with a position there is no snapshot",
        );
    }
    keys.section(OVERRIDES);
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
        ("initial_only", "snapshot-only"),
        ("when_needed", "initial"),
        ("no_data", "latest"),
        ("schema_only", "latest"),
        ("recovery", "latest"),
        ("schema_only_recovery", "latest"),
        ("never", "earliest"),
    ];
    draft.set_some("source.startup", keys.word("snapshot.mode", &modes));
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

//! Debezium's topics, and how Kafka Connect creates them.

use toml::Table;

use super::draft::{Draft, entry};
use super::expressions;
use super::keys::Keys;

pub(super) fn translate(draft: &mut Draft, keys: &mut Keys) {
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
    signals(draft, keys);
    creation(draft, keys);
}

fn signals(draft: &mut Draft, keys: &mut Keys) {
    let has_channel = keys.list("signal.enabled.channels").iter().any(|name| name == "kafka");
    // Before Debezium 2.3 there were no channels.
    let topic = keys.take("signal.kafka.topic").or(has_channel.then(|| "{name}-signal".to_owned()));
    if topic.is_some()
        && keys.take("signal.kafka.bootstrap.servers").is_some_and(|own| own != draft.cluster.brokers)
    {
        draft.note("signals are read from the sink's cluster, and signal.kafka.bootstrap.servers names other brokers");
    }
    draft.set_some("sink.signal_topic", topic);
    if keys.take("signal.data.collection").is_some() {
        draft.note("rows in the signal table ask for nothing; use Kafka's signals, or `tailrace snapshot`");
    }
}

fn creation(draft: &mut Draft, keys: &mut Keys) {
    let mut default = keys.section("topic.creation.default.");
    draft.set_some("sink.partitions", default.number("partitions").filter(|count| *count > 0));
    draft.set_some("sink.replication", default.number("replication.factor").filter(|count| *count > 0));
    draft.set_some("sink.retention_ms", default.number("retention.ms"));
    draft.set_some("sink.compact", default.word("cleanup.policy", &[("compact", true), ("delete", false)]));

    for name in keys.list("topic.creation.groups").into_iter().filter(|name| name != "default") {
        let mut own = keys.section(&format!("topic.creation.{name}."));
        let mut patterns = |key| {
            expressions::split(&own.take(key).unwrap_or_default())
                .into_iter()
                .map(expressions::name)
                .collect::<Option<Vec<_>>>()
        };
        let Some((names, exclude)) = patterns("include").zip(patterns("exclude")) else {
            draft
                .lose(&format!("topic.creation.{name}.*"), "one of its expressions needs what only Java has");
            continue;
        };
        let mut group = entry([("names", names.into()), ("exclude", exclude.into())]);
        for (from, to) in [("partitions", "partitions"), ("replication.factor", "replication")] {
            group.extend(
                own.number(from).filter(|count| *count > 0).map(|count| (to.to_owned(), count.into())),
            );
        }
        push(draft, group, own);
    }
    if !default.names().is_empty() {
        push(draft, entry([("names", vec!["*"].into())]), default);
    }
}

fn push(draft: &mut Draft, mut group: Table, config: Keys) {
    group.insert(
        "config".to_owned(),
        Table::from_iter(config.into_pairs().map(|(key, value)| (key, value.into()))).into(),
    );
    draft.push("topics", group);
}

//! Canal's settings and cursor.

use std::path::Path;

use serde_json::Value;
use tailrace_model::text::{self, limit};
use tailrace_model::url::is_legal;
use tailrace_model::{Code, Error, Result};

use super::draft::{Draft, Stored, entry};
use super::keys::{Keys, unreadable};
use super::{expressions, kafka, queues};

const NEEDLESS: [&str; 37] = [
    "canal.id",
    "canal.ip",
    "canal.port",
    "canal.register.",
    "canal.metrics.",
    "canal.admin.",
    "canal.user",
    "canal.passwd",
    "canal.zk",
    "canal.zookeeper.",
    "canal.withoutNetty",
    "canal.file.",
    "canal.conf.",
    "canal.auto.",
    "canal.destinations",
    "canal.instance.memory.",
    "canal.instance.detecting.",
    "canal.instance.transaction.",
    "canal.instance.fallback",
    "canal.instance.network.",
    "canal.instance.binlog.",
    "canal.instance.get.",
    "canal.instance.parser.",
    "canal.instance.tsdb.",
    "canal.instance.global.",
    "canal.instance.gtidon",
    "canal.instance.mysql.slaveId",
    "canal.instance.connectionCharset",
    "canal.instance.filter.druid.",
    "canal.instance.filter.table.error",
    "canal.instance.filter.transaction.",
    "canal.instance.filter.query.d",
    "canal.mq.canal",
    "canal.mq.accessChannel",
    "canal.mq.send.",
    "canal.mq.build.",
    "canal.instance.defaultDatabaseName",
];

/// `instance` is the name of the file's folder.
pub(super) fn translate(mut keys: Keys, instance: Option<&str>, brokers: Option<&str>) -> Result<Draft> {
    let mut draft = Draft::default();
    let advice = "give an instance.properties";
    let is_legal = |name: &&str| is_legal(name) && !name.starts_with('.');
    draft.set("name", instance.filter(is_legal).unwrap_or("canal"));
    let addresses = [
        Some(keys.require(&["canal.instance.master.address"], advice)?),
        keys.take("canal.instance.standby.address"),
    ];
    let host = |text: String| {
        text.rsplit_once(':')
            .map_or((text.clone(), "3306".to_owned()), |(host, port)| (host.to_owned(), port.to_owned()))
    };
    let hosts: Vec<_> = addresses.into_iter().flatten().map(host).collect();
    let user = keys.require(&["canal.instance.dbUsername"], advice)?;
    draft.set_source(&user, keys.take("canal.instance.dbPassword").as_deref(), &hosts);
    draft.set_tls(&mut keys, "canal.instance.master.sslMode");
    start(&mut draft, &mut keys);
    filter(&mut draft, &mut keys);
    draft.set("format.envelope", "canal-json");
    match keys.take("canal.serverMode").map(|mode| mode.to_lowercase()).as_deref() {
        Some("pulsarmq") if brokers.is_none() => queues::pulsar(&mut draft, &mut keys)?,
        Some("rocketmq") if brokers.is_none() => queues::rocketmq(&mut draft, &mut keys)?,
        mode => {
            if mode.is_some_and(|mode| mode != "kafka") {
                draft.lose("canal.serverMode", "the config writes to Kafka");
            }
            producer(&mut draft, &mut keys, brokers)?
        }
    }
    topics(&mut draft, &mut keys);
    partitions(&mut draft, &mut keys);
    keys.agree(&[
        ("canal.mq.flatMessage", "true"),
        ("canal.mq.database.hash", "true"),
        ("canal.instance.filter.rows", "false"),
        ("canal.instance.enableDruid", "false"),
        ("canal.instance.multi.stream.on", "false"),
        ("canal.mq.enableDynamicQueuePartition", "false"),
    ]);
    let filters =
        ["regex", "black.", "field", "rows", "dml."].map(|name| format!("canal.instance.filter.{name}"));
    draft.refuse_any(
        &mut keys,
        &filters.each_ref().map(String::as_str),
        "this filter can't be said in a config",
    );
    draft.list_rest("", &keys, &[&NEEDLESS[..], &["kafka.", "rocketmq.", "rabbitmq.", "pulsarmq."]].concat());
    Ok(draft)
}

fn producer(draft: &mut Draft, keys: &mut Keys, brokers: Option<&str>) -> Result<()> {
    let mut producer = keys.section("kafka.");
    let older = keys.take("canal.mq.servers");
    if producer.word("kerberos.enable", &[("false", ())]).is_some() {
        producer.section("kerberos.");
    }
    let brokers =
        brokers.or(if producer.get("bootstrap.servers").is_none() { older.as_deref() } else { None });
    kafka::producer(draft, "kafka.", producer, brokers)
}

fn start(draft: &mut Draft, keys: &mut Keys) {
    draft.set("source.startup", "latest");
    let millis =
        keys.number("canal.instance.master.timestamp").and_then(chrono::DateTime::from_timestamp_millis);
    draft.set_some("source.startup", millis.map(|time| entry([("timestamp", time.to_rfc3339().into())])));
    if let Some(file) = keys.take("canal.instance.master.journal.name") {
        let offset = keys.number("canal.instance.master.position").map_or(4, i64::unsigned_abs);
        draft.start_at(&Stored { file, offset, ..Stored::default() });
    }
    if let Some(set) = keys.take("canal.instance.master.gtid")
        && keys.get("canal.instance.gtidon") == Some("true")
    {
        draft.set("source.startup", entry([("gtid", set.into())]));
    }
}

fn tables(list: &str) -> Option<Vec<String>> {
    expressions::split(list).into_iter().map(expressions::table).collect()
}

fn filter(draft: &mut Draft, keys: &mut Keys) {
    let included = keys.known("canal.instance.filter.regex", tables).filter(|list| list != &["*.*"]);
    let mut excluded = keys.known("canal.instance.filter.black.regex", tables).unwrap_or_default();
    // These are not captured anyway.
    excluded.retain(|pattern| !pattern.starts_with(r"/mysql\.") || pattern.contains('|'));
    draft.set_list("source.tables", included.unwrap_or_default());
    draft.set_list("source.exclude_tables", excluded);
    for (from, to) in [
        ("canal.instance.filter.field", "include_columns"),
        ("canal.instance.filter.black.field", "exclude_columns"),
    ] {
        let rule = |text: &str| {
            let (table, columns) = text.trim().split_once(':')?;
            let columns = Vec::from_iter(columns.split('/').map(str::trim));
            Some(entry([("tables", vec![table.trim()].into()), (to, columns.into())]))
        };
        let rules: Option<Vec<_>> = keys.known(from, |list| list.split(',').map(rule).collect());
        rules.into_iter().flatten().for_each(|rule| draft.push_optional_rule(rule));
    }
    let is_skipped = |name: &&str| keys.flag(&format!("canal.instance.filter.dml.{name}")) == Some(true);
    draft.skip_operations(["insert", "update", "delete"].into_iter().filter(is_skipped).collect());
}

/// An entry of `canal.mq.dynamicTopic`: whether it names tables or databases, their pattern, and their topic.
fn dynamic_topic(text: &str) -> Option<(bool, String, String)> {
    let (topic, expression) =
        text.split_once(':').map_or((None, text), |(topic, expression)| (Some(topic), expression));
    // A wildcard with no escaped dot is one for databases.
    let is_table =
        if expressions::is_plain(expression) { expression.contains('.') } else { expression.contains(r"\.") };
    let tables = if is_table { expressions::table(expression) } else { expressions::tables_of(expression) }?;
    let own = match (expressions::is_plain(expression), is_table) {
        (true, _) => expression.replace('\\', "").to_lowercase(),
        (false, true) => "{db}.{table}".to_owned(),
        (false, false) => "{db}".to_owned(),
    };
    Some((is_table, tables, topic.map_or(own, str::to_owned).replace('.', "_")))
}

fn topics(draft: &mut Draft, keys: &mut Keys) {
    let topic = keys.take("canal.mq.topic").unwrap_or("example".to_owned());
    draft.set(
        "sink.topic",
        if keys.get("canal.mq.dynamicTopic").is_some() { topic.replace('.', "_") } else { topic },
    );
    let sends_ddl = keys.flag("canal.instance.filter.query.ddl") != Some(true);
    draft.set_some("sink.schema_topic", sends_ddl.then_some("{topic}"));
    let entries = |list: &str| list.split([',', ';']).map(str::trim).rev().map(dynamic_topic).collect();
    let mut entries: Vec<_> = keys.known("canal.mq.dynamicTopic", entries).unwrap_or_default();
    // There a table's entry wins, and else the first; here the last rule does.
    entries.sort_by_key(|(is_table, ..)| *is_table);
    if entries.iter().any(|(_, _, topic)| topic.contains('{')) {
        draft.note("Canal writes a topic's name in lower case, so give a table with capitals a `topic` of its own in `[[rules]]`");
    }
    for (_, tables, topic) in entries {
        draft.push("rules", entry([("tables", vec![tables].into()), ("topic", topic.into())]));
    }
}

fn partitions(draft: &mut Draft, keys: &mut Keys) {
    let rule = |text: &str| {
        let (tables, columns) = text.trim().rsplit_once(':').unwrap_or((text.trim(), ""));
        let way = match columns {
            "" => ("partition_by", "table".into()),
            "$pk$" => ("partition_by", "key".into()),
            names => ("partition_columns", Vec::from_iter(names.split('^')).into()),
        };
        Some(entry([("tables", vec![expressions::table(tables)?].into()), way]))
    };
    let rules: Option<Vec<_>> =
        keys.known("canal.mq.partitionHash", |list| list.split([',', ';']).rev().map(rule).collect());
    draft.push("rules", entry([("tables", vec!["*.*"].into()), ("partition_by", "nothing".into())]));
    match (rules, keys.number("canal.mq.partitionsNum").filter(|count| *count > 1)) {
        (Some(rules), Some(count)) => {
            keys.take("canal.mq.partition");
            draft.set("sink.partitions", count);
            draft.note(format!("rows keep their partitions only in topics that have exactly {count}"));
            for rule in rules {
                draft.push_optional_rule(rule);
            }
        }
        _ => keys.agree(&[("canal.mq.partition", "0")]),
    }
}

/// It names the last event that the client has acknowledged. Canal spells its key `postion`.
pub(super) fn parse_cursor(text: &str) -> Option<Stored> {
    let root: Value = serde_json::from_str(text).ok()?;
    let cursor = match root["clientDatas"].as_array().map(Vec::as_slice) {
        Some([only]) => &only["cursor"],
        Some(_) => return None,
        None => &root,
    };
    let place = &cursor["postion"];
    let file = place["journalName"].as_str()?.to_owned();
    let offset = place["position"].as_u64()?;
    Some(Stored { file, offset, events: 1, ..Stored::default() })
}

pub(super) fn cursor(path: &Path) -> Result<Stored> {
    let text = text::read(path, limit::SETTINGS).map_err(|error| unreadable(path, error))?;
    parse_cursor(&text).ok_or_else(|| {
        Error::new(Code::StartPoint, format!("{} does not have one cursor of Canal's", path.display()))
            .fix("give the instance's meta.dat, or the node /otter/canal/destinations/NAME/1001/cursor")
    })
}

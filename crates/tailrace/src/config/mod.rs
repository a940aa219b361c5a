//! From a config file to a pipeline's [`Settings`].

pub(crate) mod checks;
mod digests;
mod document;
mod file;
mod logins;
mod messages;
mod pravega;
mod queues;
mod reference;
mod shards;
mod startup;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use checks::{check_expressions, check_globs, refuse};
use document::{Document, Environment, after_guess, nearest};
use file::{Config, SinkKind};
use shards::Server;
use tailrace_format::Subjects;
use tailrace_model::text::{self, limit};
use tailrace_model::url::is_legal;
use tailrace_model::{Code, Error, Result, Secret, TableFilter, TableName, Zone};
use tailrace_mysql::Endpoint;
use tailrace_runtime::{Output, PipelineSettings, Settings, SnapshotSettings, Startup, VerifySchedule};
use tailrace_sink::{KafkaOptions, TopicOptions};
use toml::Value;

pub(crate) use reference::{json_schema, reference_page};
pub(crate) use shards::{choose, one};

/// One pipeline, or one for each shard.
pub(crate) fn load(path: &Path) -> Result<Vec<Settings>> {
    let (origin, text) = read(path)?;
    parse(Some(&origin), &text, path.parent().unwrap_or(Path::new("")), &environment)
}

/// A variable, or for `file:PATH:KEY` a value in a Java properties file.
pub(crate) fn environment(name: &str) -> Option<String> {
    let Some(place) = name.strip_prefix("file:") else { return std::env::var(name).ok() };
    let (path, key) = place.rsplit_once(':')?;
    let all = text::read(Path::new(path), limit::SETTINGS).ok()?;
    let mut found = None;
    let mut properties =
        java_properties::PropertiesIter::new_with_encoding(all.as_bytes(), encoding_rs::UTF_8);
    properties.read_into(|name, value| found = (name == key).then_some(value).or(found.take())).ok()?;
    found
}

/// The name by which errors know a config, and its text.
pub(crate) fn read(path: &Path) -> Result<(String, String)> {
    let origin = path.display().to_string();
    // A URL in the place of a file has a password in it.
    let shown = if origin.contains("://") { "a config" } else { &origin };
    let text = text::read(path, limit::SETTINGS).map_err(|error| {
        Error::new(Code::Config, format!("cannot read {shown}"))
            .cause(error)
            .fix("give the path of a TOML file, which `tailrace init` writes; a URL goes after `--source`")
    })?;
    Ok((origin, text))
}

/// Paths are relative to `base`.
pub(crate) fn parse(
    origin: Option<&str>,
    text: &str,
    base: &Path,
    environment: Environment<'_>,
) -> Result<Vec<Settings>> {
    let (document, config): (_, Config) = Document::read(origin, text, environment)?;
    if !is_legal(&config.name) || config.name.starts_with('.') || config.name.len() > 200 {
        return Err(document
            .error("name", "cannot name a topic")
            .fix("use letters, digits, `.`, `_` and `-`"));
    }
    if config.monitor.stall_seconds < 3 {
        return Err(document
            .error("monitor.stall_seconds", "is less than an idle server's silences")
            .fix("give it 3 or more"));
    }
    messages::check(&document, &config)?;
    let digests = digests::of(text);
    let settings =
        |server| Ok(Settings { digests: digests.clone(), ..settings(&document, &config, server, base)? });
    shards::servers(&document, &config)?.iter().map(settings).collect()
}

fn settings(document: &Document<'_>, config: &Config, server: &Server<'_>, base: &Path) -> Result<Settings> {
    let (endpoint, replica) = logins::endpoints(document, &config.source, server, base)?;
    let sink = &config.sink;
    let startup = server
        .startup
        .as_ref()
        .map_or(Ok(Startup::Initial), |(key, value)| startup::read(document, key, value))?;
    let name = server.shard.map_or(config.name.clone(), |shard| format!("{}.{shard}", config.name));
    let folder = base.join(&config.state_dir).join(&name);
    let pipeline = PipelineSettings {
        filter: filter(document, &config.source, &endpoint)?,
        zone: server.time_zone.as_ref().map(|(key, name)| zone(document, key, name)).transpose()?,
        folder,
        snapshot: SnapshotSettings {
            chunk_rows: config.snapshot.chunk_rows.get().into(),
            parallelism: config.snapshot.parallelism.get().into(),
            rows_per_second: config.snapshot.rows_per_second.map(u64::from),
            new_tables: config.snapshot.new_tables.unwrap_or(startup != Startup::Latest),
        },
        subjects: match &config.registry {
            // A group has a type for each table.
            _ if sink.kind == SinkKind::Pravega => Subjects::Record,
            registry => registry.as_ref().map(|registry| registry.subjects).unwrap_or_default(),
        },
        name,
        prefix: config.name.clone(),
        shard: server.shard.cloned(),
        startup,
        unlogged: config.unlogged,
        on_purged: config.source.on_purged,
        on_table_error: config.source.on_table_error,
        skip_transactions: server.skip_transactions.to_vec(),
        trusts_printed_labels: config.source.trust_printed_labels,
        format: config.format.clone(),
        topic: sink.topic.clone(),
        renames: messages::renames(document, config)?,
        schema_topic: sink.schema_topic.clone(),
        dead_letter_topic: sink.dead_letter_topic.clone(),
        transaction_topic: sink.transaction_topic.clone(),
        heartbeat: sink
            .heartbeat_ms
            .map(|time| (Duration::from_millis(time.get().into()), sink.heartbeat_topic.clone())),
        rules: config.rules.clone(),
    };
    let output = output(document, config, server.shard, [base, &pipeline.folder])?;
    Ok(Settings {
        verify: verify_schedule(document, &config.verify, pipeline.can_read_back(&output.traits()))?,
        output,
        registry: logins::registry(document, config, pravega::groups(document, config)?, base)?,
        signal_topic: sink.signal_topic.as_ref().map(|topic| pipeline.fill(topic, &TableName::new("", ""))),
        pipeline,
        replica,
        is_snapshot_only: server
            .startup
            .as_ref()
            .is_some_and(|(_, value)| value.as_str() == Some(startup::SNAPSHOT_ONLY)),
        endpoint,
        stall_after: Duration::from_secs(config.monitor.stall_seconds.into()),
        digests: BTreeMap::new(),
        metric_tables: config.monitor.metric_tables as usize,
    })
}

fn verify_schedule(
    document: &Document<'_>,
    verify: &file::Verify,
    can_read_back: bool,
) -> Result<Option<VerifySchedule>> {
    let conflicts = [
        (verify.repair && verify.every.is_none(), "repair", "needs `verify.every`"),
        (
            verify.every.is_some() && !can_read_back,
            "every",
            "needs Kafka, Pulsar, RocketMQ, or a file that shows each delete",
        ),
    ];
    refuse(document, "verify.", &conflicts)?;
    let Some(text) = &verify.every else { return Ok(None) };
    let every = humantime::parse_duration(&text.to_lowercase()).ok().filter(|time| time.as_secs() > 0);
    let every = every.ok_or_else(|| {
        document
            .error("verify.every", "is not a time of a second or more")
            .fix("write a number with its unit, as in \"30m\", \"24h\" or \"7d\"")
    })?;
    Ok(Some(VerifySchedule { every, repairs: verify.repair, rows_per_second: verify.rows_per_second.get() }))
}

fn filter(document: &Document<'_>, source: &file::Source, endpoint: &Endpoint) -> Result<TableFilter> {
    for (key, patterns) in
        [("source.tables", &source.tables), ("source.exclude_tables", &source.exclude_tables)]
    {
        check_globs(document, key, patterns)?;
    }
    check_expressions(document, "source.databases", &source.databases)?;
    Ok(TableFilter {
        databases: if source.databases.is_empty() {
            endpoint.database.iter().cloned().collect()
        } else {
            source.databases.clone()
        },
        tables: source.tables.clone(),
        exclude_tables: source.exclude_tables.clone(),
        ignore_case: false,
    })
}

fn zone(document: &Document<'_>, key: &str, name: &str) -> Result<Zone> {
    name.parse().map_err(|()| {
        let guess =
            nearest(name, Zone::all_named().map(|zone| zone.to_string()).filter(|name| name.contains('/')));
        document
            .error(key, format_args!("has the unknown zone `{name}`"))
            .fix(after_guess(guess, "It takes an IANA name, or an offset such as \"+08:00\""))
    })
}

fn output(
    document: &Document<'_>,
    config: &Config,
    shard: Option<&String>,
    [base, folder]: [&Path; 2],
) -> Result<Output> {
    let sink = &config.sink;
    let missing =
        |key, example| document.error(key, "is missing").fix(format!("add a line such as {example}"));
    let with_key = sink.with_key;
    let is_of = |kinds: &[SinkKind]| kinds.contains(&sink.kind);
    let has_user = is_of(&[SinkKind::Pravega, SinkKind::Rocketmq]);
    let (is_pulsar, has_url) = (is_of(&[SinkKind::Pulsar]), is_of(&[SinkKind::Pulsar, SinkKind::Rocketmq]));
    let unused = [
        (sink.user.is_some() && !has_user, "user"),
        (sink.password.is_some() && !has_user, "password"),
        (sink.password_file.is_some() && !has_user, "password_file"),
        (sink.ca.is_some() && !has_user && !is_pulsar, "ca"),
        (sink.token.is_some() && !is_pulsar, "token"),
        (sink.token_file.is_some() && !is_pulsar, "token_file"),
        (sink.admin_url.is_some() && !is_pulsar, "admin_url"),
        (sink.url.is_some() && !has_url, "url"),
    ];
    let only = match sink.kind {
        SinkKind::Kafka => "is not for Kafka, which has `sink.brokers` and its login in `[sink.properties]`",
        _ => "is not for this `sink.kind`",
    };
    refuse(document, "sink.", &unused.map(|(is_set, key)| (is_set, key, only)))?;
    Ok(match sink.kind {
        SinkKind::Stdout => Output::Stdout { with_key },
        SinkKind::File => {
            let path = sink.path.as_ref().ok_or_else(|| missing("sink.path", r#"path = "changes.jsonl""#))?;
            let text = path.to_string_lossy();
            if shard.is_some() != text.contains("{shard}") {
                return Err(document
                    .error("sink.path", "must have `{shard}` just if there are `[[shards]]`")
                    .fix("give each pipeline a file of its own"));
            }
            Output::File {
                path: base.join(shard.map_or(path.clone(), |name| text.replace("{shard}", name).into())),
                with_key,
            }
        }
        SinkKind::Pravega => pravega::output(document, sink, [base, folder])?,
        SinkKind::Pulsar => queues::pulsar(document, config, [base, folder])?,
        SinkKind::Rocketmq => queues::rocketmq(document, config, [base, folder])?,
        SinkKind::Kafka => {
            let brokers = sink.brokers.clone().filter(|brokers| !brokers.trim().is_empty());
            let mut properties = BTreeMap::new();
            for (key, value) in &sink.properties {
                add_property(document, key, value, base, &mut properties)?;
            }
            Output::Kafka(KafkaOptions {
                brokers: brokers.ok_or_else(|| missing("sink.brokers", r#"brokers = "127.0.0.1:9092""#))?,
                delivery: sink.delivery.unwrap_or_default(),
                topics: TopicOptions {
                    partitions: sink.partitions.map(u16::from),
                    replication: sink.replication.map(u8::from),
                    retention_ms: sink.retention_ms,
                    compact: sink.compact,
                    groups: messages::topic_groups(document, config)?,
                },
                properties,
                ..KafkaOptions::default()
            })
        }
    })
}

fn add_property(
    document: &Document<'_>,
    key: &str,
    value: &Value,
    base: &Path,
    into: &mut BTreeMap<String, Secret>,
) -> Result<()> {
    let text = match value {
        // A dotted key without quotes.
        Value::Table(inner) => {
            return inner.iter().try_for_each(|(rest, value)| {
                add_property(document, &format!("{key}.{rest}"), value, base, into)
            });
        }
        Value::String(path)
            if (key.ends_with(".location") || key.ends_with(".keytab")) && path != "probe" =>
        {
            base.join(path).display().to_string()
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    if let Some(reason) = tailrace_sink::Kafka::refuses_property(key, &text) {
        return Err(document
            .error(&format!("sink.properties.{key}"), "cannot be used")
            .cause(reason)
            .fix("remove it, or see librdkafka's CONFIGURATION.md; Java's client has other names"));
    }
    into.insert(key.to_owned(), Secret::new(text));
    Ok(())
}

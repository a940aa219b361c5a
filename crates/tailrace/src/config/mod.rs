//! From a config file to a pipeline's [`Settings`].

mod document;
mod file;
mod messages;
mod reference;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use document::{Document, Environment, nearest};
use file::{Config, SinkKind};
pub(crate) use reference::{json_schema, reference_page};
use tailrace_engine::{Output, Settings, SnapshotSettings, Startup};
use tailrace_model::{Code, Error, Position, Result, Secret, TableFilter, Zone};
use tailrace_mysql::Endpoint;
use tailrace_sink::{KafkaOptions, TopicOptions};
use toml::Value;

pub(crate) fn load(path: &Path) -> Result<Settings> {
    let origin = path.display().to_string();
    // A URL in the place of a file has a password in it.
    let shown = if origin.contains("://") { "a config" } else { &origin };
    let text = std::fs::read_to_string(path).map_err(|error| {
        Error::new(Code::Config, format!("cannot read {shown}"))
            .cause(error)
            .fix("give the path of a TOML file, which `tailrace init` writes; a URL goes after `--source`")
    })?;
    parse(Some(&origin), &text, path.parent().unwrap_or(Path::new("")), &|name| std::env::var(name).ok())
}

/// Paths are relative to `base`.
pub(crate) fn parse(
    origin: Option<&str>,
    text: &str,
    base: &Path,
    environment: Environment<'_>,
) -> Result<Settings> {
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
    let endpoint = endpoint(&document, &config.source, base)?;
    let startup =
        config.source.startup.as_ref().map_or(Ok(Startup::Initial), |value| startup(&document, value))?;
    Ok(Settings {
        folder: base.join(&config.state_dir).join(&config.name),
        filter: filter(&document, &config.source, &endpoint)?,
        zone: config.source.time_zone.as_deref().map(|name| zone(&document, name)).transpose()?,
        output: output(&document, &config.sink, base)?,
        snapshot: SnapshotSettings {
            chunk_rows: config.snapshot.chunk_rows.get().into(),
            parallelism: config.snapshot.parallelism.get().into(),
            rows_per_second: config.snapshot.rows_per_second.map(u64::from),
            new_tables: config.snapshot.new_tables.unwrap_or(startup == Startup::Initial),
            after_ddl: config.snapshot.after_ddl,
        },
        registry: messages::registry(&document, &config, base)?,
        subjects: config.registry.map(|registry| registry.subjects).unwrap_or_default(),
        name: config.name,
        endpoint,
        startup,
        on_purged: config.source.on_purged,
        on_table_error: config.source.on_table_error,
        stall_after: Duration::from_secs(config.monitor.stall_seconds.into()),
        metric_tables: config.monitor.metric_tables as usize,
        skip_transactions: config.source.skip_transactions,
        format: config.format,
        topic: config.sink.topic,
        schema_topic: config.sink.schema_topic,
        dead_letter_topic: config.sink.dead_letter_topic,
        transaction_topic: config.sink.transaction_topic,
        heartbeat: config
            .sink
            .heartbeat_ms
            .map(|time| (Duration::from_millis(time.get().into()), config.sink.heartbeat_topic)),
        rules: config.rules,
    })
}

fn is_legal(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn endpoint(document: &Document<'_>, source: &file::Source, base: &Path) -> Result<Endpoint> {
    let mut endpoint = Endpoint::parse(source.url.expose()).map_err(|reason| {
        document
            .error("source.url", format_args!("cannot be used: {reason}"))
            .fix("write mysql://user:password@host:port")
    })?;
    if let Some(path) = &source.password_file {
        let text = std::fs::read_to_string(base.join(path)).map_err(|error| {
            document.error("source.password_file", "cannot be read").cause(error).fix("correct the path")
        })?;
        endpoint.password = Secret::new(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']));
    }
    endpoint.tls.mode = source.tls.mode.or(endpoint.tls.mode);
    endpoint.tls.ca = source.tls.ca.as_ref().or(endpoint.tls.ca.as_ref()).map(|path| base.join(path));
    Ok(endpoint)
}

fn check_globs(document: &Document<'_>, key: &str, patterns: &[String]) -> Result<()> {
    patterns.iter().find(|pattern| !pattern.contains(['.', '*'])).map_or(Ok(()), |pattern| {
        Err(document
            .error(key, format_args!("has `{pattern}`, which names no database"))
            .fix(format!("write `db.{pattern}` or `*.{pattern}`")))
    })
}

fn filter(document: &Document<'_>, source: &file::Source, endpoint: &Endpoint) -> Result<TableFilter> {
    for (key, patterns) in
        [("source.tables", &source.tables), ("source.exclude_tables", &source.exclude_tables)]
    {
        check_globs(document, key, patterns)?;
    }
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

fn zone(document: &Document<'_>, name: &str) -> Result<Zone> {
    name.parse().map_err(|()| {
        let guess =
            nearest(name, Zone::all_named().map(|zone| zone.to_string()).filter(|name| name.contains('/')));
        document.error("source.time_zone", format_args!("has the unknown zone `{name}`")).fix(format!(
            "{} It takes an IANA name, or an offset such as \"+08:00\"",
            guess.unwrap_or_default()
        ))
    })
}

fn startup(document: &Document<'_>, value: &Value) -> Result<Startup> {
    const FORMS: &str = r#"It takes "initial", "latest", "earliest", { file = "binlog.000007", position = 4 }, { gtid = "…" } or { timestamp = "2024-03-01T08:00:00+08:00" }"#;
    let wrong = |what: &str, guess: Option<String>| {
        document
            .error("source.startup", what)
            .fix(format!("{} {FORMS}", guess.unwrap_or_default()).trim_start())
    };
    let table = match value {
        Value::Table(table) => table,
        Value::String(word) => {
            let words =
                [("initial", Startup::Initial), ("latest", Startup::Latest), ("earliest", Startup::Earliest)];
            let guess = nearest(word, words.iter().map(|(known, _)| known));
            let found = words.into_iter().find(|(known, _)| known == word).map(|(_, startup)| startup);
            return found.ok_or_else(|| wrong(&format!("has the unknown value `{word}`"), guess));
        }
        _ => return Err(wrong("is neither a word nor a table", None)),
    };
    let keys = ["file", "position", "gtid", "timestamp"];
    if let Some(key) = table.keys().find(|key| !keys.contains(&key.as_str())) {
        return Err(wrong(&format!("has the unknown key `{key}`"), nearest(key, keys)));
    }
    match keys.map(|key| table.get(key)) {
        [Some(Value::String(file)), None, None, None] => Ok(Startup::Position(Position::start_of(file))),
        [Some(Value::String(file)), Some(Value::Integer(offset @ 4..)), None, None] => {
            Ok(Startup::Position(Position::new(file, offset.unsigned_abs())))
        }
        [None, None, Some(Value::String(set)), None] => {
            set.parse().map(Startup::After).map_err(|_| wrong("has a `gtid` that is not a GTID set", None))
        }
        [None, None, None, Some(time)] => {
            let text = time
                .as_datetime()
                .map_or_else(|| time.as_str().unwrap_or_default().to_owned(), ToString::to_string);
            let time = chrono::DateTime::parse_from_rfc3339(&text);
            time.map(|time| Startup::Time(time.timestamp_micros()))
                .map_err(|_| wrong("has a `timestamp` that is not RFC 3339, with an offset", None))
        }
        _ => Err(wrong("does not name one start point", None)),
    }
}

fn output(document: &Document<'_>, sink: &file::Sink, base: &Path) -> Result<Output> {
    let missing =
        |key, example| document.error(key, "is missing").fix(format!("add a line such as {example}"));
    let with_key = sink.with_key;
    Ok(match sink.kind {
        SinkKind::Stdout => Output::Stdout { with_key },
        SinkKind::File => {
            let path = sink.path.as_ref().ok_or_else(|| missing("sink.path", r#"path = "changes.jsonl""#))?;
            Output::File { path: base.join(path), with_key }
        }
        SinkKind::Kafka => {
            let brokers = sink.brokers.clone().filter(|brokers| !brokers.trim().is_empty());
            let mut properties = BTreeMap::new();
            for (key, value) in &sink.properties {
                add_property(document, key, value, base, &mut properties)?;
            }
            Output::Kafka(KafkaOptions {
                brokers: brokers.ok_or_else(|| missing("sink.brokers", r#"brokers = "127.0.0.1:9092""#))?,
                delivery: sink.delivery,
                topics: TopicOptions {
                    partitions: sink.partitions.map(u16::from),
                    replication: sink.replication.map(u8::from),
                    retention_ms: sink.retention_ms,
                    compact: sink.compact,
                },
                properties,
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
        Value::String(path) if key.ends_with(".location") && path != "probe" => {
            base.join(path).display().to_string()
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    if let Some(reason) = KafkaOptions::refuses_property(key, &text) {
        return Err(document
            .error(&format!("sink.properties.{key}"), "cannot be used")
            .cause(reason)
            .fix("remove it, or see librdkafka's CONFIGURATION.md; Java's client has other names"));
    }
    into.insert(key.to_owned(), Secret::new(text));
    Ok(())
}

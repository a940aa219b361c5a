//! Maxwell's settings and position.

use std::collections::BTreeMap;

use tailrace_model::url::in_url;
use tailrace_model::{Code, Error, Result, Secret, Stop, pattern};
use tailrace_mysql::{Connection, Endpoint, Server};

use super::conditions;
use super::draft::{Draft, Stored, entry};
use super::kafka;
use super::keys::Keys;

const NEEDLESS: [&str; 18] = [
    "log_level",
    "daemon",
    "schema_",
    "replica_server_id",
    "master_recovery",
    "gtid_mode",
    "recapture_schema",
    "max_schemas",
    "binlog_",
    "producer_ack_timeout",
    "ignore_producer_error",
    "kafka_version",
    "metrics_",
    "http_",
    "bootstrapper",
    "buffer_memory_usage",
    "jdbc_options",
    "replication_",
];
const FIELDS: [(&str, &str); 6] = [
    ("output_binlog_position", "position"),
    ("output_gtid_position", "gtid"),
    ("output_server_id", "server_id"),
    ("output_thread_id", "thread_id"),
    ("output_primary_keys", "primary_key"),
    ("output_primary_key_columns", "primary_key_columns"),
];

fn account(keys: &mut Keys, prefix: &str) -> Result<(String, Option<String>, (String, String))> {
    let mut take = |key: &str| keys.take(&format!("{prefix}{key}"));
    let password = take("password");
    let host = (take("host").unwrap_or("localhost".to_owned()), take("port").unwrap_or("3306".to_owned()));
    Ok((keys.require(&[&format!("{prefix}user")], "give Maxwell's config.properties")?, password, host))
}

fn own_database(keys: &Keys) -> &str {
    keys.get("schema_database").unwrap_or("maxwell")
}

pub(super) fn stored_position(keys: &Keys) -> Result<Stored> {
    let client = keys.get("client_id").unwrap_or("maxwell");
    let database = own_database(keys);
    let (own, mut connection) = connect(keys, "")?;
    // One database can hold the positions of several servers.
    let followed =
        if keys.get("replication_host").is_some() { connect(keys, "replication_")?.0 } else { own };
    let server_id = followed.variable("server_id").parse().unwrap_or(0);
    let position = tailrace_mysql::maxwell_position(&mut connection, database, client, server_id)?
        .ok_or_else(|| {
            let what = format!(
                "`{database}.positions` has no position for the client `{client}` on the server {server_id}"
            );
            Error::new(Code::StartPoint, what)
                .fix("check `client_id` and `schema_database`, or give `--position`")
        })?;
    Ok(Stored { file: position.file.to_string(), offset: position.offset, ..Stored::default() })
}

fn connect(keys: &Keys, prefix: &str) -> Result<(Server, Connection)> {
    let (user, password, (host, port)) = account(&mut keys.clone(), prefix)?;
    let mut endpoint =
        Endpoint::parse(&format!("mysql://{}@{host}:{port}", in_url(&user))).map_err(|reason| {
            Error::new(Code::Config, "Maxwell's `host` or `port` cannot be used")
                .cause(reason)
                .fix("correct it, or give `--position`")
        })?;
    endpoint.password = tailrace_mysql::Password::Secret(tailrace_login::SecretSource::Given(Secret::new(
        password.unwrap_or_default(),
    )));
    Server::connect(&endpoint, &endpoint.hosts[0], &Stop::default())
}

pub(super) fn translate(mut keys: Keys, brokers: Option<&str>) -> Result<Draft> {
    let mut draft = Draft::default();
    draft.set("name", keys.take("client_id").unwrap_or("maxwell".to_owned()));
    let prefix = if keys.get("replication_host").is_some() { "replication_" } else { "" };
    let (user, password, host) = account(&mut keys, prefix)?;
    // Otherwise these are only for its own database.
    keys.any(&["host", "port", "user", "password"]);
    draft.set_source(&user, password.as_deref(), &[host]);
    draft.set_tls(&mut keys, "ssl");
    if !prefix.is_empty() {
        draft.set_tls(&mut keys, "replication_ssl");
    }
    draft.set("source.startup", "latest");
    let initial = keys.known("init_position", |text| {
        let mut parts = text.split(':');
        Some(Stored {
            file: parts.next()?.to_owned(),
            offset: parts.next()?.parse().ok()?,
            ..Stored::default()
        })
    });
    if let Some(position) = &initial {
        draft.start_at(position);
    }
    filter(&mut draft, &mut keys, prefix.is_empty());
    format(&mut draft, &mut keys);
    match keys.take("producer").unwrap_or("stdout".to_owned()).as_str() {
        "stdout" if brokers.is_none() => draft.set("sink.kind", "stdout"),
        "file" if brokers.is_none() => {
            draft.set("sink.kind", "file");
            draft.set_some("sink.path", keys.take("output_file"));
        }
        producer => {
            if producer != "kafka" {
                draft.lose("producer", "the config writes to Kafka");
            }
            kafka::producer(&mut draft, "kafka.", keys.section("kafka."), brokers)?;
        }
    }
    topics(&mut draft, &mut keys);
    columns(&mut draft, &mut keys);
    let hiding = ["filter", "include_", "exclude_", "blacklist_", "javascript", "encrypt"];
    draft.refuse_any(&mut keys, &hiding, "Tailrace can't hide or encrypt in this way");
    draft.list_rest("", &keys, &NEEDLESS);
    Ok(draft)
}

/// One of the names in a filter, which may be quoted, `*` or `/…/`: as a glob if it can be one, and as an expression.
fn filter_name(rest: &mut &str) -> Option<(Option<String>, String)> {
    let quote = rest.chars().next().filter(|c| "/`'\"".contains(*c));
    let (name, after) = match quote {
        Some(quote) => rest[1..].split_once(quote)?,
        None => rest.split_at(rest.find(['.', ',', '=', ' ']).unwrap_or(rest.len())),
    };
    *rest = after;
    Some(match quote {
        // Maxwell looks for it anywhere in the name.
        Some('/') => {
            let (start, name) = name.strip_prefix('^').map_or(("[^.]*", name), |name| ("", name));
            let (end, name) = name.strip_suffix('$').map_or(("[^.]*", name), |name| ("", name));
            (None, format!("{start}(?:{name}){end}"))
        }
        None if name == "*" => (Some("*".to_owned()), "[^.]*".to_owned()),
        _ => ((!name.contains(['*', '?'])).then(|| name.to_owned()), regex::escape(name)),
    })
}

/// `.column = value`, as SQL. `None` for a pattern in the place of either.
fn filter_test(rest: &mut &str) -> Option<String> {
    let column = filter_name(rest)?.0.filter(|name| name != "*")?;
    *rest = rest.trim_start().strip_prefix('=')?.trim_start();
    let is_quoted = rest.starts_with(['`', '\'', '"']);
    let value = filter_name(rest)?.0.filter(|value| value != "*")?;
    Some(conditions::equals(
        &column,
        Some(&*value).filter(|value| is_quoted || !value.eq_ignore_ascii_case("null")),
    ))
}

/// Whether each entry includes, its pattern, and its test of a value. `None` if it can't be read.
fn filter_entries(text: &str) -> Option<Vec<(bool, String, Option<String>)>> {
    let mut rest = text.trim();
    rest = rest.strip_prefix('\'').and_then(|inner| inner.strip_suffix('\'')).unwrap_or(rest);
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (kind, after) = rest.split_once(':')?;
        rest = after.trim_start();
        let db = filter_name(&mut rest)?;
        rest = rest.strip_prefix('.')?;
        let table = filter_name(&mut rest)?;
        let expression = format!(r"{}\.{}", db.1, table.1);
        pattern::whole(&expression).ok()?;
        let includes = ["exclude", "blacklist", "include"].iter().position(|word| *word == kind.trim())? == 2;
        let test = match rest.strip_prefix('.') {
            Some(after) => {
                rest = after;
                Some(filter_test(&mut rest)?)
            }
            None => None,
        };
        entries.push((
            includes,
            db.0.zip(table.0).map_or(format!("/{expression}/"), |(db, table)| format!("{db}.{table}")),
            test,
        ));
        rest = if rest.trim().is_empty() { "" } else { rest.trim_start().strip_prefix(',')? };
    }
    Some(entries)
}

/// Maxwell's filter as two lists of tables, and conditions on their rows.
#[derive(Default)]
struct Filter {
    /// `None` is every table.
    included: Option<Vec<String>>,
    excluded: Vec<String>,
    /// For each pattern, the tests of which a row must meet one.
    wanted: BTreeMap<String, Vec<String>>,
    unwanted: Vec<(String, String)>,
}

impl Filter {
    /// In Maxwell the last entry that matches wins. That fits unless an include undoes part of an exclude.
    fn read(text: &str) -> Option<Self> {
        let mut own = Self::default();
        for (includes, pattern, test) in filter_entries(text)? {
            match (includes, test) {
                (false, None) if pattern == "*.*" => {
                    own = Self { included: Some(Vec::new()), ..Self::default() }
                }
                (false, None) => own.excluded.push(pattern),
                (false, Some(test)) => own.unwanted.push((pattern, test)),
                (true, test) => {
                    let was_excluded =
                        own.excluded.pop_if(|last| test.is_some() && *last == pattern).is_some();
                    let is_plain = own.unwanted.is_empty()
                        && (was_excluded || own.excluded.is_empty() || own.wanted.contains_key(&pattern));
                    is_plain.then_some(())?;
                    let is_left_out = was_excluded
                        || own.wanted.contains_key(&pattern)
                        || own.included.as_ref().is_some_and(|all| !all.contains(&pattern));
                    own.included
                        .iter_mut()
                        .filter(|all| !was_excluded && !all.contains(&pattern))
                        .for_each(|all| all.push(pattern.clone()));
                    if let Some(test) = test.filter(|_| is_left_out) {
                        own.wanted.entry(pattern).or_default().push(test);
                    }
                }
            }
        }
        own.included.as_ref().is_none_or(|all| !all.is_empty()).then_some(own)
    }
}

fn filter(draft: &mut Draft, keys: &mut Keys, has_own_database: bool) {
    let Filter { included, mut excluded, wanted, unwanted } =
        keys.known("filter", Filter::read).unwrap_or_default();
    if keys.take("filter").is_some() {
        draft.refuse("filter", "it tests values by a pattern, or includes part of what it excludes");
    }
    if !wanted.is_empty() || !unwanted.is_empty() {
        draft.lose("filter", conditions::DIFFERENCE);
    }
    for (pattern, tests) in wanted {
        draft.push("rules", entry([("tables", vec![pattern].into()), ("where", tests.join(" OR ").into())]));
    }
    for (pattern, test) in unwanted {
        draft.push_optional_rule(entry([
            ("tables", vec![pattern].into()),
            ("where", format!("NOT ({test})").into()),
        ]));
    }
    if has_own_database {
        excluded.push(format!("{}.*", own_database(keys)));
    }
    draft.set_list("source.tables", included.unwrap_or_default());
    draft.set_list("source.exclude_tables", excluded);
}

/// Each of `exclude_columns` is a name, or an expression between slashes, for a column of any table.
fn columns(draft: &mut Draft, keys: &mut Keys) {
    let pattern = |text: &str| {
        let text = text.trim();
        pattern::whole(pattern::expression(text).unwrap_or(text)).ok()?;
        Some(if pattern::expression(text).is_some() { text.to_owned() } else { format!("/{text}/") })
    };
    let patterns =
        keys.known("exclude_columns", |list| list.split(',').map(pattern).collect::<Option<Vec<_>>>());
    if let Some(patterns) = patterns {
        draft.push_optional_rule(entry([
            ("tables", vec!["*.*"].into()),
            ("exclude_columns", patterns.into()),
        ]));
    }
}

fn format(draft: &mut Draft, keys: &mut Keys) {
    draft.set("format.envelope", "maxwell-json");
    let fields = FIELDS.into_iter().filter(|(key, _)| keys.flag(key) == Some(true));
    draft.set_list("format.fields", fields.map(|(_, field)| field).collect());
    draft.set_some("format.query", keys.flag("output_row_query"));
    draft.set_some(
        "format.invalid_dates",
        keys.word("output_null_zerodates", &[("true", "null"), ("false", "text")]),
    );
    draft.set_some("format.array_keys", keys.word("kafka_key_format", &[("array", true), ("hash", false)]));
    keys.agree(&[
        ("output_commit_info", "true"),
        ("output_nulls", "true"),
        ("output_xoffset", "true"),
        ("output_schema_id", "false"),
        ("output_push_timestamp", "false"),
        ("output_naming_strategy", "none"),
        ("encrypt", "none"),
    ]);
}

fn topics(draft: &mut Draft, keys: &mut Keys) {
    let topic = |text: &str| {
        Some(text.replace("%{database}", "{db}").replace("%{table}", "{table}"))
            .filter(|text| !text.contains('%'))
    };
    draft.set("sink.topic", keys.known("kafka_topic", topic).unwrap_or("maxwell".to_owned()));
    let ddl_topic =
        keys.known("ddl_kafka_topic", |text| topic(text).filter(|text| !text.contains("{table}")));
    if keys.flag("output_ddl") == Some(true) {
        draft.set("sink.schema_topic", ddl_topic.unwrap_or("{topic}".to_owned()));
    }
    draft.set_some("sink.dead_letter_topic", keys.take("dead_letter_topic"));
    let ways = [("database", "database"), ("table", "table"), ("primary_key", "key")];
    let by = keys.word("producer_partition_by", &ways);
    if keys.take("kafka_partition_by").is_some() {
        draft.note("kafka_partition_by is passed over, as Maxwell passes it over");
    }
    let hash = keys.word("kafka_partition_hash", &[("default", "maxwell"), ("murmur3", "maxwell-murmur3")]);
    let mut rule =
        entry([("tables", vec!["*.*"].into()), ("partition_hash", hash.unwrap_or("maxwell").into())]);
    if keys.get("producer_partition_columns").is_some()
        && keys.word("producer_partition_by", &[("column", ())]).is_some()
    {
        let columns = keys.take("producer_partition_columns").unwrap_or_default();
        rule.insert("partition_columns".to_owned(), Vec::from_iter(columns.split(',').map(str::trim)).into());
        rule.insert("optional".to_owned(), true.into());
        keys.agree(&[("producer_partition_by_fallback", "database")]);
    } else {
        rule.insert("partition_by".to_owned(), by.unwrap_or("database").into());
    }
    draft.push("rules", rule);
}

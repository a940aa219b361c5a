//! `values = "debezium"` against what Debezium 3.6 wrote for the same SQL.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tailrace_tests::pipeline::{Pipeline, parse_line};
use tailrace_tests::servers::{GTIDS, Mysql, Record};
use tailrace_tests::{Context, Result, ensure};

use crate::capture;

/// Where Debezium differs from SELECT or from itself, as a table, a column and the ids of the rows; no
/// ids stands for all. The case runner holds Tailrace's own values for these against SELECT.
const FAULTS: &[(&str, &[&str], &[u64])] = &[
    // A type that depends on where the table was learnt from.
    ("t_alias_live", &["bool_c", "real_c", "vc_binary"], &[]),
    // Java's character sets are not MySQL's.
    ("t_charset", &["latin1_c", "latin1_vc", "latin1_t"], &[103]),
    ("t_charset", &["gbk_c", "gbk_vc", "gbk_t", "gb18030_c", "gb18030_vc", "gb18030_t"], &[104]),
    ("t_charset", &["utf16_c", "utf16_vc", "utf16_t"], &[104]),
    ("t_charset_more", &["euckr_vc"], &[102]),
    ("legacy", &["extra"], &[4]),
    // Years below 100, and a day that the Julian calendar lacks.
    ("t_date", &["y"], &[3, 103]),
    ("t_date", &["d", "d_nn"], &[11, 12, 13, 111, 112, 113]),
    ("t_datetime", &["after"], &[3, 9, 109]),
    // NULL becomes the column's default, and one default is cut to 63 bits.
    ("t_default", &["after"], &[99, 199]),
    ("t_default", &["bu"], &[]),
    ("t_enum", &["e_odd"], &[101, 105]),
    ("t_enum", &["e_emoji"], &[]),
    // Six digits in a snapshot, and a widened FLOAT(M, D).
    ("t_float", &["f", "f_u"], &[1, 2, 3, 5, 6]),
    ("t_float", &["f_md"], &[]),
    // The same float, which Java 17 prints with a digit too many.
    ("t_float", &["f"], &[103]),
    ("t_json", &["j"], &[101, 109, 110, 111, 112, 113, 114, 115]),
    // Trailing zeros are dropped in a snapshot.
    ("t_timestamp", &["ts1", "ts3", "ts4", "ts6"], &[1, 3, 4, 5]),
];

pub fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(capture(path)).with_context(|| format!("cannot read {}", capture(path).display()))
}

/// The record as one value, without what varies from run to run.
pub fn steady(record: &Record) -> Value {
    let mut whole = json!({"key": record.key, "value": record.value, "headers": record.headers});
    let envelope = if record.value.get("payload").is_some() { "/value/payload" } else { "/value" };
    let source = ["version", "gtid", "file", "pos", "thread"].map(|name| format!("source/{name}"));
    let clocks =
        ["ts_ms", "ts_us", "ts_ns"].into_iter().flat_map(|name| [name.to_owned(), format!("source/{name}")]);
    if let Some(Value::Array(collections)) = whole.pointer_mut("/value/data_collections") {
        collections.sort_by_key(Value::to_string);
    }
    if record.topic.ends_with(".transaction") {
        whole["key"] = Value::Null;
    }
    for path in clocks.chain(source).chain(["id", "transaction/id"].map(str::to_owned)) {
        if let Some(varying) = whole.pointer_mut(&format!("{envelope}/{path}")) {
            *varying = (!varying.is_null()).into();
        }
    }
    let headers =
        record.headers.as_object().into_iter().flatten().filter(|(name, _)| !name.contains(".context."));
    whole["headers"] = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
    whole
}

/// Adds the path of each difference. The order of members counts. A schema's field goes by its name.
pub fn compare(path: &str, ours: &Value, theirs: &Value, found: &mut Vec<(String, String)>) {
    match (ours, theirs) {
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            a.iter().for_each(|(name, value)| compare(&format!("{path}/{name}"), value, &b[name], found));
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            for (a, b) in a.iter().zip(b) {
                compare(&format!("{path}/{}", b["field"].as_str().unwrap_or("*")), a, b, found);
            }
        }
        _ if ours == theirs => {}
        _ => found.push((path.to_owned(), format!("{ours}, but the original has {theirs}"))),
    }
}

fn by_topic(records: impl Iterator<Item = Record>) -> BTreeMap<String, Vec<Value>> {
    let mut topics: BTreeMap<_, Vec<_>> = BTreeMap::new();
    records.for_each(|record| topics.entry(record.topic.clone()).or_default().push(steady(&record)));
    topics.retain(|topic, _| topic != "golden" && !topic.ends_with("_gho"));
    topics
}

fn scenario(name: &str, database: &str, variants: &[(&str, &str)]) -> Result<()> {
    let mysql = Mysql::start(&[GTIDS[0], GTIDS[1], "--binlog-rows-query-log-events=ON"])?;
    mysql.execute(&read(&format!("debezium/{name}/before.sql"))?)?;
    let base = format!(
        "name = 'golden'; source.databases = ['{database}']; format.values = 'debezium'; unlogged = 'ignore'"
    );
    let pipelines: Vec<_> = variants
        .iter()
        .map(|(_, keys)| Ok(Pipeline::new(&mysql)?.with(&base).with(keys)))
        .collect::<Result<_>>()?;
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    // The mysql client, which made the captures, sends a comment line apart from the next statement.
    let after = read(&format!("debezium/{name}/after.sql"))?;
    mysql
        .execute(&after.split_inclusive('\n').filter(|line| !line.starts_with("-- ")).collect::<String>())?;
    let mut failures = Vec::new();
    for ((file, _), pipeline) in variants.iter().zip(pipelines) {
        pipeline.catch_up()?;
        let expected = read(&format!("debezium/{name}/{file}.jsonl"))?;
        let theirs = by_topic(
            expected.split_terminator('\n').map(parse_line).collect::<Result<Vec<_>>>()?.into_iter(),
        );
        let ours = by_topic(pipeline.records()?.into_iter());
        let sizes = |topics: &BTreeMap<String, Vec<Value>>| {
            json!(topics.iter().map(|(name, all)| (name, all.len())).collect::<Vec<_>>())
        };
        ensure!(sizes(&ours) == sizes(&theirs), "{file}:\n{}\n{}", sizes(&ours), sizes(&theirs));
        for (topic, records) in &theirs {
            for (ours, theirs) in ours[topic].iter().zip(records) {
                let id = theirs["key"].get("payload").unwrap_or(&theirs["key"])["id"].as_u64().unwrap_or(0);
                let is_fault = |path: &str| {
                    // These modes lose a TIME that is not within one day.
                    let loses_time = (file.ends_with("connect") || file.ends_with("isostring"))
                        && topic.ends_with("t_time");
                    let is_lost = |json: &Value| json.is_null() || json == "00:00:00Z" || json == 0;
                    // Debezium reads tables in the order of its include list.
                    let is_reordered = file.ends_with("isostring") && id == 99 && path.ends_with("/snapshot");
                    is_reordered
                        || loses_time && theirs.pointer(path).is_some_and(is_lost)
                        || FAULTS.iter().any(|(table, columns, ids)| {
                            topic.ends_with(table)
                                && (ids.is_empty() || ids.contains(&id))
                                && path.split('/').any(|part| columns.contains(&part))
                        })
                };
                let mut found = Vec::new();
                compare("", ours, theirs, &mut found);
                let unexplained = found.iter().filter(|(path, _)| !is_fault(path));
                failures.extend(
                    unexplained.map(|(path, difference)| format!("{file} {topic} {id} {path}: {difference}")),
                );
            }
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[test]
fn types() -> Result<()> {
    let modes = "format.decimal = 'string'; format.bigint_unsigned = 'base64'; format.binary = 'hex'; format.time_precision = 'connect'";
    let iso = "format.time_precision = 'isostring'; source.tables = ['types.t_date*', 'types.t_time*', 'types.t_default']";
    scenario(
        "types",
        "types",
        &[
            ("expected", ""),
            ("expected.schemas", "format.schemas = true"),
            ("expected.string-precise-hex-connect", modes),
            ("expected.isostring", iso),
        ],
    )
}

#[test]
fn dml() -> Result<()> {
    scenario(
        "dml",
        "shop",
        &[
            ("expected", ""),
            ("expected.truncate", "format.truncates = true"),
            ("expected.include-query", "format.truncates = true; format.query = true"),
            (
                "expected.transaction-metadata",
                "format.truncates = true; sink.transaction_topic = '{name}.transaction'",
            ),
        ],
    )
}

#[test]
fn ddl() -> Result<()> {
    scenario("ddl", "app", &[("expected", "")])
}

#[test]
fn schema_changes() -> Result<()> {
    let mysql = Mysql::start(&GTIDS)?;
    mysql.execute(&read("debezium/ddl/before.sql")?)?;
    let pipeline = Pipeline::new(&mysql)?
        .with("name = 'golden'; source.databases = ['app']; sink.schema_topic = '{name}'");
    pipeline.catch_up()?;
    mysql.execute(&read("debezium/ddl/after.sql")?)?;
    pipeline.catch_up()?;
    let (ours, mut found, mut count) = (pipeline.records()?, Vec::new(), 0);
    for line in read("debezium/ddl/expected.jsonl")?.split_terminator('\n') {
        let theirs = parse_line(line)?;
        let is_same = |ours: &&Record| ours.topic == "golden" && ours.value["ddl"] == theirs.value["ddl"];
        if let Some(ours) =
            ours.iter().find(is_same).filter(|_| theirs.value["source"]["snapshot"] == "false")
        {
            compare(&theirs.value["ddl"].to_string(), &steady(ours), &steady(&theirs), &mut found);
            count += 1;
        }
    }
    // Debezium does not follow `legacy`'s character sets, names the table of an index as "", and gives
    // one statement a thread.
    let is_known = |path: &str| {
        path.contains("TABLE legacy")
            || path.ends_with("(full_name)\"/value/source/table")
            || path.ends_with("TRANSACTION\"/value/source/thread")
    };
    found.retain(|(path, _)| !is_known(path));
    ensure!(count > 15 && found.is_empty(), "{count} statements: {found:#?}");
    Ok(())
}

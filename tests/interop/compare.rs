//! `compare`, with a pipeline or a doctored copy of its messages in the place of the other program.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};
use tailrace_tests::Result;
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::servers::{Kafka, Mysql, Registry};
use tailrace_tests::sql::numbers;

fn server() -> Result<Mysql> {
    let mysql = Mysql::start(&[])?;
    mysql.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v VARCHAR(9), n INT DEFAULT 5, pin INT)").map(|()| mysql)
}

#[test]
fn it_finds_a_planted_difference_of_each_kind() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), server()?);
    let rules = ["tables = ['d.t'], exclude_columns = ['pin']".to_owned()];
    let original = Pipeline::new(&mysql)?.to_kafka(kafka).with("sink.partitions = 3").with_rules(&rules);
    original.catch_up()?;
    let start = mysql.session()?.head()?;
    mysql.execute(&format!(
        "INSERT INTO d.t SELECT i, 'a', NULL, 0 FROM {} WHERE i < 20 ORDER BY i",
        numbers(2)
    ))?;
    original.catch_up()?;

    let name = format!("{}copy", original.name);
    let shadow = original.elsewhere()?.with(&format!("name = '{name}'"));
    let mut records = kafka.read(&original.name)?;
    records.sort_by_key(|record| record.key["id"].as_i64());
    for record in &mut records {
        (record.topic, record.value["source"]["name"]) = (format!("{name}.d.t"), json!(name));
        record.value["source"]["version"] = json!("3.6");
    }
    records[1].topic = format!("{name}.d.other");
    records[2].partition = (records[2].partition + 1) % 3;
    records[3].key = json!({"ID": 3});
    records[4].headers = json!({"trace": 1});
    records[5].value["after"]["v"] = json!("b");
    records[6].value["after"]["n"] = json!(5);
    records[7].value["after"]["pin"] = json!(1_927_384_650);
    let mut extra = records[8].clone();
    (extra.key["id"], extra.value["after"]["id"], extra.value["source"]["row"]) =
        (json!(99), json!(99), json!(99));
    records.extend([extra, records[9].clone()]);
    records.remove(10);
    kafka.create_topics(&["t", "other"].map(|table| format!("{name}.d.{table}")), 3, 1)?;
    kafka.write_records(&records)?;

    let command = format!("compare t.toml --from {start} --patience 1s");
    let found = shadow.json(1, &command)?;
    let table = &found["tables"]["d.t"];
    let mut findings = Vec::from_iter(table["findings"].as_array().into_iter().flatten().map(|own| {
        format!(
            "{} {} {} {} {}",
            own["kind"],
            own["name"],
            own["count"],
            own["known"].is_string(),
            own["examples"][0]["tailrace"].is_string()
        )
        .replace('"', "")
    }));
    findings.sort();
    let expected = [
        "extra  1 false false",
        "header trace 1 false false",
        "key  1 false true",
        "missing  1 false false",
        "partition  1 false true",
        "repeated  1 true false",
        "topic  1 false true",
        "value n 1 true true",
        "value pin 1 false false",
        "value v 1 false true",
    ];
    assert_eq!(findings, expected, "{found:#}");
    assert_eq!(
        ["equal", "known", "different", "missing", "extra"].map(|count| table[count].as_u64()),
        [12, 1, 6, 1, 1].map(Some)
    );
    let text = shadow.exits(1, &command)?;
    mentions(
        &text,
        &[r#"{"id":5}  Tailrace has "a", the topic "b""#, "known fault", "messages that differ: 8"],
    )?;
    assert!(!(text + &found.to_string()).contains("1927384650"));

    // It has published nothing, and left nothing.
    assert_eq!(
        (kafka.read(&name)?.len(), kafka.read(&format!("_tailrace.{name}"))?.len()),
        (records.len(), 0)
    );
    assert_eq!(std::fs::read_dir(shadow.folder.path.join("tailrace-state"))?.count(), 0);
    mentions(&shadow.exits(1, "compare t.toml --for 1s")?, &["nothing was compared"])
}

#[test]
fn it_finds_none_under_writes_in_any_envelope() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), server()?);
    let pipeline = |envelope: &str| {
        let is_binary = !envelope.ends_with("json");
        let registry = format!("format.values =; registry.url = '{}'", Registry::shared().url());
        Ok(Pipeline::new(&mysql)?
            .to_kafka(kafka)
            .with(if is_binary { &registry } else { "" })
            .with(&format!("sink.partitions = 3; format.envelope = '{envelope}'")))
    };
    let pipelines = ["debezium-json", "flat-json", "maxwell-json", "canal-json", "avro", "protobuf"]
        .map(pipeline)
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    let running = pipelines.iter().map(Pipeline::start).collect::<Result<Vec<_>>>()?;
    let (is_over, mut session) = (AtomicBool::new(false), mysql.session()?);
    let found: Vec<Result<Value>> = std::thread::scope(|scope| {
        // The same few rows come again and again, before the stretch and after it too.
        scope.spawn(|| {
            for round in (0..).take_while(|_| !is_over.load(Relaxed)) {
                let sql = format!("REPLACE INTO d.t VALUES ({round} % 7, 'a', {round} % 3, 0); DELETE FROM d.t WHERE id = {round} % 5; DO SLEEP(0.02)");
                session.execute(&sql).unwrap();
            }
        });
        let found = pipelines.iter().map(|pipeline| pipeline.json(0, "compare t.toml --for 2s")).collect();
        is_over.store(true, Relaxed);
        found
    });
    for found in found {
        let found = found?;
        assert!(found["tables"]["d.t"]["equal"].as_u64() > Some(10), "{found:#}");
    }
    running.into_iter().try_for_each(|process| stop(process).map(drop))
}

#[test]
fn it_registers_no_schema() -> Result<()> {
    let (registry, mysql) = (Registry::shared(), server()?);
    let keys = format!("format.envelope = 'avro'; format.values =; registry.url = '{}'", registry.url());
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared()).with(&keys);
    let start = mysql.session()?.head()?;
    mysql.execute("INSERT INTO d.t (id) VALUES (7)")?;
    let found = pipeline.json(1, &format!("compare t.toml --from {start} --patience 1s"))?;
    assert_eq!(found["tables"]["d.t"]["findings"][0]["examples"][0]["key"], r#"{"id":7}"#, "{found:#}");
    assert!(!Http(registry.port).text(&format!("{}/subjects", Registry::PATH))?.contains(&pipeline.name));
    Ok(())
}

//! An outbox rule beside Debezium's event router, on the same rows.

use serde_json::{Value, json};
use tailrace_tests::Result;
use tailrace_tests::pipeline::Pipeline;
use tailrace_tests::servers::{Debezium, Kafka, Mysql};

/// The events under a prefix, in each partition's order.
fn events(prefix: &str) -> Result<Vec<Value>> {
    let mut records = Kafka::shared().read(prefix)?;
    records.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    let events = records.iter().map(|record| {
        json!([record.topic.strip_prefix(prefix), record.partition, record.key, record.value, record.headers])
    });
    Ok(events.collect())
}

/// `theirs` are more lines for the connector, and `ours` the end of the rule.
fn agree(payload_type: &str, theirs: &str, ours: &str) -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), Mysql::start(&[])?);
    mysql.execute(&format!(
        r#"CREATE DATABASE d; CREATE TABLE d.outbox (id CHAR(36) PRIMARY KEY, aggregatetype VARCHAR(99), aggregateid VARCHAR(99),
             type VARCHAR(99), version INT, payload {payload_type});
           INSERT INTO d.outbox VALUES (UUID(), 'order', 'first', 'Made', 1, '{{"n": 0}}')"#
    ))?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka);
    let [our_prefix, their_prefix] = ["ours", "theirs"].map(|whose| format!("{whose}{}.", mysql.port));
    let topics = [&our_prefix, &their_prefix]
        .map(|prefix| ["order", "customer"].map(|route| format!("{prefix}{route}")));
    kafka.create_topics(&topics.concat(), 5, 1)?;
    let keys = format!(
        "database.include.list=d
        header.converter=org.apache.kafka.connect.storage.SimpleHeaderConverter
        transforms=outbox
        transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
        transforms.outbox.route.topic.replacement={their_prefix}${{routedByValue}}
        transforms.outbox.table.fields.additional.placement=type:header:eventType,version:header
        {theirs}"
    );
    let mut process = Debezium::new(&mysql, kafka, &keys).and_then(|peer| Ok((peer.start()?, peer)))?;
    let pipeline = pipeline.with_rules(&[format!(
        "tables = ['d.outbox'], topic = '{our_prefix}{{route}}', headers = {{ eventType = 'type', version = 'version' }}, {ours}"
    )]);
    pipeline.catch_up()?;
    for n in 1..=20 {
        mysql.execute(&format!(
            r#"BEGIN; INSERT INTO d.outbox VALUES (UUID(), ELT(1 + {n} % 2, 'order', 'customer'), ELT(1 + {n} % 3, {n}, '张 "三"', 'a-{n}'),
                 NULLIF('Changed', IF({n} = 4, 'Changed', '')), {n}, '{{"n": {n}, "text": "é\\n", "lines": [{{"price": 1.5}}]}}');
               UPDATE d.outbox SET type = 'Sent'; DELETE FROM d.outbox; COMMIT"#
        ))?;
    }
    pipeline.catch_up()?;
    process.0.wait_until("its events", |_| Ok(events(&their_prefix)?.len() >= 21))?;
    assert_eq!(events(&our_prefix)?, events(&their_prefix)?);
    Ok(())
}

#[test]
fn the_defaults_give_what_the_router_does_with_an_expanded_payload() -> Result<()> {
    agree("JSON", "transforms.outbox.table.expand.json.payload=true", "outbox = {}")
}

#[test]
fn a_text_key_and_a_quoted_payload_give_what_those_converters_do() -> Result<()> {
    let converter = "key.converter=org.apache.kafka.connect.storage.StringConverter";
    agree("TEXT", converter, "key_format = 'text', outbox = { quote_payload = true }")
}

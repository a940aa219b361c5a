//! Outboxes, keys of one value, and headers.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::servers::{Kafka, Mysql, Record};
use tailrace_tests::sql::numbers;

use crate::{is_equal, with_table};

fn with_outbox() -> Result<Mysql> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.outbox (id INT PRIMARY KEY, aggregatetype VARCHAR(300), aggregateid VARCHAR(20),
           type VARCHAR(20), payload TEXT)",
    )?;
    Ok(mysql)
}

fn whole(record: &Record) -> Value {
    json!([record.topic, record.key, record.value, record.headers])
}

#[test]
fn each_inserted_row_is_one_event_and_nothing_else_is() -> Result<()> {
    let mysql = with_outbox()?;
    mysql.execute(r#"INSERT INTO d.outbox VALUES (1, 'order', '30', 'made', '{"a": 1}')"#)?;
    let pipeline = Pipeline::new(&mysql)?
        .with("format.truncates = true; rules = [{ tables = ['d.outbox'], outbox = {}, headers = { kind = 'type' } }]");
    pipeline.catch_up()?;
    mysql.execute(
        "USE d; INSERT INTO outbox VALUES (2, 'a b', NULL, NULL, NULL); UPDATE outbox SET payload = 'x'; DELETE FROM outbox WHERE id = 1;
         ALTER TABLE outbox ADD n INT DEFAULT 1; TRUNCATE outbox; INSERT INTO outbox VALUES (1, 'order', '31', '\"', 'a\nb', 1)",
    )?;
    let log = pipeline.catch_up()?;
    assert!(!["repairing", "[truncate]", "[unlogged-change]"].iter().any(|word| log.contains(word)), "{log}");
    assert_eq!(
        Value::from_iter(pipeline.records()?.iter().map(whole)),
        json!([
            ["outbox.event.order", "30", r#"{"a": 1}"#, {"id": "1", "kind": "made"}],
            ["outbox.event.a_b", null, null, {"id": "2", "kind": null}],
            ["outbox.event.order", "31", "a\nb", {"id": "1", "kind": "\""}],
        ])
    );
    mentions(&pipeline.exits(1, "verify t.toml d.outbox")?, &["it is an outbox"])
}

#[test]
fn kafka_gets_every_event_once_through_a_first_snapshot_and_crashes() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_outbox()?);
    let mut session = mysql.session()?;
    session.execute(&format!(
        "USE d; CREATE TABLE lines_ (id INT PRIMARY KEY) SELECT i id FROM {0};
         INSERT INTO outbox SELECT i, 'old', i, NULL, i FROM {0} WHERE i < 100",
        numbers(3)
    ))?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with(
        "snapshot.rows_per_second = 400; snapshot.chunk_rows = 20; sink.partitions = 3;
         rules = [{ tables = ['d.outbox'], topic = '{name}.event.{route}', outbox = {} }]",
    );
    let mut next = 100;
    for fault in [Some("after-chunk:10"), Some("before-commit:6"), None] {
        let mut process = pipeline.spawn(&["--until-caught-up"], fault)?;
        process.wait_until("its first commit", |_| Ok(pipeline.status().checkpoint.is_some()))?;
        while process.ended()?.is_none() {
            // The second delete takes an old event that the snapshot may not have reached.
            session.execute(&format!(
                "BEGIN; INSERT INTO outbox VALUES ({next}, 'r{}', {}, NULL, {next}); DELETE FROM outbox WHERE id = {next};
                 DELETE FROM outbox WHERE id = {next} % 50; COMMIT; DO SLEEP(0.005)",
                next % 2,
                next % 6
            ))?;
            next += 1;
        }
    }
    pipeline.catch_up()?;
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for record in kafka.read(&format!("{}.event.", pipeline.name))? {
        by_key.entry((record.topic, record.key.to_string())).or_default().extend(record.value.as_u64());
    }
    assert!(by_key.values().all(|events| events.is_sorted()));
    let mut all = Vec::from_iter(by_key.into_values().flatten());
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..next));
    assert!(
        !kafka.topic_setting(&format!("{}.event.old", pipeline.name), "cleanup.policy")?.contains("compact")
    );
    is_equal(&pipeline)
}

#[test]
fn a_row_with_no_usable_route_stops_it_and_a_filter_gets_past_that() -> Result<()> {
    let mysql = with_outbox()?;
    for route in ["NULL", "''", "'_tailrace.p.state'", "'__consumer_offsets'", "REPEAT('x', 250)"] {
        mysql.execute(&format!(
            "REPLACE INTO d.outbox VALUES (1, {route}, '7', NULL, 'x'), (2, 'fine', '8', NULL, 'y')"
        ))?;
        let rule = "tables = ['d.outbox'], topic = '{route}', outbox = {}".to_owned();
        let pipeline = Pipeline::new(&mysql)?.with_rules(std::slice::from_ref(&rule));
        pipeline.fails(&["error[bad-event]", r#"its key is "7""#, "`where`"])?;
        let pipeline = pipeline.with_rules(&[rule + ", where = 'id > 1'"]);
        pipeline.catch_up()?;
        assert_eq!(
            Vec::from_iter(pipeline.records()?.iter().map(whole)),
            [json!(["fine", "8", "y", {"id": "2"}])]
        );
    }
    mysql.execute(&format!(
        "REPLACE INTO d.outbox SELECT i, i, i, NULL, i FROM {} WHERE i <= 1000",
        numbers(4)
    ))?;
    let pipeline = Pipeline::new(&mysql)?.with("rules = [{ tables = ['d.outbox'], outbox = {} }]");
    pipeline.fails(&["1000 other routes"])?;
    let hiding =
        pipeline.with("rules = [{ tables = ['d.outbox'], outbox = {}, exclude_columns = ['payload'] }]");
    mentions(&hiding.exits(1, "check t.toml")?, &["leaves that column out"])
}

#[test]
fn any_envelope_can_have_a_scalar_key_and_headers_and_still_be_repaired() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), Mysql::start(&[])?);
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.t (id VARCHAR(9) PRIMARY KEY, v VARCHAR(9), secret INT)",
    )?;
    let envelopes =
        ["debezium-json", "flat-json", "changelog-json", "maxwell-json", "canal-json", "ogg-json"];
    let cases = envelopes.iter().map(|envelope| (*envelope, "scalar", false));
    for (envelope, form, is_kafka) in
        cases.chain([("flat-json", "text", true), ("debezium-json", "scalar", true)])
    {
        mysql.execute(
            "DELETE FROM d.t; INSERT INTO d.t VALUES ('1', 'a', 1), ('2', 'b', 2), ('x\"', 'c', 3)",
        )?;
        let pipeline = Pipeline::new(&mysql)?.with(&format!(
            "format.envelope = '{envelope}'; format.bootstrap = false;
             rules = [{{ tables = ['d.t'], key_format = '{form}', headers = {{ h = 'v', s = 'secret' }}, mask.secret.constant = '*' }}]"
        ));
        let pipeline = if is_kafka { pipeline.to_kafka(kafka).with("sink.partitions = 1") } else { pipeline };
        let mut process = pipeline.start()?;
        mysql.execute("DELETE FROM d.t WHERE id = '1'; SET sql_log_bin = 0; DELETE FROM d.t WHERE id = '2'; UPDATE d.t SET v = 'new'")?;
        pipeline.sync(&mut process, &mysql)?;
        mentions(&pipeline.exits(0, "verify t.toml --repair")?, &["changes sent: 2"])?;
        is_equal(&pipeline)?;
        stop(process)?;
        let records = if is_kafka { kafka.read(&pipeline.name)? } else { pipeline.records()? };
        let text = |value: &Value| value.get("text").unwrap_or(value).clone();
        let mut seen = Vec::from_iter(
            records.iter().map(|record| json!([text(&record.key), text(&record.headers["h"])])),
        );
        seen.dedup();
        seen.retain(|pair| *pair != json!(["x\"", "c"]));
        let [one, two] = [1, 2].map(|id| if form == "text" { json!(id) } else { json!(id.to_string()) });
        assert_eq!(
            Value::from(seen),
            json!([[one, "a"], [two, "b"], [one, "a"], ["x\"", "new"], [two, "b"]]),
            "{envelope}"
        );
        assert!(records.iter().all(|record| text(&record.headers["s"]) == "*"));
    }
    Ok(())
}

#[test]
fn a_scalar_key_is_refused_where_rows_could_meet_and_a_new_one_where_it_would_mix() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    mysql.execute("CREATE TABLE d.pair (a INT, b INT, PRIMARY KEY (a, b)); CREATE TABLE d.t2 LIKE d.t")?;
    let refusal = |rule: &str| {
        Pipeline::new(&mysql)?
            .with_rules(&[format!("{rule}, key_format = 'scalar'")])
            .exits(1, "check t.toml")
    };
    mentions(&refusal("tables = ['d.pair']")?, &["its key has 2", "`key_columns`"])?;
    mentions(&refusal("tables = ['d.t*'], topic = 'all'")?, &["another table's could be the same"])?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared());
    pipeline.catch_up()?;
    let pipeline = pipeline.with("rules = [{ tables = ['d.t'], key_format = 'scalar' }]");
    pipeline.fails(&["its `key_format` was `envelope`"])?;
    pipeline.says(0, &["state", "adopt", "t.toml"])?;
    pipeline.catch_up()?;
    let keys = Kafka::shared()
        .read(&pipeline.name)?
        .into_iter()
        .map(|record| json!([record.key, record.value.is_null()]));
    assert_eq!(Value::from_iter(keys), json!([[{"id": 0}, false], [{"id": 0}, true], [0, false]]));
    Ok(())
}

//! What each JSON envelope says, and what it keeps across a crash.

use serde_json::{Value, json};
use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, ends_with, mentions};
use tailrace_tests::servers::{Flavor, GTIDS, Mysql, Record};
use tailrace_tests::sql::numbers;

use crate::with_table;

fn values(records: &[Record], member: &str) -> Value {
    records.iter().map(|record| record.value[member].clone()).collect()
}

/// A pipeline that has read what exists, and then what `sql` does.
fn through(mysql: &Mysql, keys: &str, sql: &str) -> Result<Vec<Record>> {
    let pipeline = Pipeline::new(mysql)?.with(keys);
    pipeline.catch_up()?;
    mysql.execute(sql)?;
    pipeline.catch_up()?;
    pipeline.records()
}

const CHANGES: &str =
    "BEGIN; INSERT INTO d.t VALUES (1, NULL); UPDATE d.t SET v = 'second' WHERE id = 1; COMMIT;
    UPDATE d.t SET id = 2 WHERE id = 1; DELETE FROM d.t WHERE id = 2";

#[test]
fn maxwell_marks_snapshots_commits_and_ddl() -> Result<()> {
    let mysql = with_table(&GTIDS, 1)?;
    let keys = "format.envelope = 'maxwell-json'; sink.schema_topic = '{topic}'";
    let records = through(&mysql, keys, &format!("{CHANGES}; ALTER TABLE d.t ADD w INT"))?;
    let kinds = "bootstrap-start bootstrap-insert bootstrap-complete insert update update delete table-alter";
    assert_eq!(values(&records, "type"), json!(kinds.split(' ').collect::<Vec<_>>()));
    let rows = &records[3..7];
    assert_eq!(values(rows, "xoffset"), json!([0, null, null, null]));
    assert_eq!(values(rows, "commit"), json!([null, true, true, true]));
    assert_eq!(values(rows, "old"), json!([null, {"v": null}, {"id": 1}, null]));
    assert!(rows[0].value["xid"] == rows[1].value["xid"] && rows[1].value["xid"] != rows[2].value["xid"]);
    assert_eq!(records[0].key, json!({"database": "d", "table": "t", "pk.id": null}));
    assert_eq!(rows[2].key, json!({"database": "d", "table": "t", "pk.id": 2}));
    assert_eq!(
        (&records[7].topic, &records[7].value["def"]["columns"][2]["name"]),
        (&rows[0].topic, &json!("w"))
    );

    let keys = "format.envelope = 'maxwell-json'; format.bootstrap = false; format.array_keys = true; \
                format.whole_old = true; format.fields = ['position', 'gtid', 'primary_key', 'primary_key_columns']";
    let records = through(&mysql, keys, "UPDATE d.t SET w = 1")?;
    assert_eq!(values(&records, "type"), json!(["insert", "update"]));
    let Record { key, value, .. } = &records[1];
    assert_eq!(
        (key, &value["old"]),
        (&json!(["d", "t", [{"id": 0}]]), &json!({"id": 0, "v": "first", "w": null}))
    );
    assert_eq!((&value["primary_key"], &value["primary_key_columns"]), (&json!([0]), &json!(["id"])));
    assert!(value["position"].as_str().unwrap().starts_with("binlog.000001:") && value["gtid"].is_string());
    Ok(())
}

#[test]
fn numbering_and_the_last_row_survive_crashes_inside_a_transaction() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let pipelines = ["format.envelope = 'maxwell-json'", "sink.transaction_topic = 'tx'"].map(|keys| {
        let mut pipeline = Pipeline::new(&mysql).unwrap().with(keys).with("source.startup = 'latest'");
        pipeline.environment.push(("TAILRACE_COMMIT_BYTES", "1".to_owned()));
        pipeline.with("rules = [{ tables = ['d.t'], skip_operations = ['delete'] }]")
    });
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    mysql.execute(&format!(
        "BEGIN; INSERT INTO d.t SELECT i + 1, REPEAT('x', 60) FROM {}; DELETE FROM d.t; COMMIT",
        numbers(3)
    ))?;
    for pipeline in &pipelines {
        for _ in 0..3 {
            assert!(!pipeline.spawn(&[], Some("inside-transaction:2"))?.wait()?.success());
        }
        pipeline.catch_up()?;
    }
    let records = pipelines[0].records()?;
    assert_eq!(
        values(&records, "xoffset"),
        (0..1000).map(|at| json!((at < 999).then_some(at))).collect::<Value>()
    );
    assert_eq!(records[999].value["commit"], true);
    let records = pipelines[1].records()?;
    let orders = records[1..1001].iter().map(|record| record.value["transaction"]["total_order"].as_u64());
    assert!(orders.eq((1..=1000).map(Some)) && records.len() == 1002);
    let (begin, end) = (&records[0].value, &records[1001].value);
    assert_eq!((&begin["status"], &begin["id"]), (&json!("BEGIN"), &records[1].value["transaction"]["id"]));
    assert_eq!(end["data_collections"], json!([{"data_collection": "d.t", "event_count": 1000}]));
    Ok(())
}

#[test]
fn canal_and_ogg_say_a_change_of_key_as_one_update() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let keys = "format.envelope = 'canal-json'; sink.schema_topic = 'ddl'";
    let records = through(&mysql, keys, &format!("{CHANGES}; CREATE INDEX i ON d.t (v); CREATE DATABASE e"))?;
    assert_eq!(
        values(&records, "type"),
        json!(["INSERT", "INSERT", "UPDATE", "UPDATE", "DELETE", "CINDEX", "QUERY"])
    );
    assert_eq!(values(&records[1..5], "old"), json!([null, [{"v": null}], [{"id": "1"}], null]));
    let members = ["data", "mysqlType", "sqlType", "pkNames"].map(|name| &records[3].value[name]);
    let expected =
        json!([[{"id": "2", "v": "second"}], {"id": "int", "v": "varchar(200)"}, {"id": 4, "v": 12}, ["id"]]);
    assert_eq!(json!(members), expected);

    let records = through(
        &mysql,
        "format.envelope = 'ogg-json'; format.truncates = true",
        &format!("{CHANGES}; TRUNCATE d.t"),
    )?;
    assert_eq!(values(&records, "op_type"), json!(["I", "I", "U", "U", "D", "T"]));
    let Record { key, value, .. } = &records[3];
    assert_eq!(
        json!([key, value["table"], value["primary_keys"], value["before"]["id"]]),
        json!(["2", "d.t", ["id"], 1])
    );
    assert!(records.is_sorted_by_key(|record| record.value["pos"].as_str()));
    Ok(())
}

#[test]
fn flat_rows_have_versions_that_rise_through_a_crash_a_reread_and_a_reset() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let records = through(&mysql, "format.envelope = 'flat-json'", CHANGES)?;
    let pairs: Value =
        records[2..].iter().map(|record| json!([record.key["id"], record.value["v"]])).collect();
    assert_eq!(pairs, json!([[1, "second"], [1, null], [2, "second"], [2, null]]));

    let keys = "format.envelope = 'flat-json'; format.deletes = 'rewrite'; format.fields = ['op', 'table', 'version']";
    let pipeline = Pipeline::new(&mysql)?.with(keys).with("sink.kind = 'stdout'");
    pipeline.catch_up()?;
    mysql.execute("UPDATE d.t SET v = 'second'")?;
    assert!(!pipeline.spawn(&[], Some("after-commit:2"))?.wait()?.success());
    pipeline.catch_up()?;
    pipeline.tell(&["snapshot", "t.toml", "d.t"])?;
    pipeline.catch_up()?;
    pipeline.tell(&["state", "reset", "t.toml"])?;
    pipeline.catch_up()?;
    mysql.execute("DELETE FROM d.t")?;
    pipeline.catch_up()?;
    let mut records = pipeline.records()?;
    assert_eq!(values(&records, "__op"), json!(["r", "u", "u", "r", "r", "d"]));
    assert!(records.is_sorted_by(|a, b| a.value["__version"].as_u64() < b.value["__version"].as_u64()));
    records[5].value["__version"].take();
    let last = r#"{"id":0,"v":"second","__deleted":"true","__op":"d","__table":"t","__version":null}"#;
    assert_eq!(records[5].value.to_string(), last);

    mysql.execute("ALTER TABLE d.t DROP PRIMARY KEY; INSERT INTO d.t VALUES (1, '')")?;
    let keyless = Pipeline::new(&mysql)?.with("format.envelope = 'flat-json'");
    mentions(&ends_with(&mut keyless.spawn(&[], None)?, 2)?, &["`d.t` has no key", "key_columns"])
}

#[test]
fn heartbeats_come_while_nothing_changes() -> Result<()> {
    let mysql = with_table(&[], 0)?;
    let pipeline = Pipeline::new(&mysql)?.with("sink.heartbeat_ms = 100");
    pipeline.start()?.wait_until("three heartbeats", |_| Ok(pipeline.status().messages >= 3))?;
    let record = &pipeline.records()?[2];
    assert_eq!(record.topic, format!("__debezium-heartbeat.{}", pipeline.name));
    assert!(record.key == json!({"serverName": pipeline.name}) && record.value["ts_ms"].is_i64());
    Ok(())
}

#[test]
fn the_originals_forms_are_right_at_the_edges_and_alike_from_both_sources() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    let insert = |id| {
        format!(
            "SET sql_mode = ''; INSERT INTO d.t VALUES ({id}, 18446744073709551615, 'nope', '', '-838:59:59', '2024-05-00', \
             '2024-03-01 08:00:00.12', 0, b'1{:063}', 'a', 0.0000001, '{{\"a b\": [1, \"\\\\\" x\"]}}', \
             ST_GeomFromText('GEOMETRYCOLLECTION(POINT(1 2.5), MULTIPOLYGON(((0 0, 1 0, 1 1, 0 0))))'))",
            0
        )
    };
    mysql.execute(&format!(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, u BIGINT UNSIGNED, e ENUM('a'), s SET('a'), t TIME, \
         d DATE, ts TIMESTAMP(3) NULL, y YEAR, b BIT(64), bin BINARY(2), n DECIMAL(9,8), j JSON, g GEOMETRY); {}",
        insert(1)
    ))?;
    let (wkt, text) = (
        "GEOMETRYCOLLECTION (POINT (1 2.5), MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0))))",
        r#"{"a b": [1, "\" x"]}"#,
    );
    let document = if mysql.flavor == Flavor::MariaDb { json!(text) } else { serde_json::from_str(text)? };
    let (u, b, utc) = (u64::MAX, 1_u64 << 63, "2024-03-01 00:00:00.120");
    let cases = [
        (
            "maxwell",
            "/data",
            json!([u, null, [], "-838:59:59", "2024-05-00", utc, 0, b, "YQA=", 1e-7, document, wkt]),
        ),
        ("ogg", "/after", json!([u, "", "", "-838:59:59", null, utc, 0, b, "YQA=", 1e-7, text, wkt])),
        (
            "canal",
            "/data/0",
            json!([
                u.to_string(),
                "0",
                "0",
                "-838:59:59",
                "2024-05-00",
                "2024-03-01 08:00:00.120",
                "0000",
                b.to_string(),
                "a\0",
                "0.00000010",
                text
            ]),
        ),
    ];
    for (name, pointer, expected) in cases {
        let keys = format!("format.envelope = '{name}-json'; format.bootstrap = false");
        let records = through(
            &mysql,
            &keys,
            &format!("{}; SET sql_log_bin = 0; DELETE FROM d.t WHERE id = 2", insert(2)),
        )?;
        assert_eq!(records.len(), 2);
        for record in records {
            let row = record.value.pointer(pointer).and_then(Value::as_object).unwrap();
            assert_eq!(
                row.values().skip(1).take(expected.as_array().unwrap().len()).cloned().collect::<Value>(),
                expected
            );
            assert!(name != "canal" || record.value["sqlType"]["u"] == 3);
        }
    }
    Ok(())
}

#[test]
fn flat_json_with_schemas_headers_and_masks_is_read_back() -> Result<()> {
    let mysql = with_table(&[], 3)?;
    mysql.execute("ALTER TABLE d.t ADD flag BOOL DEFAULT 2, ADD n INT DEFAULT 7")?;
    let rule = "tables = ['d.t'], booleans = ['*'], hash_key = 'salt', mask = { v = { digest = 'md5' }, n = { replace = '' } }";
    let keys = "format.envelope = 'flat-json'; format.values = 'debezium'; format.schemas = true; format.headers = ['op']";
    let pipeline = Pipeline::new(&mysql)?.with(keys).with_rules(&[rule.to_owned()]);
    pipeline.catch_up()?;
    mysql.execute("DELETE FROM d.t WHERE id = 0; SET sql_log_bin = 0; DELETE FROM d.t WHERE id = 1")?;
    pipeline.catch_up()?;
    pipeline.exits(1, "verify t.toml")?;
    pipeline.exits(0, "verify t.toml --repair")?;
    pipeline.catch_up()?;
    let records = pipeline.records()?;
    assert_eq!(
        records[0].value["payload"],
        json!({"id": 0, "v": "5c5b1b1496d0b4536c4ba2562a6d8ffd", "flag": true, "n": 0})
    );
    let deletes = records[3..]
        .iter()
        .map(|own| json!([own.key["payload"]["id"], own.value["payload"], own.headers["__op"]]));
    assert_eq!(Value::from_iter(deletes), json!([[0, null, "d"], [1, null, "d"]]));
    crate::is_equal(&pipeline)
}

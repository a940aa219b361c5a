//! Avro and Protobuf, through a real registry and Confluent's Python client.

use std::process::Command;

use serde_json::{Value, json};
use tailrace_sink::RegistryOptions;
use tailrace_tests::pipeline::{Pipeline, mentions, parse_line};
use tailrace_tests::process::{output, run};
use tailrace_tests::proxy::Proxy;
use tailrace_tests::servers::{Certificates, Kafka, Mysql, Record, Registry, python};
use tailrace_tests::{Result, project};

use crate::every_type::{self, OTHER, TABLE};

const FORMATS: [&str; 2] = ["avro", "protobuf"];

fn pipeline(mysql: &Mysql, format: &str) -> Result<Pipeline> {
    let keys = format!(
        "format.envelope = '{format}'; format.values =; registry.url = '{}'",
        Registry::shared().url()
    );
    Ok(Pipeline::new(mysql)?.to_kafka(Kafka::shared()).with(&keys))
}

fn decoded(topic: &str) -> Result<Vec<Record>> {
    let mut reader = Command::new(python()?);
    reader.arg(project("tests/interop/confluent_reader.py")).args([
        &Kafka::shared().brokers(),
        &Registry::shared().url(),
        topic,
    ]);
    output(&mut reader)?.lines().map(parse_line).collect()
}

fn versions(subject: &str) -> Result<Vec<String>> {
    Ok(RegistryOptions { url: Registry::shared().url(), ..Default::default() }.client()?.versions(subject)?)
}

fn set_rule(subject: &str, rule: &str) -> Result<()> {
    let (url, body) =
        (format!("{}/config/{subject}", Registry::shared().url()), json!({"compatibility": rule}));
    Ok(ureq::put(url)
        .config()
        .proxy(None)
        .build()
        .content_type("application/json")
        .send(body.to_string())
        .map(drop)?)
}

fn small_table() -> Result<Mysql> {
    let mysql = Mysql::start(&[])?;
    mysql.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO d.t VALUES (1, 2, 3)")?;
    Ok(mysql)
}

#[test]
fn the_reader_passes_its_linter() -> Result<()> {
    run(Command::new(python()?).args(["-m", "ruff", "check", "--no-cache"]).arg(project("tests/interop")))
}

#[test]
fn confluents_client_decodes_every_type_and_name() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, `订 单` BIGINT, user_id BIGINT UNSIGNED, userId TINYINT DEFAULT 5, \
         n DECIMAL(65,30), f FLOAT, w DOUBLE, flag BIT, bits BIT(9), v TEXT, bytes BLOB, e ENUM('a'), j JSON, d DATE, t TIME(1), \
         dt DATETIME(3), us DATETIME(6), ts TIMESTAMP(2) NULL, y YEAR, p POINT, g GEOMETRY);
         INSERT INTO d.t VALUES (0, -9223372036854775808, 18446744073709551615, 0, -1.5, 0.5, 1e-300, 1, 257, REPEAT('汉', 9000), \
         x'00ff', 'a', '[1]', '0001-01-01', '-838:59:58.5', '1969-12-31 23:59:59.999', '2024-03-01 08:00:00.123456', \
         '2024-03-01 08:00:00.12', 2024, POINT(1, 2), ST_SRID(POINT(0, 0), 3857))",
    )?;
    let pipelines =
        FORMATS.map(|format| pipeline(&mysql, format).unwrap().with("sink.transaction_topic = 'tx'"));
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    mysql.execute("SET sql_mode = ''; INSERT INTO d.t (id, userId, d) VALUES (-1, NULL, '0000-00-00'); DELETE FROM d.t WHERE id = 0")?;
    for (format, pipeline) in FORMATS.into_iter().zip(pipelines) {
        pipeline.catch_up()?;
        let records = decoded(&format!("{}.d.t", pipeline.name))?;
        let (similar, unsigned) = if format == "avro" {
            ("userId", json!(u64::MAX.to_string()))
        } else {
            ("_u0075serId", json!(u64::MAX))
        };
        let expected = json!({
            "id": 0, "_u8ba2_u0020_u5355": i64::MIN, "user_id": unsigned, similar: 0, "n": format!("-1.{:0<30}", 5), "f": 0.5,
            "w": 1e-300, "flag": true, "bits": "AQE=", "v": "汉".repeat(9000), "bytes": "AP8=", "e": "a", "j": "[1]",
            "d": "0001-01-01", "t": -3_020_398_500_000_i64, "dt": "1969-12-31 15:59:59.999000+00:00",
            "us": "2024-03-01 00:00:00.123456+00:00", "ts": "2024-03-01 00:00:00.120000+00:00", "y": 2024,
            "p": {"x": 1.0, "y": 2.0, "wkb": "AQEAAAAAAAAAAADwPwAAAAAAAABA", "srid": null},
            "g": {"wkb": "AQEAAAAAAAAAAAAAAAAAAAAAAAAA", "srid": 3857},
        });
        for (name, value) in expected.as_object().unwrap() {
            assert_eq!(
                (&records[0].value["after"][name], &records[2].value["before"][name]),
                (value, value),
                "{format} {name}"
            );
        }
        let Record { key, value, .. } = &records[1];
        assert_eq!(
            value["after"].as_object().unwrap().values().filter(|value| !value.is_null()).count(),
            1,
            "{value}"
        );
        let envelope = json!([
            key,
            value["op"],
            value["before"],
            value["source"]["table"],
            value["source"]["snapshot"],
            value["transaction"]["total_order"]
        ]);
        assert_eq!(envelope, json!([{"id": -1}, "c", null, "t", "false", 1]));
        assert_eq!((&records[3].key, &records[3].value), (&json!({"id": 0}), &Value::Null));
    }
    Ok(())
}

#[test]
fn schemas_follow_ddl_and_a_refusal_names_the_column_and_the_rule() -> Result<()> {
    for format in FORMATS {
        let mysql = small_table()?;
        let pipeline = pipeline(&mysql, format)?;
        let (topic, subject) = (format!("{}.d.t", pipeline.name), format!("{}.d.t-value", pipeline.name));
        pipeline.catch_up()?;
        set_rule(&subject, "BACKWARD")?;
        // This version of Apicurio refuses any Protobuf field that goes, reserved or not.
        set_rule(&subject, if format == "avro" { "BACKWARD" } else { "NONE" })?;
        mysql.execute("ALTER TABLE d.t DROP b, ADD c INT NOT NULL FIRST; UPDATE d.t SET c = 4")?;
        pipeline.catch_up()?;
        // The numbers are the registry's, so they outlast the checkpoint.
        pipeline.tell(&["state", "reset", "t.toml"])?;
        pipeline.catch_up()?;
        set_rule(&subject, "BACKWARD")?;
        mysql.execute("ALTER TABLE d.t MODIFY a TEXT; UPDATE d.t SET a = 'x'")?;
        pipeline.fails(&["error[registry-refused]", "`d.t`", "column `a`", "BACKWARD"])?;
        set_rule(&subject, "NONE")?;
        mysql.execute("ALTER TABLE d.t CHANGE a z TEXT, ADD e INT; UPDATE d.t SET e = 5")?;
        pipeline.catch_up()?;
        let rows: Value = decoded(&topic)?.iter().map(|record| record.value["after"].clone()).collect();

        assert_eq!(
            rows,
            json!([{"id": 1, "a": 2, "b": 3}, {"c": 4, "id": 1, "a": 2}, {"c": 4, "id": 1, "a": "x"}, {"c": 4, "id": 1, "z": "x", "e": 5}])
        );
        let versions = versions(&subject)?;
        assert_eq!(versions.len(), 4);
        if format == "protobuf" {
            mentions(
                &versions[3],
                &["reserved 3;", "int32 c = 4;", "int32 id = 1;", "string z = 2;", "int32 e = 5;"],
            )?;
        }
    }
    Ok(())
}

#[test]
fn each_strategy_names_its_subjects() -> Result<()> {
    let mysql = small_table()?;
    for (strategy, subject) in
        [("topic", "s0.t-key"), ("record", "s1.d.t.Key"), ("topic-record", "s2.t-s2.d.t.Envelope")]
    {
        let keys = format!(
            "name = '{}'; sink.topic = '{{name}}.{{table}}'; registry.subjects = '{strategy}'",
            &subject[..2]
        );
        pipeline(&mysql, "avro")?.with(&keys).catch_up()?;
        assert_eq!(versions(subject)?.len(), 1, "{subject}");
    }
    Ok(())
}

#[test]
fn a_registry_that_is_down_is_waited_for_and_one_behind_tls_needs_credentials() -> Result<()> {
    let (mysql, registry) = (small_table()?, Registry::shared());
    let proxy = Proxy::to(registry.port)?;
    let waiting = pipeline(&mysql, "avro")?.with(&format!(
        "registry.url = 'http://127.0.0.1:{}{}'",
        proxy.port,
        Registry::PATH
    ));
    proxy.refuse(true);
    let mut process = waiting.spawn(&[], None)?;
    process.wait_for_log("no answer from the schema registry")?;
    proxy.refuse(false);
    process.wait_until("the row", |_| Ok(waiting.status().messages == 1))?;
    assert_eq!(decoded(&format!("{}.d.t", waiting.name))?.len(), 1);

    let certificates = Certificates::write(&mysql.folder.path)?;
    for (header, keys) in [
        ("Basic dTpodW50ZXIy", "registry.user = 'u'; registry.password = 'hunter2'"),
        ("Bearer hunter2", "registry.token = 'hunter2'"),
    ] {
        let url = format!(
            "registry.url = 'https://127.0.0.1:{}{}'",
            registry.guard(&certificates, header)?,
            Registry::PATH
        );
        let pipeline = pipeline(&mysql, "protobuf")?.with(&url).with(&keys.replace("hunter2", "hunter3"));
        pipeline.fails(&["error[registry-auth]", "certificate"])?;
        let pipeline = pipeline.with(&format!("registry.ca = '{}'", certificates.ca.display()));
        assert!(!pipeline.fails(&["error[registry-auth]", "HTTP 401"])?.contains("hunter"));
        let pipeline = pipeline.with(keys);
        mentions(&pipeline.tell(&["check", "t.toml"])?, &["the schema registry at https"])?;
        pipeline.catch_up()?;
    }
    Ok(())
}

#[test]
fn a_new_scale_in_avro_is_refused_as_a_new_type_would_be() -> Result<()> {
    let mysql = small_table()?;
    mysql.execute("ALTER TABLE d.t MODIFY a DECIMAL(9,2)")?;
    let pipeline = pipeline(&mysql, "avro")?;
    let subject = format!("{}.d.t-value", pipeline.name);
    pipeline.catch_up()?;
    set_rule(&subject, "BACKWARD")?;
    mysql.execute("ALTER TABLE d.t MODIFY a DECIMAL(9,4); UPDATE d.t SET b = 9")?;
    pipeline.fails(&["error[registry-refused]", "column `a`", "scale or unit"])?;
    set_rule(&subject, "NONE")?;
    pipeline.catch_up().map(drop)
}

#[test]
fn every_type_is_verified_repaired_and_shown_in_both_formats() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    every_type::create(&mysql)?;
    let mut pipelines = Vec::new();
    for format in FORMATS {
        for keys in ["", "format.values = 'debezium'; sink.kind = 'file'"] {
            let pipeline = pipeline(&mysql, format)?
                .with(keys)
                .with("rules = [{ tables = ['商 店.*'], topic = '{name}.all' }]");
            pipeline.catch_up()?;
            mentions(&pipeline.exits(0, "verify t.toml")?, &["the topics equal the tables"])?;
            pipelines.push(pipeline);
        }
    }
    mysql.execute(&format!("ALTER TABLE {TABLE} ADD tier DECIMAL(4,2) DEFAULT -0.5; SET sql_log_bin = 0; DELETE FROM {OTHER} LIMIT 1"))?;
    for pipeline in &pipelines {
        pipeline.catch_up()?;
        assert_eq!(pipeline.json(0, "verify t.toml --repair")?["repair"]["changes"], 1);
        pipeline.catch_up()?;
        mentions(&pipeline.exits(0, "verify t.toml")?, &["the topics equal the tables"])?;
        mentions(&pipeline.exits(0, "tail t.toml --from start --no-follow")?, &["*tier=\"-0.50\"", " -D "])?;
    }
    // Confluent's client finds in each `before` what the row was.
    for pipeline in pipelines.iter().step_by(2) {
        let mut records = decoded(&format!("{}.all", pipeline.name))?;
        let updates = records.split_off(records.len() / 2);
        assert!(!updates.is_empty());
        for Record { key, mut value, .. } in updates {
            assert_eq!(value["before"].as_object_mut().unwrap().shift_remove("tier"), Some(Value::Null));
            assert_eq!(value["before"], records.iter().find(|read| read.key == key).unwrap().value["after"]);
        }
    }
    Ok(())
}

#[test]
fn a_key_of_a_new_type_is_deleted_under_its_old_bytes() -> Result<()> {
    let mysql = small_table()?;
    let pipeline = pipeline(&mysql, "avro")?;
    pipeline.catch_up()?;
    mysql.execute("ALTER TABLE d.t MODIFY id BIGINT")?;
    pipeline.catch_up()?;
    let records = decoded(&format!("{}.d.t", pipeline.name))?;
    assert_eq!(
        Value::from_iter(records.iter().map(|record| record.value["op"].clone())),
        json!(["r", "d", null, "c"])
    );
    mentions(&pipeline.exits(0, "verify t.toml")?, &["the topics equal the tables"])
}

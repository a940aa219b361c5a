//! The main job, and the topics that it makes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::servers::{Kafka, Mysql};

use crate::{is_unbroken, outline, with_table};

#[test]
fn two_databases_reach_one_topic_through_a_kill() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), Mysql::start(&[])?);
    mysql.load_demo_schema()?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with(
        "source.tables = ['shop_*.user']; format.envelope = 'changelog-json'; format.values =; sink.topic = 'mysql_test_user'",
    );
    let changes = |id: u8| {
        mysql.execute(&format!(
            "INSERT INTO shop_east.user VALUES ({id}, 'new', NULL, '2024-03-01 08:00:00'), ({id} + 1, 'gone', 1, NULL);
             INSERT INTO shop_west.user VALUES ({id}, 'new', 1, NULL);
             UPDATE shop_east.user SET age = age + 1; UPDATE shop_west.user SET id = id + 100 WHERE id = {id};
             DELETE FROM shop_east.user WHERE name = 'gone'"
        ))
    };
    let mut process = pipeline.start()?;
    changes(10)?;
    pipeline.sync(&mut process, &mysql)?;
    changes(20)?;
    drop(process);
    changes(30)?;
    let mut process = pipeline.start()?;
    changes(40)?;
    pipeline.sync(&mut process, &mysql)?;
    stop(process)?;

    let mut replayed = BTreeMap::new();
    for record in kafka.read("mysql_test_user")? {
        let key = record.key.to_string();
        match record.value["op"].as_str() {
            Some("c") => assert_eq!(replayed.insert(key, record.value["after"].clone()), None),
            _ => assert_eq!(replayed.remove(&key).as_ref(), Some(&record.value["before"])),
        }
    }
    let mut stored = BTreeSet::new();
    for db in ["shop_east", "shop_west"] {
        for row in mysql
            .session()?
            .texts(&format!("SELECT id, name, age, UNIX_TIMESTAMP(time) * 1000 FROM {db}.user"))?
        {
            let [id, age, time] = [0, 2, 3].map(|at| row[at].parse::<i64>().ok());
            stored.insert(
                json!({"id": id, "name": row[1], "age": age, "time": time, "db": db, "tableName": "user"})
                    .to_string(),
            );
        }
    }
    assert_eq!(replayed.values().map(Value::to_string).collect::<BTreeSet<_>>(), stored);
    assert_eq!(replayed[r#"{"db":"shop_east","tableName":"user","id":1}"#]["time"], 1_709_251_200_000_i64);
    Ok(())
}

#[test]
fn topics_are_made_as_configured_and_keys_land_where_java_puts_them() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 0)?);
    let keys =
        "sink.partitions = 12; sink.replication = 1; sink.retention_ms = 86400000; sink.compact = true";
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with(keys);
    pipeline.catch_up()?;
    mysql.execute("INSERT INTO d.t VALUES (1, ''), (1001, ''); CREATE TABLE d.`订单` LIKE d.t; CREATE TABLE d.`用户` LIKE d.t;
         INSERT INTO d.`订单` VALUES (1, ''); INSERT INTO d.`用户` VALUES (1, '')")?;
    pipeline.catch_up()?;
    let topic = format!("{}.d.t", pipeline.name);
    let places: BTreeSet<_> =
        kafka.read(&topic)?.iter().map(|record| (record.key.to_string(), record.partition)).collect();
    assert_eq!(places, [(r#"{"id":1}"#.to_owned(), 0), (r#"{"id":1001}"#.to_owned(), 2)].into());
    assert_eq!(kafka.topic_setting(&topic, "retention.ms")?, "86400000");
    assert_eq!(kafka.topic_setting(&topic, "cleanup.policy")?, "compact,delete");
    assert_eq!(
        kafka.read(&pipeline.name)?.iter().map(|record| &record.topic).collect::<BTreeSet<_>>().len(),
        3
    );
    mysql.execute("CREATE TABLE d.`a b` LIKE d.t; CREATE TABLE d.a_b LIKE d.t; INSERT INTO d.`a b` VALUES (1, ''); INSERT INTO d.a_b VALUES (1, '')")?;
    pipeline.fails(&["error[name-clash]", "d.a b"]).map(drop)
}

#[test]
fn truncate_reaches_every_partition_in_order_and_ddl_its_own_topic() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 30)?);
    let keys = "sink.partitions = 3; format.truncates = true; sink.schema_topic = 'ddl-{name}'";
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with(keys);
    pipeline.catch_up()?;
    mysql.execute(
        "CREATE TABLE mysql.copy LIKE d.t; INSERT INTO mysql.copy SELECT * FROM d.t; TRUNCATE d.t;
         INSERT INTO d.t SELECT * FROM mysql.copy; ALTER TABLE d.t ADD w INT",
    )?;
    pipeline.catch_up()?;
    let records = kafka.read(&pipeline.name)?;
    for partition in 0..3 {
        let mut ops: Vec<_> = records
            .iter()
            .filter(|record| record.partition == partition)
            .map(|record| &record.value["op"])
            .collect();
        ops.dedup();
        assert_eq!(ops, ["r", "t", "c"]);
    }
    let ddl = kafka.read(&format!("ddl-{}", pipeline.name))?;
    let kinds: Vec<_> = ddl.iter().map(|record| record.value["tableChanges"][0]["type"].clone()).collect();
    assert_eq!(kinds, [json!("CREATE"), Value::Null, json!("ALTER")]);
    assert_eq!(
        (&ddl[2].key, &ddl[2].value["ddl"]),
        (&json!({"databaseName": "d"}), &json!("ALTER TABLE d.t ADD w INT"))
    );
    Ok(())
}

#[test]
fn tls_and_sasl_work_and_wrong_credentials_stop_at_once() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 1)?);
    let secured = |port: u16, protocol: &str| {
        let ca = kafka.certificates.ca.display();
        Pipeline::new(&mysql).map(|pipeline| {
            pipeline.to_kafka(kafka).with(&format!(
                "sink.brokers = '127.0.0.1:{port}'; sink.properties.'security.protocol' = '{protocol}'; sink.properties.'ssl.ca.location' = '{ca}'"
            ))
        })
    };
    let sasl = |mechanism: &str, password: &str| {
        let keys = format!("mechanism = '{mechanism}';username = 'tailrace';password = '{password}'");
        secured(kafka.sasl_port, "SASL_SSL")
            .map(|pipeline| pipeline.with(&format!(";{keys}").replace(';', ";sink.properties.sasl.")))
    };
    for pipeline in [
        secured(kafka.tls_port, "SSL")?,
        sasl("PLAIN", "kafka-secret")?,
        sasl("SCRAM-SHA-256", "kafka-secret")?,
        sasl("SCRAM-SHA-512", "kafka-secret")?,
    ] {
        pipeline.catch_up()?;
        assert_eq!(outline(&kafka.read(&pipeline.name)?), "r0");
    }
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        assert!(!sasl(mechanism, "hunter2")?.fails(&["error[kafka-auth]"])?.contains("hunter2"));
    }
    let untrusting = secured(kafka.tls_port, "SSL")?.with("sink.properties.'ssl.ca.location' =");
    untrusting.fails(&["error[kafka-auth]", "certificate"]).map(drop)
}

#[test]
fn every_codec_carries_small_full_and_large_batches_within_the_topics_limit() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 3000)?);
    mysql.execute(
        "CREATE TABLE d.large (id INT PRIMARY KEY, v LONGTEXT); INSERT INTO d.large VALUES (1, 'a'), (2, REPEAT('xy', 2500000)), (3, 'b');
         CREATE TABLE d.small LIKE d.t; INSERT INTO d.small VALUES (1, '');
         CREATE TABLE d.tight LIKE d.t; INSERT INTO d.tight SELECT id, HEX(RANDOM_BYTES(100)) FROM d.t WHERE id < 300",
    )?;
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let pipeline = Pipeline::new(&mysql)?
            .to_kafka(kafka)
            .with(&format!("sink.properties.'compression.type' = '{codec}'"));
        for (table, limit) in [("large", "6000000"), ("tight", "5000")] {
            kafka.create_topic(&format!("{}.d.{table}", pipeline.name), &[("max.message.bytes", limit)])?;
        }
        pipeline.catch_up()?;
        is_unbroken(&pipeline, &mysql)?;
    }
    Ok(())
}

#[test]
fn a_snapshot_of_many_tables_creates_their_topics_ahead_as_each_would_have_it() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 3)?);
    let copies: String = (0..12)
        .map(|at| {
            format!(
                "CREATE TABLE d.c{at} LIKE d.t; INSERT INTO d.c{at} SELECT * FROM d.t; ANALYZE TABLE d.c{at};"
            )
        })
        .collect();
    mysql.execute(&format!(
        "{copies} CREATE TABLE d.empty LIKE d.t; CREATE TABLE d.keyless SELECT * FROM d.t; ANALYZE TABLE d.keyless"
    ))?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka);
    let (log, topic) = (pipeline.catch_up()?, |table| format!("{}.d.{table}", pipeline.name));
    let created = log.find(&format!("created the topic {}", topic("keyless")));
    assert!(
        created.is_some() && created < log.find("read `d.c0`") && !log.contains(&topic("empty")),
        "{log}"
    );
    assert_eq!(kafka.topic_setting(&topic("c7"), "cleanup.policy")?, "compact");
    assert_eq!(kafka.topic_setting(&topic("keyless"), "cleanup.policy")?, "delete");
    is_unbroken(&pipeline, &mysql)
}

#[test]
fn the_checkpoint_moves_while_captured_tables_are_idle() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 1)?);
    mysql.execute("CREATE TABLE d.other LIKE d.t")?;
    let pipeline = Pipeline::new(&mysql)?
        .to_kafka(kafka)
        .with("source.tables = ['d.t']; sink.delivery = 'at-least-once'");
    let mut process = pipeline.start()?;
    mysql.execute("INSERT INTO d.other VALUES (1, '')")?;
    mysql.purge()?;
    pipeline.sync(&mut process, &mysql)?;
    drop(process);
    mysql.execute("DELETE FROM d.t")?;
    mentions(&pipeline.catch_up()?, &["binlog.000002"])?;
    assert_eq!(outline(&kafka.read(&pipeline.name)?), "r0 d0");
    Ok(())
}

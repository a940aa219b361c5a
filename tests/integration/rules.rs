//! Routes, keys, partitions and hidden columns.

use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde_json::{Value, json};
use tailrace_tests::Result;
use tailrace_tests::pipeline::{Pipeline, ends_with, mentions, stop};
use tailrace_tests::servers::{Kafka, Mysql};
use tailrace_tests::sql::numbers;

use crate::{outline, with_table};

fn keyed_hash(text: &str) -> Result<String> {
    let key = PKey::hmac(b"pepper")?;
    Ok(hex::encode(Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(text.as_bytes())?))
}

#[test]
fn shards_merge_into_one_topic_with_keys_of_their_own() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    mysql.execute(
        "CREATE DATABASE shop_1; CREATE TABLE shop_1.orders_1 LIKE d.t; CREATE TABLE shop_1.orders_2 LIKE d.t;
         INSERT INTO shop_1.orders_1 VALUES (7, 'a'); INSERT INTO shop_1.orders_2 VALUES (7, 'b')",
    )?;
    let rules = "rules = [{ tables = ['shop_*.orders_*'], topic = 'orders' }, { tables = ['d.t'], topic = 'one', key_columns = ['v', 'id'] }]";
    let pipeline = Pipeline::new(&mysql)?.with("name = 'p'").with(rules);
    pipeline.catch_up()?;
    let records = pipeline.records()?;
    let keys: Vec<_> = records.iter().map(|record| format!("{} {}", record.topic, record.key)).collect();
    let shard =
        |number| format!(r#"orders {{"id":7,"__dbz__physicalTableIdentifier":"p.shop_1.orders_{number}"}}"#);
    assert_eq!(keys, [r#"one {"v":"first","id":0}"#.to_owned(), shard(1), shard(2)]);
    assert_eq!(records[1].value["after"], json!({"id": 7, "v": "a"}));
    Ok(())
}

#[test]
fn tables_whose_names_clean_alike_are_parted_or_refused_in_any_run() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.订单 (id INT PRIMARY KEY); INSERT INTO d.订单 VALUES (1)",
    )?;
    let (plain, like_debezium) =
        (Pipeline::new(&mysql)?, Pipeline::new(&mysql)?.with("format.values = 'debezium'"));
    like_debezium.catch_up()?;
    mysql.execute("CREATE TABLE d.用户 LIKE d.订单; INSERT INTO d.用户 VALUES (2)")?;
    for _ in 0..2 {
        like_debezium.fails(&["error[name-clash]", "`d.订单` and `d.用户`"])?;
    }
    let stray =
        Pipeline::new(&mysql)?.with("rules = [{ tables = ['d.用户'], topic = '{name}.d._u8ba2_u5355' }]");
    stray.fails(&["error[name-clash]", "both give that name"])?;
    let routed = like_debezium.with("rules = [{ tables = ['d.用户'], topic = 'users' }]");
    for pipeline in [plain, routed] {
        pipeline.catch_up()?;
        let records = pipeline.records()?;
        assert!(records.len() == 2 && records[0].topic != records[1].topic);
    }
    Ok(())
}

#[test]
fn rows_reach_the_kafka_partitions_that_the_originals_choose() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), Mysql::start(&[])?);
    mysql.execute("CREATE DATABASE shop; CREATE TABLE shop.orders (id INT PRIMARY KEY, v CHAR(3)); INSERT INTO shop.orders VALUES (1001, 'abc')")?;
    // Java's hashes of `shop`, `orders` and `1001`.
    let (db, table, id) = (3_529_462_i32, -1_008_770_331_i32, 1_507_424_i32);
    for (envelope, rule, hash) in [
        ("debezium", "", 1_645_685_654),
        ("debezium", ", partition_columns = ['v']", 479_470_107),
        ("maxwell", "", db),
        ("maxwell", ", partition_by = 'key'", id),
        ("canal", "", table),
        ("canal", ", partition_by = 'key'", db ^ id),
    ] {
        let keys = format!(
            "format.envelope = '{envelope}-json'; format.bootstrap = false; rules = [{{ tables = ['shop.*']{rule} }}]"
        );
        let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with("sink.partitions = 7").with(&keys);
        pipeline.catch_up()?;
        assert_eq!(kafka.read(&pipeline.name)?[0].partition, (hash % 7).abs(), "{keys}");
    }
    Ok(())
}

const HIDING: &str = "rules = [{ tables = ['d.t'], exclude_columns = ['ssn'], hash_key = 'pepper', \
    mask = { email = 'hash', card = { constant = '***' }, name = { truncate = 2 } } }]";
const PEOPLE: &str = "CREATE DATABASE d; CREATE TABLE d.other (v INT PRIMARY KEY);
    CREATE TABLE d.t (email VARCHAR(40) PRIMARY KEY, ssn TEXT, card BIGINT, name TEXT, note MEDIUMTEXT);
    INSERT INTO d.t VALUES ('SECRET-a', 'SECRET-b', 5550001111, '林小SECRET', NULL)";

fn hides(text: &str) -> bool {
    !text.contains("SECRET") && !text.contains("5550001111") && !text.contains("pepper")
}

#[test]
fn a_hidden_value_appears_nowhere_in_any_envelope_through_renames() -> Result<()> {
    let mysql = Mysql::start(&["--loose-binlog-rows-query-log-events=ON"])?;
    mysql.execute(PEOPLE)?;
    let envelopes = [
        "format.query = true",
        "format.schemas = true; sink.schema_topic = 'ddl'",
        "format.envelope = 'maxwell-json'; format.query = true; format.whole_old = true; format.fields = ['primary_key']",
        "format.envelope = 'canal-json'",
        "format.envelope = 'ogg-json'",
        "format.envelope = 'changelog-json'",
        "format.envelope = 'flat-json'; format.deletes = 'rewrite'",
    ];
    let pipelines = envelopes.map(|keys| Pipeline::new(&mysql).unwrap().with(HIDING).with(keys));
    let mut logs: Vec<_> = pipelines.iter().map(Pipeline::catch_up).collect::<Result<_>>()?;
    mysql.execute(
        "INSERT INTO d.other SELECT 1 FROM d.t WHERE ssn = 'SECRET-b';
         ALTER TABLE d.t MODIFY name VARCHAR(20) DEFAULT 'SECRET-f';
         UPDATE d.t, d.other SET email = 'SECRET-c', ssn = 'SECRET-d', card = NULL, v = 2;
         ALTER TABLE d.t CHANGE ssn social TEXT, CHANGE email mail VARCHAR(40), DROP card;
         UPDATE d.t SET social = 'SECRET-e'; RENAME TABLE d.t TO d.moved;
         CREATE TABLE d._moved_new (mail VARCHAR(40) PRIMARY KEY, social TEXT, name TEXT, note TEXT) SELECT * FROM d.moved;
         RENAME TABLE d.moved TO d._moved_old, d._moved_new TO d.moved",
    )?;
    for (pipeline, log) in pipelines.iter().zip(&mut logs) {
        *log += &pipeline.catch_up()?;
        pipeline.tell(&["state", "reset", "t.toml"])?;
        mentions(&pipeline.catch_up()?, &["`d.moved`: a rule hides its values by a former name"])?;
        let output = std::fs::read_to_string(pipeline.folder.path.join("out.jsonl"))?;
        assert!(hides(&output) && hides(log) && output.contains("moved"), "{output}{log}");
    }
    let (records, [old, new]) = (pipelines[0].records()?, [keyed_hash("SECRET-a")?, keyed_hash("SECRET-c")?]);
    assert_eq!(records[0].value["after"], json!({"email": old, "card": "***", "name": "林小", "note": null}));
    assert!(records.iter().any(|record| record.headers["__debezium.newkey"] == json!({"email": new})));
    assert_eq!(
        records.iter().rfind(|record| record.topic.ends_with("moved")).unwrap().value["after"],
        json!({"mail": new, "name": "林小", "note": null})
    );
    Ok(())
}

#[test]
fn a_hidden_key_stays_out_of_kafka_errors_and_dead_letters() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), Mysql::start(&[])?);
    mysql.execute(&format!("{PEOPLE}; UPDATE d.t SET note = REPEAT('x', 2000000)"))?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with(HIDING);
    assert!(hides(&pipeline.fails(&["error[message-too-large]", &keyed_hash("SECRET-a")?])?));
    let pipeline = pipeline.with("sink.dead_letter_topic = '{name}.dead'");
    assert!(hides(&pipeline.catch_up()?));
    let records = kafka.read(&pipeline.name)?;
    assert!(records.len() == 1 && hides(&format!("{records:?}")));
    Ok(())
}

#[test]
fn a_snapshot_resumes_from_a_hidden_key_that_the_checkpoint_does_not_show() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(&format!(
        "{PEOPLE}; INSERT INTO d.t (email) SELECT CONCAT('SECRET', i) FROM {}",
        numbers(2)
    ))?;
    let pipeline =
        Pipeline::new(&mysql)?.with(HIDING).with("snapshot.chunk_rows = 5; snapshot.rows_per_second = 20");
    let mut process = pipeline.spawn(&[], None)?;
    process.wait_until("some rows", |_| Ok(!pipeline.status().reading.is_empty()))?;
    stop(process)?;
    let state = pipeline.tell(&["state", "export", "t.toml"])?;
    assert!(state.contains("sealed") && hides(&state) && !state.contains(&hex::encode("SECRET")), "{state}");
    let pipeline = pipeline.with("snapshot.rows_per_second =");
    pipeline.catch_up()?;
    assert_eq!(pipeline.records()?.len(), 101);
    Ok(())
}

#[test]
fn a_rule_must_name_columns_that_exist_or_are_about_to() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let with_rule = |rule: &str| {
        Ok::<_, anyhow::Error>(
            Pipeline::new(&mysql)?.with(&format!("rules = [{{ tables = ['d.t'], {rule} }}]")),
        )
    };
    for (rule, error) in [
        ("exclude_columns = ['w']", "names the column `w`"),
        ("key_columns = ['w']", "names the column `w`"),
        ("mask = { id = { constant = '' } }", "hides `id`, which keys"),
        ("exclude_columns = ['id'], key_columns = ['v']", "has no secret"),
        ("mask = { id = { truncate = 1 } }", "which is not a string"),
    ] {
        let pipeline = with_rule(rule)?;
        mentions(&ends_with(&mut pipeline.spawn(&[], None)?, 2)?, &["`d.t`", error])?;
        mentions(&String::from_utf8(pipeline.output(&["check", "t.toml"])?.stdout)?, &[error])?;
        assert!(pipeline.records()?.is_empty());
    }
    let pipeline =
        with_rule("include_columns = ['id', 'w*'], optional = true, skip_operations = ['update']")?;
    pipeline.catch_up()?;
    mysql.execute(
        "UPDATE d.t SET v = ''; ALTER TABLE d.t ADD w INT, ADD web INT; INSERT INTO d.t VALUES (1, '', 2, 3)",
    )?;
    let pipeline = pipeline.with("rules = [{ tables = ['d.t'], exclude_columns = ['v', 'w'], skip_operations = ['update'] }, { tables = ['d.typo'] }]");
    mentions(&pipeline.catch_up()?, &["`d.typo` in `[[rules]]` matches no captured table"])?;
    let records = pipeline.records()?;
    let rows: Value = records.iter().map(|record| record.value["after"].clone()).collect();
    assert_eq!((outline(&records).as_str(), rows), ("r0 c1", json!([{"id": 0}, {"id": 1, "web": 3}])));
    Ok(())
}

#[test]
fn a_column_is_published_under_another_name() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let rule = |keys: &str| [format!("tables = ['d.t'], {keys}")];
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared());
    let pipeline = pipeline.with_rules(&rule("rename = { ID = 'number', v = 'id' }, where = 'id < 5'"));
    pipeline.catch_up()?;
    mysql.execute("INSERT INTO d.t VALUES (1, 'a'), (9, 'b')")?;
    pipeline.catch_up()?;
    let last =
        Kafka::shared().read(&pipeline.name)?.pop().map(|record| (record.key, record.value["after"].clone()));
    assert_eq!(last, Some((json!({"number": 1}), json!({"number": 1, "id": "a"}))));
    pipeline.exits(0, "verify t.toml")?;

    let pipeline = pipeline.with_rules(&rule("rename = { id = 'number' }, where = 'id < 5'"));
    pipeline.fails(&["error[topic-conflict]", "`rename`"])?;
    for (keys, words) in
        [("rename = { v = 'ID' }", "two columns the name"), ("rename = { w = 'x' }", "does not exist")]
    {
        mentions(&Pipeline::new(&mysql)?.with_rules(&rule(keys)).exits(1, "check t.toml")?, &[words])?;
    }
    Ok(())
}

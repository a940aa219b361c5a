//! The RocketMQ sink, on real servers, read back by RocketMQ's Java client.

use std::collections::BTreeSet;

use serde_json::json;
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::servers::{Mysql, Record, RocketMq};
use tailrace_tests::{Context, Result};

use crate::every_type::{self, OTHER, TABLE};
use crate::flink;
use crate::queues::{self, Broker, small_table};

impl Broker for RocketMq {
    const PROMISE: Promise = Promise::Converges;

    fn keys(&self) -> String {
        self.keys()
    }

    fn restart(&mut self) -> Result<()> {
        self.restart(0)
    }

    fn read(&self, pipeline: &Pipeline) -> Result<Vec<Record>> {
        let records = self.read(&pipeline.name)?;
        assert!(records.iter().all(|own| own.value.is_null() == (own.headers["TOMBSTONE"] == "true")));
        Ok(records)
    }

    fn delete(&self, topic: &str) -> Result<()> {
        self.client("delete", &topic.replace('.', "_")).map(drop)
    }
}

#[test]
fn short_round() -> Result<()> {
    queues::keeps_each_history(&mut RocketMq::start()?, 6)
}

#[test]
fn every_key_ends_at_its_row_through_kills() -> Result<()> {
    queues::keeps_each_history(&mut RocketMq::start()?, 24)
}

#[test]
fn every_envelope_and_every_command_works() -> Result<()> {
    let rocketmq = RocketMq::start()?;
    queues::takes_every_envelope(&rocketmq)?;
    mentions(queues::serves_the_commands(&rocketmq)?["topic"].as_str().unwrap_or_default(), &["_d_t"])?;

    let mysql = small_table()?;
    let pipeline = rocketmq.pipeline(&mysql)?;
    mentions(&pipeline.exits(0, "check t.toml")?, &["at least once", "flushDiskType=SYNC_FLUSH"])?;
    let exact = pipeline.elsewhere()?.with("sink.delivery = 'exactly-once'");
    mentions(&exact.says(2, &["check", "t.toml"])?, &["at least once"])?;

    let lines = format!(
        "canal.serverMode=rocketMQ\nrocketmq.namesrv.addr=127.0.0.1:{}\nrocketmq.producer.group=g",
        rocketmq.port
    );
    let imported = queues::runs_canals_config(&mysql, &lines)?;
    assert_eq!(rocketmq.read(&imported.name)?[0].value["data"], json!([{"id": "2", "v": "canal"}]));
    // Another producer's compressed message.
    rocketmq.client("write", "other")?;
    let infer = || Ok(pipeline.exits(0, "infer --config t.toml --topic other").ok());
    assert_eq!(tailrace_tests::wait_for("its route", infer)?, "long STRING\n");
    Ok(())
}

#[test]
fn keys_stay_in_their_queues_while_brokers_come_and_go() -> Result<()> {
    let (mut rocketmq, mysql) = (RocketMq::start()?, small_table()?);
    rocketmq.add_broker()?;
    let pipeline = rocketmq.pipeline(&mysql)?.with("sink.partitions = 2");
    mysql.execute(&format!("INSERT INTO d.t SELECT i + 3, '' FROM {}", tailrace_tests::sql::numbers(2)))?;
    pipeline.catch_up()?;
    rocketmq.kill(1);
    mysql.execute("UPDATE d.t SET v = 'later'")?;
    let mut process = pipeline.spawn(&["--until-caught-up"], None)?;
    process.wait_for_log("the name server knows no master of it")?;
    rocketmq.restart(1)?;
    assert!(process.wait()?.success() && !process.log().contains("deleted"), "{}", process.log());
    let records = rocketmq.read(&pipeline.name)?;
    let places = BTreeSet::from_iter(records.iter().map(|own| (own.partition, own.key.to_string())));
    assert_eq!((places.len(), places.last().map(|place| place.0)), (102, Some(3)));
    assert_eq!(history::check(&records, &mysql, Promise::Unbroken)?, 204);
    Ok(())
}

#[test]
fn it_logs_in_over_tls_and_names_what_is_refused() -> Result<()> {
    let (rocketmq, mysql) = (RocketMq::start_with_acl()?, small_table()?);
    let pipeline = rocketmq.pipeline(&mysql)?.with(&format!(
        "sink.url = 'rocketmq+ssl://127.0.0.1:{}/DefaultCluster'; sink.ca = '{}'; sink.user = 'admin'; sink.password = 'hunter2'",
        rocketmq.port,
        rocketmq.certificates.ca.display()
    ));
    for (keys, words) in [
        ("sink.password = 'hunter3'", "`sink.user`"),
        ("sink.user =; sink.password =", "`sink.user`"),
        ("sink.ca =", "is not trusted"),
    ] {
        let log = pipeline.elsewhere()?.with(keys).fails(&["error[rocketmq-auth]", words])?;
        assert!(!log.contains("hunter"), "{log}");
    }
    let missing =
        pipeline.elsewhere()?.with(&format!("sink.url = 'rocketmq+ssl://127.0.0.1:{}/Other'", rocketmq.port));
    missing.fails(&["error[rocketmq-refused]", "DefaultCluster"])?;
    pipeline.catch_up()?;
    assert_eq!(pipeline.json(0, "verify t.toml")?["tables"][0]["rows"], 2);
    Ok(())
}

/// Its connector has no published build, so Flink's file connector gives the views the bodies, each of them twice.
#[test]
fn flinks_views_end_equal_to_mysql_in_every_envelope() -> Result<()> {
    let (rocketmq, mysql) = (RocketMq::start()?, Mysql::start(&[])?);
    every_type::create(&mysql)?;
    let keys = [
        "format.envelope = 'debezium-json'",
        "format.schemas = true; format.values = 'text'",
        "format.envelope = 'changelog-json'",
        "format.envelope = 'maxwell-json'; format.invalid_dates = 'null'",
        "format.envelope = 'canal-json'; format.invalid_dates = 'null'",
        "format.envelope = 'ogg-json'",
        "format.envelope = 'flat-json'; format.deletes = 'rewrite'; format.fields = ['db', 'table']",
    ];
    let pair = |keys| {
        let keys = format!("format.values =; sink.topic = '{{name}}all'; {keys}");
        Ok([
            rocketmq.pipeline(&mysql)?.with(&keys),
            Pipeline::new(&mysql)?.with(&keys).with("sink.with_key ="),
        ])
    };
    let pairs: Vec<_> = keys.into_iter().map(pair).collect::<Result<_>>()?;
    pairs.iter().try_for_each(|[_, to_file]| to_file.catch_up().map(drop))?;
    every_type::change(&mysql)?;
    for (keys, [own, to_file]) in keys.into_iter().zip(pairs) {
        to_file.catch_up()?;
        let path = to_file.folder.path.join("out.jsonl");
        std::fs::write(&path, format!("{0}null\n{0}", std::fs::read_to_string(&path)?))?;
        let script = own.exits(0, "ddl flink t.toml")?;
        let (head, rest) = script.split_once("'connector' = 'rocketmq'").context("no connector")?;
        let rest = rest.split_once("\n);").context("no end")?.1;
        let file = format!("'connector' = 'filesystem', 'format' = 'raw', 'path' = '{}'", path.display());
        let plan = to_file.folder.path.join("plan.json");
        let planning = format!(
            "CREATE TABLE nowhere (x STRING) WITH ('connector' = 'blackhole');\n\
             COMPILE PLAN '{}' FOR INSERT INTO nowhere SELECT CAST(id AS STRING) FROM {TABLE};\n",
            plan.display()
        );
        let results = flink::run(
            None,
            &format!("{head}{file});{rest}{planning}SELECT * FROM {TABLE};\nSELECT * FROM {OTHER};\n"),
        )?;
        // A ranking by the time of arrival would keep the first of two messages in one millisecond.
        assert!(std::fs::read_to_string(plan)?.contains("stream-exec-deduplicate"), "{keys}");
        assert_eq!(results.len(), 2);
        for (table, rows) in [TABLE, OTHER].into_iter().zip(results) {
            every_type::equals(&mysql, table, &rows, keys.contains("canal")).context(keys)?;
        }
    }
    Ok(())
}

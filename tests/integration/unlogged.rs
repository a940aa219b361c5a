//! What MySQL logs no rows for, and changes during a first snapshot.

use tailrace_tests::Result;
use tailrace_tests::history::{self, Promise};
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::process::free_port;
use tailrace_tests::servers::{GTIDS, Kafka, Mysql, Record};

use crate::{is_equal, is_unbroken, is_whole, outline, with_table};

fn of_table(records: &[Record], table: &str) -> Vec<Record> {
    records.iter().filter(|record| record.topic.ends_with(table)).cloned().collect()
}

#[test]
fn every_change_during_a_first_snapshot_is_published_through_a_crash() -> Result<()> {
    let mysql = with_table(&[], 400)?;
    mysql.execute("CREATE TABLE d.u (id INT); INSERT INTO d.u VALUES (1), (1)")?;
    let pipeline = Pipeline::new(&mysql)?.with("snapshot.chunk_rows = 10; snapshot.rows_per_second = 20");
    let mut process = pipeline.spawn(&[], None)?;
    process.wait_until("some rows", |_| Ok(!pipeline.status().reading.is_empty()))?;
    mysql.execute(
        "INSERT INTO d.t VALUES (900, 'outbox'); DELETE FROM d.t WHERE id = 900; UPDATE d.t SET v = 'paid' WHERE id = 399;
         INSERT INTO d.u VALUES (2); DELETE FROM d.u WHERE id = 2; DELETE FROM d.u LIMIT 1",
    )?;
    let head = mysql.session()?.head()?;
    process.wait_until("the changes", |_| {
        Ok(pipeline.status().checkpoint.is_some_and(|resume| resume.position >= head))
    })?;
    drop(process);
    mysql.execute("UPDATE d.t SET v = 'refunded' WHERE id = 399")?;
    let pipeline = pipeline.with("snapshot.rows_per_second =");
    pipeline.catch_up()?;
    let mut records = pipeline.records()?;
    assert_eq!(outline(&of_table(&records, "d.u")), "c2 d2 r1 d1 r1");
    records.retain(|record| record.key["id"].as_u64() >= Some(399));
    assert_eq!(outline(&records), "c900 d900 r399 u399 u399");
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn cascades_come_in_their_parents_transaction() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(
        "CREATE DATABASE d CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci; USE d; CREATE TABLE land (code VARCHAR(9) PRIMARY KEY);
         CREATE TABLE shop (id INT PRIMARY KEY, land VARCHAR(9), FOREIGN KEY (land) REFERENCES land (code) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE item (id INT PRIMARY KEY, shop INT, part_of INT, FOREIGN KEY (shop) REFERENCES shop (id) ON DELETE CASCADE,
           FOREIGN KEY (part_of) REFERENCES item (id) ON DELETE SET NULL);
         INSERT INTO land VALUES ('de'), ('fr'), ('it'); INSERT INTO shop VALUES (1, 'DÉ '), (2, 'fr'), (3, 'it');
         INSERT INTO item VALUES (10, 1, NULL), (20, 2, 10), (30, 3, NULL)",
    )?;
    let all = Pipeline::new(&mysql)?;
    let leaf = Pipeline::new(&mysql)?.with("source.tables = ['d.item']");
    let ignoring = Pipeline::new(&mysql)?.with("rules = [{ tables = ['d.item'], unlogged = 'ignore' }]");
    let mut running = Vec::new();
    for pipeline in [&all, &leaf, &ignoring] {
        let mut process = pipeline.start()?;
        pipeline.sync(&mut process, &mysql)?;
        running.push((pipeline, process));
    }
    mysql.execute(
        "USE d; DELETE FROM land WHERE code = 'de'; UPDATE land SET code = 'es' WHERE code = 'fr';
         SET foreign_key_checks = 0; DELETE FROM land WHERE code = 'it'",
    )?;
    for (pipeline, process) in &mut running {
        pipeline.sync(process, &mysql)?;
    }
    is_whole(&all, &mysql)?;
    assert!(!running[0].1.log().contains("repairing"), "{}", running[0].1.log());
    let records = all.records()?;
    let changes: Vec<_> =
        records.iter().filter(|record| record.value["op"] == "d" || record.value["op"] == "u").collect();
    let of_first = changes.iter().filter(|record| {
        record.value["source"]["pos"].as_u64() <= changes[3].value["source"]["pos"].as_u64()
    });
    assert_eq!((changes.len(), of_first.count()), (7, 4));
    assert_eq!(outline(&of_table(&records, "shop")), "r1 r2 r3 d1 u2");
    let mut ends: Vec<_> = outline(&leaf.records()?).split(' ').skip(3).map(str::to_owned).collect();
    ends.sort();
    assert_eq!(ends, ["d10", "u20"]);
    if mysql.session()?.texts("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'")?.is_empty() {
        assert_eq!(outline(&of_table(&ignoring.records()?, "item")), "r10 r20 r30");
        mentions(&running[2].1.log(), &["[cascade] `d.item`"])?;
        mentions(&all.exits(0, "check t.toml")?, &["MiB of disk in the state folder; tables indexed: 2"])?;
    }
    Ok(())
}

#[test]
fn every_envelope_gets_the_difference_in_kafka_and_in_a_file() -> Result<()> {
    let mysql = with_table(&GTIDS, 4)?;
    let envelopes = [
        "debezium-json'; format.schemas = true",
        "changelog-json'",
        "maxwell-json'",
        "canal-json'",
        "ogg-json'",
        "flat-json'",
    ];
    let mut pipelines = Vec::new();
    for envelope in envelopes {
        let keys = format!("format.envelope = '{envelope}");
        pipelines
            .push(Pipeline::new(&mysql)?.with(&keys).to_kafka(Kafka::shared()).with("sink.partitions = 2"));
        pipelines.push(Pipeline::new(&mysql)?.with(&keys));
    }
    pipelines.push(Pipeline::new(&mysql)?.with("sink.with_key ="));
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    mysql.execute(
        "TRUNCATE d.t; INSERT INTO d.t VALUES (1, 'first'), (2, 'second'), (7, 'new'); ALTER TABLE d.t ADD w INT NOT NULL DEFAULT 5;
         ALTER TABLE d.t DROP PRIMARY KEY, ADD PRIMARY KEY (w, id); DELETE FROM d.t WHERE id = 2",
    )?;
    for pipeline in &pipelines {
        pipeline.catch_up()?;
        is_equal(pipeline)?;
    }
    let shown = pipelines[pipelines.len() - 1].exits(0, "tail t.toml --from start --no-follow")?;
    mentions(&shown, &["d.t -D id=3", "w=5"])
}

#[test]
fn only_the_rows_that_differ_are_sent_and_a_config_can_ignore_them() -> Result<()> {
    let mysql = with_table(&[], 3)?;
    mysql.execute("UPDATE d.t SET v = NULL WHERE id = 1")?;
    let configs = [
        "",
        "unlogged = 'ignore'",
        "rules = [{ tables = ['d.t'], skip_operations = ['delete'] }]",
        "sink.kind = 'stdout'",
    ];
    let pipelines: Vec<_> =
        configs.iter().map(|keys| Ok(Pipeline::new(&mysql)?.with(keys))).collect::<Result<_>>()?;
    let unable = Pipeline::new(&mysql)?.with("sink.kind = 'stdout'; format.envelope = 'maxwell-json'");
    pipelines.iter().chain([&unable]).try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    mysql.execute("ALTER TABLE d.t CHANGE v w VARCHAR(200); ALTER TABLE d.t ADD x INT DEFAULT 1; ALTER TABLE d.t DROP x")?;
    assert_eq!(pipelines[0].catch_up()?.matches("repaired `d.t`").count(), 1);
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    mysql.execute("TRUNCATE d.t")?;
    let outlines =
        pipelines.iter().map(|pipeline| pipeline.catch_up().and_then(|_| Ok(outline(&pipeline.records()?))));
    assert_eq!(
        outlines.collect::<Result<Vec<_>>>()?,
        ["r0 r1 r2 u0 u2 d0 d1 d2", "r0 r1 r2", "r0 r1 r2 u0 u2", "r0 r1 r2 t r0 r1 r2 t"]
    );
    unable.fails(&["error[topic-conflict]", "has no TRUNCATE message", "unlogged = \"ignore\""])?;
    unable.with("unlogged = 'ignore'").catch_up().map(drop)
}

#[test]
fn kafka_topics_are_compacted_where_that_suits_them_and_a_trimmed_one_starts_over() -> Result<()> {
    let (mysql, kafka) = (with_table(&[], 2)?, Kafka::shared());
    mysql.execute(
        "CREATE TABLE d.u LIKE d.t; INSERT INTO d.u VALUES (5, ''); CREATE TABLE d.keyless SELECT 1 id",
    )?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka);
    let topic = |table: &str| format!("{}.d.{table}", pipeline.name);
    let policies =
        || ["t", "u", "keyless"].map(|table| kafka.topic_setting(&topic(table), "cleanup.policy").unwrap());
    pipeline.catch_up()?;
    assert_eq!(policies(), ["compact", "compact", "delete"]);
    assert_eq!(kafka.topic_setting(&topic("t"), "min.compaction.lag.ms")?, "604800000");
    kafka.trim(&topic("keyless"))?;
    mysql.execute("ALTER TABLE d.u DROP PRIMARY KEY; ALTER TABLE d.keyless ADD v INT DEFAULT 1")?;
    pipeline.catch_up()?;
    assert_eq!(policies(), ["compact", "delete", "delete"]);
    let records = kafka.read(&pipeline.name)?;
    assert_eq!(
        [outline(&of_table(&records, "d.u")), outline(&of_table(&records, "keyless"))],
        ["r5 d5 c5", "t r1"]
    );
    is_unbroken(&pipeline, &mysql)?;
    is_equal(&pipeline)
}

#[test]
fn verify_finds_a_key_of_an_old_shape_and_one_in_two_kafka_partitions() -> Result<()> {
    let (mysql, kafka) = (with_table(&[], 1)?, Kafka::shared());
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka).with("unlogged = 'ignore'; sink.partitions = 2");
    pipeline.catch_up()?;
    mysql.execute("ALTER TABLE d.t DROP PRIMARY KEY, ADD PRIMARY KEY (id, v)")?;
    pipeline.catch_up()?;
    let kinds = |report: serde_json::Value| {
        Vec::from_iter(
            report["differences"]
                .as_array()
                .unwrap()
                .iter()
                .map(|found| format!("{} {}", found["kind"], found["key"]).replace('"', "")),
        )
    };
    assert_eq!(
        kinds(pipeline.json(0, "verify t.toml --repair")?),
        ["extra {id:0}", "missing {id:0,v:first}"]
    );
    pipeline.catch_up()?;
    is_equal(&pipeline)?;
    let records = kafka.read(&format!("{}.d.t", pipeline.name))?;
    let last = records.iter().find(|record| record.value["op"] == "c").unwrap();
    kafka.write_to(&last.topic, 1 - last.partition, &last.key.to_string(), &last.value.to_string())?;
    assert_eq!(kinds(pipeline.json(0, "verify t.toml --repair")?), ["split {id:0,v:first}"]);
    pipeline.catch_up()?;
    is_equal(&pipeline)
}

#[test]
fn a_repair_and_a_known_difference_show_through_a_restart_and_a_schedule_repairs_in_kafka() -> Result<()> {
    let mysql = with_table(&[], 200)?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared());
    pipeline.catch_up()?;
    mysql.execute("ALTER TABLE d.t ADD w INT DEFAULT 1")?;
    let pipeline = pipeline.with("snapshot.rows_per_second = 4");
    let http = Http(free_port());
    let shows = |pipeline: &Pipeline, metric: &str| {
        let mut process = pipeline.spawn(&["--listen", &http.0.to_string()], None)?;
        process.wait_for_log("serving")?;
        let sample = format!("{metric}{{pipeline=\"{}\",table=\"d.t\"}} 1", pipeline.name);
        process.wait_until(metric, |_| Ok(http.text("/metrics")?.contains(&sample)))?;
        Ok::<_, anyhow::Error>(process)
    };
    drop(shows(&pipeline, "tailrace_table_repairing")?);
    let pipeline = pipeline.elsewhere()?;
    stop(shows(&pipeline, "tailrace_table_repairing")?)?;
    mentions(&pipeline.exits(0, "status t.toml")?, &["repairing   d.t since", "the new column `w`"])?;
    let pipeline = pipeline.with("snapshot.rows_per_second =");
    pipeline.catch_up()?;

    mysql.execute("SET sql_log_bin = 0; DELETE FROM d.t WHERE id = 7")?;
    let pipeline = pipeline.with("verify.every = '1h'");
    let process = shows(&pipeline, "tailrace_table_differs")?;
    mentions(
        &http.text("/metrics")?,
        &[&format!("tailrace_verify_differences{{pipeline=\"{}\"}} 1", pipeline.name)],
    )?;
    drop(process);
    let pipeline = pipeline.elsewhere()?;
    mentions(&pipeline.exits(0, "status t.toml")?, &["differs     d.t since", "rows that differed: 1"])?;
    let pipeline = pipeline.with("verify.every = '1s'; verify.repair = true");
    let mut process = pipeline.start()?;
    process.wait_until("an equal table", |_| {
        let status = pipeline.status();
        Ok(status.differing.is_empty() && status.last_verify.is_some_and(|last| last.differences == 0))
    })?;
    assert_eq!(history::check(&Kafka::shared().read(&pipeline.name)?, &mysql, Promise::Unbroken)?, 401);
    Ok(())
}

#[test]
fn a_clean_stop_keeps_the_index_of_a_child() -> Result<()> {
    let mysql = with_table(&[], 2)?;
    mysql.execute(
        "CREATE TABLE d.child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES d.t (id) ON DELETE CASCADE);
         INSERT INTO d.child SELECT id FROM d.t",
    )?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    mysql.execute("DELETE FROM d.t WHERE id = 1")?;
    let log = pipeline.catch_up()?;
    assert!(!log.contains("repairing") && !log.contains("for the index"), "{log}");
    assert_eq!(outline(&of_table(&pipeline.records()?, "child")), "r0 r1 d1");
    Ok(())
}

#[test]
fn a_row_with_no_key_that_went_while_a_column_was_away_stays_gone() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT, v INT); INSERT INTO d.t VALUES (1, 5), (2, 6)",
    )?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.catch_up()?;
    mysql.execute(
        "ALTER TABLE d.t DROP v; DELETE FROM d.t WHERE id = 1; ALTER TABLE d.t ADD v INT DEFAULT 7",
    )?;
    pipeline.catch_up()?;
    assert_eq!(outline(&pipeline.records()?), "r1 r2 d1 d2 c2");
    is_whole(&pipeline, &mysql).map(drop)
}

#[test]
fn a_key_that_is_no_date_on_the_calendar_keeps_its_row_through_a_new_type_and_a_new_key() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.t (day DATE PRIMARY KEY, id INT NOT NULL); SET sql_mode = '';
         INSERT INTO d.t VALUES ('0000-00-00', 1), ('2024-00-00', 2); CREATE TABLE d.u LIKE d.t; INSERT INTO d.u SELECT * FROM d.t",
    )?;
    let (pipeline, ogg) =
        (Pipeline::new(&mysql)?, Pipeline::new(&mysql)?.with("format.envelope = 'ogg-json'"));
    pipeline.catch_up()?;
    ogg.catch_up()?;
    mysql.execute(
        "SET sql_mode = ''; ALTER TABLE d.t MODIFY day VARCHAR(10); ALTER TABLE d.u DROP PRIMARY KEY, ADD PRIMARY KEY (id)",
    )?;
    pipeline.catch_up()?;
    ogg.catch_up()?;
    assert_eq!(outline(&of_table(&pipeline.records()?, "d.t")), "r1 r2 d1 c1 d2 c2");
    assert_eq!(outline(&of_table(&pipeline.records()?, "d.u")), "r1 r2 d1 d2 c1 c2");
    let kinds: Vec<_> =
        of_table(&ogg.records()?, "d.t").iter().map(|record| record.value["op_type"].clone()).collect();
    assert_eq!(kinds, ["I", "I", "U", "U"]);
    is_whole(&pipeline, &mysql).map(drop)
}

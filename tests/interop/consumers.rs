//! The generated SQL, unedited, in real Flink and real ClickHouse, on real Kafka.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::process::{Folder, output};
use tailrace_tests::servers::{Kafka, Mysql, class_path, python};
use tailrace_tests::{Context, Result, ensure, project, wait_until};

use crate::every_type::{self, OTHER, TABLE};

const SHARED: &str = "sink.topic = '{name}all'";

/// A pipeline for each set of keys, which has had the snapshot and then the changes.
fn published(mysql: &Mysql, keys: &[&str]) -> Result<Vec<Pipeline>> {
    every_type::create(mysql)?;
    let pipeline = |keys: &&str| {
        Ok(Pipeline::new(mysql)?
            .to_kafka(Kafka::shared())
            .with("format.values =; sink.partitions = 2")
            .with(keys))
    };
    let pipelines: Vec<_> = keys.iter().map(pipeline).collect::<Result<_>>()?;
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    every_type::change(mysql)?;
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    Ok(pipelines)
}

/// What each SELECT of these scripts ends with.
pub fn flink(scripts: &[String]) -> Result<Vec<String>> {
    let (folder, mut java) = (Folder::new()?, Command::new("java"));
    java.current_dir(&folder.path).args([
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-cp",
        &class_path("flink", "FlinkSql")?,
        "FlinkSql",
    ]);
    for (at, script) in scripts.iter().enumerate() {
        std::fs::write(folder.path.join(at.to_string()), script)?;
        java.arg(at.to_string());
    }
    Ok(output(&mut java)?.split_terminator("end\n").map(str::to_owned).collect())
}

#[test]
fn flink_ends_equal_to_mysql_in_every_envelope() -> Result<()> {
    let (mysql, dates) = (Mysql::start(&[])?, "format.invalid_dates = 'null'");
    let keys = [
        "format.envelope = 'debezium-json'",
        &format!(
            "format.values = 'debezium'; format.decimal = 'string'; format.schemas = true; format.binary = 'hex'; {SHARED}"
        ),
        &format!("format.envelope = 'changelog-json'; format.values = 'text'; {SHARED}"),
        &format!(
            "format.envelope = 'maxwell-json'; format.bootstrap = false; format.whole_old = true; {dates}"
        ),
        &format!("format.envelope = 'canal-json'; {dates}; {SHARED}"),
        "format.envelope = 'ogg-json'",
        "format.envelope = 'flat-json'; format.time_precision = 'microseconds'",
    ];
    let (mut scripts, mut selects) = (Vec::new(), Vec::new());
    for (keys, pipeline) in keys.iter().zip(published(&mysql, &keys)?) {
        let tables: &[_] = if keys.contains(SHARED) { &[TABLE, OTHER] } else { &[TABLE] };
        let script = pipeline.exits(0, "ddl flink t.toml --bounded")?;
        std::fs::write(pipeline.folder.path.join("flink.sql"), &script)?;
        pipeline.exits(0, "schema diff t.toml flink.sql")?;
        scripts.push(tables.iter().fold(script, |script, table| format!("{script}SELECT * FROM {table};\n")));
        selects.extend(tables.iter().map(|table| (keys, table)));
    }
    let results = flink(&scripts)?;
    assert_eq!(results.len(), selects.len());
    for ((keys, table), rows) in selects.into_iter().zip(results) {
        every_type::equals(&mysql, table, &rows, keys.contains("canal")).with_context(|| keys.to_string())?;
    }
    Ok(())
}

#[test]
fn flink_takes_start_points_watermarks_corrections_and_inferred_tables() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, at DATETIME(6)); INSERT INTO d.t VALUES (1, NOW()), (2, NULL)")?;
    let pipeline = Pipeline::new(&mysql)?.to_kafka(Kafka::shared()).with("format.values =");
    pipeline.catch_up()?;
    let between = chrono::Utc::now().to_rfc3339();
    std::fs::write(
        pipeline.folder.path.join("old.sql"),
        pipeline.exits(0, "ddl flink t.toml --bounded --watermark 5")?,
    )?;
    mysql.execute(
        "ALTER TABLE d.t MODIFY id BIGINT, ADD born DATE; INSERT INTO d.t VALUES (3, NOW(), '2000-01-02')",
    )?;
    pipeline.catch_up()?;
    let script = |flags: &str| {
        Ok::<_, anyhow::Error>(
            pipeline.exits(0, &format!("ddl flink t.toml --bounded {flags}"))? + "SELECT id FROM d.t;\n",
        )
    };
    let corrected = pipeline.json(1, "schema diff t.toml old.sql")?["sql"]
        .as_str()
        .map(str::to_owned)
        .context("no SQL")?;
    let inferred =
        pipeline.exits(0, &format!("infer --config t.toml --topic {}.d.t --create t", pipeline.name))?;
    let scripts = [
        script("--from 0:1 --watermark 300 --event-time at")?,
        script(&format!("--from {between}"))?,
        format!("CREATE DATABASE d;\n{corrected}SELECT born FROM d.t WHERE id = 3;\n"),
        inferred + "SELECT id FROM t /*+ OPTIONS('scan.bounded.mode' = 'latest-offset') */;\n",
        // The connector itself is not to be had, so this shows only that the INSERT fits its table.
        script("--clickhouse-url clickhouse://127.0.0.1:8123")?.replace("INSERT INTO `d`.`t_clickhouse`", "CREATE TABLE d.hole WITH ('connector' = 'blackhole') LIKE d.t_clickhouse (EXCLUDING OPTIONS);\nEXPLAIN INSERT INTO d.hole"),
    ];
    assert_eq!(
        flink(&scripts)?,
        [
            "32\n33\n",
            "33\n",
            &format!("{}\n", hex::encode_upper("2000-01-02")),
            "31\n32\n33\n",
            "31\n32\n33\n"
        ]
    );
    Ok(())
}

pub struct ClickHouse {
    shell: Child,
    _folder: Folder,
}

impl ClickHouse {
    pub fn start() -> Result<Self> {
        let (folder, mut command) = (Folder::new()?, Command::new(python()?));
        command.arg(project("tests/interop/clickhouse_shell.py")).arg(folder.path.join("data"));
        Ok(Self { shell: command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?, _folder: folder })
    }

    pub fn run(&mut self, sql: &str) -> Result<String> {
        writeln!(self.shell.stdin.as_mut().context("no input")?, "{}", json!(sql))?;
        let mut line = String::new();
        BufReader::new(self.shell.stdout.as_mut().context("no output")?).read_line(&mut line)?;
        let answer: Value = serde_json::from_str(&line)?;
        answer["text"].as_str().map(str::to_owned).with_context(|| answer["error"].to_string())
    }

    fn becomes_equal(&mut self, mysql: &Mysql, table: &str) -> Result<()> {
        let select =
            format!("SELECT * APPLY (x -> hex(toString(x))) FROM (SELECT * FROM {table} FINAL ORDER BY id)");
        let mut compare = || {
            let failures =
                self.run("SELECT arrayJoin(exceptions.text) FROM system.kafka_consumers LIMIT 1")?;
            ensure!(failures.is_empty(), "{failures}");
            Ok(every_type::equals(mysql, table, &self.run(&select)?, false))
        };
        let mut last = Ok(());
        let outcome = wait_until("ClickHouse", || {
            last = compare()?;
            Ok(last.is_ok())
        });
        outcome.with_context(|| format!("{last:?}"))
    }
}

impl Drop for ClickHouse {
    fn drop(&mut self) {
        drop((self.shell.kill(), self.shell.wait()));
    }
}

#[test]
fn clickhouse_ends_equal_to_mysql_in_every_envelope() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    let keys = [
        SHARED,
        "format.values = 'debezium'; format.schemas = true; format.bigint_unsigned = 'base64'",
        &format!(
            "format.envelope = 'changelog-json'; format.values = 'text'; format.binary = 'base64-url-safe'; {SHARED}"
        ),
        &format!("format.envelope = 'maxwell-json'; {SHARED}"),
        &format!("format.envelope = 'canal-json'; sink.schema_topic = '{{topic}}'; {SHARED}"),
        "format.envelope = 'ogg-json'; sink.partitions = 1",
        &format!(
            "format.envelope = 'flat-json'; format.deletes = 'rewrite'; format.fields = ['db', 'table']; format.time_precision = 'isostring'; {SHARED}"
        ),
    ];
    for (keys, pipeline) in keys.iter().zip(published(&mysql, &keys)?) {
        let (mut clickhouse, script) = (ClickHouse::start()?, pipeline.exits(0, "ddl clickhouse t.toml")?);
        clickhouse.run(&script).with_context(|| keys.to_string())?;
        [TABLE, OTHER]
            .iter()
            .try_for_each(|table| clickhouse.becomes_equal(&mysql, table))
            .with_context(|| keys.to_string())?;
        std::fs::write(pipeline.folder.path.join("clickhouse.sql"), script)?;
        pipeline.exits(0, "schema diff t.toml clickhouse.sql")?;
    }
    Ok(())
}

/// The journey of `docs/clickhouse.md`.
#[test]
fn the_example_reaches_clickhouse_and_follows_an_alter() -> Result<()> {
    let (mysql, mut clickhouse) = (Mysql::start(&[])?, ClickHouse::start()?);
    mysql.load_demo_schema()?;
    let mut pipeline = Pipeline::new(&mysql)?;
    pipeline
        .environment
        .extend([("MYSQL_PORT", mysql.port.to_string()), ("KAFKA_PORT", Kafka::shared().port.to_string())]);
    std::fs::copy(project("examples/clickhouse.toml"), pipeline.folder.path.join("c.toml"))?;
    pipeline.exits(0, "run c.toml --until-caught-up")?;
    let script = pipeline.exits(0, "ddl clickhouse c.toml")?;
    std::fs::write(pipeline.folder.path.join("c.sql"), &script)?;
    clickhouse.run(&script)?;
    mysql.execute("INSERT INTO shop_east.user VALUES (3, 'Lin', 30, '2024-03-01 08:00:00')")?;
    pipeline.exits(0, "run c.toml --until-caught-up")?;
    ["shop_east.user", "shop_west.user"]
        .iter()
        .try_for_each(|table| clickhouse.becomes_equal(&mysql, table))?;
    assert_eq!(
        clickhouse.run("SELECT time, toTimeZone(time, 'UTC') FROM shop_east.user FINAL WHERE id = 3")?,
        "2024-03-01 08:00:00\t2024-03-01 00:00:00\n"
    );

    mysql.execute("ALTER TABLE shop_east.user CHANGE name nick TEXT, MODIFY age BIGINT NOT NULL, ADD city VARCHAR(9) AFTER id, DROP time")?;
    pipeline.exits(0, "run c.toml --until-caught-up")?;
    let correction = pipeline.exits(1, "schema diff c.toml c.sql")?;
    mentions(&correction, &["RENAME COLUMN `name` TO `nick`", "ADD COLUMN `city`", "DROP COLUMN `time`"])?;
    clickhouse.run(&correction)?;
    // The updates that the new name stands for have passed through the old view.
    pipeline.exits(0, "snapshot c.toml shop_east.user")?;
    mysql.execute("INSERT INTO shop_east.user VALUES (4, '杭州', 'Wu', 5000000000)")?;
    pipeline.exits(0, "run c.toml --until-caught-up")?;
    clickhouse.becomes_equal(&mysql, "shop_east.user")?;

    // ClickHouse cannot convert a column of its sorting key.
    std::fs::write(pipeline.folder.path.join("c.sql"), pipeline.exits(0, "ddl clickhouse c.toml")?)?;
    mysql.execute(
        "ALTER TABLE shop_east.user MODIFY id BIGINT; UPDATE shop_east.user SET id = 5000000000 WHERE id = 4",
    )?;
    clickhouse.run(&pipeline.exits(1, "schema diff c.toml c.sql")?)?;
    pipeline.exits(0, "snapshot c.toml shop_east.user")?;
    pipeline.exits(0, "run c.toml --until-caught-up")?;
    clickhouse.becomes_equal(&mysql, "shop_east.user")
}

#[test]
fn equal_ids_of_two_shards_stay_apart_in_both_consumers() -> Result<()> {
    let servers = [Mysql::start(&[])?, Mysql::start(&[])?];
    let create = "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v INT); INSERT INTO d.t VALUES (1, 0), (2, 0)";
    servers.iter().try_for_each(|mysql| mysql.execute(create))?;
    let sharded =
        |keys| Ok(Pipeline::new(&servers[0])?.to_kafka(Kafka::shared()).with_shards(&servers).with(keys));
    let keys =
        ["format.envelope = 'debezium-json'", "format.envelope = 'flat-json'; format.deletes = 'rewrite'"];
    let pipelines: Vec<_> = keys.into_iter().map(sharded).collect::<Result<_>>()?;
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    servers[0].execute("DELETE FROM d.t WHERE id = 1")?;
    servers[1].execute("UPDATE d.t SET v = 7 WHERE id = 2")?;
    let (expected, mut scripts) = (["s0 2 0", "s1 1 0", "s1 2 7"], Vec::new());
    for pipeline in &pipelines {
        pipeline.catch_up()?;
        let (mut clickhouse, script) =
            (ClickHouse::start()?, pipeline.exits(0, "ddl flink t.toml --bounded")?);
        mentions(&script, &["PRIMARY KEY (`id`, `__shard`)"])?;
        scripts.push(
            script + "SELECT `__shard` || ' ' || CAST(id AS STRING) || ' ' || CAST(v AS STRING) FROM d.t;\n",
        );
        clickhouse.run(&pipeline.exits(0, "ddl clickhouse t.toml")?)?;
        let select = "SELECT concat(__shard, ' ', id, ' ', v) AS row FROM d.t FINAL ORDER BY row";
        wait_until("ClickHouse", || Ok(clickhouse.run(select)?.lines().eq(expected)))?;
    }
    let rows: String = expected.iter().map(|row| hex::encode_upper(row) + "\n").collect();
    assert_eq!(flink(&scripts)?, [rows.clone(), rows]);
    Ok(())
}

#[test]
fn a_date_that_clickhouse_cannot_hold_stops_its_table_until_the_nearest_is_chosen() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(
        "CREATE DATABASE d; USE d; SET sql_mode = 'ALLOW_INVALID_DATES';
         CREATE TABLE days (id INT PRIMARY KEY, v DATE); CREATE TABLE times (id INT PRIMARY KEY, v DATETIME);
         CREATE TABLE fits (id INT PRIMARY KEY, day DATE, v DATETIME);
         INSERT INTO days VALUES (1, '0079-08-24'), (2, '9999-12-31'); INSERT INTO times VALUES (1, '9999-12-31 23:59:59');
         INSERT INTO fits VALUES (1, '1900-01-01', '1900-01-01'), (2, '2299-12-31', '2299-12-31 23:59:59'),
           (3, '0000-00-00', '3000-02-29'), (4, '1900-02-29', '2000-02-29')",
    )?;
    for keys in ["format.values =", "format.values =; format.envelope = 'maxwell-json'"] {
        let (pipeline, mut clickhouse) =
            (Pipeline::new(&mysql)?.to_kafka(Kafka::shared()).with(keys), ClickHouse::start()?);
        pipeline.catch_up()?;
        clickhouse.run(&pipeline.exits(0, "ddl clickhouse t.toml")?)?;
        wait_until("ClickHouse", || Ok(clickhouse.run("SELECT count() FROM d.fits FINAL")? == "4\n"))?;
        let fits = "1900-01-01\t1900-01-01 00:00:00\n2299-12-31\t2299-12-31 23:59:59\n\\N\t\\N\n\\N\t2000-02-29 00:00:00\n";
        assert_eq!(clickhouse.run("SELECT day, v FROM d.fits FINAL ORDER BY id")?, fits, "{keys}");
        for (table, nearest) in [("d.days", "1900\n2299\n"), ("d.times", "2299\n")] {
            let advice = format!(
                "SELECT extract(arrayStringConcat(exceptions.text), 'of `{table}` has a date .*? run: (.*?\\\\))') AS advice
                 FROM system.kafka_consumers WHERE advice != '' FORMAT TabSeparatedRaw"
            );
            wait_until("the view to stop", || Ok(!clickhouse.run(&advice)?.is_empty()))?;
            let select = format!("SELECT toYear(v) FROM {table} FINAL ORDER BY id");
            assert_eq!(clickhouse.run(&select)?, "", "{keys}");
            let advice = clickhouse.run(&advice)?;
            clickhouse.run(&advice)?;
            wait_until("the nearest dates", || Ok(clickhouse.run(&select)? == nearest))?;
        }
    }
    Ok(())
}

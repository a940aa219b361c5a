//! The Pulsar sink, on a real server, read back by Pulsar's Java client.

use nix::sys::signal::Signal;
use serde_json::json;
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::servers::{Mysql, Pulsar, Record};
use tailrace_tests::{Result, wait_for, wait_until};

use crate::queues::{self, Broker, small_table};
use crate::{every_type, flink};

impl Broker for Pulsar {
    const PROMISE: Promise = Promise::Unbroken;

    fn keys(&self) -> String {
        self.keys()
    }

    fn restart(&mut self) -> Result<()> {
        self.restart()
    }

    fn read(&self, pipeline: &Pipeline) -> Result<Vec<Record>> {
        self.read(&pipeline.name)
    }

    fn delete(&self, topic: &str) -> Result<()> {
        self.admin(&format!("DELETE persistent/public/default/{topic}/partitions?force=true"), "").map(drop)
    }
}

#[test]
fn short_round() -> Result<()> {
    queues::keeps_each_history(&mut Pulsar::start()?, 6)
}

#[test]
fn every_key_has_its_history_through_kills() -> Result<()> {
    queues::keeps_each_history(&mut Pulsar::start()?, 24)
}

#[test]
fn every_envelope_and_every_command_works() -> Result<()> {
    let pulsar = Pulsar::start()?;
    queues::takes_every_envelope(&pulsar)?;
    let listed = queues::serves_the_commands(&pulsar)?;
    mentions(listed["topic"].as_str().unwrap_or_default(), &["persistent://public/default/"])?;

    let mysql = small_table()?;
    let lines = format!(
        "canal.serverMode=pulsarMQ\npulsarmq.serverUrl=pulsar://127.0.0.1:{}\npulsarmq.adminServerUrl=http://127.0.0.1:{}\n\
         pulsarmq.topicTenantPrefix=public/default",
        pulsar.port, pulsar.admin_port
    );
    let imported = queues::runs_canals_config(&mysql, &lines)?;
    assert_eq!(pulsar.read(&imported.name)?[0].value["data"], json!([{"id": "2", "v": "canal"}]));

    // Another producer's batches, with each codec, in a topic that has no partitions.
    pulsar.admin("PUT persistent/public/default/other/subscription/keeps", "")?;
    pulsar.client(&["write", "other"])?;
    let fields = pulsar.pipeline(&mysql)?.json(0, "infer --config t.toml --topic other")?;
    assert_eq!(json!([fields["rows"], fields["fields"].as_array().map(Vec::len)]), json!([15, 15]));
    Ok(())
}

/// The journal is put back after the brokers have all of it, as after a crash just before its removal.
#[test]
fn a_journal_that_is_sent_again_repeats_nothing_even_if_the_broker_has_forgotten_its_producer() -> Result<()>
{
    let (pulsar, mysql) = (Pulsar::start()?, small_table()?);
    let pipeline = pulsar.pipeline(&mysql)?;
    pipeline.catch_up()?;
    for (round, forgets) in [(1, false), (2, true)] {
        mysql.execute(&format!("UPDATE d.t SET v = {round}"))?;
        pipeline.spawn(&["--until-caught-up"], Some("after-save:1"))?.wait()?;
        let copy = pipeline.folder.path.join("copy");
        let copy_folder = |from: &std::path::Path, to: &std::path::Path| {
            drop(std::fs::remove_dir_all(to));
            tailrace_tests::process::run(std::process::Command::new("cp").arg("-r").args([from, to]))
        };
        copy_folder(&pipeline.state_folder(), &copy)?;
        mentions(&pipeline.catch_up()?, &["still lack"])?;
        copy_folder(&copy, &pipeline.state_folder())?;
        if forgets {
            let topic = format!("persistent/public/default/{}.d.t", pipeline.name);
            pulsar.admin(&format!("POST {topic}/deduplicationEnabled"), "false")?;
            wait_until("deduplication to end", || {
                Ok(!pulsar
                    .admin(&format!("GET {topic}/partitioned-stats"), "")?
                    .contains(r#"Status":"Enabled"#))
            })?;
        }
        mentions(&pipeline.catch_up()?, &["still lack"])?;
        assert_eq!(history::check(&pulsar.read(&pipeline.name)?, &mysql, Promise::Unbroken)?, 2 + 2 * round);
    }
    // With no state, it neither repeats rows nor has new messages taken for repeats.
    let elsewhere = pipeline.elsewhere()?;
    mysql.execute("INSERT INTO d.t VALUES (3, 'c')")?;
    elsewhere.fails(&["already holds rows"])?;
    elsewhere.exits(0, "state adopt t.toml")?;
    elsewhere.catch_up()?;
    assert_eq!(history::check(&pulsar.read(&pipeline.name)?, &mysql, Promise::Unbroken)?, 7);
    Ok(())
}

#[test]
fn nothing_is_lost_when_a_topics_limit_is_lowered_under_a_running_pipeline() -> Result<()> {
    outlives_a_refusal(false)
}

#[test]
fn nothing_is_lost_when_a_crash_comes_before_a_refusal_is_noted() -> Result<()> {
    outlives_a_refusal(true)
}

fn outlives_a_refusal(is_unnoted: bool) -> Result<()> {
    let (mut pulsar, mysql) = (Pulsar::start()?, Mysql::start(&[])?);
    mysql.execute(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v TEXT); INSERT INTO d.t VALUES (1, 'a')",
    )?;
    let pipeline = pulsar.pipeline(&mysql)?.with("sink.partitions = 1");
    let set_limit = |pulsar: &Pulsar, bytes: &str| {
        let policy = format!("persistent/public/default/{}.d.t/maxMessageSize", pipeline.name);
        pulsar.admin(&format!("POST {policy}"), bytes)?;
        wait_until("the policy", || Ok(pulsar.admin(&format!("GET {policy}"), "")? == bytes))
    };
    let mut process = pipeline.start()?;
    pipeline.sync(&mut process, &mysql)?;
    set_limit(&pulsar, "5000")?;
    let journal = || {
        let files = std::fs::read_dir(pipeline.state_folder())?.flatten().map(|entry| entry.path());
        Ok(files.filter(|path| path.extension().is_some_and(|kind| kind == "events")).last())
    };
    wait_until("the first journal to go", || Ok(journal()?.is_none()))?;
    pulsar.signal(Signal::SIGSTOP)?;
    mysql.execute(
        "BEGIN; INSERT INTO d.t VALUES (2, REPEAT('x', 9000)), (3, REPEAT('x', 3000)), (4, 'd'); \
         DELETE FROM d.t WHERE id = 2; UPDATE d.t SET v = REPEAT('y', 3000) WHERE id = 3; COMMIT",
    )?;
    let (journal, as_written) = (wait_for("the journal", journal)?, pipeline.folder.path.join("journal"));
    std::fs::hard_link(&journal, &as_written)?;
    pulsar.signal(Signal::SIGCONT)?;
    process.wait()?;
    mentions(&process.log(), &["pulsar-refused", "maximum message size"])?;
    if is_unnoted {
        std::fs::rename(as_written, journal)?;
    } else {
        pipeline.fails(&["message-too-large", "now takes 5000", "maxMessageSize"])?;
    }
    set_limit(&pulsar, "50000")?;
    pipeline.catch_up()?;
    let change = |own: &Record| format!("{}{}", own.value["op"].as_str().unwrap_or("-"), own.key["id"]);
    let mut messages = pulsar.read(&pipeline.name)?;
    messages.sort_by_key(|own| own.key["id"].as_u64());
    // Only the tombstone had overtaken a refused message of its key.
    assert_eq!(Vec::from_iter(messages.iter().map(change)).join(" "), "r1 -2 c2 d2 -2 c3 u3 c4");
    pipeline.exits(0, "verify t.toml").map(drop)
}

#[test]
fn keys_stay_in_their_partitions_when_a_topic_grows_and_a_second_process_waits() -> Result<()> {
    let (pulsar, mysql) = (Pulsar::start_with("keepAliveIntervalSeconds=12")?, small_table()?);
    let pipeline = pulsar.pipeline(&mysql)?.with("sink.partitions = 1");
    let mut process = pipeline.start()?;
    pulsar.admin(&format!("POST persistent/public/default/{}.d.t/partitions", pipeline.name), "4")?;
    process.wait_for_log("now has 4 partitions")?;
    // The broker would give a silent connection up meanwhile.
    mysql.execute("DO SLEEP(27); INSERT INTO d.t VALUES (3, 'c'), (4, 'd'), (5, 'e')")?;
    pipeline.sync(&mut process, &mysql)?;
    assert_eq!(pipeline.status().retries, 0, "{}", process.log());
    let second = pipeline.elsewhere()?;
    second.exits(0, "state adopt t.toml")?;
    mysql.execute("SET sql_log_bin = 0; INSERT INTO d.t VALUES (6, 'f')")?;
    second.spawn(&[], None)?.wait_for_log("already connected")?;
    stop(process)?;
    assert_eq!(Vec::from_iter(pulsar.read(&pipeline.name)?.iter().map(|own| own.partition)), [0; 5]);
    Ok(())
}

#[test]
fn it_logs_in_over_tls_and_names_what_is_refused() -> Result<()> {
    let (pulsar, mysql) = (Pulsar::start_with_tokens()?, small_table()?);
    let [port, admin_port] = pulsar.tls_ports;
    let pipeline = pulsar.pipeline(&mysql)?.with(&format!(
        "sink.url = 'pulsar+ssl://127.0.0.1:{port}'; sink.admin_url = 'https://127.0.0.1:{admin_port}'; sink.ca = '{}'; \
         sink.token = '{}'",
        pulsar.certificates.ca.display(),
        Pulsar::token("admin")?
    ));
    let (stranger, host) =
        (Pulsar::token("stranger")?, format!("sink.url = 'pulsar+ssl://localhost:{port}'"));
    for (keys, words) in [
        ("sink.token = 'hunter2'", "`sink.token`"),
        ("sink.token =", "`sink.token`"),
        (&format!("sink.token = '{stranger}'"), "does not let this client"),
        ("sink.ca =", "is not trusted"),
        (&host, "hostname mismatch"),
    ] {
        let log = pipeline.elsewhere()?.with(keys).fails(&["error[pulsar-auth]", words])?;
        assert!(!log.contains("hunter2") && !log.contains(&stranger), "{log}");
    }
    let missing =
        pipeline.elsewhere()?.with(&format!("sink.url = 'pulsar+ssl://127.0.0.1:{port}/public/none'"));
    mentions(&missing.exits(1, "check t.toml")?, &["pulsar-refused", "`public/none`"])?;
    std::fs::write(pipeline.folder.path.join("token"), format!("\u{feff}{}\r\n", Pulsar::token("admin")?))?;
    let pipeline = pipeline.with("sink.token =; sink.token_file = 'token'");
    pipeline.catch_up()?;
    assert_eq!(pipeline.json(0, "verify t.toml")?["tables"][0]["rows"], 2);
    Ok(())
}

#[test]
fn flink_ends_equal_to_mysql() -> Result<()> {
    let (pulsar, mysql) = (Pulsar::start()?, Mysql::start(&[])?);
    every_type::create(&mysql)?;
    let pipeline = pulsar.pipeline(&mysql)?;
    let flat = pulsar.pipeline(&mysql)?.with("format.envelope = 'flat-json'; format.deletes = 'rewrite'");
    [&pipeline, &flat].iter().try_for_each(|own| own.catch_up().map(drop))?;
    every_type::change(&mysql)?;
    for pipeline in [pipeline, flat] {
        pipeline.catch_up()?;
        let script = pipeline.exits(0, "ddl flink t.toml --bounded")?;
        std::fs::write(pipeline.folder.path.join("flink.sql"), &script)?;
        pipeline.exits(0, "schema diff t.toml flink.sql")?;
        let rows = flink::run(Some("pulsar"), &format!("{script}SELECT * FROM {};\n", every_type::TABLE))?;
        every_type::equals(&mysql, every_type::TABLE, &rows[0], false)?;
    }
    Ok(())
}

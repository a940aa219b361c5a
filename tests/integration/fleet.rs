use serde_json::{Value, json};
use tailrace_tests::Result;
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, ends_with, mentions, stop};
use tailrace_tests::servers::Kafka;

use crate::with_table;

fn each(list: &Value, pointer: &str) -> Value {
    list.as_array()
        .into_iter()
        .flatten()
        .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

#[test]
fn equal_ids_on_two_servers_stay_apart_and_each_shard_is_verified_alone() -> Result<()> {
    let (kafka, servers) = (Kafka::shared(), [with_table(&[], 3)?, with_table(&[], 3)?]);
    let sharded = |envelope| {
        let keys = format!("format.envelope = '{envelope}-json'; sink.partitions = 2");
        Ok(Pipeline::new(&servers[0])?.to_kafka(kafka).with_shards(&servers).with(&keys))
    };
    let pipelines: Vec<_> = ["debezium", "flat", "changelog", "maxwell", "canal", "ogg"]
        .into_iter()
        .map(sharded)
        .collect::<Result<_>>()?;
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    servers[0].execute("DELETE FROM d.t WHERE id = 0; UPDATE d.t SET v = 'east' WHERE id = 1")?;
    servers[1].execute("UPDATE d.t SET v = 'west' WHERE id = 1")?;
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    for (at, mysql) in servers.iter().enumerate() {
        let own = history::of_shard(kafka.read(&pipelines[0].name)?, at)?;
        assert_eq!(history::check(&own, mysql, Promise::Unbroken)?, 5 - at);
    }
    let flat = kafka.read(&pipelines[1].name)?;
    assert!(
        flat.iter().any(|record| record.key == json!({"id": 0, "__shard": "s0"}) && record.value.is_null())
    );
    let shown = pipelines[0].exits(0, "tail t.toml --shard s1 --from start --no-follow")?;
    assert!(shown.contains("west") && !shown.contains("east"), "{shown}");

    servers[1].execute("SET sql_log_bin = 0; DELETE FROM d.t WHERE id = 2")?;
    for pipeline in &pipelines {
        let found = pipeline.json(1, "verify t.toml")?;
        assert_eq!(each(&found, "/differences/0/key/__shard"), json!([null, "s1"]), "{found}");
        assert_eq!(each(&found, "/differences/1"), json!([null, null]));
        pipeline.exits(0, "verify t.toml --shard s1 --repair")?;
        pipeline.catch_up()?;
        pipeline.exits(0, "verify t.toml")?;
    }
    Ok(())
}

#[test]
fn a_shard_that_fails_leaves_the_others_running() -> Result<()> {
    let servers = [with_table(&[], 1)?, with_table(&["--binlog-format=STATEMENT"], 1)?];
    let keys = "sink.path = '{shard}.jsonl'; sink.topic = '{shard}.{table}'";
    let pipeline = Pipeline::new(&servers[0])?.with_shards(&servers).with(keys);
    assert_eq!(each(&pipeline.json(1, "check t.toml")?, "/ok"), json!([true, false]));
    let mut process = pipeline.spawn(&[], None)?;
    process.wait_for_log("error[binlog-settings]")?;
    process.wait_until("the phases", |_| {
        Ok(each(&pipeline.json(0, "status t.toml")?, "/phase") == json!(["streaming", "failed"]))
    })?;
    servers[0].execute("INSERT INTO d.t VALUES (7, 'later')")?;
    let written = || std::fs::read_to_string(pipeline.folder.path.join("s0.jsonl"));
    process.wait_until("the insert", |_| Ok(written()?.contains(r#"{"topic":"s0.t","key":{"id":7},"#)))?;
    process.signal(nix::sys::signal::Signal::SIGTERM)?;
    mentions(&ends_with(&mut process, 1)?, &[&format!("pipeline {}.s1", pipeline.name)])?;
    pipeline.exits(2, "state export t.toml")?;
    pipeline.exits(0, "state export t.toml --shard s0")?;
    pipeline.exits(2, "run t.toml --group g").map(drop)
}

#[test]
fn commands_reach_whichever_worker_on_this_machine_has_the_pipeline() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), with_table(&[], 2)?);
    let pipeline = Pipeline::new(&mysql)?.to_kafka(kafka);
    let phase = || Ok::<_, anyhow::Error>(pipeline.json(0, "status t.toml")?["phase"].take());
    let mut first = pipeline.spawn(&["--group", &pipeline.name], None)?;
    first.wait_for_log("the snapshot is complete")?;
    let mut second = pipeline.spawn(&["--group", &pipeline.name], None)?;
    second.wait_for_log("joining the group")?;
    stop(first)?;
    second.wait_for_log("resuming on")?;
    pipeline.exits(0, "snapshot t.toml d.t")?;
    second.wait_for_log("read `d.t`: 2 rows")?;
    pipeline.exits(0, "pause t.toml")?;
    second.wait_until("the pause", |_| Ok(phase()? == "paused"))?;
    pipeline.exits(0, "verify t.toml")?;
    stop(second)?;
    assert_eq!(history::check(&kafka.read(&pipeline.name)?, &mysql, Promise::Unbroken)?, 4);
    Ok(())
}

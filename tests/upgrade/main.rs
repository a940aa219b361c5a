//! A group that is rolled from the last release to this build, under writes. `TAILRACE_RELEASED` is that release's program.

use tailrace_tests::chaos::workload::{Workload, create_tables, possible_ddl};
use tailrace_tests::history::{self, Promise};
use tailrace_tests::http::Http;
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::process::{Process, free_port};
use tailrace_tests::servers::{GTIDS, Kafka, Mysql};
use tailrace_tests::{Context, Result, wait_until};

const SHARDS: usize = 3;

fn released() -> Result<std::path::PathBuf> {
    Ok(std::env::var_os("TAILRACE_RELEASED").context("run it with `make test-upgrade`")?.into())
}

fn join(machine: &Pipeline) -> Result<(Process, Http)> {
    let http = Http(free_port());
    let mut process = machine.spawn(&["--group", &machine.name, "--listen", &http.0.to_string()], None)?;
    process.wait_for_log("joining the group")?;
    Ok((process, http))
}

/// Waits until the shards are spread evenly, and each has had more messages committed.
fn await_flow(workers: &[(Process, Http)]) -> Result<()> {
    let mut first = vec![[None; SHARDS]; workers.len()];
    let flows = wait_until("every shard to flow", || {
        let mut flowing = Vec::new();
        for ((_, http), first) in workers.iter().zip(&mut first) {
            let all = http.json("/api/v1/pipelines")?;
            let has_flowed = |at: &usize| {
                let messages = all[*at]["messages"].as_u64();
                let is_at_work = all[*at]["phase"] == "snapshot" || all[*at]["phase"] == "streaming";
                is_at_work && *first[*at].get_or_insert(messages) < messages
            };
            flowing.push((0..SHARDS).filter(has_flowed).count());
        }
        Ok(flowing.iter().sum::<usize>() == SHARDS && !flowing.contains(&0))
    });
    flows.with_context(|| Vec::from_iter(workers.iter().map(|(process, _)| process.log())).join("\n\n"))
}

#[test]
fn a_group_rolls_from_the_last_release_with_unbroken_histories() -> Result<()> {
    let kafka = Kafka::shared();
    let servers: Vec<_> = (0..SHARDS).map(|_| Mysql::start(&GTIDS)).collect::<Result<_>>()?;
    servers.iter().try_for_each(create_tables)?;
    let workloads = Vec::from_iter(servers.iter().zip(1..).map(|(mysql, seed)| Workload::start(mysql, seed)));
    // The roll meets snapshots that are under way.
    let keys = "sink.partitions = 3; snapshot.chunk_rows = 20; snapshot.rows_per_second = 40";
    let mut old = Pipeline::new(&servers[0])?.to_kafka(kafka).with_shards(&servers).with(keys);
    old.program = Some(released()?);
    let mut machines: Vec<_> = (0..3).map(|_| old.elsewhere()).collect::<Result<_>>()?;
    let mut workers: Vec<_> = machines.iter().map(join).collect::<Result<_>>()?;
    await_flow(&workers)?;
    for (at, machine) in machines.iter_mut().enumerate() {
        stop(workers.remove(at).0)?;
        // The last is a pod, which comes back with an empty disk.
        if at == 2 {
            *machine = machine.elsewhere()?;
        }
        machine.program = None;
        workers.insert(at, join(machine)?);
        // An old worker that is handed a shard from a new one refuses it, and keeps it until its own turn.
        let (_, http) = &workers[at];
        wait_until("readiness", || Ok(http.status("/readyz") == Some(200)))?;
        wait_until("a shard", || {
            let all = http.json("/api/v1/pipelines")?;
            Ok((0..SHARDS).any(|shard| all[shard]["messages"].as_u64() > Some(0)))
        })?;
    }
    await_flow(&workers)?;
    drop(workloads);
    workers.into_iter().try_for_each(|(process, _)| stop(process).map(drop))?;
    let new = machines.remove(0).with("snapshot.rows_per_second =");
    new.catch_up()?;
    let records = kafka.read(&new.name)?;
    for (at, mysql) in servers.iter().enumerate() {
        history::check_with(&history::of_shard(records.clone(), at)?, mysql, Promise::Unbroken, &|| {
            Ok(possible_ddl())
        })?;
    }
    mentions(&new.exits(0, "verify t.toml")?, &["the topics equal the tables"])?;
    mentions(&old.says(1, &["run", "t.toml", "--shard", "s0"])?, &["error[state-newer]"])?;
    assert_eq!(kafka.read(&new.name)?.len(), records.len());
    Ok(())
}

/// The steps of docs/upgrading.md.
#[test]
fn the_last_release_goes_on_from_its_export_after_a_rollback() -> Result<()> {
    let (kafka, mysql) = (Kafka::shared(), Mysql::start(&GTIDS)?);
    mysql.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY) SELECT 1 id")?;
    let mut pipeline = Pipeline::new(&mysql)?.to_kafka(kafka);
    pipeline.program = Some(released()?);
    pipeline.catch_up()?;
    std::fs::write(pipeline.folder.path.join("before.json"), pipeline.exits(0, "state export t.toml")?)?;

    pipeline.program = None;
    mysql.execute("INSERT INTO d.t VALUES (2)")?;
    pipeline.catch_up()?;

    pipeline.program = Some(released()?);
    kafka.delete_topic(&format!("_tailrace.{}.state", pipeline.name))?;
    std::fs::remove_dir_all(pipeline.state_folder())?;
    pipeline.exits(0, "state import t.toml before.json")?;
    mysql.execute("INSERT INTO d.t VALUES (3)")?;
    pipeline.catch_up()?;
    let ids = kafka.read(&pipeline.name)?.into_iter().map(|record| record.key["id"].as_i64());
    assert_eq!(Vec::from_iter(ids.flatten()), [1, 2, 2, 3]);
    Ok(())
}

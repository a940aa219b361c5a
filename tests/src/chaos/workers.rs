//! Three workers share two shards, and are killed, frozen and restarted in turn, while another machine sends commands.

use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::Signal;

use super::workload::{Workload, create_tables};
use crate::history::{self, Promise};
use crate::http::Http;
use crate::pipeline::{Pipeline, ends_with, stop};
use crate::process::{Process, free_port};
use crate::servers::{GTIDS, Kafka, Mysql};
use crate::{Context, Result, ensure, wait_for, wait_until};

const SHARDS: usize = 2;

struct Worker {
    process: Process,
    http: Http,
}

impl Worker {
    fn start(machine: &Pipeline) -> Result<Self> {
        let port = free_port();
        let mut process = machine.spawn(&["--group", &machine.name, "--listen", &port.to_string()], None)?;
        process.wait_for_log("joining the group")?;
        Ok(Self { process, http: Http(port) })
    }

    /// For each shard that it runs, how many messages it has committed.
    fn progress(&mut self) -> Result<[Option<u64>; SHARDS]> {
        ensure!(self.process.ended()?.is_none(), "a worker has ended by itself:\n{}", self.process.log());
        let all = self.http.json("/api/v1/pipelines")?;
        ensure!(
            (0..SHARDS).all(|at| all[at]["phase"] != "failed"),
            "a pipeline has failed:\n{}",
            self.process.log()
        );
        Ok(std::array::from_fn(|at| {
            all[at]["messages"]
                .as_u64()
                .filter(|_| all[at]["phase"] == "snapshot" || all[at]["phase"] == "streaming")
        }))
    }
}

/// Waits until one of these workers has committed more of each shard. Returns the worker of each.
fn await_flow(workers: &mut [&mut Worker]) -> Result<[usize; SHARDS]> {
    let mut look = || workers.iter_mut().map(|worker| worker.progress()).collect::<Result<Vec<_>>>();
    let mut first = look()?;
    let flowing = wait_for("every shard to flow", || {
        let (now, mut owners) = (look()?, Vec::new());
        for shard in 0..SHARDS {
            first.iter_mut().zip(&now).for_each(|(first, now)| first[shard] = first[shard].or(now[shard]));
            owners.extend((0..now.len()).find(|&at| now[at][shard] > first[at][shard]));
        }
        Ok(owners.try_into().ok())
    });
    flowing
        .with_context(|| workers.iter().map(|worker| worker.process.log()).collect::<Vec<_>>().join("\n\n"))
}

/// Waits until one of these workers has each shard, and has found it paused.
fn await_pause(workers: &[Worker]) -> Result<()> {
    wait_until("every shard to be paused", || {
        let all =
            workers.iter().map(|worker| worker.http.json("/api/v1/pipelines")).collect::<Result<Vec<_>>>()?;
        Ok((0..SHARDS).all(|shard| all.iter().any(|own| own[shard]["phase"] == "paused")))
    })
}

/// A table of one row that nobody changes, for the request that comes with one fault.
fn marker(fault: usize) -> String {
    format!("asked.t{fault}")
}

pub fn run(seed: u64, faults: usize) -> Result<()> {
    let (mut rng, kafka) = (Rng::with_seed(seed), Kafka::start()?);
    let servers: Vec<_> = (0..SHARDS).map(|_| Mysql::start(&GTIDS)).collect::<Result<_>>()?;
    servers.iter().try_for_each(create_tables)?;
    let markers: String = (0..faults)
        .map(|fault| format!("CREATE TABLE {} (id INT PRIMARY KEY) SELECT 1 id;", marker(fault)))
        .collect();
    servers.iter().try_for_each(|mysql| mysql.execute(&format!("CREATE DATABASE asked; {markers}")))?;
    let workloads: Vec<_> = servers.iter().map(|mysql| Workload::start(mysql, rng.u64(..1 << 32))).collect();
    let keys = "sink.partitions = 3; snapshot.chunk_rows = 40; snapshot.rows_per_second = 400";
    let mut home = Pipeline::new(&servers[0])?.to_kafka(&kafka).with_shards(&servers).with(keys);
    home.environment.push(("TAILRACE_COMMIT_BYTES", "30000".to_owned()));
    // Two of them share a state folder.
    let away = home.elsewhere()?;
    let machines = [&home, &home, &away];
    let mut workers: Vec<_> = machines.into_iter().map(Worker::start).collect::<Result<_>>()?;
    let mut takeovers = [Vec::new(), Vec::new(), Vec::new()];
    let laptop = home.elsewhere()?;
    // Until a table has had its first snapshot, that serves a request too.
    wait_until("the first reads", || {
        Ok(kafka.read(&format!("{}.asked", home.name))?.len() == SHARDS * faults)
    })?;
    for number in 0..faults {
        let victim = await_flow(&mut Vec::from_iter(&mut workers))?[rng.usize(..SHARDS)];
        let mut command = laptop.command(&["snapshot", "t.toml", &marker(number)])?;
        let mut request = Process::spawn(&mut command, &laptop.folder.path.join("request.log"), None)?;
        std::thread::sleep(Duration::from_millis(rng.u64(..1500)));
        let kind = number % 3;
        for at in if kind == 2 { 0..workers.len() } else { victim..victim + 1 } {
            let (mut gone, began) = (workers.remove(at), Instant::now());
            gone.process.signal([Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGTERM][kind])?;
            let gone = if kind == 2 { stop(gone.process).map(|_| None)? } else { Some(gone) };
            await_flow(&mut Vec::from_iter(&mut workers))
                .with_context(|| format!("seed {seed}, fault {number}"))?;
            takeovers[kind].push(began.elapsed());
            let back = match gone.filter(|_| kind == 1) {
                Some(mut frozen) => frozen.process.signal(Signal::SIGCONT).map(|()| frozen)?,
                None => Worker::start(machines[at])?,
            };
            workers.insert(at, back);
        }
        ends_with(&mut request, 0)?;
    }
    let victim = await_flow(&mut Vec::from_iter(&mut workers))?[0];
    laptop.says(0, &["pause", "t.toml"])?;
    await_pause(&workers)?;
    let published = kafka.read(&home.name)?.len();
    drop(workers.remove(victim));
    await_pause(&workers)?;
    ensure!(kafka.read(&home.name)?.len() == published, "a paused pipeline has published on its next worker");
    laptop.says(0, &["resume", "t.toml"])?;
    await_flow(&mut Vec::from_iter(&mut workers))?;
    drop(workloads);
    workers.into_iter().try_for_each(|worker| stop(worker.process).map(drop))?;
    let last = away.with("snapshot.rows_per_second =");
    last.catch_up()?;
    let (records, mut changes) = (kafka.read(&last.name)?, 0);
    for (at, mysql) in servers.iter().enumerate() {
        changes += history::check(&history::of_shard(records.clone(), at)?, mysql, Promise::Unbroken)?;
    }
    for fault in 0..faults {
        let reads = records.iter().filter(|record| record.topic.ends_with(&marker(fault))).count();
        ensure!(
            reads == 2 * SHARDS,
            "seed {seed}: the request of fault {fault} has left {reads} reads in all shards"
        );
    }
    println!(
        "seed {seed}: {faults} faults of workers, as many requests and {changes} changes, with none lost, repeated or out of order"
    );
    for (kind, mut times) in
        ["a kill", "a freeze", "a restart"].into_iter().zip(takeovers).filter(|(_, times)| !times.is_empty())
    {
        times.sort();
        println!(
            "after {kind}, every shard flows again in {:.1?} (median), {:.1?} at most",
            times[times.len() / 2],
            times[times.len() - 1]
        );
    }
    Ok(())
}

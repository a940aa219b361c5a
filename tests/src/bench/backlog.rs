//! Drains a binlog backlog, or reads a table, as fast as each program can.

use std::fs::File;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::Signal;
use nix::sys::time::TimeValLike;

use super::report::{Cost, DEBEZIUM, Report, TAILRACE};
use super::topic::{Tally, Topics};
use super::workloads::{COLUMNS, Shape, Workload, fill};
use super::{Bench, Part, THROUGHPUT, floor_program};
use crate::pipeline::Pipeline;
use crate::process::{Folder, Process};
use crate::servers::PASSWORD;
use crate::{Result, ensure};

/// The share of a backlog that warms the JVM up, and is not measured.
const WARM_UP: f64 = 0.3;

fn children_cpu() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

/// Runs a program from its start to its exit, with its standard output discarded.
fn whole_run(bench: &Bench<'_>, command: &mut Command, rows: u64) -> Result<Cost> {
    let broker_before = bench.kafka.cpu_seconds()?;
    let (folder, null) = (Folder::new()?, File::create("/dev/null")?);
    let (began, cpu, mut memory) = (Instant::now(), children_cpu()?, 0);
    let mut process = Process::spawn(command, &folder.path.join("log"), Some(null))?;
    let status = loop {
        memory = process.peak_memory().unwrap_or(memory);
        if let Some(status) = process.ended()? {
            break status;
        }
        std::thread::sleep(Duration::from_millis(5));
    };
    ensure!(status.success(), "{}", process.log());
    Ok(Cost {
        rows,
        seconds: began.elapsed().as_secs_f64(),
        cpu: children_cpu()? - cpu,
        broker_cpu: bench.kafka.cpu_seconds()? - broker_before,
        memory,
    })
}

/// Returns the cost, a sample of the messages, and their topic. Time counts from the first message.
fn tailrace<'a>(
    bench: &Bench<'a>,
    pipeline: &Pipeline,
    shape: Shape,
    rows: u64,
    expected: Tally,
) -> Result<(Cost, Vec<u8>, Topics<'a>)> {
    let topic = Topics::create(bench.kafka, &pipeline.name, shape)?;
    let began = chrono::Utc::now().timestamp_millis();
    let mut cost = whole_run(bench, &mut pipeline.command(&["run", "t.toml", "--until-caught-up"])?, rows)?;
    let delivered = topic.verify(expected)?;
    cost.seconds -= (delivered.first_at - began) as f64 / 1000.0;
    Ok((cost, delivered.sample, topic))
}

/// Follows a running Debezium until its topic has `messages`, and cuts what follows the warm-up in windows.
fn windows(
    bench: &Bench<'_>,
    process: &mut Process,
    topic: &Topics<'_>,
    rows: u64,
    messages: u64,
) -> Result<Vec<Cost>> {
    let (consumer, runs) = (bench.kafka.consumer("read_uncommitted")?, bench.options.runs);
    let mut marks = Vec::new();
    for window in 0..=runs {
        let goal = messages as f64 * (WARM_UP + (1.0 - WARM_UP) * window as f64 / runs as f64);
        let mut reached = 0;
        while reached < (goal.round() as u64).min(messages) {
            let before = reached;
            process.wait_until("more messages", |_| {
                std::thread::sleep(Duration::from_millis(50 + topic.names.len() as u64));
                reached = topic.offsets(&consumer)?;
                Ok(reached > before)
            })?;
        }
        marks.push((
            reached * rows / messages,
            Instant::now(),
            process.cpu_seconds()?,
            bench.kafka.cpu_seconds()?,
        ));
    }
    let memory = process.peak_memory()?;
    let cost = |pair: &[(u64, Instant, f64, f64)]| {
        let (from, to) = (pair[0], pair[1]);
        Cost {
            rows: to.0 - from.0,
            seconds: (to.1 - from.1).as_secs_f64(),
            cpu: to.2 - from.2,
            broker_cpu: to.3 - from.3,
            memory,
        }
    };
    Ok(marks.windows(2).map(cost).collect())
}

pub(super) fn drain(bench: &Bench<'_>, part: Part, report: &mut Report) -> Result<()> {
    let Workload { name, shape, setup, load, rows, expected } = Workload::of(part);
    let (mut session, discards) = (bench.mysql.session()?, part == Part::Discarded);
    setup.iter().try_for_each(|sql| session.execute(sql))?;
    let primed = |_| {
        let pipeline = bench.tailrace("source.startup = 'latest'")?;
        let pipeline = pipeline.with(if discards { "sink.kind = 'stdout'; sink.brokers =" } else { "" });
        pipeline.catch_up().map(|_| pipeline)
    };
    // The first run of each kind of workload only warms the broker's JVM up.
    let unmeasured = usize::from(matches!(part, Part::Application | Part::Backlog));
    let pipelines: Vec<_> = (0..bench.options.runs + unmeasured as u64).map(primed).collect::<Result<_>>()?;
    let transform = if discards { "transforms=drop\ntransforms.drop.type=Discard" } else { "" };
    let peer = bench.debezium(&format!("{THROUGHPUT}\nsnapshot.mode=no_data\n{transform}"))?;
    // These are compared with Tailrace's own figures.
    let peer = if matches!(part, Part::Filtered | Part::Tables | Part::ManyTables | Part::ManyPartitions) {
        None
    } else {
        peer
    };
    let mut paused = peer.as_ref().map(|peer| peer.start()).transpose()?;
    paused.iter_mut().try_for_each(|process| process.signal(Signal::SIGSTOP))?;
    let start = session.head()?;
    load.iter().try_for_each(|sql| session.execute(sql))?;
    bench.settle()?;

    let (mut costs, mut sample) = (Vec::new(), Vec::new());
    for pipeline in &pipelines {
        if discards {
            costs.push(whole_run(
                bench,
                &mut pipeline.command(&["run", "t.toml", "--until-caught-up"])?,
                rows,
            )?);
            ensure!(pipeline.status().messages == expected.messages, "{:?}", pipeline.status());
        } else {
            let cost;
            (cost, sample, _) = tailrace(bench, pipeline, shape, rows, expected)?;
            costs.push(cost);
        }
    }
    report.costs(name, TAILRACE, &costs[unmeasured..]);
    if let Some((peer, process)) = peer.zip(paused.as_mut()) {
        let topic = Topics::create(bench.kafka, &peer.name, shape)?;
        let expected = if discards { Tally::of((999..rows).step_by(1000)) } else { expected };
        process.signal(Signal::SIGCONT)?;
        report.costs(name, DEBEZIUM, &windows(bench, process, &topic, rows, expected.messages)?);
        topic.verify(expected)?;
    }
    drop(paused);
    if part == Part::Backlog {
        let (url, end) = (format!("mysql://cdc:{PASSWORD}@127.0.0.1:{}", bench.mysql.port), session.head()?);
        let read = ["read", &url, &start.file, &start.offset.to_string(), &end.file, &end.offset.to_string()];
        let costs = (0..bench.options.runs)
            .map(|_| whole_run(bench, Command::new(floor_program()?).args(read), rows));
        report.costs(name, "the binlog alone", &costs.collect::<Result<Vec<_>>>()?);
        report.costs(name, "rdkafka alone", &send_floor(bench, &sample, rows)?);
    }
    Ok(())
}

/// The base backlog to Kafka in each JSON envelope. Their keys differ, so only the count is checked.
pub(super) fn envelopes(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    let (rows, mut session) = (1_000_000, bench.mysql.session()?);
    session.execute(&format!("CREATE TABLE b.t {COLUMNS}"))?;
    let names = ["debezium-json", "changelog-json", "maxwell-json", "canal-json", "ogg-json", "flat-json"];
    let primed = |name| {
        let pipeline = bench.tailrace(&format!("source.startup = 'latest'; format.envelope = '{name}'"))?;
        pipeline.catch_up().map(|_| pipeline)
    };
    let runs = |name| (0..bench.options.runs).map(|_| primed(name)).collect::<Result<Vec<_>>>();
    let pipelines: Vec<_> = names.into_iter().map(runs).collect::<Result<_>>()?;
    session.execute(&fill(rows))?;
    bench.settle()?;
    let run = |pipeline: &Pipeline| {
        let _topic = Topics::create(bench.kafka, &pipeline.name, Shape::ONE)?;
        let cost = whole_run(bench, &mut pipeline.command(&["run", "t.toml", "--until-caught-up"])?, rows)?;
        ensure!(pipeline.status().messages == rows, "{:?}", pipeline.status());
        Ok(cost)
    };
    for (name, pipelines) in names.into_iter().zip(pipelines) {
        report.costs(name, TAILRACE, &pipelines.iter().map(run).collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}

fn send_floor(bench: &Bench<'_>, sample: &[u8], rows: u64) -> Result<Vec<Cost>> {
    let path = bench.mysql.folder.path.join("sample");
    std::fs::write(&path, sample)?;
    let run = |at| {
        let (topic, mut floor) =
            (Topics::create(bench.kafka, &format!("floor{at}"), Shape::ONE)?, Command::new(floor_program()?));
        whole_run(
            bench,
            floor.args(["send", &bench.kafka.brokers(), &topic.names[0], &rows.to_string()]).arg(&path),
            rows,
        )
    };
    (0..bench.options.runs).map(run).collect()
}

pub(super) fn snapshot(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    for (name, rows) in [("snapshot, 1 million rows", 1_000_000), ("snapshot, 10 million rows", 10_000_000)] {
        let create = format!("SET sql_log_bin = 0; DROP TABLE IF EXISTS b.t; CREATE TABLE b.t {COLUMNS}");
        bench.mysql.execute(&format!("{create}; {}", fill(rows)))?;
        bench.settle()?;
        let expected = Tally::of(0..rows);
        let (mut costs, mut checks) = (Vec::new(), Vec::new());
        for run in 0..bench.options.runs {
            let pipeline = bench.tailrace("")?;
            let (cost, _, _topic) = tailrace(bench, &pipeline, Shape::ONE, rows, expected)?;
            costs.push(cost);
            if run == 0 && rows > 1_000_000 {
                checks.push(whole_run(bench, &mut pipeline.command(&["verify", "t.toml"])?, rows)?);
            }
        }
        report.costs(name, TAILRACE, &costs);
        checks.chunks(1).for_each(|cost| report.costs("`verify` of those rows, one run", TAILRACE, cost));
        if let Some(peer) = bench.debezium(THROUGHPUT)?.filter(|_| rows > 1_000_000) {
            let topic = Topics::create(bench.kafka, &peer.name, Shape::ONE)?;
            report.costs(name, DEBEZIUM, &windows(bench, &mut peer.spawn()?, &topic, rows, rows)?);
            topic.verify(expected)?;
        }
    }
    Ok(())
}

impl Bench<'_> {
    /// Has InnoDB write out what a load has changed, which it would otherwise do during a run.
    fn settle(&self) -> Result<()> {
        let mut session = self.mysql.session()?;
        session.execute(
            "SET GLOBAL innodb_max_dirty_pages_pct_lwm = 0, GLOBAL innodb_max_dirty_pages_pct = 0",
        )?;
        let dirty = "SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_pages_dirty'";
        crate::wait_until("InnoDB to flush", || Ok(session.texts(dirty)?[0][1].parse::<u64>()? < 100))?;
        session
            .execute("SET GLOBAL innodb_max_dirty_pages_pct = 90, GLOBAL innodb_max_dirty_pages_pct_lwm = 10")
    }
}

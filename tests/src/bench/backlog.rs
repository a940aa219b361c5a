//! Drains a binlog backlog as fast as each program can.

use std::path::Path;
use std::process::Command;

use tailrace_model::Position;

use super::measure::{Followed, catch_up, deliver, whole_run};
use super::peers::{Held, throughput};
use super::report::{BASELINE, Cost, Report, TAILRACE};
use super::topic::{Tally, Topics};
use super::workloads::{COLUMNS, Shape, Workload, fill};
use super::{Bench, Part, floor_program};
use crate::pipeline::Pipeline;
use crate::{Result, ensure};

/// So many runs on a new cluster only warm its JVMs up. On any other, one does: making thousands of partitions has the
/// broker compile its code again.
const WARM_UP_RUNS: u64 = 4;

pub(super) fn drain(bench: &Bench<'_>, part: Part, report: &mut Report) -> Result<()> {
    let Workload { name, shape, setup, load, rows, expected } = Workload::of(part);
    let (mut session, discards) = (bench.mysql.session()?, part == Part::Discarded);
    setup.iter().try_for_each(|sql| session.execute(sql))?;
    let prefix = format!("backlog{}", bench.mysql.port);
    let sink = match discards {
        true => "sink.kind = 'stdout'; sink.brokers =".to_owned(),
        false => format!("sink.topic = '{prefix}.{{db}}.{{table}}'"),
    };
    let keys = format!("source.startup = 'latest'; {sink}");
    let unmeasured = if bench.is_cold { WARM_UP_RUNS } else { 1 };
    let mut pipelines = Vec::new();
    for run in 0..unmeasured + bench.options.runs {
        pipelines.push(bench.tailrace(&keys)?);
        pipelines.extend(bench.baseline(&keys)?.filter(|_| run >= unmeasured));
    }
    pipelines.iter().try_for_each(|pipeline| pipeline.catch_up().map(drop))?;
    let transform = if discards { "transforms=drop\ntransforms.drop.type=Discard" } else { "" };
    let (keys, start) = (format!("{}\n{transform}", throughput(shape)), session.head()?);
    let peers = if bench.options.alone { &[] } else { part.peers() };
    let peers: Vec<_> = peers.iter().map(|peer| peer.hold(bench, &keys, &start)).collect::<Result<_>>()?;
    load.iter().try_for_each(|sql| session.execute(sql))?;
    bench.settle()?;

    let (mut costs, mut sample, mut peers) = (Vec::new(), Vec::new(), peers.into_iter());
    let mut run_peer = |held: Held| {
        let (label, topics) = (held.peer.label(), Topics::in_use(bench.cluster, &held.name, shape)?);
        let expected = if discards { Tally::of((999..rows).step_by(1000)) } else { expected };
        let (mut process, _folder) = held.release()?;
        let followed = Followed::until_done(bench, &mut process, &topics, rows, expected);
        followed.map(|followed| report.costs(name, label, &followed.windows(bench.options.runs)))
    };
    let mut baseline = Vec::new();
    // As an application's topics do, these outlive a run.
    let mut topics = (!discards).then(|| Topics::in_use(bench.cluster, &prefix, shape)).transpose()?;
    for pipeline in &pipelines {
        let is_baseline = pipeline.program.is_some();
        let costs = if is_baseline { &mut baseline } else { &mut costs };
        if let Some(topics) = &mut topics {
            topics.begin_run(bench.cluster)?;
            let (cost, delivered) = deliver(bench, pipeline, topics, rows, expected)?;
            costs.push(cost);
            sample = delivered.sample;
        } else {
            costs.push(catch_up(bench, pipeline, rows)?);
            ensure!(pipeline.status().messages == expected.messages, "{:?}", pipeline.status());
        }
        // The peers run between Tailrace's runs, since the machine's speed drifts.
        if !is_baseline && costs.len() as u64 > unmeasured {
            peers.next().map(&mut run_peer).transpose()?;
        }
    }
    peers.try_for_each(run_peer)?;
    report.costs(name, TAILRACE, &costs[unmeasured as usize..]);
    report.costs(name, BASELINE, &baseline);
    if matches!(part, Part::Application | Part::Backlog | Part::Wide) {
        report.threads(name, &costs[unmeasured as usize..]);
    }
    let binlog = [start, session.head()?];
    let Some(topics) = topics else {
        report.costs(name, "the binlog alone", &floor(bench, &binlog, rows, None)?);
        return Ok(());
    };
    if matches!(part, Part::Application | Part::Backlog | Part::ManyTables | Part::Wide) {
        let path = bench.mysql.folder.path.join("sample");
        std::fs::write(&path, sample)?;
        report.costs(name, "ready-made batches", &floor(bench, &binlog, rows, Some((&topics, &path)))?);
    }
    Ok(())
}

/// Reads the binlog and drops it. Given a sample, it meanwhile sends as many rows in batches that it has made once.
fn floor(
    bench: &Bench<'_>,
    binlog: &[Position; 2],
    rows: u64,
    sample: Option<(&Topics<'_>, &Path)>,
) -> Result<Vec<Cost>> {
    let run = |_| {
        let mut floor = Command::new(floor_program()?);
        floor.arg(bench.url());
        floor.args(
            binlog.iter().flat_map(|position| [position.file.to_string(), position.offset.to_string()]),
        );
        let Some((topics, sample)) = sample else { return whole_run(bench, &mut floor, rows) };
        bench.cluster.settle()?;
        floor
            .arg(bench.cluster.first().brokers())
            .arg(sample)
            .args([rows, topics.partitions as u64].map(|n| n.to_string()));
        whole_run(bench, floor.args(&topics.names), rows)
    };
    (0..bench.options.runs).map(run).collect()
}

/// The one-table backlog to Kafka in each JSON envelope. Their keys differ, so only the count is checked.
pub(super) fn envelopes(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    let (rows, mut session) = (1_000_000, bench.mysql.session()?);
    session.execute(&format!("CREATE TABLE b.t {COLUMNS}"))?;
    let names = ["changelog-json", "maxwell-json", "canal-json", "ogg-json", "flat-json"];
    let primed = |name| {
        let pipeline = bench.tailrace(&format!("source.startup = 'latest'; format.envelope = '{name}'"))?;
        pipeline.catch_up().map(|_| pipeline)
    };
    let runs = |name| (0..bench.options.runs).map(|_| primed(name)).collect::<Result<Vec<_>>>();
    let pipelines: Vec<_> = names.into_iter().map(runs).collect::<Result<_>>()?;
    session.execute(&fill(rows))?;
    bench.settle()?;
    let run = |pipeline: &Pipeline| {
        let _topic = Topics::in_use(bench.cluster, &pipeline.name, Shape::ONE)?;
        let cost = catch_up(bench, pipeline, rows)?;
        ensure!(pipeline.status().messages == rows, "{:?}", pipeline.status());
        Ok(cost)
    };
    for (name, pipelines) in names.into_iter().zip(pipelines) {
        report.costs(name, TAILRACE, &pipelines.iter().map(run).collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}

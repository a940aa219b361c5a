//! A pipeline that keeps up: how late its messages are, how soon it starts, and what it costs when idle.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rdkafka::consumer::BaseConsumer;

use super::cluster::Cluster;
use super::report::{DEBEZIUM, Report, TAILRACE};
use super::topic::{Topics, id};
use super::workloads::{Shape, TRANSACTION_ROWS, VALUES};
use super::{Bench, floor_program};
use crate::process::Process;
use crate::{Context, Result, ensure};

const WINDOW: Duration = Duration::from_secs(4);
const FLOOR: &str = "ready-made transactions";
const LOW_LATENCY: &str = "poll.interval.ms=1\nproducer.override.linger.ms=0";

/// Writes rows, and sees them arrive.
struct Probe<'a> {
    bench: &'a Bench<'a>,
    shape: Shape,
    consumer: BaseConsumer,
    next_id: u64,
    topics: Topics<'a>,
}

/// What one window has shown.
struct Window {
    /// The median and the 99th percentile of the rows' delays, in milliseconds.
    p50: f64,
    p99: f64,
    /// The transactions a second that MySQL took.
    rate: f64,
    /// The broker's share of one core, in percent.
    broker: f64,
}

impl<'a> Probe<'a> {
    fn new(bench: &'a Bench<'a>, pipeline: &str, shape: Shape) -> Result<Self> {
        shape.create_tables().iter().try_for_each(|sql| bench.mysql.execute(sql))?;
        let topics = Topics::create(bench.cluster, pipeline, shape)?;
        Ok(Self { bench, shape, consumer: topics.consumer(500)?, next_id: 0, topics })
    }

    /// When each of these rows comes. Fails if another does, or one twice.
    fn arrivals(&self, ids: Range<u64>) -> Result<Vec<Instant>> {
        let mut times = BTreeMap::new();
        for _ in ids.clone() {
            let id = id(&self.consumer.poll(Duration::from_secs(60)).context("no message has come")??)?;
            ensure!(ids.contains(&id) && times.insert(id, Instant::now()).is_none(), "row {id} was not due");
        }
        Ok(times.into_values().collect())
    }

    fn arrival(&self, id: u64) -> Result<Instant> {
        Ok(self.arrivals(id..id + 1)?[0])
    }

    fn transaction_rows(&self) -> u64 {
        if self.shape == Shape::ONE { 1 } else { TRANSACTION_ROWS }
    }

    /// Commits `rate` transactions a second, or as many as MySQL takes.
    fn window(&mut self, rate: u64) -> Result<Window> {
        let rows = self.transaction_rows();
        let ids = self.next_id..self.next_id + rows * rate * WINDOW.as_secs();
        self.next_id = ids.end;
        let mut session = self.bench.mysql.session()?;
        let broker_before = self.bench.cluster.cpu_seconds()?;
        let began = Instant::now();
        let (sent, arrived) = std::thread::scope(|scope| {
            let reader = scope.spawn(|| self.arrivals(ids.clone()));
            // Several to a round trip, or one writer could not reach the rate.
            let burst = rows * (rate / 500).max(1);
            let write = |first: u64| {
                let due = began + Duration::from_secs_f64((first - ids.start) as f64 / (rows * rate) as f64);
                let sql: String = (first..first + burst)
                    .step_by(rows as usize)
                    .map(|id| self.shape.transaction(id..id + rows))
                    .collect();
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                let now = Instant::now();
                session.execute(&sql).map(|()| vec![now; burst as usize])
            };
            (
                ids.clone().step_by(burst as usize).map(write).collect::<Result<Vec<_>>>(),
                reader.join().unwrap(),
            )
        });
        let broker =
            100.0 * (self.bench.cluster.cpu_seconds()? - broker_before) / began.elapsed().as_secs_f64();
        let sent = sent?.concat();
        let rate = sent.len() as f64 / rows as f64 / (sent[sent.len() - 1] - sent[0]).as_secs_f64();
        let mut delays: Vec<_> =
            arrived?.into_iter().zip(sent).map(|(arrived, sent)| arrived - sent).collect();
        delays.sort();
        let [p50, p99] = [50, 99].map(|share| delays[delays.len() * share / 100].as_secs_f64() * 1000.0);
        Ok(Window { p50, p99, rate, broker })
    }

    fn windows(&mut self, rate: u64, count: u64) -> Result<Vec<Window>> {
        (0..count).map(|_| self.window(rate)).collect()
    }

    fn measure(&mut self, program: &'static str, warm_up: u64, report: &mut Report) -> Result<()> {
        let runs = self.bench.options.runs;
        let mut note = |name, windows: &[Window], figure: fn(&Window) -> f64| {
            report.figures(name, program, windows.iter().map(figure).collect())
        };
        if self.shape == Shape::ONE {
            self.windows(5000, warm_up)?;
            let busy = self.windows(5000, runs)?;
            note("p99 at 5,000 a second, ms", &busy, |window| window.p99);
            note("of those 5,000, MySQL took", &busy, |window| window.rate);
            let calm = self.windows(100, runs)?;
            note("p99 at 100 a second, ms", &calm, |window| window.p99);
            note("the median then, ms", &calm, |window| window.p50);
        } else {
            self.windows(1000, 3)?;
            self.windows(300, warm_up)?;
            // The broker's few longest pauses decide a window's p99, so three windows would say little.
            let windows = self.windows(300, 5 * runs)?;
            note("p99 at 300 a second on 600 partitions, ms", &windows, |window| window.p99);
            note("the broker then, % of a core", &windows, |window| window.broker);
        }
        Ok(())
    }

    /// Restarts a program with one row waiting, and then watches it with none.
    fn restart(
        &mut self,
        program: &'static str,
        mut process: Process,
        spawn: impl Fn() -> Result<Process>,
        report: &mut Report,
    ) -> Result<()> {
        let (runs, mut session, mut starts) =
            (self.bench.options.runs, self.bench.mysql.session()?, Vec::new());
        let mut insert = |id: u64| session.execute(&format!("INSERT INTO b.t VALUES ({id}, {VALUES})"));
        insert(0)?;
        self.arrival(0)?;
        for id in 1..=runs {
            process.signal(Signal::SIGTERM)?;
            process.wait()?;
            insert(id)?;
            let began = Instant::now();
            process = spawn()?;
            starts.push((self.arrival(id)? - began).as_secs_f64());
        }
        report.figures("start to first message, s", program, starts);
        let idle = |_| {
            let (began, cpu) = (Instant::now(), process.cpu_seconds()?);
            std::thread::sleep(WINDOW);
            Ok(100.0 * (process.cpu_seconds()? - cpu) / began.elapsed().as_secs_f64())
        };
        report.figures(
            "idle, % of a core",
            program,
            (0..=runs).map(idle).collect::<Result<Vec<_>>>()?.split_off(1),
        );
        Ok(())
    }
}

/// Starts a program that only commits ready-made rows.
fn start_floor<'a>(bench: &'a Bench<'a>, shape: Shape) -> Result<(Probe<'a>, Process)> {
    let probe = Probe::new(bench, &format!("floor{}", bench.mysql.port), shape)?;
    let mut floor = Command::new(floor_program()?);
    floor.args(["commits", &bench.url(), &bench.cluster.first().brokers()]);
    floor.args([probe.transaction_rows(), shape.partitions as u64].map(|count| count.to_string()));
    let mut process =
        Process::spawn(floor.args(&probe.topics.names), &bench.mysql.folder.path.join("floor"), None)?;
    process.wait_for_log("following")?;
    Ok((probe, process))
}

fn floor(bench: &Bench<'_>, shape: Shape, warm_up: u64, report: &mut Report) -> Result<()> {
    let (mut probe, process) = start_floor(bench, shape)?;
    probe.measure(FLOOR, warm_up, report).with_context(|| process.log())
}

pub(super) fn application(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    if !bench.options.alone {
        let peer = bench.debezium(LOW_LATENCY)?;
        let (mut probe, _process) = (Probe::new(bench, &peer.name, Shape::APPLICATION)?, peer.start()?);
        probe.measure("Debezium, tuned for latency", 12, report)?;
    }
    let pipeline = bench.tailrace("")?;
    let (mut probe, process) = (Probe::new(bench, &pipeline.name, Shape::APPLICATION)?, pipeline.start()?);
    probe.measure(TAILRACE, 12, report)?;
    drop((process, probe));
    floor(bench, Shape::APPLICATION, 2, report)
}

/// The first three windows of brokers that have served nothing but a program's start.
pub(super) fn cold_broker(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    let names = [
        "p99 on a broker that has just started, seconds 0 to 4, ms",
        "the same, seconds 4 to 8",
        "the same, seconds 8 to 12",
    ];
    for program in [TAILRACE, FLOOR] {
        let run = |_| {
            let cluster = Cluster::of(1)?;
            let bench = Bench { cluster: &cluster, ..*bench };
            let pipeline = bench.tailrace("")?;
            let (mut probe, _process) = match program {
                FLOOR => start_floor(&bench, Shape::APPLICATION)?,
                _ => (Probe::new(&bench, &pipeline.name, Shape::APPLICATION)?, pipeline.start()?),
            };
            probe.windows(300, names.len() as u64)
        };
        let runs: Vec<_> = (0..bench.options.runs).map(run).collect::<Result<_>>()?;
        for (at, name) in names.into_iter().enumerate() {
            report.figures(name, program, runs.iter().map(|windows| windows[at].p99).collect());
        }
    }
    Ok(())
}

pub(super) fn latency(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    for (program, keys, warm_up) in [
        (TAILRACE, "", if bench.is_cold { 8 } else { 1 }),
        ("Tailrace, at-least-once", "sink.delivery = 'at-least-once'", 1),
    ] {
        let pipeline = bench.tailrace(keys)?;
        let (mut probe, _process) = (Probe::new(bench, &pipeline.name, Shape::ONE)?, pipeline.start()?);
        probe.measure(program, warm_up, report)?;
    }
    floor(bench, Shape::ONE, 1, report)?;
    for (program, keys) in [(DEBEZIUM, ""), ("Debezium, tuned for latency", LOW_LATENCY)] {
        if bench.options.alone {
            break;
        }
        let peer = bench.debezium(keys)?;
        let (mut probe, _process) = (Probe::new(bench, &peer.name, Shape::ONE)?, peer.start()?);
        probe.measure(program, 5, report)?;
    }
    Ok(())
}

pub(super) fn start_and_idle(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    let pipeline = bench.tailrace("")?;
    Probe::new(bench, &pipeline.name, Shape::ONE)?.restart(
        TAILRACE,
        pipeline.start()?,
        || pipeline.spawn(&[], None),
        report,
    )?;
    if bench.options.alone {
        return Ok(());
    }
    let peer = bench.debezium("poll.interval.ms=10")?;
    Probe::new(bench, &peer.name, Shape::ONE)?.restart(DEBEZIUM, peer.start()?, || peer.spawn(), report)
}

//! A pipeline that keeps up: how late its messages are, how soon it starts, and what it costs when idle.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;

use super::Bench;
use super::report::{DEBEZIUM, Report, TAILRACE};
use super::topic::{Topic, id};
use super::workloads::{COLUMNS, VALUES};
use crate::process::Process;
use crate::{Context, Result, ensure};

const WINDOW: Duration = Duration::from_secs(4);
const LOW_LATENCY: &str = "poll.interval.ms=1\nproducer.override.linger.ms=0";

/// Writes rows, and sees them arrive in order.
struct Probe<'a> {
    bench: &'a Bench<'a>,
    consumer: BaseConsumer,
    next_id: u64,
    _topic: Topic<'a>,
}

impl<'a> Probe<'a> {
    fn new(bench: &'a Bench<'a>, pipeline: &str) -> Result<Self> {
        bench.mysql.execute(&format!("DROP TABLE IF EXISTS b.t; CREATE TABLE b.t {COLUMNS}"))?;
        let topic = Topic::create(bench.kafka, pipeline)?;
        Ok(Self { bench, consumer: topic.consumer(500)?, next_id: 0, _topic: topic })
    }

    fn arrival(&self, expected: u64) -> Result<Instant> {
        loop {
            match self.consumer.poll(Duration::from_secs(60)).context("no message has come")? {
                Err(KafkaError::PartitionEOF(_)) => {}
                message => {
                    let (now, id) = (Instant::now(), id(&message?)?);
                    ensure!(id == expected, "row {id} came in the place of row {expected}");
                    return Ok(now);
                }
            }
        }
    }

    /// Commits `rate` single rows a second, or as many as MySQL takes. Returns the 99th percentile of their delays,
    /// in milliseconds, and the rate that was reached.
    fn p99(&mut self, rate: u64) -> Result<(f64, f64)> {
        let ids = self.next_id..self.next_id + rate * WINDOW.as_secs();
        self.next_id = ids.end;
        let mut session = self.bench.mysql.session()?;
        let (sent, arrived) = std::thread::scope(|scope| {
            let reader = scope.spawn(|| ids.clone().map(|id| self.arrival(id)).collect::<Result<Vec<_>>>());
            let began = Instant::now();
            // Several to a round trip, or one writer could not reach the rate. Each is its own transaction.
            let burst = (rate / 500).max(1);
            let write = |first: u64| {
                let due = began + Duration::from_secs_f64((first - ids.start) as f64 / rate as f64);
                let sql: String = (first..first + burst)
                    .map(|id| format!("INSERT INTO b.t VALUES ({id}, {VALUES});"))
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
        let sent = sent?.concat();
        let reached = sent.len() as f64 / (sent[sent.len() - 1] - sent[0]).as_secs_f64();
        let mut delays: Vec<_> =
            arrived?.into_iter().zip(sent).map(|(arrived, sent)| arrived - sent).collect();
        delays.sort();
        Ok((delays[delays.len() * 99 / 100].as_secs_f64() * 1000.0, reached))
    }

    fn measure(&mut self, program: &'static str, warm_up: usize, report: &mut Report) -> Result<()> {
        (0..warm_up).try_for_each(|_| self.p99(5000).map(drop))?;
        for (rate, name) in [(5000, "p99 at 5,000 a second, ms"), (100, "p99 at 100 a second, ms")] {
            let figures = (0..self.bench.options.runs).map(|_| self.p99(rate));
            let (delays, reached) = figures.collect::<Result<(Vec<_>, Vec<_>)>>()?;
            report.figures(name, program, delays);
            if rate > 100 {
                report.figures("of those 5,000, MySQL took", program, reached);
            }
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

pub(super) fn latency(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    // The first warm-up is also the broker's.
    for (program, keys, warm_up) in
        [(TAILRACE, "", 8), ("Tailrace, at-least-once", "sink.delivery = 'at-least-once'", 1)]
    {
        let pipeline = bench.tailrace(keys)?;
        let (mut probe, _process) = (Probe::new(bench, &pipeline.name)?, pipeline.start()?);
        probe.measure(program, warm_up, report)?;
    }
    for (program, keys) in [(DEBEZIUM, ""), ("Debezium, tuned for latency", LOW_LATENCY)] {
        let Some(peer) = bench.debezium(keys)? else { break };
        let (mut probe, _process) = (Probe::new(bench, &peer.name)?, peer.start()?);
        probe.measure(program, 5, report)?;
    }
    Ok(())
}

pub(super) fn start_and_idle(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    let pipeline = bench.tailrace("")?;
    Probe::new(bench, &pipeline.name)?.restart(
        TAILRACE,
        pipeline.start()?,
        || pipeline.spawn(&[], None),
        report,
    )?;
    let Some(peer) = bench.debezium("poll.interval.ms=10")? else { return Ok(()) };
    Probe::new(bench, &peer.name)?.restart(DEBEZIUM, peer.start()?, || peer.spawn(), report)
}

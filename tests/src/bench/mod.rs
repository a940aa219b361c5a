//! Tailrace beside Debezium, on one MySQL, one binlog and one Kafka. `docs/speed.md` has the method.

mod backlog;
mod live;
mod report;
mod topic;
mod workloads;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use report::Report;

use crate::pipeline::Pipeline;
use crate::process::free_port;
use crate::servers::{Debezium, GTIDS, Kafka, Mysql};
use crate::{Context, Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Part {
    Application,
    ApplicationLatency,
    ManyTables,
    ManyPartitions,
    Backlog,
    Discarded,
    Envelopes,
    Single,
    Mixed,
    Wide,
    Filtered,
    Tables,
    Snapshot,
    Latency,
    Start,
}

#[derive(Args)]
pub struct Options {
    /// The parts to run; all by default.
    parts: Vec<Part>,
    /// How often each figure is measured.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// Leave Debezium out.
    #[arg(long)]
    alone: bool,
    /// More keys for Tailrace's config, as `a.b = 1; c = 'd'`.
    #[arg(long, default_value = "")]
    set: String,
    /// Where to draw the chart.
    #[arg(long)]
    chart: Option<PathBuf>,
}

/// Settings that make Debezium fastest on a backlog. Its keep-alive would take a pause for an outage.
const THROUGHPUT: &str = "max.batch.size=8192
    max.queue.size=32768
    poll.interval.ms=10
    connect.keep.alive=false
    producer.override.batch.size=1000000
    producer.override.linger.ms=20";

struct Bench<'a> {
    options: &'a Options,
    kafka: &'a Kafka,
    mysql: Mysql,
}

impl Bench<'_> {
    /// A pipeline with Tailrace's defaults, which captures the database `b`.
    fn tailrace(&self, keys: &str) -> Result<Pipeline> {
        let pipeline = Pipeline::new(&self.mysql)?.to_kafka(self.kafka);
        let defaults = "format.values =; sink.path =; sink.with_key =; source.databases = ['b']";
        Ok(pipeline.with(defaults).with(keys).with(&self.options.set))
    }

    fn debezium(&self, keys: &str) -> Result<Option<Debezium>> {
        let keys = format!("database.include.list=b\n{keys}");
        (!self.options.alone).then(|| Debezium::new(&self.mysql, self.kafka, &keys)).transpose()
    }
}

/// The program that measures the floors, which is built beside `TAILRACE_BIN`.
fn floor_program() -> Result<PathBuf> {
    let tailrace = std::env::var_os("TAILRACE_BIN").context("TAILRACE_BIN must name a release build")?;
    Ok(PathBuf::from(tailrace).with_file_name("floor"))
}

pub fn run(options: &Options) -> Result<()> {
    floor_program()?;
    let port = free_port();
    let (kafka, mut report) = (Kafka::start_on(port, port, true)?, Report::default());
    let roomy = [
        "--innodb-buffer-pool-size=4G",
        "--loose-innodb-redo-log-capacity=2G",
        "--innodb-file-per-table=OFF",
        "--loose-innodb-log-writer-threads=OFF",
        "--innodb-flush-log-at-trx-commit=0",
        "--net-write-timeout=3600",
    ];
    let mut failures = Vec::new();
    for &part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        let bench = Bench { options, kafka: &kafka, mysql: Mysql::start(&[&GTIDS[..], &roomy].concat())? };
        bench.mysql.execute(&workloads::helpers())?;
        let outcome = match part {
            Part::Snapshot => backlog::snapshot(&bench, &mut report),
            Part::Envelopes => backlog::envelopes(&bench, &mut report),
            Part::ApplicationLatency => live::application(&bench, &mut report),
            Part::Latency => live::latency(&bench, &mut report),
            Part::Start => live::start_and_idle(&bench, &mut report),
            _ => backlog::drain(&bench, part, &mut report),
        };
        // The other parts' figures are worth their minutes.
        failures.extend(
            outcome.err().map(|error| format!("{part:?}: {error:?}")).inspect(|text| eprintln!("{text}")),
        );
    }
    println!("{}", report.tables());
    options.chart.iter().try_for_each(|path| std::fs::write(path, report.chart()))?;
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

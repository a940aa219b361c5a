//! Reads tables as fast as each program can.

use super::Bench;
use super::measure::{Followed, catch_up, deliver, whole_run};
use super::peers::throughput;
use super::report::{BASELINE, DEBEZIUM, Report, TAILRACE};
use super::topic::{Tally, Topics};
use super::workloads::{COLUMNS, Shape, VALUES, fill};
use crate::Result;

pub(super) fn one_table(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    let (name, rows) = ("snapshot of one table", 3_000_000);
    bench.mysql.execute(&format!("SET sql_log_bin = 0; CREATE TABLE b.t {COLUMNS}; {}", fill(rows)))?;
    bench.settle()?;
    let expected = Tally::of(0..rows);
    let mut costs = Vec::new();
    let mut baseline = Vec::new();
    for run in 0..bench.options.runs {
        if let Some(pipeline) = bench.baseline("")? {
            let topics = Topics::create(bench.cluster, &pipeline.name, Shape::ONE)?;
            baseline.push(deliver(bench, &pipeline, &topics, rows, expected)?.0);
        }

        let pipeline = bench.tailrace("")?;
        let topics = Topics::create(bench.cluster, &pipeline.name, Shape::ONE)?;
        costs.push(deliver(bench, &pipeline, &topics, rows, expected)?.0);
        if run > 0 {
            continue;
        }
        let check = whole_run(bench, &mut pipeline.command(&["verify", "t.toml"])?, rows)?;
        report.costs("`verify` of that table, one run", TAILRACE, &[check]);
        if !bench.options.alone {
            let peer = bench.debezium(&throughput(Shape::ONE))?;
            let topics = Topics::create(bench.cluster, &peer.name, Shape::ONE)?;
            let followed = Followed::until_done(bench, &mut peer.spawn()?, &topics, rows, expected)?;
            report.costs(name, DEBEZIUM, &followed.windows(bench.options.runs));
        }
    }
    report.costs(name, TAILRACE, &costs);
    report.costs(name, BASELINE, &baseline);
    Ok(())
}

/// Each program creates the topics. Tailrace's time counts from its start, and Debezium's from its first message.
pub(super) fn small_tables(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    let (name, shape) = ("snapshot of 1,000 tables of 100 rows, s", Shape { tables: 1000, partitions: 1 });
    let (mut session, rows) = (bench.mysql.session()?, 100 * shape.tables);
    session.execute("SET sql_log_bin = 0")?;
    shape.create_tables().iter().try_for_each(|sql| session.execute(sql))?;
    for (table, first) in shape.tables().zip((0..).step_by(100)) {
        session
            .execute(&format!("INSERT INTO {table} SELECT {first} + i, {VALUES} FROM h.n WHERE i < 100"))?;
    }
    bench.settle()?;
    let (expected, mut ours, mut theirs) = (Tally::of(0..rows), Vec::new(), Vec::new());
    for _ in 0..bench.options.runs {
        let pipeline = bench.tailrace("")?;
        ours.push(catch_up(bench, &pipeline, rows)?.seconds);
        Topics::named(bench.cluster, &pipeline.name, shape).verify(expected)?;
        if !bench.options.alone {
            let creation = "topic.creation.default.partitions=1\ntopic.creation.default.replication.factor=1";
            let peer = bench.debezium(&format!("{}\n{creation}", throughput(shape)))?;
            let topics = Topics::named(bench.cluster, &peer.name, shape);
            let followed = Followed::until_done(bench, &mut peer.spawn()?, &topics, rows, expected)?;
            theirs.push(followed.between(0.0, 1.0).seconds);
        }
    }
    report.figures(name, TAILRACE, ours);
    if !theirs.is_empty() {
        report.figures(name, DEBEZIUM, theirs);
    }
    Ok(())
}

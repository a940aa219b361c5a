//! The Makefile's longer targets.

use std::process::ExitCode;

use clap::Parser;
use tailrace_tests::{Result, bench, chaos, demo, random};

#[derive(Parser)]
enum Task {
    Demo,
    Up,
    Down,
    /// What `up` runs in the background.
    Serve,
    /// Measure Tailrace beside Debezium.
    Bench(bench::Options),
    /// Inject faults, and check every key's history.
    Chaos {
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, default_value_t = 40)]
        faults: usize,
    },
    /// Kill, freeze and restart the workers of a group, and check every key's history.
    Workers {
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, default_value_t = 6)]
        faults: usize,
    },
    /// Break the product on purpose, and see that the chaos check notices.
    Sabotage,
    /// Run random DDL and DML, with the server as the oracle.
    Random {
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, default_value_t = 10_000)]
        statements: usize,
    },
}

/// The causes of a failure are the last lines of a log, with no backtrace after them.
fn main() -> ExitCode {
    let Err(error) = run(Task::parse()) else { return ExitCode::SUCCESS };
    for cause in error.chain() {
        eprintln!("error: {cause}");
    }
    eprintln!("failed: {}", error.to_string().lines().next().unwrap_or_default());
    ExitCode::FAILURE
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Demo => demo::demo(),
        Task::Up => demo::up(),
        Task::Down => demo::down(),
        Task::Serve => demo::serve(),
        Task::Bench(options) => bench::run(&options),
        Task::Chaos { seed, faults } => chaos::run(seed, faults),
        Task::Workers { seed, faults } => chaos::workers::run(seed, faults),
        Task::Sabotage => chaos::sabotage(),
        Task::Random { seed, statements } => random::run(seed, statements).map(|tally| println!("{tally:?}")),
    }
}

//! `make sim`, and the replay of one seed.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clap::Parser;
use tailrace_core::Sabotage;

#[derive(Parser)]
struct Options {
    /// Replay this seed alone, with its log.
    #[arg(long)]
    seed: Option<u64>,
    /// Run seeds until they have had this many faults.
    #[arg(long, default_value_t = 1_000_000)]
    faults: u64,
    #[arg(long, default_value_t = 1)]
    first_seed: u64,
    /// Leave a step out of the core: skip-overlay, skip-visibility or trust-sled.
    #[arg(long, value_parser = sabotage)]
    sabotage: Option<Sabotage>,
}

fn sabotage(name: &str) -> Result<Sabotage, &'static str> {
    Sabotage::ALL
        .into_iter()
        .find(|(_, known)| *known == name)
        .map(|(sabotage, _)| sabotage)
        .ok_or("no such step")
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    if let Some(seed) = options.seed {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .without_time()
            .with_target(false)
            .init();
        options.first_seed = seed;
    }
    let next_seed = AtomicU64::new(options.first_seed);
    let [faults, commits, failures] = [(); 3].map(|()| AtomicU64::new(0));
    let work = || {
        while faults.load(Relaxed) < options.faults && failures.load(Relaxed) < 10 {
            match tailrace_sim::run(next_seed.fetch_add(1, Relaxed), options.sabotage) {
                Ok(summary) => {
                    faults.fetch_add(summary.faults, Relaxed);
                    commits.fetch_add(summary.commits, Relaxed);
                }
                Err(failure) => {
                    failures.fetch_add(1, Relaxed);
                    println!("{failure}");
                }
            }
            if options.seed.is_some() {
                break;
            }
        }
    };
    let threads =
        if options.seed.is_some() { 1 } else { std::thread::available_parallelism().map_or(1, usize::from) };
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    let seeds = next_seed.into_inner() - options.first_seed;
    println!("seeds: {seeds}; faults: {faults:?}; commits checked: {commits:?}; failures: {failures:?}");
    if failures.into_inner() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

//! What the tests, the chaos runs and the demo share: real servers, a running Tailrace, and the checks
//! that hold its output against MySQL's own answers.

pub mod bench;
pub mod chaos;
pub mod demo;
pub mod history;
pub mod http;
pub mod oracle;
pub mod pipeline;
pub mod process;
pub mod proxy;
pub mod random;
pub mod servers;
pub mod sql;
pub mod unlogged;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use anyhow::{Context, Result, bail, ensure};

/// A path under the project's root.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Polls until `look` finds something, for two minutes at most. An error ends the wait.
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = look().with_context(|| format!("waiting for {what}"))? {
            return Ok(found);
        }
        ensure!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)),
        );
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(holds()?.then_some(())))
}

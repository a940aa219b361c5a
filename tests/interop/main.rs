//! Tailrace's messages against those of software that we did not write.

mod browser;
mod cluster;
mod compare;
mod consumers;
mod debezium_captures;
mod every_type;
mod flink;
mod logins;
mod monitoring;
mod originals;
mod outbox;
mod packaging;
mod page;
mod pravega;
mod producer;
mod registry;
mod settings;
mod takeover;
mod unlogged;

use std::path::PathBuf;

/// A path in the folder of captures: `TAILRACE_CAPTURES`, or else `../shared/golden`.
fn capture(path: &str) -> PathBuf {
    let folder = std::env::var_os("TAILRACE_CAPTURES").map(PathBuf::from);
    folder.unwrap_or_else(|| tailrace_tests::project("../shared/golden")).join(path)
}

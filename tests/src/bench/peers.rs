//! The programs that Tailrace is held against, each tuned for a backlog.

use std::process::Command;

use nix::sys::signal::Signal;
use tailrace_model::Position;

use super::Bench;
use super::workloads::Shape;
use crate::Result;
use crate::process::{Folder, Process, free_port};
use crate::servers::{Debezium, PASSWORD, class_path};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Peer {
    Debezium,
    DebeziumExactlyOnce,
    Flink,
    /// Tailrace's plug-in, with Debezium's config and in its worker.
    Plugin,
    PluginExactlyOnce,
}

/// A worker that is paused for minutes stays in its group.
const EXACTLY_ONCE_WORKER: &str = "exactly.once.source.support=enabled
    session.timeout.ms=1800000
    rebalance.timeout.ms=1800000";
const EXACTLY_ONCE_CONNECTOR: &str = "exactly.once.support=required
    transaction.boundary=interval
    transaction.boundary.interval.ms=2000";

/// The settings that make Debezium fastest on a backlog. Its keep-alive would take a pause for an outage.
pub(super) fn throughput(shape: Shape) -> String {
    // Java's producer reserves a whole batch for each partition.
    let (batch, linger) = if shape == Shape::ONE { (1_000_000, 20) } else { (32_768, 500) };
    format!(
        "max.batch.size=8192
        max.queue.size=32768
        poll.interval.ms=10
        connect.keep.alive=false
        producer.override.buffer.memory=134217728
        producer.override.batch.size={batch}
        producer.override.linger.ms={linger}"
    )
}

/// A peer that knows where in the binlog the load begins, and takes no CPU until it is released.
pub(super) struct Held {
    pub peer: Peer,
    /// Begins its topics' names.
    pub name: String,
    start: Start,
    folder: Folder,
}

enum Start {
    Paused(Process),
    Command(Command),
}

impl Peer {
    pub fn label(self) -> &'static str {
        match self {
            Self::Debezium => super::report::DEBEZIUM,
            Self::DebeziumExactlyOnce => "Debezium, exactly once",
            Self::Flink => "Flink CDC, exactly once",
            Self::Plugin => super::report::PLUGIN,
            Self::PluginExactlyOnce => "Tailrace in Connect, exactly once",
        }
    }

    /// `keys` are more lines for Debezium's connector.
    pub fn hold(self, bench: &Bench<'_>, keys: &str, at: &Position) -> Result<Held> {
        if self == Self::Flink {
            let (name, mut java) = (format!("flink{}", free_port()), Command::new("java"));
            java.args([
                "-Xmx1g",
                "-XX:+UseParallelGC",
                "-cp",
                &class_path("flink-cdc", "FlinkCdc")?,
                "FlinkCdc",
            ]);
            java.args([&bench.mysql.port.to_string(), PASSWORD, &at.file, &at.offset.to_string()]);
            java.args([&bench.cluster.first().brokers(), &name]);
            return Ok(Held { peer: self, name, start: Start::Command(java), folder: Folder::new()? });
        }
        let own = if self == Self::DebeziumExactlyOnce { EXACTLY_ONCE_CONNECTOR } else { "" };
        let mut debezium = bench.debezium(&format!("snapshot.mode=no_data\n{keys}\n{own}"))?;
        if matches!(self, Self::Plugin | Self::PluginExactlyOnce) {
            debezium.change_to_tailrace(bench.cluster.first())?;
        }
        let mut process = match self {
            Self::Debezium | Self::Plugin => debezium.start()?,
            _ => debezium.start_distributed(EXACTLY_ONCE_WORKER)?,
        };
        process.signal(Signal::SIGSTOP)?;
        let Debezium { name, folder, .. } = debezium;
        Ok(Held { peer: self, name, start: Start::Paused(process), folder })
    }
}

impl Held {
    /// The process needs the folder.
    pub fn release(self) -> Result<(Process, Folder)> {
        let process = match self.start {
            Start::Paused(mut process) => process.signal(Signal::SIGCONT).map(|()| process)?,
            Start::Command(mut command) => Process::spawn(&mut command, &self.folder.path.join("log"), None)?,
        };
        Ok((process, self.folder))
    }
}

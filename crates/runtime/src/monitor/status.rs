//! What a pipeline says about itself. None of it quotes a row or a secret.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tailrace_core::repair::Outcome;
use tailrace_model::{ErrorReport, Position, Side, TableName};
use tailrace_state::{Checkpoint, Difference, Head, Layout, Resume, SetAside, Verified};

pub(super) const FILE: &str = "status.json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Starting,
    Snapshot,
    Streaming,
    Paused,
    /// Another worker of the group has it.
    Standby,
    Retrying,
    Stopped,
    Failed,
}

impl Phase {
    pub(super) fn working(tables_to_read: usize) -> Self {
        if tables_to_read > 0 { Self::Snapshot } else { Self::Streaming }
    }

    /// Its name in metrics and in `/healthz`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Snapshot => "snapshot",
            Self::Streaming => "streaming",
            Self::Paused => "paused",
            Self::Standby => "standby",
            Self::Retrying => "retrying",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableProgress {
    pub table: String,
    pub rows: u64,
    /// The server's rough count.
    pub estimate: Option<u64>,
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WarningCount {
    pub kind: String,
    pub table: Option<String>,
    pub count: u64,
    /// The text of the latest such warning.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableError {
    pub table: String,
    pub error: ErrorReport,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableDifference {
    pub table: String,
    /// Seconds since 1970.
    pub since: i64,
    pub cause: String,
}

/// How far a position is from the end of the server's binlog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Backlog {
    pub head: Option<Position>,
    /// The age of the oldest transaction that is not delivered; 0 if there is none.
    pub lag_seconds: Option<f64>,
    pub lag_bytes: Option<u64>,
    /// How long until the server may purge the file that the position is in. `None` if it never does, or does
    /// not say.
    pub purge_seconds: Option<u64>,
    pub purged: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub phase: Phase,
    /// A pause is stored, whatever the phase.
    pub paused: bool,
    /// The name of the process's machine.
    pub host: String,
    /// See [`crate::Settings::digests`].
    pub config: BTreeMap<String, String>,
    /// The pipeline has work to do, and has made no progress for `monitor.stall_seconds`.
    pub stalled: bool,
    /// Where the time goes, unless the pipeline keeps up.
    pub bottleneck: Option<Side>,
    /// The number of the last checkpoint.
    pub sequence: u64,
    pub checkpoint: Option<Resume>,
    /// All before it is delivered. The checkpoint follows within seconds where there was nothing to deliver.
    pub position: Option<Position>,
    #[serde(flatten)]
    pub backlog: Backlog,
    /// These count from the start of the process.
    pub messages: u64,
    pub rows: u64,
    pub bytes: u64,
    pub retries: u64,
    pub tables_to_read: usize,
    /// The tables whose snapshot has begun and not ended.
    pub reading: Vec<TableProgress>,
    pub set_aside: Vec<TableError>,
    /// The tables whose consumers lack something that the pipeline is sending by itself.
    pub repairing: Vec<TableDifference>,
    /// Those whose topics are known to differ, and wait for `verify --repair`.
    pub differing: Vec<TableDifference>,
    /// The last comparison that `verify.every` has run.
    pub last_verify: Option<Verified>,
    pub warnings: Vec<WarningCount>,
    pub last_error: Option<ErrorReport>,
    pub last_repair: Option<Outcome>,
}

impl Status {
    /// What the pipeline in this folder last wrote.
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(folder.join(FILE)).ok()?).ok()
    }

    /// Takes over what a checkpoint says.
    pub fn show(&mut self, checkpoint: &Checkpoint) {
        let begun = checkpoint.snapshots.iter().filter(|(_, snapshot)| snapshot.rows > 0);
        let progress = |table: String, rows| TableProgress { table, rows, ..TableProgress::default() };
        self.reading = begun.map(|(name, snapshot)| progress(name.to_string(), snapshot.rows)).collect();
        self.tables_to_read = checkpoint.snapshots.len();
        self.set_aside.clear();
        self.repairing.clear();
        for (name, SetAside { fault, ways_back, .. }) in checkpoint.aside.iter() {
            let table = name.to_string();
            match ways_back.is_empty() {
                true => self.set_aside.push(TableError { table, error: fault.clone() }),
                false => self.repairing.push(TableDifference {
                    table,
                    since: fault.time,
                    cause: fault.what.clone(),
                }),
            }
        }
        let differing = |(name, layout): (&TableName, &Layout)| {
            let Difference { since, cause } = layout.difference.clone()?;
            let is_captured =
                checkpoint.head.filter.captures(name) && checkpoint.catalog.tables.contains_key(name);
            is_captured.then(|| TableDifference { table: name.to_string(), since, cause })
        };
        self.differing = checkpoint.layouts.iter().filter_map(differing).collect();
        self.show_head(&checkpoint.head);
    }

    pub(super) fn show_head(&mut self, head: &Head) {
        self.sequence = head.sequence;
        self.last_verify = head.verified;
        self.checkpoint.clone_from(&head.resume);
        self.position = self
            .checkpoint
            .as_ref()
            .filter(|resume| !resume.is_by_gtids())
            .map(|resume| resume.position.clone());
    }

    /// Whether it makes progress, or has no reason to.
    pub fn is_healthy(&self) -> bool {
        !self.stalled && !matches!(self.phase, Phase::Retrying | Phase::Failed)
    }
}

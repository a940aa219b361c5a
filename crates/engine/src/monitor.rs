//! What a running pipeline says about itself, to its own process and, through a file, to others.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use tailrace_model::{TableName, Warning, WarningKind};
use tailrace_state::{Checkpoint, Resume};

const FILE: &str = "status.json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Starting,
    Snapshot,
    Streaming,
    Retrying,
    Stopped,
    Failed,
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
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub phase: Phase,
    /// The number of the last checkpoint.
    pub sequence: u64,
    pub checkpoint: Option<Resume>,
    /// The age of the last transaction read; 0 once the server has nothing more.
    pub lag_seconds: Option<f64>,
    /// Messages committed since the process started.
    pub messages: u64,
    pub retries: u64,
    pub tables_to_read: usize,
    /// The tables whose snapshot has begun and not ended.
    pub reading: Vec<TableProgress>,
    pub warnings: Vec<WarningCount>,
    pub error: Option<String>,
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
        self.sequence = checkpoint.head.sequence;
        self.checkpoint.clone_from(&checkpoint.head.resume);
    }
}

/// A handle on a pipeline's [`Status`]. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Mutex<Shared>>);

#[derive(Debug, Default)]
struct Shared {
    status: Status,
    written: Status,
    warned: HashSet<(WarningKind, Option<TableName>, String)>,
}

impl Monitor {
    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> Status {
        self.lock().status.clone()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.lock().status);
    }

    /// Counts a warning, and logs it unless it repeats one about the same column.
    pub(crate) fn warn(&self, Warning { kind, table, column, text }: Warning) {
        let mut shared = self.lock();
        let name = table.as_ref().map(TableName::to_string);
        let counts = &mut shared.status.warnings;
        match counts.iter_mut().find(|known| known.kind == kind.as_str() && known.table == name) {
            Some(known) => known.count += 1,
            None => {
                counts.push(WarningCount { kind: kind.as_str().to_owned(), table: name.clone(), count: 1 })
            }
        }
        if column.as_ref().is_none_or(|column| shared.warned.insert((kind, table, column.clone()))) {
            let subject: Vec<_> = name.into_iter().chain(column).collect();
            let subject =
                if subject.is_empty() { String::new() } else { format!(" `{}`:", subject.join(".")) };
            tracing::warn!("[{}]{subject} {text}", kind.as_str());
        }
    }

    /// Writes the status for other processes, if it has changed. Nothing depends on it, so a full disk
    /// only leaves the last one standing.
    pub(crate) fn write(&self, folder: &Path) {
        let mut shared = self.lock();
        if shared.status != shared.written
            && let Ok(text) = serde_json::to_vec(&shared.status)
        {
            let draft = folder.join(FILE).with_extension("new");
            match std::fs::write(&draft, text).and_then(|()| std::fs::rename(draft, folder.join(FILE))) {
                Ok(()) => shared.written = shared.status.clone(),
                Err(error) => tracing::debug!("cannot write {FILE}: {error}"),
            }
        }
    }
}

//! What stays the same for all parts of a pipeline while it is connected to one server.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tailrace_binlog::event::Layout;
use tailrace_binlog::row::RowDecoder;
use tailrace_binlog::{Charsets, Dialect};
use tailrace_format::canonical::ReadMessage;
use tailrace_format::{Operation, Outbox, Rules, Unlogged};
use tailrace_model::{
    Error, ForeignKey, MICROS, Position, Result, SinkTraits, Table, TableFilter, TableName, Warning,
    WarningKind,
};

use crate::settings::PipelineSettings;

pub trait Clock: Send + Sync {
    /// The time since some fixed moment. It never goes back.
    fn now(&self) -> Duration;

    /// Nanoseconds since 1970.
    fn unix_nanos(&self) -> i64;
}

/// Hears what the pipeline's owner should know.
pub trait Observer: Send + Sync {
    fn warn(&self, warning: Warning);

    /// Takes an error that does not end the pipeline.
    fn fail(&self, error: &Error);

    /// Says that the pipeline has not stalled.
    fn note_progress(&self);

    /// Names a point at which a test may crash the pipeline.
    fn failpoint(&self, name: &'static str) -> Result<()>;
}

/// A step that a test leaves out, to prove that its checks would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    SkipOverlay,
    SkipVisibility,
    TrustSled,
}

impl Sabotage {
    pub const ALL: [(Self, &str); 3] = [
        (Self::SkipOverlay, "skip-overlay"),
        (Self::SkipVisibility, "skip-visibility"),
        (Self::TrustSled, "trust-sled"),
    ];
}

/// The sizes at which work is cut into pieces. No result depends on them, so the simulator draws them at random.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The messages that go to the writer at once.
    pub batch_bytes: usize,
    /// Beyond this, or the time that the sink gives a commit, one MySQL transaction spans commits.
    pub commit_bytes: u64,
    /// The events of a transaction that wait in memory for its end. The others wait in a file.
    pub spool_bytes: usize,
    /// The rows of all chunks in flight.
    pub chunk_bytes: usize,
    /// The changes that are collected for those chunks.
    pub overlay_bytes: usize,
    /// How many rows or changes leave a queue between two looks at the stream.
    pub slice_rows: u64,
    /// The rows that first snapshots must leave out. Beyond this, a repair takes the place of a snapshot.
    pub early_rows: usize,
    /// The rows that one logged change may take with it. Beyond this, their tables are repaired.
    pub cascade_rows: usize,
    /// `None` if no threads encode rows for the core.
    pub encode_ahead: Option<EncodeAhead>,
    pub sabotage: Option<Sabotage>,
}

/// Which rows other threads encode.
#[derive(Clone, Copy, Debug)]
pub struct EncodeAhead {
    /// A table with fewer columns, or a smaller batch of events, is left to the core.
    pub least_columns: usize,
    pub least_bytes: usize,
    /// The rows that wait for their transaction to end. The core encodes the rest of a larger one.
    pub held_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            batch_bytes: 128 << 10,
            commit_bytes: 64 << 20,
            spool_bytes: 4 << 20,
            chunk_bytes: 64 << 20,
            overlay_bytes: 32 << 20,
            slice_rows: 2000,
            early_rows: 200_000,
            cascade_rows: 50_000,
            encode_ahead: None,
            sabotage: None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ServerInfo {
    /// Its address, for messages.
    pub host: String,
    /// File positions hold only under one id.
    pub id: String,
    pub server_id: String,
    pub dialect: Dialect,
    /// Every new transaction has a GTID.
    pub has_gtids: bool,
    /// Transactions with and without GTIDs mix.
    pub mixes_gtids: bool,
    /// The binlog has the rows that a foreign key changes.
    pub logs_cascades: bool,
    /// Its `time_zone` variable.
    pub time_zone: String,
}

impl ServerInfo {
    /// Whether a checkpoint's id is this server's. Format 1 has only the `server_id` of a MariaDB.
    pub fn has_id(&self, id: &str) -> bool {
        id == self.id || self.dialect.mariadb && id == self.server_id
    }

    /// Whether its own transactions get the same GTIDs as those of the server with this id, as under Galera.
    pub fn shares_gtids_with(&self, id: &str) -> bool {
        self.dialect.mariadb && id.split('-').next() == Some(&self.server_id)
    }

    pub fn gap(&self, cause: impl std::fmt::Display) -> Error {
        Error::binlog_gap(&self.host, cause)
    }

    pub fn reset(&self) -> Error {
        self.gap("the binlog was reset while it was being read")
    }

    /// The error for transactions that it has executed, and has in no binlog file.
    pub fn hole(&self, missing: impl std::fmt::Display) -> Error {
        self.gap(format_args!("it has executed {missing}, and its binlog has a hole in their place"))
    }
}

pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Context {
    pub settings: PipelineSettings,
    pub server: ServerInfo,
    /// The config's filter, under this server's rule for case.
    pub filter: TableFilter,
    /// Where temporary files go.
    pub folder: Arc<Path>,
    pub sink: SinkTraits,
    pub limits: Limits,
    /// The tables whose changes can cascade to a captured one. Their rows are read from the binlog too.
    pub parents: Mutex<BTreeSet<TableName>>,
    /// The furthest place that the binlog is known to have reached, once a stream follows it.
    pub reached: Mutex<Option<Position>>,
    pub read_message: ReadMessage,
    pub clock: Arc<dyn Clock>,
    pub observer: Arc<dyn Observer>,
}

impl Context {
    pub(crate) fn note_reached(&self, position: &Position) {
        let mut reached = lock(&self.reached);
        if reached.as_ref().is_none_or(|reached| reached < position) {
            *reached = Some(position.clone());
        }
    }

    pub fn captures(&self, name: &TableName) -> bool {
        self.filter.captures(name)
    }

    /// The columns that a row image of the table may lack. MariaDB 11.8 leaves generated ones out of updates and deletes.
    pub fn dispensable(&self, table: &Table) -> Vec<bool> {
        // A child's foreign key may refer to any column of a parent.
        let may_lack = self.server.dialect.mariadb && !lock(&self.parents).contains(&table.name);
        if may_lack { self.rules().unused_generated(table) } else { Vec::new() }
    }

    /// `table` and `layout` must have no mismatch.
    pub(crate) fn row_decoder(
        &self,
        table: Arc<Table>,
        layout: &Layout<'_>,
        charsets: &mut dyn Charsets,
    ) -> Result<RowDecoder> {
        let dispensable = self.dispensable(&table);
        Ok(RowDecoder::new(table, layout, &self.server.dialect, charsets)?.without(dispensable))
    }

    pub fn rules(&self) -> Rules<'_> {
        Rules { all: &self.settings.rules, filter: &self.filter }
    }

    pub fn topic_pattern(&self, name: &TableName) -> &str {
        self.rules().topic(name).unwrap_or(&self.settings.topic)
    }

    /// An outbox has no one topic, so its name keeps `{route}`.
    pub fn topic_of(&self, name: &TableName) -> String {
        let pattern = self.topic_pattern(name);
        if pattern.contains(Outbox::ROUTE) {
            let parts = pattern.split(Outbox::ROUTE).map(|part| self.settings.fill(part, name));
            return Vec::from_iter(parts).join(Outbox::ROUTE);
        }
        self.settings.topic_of(pattern, name).0
    }

    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    pub fn unix_micros(&self) -> i64 {
        self.clock.unix_nanos() / 1000
    }

    pub fn unix_seconds(&self) -> i64 {
        self.unix_micros() / MICROS
    }

    pub fn warn(&self, warning: Warning) {
        self.observer.warn(warning);
    }

    pub fn warn_of(&self, kind: WarningKind, table: &TableName, text: impl Into<String>) {
        self.warn(Warning::table(kind, table, text));
    }

    pub fn warn_of_lossy_text(&self, table: &Table, column: usize) {
        let text = "a stored character has no Unicode form, and is sent as `?`, as SELECT shows it";
        self.warn(Warning::column(WarningKind::LossyText, &table.name, &table.columns[column].name, text));
    }

    pub(crate) fn log_working_table(&self, name: &TableName) {
        tracing::info!(
            "leaving out `{name}`, a working table of an online schema change; to capture it, name it in `source.tables`"
        );
    }

    /// Whether consumers get the changes to a table that MySQL logs no rows for.
    pub fn publishes_unlogged(&self, name: &TableName) -> bool {
        let rules = self.rules();
        rules.unlogged(name).unwrap_or(self.settings.unlogged) == Unlogged::Publish
            && !rules.skips(name, Operation::Insert)
            && !rules.skips(name, Operation::Update)
    }

    /// Whether the config leaves a table's deletes out.
    pub fn keeps_deleted(&self, name: &TableName) -> bool {
        self.settings.format.drops_deletes() || self.rules().skips(name, Operation::Delete)
    }

    /// Whether the sink can show what consumers hold.
    pub fn can_read_back(&self) -> bool {
        self.settings.can_read_back(&self.sink)
    }

    /// Whether consumers can be told to drop all of a table's rows.
    pub fn can_start_over(&self, name: &TableName) -> bool {
        self.publishes_unlogged(name)
            && !self.keeps_deleted(name)
            && self.settings.format.envelope.has_truncate()
    }

    /// A table's foreign keys by which this server changes its rows, and logs nothing.
    pub fn cascading_keys<'a>(&self, table: &'a Table) -> impl Iterator<Item = &'a ForeignKey> + use<'a> {
        let keys = if self.server.logs_cascades { &[] } else { &table.foreign_keys[..] };
        keys.iter().filter(|key| key.cascades())
    }
}

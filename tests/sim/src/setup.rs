//! A run's config and limits, drawn from its seed, and how a process with them finds its checkpoint and its server.

use std::cell::RefCell;
use std::rc::Weak;
use std::sync::Arc;
use std::time::Duration;

use tailrace_binlog::Dialect;
use tailrace_core::start::{self, Footing, Gaps};
use tailrace_core::{
    Context, EncodeAhead, Limits, OnPurged, OnTableError, PipelineSettings, Sabotage, ServerInfo,
    SnapshotSettings, Startup,
};
use tailrace_format::FormatOptions;
use tailrace_model::{Code, Error, Result, SinkTraits, TableFilter};
use tailrace_state::Checkpoint;

use crate::ports::{Shared, WriterSide};
use crate::sled::Sled;
use crate::source::Connection;
use crate::world::World;

/// How much of its topics the pipeline can read back. Unless that is all, nobody does what takes a repair on request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum History {
    Whole,
    Trimmed,
    Unreadable,
}

pub struct Setup {
    world: Shared<World>,
    pub settings: PipelineSettings,
    pub sink: SinkTraits,
    limits: Limits,
    pub history: History,
    /// The tables that the config always leaves out.
    pub left_out: Vec<String>,
}

impl Setup {
    pub fn draw(shared: &Shared<World>, sabotage: Option<Sabotage>, encodes_ahead: bool) -> Self {
        let world = &mut *shared.borrow_mut();
        let rng = &mut world.rng;
        let is_exact = rng.u8(..8) > 0;
        let history = match rng.u8(..10) {
            0 if is_exact => History::Unreadable,
            1 if is_exact => History::Trimmed,
            _ => History::Whole,
        };
        let sets_aside = history == History::Whole && rng.u8(..3) == 0;
        let truncates = rng.u8(..4) == 0;
        let mut left_out = vec!["d.ignored".to_owned(), "d.spare*".to_owned()];
        left_out.extend(
            rng.choice([None, None, Some("d.customers"), Some("d.orders")]).flatten().map(str::to_owned),
        );
        // As likely to be tiny as to be large.
        let mut size = |most: u32| {
            let bits = rng.u32(0..=most);
            rng.u64(1..=1 << bits)
        };
        let batch_bytes = size(15) as usize;
        let limits = Limits {
            batch_bytes,
            spool_bytes: 256 * batch_bytes,
            encode_ahead: encodes_ahead.then_some(EncodeAhead {
                least_columns: 0,
                least_bytes: 0,
                held_bytes: 256 * batch_bytes,
            }),
            commit_bytes: 300 * size(10),
            chunk_bytes: 256 * size(9) as usize,
            overlay_bytes: 512 * size(8) as usize,
            slice_rows: size(6),
            early_rows: if history == History::Unreadable { usize::MAX } else { 2 * size(8) as usize },
            cascade_rows: size(10) as usize,
            sabotage,
        };
        let snapshot = SnapshotSettings {
            chunk_rows: 1 + size(4),
            parallelism: size(2) as usize,
            rows_per_second: (size(3) == 2).then(|| 20 * size(4)),
            new_tables: true,
        };
        let commit_time = Duration::from_millis(30 * size(10));
        let format = FormatOptions { truncates, ..FormatOptions::default() };
        let settings = PipelineSettings {
            name: "sim".to_owned(),
            prefix: "sim".to_owned(),
            shard: None,
            folder: std::env::temp_dir(),
            filter: TableFilter { exclude_tables: left_out.clone(), ..TableFilter::default() },
            startup: Startup::Initial,
            zone: None,
            unlogged: Default::default(),
            on_purged: OnPurged::Stop,
            on_table_error: if sets_aside { OnTableError::SetAside } else { OnTableError::Stop },
            skip_transactions: Vec::new(),
            trusts_printed_labels: false,
            snapshot,
            format,
            topic: PipelineSettings::DEFAULT_TOPIC.to_owned(),
            renames: Vec::new(),
            schema_topic: None,
            dead_letter_topic: None,
            transaction_topic: None,
            heartbeat: None,
            rules: Vec::new(),
            subjects: Default::default(),
        };
        tracing::debug!(
            "exact: {is_exact}; {history:?}; truncates: {truncates}; left out: {left_out:?}; GTIDs: {}; {limits:?} {:?}",
            world.mysql.has_gtids,
            settings.snapshot
        );
        world.consumer.is_at_least_once = !is_exact;
        world.workload.writes_long_notes = sets_aside;
        let sink = SinkTraits {
            is_exact,
            stores_checkpoint: is_exact,
            is_partitioned: true,
            is_readable: history != History::Unreadable,
            commit_time,
            ..SinkTraits::AT_LEAST_ONCE
        };
        Self { world: shared.clone(), settings, sink, limits, history, left_out }
    }

    fn connect(&self, server: usize, writer: Weak<RefCell<WriterSide>>) -> Connection {
        let world = self.world.borrow();
        let id = world.mysql.servers[server].id.to_string();
        let context = Context {
            settings: self.settings.clone(),
            server: ServerInfo {
                host: id.clone(),
                id,
                dialect: Dialect::sample(),
                has_gtids: world.mysql.has_gtids,
                ..ServerInfo::default()
            },
            filter: self.settings.filter.clone(),
            folder: self.settings.folder.as_path().into(),
            sink: self.sink,
            limits: self.limits,
            parents: Default::default(),
            reached: Default::default(),
            read_message: tailrace_consumer::read_message,
            clock: world.signals.clone(),
            observer: world.signals.clone(),
        };
        Connection {
            context: Arc::new(context),
            world: self.world.clone(),
            writer,
            server,
            holds_lock: false,
        }
    }

    pub fn choose_host(&self, checkpoint: &Checkpoint, gaps: Gaps) -> Result<(Connection, Footing)> {
        let count = self.world.borrow().mysql.servers.len();
        let hosts = (0..count).map(|server| (server.to_string(), Ok(self.connect(server, Weak::new()))));
        start::choose_host(hosts, checkpoint.head.resume.as_ref(), gaps).map_err(|none| match none.may_pass {
            true => Error::new(Code::MysqlConnection, "a host does not answer"),
            false => none.error,
        })
    }

    /// What `CheckpointStore::open` does.
    pub fn recover(&self) -> Result<start::Recovered> {
        let world = &mut *self.world.borrow_mut();
        world.tick()?;
        world.fence();
        let remote = self.sink.stores_checkpoint.then(|| world.kafka.records.clone());
        let recovered = start::recover(world.sled.load(), remote, self.limits.sabotage)?;
        if recovered.is_local_damaged {
            world.sled = Sled::default();
        }
        world.sled.add(&recovered.unsaved);
        world.sled.sync();
        Ok(recovered)
    }
}

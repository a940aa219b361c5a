//! One seed's run: attempts, the faults between them, and what an operator does about those.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::hash::Hasher;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tailrace_binlog::Dialect;
use tailrace_core::repair::{RepairRequest, RequestedTable, Suspects};
use tailrace_core::start::{self, Footing, Gaps, Topics};
use tailrace_core::{
    Context, Limits, OnPurged, OnTableError, Pipeline, PipelineSettings, Retries, Sabotage, ServerInfo,
    SnapshotSettings, Source, Startup, Writer,
};
use tailrace_format::FormatOptions;
use tailrace_model::{Code, Error, Result, SinkTraits, TableFilter, TableName};
use tailrace_state::{Checkpoint, Intent};
use uuid::Uuid;

use crate::check::topic_of;
use crate::data::{is_related, may_lack_key};
use crate::ports::{JobQueues, Jobs, Producer, Queue, Shared, WriterSide};
use crate::sled::Sled;
use crate::source::Connection;
use crate::world::World;

/// The faults of one run.
const FAULTS: u64 = 25;
/// Once they stop, all that is owed must be sent within this many steps.
const PATIENCE: u64 = 30_000;

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub faults: u64,
    pub commits: u64,
    /// A hash of every message and record that was committed.
    pub trace: u64,
}

#[derive(Debug)]
pub struct Failure {
    seed: u64,
    sabotage: Option<Sabotage>,
    pub what: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "seed {}: {}\n  replay: cargo run -p tailrace-sim -- --seed {0}", self.seed, self.what)?;
        let name = Sabotage::ALL.into_iter().find(|(sabotage, _)| Some(*sabotage) == self.sabotage);
        name.map_or(Ok(()), |(_, name)| write!(f, " --sabotage {name}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Faults,
    /// The faults have stopped, and the applications go on writing.
    Busy,
    /// They have stopped too.
    Quiet,
}

/// How much of its topics the pipeline can read back. Unless that is all, nobody does what takes a repair on request.
#[derive(Clone, Copy, Debug, PartialEq)]
enum History {
    Whole,
    Trimmed,
    Unreadable,
}

/// A request's file, with what its tables were excused for when it was made.
struct Request {
    request: RepairRequest,
    excuses: BTreeMap<TableName, u64>,
}

struct Run {
    world: Shared<World>,
    settings: PipelineSettings,
    sink: SinkTraits,
    limits: Limits,
    history: History,
    /// The tables that the config always leaves out.
    left_out: Vec<String>,
    stage: Stage,
    steps: u64,
    requests: Vec<Request>,
    request_count: u128,
}

pub fn run(seed: u64, sabotage: Option<Sabotage>) -> Result<Summary, Failure> {
    let outcome = std::panic::catch_unwind(|| Run::new(seed, sabotage).finish());
    outcome.unwrap_or_else(|_| Err("a panic".to_owned())).map_err(|what| Failure { seed, sabotage, what })
}

impl Run {
    fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut world = World::new(seed);
        // Only GTIDs can show that two servers have one history.
        while world.mysql.history.is_empty() {
            world.workload.step(&mut world.mysql, 1, &mut world.rng);
        }
        world.mysql.settle();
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
        let limits = Limits {
            batch_bytes: size(15) as usize,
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
        let world = Rc::new(RefCell::new(world));
        Self {
            world,
            settings,
            sink,
            limits,
            history,
            left_out,
            stage: Stage::Faults,
            steps: 0,
            requests: Vec::new(),
            request_count: 0,
        }
    }

    fn finish(mut self) -> Result<Summary, String> {
        let mut retries = Retries::default();
        loop {
            let outcome = self.attempt(&mut retries);
            self.count_step();
            let world = self.world.clone();
            if let Some(violation) = world.borrow_mut().violation.take() {
                return Err(violation);
            }
            match outcome {
                Ok(true) => break,
                Ok(false) => {}
                Err(error) if error.code() == Code::Interrupted => {
                    retries = Retries::default();
                    self.while_down();
                }
                Err(error) if error.is_retryable() => tracing::debug!("retrying after: {}", error.summary()),
                Err(error) if error.code() == Code::BinlogPurged && self.sink.is_exact => {
                    retries = Retries::default();
                    self.pass_gap().map_err(|error| format!("no way past a gap: {}", error.summary()))?;
                }
                Err(error) => return Err(format!("the pipeline has stopped: {}", error.summary())),
            }
        }
        let world = self.world.borrow();
        for table in world.mysql.latest().catalog.captured(&self.settings.filter) {
            world.consumer.compare(table, world.mysql.latest(), |_| true)?;
        }
        Ok(Summary { faults: world.faults, commits: world.commits, trace: world.trace.finish() })
    }

    fn has_had_enough(&self) -> bool {
        self.world.borrow().faults >= FAULTS || self.steps > PATIENCE / 2
    }

    fn count_step(&mut self) {
        self.steps += 1;
        if self.steps > PATIENCE {
            self.world.borrow_mut().require(Err(format!("it makes no end, in the stage {:?}", self.stage)));
        }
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

    fn choose_host(&self, checkpoint: &Checkpoint, gaps: Gaps) -> Result<(Connection, Footing)> {
        let count = self.world.borrow().mysql.servers.len();
        let hosts = (0..count).map(|server| (server.to_string(), Ok(self.connect(server, Weak::new()))));
        start::choose_host(hosts, checkpoint.head.resume.as_ref(), gaps).map_err(|none| match none.may_pass {
            true => Error::new(Code::MysqlConnection, "a host does not answer"),
            false => none.error,
        })
    }

    /// What `CheckpointStore::open` does.
    fn recover(&self) -> Result<start::Recovered> {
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

    /// Returns true once the run is over, and false if the next attempt is to begin at once.
    fn attempt(&mut self, retries: &mut Retries) -> Result<bool> {
        if self.stage == Stage::Faults && self.has_had_enough() {
            self.stop_faults();
        }
        self.between_attempts();
        let recovered = self.recover()?;
        let mut checkpoint = recovered.checkpoint.unwrap_or_default();
        let (mut source, footing) = self.choose_host(&checkpoint, Gaps::None)?;
        retries.begin_attempt(&source.context.server.id, false);
        let writer = Writer::new(&source.context, &checkpoint.head, recovered.unsent);
        let mut producer = Producer::new(&self.world);
        let reader = &|| Ok(Some(self.world.borrow().kafka.reader()));
        let resume = start::prepare(
            &mut source,
            footing,
            Some(Topics { sink: &mut producer, reader }),
            None,
            &mut checkpoint,
        )?;
        let capacity = self.world.borrow_mut().rng.usize(..6);
        let side = Rc::new(RefCell::new(WriterSide {
            writer,
            producer,
            queue: VecDeque::new(),
            capacity,
            error: None,
        }));
        source.writer = Rc::downgrade(&side);
        let mut own = source.sibling();
        let mut binlog = own.dump(resume.dump_from())?;
        let began_at = resume.position.clone();
        let jobs = Rc::new(JobQueues::new(own));
        let workers = Box::new(Jobs(jobs.clone()));
        let mut pipeline = Pipeline::new(
            Box::new(source),
            Box::new(Queue(side.clone())),
            workers,
            checkpoint,
            resume,
            retries,
        )?;
        let mut serve = || {
            pipeline.begin(Vec::new())?;
            self.requests.iter().for_each(|file| pipeline.repair(file.request.clone()));
            loop {
                let (turn, has_input) = {
                    let world = &mut *self.world.borrow_mut();
                    world.tick()?;
                    (world.rng.u8(..10), world.rng.bool())
                };
                match turn {
                    0..3 => pipeline.take_binlog(binlog())?,
                    3..5 => jobs.run_job(),
                    5..8 => jobs.deliver_report(),
                    _ => side.borrow_mut().step()?,
                }
                pipeline.advance(has_input)?;
                self.count_step();
                if let Some(is_over) = self.operate(&mut pipeline)? {
                    return pipeline.close().map(|()| is_over);
                }
            }
        };
        let outcome = serve().map_err(|error| pipeline.fail(error));
        if let Err((error, _)) = &outcome
            && error.code() == Code::Interrupted
        {
            return Err(error.clone());
        }
        let side = &mut *side.borrow_mut();
        side.close()?;
        outcome.or_else(|(error, at)| {
            let is_delivered = side.writer.delivered_to().map_or(&began_at, |resume| &resume.position) >= &at;
            retries.note_error(error, at, is_delivered, self.settings.on_table_error).map(|()| false)
        })
    }

    /// What people do while the pipeline runs. Returns `Some` to end the attempt, with true if the run is over.
    fn operate(&mut self, pipeline: &mut Pipeline<'_>) -> Result<Option<bool>> {
        for outcome in pipeline.take_repair_outcomes()? {
            let World { consumer, committed, .. } = &mut *self.world.borrow_mut();
            for file in self.requests.extract_if(.., |file| file.request.id == outcome.id) {
                if outcome.refusal.is_none() && self.sink.is_exact {
                    consumer.excused.retain(|table, excuse| {
                        file.excuses.get(table) != Some(excuse) || committed.snapshots.contains_key(table)
                    });
                }
            }
        }
        match self.stage {
            Stage::Faults if self.has_had_enough() => return Ok(Some(false)),
            Stage::Faults if self.world.borrow_mut().strikes("a clean stop", 2) => return Ok(Some(false)),
            Stage::Faults => self.meddle(pipeline)?,
            Stage::Busy if pipeline.has_caught_up()? => {
                self.stage = Stage::Quiet;
                self.steps = 0;
                self.stop_writers();
                return Ok(Some(false));
            }
            Stage::Quiet if pipeline.has_caught_up()? => return Ok(Some(true)),
            Stage::Busy | Stage::Quiet => {}
        }
        Ok(None)
    }

    fn meddle(&mut self, pipeline: &mut Pipeline<'_>) -> Result<()> {
        let shared = self.world.clone();
        let mut guard = shared.borrow_mut();
        let world = &mut *guard;
        let Some(table) = world.workload.free_table(&world.mysql, &mut world.rng) else { return Ok(()) };
        if !world.committed.captured().any(|name| *name == table) || !self.settings.filter.captures(&table) {
            return Ok(());
        }
        if self.history != History::Whole {
            if self.history == History::Trimmed && world.strikes("retention trims a topic", 4) {
                world.kafka.trim(&topic_of(&table));
            }
        } else if !is_related(&table) && world.strikes("a row is changed with the binlog off", 2) {
            let kind = world.rng.u8(..3);
            if let Some(change) = world.workload.change(world.mysql.latest(), &table, kind, &mut world.rng) {
                world.mysql.change_unlogged(&change);
                world.consumer.excuse(&table);
            }
        } else if self.requests.is_empty() && world.rng.u8(..100) == 0 {
            drop(guard);
            pipeline.repair(self.request_repair(vec![table]));
        } else if world.rng.u16(..400) == 0 {
            // A repeated read takes nothing back.
            if may_lack_key(&table)
                || self.settings.on_table_error == OnTableError::SetAside
                || world.committed.aside.contains_key(&table)
            {
                world.consumer.excuse(&table);
            }
            drop(guard);
            tracing::debug!("`{table}` is to be read again");
            pipeline.read_again(&[table])?;
        }
        Ok(())
    }

    fn request_repair(&mut self, tables: Vec<TableName>) -> RepairRequest {
        tracing::debug!("a repair of {tables:?} is requested");
        let mut excuses = self.world.borrow().consumer.excused.clone();
        excuses.retain(|table, _| tables.contains(table));
        self.request_count += 1;
        let tables =
            tables.into_iter().map(|name| RequestedTable { name, suspects: Suspects::All }).collect();
        let request = RepairRequest { id: Uuid::from_u128(self.request_count), tables };
        self.requests.push(Request { request: request.clone(), excuses });
        request
    }

    fn stop_faults(&mut self) {
        tracing::debug!("the faults stop");
        self.stage = Stage::Busy;
        self.steps = 0;
        self.settings.filter.exclude_tables.clone_from(&self.left_out);
        let world = &mut *self.world.borrow_mut();
        world.fault_rate = 0;
        world.write_rate = world.write_rate.min(40);
        world.workload.ddl_rate = 0;
        world.signals.failpoints_left.store(0, Relaxed);
        let time = world.unix_micros();
        world.workload.clean_up(&mut world.mysql, time);
    }

    /// Every table that may rightly differ gets a repair. All others must be equal without one.
    fn stop_writers(&mut self) {
        tracing::debug!("the writers stop");
        let mut world = self.world.borrow_mut();
        let time = world.unix_micros();
        let World { workload, mysql, write_rate, consumer, committed, sled, .. } = &mut *world;
        *write_rate = 0;
        workload.clean_up(mysql, time);
        mysql.settle();
        let local =
            sled.load().ok().and_then(|records| Checkpoint::from_records(&records).ok()?).unwrap_or_default();
        let may_differ = |table: &&TableName| {
            consumer.excused.contains_key(table)
                || self.settings.on_table_error == OnTableError::SetAside
                    && (!self.sink.is_exact || committed.aside.contains_key(table))
                || local.aside.contains_key(table)
                || !self.sink.is_exact && may_lack_key(table)
        };
        let tables =
            mysql.latest().catalog.captured(&self.settings.filter).filter(may_differ).cloned().collect();
        drop(world);
        self.request_repair(tables);
    }

    fn between_attempts(&mut self) {
        let world = &mut *self.world.borrow_mut();
        world.mysql.servers.iter_mut().for_each(|server| server.is_down = false);
        world.mysql.servers[0].is_down = world.mysql.has_gtids && world.strikes("the primary is down", 30);
        if world.strikes("a crash is armed", 40) {
            world.signals.failpoints_left.store(world.rng.u64(1..12), Relaxed);
        }
        // Retention takes only files that the checkpoint has passed.
        if let Some(resume) = &world.committed.head.resume
            && world.rng.u8(..4) == 0
        {
            let needed = world
                .mysql
                .first_needed(world.mysql.passed(resume))
                .min(world.workload.oldest_prepare().unwrap_or(usize::MAX));
            for at in 0..world.mysql.servers.len() {
                world.mysql.purge(at, needed.saturating_sub(1));
            }
        }
    }

    /// What can happen while no process runs.
    fn while_down(&mut self) {
        let shared = self.world.clone();
        let world = &mut *shared.borrow_mut();
        world.is_dead = false;
        let loses_synced = self.sink.is_exact && world.strikes("sled opens at an older state", 30);
        world.sled.crash(loses_synced, &mut world.rng);
        if !self.sink.is_exact {
            return;
        }
        world.fence();
        if world.committed.head.resume.is_none() {
            return;
        }
        if world.strikes("the state folder is lost", 20) {
            world.sled = Sled::default();
            self.requests.clear();
        }
        world.sled.is_damaged |= world.strikes("sled is damaged", 20);
        let Some(table) = world.rng.choice(world.mysql.latest().catalog.tables.keys()).cloned() else {
            return;
        };
        if self.history == History::Whole
            && world.strikes("the config leaves a table out, or takes it in again", 40)
        {
            let excluded = &mut self.settings.filter.exclude_tables;
            if *excluded == self.left_out {
                excluded.push(table.to_string());
            } else {
                excluded.clone_from(&self.left_out);
            }
        } else if world.strikes("a topic is deleted", 10) {
            world.kafka.delete(&topic_of(&table));
            world.consumer.forget(&table);
        } else if self.history == History::Whole
            && !may_lack_key(&table)
            && world.strikes("a topic gains a partition, which is adopted", 10)
        {
            world.kafka.grow(&topic_of(&table));
            let mut checkpoint = world.committed.clone();
            checkpoint.head.intent = Some(Intent { uses_new_partitions: true, ..Intent::default() });
            replace(world, checkpoint);
        } else if world.workload.oldest_prepare().is_none() && world.strikes("the whole binlog is purged", 10)
        {
            world.mysql.settle();
            for at in 0..world.mysql.servers.len() {
                world.mysql.rotate(at);
                world.mysql.purge(at, usize::MAX);
            }
        }
    }

    /// What `verify --repair` does after a gap in the binlog.
    fn pass_gap(&mut self) -> Result<()> {
        let fault_rate = std::mem::take(&mut self.world.borrow_mut().fault_rate);
        self.between_attempts();
        let mut checkpoint = self.recover()?.checkpoint.unwrap_or_default();
        let (mut source, footing) = self.choose_host(&checkpoint, Gaps::Any)?;
        if let Footing::Gap(_) = footing {
            start::pass_gap(&mut source, &mut checkpoint)?;
            replace(&mut self.world.borrow_mut(), checkpoint);
        }
        self.world.borrow_mut().fault_rate = fault_rate;
        Ok(())
    }
}

/// What `CheckpointStore::replace` does.
fn replace(world: &mut World, mut checkpoint: Checkpoint) {
    checkpoint.head.sequence += 1;
    world.kafka.records = checkpoint.to_records();
    world.sled = Sled::holding(world.kafka.records.clone());
    world.committed = checkpoint;
}

//! All that is outside the pipeline's process, and the chance that moves it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tailrace_core::{Clock, Observer};
use tailrace_model::{Code, Error, Result, TableName, Warning, WarningKind};
use tailrace_state::Checkpoint;

use crate::check::Consumer;
use crate::kafka::{Kafka, Message};
use crate::mysql::Mysql;
use crate::sled::{self, Sled};
use crate::workload::Workload;

/// The part of the world that the core holds on to.
#[derive(Default)]
pub struct Signals {
    pub encoded_ahead: AtomicU64,
    /// How often the pipeline has begun to act on a request to read tables.
    pub requests_taken: AtomicU64,
    micros: AtomicU64,
    /// The process dies at the failpoint that brings this down to 0.
    pub failpoints_left: AtomicU64,
    /// The tables of which the pipeline has said that it repeats rows.
    repeated: Mutex<Vec<TableName>>,
}

impl Clock for Signals {
    fn now(&self) -> Duration {
        Duration::from_micros(self.micros.load(Relaxed))
    }

    fn unix_nanos(&self) -> i64 {
        1_700_000_000_000_000_000 + self.now().as_nanos() as i64
    }
}

impl Observer for Signals {
    fn warn(&self, warning: Warning) {
        tracing::warn!("{warning}");
        if warning.kind == WarningKind::RepeatedRead {
            self.repeated.lock().unwrap().extend(warning.table);
        }
    }

    fn fail(&self, _: &Error) {}

    fn note_progress(&self) {}

    fn failpoint(&self, name: &'static str) -> Result<()> {
        self.requests_taken.fetch_add((name == "take-snapshot-request").into(), Relaxed);
        // A crash here would make the trace depend on whether rows are encoded ahead.
        if name == "encoded-ahead" {
            self.encoded_ahead.fetch_add(1, Relaxed);
        } else if self.failpoints_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1) {
            tracing::debug!("fault: a crash at {name}");
            return Err(killed());
        }
        Ok(())
    }
}

/// What every port answers once the process is dead.
pub fn killed() -> Error {
    Error::new(Code::Interrupted, "killed")
}

pub type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

pub struct World {
    pub rng: Rng,
    pub signals: Arc<Signals>,
    pub mysql: Mysql,
    pub workload: Workload,
    pub kafka: Kafka,
    pub sled: Sled,
    /// The index of foreign keys that a clean stop has left.
    pub kept_rows: Arc<Mutex<Entries>>,
    pub consumer: Consumer,
    /// The checkpoint of the last commit.
    pub committed: Checkpoint,
    /// Of a thousand moments, this many have a transaction, and this many a fault.
    pub write_rate: u32,
    pub fault_rate: u32,
    /// Of a hundred moments, this many make a logged transaction visible.
    visibility_rate: u8,
    pub is_dead: bool,
    pub faults: u64,
    pub commits: u64,
    pub waits: u64,
    pub trace: DefaultHasher,
    /// The first thing that has not held.
    pub violation: Option<String>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (workload, database) = Workload::new(&mut rng);
        Self {
            signals: Arc::default(),
            mysql: Mysql::new(rng.u8(..4) > 0, database),
            workload,
            kafka: Kafka::default(),
            sled: Sled::default(),
            kept_rows: Arc::default(),
            consumer: Consumer::default(),
            committed: Checkpoint::default(),
            write_rate: rng.u32(10..150),
            fault_rate: rng.u32(2..25),
            visibility_rate: rng.u8(4..60),
            is_dead: false,
            faults: 0,
            commits: 0,
            waits: 0,
            trace: DefaultHasher::new(),
            violation: None,
            rng,
        }
    }

    pub fn now(&self) -> Duration {
        self.signals.now()
    }

    pub fn unix_micros(&self) -> i64 {
        self.signals.unix_nanos() / 1000
    }

    pub fn pass(&mut self, time: Duration) {
        self.signals.micros.fetch_add(time.as_micros() as u64, Relaxed);
    }

    /// Whether this fault strikes now. It is `weight` times as likely as the rarest.
    pub fn strikes(&mut self, name: &str, weight: u32) -> bool {
        let strikes = self.rng.u32(..4000) < self.fault_rate * weight;
        if strikes {
            tracing::debug!("fault: {name}");
            self.faults += 1;
        }
        strikes
    }

    pub fn require(&mut self, holds: Result<(), String>) {
        if let Err(violation) = holds {
            self.violation.get_or_insert(violation);
            self.is_dead = true;
        }
    }

    /// One moment. It fails if the process is dead.
    pub fn tick(&mut self) -> Result<()> {
        let micros = if self.rng.u8(..10) == 0 { self.rng.u64(..200_000) } else { self.rng.u64(..2000) };
        self.pass(Duration::from_micros(micros));
        if self.rng.u32(..1000) < self.write_rate {
            let time = self.unix_micros();
            self.workload.step(&mut self.mysql, time, &mut self.rng);
        }
        for at in 0..self.mysql.servers.len() {
            if self.rng.u8(..3) == 0 {
                self.mysql.log_next(at);
            }
            let server = &mut self.mysql.servers[at];
            if self.rng.u8(..100) < self.visibility_rate {
                server.visible = self.rng.usize(server.visible..=server.logged);
            }
            if self.rng.u16(..400) == 0 && self.write_rate > 0 {
                self.mysql.rotate(at);
            }
        }
        if self.kafka.open.is_committing && self.rng.bool() {
            self.land_commit();
        }
        self.is_dead = self.is_dead || self.strikes("kill -9", 1);
        if self.is_dead { Err(killed()) } else { Ok(()) }
    }

    /// Lets consumers see a message.
    pub fn publish(&mut self, message: Message) {
        for table in std::mem::take(&mut *self.signals.repeated.lock().unwrap()) {
            self.consumer.excuse(&table);
        }
        (&message.topic, &message.key, &message.value).hash(&mut self.trace);
        let taken = self.consumer.take(&message);
        self.require(taken);
        self.kafka.append(message);
    }

    pub fn land_commit(&mut self) {
        let transaction = std::mem::take(&mut self.kafka.open);
        transaction.messages.into_iter().for_each(|message| self.publish(message));
        transaction.writes.hash(&mut self.trace);
        self.commits += 1;
        if self.consumer.is_at_least_once {
            return;
        }
        sled::apply(&mut self.kafka.records, &transaction.writes);
        let applied = self.committed.apply(&transaction.writes).map_err(|error| error.summary());
        let Checkpoint { head, snapshots, aside, .. } = &self.committed;
        tracing::debug!(
            "commit after transaction {:?}{}; reading {:?}; set aside {:?}",
            head.resume.as_ref().map_or(0, |resume| self.mysql.passed(resume)),
            if head.resume.as_ref().is_some_and(|resume| resume.partial.is_some()) {
                " and a part"
            } else {
                ""
            },
            Vec::from_iter(snapshots.keys().map(|name| &name.table)),
            Vec::from_iter(aside.keys().map(|name| &name.table)),
        );
        self.require(applied.and_then(|()| self.consumer.check_commit(&self.committed, &self.mysql)));
    }

    /// A new producer settles the old one's transaction.
    pub fn fence(&mut self) {
        if self.kafka.open.is_committing {
            self.land_commit();
        }
        self.kafka.open = Default::default();
    }
}

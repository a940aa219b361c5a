//! A pipeline's side: a thread follows the control records and answers questions, even while the pipeline is stuck.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tailrace_core::Clock;
use tailrace_core::repair::Outcome;
use tailrace_model::{Result, Stop};
use uuid::Uuid;

use super::entries::{Entries, Entry, EntryStore, QUESTION, Report, age_of, new_id};
use super::upgrade;
use crate::monitor::{Monitor, Phase, Status};
use crate::settings::Settings;
use crate::system::{SystemClock, spawn};

const TICK: Duration = Duration::from_millis(100);
/// How long a write may take to show, and how long the thread rests after a failure.
const SETTLE: Duration = Duration::from_secs(1);
/// How long the last report may hold up the end of a pipeline.
const FAREWELL: Duration = Duration::from_secs(2);
/// An answer to a request of this age has nobody waiting for it.
const ANSWER_LIFE: Duration = Duration::from_secs(86_400);
/// A report must fit in one Kafka message.
const MOST_WARNINGS: usize = 500;

/// Applies a config afresh, and blocks until that is done or refused.
pub(crate) type Reload = dyn Fn() -> Result<()> + Send + Sync;

struct Shared {
    /// The key of this process's report.
    id: Uuid,
    store: Mutex<EntryStore>,
    /// What `store` last gave. Reading it never waits for a server.
    seen: Mutex<Arc<Entries>>,
    has_joined: AtomicBool,
    monitor: Monitor,
    reload: Box<Reload>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    fn update(&self, read: fn(&mut EntryStore) -> Result<Arc<Entries>>) -> Result<Arc<Entries>> {
        let mut store = lock(&self.store);
        let entries = read(&mut store)?;
        *lock(&self.seen) = entries.clone();
        self.monitor.update(|status| status.paused = entries.is_paused());
        Ok(entries)
    }

    fn set(&self, id: Uuid, entry: &Entry) -> Result<()> {
        lock(&self.store).set(id, entry)
    }

    fn report(&self, mut status: Status, is_present: bool) -> Result<()> {
        status.warnings.truncate(MOST_WARNINGS);
        let report = Report { is_present, time: SystemClock.unix_nanos(), status };
        self.set(self.id, &Entry::Process(Box::new(report)))
    }
}

/// Dropping it reports that this process no longer has the pipeline.
pub(crate) struct Inbox {
    shared: Arc<Shared>,
    ending: Stop,
    /// Is disconnected once the thread has ended.
    ended: crossbeam_channel::Receiver<()>,
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.ending.request();
        _ = self.ended.recv_timeout(FAREWELL);
    }
}

impl Inbox {
    pub fn start(settings: &Settings, monitor: &Monitor, stop: &Stop, reload: Box<Reload>) -> Result<Self> {
        let shared = Arc::new(Shared {
            id: new_id(),
            store: Mutex::new(EntryStore::of(settings, stop)),
            seen: Mutex::default(),
            has_joined: AtomicBool::new(false),
            monitor: monitor.clone(),
            reload,
        });
        let (running, ended) = crossbeam_channel::bounded(0);
        let inbox = Self { shared: shared.clone(), ending: Stop::default(), ended };
        let ending = inbox.ending.clone();
        spawn("control", move || {
            Responder::new(shared).run(&ending);
            drop(running);
        })?;
        Ok(inbox)
    }

    /// Makes this process known to commands, and only then reads what they have stored. So a command that has not heard
    /// of it can't be missed.
    pub fn join(&self, settings: &Settings) -> Result<()> {
        if !self.shared.has_joined.load(Relaxed) {
            upgrade::move_files(&settings.folder, &mut lock(&self.shared.store))?;
            self.shared.report(self.shared.monitor.status(), true)?;
            self.read()?;
            self.shared.has_joined.store(true, Relaxed);
        }
        Ok(())
    }

    /// Goes on with the logins of a new config.
    pub fn reconnect(&self, settings: &Settings, stop: &Stop) {
        *lock(&self.shared.store) = EntryStore::of(settings, stop);
    }

    /// The records, which may be a moment old.
    pub fn seen(&self) -> Arc<Entries> {
        lock(&self.shared.seen).clone()
    }

    /// The records as they are now.
    pub fn read(&self) -> Result<Arc<Entries>> {
        self.shared.update(EntryStore::read)
    }

    /// Puts an outcome in its request's place.
    pub fn answer(&self, outcome: Outcome) -> Result<()> {
        self.shared.set(outcome.id, &Entry::Outcome(outcome))
    }
}

/// What in a status is worth a report that nobody has asked for: the phase, the time of the last error, and the config.
type Outline = (Phase, Option<i64>, BTreeMap<String, String>);

struct Responder {
    shared: Arc<Shared>,
    /// The last report: the question that it has answered, its outline and its time.
    reported: Option<(Option<Uuid>, Outline, Instant)>,
    /// The reloads and the requests for a checkpoint that it has acted on.
    served: BTreeSet<Uuid>,
    has_tidied: bool,
}

impl Responder {
    fn new(shared: Arc<Shared>) -> Self {
        Self { shared, reported: None, served: BTreeSet::new(), has_tidied: false }
    }

    fn run(mut self, ending: &Stop) {
        let mut pause = TICK;
        while ending.sleep(pause).is_ok() {
            let outcome = if self.shared.has_joined.load(Relaxed) { self.step() } else { Ok(()) };
            pause = outcome.map_or_else(
                |error| {
                    tracing::debug!("cannot answer commands: {}", error.summary());
                    SETTLE
                },
                |()| TICK,
            );
        }
        if self.shared.has_joined.load(Relaxed) {
            drop(self.shared.report(self.shared.monitor.status(), false));
        }
    }

    fn step(&mut self) -> Result<()> {
        let entries = self.shared.update(EntryStore::peek)?;
        let outline = self.shared.monitor.with_status(|status| {
            (status.phase, status.last_error.as_ref().map(|error| error.time), status.config.clone())
        });
        // Once it has started it owns the pipeline, so any other process has ended or is about to.
        if !self.has_tidied && matches!(outline.0, Phase::Snapshot | Phase::Streaming) {
            let mut others = entries.reports().filter(|(id, _)| *id != self.shared.id);
            others.try_for_each(|(id, _)| lock(&self.shared.store).remove(id))?;
            self.has_tidied = true;
        }
        self.report(&entries, outline)?;
        self.served.retain(|id| entries.get(id).is_some());
        entries.by_id().try_for_each(|(id, entry)| self.serve(id, entry))
    }

    fn report(&mut self, entries: &Entries, outline: Outline) -> Result<()> {
        let question = if let Some(Entry::Question(id)) = entries.get(QUESTION) { Some(*id) } else { None };
        let is_shown =
            matches!(entries.get(self.shared.id), Some(Entry::Process(report)) if report.is_present);
        let is_current = |(answered, reported, time): &(_, _, Instant)| {
            *answered == question && *reported == outline && (is_shown || time.elapsed() < SETTLE)
        };
        if !self.reported.as_ref().is_some_and(is_current) {
            self.shared.report(self.shared.monitor.status(), true)?;
            self.reported = Some((question, outline, Instant::now()));
        }
        Ok(())
    }

    fn serve(&mut self, id: Uuid, entry: &Entry) -> Result<()> {
        match entry {
            Entry::Outcome(_) | Entry::Checkpoint(_) if age_of(id) > ANSWER_LIFE => {
                return lock(&self.shared.store).remove(id);
            }
            _ if self.served.contains(&id) => return Ok(()),
            Entry::CheckpointWanted => {
                let Some(checkpoint) = self.shared.monitor.checkpoint() else { return Ok(()) };
                self.shared.set(id, &Entry::Checkpoint(tailrace_state::export(&checkpoint.to_records())?))?;
            }
            Entry::Reload => {
                let shared = self.shared.clone();
                spawn("reload", move || {
                    let refusal = (shared.reload)().err().map(|error| error.report(0).to_string());
                    shared.set(id, &Entry::Outcome(Outcome { id, refusal, ..Outcome::default() }))
                })?;
            }
            _ => return Ok(()),
        }
        self.served.insert(id);
        Ok(())
    }
}

//! A command's side: it stores what it asks, and waits for a running pipeline to acknowledge that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tailrace_core::Request;
use tailrace_core::repair::Outcome;
use tailrace_model::{Code, Error, Result, Stop};
use tailrace_state::Checkpoint;
use uuid::Uuid;

use super::entries::{Entry, EntryStore, PAUSED, QUESTION, Report, new_id};
use super::upgrade;
use crate::monitor::{Phase, Status};
use crate::settings::Settings;
use crate::sled_store::SledStore;

const TICK: Duration = Duration::from_millis(20);
/// A process that leaves a question unanswered for this long has been killed, or is frozen.
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// How often a command that waits asks whether the pipeline is still there.
const ASK_EVERY: Duration = Duration::from_secs(2);
/// How long it waits for a pipeline that is there, and is not at work.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum Reply {
    Acknowledged(Outcome),
    /// It takes effect later.
    Stored(Waiting),
}

/// Why no pipeline has acknowledged something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waiting {
    NotRunning,
    Failed,
    Paused,
    Busy,
}

impl std::fmt::Display for Waiting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::NotRunning => "no pipeline is running, so it takes effect at the next start",
            Self::Failed => "the pipeline has failed, so it takes effect after a reload or a restart",
            Self::Paused => "the pipeline is paused, so it takes effect after `tailrace resume`",
            Self::Busy => {
                "the pipeline has not acknowledged it yet; `tailrace status` shows what it is doing"
            }
        })
    }
}

pub struct Control {
    store: EntryStore,
    stop: Stop,
}

impl Control {
    /// Fails if the sink keeps no control records, and the pipeline's state folder is not on this machine.
    pub fn open(settings: &Settings, stop: &Stop) -> Result<Self> {
        if !settings.is_within_reach() {
            let what =
                format!("the pipeline `{}` has no state in {}", settings.name, settings.folder.display());
            return Err(Error::new(Code::NoCheckpoint, what)
                .cause("a pipeline that does not write to Kafka is reached through its state folder, and none has run there")
                .fix("run this on the pipeline's machine, with its `state_dir`, or use its HTTP API"));
        }
        let mut store = EntryStore::of(settings, stop);
        if !SledStore::is_locked(&settings.folder) {
            upgrade::move_files(&settings.folder, &mut store)?;
        }
        Ok(Self { store, stop: stop.clone() })
    }

    /// The present status of each process that has the pipeline, the one that has got furthest first.
    fn ask(&mut self) -> Result<Vec<Status>> {
        let before = self.store.read()?;
        let mut silent = BTreeMap::from_iter(before.reports().filter(|(_, report)| report.is_present));
        let mut answers = Vec::new();
        if !silent.is_empty() {
            self.store.set(QUESTION, &Entry::Question(new_id()))?;
        }
        let began = Instant::now();
        while !silent.is_empty() && began.elapsed() < ANSWER_TIME {
            self.stop.sleep(TICK)?;
            let now = self.store.peek()?;
            silent.retain(|id, old| match now.get(id) {
                Some(Entry::Process(report)) if report.time == old.time => report.is_present,
                Some(Entry::Process(report)) => {
                    answers.extend(report.is_present.then(|| report.status.clone()));
                    false
                }
                _ => false,
            });
        }
        // The next command need not wait for them. One that is there after all writes its record again.
        for (id, report) in silent {
            self.store.set(id, &Entry::Process(Box::new(Report { is_present: false, ..report.clone() })))?;
        }
        answers.sort_by_key(|status| (status.phase == Phase::Failed, std::cmp::Reverse(status.sequence)));
        Ok(answers)
    }

    /// The status of the process that runs the pipeline, wherever that is.
    pub fn running(&mut self) -> Result<Option<Status>> {
        Ok(self.ask()?.into_iter().find(|status| status.phase != Phase::Failed))
    }

    /// What the last process to have the pipeline has said, and whether a pause is stored.
    pub fn last_report(&mut self) -> Result<(Option<Status>, bool)> {
        let entries = self.store.peek()?;
        let latest = entries.reports().map(|(_, report)| report).max_by_key(|report| report.time);
        Ok((latest.map(|report| report.status.clone()), entries.is_paused()))
    }

    /// Pauses the pipeline, or resumes it. It is acknowledged once all that came before is committed, and nothing follows.
    pub fn pause(&mut self, pauses: bool, patience: Duration) -> Result<Reply> {
        if pauses { self.store.set(PAUSED, &Entry::Paused) } else { self.store.remove(PAUSED) }?;
        let began = Instant::now();
        loop {
            let all = self.ask()?;
            let mut running = all.iter().filter(|status| status.phase != Phase::Failed).peekable();
            if running.peek().is_none() {
                return Ok(Reply::Stored(if all.is_empty() { Waiting::NotRunning } else { Waiting::Failed }));
            } else if running.all(|status| (status.phase == Phase::Paused) == pauses) {
                return Ok(Reply::Acknowledged(Outcome::default()));
            } else if began.elapsed() >= patience {
                return Ok(Reply::Stored(Waiting::Busy));
            }
            self.stop.sleep(10 * TICK)?;
        }
    }

    pub fn submit(&mut self, request: Request) -> Result<Uuid> {
        let id = new_id();
        self.store.set(id, &Entry::Request(request)).map(|()| id)
    }

    /// Waits for `patience` at most, and only while the pipeline is at work.
    pub fn await_outcome(&mut self, id: Uuid, patience: Duration) -> Result<Reply> {
        self.await_answer(id, patience, &[Phase::Paused, Phase::Failed], |entry| match entry {
            Some(Entry::Outcome(outcome)) => Some(outcome.clone()),
            None => Some(Outcome { id, ..Outcome::default() }),
            Some(_) => None,
        })
        .map(|answer| answer.map_or_else(Reply::Stored, Reply::Acknowledged))
    }

    /// Has the process that has the pipeline read its config again. Nothing stays stored if there is none.
    pub fn reload(&mut self, patience: Duration) -> Result<Reply> {
        let id = new_id();
        self.store.set(id, &Entry::Reload)?;
        let answer = self.await_answer(id, patience, &[], |entry| match entry {
            Some(Entry::Outcome(outcome)) => Some(outcome.clone()),
            _ => None,
        })?;
        if answer == Err(Waiting::NotRunning) {
            self.store.remove(id)?;
        }
        Ok(answer.map_or_else(Reply::Stored, Reply::Acknowledged))
    }

    /// A copy of the checkpoint that a running pipeline has. `None` if none answers.
    pub(crate) fn checkpoint(&mut self) -> Result<Option<Checkpoint>> {
        if !self.store.read()?.reports().any(|(_, report)| report.is_present) {
            return Ok(None);
        }
        let id = new_id();
        self.store.set(id, &Entry::CheckpointWanted)?;
        let answer = self.await_answer(id, PATIENCE, &[], |entry| match entry {
            Some(Entry::Checkpoint(text)) => Some(tailrace_state::import(text)),
            _ => None,
        })?;
        match answer {
            Ok(records) => Checkpoint::from_records(&records?),
            Err(_) => self.store.remove(id).map(|()| None),
        }
    }

    /// Waits until `read` finds an answer under the id, and removes that. It gives up on a pipeline in an `idle` phase.
    fn await_answer<T>(
        &mut self,
        id: Uuid,
        patience: Duration,
        idle: &[Phase],
        read: impl Fn(Option<&Entry>) -> Option<T>,
    ) -> Result<Result<T, Waiting>> {
        let began = Instant::now();
        let (mut worked_at, mut asked_at) = (began, None);
        let mut entries = self.store.read()?;
        let mut waiting = None;
        loop {
            if let Some(answer) = read(entries.get(id)) {
                return self.store.remove(id).map(|()| Ok(answer));
            } else if let Some(waiting) = waiting {
                return Ok(Err(waiting));
            }
            if asked_at.is_none_or(|time: Instant| time.elapsed() >= ASK_EVERY) {
                waiting = match self.ask()?.first() {
                    None => Some(Waiting::NotRunning),
                    Some(Status { phase: Phase::Paused, .. }) if idle.contains(&Phase::Paused) => {
                        Some(Waiting::Paused)
                    }
                    Some(Status { phase, .. }) if idle.contains(phase) => Some(Waiting::Failed),
                    Some(
                        Status { phase: Phase::Starting | Phase::Retrying, .. }
                        | Status { stalled: true, .. },
                    ) => None,
                    Some(_) => {
                        worked_at = Instant::now();
                        None
                    }
                };
                asked_at = Some(Instant::now());
            }
            if began.elapsed() >= patience || worked_at.elapsed() >= PATIENCE {
                waiting.get_or_insert(Waiting::Busy);
            }
            self.stop.sleep(TICK)?;
            entries = self.store.peek()?;
        }
    }
}

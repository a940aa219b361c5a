//! A worker that runs whichever pipelines Kafka's group coordinator gives it.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tailrace_model::{Code, Error, Result, Stop};
use tailrace_runtime::{Budget, Output, RunOptions, Settings, worker_dirs};
use tailrace_sink::{Group, Kafka};

use crate::handle::{PipelineHandle, internal};
use crate::logging::Log;

const POLL: Duration = Duration::from_millis(100);
/// By then a worker that was frozen has learnt whether it still has the pipeline.
const AFTER_FENCING: Duration = Duration::from_secs(2);

/// Checks that the pipelines can move between workers, and gives each a folder that is this worker's alone.
pub(crate) fn prepare(all: &mut [Settings]) -> Result<Vec<File>> {
    let brokers = |settings: &Settings| match &settings.output {
        Output::Kafka(options) if settings.output.traits().stores_checkpoint => Some(options.brokers.clone()),
        _ => None,
    };
    if let Some(settings) = all.iter().find(|settings| settings.is_snapshot_only) {
        return Err(Error::new(
            Code::Config,
            format!("the pipeline `{}` cannot be shared by a group", settings.name),
        )
        .cause("with `startup = \"snapshot-only\"` it ends, and a worker would start it again")
        .fix("run it without `--group`"));
    }
    let first = all.first().and_then(brokers);
    if let Some(odd) = all.iter().find(|settings| first.is_none() || brokers(settings) != first) {
        return Err(Error::new(
            Code::Config,
            format!("the pipeline `{}` cannot be shared by a group", odd.name),
        )
        .cause("a worker takes over from the checkpoint in Kafka, and one cluster coordinates the group")
        .fix(
            r#"give every config `sink.kind = "kafka"`, `delivery = "exactly-once"` and the same `brokers`"#,
        ));
    }
    let take = |settings: &mut Settings| {
        let lock;
        (settings.folder, lock) = worker_dirs::take(&settings.folder)?;
        Ok(lock)
    };
    all.iter_mut().map(take).collect()
}

enum Assignment {
    /// It may start at this time, if it is assigned.
    Idle(Instant),
    Running(Stop, JoinHandle<Result<ExitCode>>),
}

pub(crate) struct Worker {
    pub name: String,
    pub pipelines: Arc<[PipelineHandle]>,
    pub budget: Budget,
    pub stop: Stop,
    pub log: Log,
}

impl Worker {
    pub fn run(&self) -> Result<()> {
        let Some(mut group) = self.join()? else { return Ok(()) };
        for handle in self.pipelines.iter() {
            handle.monitor.stand_by(true);
        }
        let mut duties = Vec::from_iter(self.pipelines.iter().map(|_| Assignment::Idle(Instant::now())));
        let mut failure = None;
        let mut is_refused = false;
        let none = BTreeSet::new();
        // The group is left only once every pipeline has committed, so that its successor finds nothing to abort.
        loop {
            let is_leaving = self.stop.is_requested() || failure.is_some();
            if is_leaving && !duties.iter().any(|duty| matches!(duty, Assignment::Running(..))) {
                return failure.map_or(Ok(()), Err);
            }
            // A client that was refused is of no more use, and a new one reads the credentials again.
            if !is_leaving && std::mem::take(&mut is_refused) {
                match Group::join(&self.name, &self.clusters()) {
                    Ok(joined) => {
                        group = joined;
                        let idle = self
                            .pipelines
                            .iter()
                            .zip(&duties)
                            .filter(|(_, duty)| matches!(duty, Assignment::Idle(_)));
                        idle.for_each(|(handle, _)| handle.monitor.stand_by(true));
                    }
                    Err(error) => {
                        self.show(&error);
                        is_refused = true;
                    }
                }
            }
            let owned = match group.poll(POLL) {
                Ok(owned) if !is_leaving => owned,
                Ok(_) => &none,
                Err(error) => {
                    is_refused |= error.is_retryable() && !error.is_passing();
                    if !error.is_retryable() {
                        failure.get_or_insert(error);
                    }
                    std::thread::sleep(POLL);
                    &none
                }
            };
            let next = |(at, duty)| self.follow(&self.pipelines[at], duty, owned.contains(&at));
            duties = duties.into_iter().enumerate().map(next).collect();
        }
    }

    fn clusters(&self) -> Vec<Kafka> {
        let all = self.pipelines.iter().map(|handle| handle.settings.get());
        all.filter_map(|settings| settings.output.kafka(&settings.name, &self.stop)).collect()
    }

    /// Reports why this worker is out of the group, and rests.
    fn show(&self, error: &Error) {
        tracing::warn!(code = error.code().as_str(), "{}; the group is not joined yet", error.summary());
        for handle in self.pipelines.iter() {
            handle.monitor.show(error);
        }
        drop(self.stop.sleep(Duration::from_secs(1)));
    }

    /// `None` if it is stopped first.
    fn join(&self) -> Result<Option<Group>> {
        while !self.stop.is_requested() {
            match Group::join(&self.name, &self.clusters()) {
                Err(error) if error.is_passing() || error.code() == Code::Interrupted => self.show(&error),
                other => {
                    return other.map(Some).inspect(|_| tracing::info!("joining the group {}", self.name));
                }
            }
        }
        Ok(None)
    }

    fn follow(&self, handle: &PipelineHandle, duty: Assignment, is_owned: bool) -> Assignment {
        let name = &handle.name;
        let idle = |pause| {
            handle.monitor.stand_by(true);
            Assignment::Idle(Instant::now() + pause)
        };
        let failed = |error: Error| {
            self.log.report(&error);
            idle(AFTER_FENCING)
        };
        match duty {
            Assignment::Idle(time) if is_owned && time <= Instant::now() => {
                tracing::info!(pipeline = %name, "this worker has the pipeline");
                self.start(handle).unwrap_or_else(failed)
            }
            Assignment::Running(_, thread) if thread.is_finished() => {
                match thread.join().unwrap_or_else(|_| Err(internal("a pipeline's thread has panicked"))) {
                    Ok(_) => idle(Duration::ZERO),
                    Err(error) if matches!(error.code(), Code::Fenced | Code::StateLocked) => {
                        tracing::warn!(pipeline = %name, "{}; the group decides who goes on", error.summary());
                        idle(AFTER_FENCING)
                    }
                    Err(error) => failed(error),
                }
            }
            Assignment::Running(stop, thread) if !is_owned && !stop.is_requested() => {
                tracing::info!(pipeline = %name, "this worker gives the pipeline up");
                stop.request();
                Assignment::Running(stop, thread)
            }
            unchanged => unchanged,
        }
    }

    fn start(&self, handle: &PipelineHandle) -> Result<Assignment> {
        handle.monitor.stand_by(false);
        let options = RunOptions {
            monitor: handle.monitor.clone(),
            budget: self.budget.clone(),
            ..RunOptions::default()
        };
        let stop = options.stop.clone();
        let (handle, log) = (handle.clone(), self.log.clone());
        let thread = std::thread::Builder::new().spawn(move || {
            handle.span().in_scope(|| handle.settings.catch_up());
            handle.run_among_others(&options, &log)
        });
        Ok(Assignment::Running(stop, thread.map_err(internal)?))
    }
}

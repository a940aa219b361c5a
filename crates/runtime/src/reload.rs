//! Replaces the settings of a running pipeline, if its config has none that a start would refuse.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tailrace_core::Observer;
use tailrace_model::{Code, Error, Finding, Result};
use tailrace_sink::Output;

use crate::check::check;
use crate::monitor::{Monitor, Phase};
use crate::settings::Settings;
use crate::worker_dirs::home;

/// How long a reload waits to see the pipeline start with its new settings.
const START_TIME: Duration = Duration::from_secs(60);

/// Reads the pipeline's config again.
type Load = dyn Fn() -> Result<Settings> + Send + Sync;

/// A pipeline's settings, which a reload can replace. Clones share them.
#[derive(Clone)]
pub struct LiveSettings {
    current: Arc<Mutex<Current>>,
    /// One reload at a time holds it.
    load: Option<Arc<Mutex<Box<Load>>>>,
}

struct Current {
    settings: Arc<Settings>,
    /// The pipeline has not taken them yet.
    is_new: bool,
}

impl LiveSettings {
    /// With no `load`, every reload is refused.
    pub fn new(settings: Settings, load: Option<Box<Load>>) -> Self {
        let current = Current { settings: Arc::new(settings), is_new: false };
        Self { current: Arc::new(Mutex::new(current)), load: load.map(|load| Arc::new(Mutex::new(load))) }
    }

    fn lock(&self) -> MutexGuard<'_, Current> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self) -> Arc<Settings> {
        self.lock().settings.clone()
    }

    pub(crate) fn is_new(&self) -> bool {
        self.lock().is_new
    }

    /// The settings for the pipeline to go on with.
    pub(crate) fn take(&self) -> Arc<Settings> {
        let mut current = self.lock();
        current.is_new = false;
        current.settings.clone()
    }

    /// Reads the config again, and returns once the pipeline runs by it. After an error the old one stays in force.
    pub fn reload(&self, monitor: &Monitor) -> Result<()> {
        let phase = || monitor.with_status(|status| status.phase);
        if let Err(error) = self.replace(|_, _| true, phase()) {
            tracing::error!(code = error.code().as_str(), "the config is not reloaded: {}", error.summary());
            if phase() != Phase::Failed {
                monitor.fail(&error);
            }
            return Err(error);
        }
        tracing::info!("reloading the config");
        let began = Instant::now();
        while (self.is_new() || phase() == Phase::Starting)
            && phase() != Phase::Standby
            && began.elapsed() < START_TIME
        {
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// For a worker that does not run the pipeline, and so has not been told of its reloads.
    pub fn catch_up(&self) {
        if self.load.is_some()
            && let Err(error) = self.replace(|old, new| old.digests != new.digests, Phase::Standby)
        {
            tracing::warn!("going on with the config as it was read before: {}", error.summary());
        }
    }

    fn replace(&self, needs_check: fn(&Settings, &Settings) -> bool, phase: Phase) -> Result<()> {
        let load = self.load.as_ref().ok_or_else(|| {
            Error::new(Code::Config, "this pipeline has no config file to read again")
                .fix("restart it with the new settings")
        })?;
        let load = load.lock().unwrap_or_else(PoisonError::into_inner);
        let (old, mut new) = (self.get(), load()?);
        if let Some(key) = fixed_key(&old, &new) {
            return Err(Error::new(Code::Config, format!("`{key}` cannot change while the pipeline runs"))
                .cause("it says where the checkpoint is")
                .fix("undo that edit, or restart the process"));
        }
        new.folder.clone_from(&old.folder);
        if needs_check(&old, &new) {
            check_against(&old, &new, phase)?;
        }
        *self.lock() = Current { settings: Arc::new(new), is_new: true };
        Ok(())
    }
}

fn fixed_key(old: &Settings, new: &Settings) -> Option<&'static str> {
    match (&old.output, &new.output) {
        _ if home(&old.folder) != new.folder => Some("state_dir"),
        (Output::Kafka(old), Output::Kafka(new)) if old.brokers != new.brokers => Some("sink.brokers"),
        (Output::Kafka(old), Output::Kafka(new)) if old.delivery != new.delivery => Some("sink.delivery"),
        (Output::Pulsar(old), Output::Pulsar(new)) if old.delivery != new.delivery => Some("sink.delivery"),
        (old, new) => (std::mem::discriminant(old) != std::mem::discriminant(new)).then_some("sink.kind"),
    }
}

/// Fails with the first problem that `check` finds in the new settings, and not in the old. Those of both, such as a
/// standby host that is down, have not kept the pipeline from running.
fn check_against(old: &Settings, new: &Settings, phase: Phase) -> Result<()> {
    let problems = |settings| Vec::from_iter(check(settings).into_iter().filter_map(Finding::into_problem));
    let mut found = problems(new);
    if !found.is_empty() {
        let known = Vec::from_iter(problems(old).iter().map(|error| error.report(0).what));
        // With its servers away, nothing has been checked.
        let is_outage =
            |error: &Error| error.is_passing() && matches!(phase, Phase::Starting | Phase::Retrying);
        found.retain(|error| is_outage(error) || !known.contains(&error.report(0).what));
    }
    found.into_iter().next().map_or(Ok(()), Err)
}

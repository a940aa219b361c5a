//! `verify.every`: a thread that compares the topics with the tables while the pipeline runs.

use std::time::Duration;

use tailrace_core::Observer;
use tailrace_model::{Code, Result, Stop};

use super::command::{Purpose, compare};
use super::report::TableReport;
use crate::monitor::{Monitor, Phase};
use crate::settings::{Settings, VerifySchedule};
use crate::system::{spawn, unix_seconds};

const TICK: Duration = Duration::from_millis(500);
/// After a failure, it tries again in this time at most.
const RETRY: Duration = Duration::from_secs(300);

/// Dropping it ends the thread.
pub(crate) struct Verifier(Stop);

impl Drop for Verifier {
    fn drop(&mut self) {
        self.0.request();
    }
}

impl Verifier {
    /// `None` if the config has no schedule.
    pub fn start(settings: &Settings, monitor: &Monitor) -> Result<Option<Self>> {
        let Some(schedule) = settings.verify else { return Ok(None) };
        let mut settings = settings.clone();
        let rate = &mut settings.snapshot.rows_per_second;
        *rate = Some(rate.unwrap_or(u64::MAX).min(schedule.rows_per_second));
        let monitor = monitor.clone();
        let verifier = Self(Stop::default());
        let stop = verifier.0.clone();
        spawn("verify", move || run(&settings, schedule, &monitor, &stop))?;
        Ok(Some(verifier))
    }
}

fn run(settings: &Settings, schedule: VerifySchedule, monitor: &Monitor, stop: &Stop) -> Result<()> {
    loop {
        stop.sleep(TICK)?;
        let status = monitor.status();
        // The checkpoint has the time of the last one, so restarts neither hasten the next nor put it off.
        let is_due = status
            .last_verify
            .is_none_or(|last| unix_seconds() - last.time >= schedule.every.as_secs() as i64);
        if !is_due || status.phase != Phase::Streaming || !status.repairing.is_empty() {
            continue;
        }
        let purpose = Purpose { repairs: schedule.repairs, is_scheduled: true };
        match compare(settings, &[], purpose, stop, &mut |_| Ok(())) {
            Ok(found) => {
                let differences: u64 = found.tables.iter().map(TableReport::differences).sum();
                tracing::info!("compared the topics with the tables; rows that differ: {differences}");
                while monitor.status().last_verify == status.last_verify {
                    stop.sleep(TICK)?;
                }
            }
            Err(error) if error.code() == Code::Interrupted => return Err(error),
            Err(error) => {
                tracing::warn!(
                    code = error.code().as_str(),
                    "`verify.every` has failed: {}",
                    error.summary()
                );
                monitor.fail(&error);
                stop.sleep(schedule.every.min(RETRY))?;
            }
        }
    }
}

//! Two threads that keep the status true while the pipeline's own are stuck: one samples those threads, and one
//! asks the server.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use tailrace_core::Clock;
use tailrace_model::{Position, Result, Side, Stop};

use crate::lag_probe::LagProbe;
use crate::monitor::{Backlog, Monitor, Phase, Sample, Status};
use crate::settings::Settings;
use crate::system::{SystemClock, spawn};

const TICK: Duration = Duration::from_millis(250);
/// The bottleneck is where most of this many ticks found the pipeline.
const WINDOW: usize = 16;
const SAMPLE_EVERY: Duration = Duration::from_secs(2);
const SAMPLES: usize = 450;
const MEASURE_EVERY: Duration = Duration::from_secs(2);
/// The warnings of one kind within this time are summed up.
const WARNING_BURST: Duration = Duration::from_secs(5);
/// A pipeline that is no further behind keeps up.
const KEEPING_UP: f64 = 2.0;

/// Dropping it ends the threads.
pub(crate) struct Sampler(Stop);

impl Drop for Sampler {
    fn drop(&mut self) {
        self.0.request();
    }
}

impl Sampler {
    /// Only a process that `has_folder` to itself writes its status there.
    pub fn start(settings: &Settings, monitor: &Monitor, has_folder: bool) -> Result<Self> {
        let sampler = Self(Stop::default());
        let own = || (settings.clone(), monitor.clone(), sampler.0.clone());
        let (settings, monitor, stop) = own();
        spawn("sampler", move || {
            sample(&monitor, has_folder.then_some(&settings.folder), settings.stall_after, &stop)
        })?;
        let (settings, monitor, stop) = own();
        spawn("lag", move || {
            let mut probe = None;
            let mut previous = None;
            while stop.sleep(MEASURE_EVERY).is_ok() {
                if let Err(error) = measure(&settings, &monitor, &stop, &mut probe, &mut previous) {
                    tracing::debug!("cannot measure the backlog: {}", error.summary());
                    probe = None;
                    monitor.update(|status| {
                        status.backlog =
                            Backlog { lag_seconds: status.backlog.lag_seconds, ..Backlog::default() }
                    });
                }
            }
        })?;
        Ok(sampler)
    }
}

fn bottleneck(status: &Status, sides: &VecDeque<Side>) -> Option<Side> {
    let is_behind = status.tables_to_read > 0
        || !status.repairing.is_empty()
        || status.backlog.lag_seconds.is_some_and(|lag| lag > KEEPING_UP);
    match status.phase {
        Phase::Retrying | Phase::Failed => status.bottleneck,
        Phase::Paused | Phase::Standby | Phase::Stopped => None,
        _ if status.stalled || is_behind => {
            Side::ALL.into_iter().max_by_key(|side| sides.iter().filter(|seen| *seen == side).count())
        }
        _ => None,
    }
}

fn sample(monitor: &Monitor, folder: Option<&Path>, patience: Duration, stop: &Stop) {
    let mut sides = VecDeque::new();
    let mut progress = (0, Instant::now());
    let mut counted = (monitor.status().rows, Instant::now());
    while stop.sleep(TICK).is_ok() {
        let (side, steps) = monitor.activity.sample();
        let mut shared = monitor.lock();
        sides.push_front(side);
        sides.truncate(WINDOW);
        let is_working = matches!(shared.status.phase, Phase::Starting | Phase::Snapshot | Phase::Streaming);
        if steps != progress.0 || !is_working {
            progress = (steps, Instant::now());
        }
        let lag = shared.status.backlog.lag_seconds;
        shared.set_lag(lag);
        shared.status.stalled = progress.1.elapsed() >= patience;
        shared.status.bottleneck = bottleneck(&shared.status, &sides);
        if counted.1.elapsed() >= SAMPLE_EVERY {
            let rows = shared.status.rows;
            let lag_seconds = shared.status.backlog.lag_seconds;
            let rows_per_second = ((rows - counted.0) as f64 / counted.1.elapsed().as_secs_f64()).round();
            if shared.samples.len() == SAMPLES {
                shared.samples.pop_front();
            }
            shared.samples.push_back(Sample {
                time: (SystemClock.unix_nanos() / 1_000_000) as f64 / 1000.0,
                rows_per_second,
                lag_seconds,
            });
            counted = (rows, Instant::now());
        }
        drop(shared);
        monitor.log_held_warnings(WARNING_BURST);
        if let Some(folder) = folder {
            monitor.write(folder);
        }
    }
}

/// `previous` is the position of the last call, if that was behind the head.
fn measure(
    settings: &Settings,
    monitor: &Monitor,
    stop: &Stop,
    probe: &mut Option<LagProbe>,
    previous: &mut Option<Position>,
) -> Result<()> {
    let (server, position, is_known) = {
        let shared = monitor.lock();
        let (Some(resume), Some(position)) = (&shared.status.checkpoint, &shared.status.position) else {
            return Ok(());
        };
        (
            resume.server.clone(),
            position.clone(),
            shared.oldest.as_ref().is_some_and(|(at, _)| at == position),
        )
    };
    let kept = probe.take().filter(|probe| probe.is_on(&server));
    let probe = probe.insert(kept.map_or_else(|| LagProbe::connect(settings, &server, stop), Ok)?);
    let backlog = probe.measure(&position)?;
    let head = if backlog.purged { None } else { backlog.head.as_ref().filter(|head| **head > position) };
    let is_stuck = std::mem::replace(previous, head.map(|_| position.clone())).as_ref() == Some(&position);
    let mut is_level = backlog.lag_bytes == Some(0);
    let mut oldest = None;
    if let Some(head) = head
        && is_stuck
        && !is_known
    {
        oldest = probe.oldest(&position, head)?;
        is_level |= oldest.is_none();
    }
    let mut shared = monitor.lock();
    let lag_seconds = if is_level { Some(0.0) } else { shared.status.backlog.lag_seconds };
    shared.status.backlog = Backlog { lag_seconds, ..backlog };
    if let Some(time) = oldest {
        shared.oldest = Some((position, time));
    }
    Ok(())
}

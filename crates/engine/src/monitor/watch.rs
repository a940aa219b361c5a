//! Two threads that keep the status true while the engine's own is stuck: one samples that thread, and one
//! asks the server.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use tailrace_model::{Position, Result, Stop};

use super::backlog::Gauge;
use super::{Backlog, Monitor, Phase, Sample, Side, Status};
use crate::{Settings, requests};

const TICK: Duration = Duration::from_millis(250);
/// The bottleneck is where most of this many ticks found the engine.
const WINDOW: usize = 16;
const SAMPLE_EVERY: Duration = Duration::from_secs(2);
const SAMPLES: usize = 450;
const MEASURE_EVERY: Duration = Duration::from_secs(2);
/// A pipeline that is no further behind keeps up.
const KEEPING_UP: f64 = 2.0;

/// Dropping it ends the threads.
pub(crate) struct Watch(Stop);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.request();
    }
}

impl Watch {
    pub fn start(settings: &Settings, monitor: &Monitor) -> Result<Self> {
        let watch = Self(Stop::default());
        let (folder, patience, own, stop) =
            (settings.folder.clone(), settings.stall_after, monitor.clone(), watch.0.clone());
        crate::spawn("watch", move || sample(&own, &folder, patience, &stop))?;
        let (settings, monitor, stop) = (settings.clone(), monitor.clone(), watch.0.clone());
        crate::spawn("gauge", move || {
            let (mut gauge, mut previous) = (None, None);
            while stop.sleep(MEASURE_EVERY).is_ok() {
                if let Err(error) = measure(&settings, &monitor, &stop, &mut gauge, &mut previous) {
                    tracing::debug!("cannot measure the backlog: {}", error.summary());
                    gauge = None;
                    monitor.update(|status| {
                        status.backlog =
                            Backlog { lag_seconds: status.backlog.lag_seconds, ..Backlog::default() }
                    });
                }
            }
        })?;
        Ok(watch)
    }
}

fn bottleneck(status: &Status, sides: &VecDeque<Side>) -> Option<Side> {
    let is_behind =
        status.tables_to_read > 0 || status.backlog.lag_seconds.is_some_and(|lag| lag > KEEPING_UP);
    match status.phase {
        Phase::Retrying | Phase::Failed => status.bottleneck,
        Phase::Paused | Phase::Standby | Phase::Stopped => None,
        _ if status.stalled || is_behind => {
            Side::ALL.into_iter().max_by_key(|side| sides.iter().filter(|seen| *seen == side).count())
        }
        _ => None,
    }
}

fn sample(monitor: &Monitor, folder: &Path, patience: Duration, stop: &Stop) {
    let (mut sides, mut beat, mut counted) =
        (VecDeque::new(), (0, Instant::now()), (monitor.status().rows, Instant::now()));
    while stop.sleep(TICK).is_ok() {
        let ((side, beats), mut shared) = (monitor.pulse.sample(), monitor.lock());
        sides.push_front(side);
        sides.truncate(WINDOW);
        let is_working = matches!(shared.status.phase, Phase::Starting | Phase::Snapshot | Phase::Streaming);
        if beats != beat.0 || !is_working {
            beat = (beats, Instant::now());
        }
        let lag = shared.status.backlog.lag_seconds;
        shared.set_lag(lag);
        shared.status.stalled = beat.1.elapsed() >= patience;
        shared.status.bottleneck = bottleneck(&shared.status, &sides);
        if counted.1.elapsed() >= SAMPLE_EVERY {
            let (rows, lag_seconds) = (shared.status.rows, shared.status.backlog.lag_seconds);
            let rows_per_second = ((rows - counted.0) as f64 / counted.1.elapsed().as_secs_f64()).round();
            if shared.samples.len() == SAMPLES {
                shared.samples.pop_front();
            }
            shared.samples.push_back(Sample {
                time: (crate::now() / 1_000_000) as f64 / 1000.0,
                rows_per_second,
                lag_seconds,
            });
            counted = (rows, Instant::now());
        }
        drop(shared);
        monitor.write(folder);
        requests::answer_for_checkpoint(folder, || {
            let shared = monitor.lock();
            let mut checkpoint = tailrace_state::Checkpoint::clone(shared.checkpoint.as_ref()?);
            checkpoint.head.resume.clone_from(&shared.status.checkpoint);
            Some(checkpoint)
        });
    }
}

/// `previous` is the position of the last call, if that was behind the head.
fn measure(
    settings: &Settings,
    monitor: &Monitor,
    stop: &Stop,
    gauge: &mut Option<Gauge>,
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
    let kept = gauge.take().filter(|gauge| gauge.is_on(&server));
    let gauge = gauge.insert(kept.map_or_else(|| Gauge::connect(settings, &server, stop), Ok)?);
    let backlog = gauge.measure(&position)?;
    let head = backlog.head.as_ref().filter(|head| !backlog.purged && **head > position);
    let is_stuck = std::mem::replace(previous, head.map(|_| position.clone())).as_ref() == Some(&position);
    let oldest =
        head.filter(|_| is_stuck && !is_known).map(|head| gauge.oldest(&position, head)).transpose()?;
    let mut shared = monitor.lock();
    let is_level = backlog.lag_bytes == Some(0) || oldest == Some(None);
    let lag_seconds = if is_level { Some(0.0) } else { shared.status.backlog.lag_seconds };
    shared.status.backlog = Backlog { lag_seconds, ..backlog };
    if let Some(Some(time)) = oldest {
        shared.oldest = Some((position, time));
    }
    Ok(())
}

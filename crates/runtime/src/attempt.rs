//! The loop of the core's thread, for as long as one set of connections lasts.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select_biased};
use tailrace_core::{Clock, Pipeline, Request};
use tailrace_model::{Result, Side, Stop};
use uuid::Uuid;

use crate::binlog_reader::{BinlogReader, Queued};
use crate::budget::Budget;
use crate::control::Inbox;
use crate::failpoints;
use crate::monitor::Monitor;
use crate::reload::LiveSettings;
use crate::settings::Settings;
use crate::system::{SystemClock, thread_ended};
use crate::writer_thread::writer_ended;

const TICK: Duration = Duration::from_millis(100);
/// How often requests are looked for, and the status is brought up to date.
const LOOK_AROUND: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// End once the snapshot is done and the stream has reached the binlog's end as it stands then.
    pub until_caught_up: bool,
    pub stop: Stop,
    pub monitor: Monitor,
    pub budget: Budget,
}

pub(crate) enum Ended {
    Done,
    /// For a pause, or for new settings.
    Interrupted,
}

pub(crate) struct Attempt<'a> {
    pub settings: &'a Settings,
    pub options: &'a RunOptions,
    pub binlog: BinlogReader,
    /// Has a message after a job's report.
    pub woken: Receiver<()>,
    pub has_writer_ended: &'a dyn Fn() -> bool,
    pub inbox: &'a Inbox,
    pub live: &'a LiveSettings,
    /// The repairs that the pipeline was last given. `None` until the control records have been read in this attempt.
    pub repairs: Option<Vec<Uuid>>,
}

impl Attempt<'_> {
    pub fn run(mut self, pipeline: &mut Pipeline<'_>) -> Result<Ended> {
        let monitor = &self.options.monitor;
        self.take_requests(pipeline)?;
        monitor.note_started();
        monitor.write(&self.settings.folder);
        let mut looked_at = Instant::now();
        let mut ended = Ended::Done;
        while !self.options.stop.is_requested() {
            pipeline.advance(!self.binlog.batches.is_empty())?;
            self.answer_requests(pipeline)?;
            if (self.options.until_caught_up || self.settings.is_snapshot_only) && pipeline.has_caught_up()? {
                self.take_requests(pipeline)?;
                if pipeline.has_caught_up()? {
                    break;
                }
            }
            if looked_at.elapsed() >= LOOK_AROUND {
                if self.inbox.seen().is_paused() || self.live.is_new() {
                    ended = Ended::Interrupted;
                    break;
                }
                self.take_requests(pipeline)?;
                monitor.note_progress_of(pipeline);
                looked_at = Instant::now();
            }
            self.take_input(pipeline)?;
        }
        pipeline.close()?;
        tracing::info!("committed up to {}", pipeline.position());
        Ok(ended)
    }

    /// Waits a tick at most.
    fn take_input(&self, pipeline: &mut Pipeline<'_>) -> Result<()> {
        if (self.has_writer_ended)() {
            return Err(writer_ended());
        }
        let patience =
            pipeline.next_work_at().map_or(TICK, |at| at.saturating_sub(SystemClock.now()).min(TICK));
        let side = if pipeline.is_rate_limited() { Side::Limit } else { Side::Source };
        let batch = self.options.monitor.activity.during(side, || {
            select_biased! {
                recv(self.woken) -> _ => None,
                recv(self.binlog.batches) -> batch => Some(batch.unwrap_or_else(|_| Queued::Read(Err(thread_ended())))),
                default(patience) => None,
            }
        });
        if let Some(batch) = batch {
            self.binlog.give_back(pipeline.take_binlog(batch.wait())?);
        }
        Ok(())
    }

    fn take_requests(&mut self, pipeline: &mut Pipeline<'_>) -> Result<()> {
        let mut entries = self.inbox.seen();
        if self.repairs.is_none() {
            if entries.requests().is_empty() && !pipeline.has_taken_requests() {
                return Ok(());
            }
            // What was seen before this attempt fenced the last one may lack a request that it took, or its outcome.
            entries = self.inbox.read()?;
        }
        let pending = entries.requests();
        let repairs = pending.iter().filter(|(_, request)| matches!(request, Request::Repair { .. }));
        self.repairs = Some(repairs.map(|(id, _)| *id).collect());
        pipeline.take_requests(&pending)?;
        self.answer_requests(pipeline)
    }

    fn answer_requests(&mut self, pipeline: &mut Pipeline<'_>) -> Result<()> {
        let monitor = &self.options.monitor;
        for outcome in pipeline.take_outcomes()? {
            if self.repairs.as_ref().is_some_and(|repairs| repairs.contains(&outcome.id)) {
                monitor.update(|status| status.last_repair = Some(outcome.clone()));
            }
            monitor.write(&self.settings.folder);
            failpoints::point("before-answer");
            self.inbox.answer(outcome)?;
        }
        Ok(())
    }
}

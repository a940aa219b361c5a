//! The loop of the core's thread, for as long as one set of connections lasts.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select_biased};
use tailrace_core::repair::RepairRequest;
use tailrace_core::{Clock, Pipeline};
use tailrace_model::{Result, Side, Stop};
use uuid::Uuid;

use crate::binlog_reader::{BinlogReader, Queued};
use crate::budget::Budget;
use crate::monitor::Monitor;
use crate::requests::{self, REPAIR, SNAPSHOT, VERIFIED, is_paused};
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
    Paused,
}

pub(crate) struct Attempt<'a> {
    pub settings: &'a Settings,
    pub options: &'a RunOptions,
    pub binlog: BinlogReader,
    /// Has a message after a job's report.
    pub woken: Receiver<()>,
    pub has_writer_ended: &'a dyn Fn() -> bool,
    /// The repairs that the pipeline has been given, each with its file.
    pub repairs: HashMap<PathBuf, Uuid>,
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
            self.settle_repairs(pipeline)?;
            if self.options.until_caught_up && pipeline.has_caught_up()? {
                self.take_requests(pipeline)?;
                if pipeline.has_caught_up()? {
                    break;
                }
            }
            if looked_at.elapsed() >= LOOK_AROUND {
                if is_paused(&self.settings.folder) {
                    ended = Ended::Paused;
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
        let batch = self.options.monitor.activity.during(Side::Source, || {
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
        let folder = &self.settings.folder;
        for path in requests::pending(folder, SNAPSHOT) {
            let names: Vec<_> = requests::read(&path)?;
            pipeline.read_again(&names)?;
            self.options.monitor.write(folder);
            requests::remove(&path)?;
        }
        for path in requests::pending(folder, VERIFIED) {
            pipeline.note_verified(&requests::read(&path)?)?;
            requests::remove(&path)?;
        }
        for path in requests::pending(folder, REPAIR) {
            if let Entry::Vacant(entry) = self.repairs.entry(path) {
                let request: RepairRequest = requests::read(entry.key())?;
                entry.insert(request.id);
                pipeline.repair(request);
            }
        }
        Ok(())
    }

    fn settle_repairs(&mut self, pipeline: &mut Pipeline<'_>) -> Result<()> {
        for outcome in pipeline.take_repair_outcomes()? {
            let id = outcome.id;
            self.options.monitor.update(|status| status.last_repair = Some(outcome));
            self.options.monitor.write(&self.settings.folder);
            for (path, _) in self.repairs.extract_if(|_, request| *request == id) {
                requests::remove(&path)?;
            }
        }
        Ok(())
    }
}

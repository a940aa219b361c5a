//! The threads that run the core's jobs. Each has one connection.

use std::time::Duration;

use crossbeam_channel::Sender;
use tailrace_core::{Job, Keeping, Lane, RowStore, Source, Turn, Workers};
use tailrace_model::{Result, Stop};

use crate::budget::{Budget, SnapshotPermit};
use crate::mysql_source::MysqlSource;
use crate::row_store::DiskRows;
use crate::system::{spawn, thread_ended};

/// Threads that take jobs from one queue. Dropping it ends them.
struct Pool {
    jobs: Sender<Job>,
    stop: Stop,
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stop.request();
    }
}

pub(crate) struct Threads {
    /// Each thread's connection is made from this one.
    source: MysqlSource,
    /// Wakes the core's thread after a report.
    wake: Sender<()>,
    budget: Budget,
    permit: Option<SnapshotPermit>,
    chunks: Option<Pool>,
    inspections: Option<Pool>,
}

fn run(job: Job, source: &mut MysqlSource, wake: &Sender<()>) {
    if !job.stop.is_requested() {
        (job.work)(source, &mut |delivery| {
            delivery();
            _ = wake.try_send(());
        });
    }
}

impl Pool {
    fn start(name: &str, count: usize, source: &MysqlSource, wake: &Sender<()>) -> Result<Self> {
        let (jobs, queue) = crossbeam_channel::unbounded();
        let pool = Self { jobs, stop: Stop::default() };
        for _ in 0..count {
            let mut source = source.for_jobs(&pool.stop);
            let queue = queue.clone();
            let wake = wake.clone();
            spawn(name, move || queue.into_iter().for_each(|job| run(job, &mut source, &wake)))?;
        }
        Ok(pool)
    }
}

impl Threads {
    pub fn new(source: &MysqlSource, budget: &Budget, wake: Sender<()>) -> Self {
        let source = source.for_jobs(&Stop::default());
        Self { source, wake, budget: budget.clone(), permit: None, chunks: None, inspections: None }
    }
}

impl Workers for Threads {
    fn start(&mut self, job: Job) -> Result<()> {
        let (pool, name, count) = match job.lane {
            Lane::Chunk => (&mut self.chunks, "snapshot", self.source.context.settings.snapshot.parallelism),
            Lane::Inspection => (&mut self.inspections, "inspection", 1),
            Lane::Own => {
                let mut source = self.source.for_jobs(&job.stop);
                let wake = self.wake.clone();
                return spawn("job", move || run(job, &mut source, &wake)).map(drop);
            }
        };
        let pool = match pool {
            Some(pool) => pool,
            None => pool.insert(Pool::start(name, count, &self.source, &self.wake)?),
        };
        pool.jobs.send(job).map_err(|_| thread_ended())
    }

    fn turn(&mut self) -> Turn {
        let permit = self.permit.get_or_insert_with(|| self.budget.queue_up());
        if permit.is_spent() {
            Turn::Spent
        } else if permit.is_up() {
            Turn::Granted
        } else {
            Turn::Waiting
        }
    }

    fn end_turn(&mut self) {
        self.chunks = None;
        self.permit = None;
    }

    fn wait(&mut self) -> Result<()> {
        self.source.sleep(Duration::from_millis(2))
    }

    fn new_store(&mut self, keeping: Keeping) -> Result<Box<dyn RowStore>> {
        Ok(Box::new(DiskRows::new(&self.source.context.folder, keeping)?))
    }

    fn kept_store(&mut self) -> Result<Option<Box<dyn RowStore>>> {
        Ok(DiskRows::kept(&self.source.context.folder).map(|rows| Box::new(rows) as _))
    }
}

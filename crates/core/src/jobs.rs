//! Work that runs beside the stream. A job reads and reports, and decides nothing.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tailrace_model::{Result, Stop};

use crate::context::lock;
use crate::source::Source;

/// Jobs of one lane wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// As many at once as `snapshot.parallelism` says.
    Chunk,
    /// One at a time.
    Inspection,
    /// It waits for no other.
    Own,
}

/// Puts one of a job's reports where the pipeline finds it. A job's deliveries must be made in their order.
pub type Delivery = Box<dyn FnOnce() + Send>;

type Work = Box<dyn FnOnce(&mut dyn Source, &mut dyn FnMut(Delivery)) + Send>;

pub struct Job {
    pub lane: Lane,
    /// Requested once nobody waits for the job any more.
    pub stop: Stop,
    pub work: Work,
}

/// Whether a pipeline may read tables now. Those of one process take turns, since reading takes memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Waiting,
    Granted,
    /// It has had its time, and another waits.
    Spent,
}

/// A sorted map of bytes that may outgrow memory. It ends with its owner, unless it is kept.
pub trait RowStore: Send {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    fn set(&mut self, key: &[u8], value: &[u8]) -> Result<()>;

    fn remove(&mut self, key: &[u8]) -> Result<()>;

    /// The first key that is greater than `key`.
    fn next_key(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Leaves a store that is [`Keeping::Kept`] for the next start.
    fn keep(self: Box<Self>) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeping {
    /// Nothing of it outlasts the process, so it may have values that rules hide.
    Never,
    /// It takes the place of the last such store.
    Kept,
}

pub trait Workers {
    fn start(&mut self, job: Job) -> Result<()>;

    /// Joins the line of pipelines that have tables to read, or keeps the place in it.
    fn turn(&mut self) -> Turn;

    /// Leaves the line, and the connections for chunks with it.
    fn end_turn(&mut self);

    /// Waits a short while for a report, when the pipeline can do nothing else.
    fn wait(&mut self) -> Result<()>;

    fn new_store(&mut self, keeping: Keeping) -> Result<Box<dyn RowStore>>;

    /// The store that the last attempt has kept, if it has.
    fn kept_store(&mut self) -> Result<Option<Box<dyn RowStore>>>;
}

/// The pipeline's end of a job. Dropping it stops the job.
pub(crate) struct Task<T> {
    reports: Arc<Mutex<VecDeque<Result<T>>>>,
    stop: Stop,
}

impl<T: Send + 'static> Task<T> {
    /// What `work` returns is its last report.
    pub fn start(
        workers: &mut dyn Workers,
        lane: Lane,
        work: impl FnOnce(&mut dyn Source, &mut dyn FnMut(T)) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let task = Self { reports: Arc::default(), stop: Stop::default() };
        let reports = task.reports.clone();
        let work: Work = Box::new(move |source, deliver| {
            let mut report = |report: Result<T>| {
                let reports = reports.clone();
                deliver(Box::new(move || lock(&reports).push_back(report)));
            };
            let last = work(source, &mut |news| report(Ok(news)));
            report(last);
        });
        workers.start(Job { lane, stop: task.stop.clone(), work })?;
        Ok(task)
    }

    pub fn next_report(&self) -> Option<Result<T>> {
        lock(&self.reports).pop_front()
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.stop.request();
    }
}

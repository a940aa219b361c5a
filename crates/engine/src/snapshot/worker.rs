//! The threads that read tables. Each has one connection, and decides nothing.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use tailrace_model::{Code, Error, Key, Position, Result, RowBuf, Stop};
use tailrace_mysql::{Connection, Server, TableReader, Visibility};

use crate::faults;

const PAGE_BYTES: usize = 1 << 20;

pub(super) enum Task {
    /// At most `rows` rows after `lower`. `upper` is `None` if the worker is to choose it.
    Range { lower: Option<Key>, upper: Option<Option<Key>>, rows: u64, bytes: usize },
    /// A table with no key, in one statement, handed over `rows` at a time.
    Whole { lock: bool, rows: u64 },
}

pub(super) struct Job {
    pub id: u64,
    pub reader: Arc<TableReader>,
    pub task: Task,
    /// It is the first job for its table.
    pub is_first: bool,
    /// Where the stream stood when it began to collect changes for this job.
    pub since: Visibility,
    /// How many transactions the stream had passed by then.
    pub passed: u64,
    /// The memory of an earlier chunk, which spares the system from clearing new pages.
    pub spare: Cell<RowBuf>,
}

#[derive(Default)]
pub(crate) struct Page {
    pub rows: RowBuf,
    /// The column of each value that had a character with no Unicode form.
    pub lossy: Vec<usize>,
    /// More rows follow.
    pub is_cut: bool,
}

pub(crate) enum Outcome {
    Read(Page),
    /// A whole table's read has begun. If `exact`, it shows the table just as it was at the head.
    Opened {
        pages: Receiver<Result<Page>>,
        exact: bool,
    },
    Failed(Error),
}

pub(crate) enum Report {
    Bounded {
        id: u64,
        upper: Option<Key>,
        estimate: Option<u64>,
    },
    /// The read saw nothing that is logged after `head`.
    Done {
        id: u64,
        head: Position,
        outcome: Outcome,
    },
    Lost(Error),
}

/// Dropping it ends the threads.
pub(super) struct Workers {
    pub jobs: Sender<Job>,
    stop: Stop,
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop.request();
    }
}

impl Workers {
    pub fn start(
        count: usize,
        server: &Arc<Server>,
        passed: &Arc<AtomicU64>,
        reports: &Sender<Report>,
    ) -> Result<Self> {
        let (jobs, queue) = crossbeam_channel::unbounded::<Job>();
        let stop = Stop::default();
        for _ in 0..count {
            let (server, passed, reports, queue) =
                (server.clone(), passed.clone(), reports.clone(), queue.clone());
            let worker = Worker { server, passed, reports, stop: stop.clone() };
            crate::spawn("snapshot", move || {
                let mut connection = None;
                for job in queue {
                    if let Err(error) = worker.work(&job, &mut connection)
                        && !worker.stop.is_requested()
                    {
                        worker.report(Report::Lost(error));
                    }
                }
            })?;
        }
        Ok(Self { jobs, stop })
    }
}

struct Worker {
    server: Arc<Server>,
    passed: Arc<AtomicU64>,
    reports: Sender<Report>,
    stop: Stop,
}

impl Worker {
    /// Nobody listens once the stream has ended.
    fn report(&self, report: Report) {
        drop(self.reports.send(report));
    }

    fn connected<'a>(&self, slot: &'a mut Option<Connection>) -> Result<&'a mut Connection> {
        let kept = slot.take().filter(Connection::is_usable);
        Ok(slot.insert(kept.map_or_else(|| self.server.another_connection(&self.stop), Ok)?))
    }

    fn work(&self, job: &Job, slot: &mut Option<Connection>) -> Result<()> {
        let connection = self.connected(slot)?;
        let outcome = match self.read(job, connection) {
            Ok(None) => return Ok(()),
            Ok(Some(page)) => Outcome::Read(page),
            Err(error) if error.is_retryable() || error.code() == Code::Interrupted => return Err(error),
            // DDL that the stream has yet to see may explain it.
            Err(error) => {
                connection.abandon();
                Outcome::Failed(error)
            }
        };
        let head = self.server.head(self.connected(slot)?)?;
        self.report(Report::Done { id: job.id, head, outcome });
        Ok(())
    }

    /// Waits until reads see all that the stream had passed. Those changes are not collected.
    fn await_visibility(&self, job: &Job, connection: &mut Connection) -> Result<()> {
        let mut pause = Duration::from_millis(1);
        while !faults::broken("skip-visibility")
            && !self.server.shows(connection, &job.since, self.passed.load(Relaxed) - job.passed)?
        {
            self.stop.sleep(pause)?;
            pause = (2 * pause).min(Duration::from_millis(50));
        }
        Ok(())
    }

    fn read(&self, job: &Job, connection: &mut Connection) -> Result<Option<Page>> {
        let reader = &job.reader;
        if job.is_first {
            reader.check_access(connection)?;
        }
        let (lower, upper, rows, bytes) = match &job.task {
            Task::Whole { lock, rows } => {
                return self.read_whole(job, connection, *lock, *rows).map(|()| None);
            }
            Task::Range { lower, upper, rows, bytes } => (lower.as_ref(), upper.clone(), *rows, *bytes),
        };
        let upper = if let Some(upper) = upper {
            upper
        } else {
            let upper = reader.boundary(connection, lower, rows)?;
            let estimate =
                (job.is_first && upper.is_some()).then(|| reader.estimate(connection)).transpose()?;
            self.report(Report::Bounded { id: job.id, upper: upper.clone(), estimate });
            upper
        };
        self.await_visibility(job, connection)?;
        let mut page = Page { rows: job.spare.take(), ..Page::default() };
        page.rows.clear();
        // One row more shows whether the range has grown since it was measured.
        let mut cursor = reader.select_range(connection, lower, upper.as_ref(), rows.saturating_add(1))?;
        if !reader.fill(&mut cursor, &mut page.rows, &mut page.lossy, (rows, bytes))? {
            page.is_cut =
                !reader.fill(&mut cursor, &mut RowBuf::default(), &mut Vec::new(), (1, usize::MAX))?;
        }
        if page.is_cut
            && (page.rows.size() >= bytes
                || !reader.fill(&mut cursor, &mut RowBuf::default(), &mut Vec::new(), (1, 0))?)
        {
            connection.abandon();
        }
        Ok(Some(page))
    }

    fn read_whole(&self, job: &Job, connection: &mut Connection, lock: bool, rows: u64) -> Result<()> {
        let reader = &job.reader;
        let mut holder = self.server.another_connection(&self.stop)?;
        let estimate = Some(reader.estimate(&mut holder)?);
        self.report(Report::Bounded { id: job.id, upper: None, estimate });
        let exact = lock && reader.hold(&mut holder)?;
        // The lock has waited for the table's own commits already.
        if !exact {
            self.await_visibility(job, connection)?;
        }
        let mut cursor = reader.select_all(connection)?;
        // The read view exists once a row has come.
        let mut page = Page::default();
        page.is_cut = !reader.fill(&mut cursor, &mut page.rows, &mut page.lossy, (1, PAGE_BYTES))?;
        let head = self.server.head(&mut holder)?;
        reader.release(&mut holder)?;
        drop(holder);
        let (sender, pages) = crossbeam_channel::bounded(1);
        self.report(Report::Done { id: job.id, head, outcome: Outcome::Opened { pages, exact } });
        // Each page is sent once the next is read, so that only an empty table ends in an empty page.
        loop {
            let mut next = Page::default();
            if page.is_cut {
                match reader.fill(&mut cursor, &mut next.rows, &mut next.lossy, (rows, PAGE_BYTES)) {
                    Ok(ended) => (page.is_cut, next.is_cut) = (next.rows.size() > 0, !ended),
                    Err(error) => break drop(sender.send(Err(error))),
                }
            }
            let is_last = !page.is_cut;
            if sender.send(Ok(std::mem::replace(&mut page, next))).is_err() {
                break;
            }
            if is_last {
                return Ok(());
            }
        }
        connection.abandon();
        Ok(())
    }
}

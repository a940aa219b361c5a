//! The threads that read tables. Each has one connection, and decides nothing.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::Sender;
use tailrace_model::{Code, Error, Key, Position, Result, RowBuf, Stop};
use tailrace_mysql::{Connection, Server, TableReader, Visibility};

use super::keyless::News;
use crate::faults;

const LOCK_WAIT: Duration = Duration::from_secs(5);

/// At most `rows` rows after `lower`. `upper` is `None` if the worker is to choose it.
pub(super) struct Range {
    pub lower: Option<Key>,
    pub upper: Option<Option<Key>>,
    pub rows: u64,
    pub bytes: usize,
}

pub(super) struct Job {
    pub id: u64,
    pub reader: Arc<TableReader>,
    pub range: Range,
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
        outcome: Result<Page>,
    },
    Keyless {
        id: u64,
        news: News,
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

/// A connection that soon gives up on a locked table, so that others can be read meanwhile.
pub(super) fn connect(server: &Server, stop: &Stop) -> Result<Connection> {
    let mut connection = server.another_connection(stop)?;
    connection.limit_lock_wait(LOCK_WAIT).map(|()| connection)
}

/// False for a failure that concerns one table: a lock on it, or something that DDL may yet explain.
pub(super) fn is_outage(error: &Error) -> bool {
    error.is_retryable() && error.code() != Code::MysqlLock || error.code() == Code::Interrupted
}

/// Waits until reads see all that the stream had passed at `since`. Those changes are not collected. `passed` gives the
/// number of transactions that it has passed since.
pub(super) fn await_visibility(
    server: &Server,
    connection: &mut Connection,
    since: &Visibility,
    passed: impl Fn() -> u64,
    stop: &Stop,
) -> Result<()> {
    let mut pause = Duration::from_millis(1);
    while !faults::broken("skip-visibility") && !server.shows(connection, since, passed())? {
        stop.sleep(pause)?;
        pause = (2 * pause).min(Duration::from_millis(50));
    }
    Ok(())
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
        Ok(slot.insert(kept.map_or_else(|| connect(&self.server, &self.stop), Ok)?))
    }

    fn work(&self, job: &Job, slot: &mut Option<Connection>) -> Result<()> {
        let connection = self.connected(slot)?;
        let outcome = self.read(job, connection);
        match outcome {
            Err(error) if is_outage(&error) => return Err(error),
            Err(_) => connection.abandon(),
            Ok(_) => {}
        }
        let head = self.server.head(self.connected(slot)?)?;
        self.report(Report::Done { id: job.id, head, outcome });
        Ok(())
    }

    fn read(&self, job: &Job, connection: &mut Connection) -> Result<Page> {
        let reader = &job.reader;
        if job.is_first {
            reader.check_access(connection)?;
        }
        let Range { rows, bytes, .. } = job.range;
        let (lower, upper) = (job.range.lower.as_ref(), job.range.upper.clone());
        let upper = if let Some(upper) = upper {
            upper
        } else {
            let upper = reader.boundary(connection, lower, rows)?;
            let estimate =
                (job.is_first && upper.is_some()).then(|| reader.estimate(connection)).transpose()?;
            self.report(Report::Bounded { id: job.id, upper: upper.clone(), estimate });
            upper
        };
        await_visibility(
            &self.server,
            connection,
            &job.since,
            || self.passed.load(Relaxed) - job.passed,
            &self.stop,
        )?;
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
        Ok(page)
    }
}

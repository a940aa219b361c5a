//! Reads a table with no key. Nothing can be laid over its rows, so they must all stand at one point in the stream.
//!
//! One statement reads them into a file at full speed, and the table's changes wait in another until the rows are out.
//! The point is known if the table did not change while the statement began. If it does that twice, its writers are
//! kept out for that moment.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tailrace_model::{Change, Error, Origin, Position, Result, RowBuf, Table, TableLock};
use tailrace_state::Resume;

use super::downstream::Downstream;
use super::select::{Locking, Passed, WholeRows, await_visibility, is_outage, select_whole};
use crate::change_queue::ChangeQueue;
use crate::context::Context;
use crate::jobs::{Lane, Task, Workers};
use crate::source::TableRead;
use crate::tables::Tables;

const SLICE_BYTES: usize = 1 << 20;

enum Report {
    /// The read sees all changes before `from`, and none from `head` on.
    Opened {
        from: Position,
        head: Position,
        estimated_rows: u64,
    },
    /// With the columns in which a character had no Unicode form.
    Read(Box<ChangeQueue>, BTreeSet<usize>),
    NotLocked(TableLock),
}

/// How a read stands.
pub(super) enum Standing {
    Waiting,
    /// Its rows can leave.
    Ready,
    /// The table changed while the read began, or its writers could not be kept out. With the grant for that, if it is
    /// lacking.
    Missed(Option<String>),
    Failed(Error),
}

pub(super) struct WholeRead {
    pub table: Arc<Table>,
    pub began: Duration,
    pub estimated_rows: Option<u64>,
    task: Task<Report>,
    /// The bounds of the point at which the rows stand, until the stream has reached them.
    window: Option<(Position, Position)>,
    rows: Option<Box<ChangeQueue>>,
    has_sent_rows: bool,
    waiting: ChangeQueue,
    /// Where the changes that wait begin.
    waiting_since: Resume,
}

impl WholeRead {
    pub fn start(
        read: TableRead,
        locking: Locking,
        passed: Passed,
        resume: &Resume,
        context: &Context,
        workers: &mut dyn Workers,
    ) -> Result<Self> {
        let table = read.table.clone();
        let since = resume.visibility();
        let task = Task::start(workers, Lane::Own, move |source, report| {
            source.check_access(&read.table.name)?;
            let estimated_rows = source.estimate_rows(&read.table.name)?;
            await_visibility(source, &since, &passed)?;
            let mut rows = ChangeQueue::new(&source.context().folder);
            let mut lossy = BTreeSet::new();
            let refusal = select_whole(source, &read, locking, &mut |news| match news {
                WholeRows::Opened { locked_at, head } => {
                    report(Report::Opened {
                        from: locked_at.unwrap_or(since.position.clone()),
                        head,
                        estimated_rows,
                    });
                    Ok(())
                }
                WholeRows::Page(page) => {
                    lossy.extend(&page.lossy);
                    let mut page = page.rows.rows(read.table.columns.len());
                    page.try_for_each(|row| rows.push(0, Change::Insert(row), &Origin::default()))
                }
            })?;
            Ok(refusal.map_or(Report::Read(Box::new(rows), lossy), Report::NotLocked))
        })?;
        Ok(Self {
            table,
            began: context.now(),
            estimated_rows: None,
            task,
            window: None,
            rows: None,
            has_sent_rows: false,
            waiting: ChangeQueue::new(&context.folder),
            waiting_since: resume.clone(),
        })
    }

    pub fn is_ready(&self) -> bool {
        self.rows.is_some()
    }

    /// The bytes of its rows and of the changes behind them.
    pub fn bytes(&self) -> u64 {
        self.rows.as_ref().map_or(0, |rows| rows.bytes) + self.waiting.bytes
    }

    pub fn defer(&mut self, change: Change<'_>, origin: &Origin<'_>, tables: &mut Tables) -> Result<()> {
        self.waiting.push(0, change, origin)?;
        // A restart must know which changes consumers lack.
        let name = &self.table.name;
        if tables.read(name).is_some_and(|read| read.waiting_since.is_none())
            && let Some(read) = tables.read_mut(name)
        {
            read.waiting_since = Some(self.waiting_since.clone());
        }
        Ok(())
    }

    /// Takes what the job has reported. After anything but `Waiting` and `Ready`, the read must be given up.
    pub fn poll(&mut self, to: &mut Downstream<'_>) -> Result<Standing> {
        while !self.is_ready() {
            if let Some((from, head)) = self.window.clone() {
                if head > to.resume.position {
                    return Ok(Standing::Waiting);
                }
                self.window = None;
                self.release_waiting(Some(&from), to)?;
                if self.waiting.next_start()?.is_some_and(|start| start < head) {
                    return Ok(Standing::Missed(None));
                }
            }
            match self.task.next_report() {
                None => return Ok(Standing::Waiting),
                Some(Ok(Report::Opened { from, head, estimated_rows })) => {
                    self.window = Some((from, head));
                    self.estimated_rows = Some(estimated_rows);
                }
                Some(Ok(Report::Read(rows, lossy))) => {
                    for column in lossy {
                        to.source.context().warn_of_lossy_text(&self.table, column);
                    }
                    self.rows = Some(rows);
                }
                Some(Ok(Report::NotLocked(TableLock::Denied(grant)))) => {
                    return Ok(Standing::Missed(Some(grant)));
                }
                Some(Ok(Report::NotLocked(_))) => return Ok(Standing::Missed(None)),
                Some(Err(error)) if is_outage(&error) => return Err(error),
                Some(Err(error)) => return Ok(Standing::Failed(error)),
            }
        }
        Ok(Standing::Ready)
    }

    /// Lets go of the changes before `until`, or of all: no row of this read will come before them.
    pub fn release_waiting(&mut self, until: Option<&Position>, to: &mut Downstream<'_>) -> Result<()> {
        let name = &self.table.name;

        while self.waiting.next_start()?.is_some_and(|start| until.is_none_or(|until| start < *until)) {
            if let Some((_, change, origin)) = self.waiting.pop()? {
                to.late_change(&self.table, change, &origin, false)?;
            }
        }
        if self.waiting.length == 0
            && let Some(read) = to.tables.read_mut(name)
        {
            read.waiting_since = None;
            read.waiting_sent = 0;
            self.waiting_since = to.resume.clone();
        }
        Ok(())
    }

    /// Hands over at most `count` rows or, after the last row, some changes. Returns the number of rows, or `None` once
    /// the read has ended.
    pub fn send_slice(&mut self, count: u64, to: &mut Downstream<'_>) -> Result<Option<u64>> {
        if let Some(rows) = &mut self.rows
            && !self.has_sent_rows
        {
            let mut slice = Vec::new();
            let mut bytes = 0;
            while (slice.len() as u64) < count
                && bytes < SLICE_BYTES
                && let Some((_, Change::Insert(row), _)) = rows.pop()?
            {
                let row = row.to_buf();
                bytes += row.size();
                slice.push(row);
            }
            self.has_sent_rows = rows.length == 0;
            to.rows(&self.table, &Vec::from_iter(slice.iter().map(RowBuf::row)), self.has_sent_rows)?;

            return Ok(Some(slice.len() as u64));
        }
        // More than a batch of the binlog can bring, so that it ends.
        for _ in 0..20 * to.source.context().limits.slice_rows {
            let Some((_, change, origin)) = self.waiting.pop()? else {
                to.end_read(&self.table.name);
                return Ok(None);
            };
            to.late_change(&self.table, change, &origin, true)?;
        }
        Ok(Some(0))
    }
}

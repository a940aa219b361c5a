//! Reads a table with no key. Nothing can be laid over its rows, so they must all stand at one point in the stream.
//!
//! One statement reads them into a file at full speed, and the table's changes wait in another until the rows are out.
//! The point is known if the table did not change while the statement began. If it does that twice, its writers are
//! kept out for that moment.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tailrace_format::Place;
use tailrace_model::{
    Change, Error, Origin, Position, Result, RowBuf, Stop, TableName, Warning, WarningKind,
};
use tailrace_mysql::{Hold, Server, TableReader, Visibility};
use tailrace_state::Resume;

use super::Report;
use super::worker::{await_visibility, connect, is_outage};
use crate::change_queue::ChangeQueue;
use crate::faults;
use crate::stream::{Stream, WHOLE_BYTES};

const UNLOCKED_ATTEMPTS: u32 = 2;
const PAGE_BYTES: usize = 1 << 20;
/// A large table's rows and changes are published this many at a time, between the other tables' changes.
const SLICE: u64 = 2000;
/// Later tables wait this long for it, so that small ones are published in order.
const HEAD_START: Duration = Duration::from_millis(500);

pub(crate) enum News {
    /// The read sees all changes before `from`, and none from `head` on.
    Opened {
        from: Position,
        head: Position,
        estimate: u64,
    },
    /// With the columns in which a character had no Unicode form.
    Read(Box<ChangeQueue>, Vec<usize>),
    /// Writers could not be kept out. With the grant for that, if it is lacking.
    NotHeld(Option<String>),
    Failed(Error),
}

/// Dropping it ends its thread.
pub(super) struct KeylessRead {
    pub id: u64,
    reader: Arc<TableReader>,
    began: Instant,
    since: Resume,
    news: Vec<News>,
    /// The point at which the rows stand is known, and all that waits comes after it.
    is_placed: bool,
    rows: Option<Box<ChangeQueue>>,
    has_sent_rows: bool,
    waiting: ChangeQueue,
    stop: Stop,
}

impl Drop for KeylessRead {
    fn drop(&mut self) {
        self.stop.request();
    }
}

impl KeylessRead {
    pub fn name(&self) -> &TableName {
        &self.reader.table().name
    }

    pub fn take(&mut self, news: News) {
        self.news.push(news);
    }

    pub fn is_young(&self) -> bool {
        self.began.elapsed() < HEAD_START
    }

    pub fn is_ready(&self) -> bool {
        self.is_placed && self.rows.is_some()
    }
}

struct Job {
    server: Arc<Server>,
    reader: Arc<TableReader>,
    folder: Arc<Path>,
    since: Visibility,
    locks: bool,
    stop: Stop,
}

impl Job {
    /// `passed` gives the number of transactions that the stream has passed since the job began.
    fn read(&self, passed: impl Fn() -> u64, report: impl Fn(News)) -> Result<News> {
        let (server, reader) = (&self.server, &self.reader);
        let (mut connection, mut holder) = (connect(server, &self.stop)?, connect(server, &self.stop)?);
        reader.check_access(&mut connection)?;
        let estimate = reader.estimate(&mut holder)?;
        await_visibility(server, &mut connection, &self.since, passed, &self.stop)?;
        let from = match self.locks.then(|| reader.hold(&mut holder)).transpose()? {
            None => self.since.position.clone(),
            Some(Hold::Held) => server.head(&mut holder)?,
            Some(Hold::Busy) => return Ok(News::NotHeld(None)),
            Some(Hold::Denied) => return Ok(News::NotHeld(Some(reader.lock_grant(&mut holder)?))),
        };
        let (mut rows, mut page, mut lossy) = (ChangeQueue::new(&self.folder), RowBuf::default(), Vec::new());
        let mut cursor = reader.select_all(&mut connection)?;
        // The read view exists once a row has come.
        let mut has_ended = reader.fill(&mut cursor, &mut page, &mut lossy, (1, PAGE_BYTES))?;
        // The server closes a connection that has held its lock for too long.
        let head =
            server.head(&mut holder).or_else(|_| server.head(&mut server.another_connection(&self.stop)?))?;
        drop(holder);
        report(News::Opened { from, head, estimate });
        loop {
            for row in page.rows(reader.table().columns.len()) {
                rows.push(0, Change::Insert(row), &Origin::default())?;
            }
            lossy.sort_unstable();
            lossy.dedup();
            if has_ended {
                return Ok(News::Read(Box::new(rows), lossy));
            }
            self.stop.check(Duration::ZERO)?;
            page.clear();
            has_ended = reader.fill(&mut cursor, &mut page, &mut lossy, (u64::MAX, PAGE_BYTES))?;
        }
    }
}

impl Stream<'_> {
    pub(super) fn start_keyless(&mut self, reader: Arc<TableReader>) -> Result<()> {
        let (since, state, stop) = (self.visibility(), &mut self.snapshots, Stop::default());
        let locks =
            state.paces.get(&reader.table().name).is_some_and(|pace| pace.setbacks >= UNLOCKED_ATTEMPTS);
        let (server, folder) = (self.source.server.clone(), self.source.folder.clone());
        let job = Job { server, reader: reader.clone(), folder, since, locks, stop: stop.clone() };
        state.next_id += 1;
        let (id, sender, passed) = (state.next_id, state.sender.clone(), state.passed.clone());
        let passed_then = passed.load(Relaxed);
        crate::spawn("keyless", move || {
            let report = |news| drop(sender.send(Report::Keyless { id, news }));
            report(job.read(|| passed.load(Relaxed) - passed_then, report).unwrap_or_else(News::Failed));
        })?;
        state.keyless = Some(KeylessRead {
            id,
            reader,
            began: Instant::now(),
            since: self.resume.clone(),
            news: Vec::new(),
            is_placed: false,
            rows: None,
            has_sent_rows: false,
            waiting: ChangeQueue::new(&self.source.folder),
            stop,
        });
        Ok(())
    }

    /// Takes a change to the table that is being read.
    pub(crate) fn defer(&mut self, change: Change<'_>, origin: &Origin<'_>) -> Result<()> {
        let Some(mut read) = self.snapshots.keyless.take() else { return Ok(()) };
        read.waiting.push(0, change, origin)?;
        self.note_waiting(&read);
        self.snapshots.keyless = Some(read);
        Ok(())
    }

    /// Tells a restart which changes consumers lack, if they have any of the table's rows.
    fn note_waiting(&mut self, read: &KeylessRead) {
        if let Some(snapshot) = self.checkpoint.snapshots.get_mut(read.name())
            && snapshot.waiting_since.is_none()
            && (snapshot.repeat || snapshot.rows > 0)
        {
            snapshot.waiting_since = Some(read.since.clone());
            self.checkpoint.touch_snapshot(read.name());
        }
    }

    /// The stream must be between two transactions.
    pub(crate) fn serve_keyless(&mut self) -> Result<()> {
        let Some(mut read) = self.snapshots.keyless.take() else { return Ok(()) };
        let goes_on = self.advance(&mut read).map_err(|error| error.of_table(read.name()))?;
        self.snapshots.keyless = goes_on.then_some(read);
        Ok(())
    }

    /// Returns false once the read is over, or given up.
    fn advance(&mut self, read: &mut KeylessRead) -> Result<bool> {
        let table = read.reader.table().clone();
        while let Some(next) = read.news.first() {
            if matches!(next, News::Opened { head, .. } if *head > self.resume.position) {
                return Ok(true);
            }
            match read.news.remove(0) {
                News::Opened { from, head, estimate } => {
                    self.snapshots
                        .paces
                        .entry(table.name.clone())
                        .and_modify(|pace| pace.estimate = Some(estimate));
                    self.pass_waiting(read, Some(&from))?;
                    if read.waiting.next_start()?.is_some_and(|start| start < head) {
                        return self.try_later(read, None).map(|()| false);
                    }
                    read.is_placed = true;
                }
                News::Read(rows, lossy) => {
                    lossy.into_iter().for_each(|column| self.warn_of_lossy_text(&table, column));
                    read.rows = Some(rows);
                }
                News::NotHeld(grant) => return self.try_later(read, grant).map(|()| false),
                News::Failed(error) if is_outage(&error) => return Err(error),
                News::Failed(error) => {
                    self.pass_waiting(read, None)?;
                    return self.explain(&table, error).map(|()| false);
                }
            }
        }
        let Some(rows) = read.rows.as_ref().filter(|_| read.is_placed) else { return Ok(true) };
        // What fits in one commit goes out in one, so that no crash repeats any of it.
        let is_small = rows.bytes + read.waiting.bytes <= faults::whole_bytes(WHOLE_BYTES) / 4;
        if is_small {
            self.commit_if_due()?;
            while self.publish_slice(read, SLICE)? {}
            faults::point("after-chunk");
            return Ok(false);
        }
        let limits = &self.settings.snapshot;
        if self.snapshots.next_start > Instant::now() {
            return Ok(true);
        }
        self.publish_slice(read, limits.rows_per_second.map_or(SLICE, |rate| (rate / 4).clamp(1, SLICE)))
    }

    fn try_later(&mut self, read: &mut KeylessRead, grant: Option<String>) -> Result<()> {
        self.pass_waiting(read, None)?;
        let Some(pace) = self.snapshots.paces.get_mut(read.name()) else { return Ok(()) };
        pace.setbacks += 1;
        let text = match grant {
            Some(grant) => {
                // It may yet be quiet for a moment.
                pace.rest();
                pace.setbacks = UNLOCKED_ATTEMPTS - 1;
                format!("it has no key and is busy, so it waits to be read; add a primary key, or run: {grant}")
            }
            None if pace.setbacks == UNLOCKED_ATTEMPTS => {
                "it has no key and is busy, so its writers wait while a read view is opened; add a primary key".to_owned()
            }
            None => {
                if pace.setbacks > UNLOCKED_ATTEMPTS {
                    pace.rest();
                }
                return Ok(());
            }
        };
        self.options.monitor.warn(Warning::table(WarningKind::TableLock, read.name(), text));
        Ok(())
    }

    /// Lets go of the changes before `until`, or of all: no row of this read will come before them. Only consumers that
    /// have the table already get them.
    fn pass_waiting(&mut self, read: &mut KeylessRead, until: Option<&Position>) -> Result<()> {
        let is_repeat = self.checkpoint.snapshots.get(read.name()).is_some_and(|snapshot| snapshot.repeat);
        while read.waiting.next_start()?.is_some_and(|start| until.is_none_or(|until| start < *until)) {
            if is_repeat { self.publish_waiting(read)? } else { _ = read.waiting.pop()? }
        }
        if let Some(snapshot) =
            self.checkpoint.snapshots.get_mut(read.name()).filter(|_| read.waiting.length == 0)
            && snapshot.waiting_since.take().is_some()
        {
            read.since = self.resume.clone();
            self.checkpoint.touch_snapshot(read.name());
        }
        Ok(())
    }

    fn publish_waiting(&mut self, read: &mut KeylessRead) -> Result<()> {
        let outlet = self.outlet(read.reader.table())?;
        if let Some((_, change, origin)) =
            read.waiting.pop()?.filter(|(_, change, _)| !outlet.plan.skips(change))
        {
            self.publisher.begin(&outlet, &origin);
            self.publisher.change(&outlet, change, Place::default())?;
        }
        Ok(())
    }

    /// Publishes some rows or, after the last row, some changes. Returns false once the snapshot is over.
    fn publish_slice(&mut self, read: &mut KeylessRead, count: u64) -> Result<bool> {
        if let Some(rows) = read.rows.as_mut().filter(|_| !read.has_sent_rows) {
            let (mut slice, mut bytes) = (Vec::new(), 0);
            while (slice.len() as u64) < count
                && bytes < PAGE_BYTES
                && let Some((_, Change::Insert(row), _)) = rows.pop()?
            {
                slice.push(row.to_buf());
                bytes += slice.last().map_or(0, RowBuf::size);
            }
            read.has_sent_rows = rows.length == 0;
            self.publish_rows(
                read.reader.table(),
                &Vec::from_iter(slice.iter().map(RowBuf::row)),
                read.has_sent_rows,
            )?;
            self.note_waiting(read);
            let pause = self.settings.snapshot.time_for(slice.len() as u64);
            self.snapshots.next_start = self.snapshots.next_start.max(Instant::now()) + pause;
            return Ok(true);
        }
        // More than a batch of the binlog can bring, so that it ends.
        for _ in 0..read.waiting.length.min(20 * SLICE) {
            self.publish_waiting(read)?;
        }
        if read.waiting.length == 0 {
            self.end_snapshot(read.name());
        }
        Ok(read.waiting.length > 0)
    }

    /// Call it before DDL on the tables that `is_named` chooses. A read whose rows are on their way out is finished, and
    /// any other is given up.
    pub(crate) fn end_keyless_read(&mut self, is_named: impl Fn(&TableName) -> bool) -> Result<()> {
        let Some(mut read) = self.snapshots.keyless.take_if(|read| is_named(read.name())) else {
            return Ok(());
        };
        if !read.is_ready() {
            return self.pass_waiting(&mut read, None);
        }
        let mut since = self.publisher.out.bytes;
        while self.publish_slice(&mut read, SLICE)? {
            if self.must_split(since) {
                self.commit_and_save()?;
                since = self.publisher.out.bytes;
            }
        }
        self.commit()
    }
}

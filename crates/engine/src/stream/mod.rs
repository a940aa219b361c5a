//! One connection's worth of the ordered stream: the loop, and when it commits.

mod ddl;
mod feed;
mod repair;
mod requests;
mod rows;
mod schemas;
mod tables;
mod tally;
mod transactions;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, select_biased};
use feed::Feed;
use tailrace_binlog::ddl::Xid;
use tailrace_format::Extra;
use tailrace_model::{Code, Error, Position, Result};
use tailrace_mysql::Batch;
use tailrace_state::{Checkpoint, Resume};
pub(crate) use transactions::origin;

use crate::publish::Publisher;
use crate::scan::DdlIndex;
use crate::snapshot::Snapshots;
use crate::source::Source;
use crate::transaction::{Assembler, Step, Transaction};
use crate::{Ledger, Phase, RunOptions, Settings, Side, Startup, is_paused, start};

pub(crate) const TICK: Duration = Duration::from_millis(100);
/// While the source has more to give, commits are this far apart.
const BUSY_COMMIT: Duration = Duration::from_millis(500);
/// A stream that is behind and gets this many bytes a second has a backlog. A gap in that is no reason to commit.
const BACKLOG_RATE: f64 = 8e6;
const BEHIND_SECONDS: f64 = 0.1;
/// Unless it is this long.
const BACKLOG_GAP: Duration = Duration::from_millis(25);
/// A checkpoint that only moves the position.
const QUIET_COMMIT: Duration = Duration::from_secs(5);
/// Beyond either, one MySQL transaction spans commits. Kafka aborts a transaction after 60 s.
const WHOLE_BYTES: u64 = 64 << 20;
const WHOLE_TIME: Duration = Duration::from_secs(30);
/// More messages than can be sent after a checkpoint and before the next.
const VERSION_GAP: u64 = 100_000_000;
const REPORT: Duration = Duration::from_millis(500);

pub(crate) enum Ended {
    Done,
    Paused,
    /// The transaction here can't be published, and part of it is in the sink with earlier ones.
    Obstructed(Position, Error),
}

pub(crate) struct Stream<'a> {
    pub settings: &'a Settings,
    pub options: &'a RunOptions,
    pub source: Source,
    pub publisher: Publisher<'a>,
    pub checkpoint: Checkpoint,
    /// Where the stream stands. The checkpoint has where it stood at the last commit.
    pub resume: Resume,
    pub snapshots: Snapshots,
    ledger: &'a mut Ledger,
    assembler: Assembler,
    decoders: schemas::Decoders,
    buffers: rows::Buffers,
    ahead: &'a mut DdlIndex,
    prepared: HashMap<Xid, Transaction>,
    /// The end of the binlog on connecting. A dump by GTID leaves nothing out after it.
    first_head: Position,
    obstacle: Option<(Position, Error)>,
    /// The publisher's count of messages at the last commit.
    committed: u64,
    committed_at: Instant,
    /// When the stream last had nothing to commit.
    clean_at: Instant,
    /// The bytes of binlog since then.
    inflow: usize,
    reported_at: Instant,
    lag: Option<f64>,
    /// When each transaction with messages since the last commit was committed at the source.
    unacknowledged: Vec<i64>,
}

impl<'a> Stream<'a> {
    pub fn new(
        settings: &'a Settings,
        options: &'a RunOptions,
        (ledger, ahead): (&'a mut Ledger, &'a mut DdlIndex),
        mut source: Source,
        mut publisher: Publisher<'a>,
        checkpoint: Checkpoint,
        resume: Resume,
    ) -> Result<Self> {
        let (first_head, now) = (source.head()?, Instant::now());
        let is_fresh = checkpoint.head.resume.is_none();
        let may_have_leaked = !settings.output.is_exact() && settings.format.fields.contains(&Extra::Version);
        publisher.encoder.version = checkpoint.head.version + if may_have_leaked { VERSION_GAP } else { 0 };
        let mut assembler = Assembler::new(true);
        assembler.keeps_queries = settings.sends_queries();
        Ok(Self {
            snapshots: Snapshots::new(first_head.clone(), is_fresh, settings.output.is_exact()),
            settings,
            options,
            source,
            publisher,
            checkpoint,
            resume,
            ledger,
            assembler,
            decoders: schemas::Decoders::default(),
            buffers: rows::Buffers::default(),
            ahead,
            prepared: HashMap::new(),
            first_head,
            obstacle: None,
            committed: 0,
            committed_at: now,
            clean_at: now,
            inflow: 0,
            reported_at: now,
            lag: None,
            unacknowledged: Vec::new(),
        })
    }

    /// `obstacle` is what an earlier run ended with: this one commits up to it, and then fails.
    pub fn run(mut self, obstacle: Option<(Position, Error)>) -> Result<Ended> {
        self.obstacle = obstacle;
        self.unseal_progress();
        let feed = Feed::open(&self.source, start::dump_from(&self.resume))?;
        // After a handover, consumers have the definitions already.
        if self.checkpoint.head.resume.is_none() && !matches!(self.settings.startup, Startup::Handover(_)) {
            self.publish_definitions()?;
        }
        // No message may leave before there is a checkpoint to go back to.
        if self.checkpoint.is_touched() || self.checkpoint.head.resume.is_none() || self.has_new_output() {
            self.commit_and_save()?;
        }
        self.take_requests()?;
        self.report();
        let (mut goal, mut looked_at, mut ended) = (None, Instant::now(), Ended::Done);
        while !self.options.stop.is_requested() {
            if self.assembler.is_between_transactions() {
                self.publisher.heartbeat_if_due()?;
                self.serve_snapshots()?;
                if self.options.until_caught_up && self.checkpoint.snapshots.is_empty() {
                    let end = goal.take().map_or_else(|| self.source.head(), Ok)?;
                    if self.resume.position >= *goal.insert(end) {
                        self.take_requests()?;
                        if self.checkpoint.snapshots.is_empty() {
                            break;
                        }
                    }
                }
            }
            if let Some(batch) = self.next_input(&feed)?
                && let Some(ended) = self.take_batch(&batch)?
            {
                return Ok(ended);
            }
            self.commit_if_due()?;
            self.report_if_due();
            if looked_at.elapsed() >= REPORT {
                if is_paused(&self.settings.folder) {
                    ended = Ended::Paused;
                    break;
                }
                self.take_requests()?;
                looked_at = Instant::now();
            }
        }
        self.commit()?;
        self.report();
        tracing::info!("committed up to {}", self.resume.position);
        Ok(ended)
    }

    fn serve_snapshots(&mut self) -> Result<()> {
        while let Ok(report) = self.snapshots.reports.try_recv() {
            self.snapshots.take_report(report)?;
        }
        self.publish_chunks()?;
        self.start_chunks()?;
        while self.snapshots.holds_stream() && !self.options.stop.is_requested() {
            match self.source.pulse.during(Side::Source, || self.snapshots.reports.recv_timeout(TICK)) {
                Ok(report) => self.snapshots.take_report(report)?,
                Err(RecvTimeoutError::Timeout) => self.commit_if_due()?,
                Err(RecvTimeoutError::Disconnected) => return Err(crate::thread_ended()),
            }
            self.publish_chunks()?;
        }
        Ok(())
    }

    /// Waits a tick at most. What is pending is committed first, as soon as there is nothing else to do.
    fn next_input(&mut self, feed: &Feed) -> Result<Option<Batch>> {
        let is_busy = !feed.batches.is_empty() || !self.snapshots.reports.is_empty();
        // Nobody waits for a snapshot's rows as they do for changes.
        let is_urgent = self.checkpoint.snapshots.is_empty()
            || !self.unacknowledged.is_empty() && self.committed_at.elapsed() > TICK;
        let may_commit = !is_busy && self.has_pending() && is_urgent;
        let has_backlog = may_commit
            && self.lag.is_some_and(|lag| lag > BEHIND_SECONDS)
            && self.inflow as f64 > BACKLOG_RATE * self.clean_at.elapsed().as_secs_f64().max(0.001);
        if may_commit && !has_backlog {
            self.commit()?;
        }
        let mut batch = None;
        self.source.pulse.at(Side::Source);
        select_biased! {
            recv(self.snapshots.reports) -> report => self.snapshots.take_report(report.map_err(|_| crate::thread_ended())?)?,
            recv(feed.batches) -> next => batch = Some(next.unwrap_or_else(|_| Err(crate::thread_ended()))),
            default(if has_backlog { BACKLOG_GAP } else { TICK }) => self.inflow = 0,
        }
        self.source.pulse.at(Side::Tailrace);
        if !self.has_pending() {
            (self.clean_at, self.inflow) = (Instant::now(), 0);
        }
        // The next attempt names what is missing, tries the other hosts, and follows `on_purged`.
        let judge = |error: Error| if error.code() == Code::BinlogPurged { error.retryable() } else { error };
        batch.transpose().or_else(|error| self.commit().and(Err(judge(error))))
    }

    fn take_batch(&mut self, batch: &Batch) -> Result<Option<Ended>> {
        if batch.end < self.resume.position {
            return Err(self.source.server.gap("the binlog was reset while it was being read").retryable());
        }
        self.inflow += batch.size();
        // The server's heartbeat says nothing of a chunk that does not come.
        if !batch.frames.is_empty() || self.snapshots.is_idle() {
            self.source.pulse.beat();
        }
        for frame in &batch.frames {
            match self.assembler.push(batch, frame, &mut self.source) {
                Ok(None) => {}
                Ok(Some(Step::PreviousGtids(_))) if self.source.server.dialect.mariadb => {}
                Ok(Some(Step::PreviousGtids(set))) => self.resume.gtids.extend(&set),
                Ok(Some(Step::Transaction(transaction))) => {
                    // A chunk goes at its very place, which may be after the events that open a file.
                    if self.snapshots.is_due(&transaction.start) {
                        self.move_to(transaction.start.clone(), batch);
                        self.publish_chunks()?;
                    }
                    let end = transaction.end_position();
                    if let Some(ended) = self.take_transaction(transaction)? {
                        return Ok(Some(ended));
                    }
                    self.move_to(end, batch);
                }
                Err(error) => return self.commit().and(Err(error)),
            }
        }
        if self.assembler.is_between_transactions() {
            self.move_to(batch.end.clone(), batch);
        }
        if batch.frames.is_empty() && self.resume.position >= self.first_head {
            self.lag = Some(0.0);
        } else if self.resume.time != 0 && !batch.frames.is_empty() {
            self.lag = Some(crate::age(self.resume.time));
        }
        Ok(None)
    }

    fn move_to(&mut self, position: Position, batch: &Batch) {
        (self.resume.position, self.resume.file_created) = (position, batch.file_created);
        if self.resume.server.is_empty() && self.resume.position >= self.first_head {
            self.resume.server.clone_from(&self.source.server.id);
        }
    }

    fn has_new_output(&self) -> bool {
        let head = &self.checkpoint.head;
        head.output != self.publisher.out.sink.output() || head.version != self.publisher.encoder.version
    }

    fn has_pending(&self) -> bool {
        self.publisher.out.messages > self.committed || self.checkpoint.is_touched()
    }

    /// Whether what should be one commit has outgrown it. `since` is the publisher's bytes at its start.
    pub fn must_split(&self, since: u64) -> bool {
        self.publisher.out.bytes - since >= crate::faults::whole_bytes(WHOLE_BYTES)
            || self.clean_at.elapsed() >= WHOLE_TIME
    }

    pub fn commit_if_due(&mut self) -> Result<()> {
        let is_due = if self.has_pending() {
            self.clean_at.elapsed() >= BUSY_COMMIT
        } else {
            self.committed_at.elapsed() >= QUIET_COMMIT
        };
        if is_due { self.commit() } else { self.ledger.save_if_due() }
    }

    pub fn commit(&mut self) -> Result<()> {
        self.commit_then(Ledger::save_if_due)
    }

    /// Also waits for sled, so that no crash can undo it, whatever the sink.
    pub fn commit_and_save(&mut self) -> Result<()> {
        self.commit_then(Ledger::save)?;
        self.ledger.save()
    }

    fn commit_then(&mut self, save: fn(&mut Ledger) -> Result<()>) -> Result<()> {
        if self.checkpoint.head.resume.as_ref() != Some(&self.resume)
            || self.has_new_output()
            || self.has_pending()
        {
            self.checkpoint.head.version = self.publisher.encoder.version;
            self.checkpoint.head.resume = Some(self.resume.clone());
            let is_touched = self.checkpoint.is_touched();
            let commit = || self.ledger.commit(&mut *self.publisher.out.sink, &mut self.checkpoint);
            self.source.pulse.during(Side::Sink, commit)?;
            save(self.ledger)?;
            let (messages, now) = (self.publisher.out.messages - self.committed, crate::now() / 1000);
            self.committed += messages;
            if is_touched {
                self.source.pulse.beat();
                self.options.monitor.keep(&self.checkpoint);
            }
            self.options.monitor.count(|status, counts| {
                status.messages += messages;
                status.checkpoint.clone_from(&self.checkpoint.head.resume);
                self.publisher.count(status, counts);
                self.unacknowledged
                    .drain(..)
                    .for_each(|time| counts.delays.add((now - time).max(0) as f64 / 1e6));
            });
            self.report_if_due();
        }
        self.committed_at = Instant::now();
        (self.clean_at, self.inflow) = (self.committed_at, 0);
        Ok(())
    }

    /// The status must not run ahead of what consumers can see.
    fn report_if_due(&mut self) {
        if self.reported_at.elapsed() >= REPORT && !self.checkpoint.is_touched() {
            self.report();
        }
    }

    fn report(&mut self) {
        self.options.monitor.update(|status| {
            status.show(&self.checkpoint);
            status.reading.iter_mut().for_each(|progress| self.snapshots.estimate(progress));
            status.phase = if status.tables_to_read > 0 { Phase::Snapshot } else { Phase::Streaming };
            if !self.has_pending() && !self.resume.server.is_empty() {
                status.position = Some(self.resume.position.clone());
            }
        });
        self.options.monitor.set_lag(self.lag);
        self.options.monitor.write(&self.settings.folder);
        self.reported_at = Instant::now();
    }
}

//! One connection's worth of the ordered stream: the loop, and when it commits.

mod ddl;
mod feed;
mod history;
mod labels;
mod repair;
mod requests;
mod rows;
mod schemas;
mod sightings;
mod tables;
mod tally;
mod transactions;
mod ways_back;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crossbeam_channel::select_biased;
use feed::Feed;
use tailrace_format::Extra;
use tailrace_model::{Code, Error, Position, Result, TableName};
use tailrace_mysql::{Batch, Dump};
use tailrace_state::{Checkpoint, Resume};
pub(crate) use transactions::origin;

use crate::aside::Failures;
use crate::hiding::{IdleRules, Originals};
use crate::lookout::Lookout;
use crate::prepared::Prepared;
use crate::publish::Publisher;
use crate::scan::DdlIndex;
use crate::snapshot::Snapshots;
use crate::source::Source;
use crate::statements::Programs;
use crate::transaction::{Assembler, Step};
use crate::{Ledger, OnTableError, Phase, RunOptions, Settings, Side, Startup, is_paused, start, topics};

const TICK: Duration = Duration::from_millis(100);
/// While the source has more to give, commits are this far apart.
const BUSY_COMMIT: Duration = Duration::from_millis(500);
/// A stream that is behind and gets this many bytes a second has a backlog. A gap in that is no reason to commit.
const BACKLOG_RATE: f64 = 8e6;
const BEHIND_SECONDS: f64 = 0.1;
/// Unless it is this long.
const BACKLOG_GAP: Duration = Duration::from_millis(25);
/// A checkpoint that only moves the position.
const QUIET_COMMIT: Duration = Duration::from_secs(5);
/// Beyond this, or the time that the sink gives a commit, one MySQL transaction spans commits.
pub(crate) const WHOLE_BYTES: u64 = 64 << 20;
/// More messages than can be sent after a checkpoint and before the next.
const VERSION_GAP: u64 = 100_000_000;
const REPORT: Duration = Duration::from_millis(500);

pub(crate) enum Ended {
    Done,
    Paused,
    /// The transaction here can't be published, and part of it is in the sink with earlier ones.
    Obstructed(Position, Error),
    /// The table that the error is about is to be set aside here.
    TableFailed(Position, Error),
    /// The binlog can't be followed from here.
    Unreadable(Position, Error),
}

/// What one attempt leaves to the next.
pub(crate) struct Carried {
    /// The next attempt commits up to here, and then fails.
    pub obstacle: Option<(Position, Error)>,
    pub failures: Failures,
    pub ahead: DdlIndex,
    /// The server whose positions those three have.
    server: String,
    /// With one id for all its dumps, the server ends the one that an attempt has left behind.
    dump_id: u32,
    has_warned: bool,
    /// How often each table has been compared with its topic, to bring it back.
    comparisons: HashMap<TableName, u32>,
}

impl Carried {
    pub fn new() -> Self {
        let (failures, ahead, server, comparisons) = Default::default();
        Self {
            obstacle: None,
            failures,
            ahead,
            server,
            dump_id: Dump::new_id(),
            has_warned: false,
            comparisons,
        }
    }

    pub fn begin_attempt(&mut self, server: &str, skips_ahead: bool) {
        if skips_ahead || self.server != server {
            (self.obstacle, self.failures, self.ahead) = Default::default();
            server.clone_into(&mut self.server);
        }
        self.failures.begin_attempt();
    }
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
    carried: &'a mut Carried,
    prepared: Prepared,
    programs: Programs,
    originals: Originals,
    idle_rules: IdleRules,
    comparison: Option<ways_back::Comparison>,
    /// The end of the binlog on connecting. A dump by GTID leaves nothing out after it.
    first_head: Position,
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
        (ledger, carried): (&'a mut Ledger, &'a mut Carried),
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
            carried,
            prepared: Prepared::default(),
            programs: Programs::default(),
            originals: Originals::default(),
            idle_rules: IdleRules::of(&settings.rules),
            comparison: None,
            first_head,
            committed: 0,
            committed_at: now,
            clean_at: now,
            inflow: 0,
            reported_at: now,
            lag: None,
            unacknowledged: Vec::new(),
        })
    }

    pub fn run(mut self) -> Result<Ended> {
        match self.begin().and_then(|(feed, lookout)| self.follow_feed(&feed, lookout)) {
            Err(error) if self.sets_aside(&error) => Ok(Ended::TableFailed(self.resume.position, error)),
            ended => ended,
        }
    }

    fn sets_aside(&self, error: &Error) -> bool {
        error.table().is_some() && self.settings.on_table_error == OnTableError::SetAside
    }

    fn begin(&mut self) -> Result<(Feed, Lookout)> {
        self.unseal_progress();
        self.set_failed_aside(&self.resume.position.clone());
        let lookout = self.first_look()?;
        self.check_tables()?;
        let feed = Feed::open(&self.source, start::dump_from(&self.resume), self.carried.dump_id)?;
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
        Ok((feed, lookout))
    }

    fn follow_feed(&mut self, feed: &Feed, mut lookout: Lookout) -> Result<Ended> {
        let (mut goal, mut looked_at, mut ended) = (None, Instant::now(), Ended::Done);
        let mut standstill = history::Standstill::at(&self.resume.position);
        while !self.options.stop.is_requested() {
            if self.assembler.is_between_transactions() {
                let position = self.resume.position.clone();
                self.set_failed_aside(&position);
                self.publisher.heartbeat_if_due()?;
                if let Some(sighting) = lookout.due(&position) {
                    match self.hole_in(&sighting.purged) {
                        Some(hole) => return self.end_with(hole),
                        None => self.take_sighting(&sighting)?,
                    }
                }
                if let Some(error) = self.unseen_reset(&mut standstill) {
                    return self.end_with(error);
                }
                self.bring_tables_back()?;
                self.serve_snapshots()?;
                if self.options.until_caught_up && !self.has_tables_to_send() {
                    let end = goal.take().map_or_else(|| self.source.head(), Ok)?;
                    if position >= *goal.insert(end) {
                        self.take_requests()?;
                        if !self.has_tables_to_send() {
                            break;
                        }
                    }
                }
            }
            match self.next_input(feed)? {
                Some(Err(error)) => return self.end_with(error),
                Some(Ok(batch)) => {
                    if let Some(ended) = self.take_batch(&batch)? {
                        return Ok(ended);
                    }
                }
                None => {}
            }
            self.commit_if_due()?;
            self.report_if_due();
            if looked_at.elapsed() >= REPORT {
                if is_paused(&self.settings.folder) {
                    ended = Ended::Paused;
                    break;
                }
                self.take_requests()?;
                if let Some(sink) = self.publisher.out.sink.partitioned() {
                    sink.news()?.iter().for_each(|growth| self.options.monitor.warn(topics::growth(growth)));
                }
                looked_at = Instant::now();
            }
        }
        self.commit()?;
        self.report();
        tracing::info!("committed up to {}", self.resume.position);
        Ok(ended)
    }

    fn has_tables_to_send(&self) -> bool {
        !self.checkpoint.snapshots.is_empty()
            || self.checkpoint.aside().values().any(|aside| !aside.ways_back.is_empty())
    }

    fn serve_snapshots(&mut self) -> Result<()> {
        self.snapshots.take_reports()?;
        self.publish_chunks()?;
        self.serve_keyless()?;
        self.start_chunks()
    }

    /// Waits a tick at most. What is pending is committed first, as soon as there is nothing else to do.
    fn next_input(&mut self, feed: &Feed) -> Result<Option<Result<Batch>>> {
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
            default(self.snapshots.patience(if has_backlog { BACKLOG_GAP } else { TICK })) => self.inflow = 0,
        }
        self.source.pulse.at(Side::Tailrace);
        if !self.has_pending() {
            (self.clean_at, self.inflow) = (Instant::now(), 0);
        }
        Ok(batch)
    }

    /// Ends the attempt, once all that came before the error is delivered.
    fn end_with(&mut self, error: Error) -> Result<Ended> {
        self.commit()?;
        match error.code() {
            Code::BinlogPurged | Code::BinlogCorrupt | Code::ServerMismatch => {
                Ok(Ended::Unreadable(self.resume.position.clone(), error))
            }
            _ => Err(error),
        }
    }

    fn take_batch(&mut self, batch: &Batch) -> Result<Option<Ended>> {
        if batch.end < self.resume.position {
            return self
                .end_with(self.source.server.gap("the binlog was reset while it was being read"))
                .map(Some);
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
                Ok(Some(Step::PreviousGtids(set))) => {
                    if let Some(hole) = self.begin_file(&set)? {
                        return self.end_with(hole).map(Some);
                    }
                }
                Ok(Some(Step::Transaction(transaction))) => {
                    self.set_failed_aside(&transaction.start);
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
                Err(error) => return self.end_with(error).map(Some),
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
            || self.clean_at.elapsed() >= self.settings.output.commit_time()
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
            let touched = self.checkpoint.is_touched().then(|| self.checkpoint.touched().clone());
            let commit = || self.ledger.commit(&mut *self.publisher.out.sink, &mut self.checkpoint);
            self.source.pulse.during(Side::Sink, commit)?;
            save(self.ledger)?;
            let (messages, now) = (self.publisher.out.messages - self.committed, crate::now() / 1000);
            self.committed += messages;
            self.carried.failures.forget_committed();
            if touched.is_some() {
                self.source.pulse.beat();
                self.options.monitor.keep(&self.checkpoint, touched.as_ref());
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

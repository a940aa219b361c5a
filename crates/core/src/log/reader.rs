//! The stream's own reading of the binlog: where it stands, and whether anything is missing on the way.

use std::sync::Arc;
use std::time::Duration;

use tailrace_binlog::{EventBatch, Frame};
use tailrace_model::{GtidSet, Position, Result, Warning, WarningKind};
use tailrace_state::{Needed, Resume, Witness};

use super::assembler::{Assembler, Step};
use super::completeness::Completeness;
use super::transaction::{Ending, Transaction};
use super::xa::XaFold;
use crate::context::Context;
use crate::source::Source;

/// A stream that is behind and gets this many bytes a second has a backlog.
const BACKLOG_RATE: f64 = 8e6;
const BEHIND_SECONDS: f64 = 0.1;
/// That rate is taken over this time.
const RATE_WINDOW: Duration = Duration::from_millis(100);
/// A stream that stands still for this long is compared with the binlog's end.
const STANDSTILL: Duration = Duration::from_secs(3);

pub(crate) struct Log {
    context: Arc<Context>,
    /// The boundary after the last transaction that was published.
    pub resume: Resume,
    pub completeness: Completeness,
    assembler: Assembler,
    xa: XaFold,
    /// The end of the binlog on connecting. A dump by GTID leaves nothing out after it.
    first_head: Position,
    /// The age in seconds of the last transaction, or 0 at the binlog's end.
    lag: Option<f64>,
    /// The bytes of binlog since a moment.
    inflow: (Duration, usize),
    /// Where the stream stood, and since when.
    standstill: (Position, Duration),
}

impl Log {
    pub fn new(context: &Arc<Context>, resume: Resume, first_head: Position) -> Self {
        context.note_reached(&first_head);
        let mut assembler = Assembler::new(true);
        assembler.keeps_queries = context.settings.sends_queries();
        Self {
            context: context.clone(),
            standstill: (resume.position.clone(), context.now()),
            resume,
            completeness: Completeness::default(),
            assembler,
            xa: XaFold::default(),
            first_head,
            lag: None,
            inflow: (context.now(), 0),
        }
    }

    pub fn forget_tables(&mut self) {
        self.assembler.forget_tables();
    }

    pub fn lag(&self) -> Option<f64> {
        self.lag
    }

    /// Where the transaction began whose end has not been read.
    pub fn open_since(&self) -> Option<&Position> {
        self.assembler.open_since()
    }

    pub fn has_backlog(&self) -> bool {
        let (since, bytes) = self.inflow;
        let seconds = (self.context.now() - since).as_secs_f64().max(0.001);
        self.lag.is_some_and(|lag| lag > BEHIND_SECONDS) && bytes as f64 > BACKLOG_RATE * seconds
    }

    /// Whether the stream has passed all that was logged on connecting, and stands between two transactions.
    pub fn has_passed_first_head(&self) -> bool {
        self.resume.position >= self.first_head && !self.resume.is_by_gtids() && self.resume.partial.is_none()
    }

    pub fn begin_batch(&mut self, batch: &EventBatch) -> Result<()> {
        if batch.end < self.resume.position {
            return Err(self.context.server.reset());
        }
        self.context.note_reached(&batch.end);
        let now = self.context.now();
        if now - self.inflow.0 > RATE_WINDOW {
            self.inflow = (now, 0);
        }
        self.inflow.1 += batch.size();
        Ok(())
    }

    /// Returns the transaction that this event ends.
    pub fn push(
        &mut self,
        batch: &EventBatch,
        frame: &Frame,
        source: &mut dyn Source,
    ) -> Result<Option<Transaction>> {
        match self.assembler.push(batch, frame, source)? {
            Some(Step::Transaction(transaction)) => return Ok(Some(transaction)),
            Some(Step::PreviousGtids(set)) if !self.context.server.dialect.mariadb => {
                self.begin_file(&set, source)?
            }
            _ => {}
        }
        Ok(None)
    }

    pub fn end_batch(&mut self, batch: &EventBatch) {
        if self.assembler.is_between_transactions() {
            self.move_to(batch.end.clone(), batch);
        }
        if batch.frames.is_empty() && self.resume.position >= self.first_head {
            self.lag = Some(0.0);
        } else if self.resume.time != 0 && !batch.frames.is_empty() {
            self.lag = Some(((self.context.unix_micros() - self.resume.time).max(0) / 1000) as f64 / 1000.0);
        }
    }

    pub fn move_to(&mut self, position: Position, batch: &EventBatch) {
        self.resume.position = position;
        self.resume.file_created = batch.file_created;
        if self.resume.is_by_gtids() && self.resume.position >= self.first_head {
            self.resume.server.clone_from(&self.context.server.id);
        }
    }

    /// Leaves in the transaction's body the changes that count here.
    pub fn resolve(&mut self, transaction: &mut Transaction, source: &mut dyn Source) -> Result<()> {
        if transaction.is_among(&self.context.settings.skip_transactions) {
            let text = format!("passing over the rows of {}, as the config asks", transaction.name());
            self.context.warn(Warning::pipeline(WarningKind::SkippedTransaction, text));
        }
        self.xa.resolve(transaction, source)?;
        if matches!(transaction.ending, Ending::Prepare(_)) {
            self.context.observer.failpoint("after-xa-prepare")?;
        }
        Ok(())
    }

    /// Moves past a transaction. `is_needed` says that consumers would be wrong on a server which lacks it.
    pub fn pass(&mut self, transaction: &Transaction, is_needed: bool, batch: &EventBatch) {
        let resume = &mut self.resume;
        match &transaction.gtid {
            Some(gtid) => {
                if is_needed {
                    resume.needed = None;
                } else if resume.needed.is_none() {
                    resume.needed =
                        Some(Needed { gtids: resume.gtids.clone(), witness: resume.witness.clone() });
                }
                resume.gtids.insert(gtid);
                if let Some(stamp) = transaction.commit_time() {
                    resume.witness = Some(Witness { gtid: gtid.clone(), stamp });
                }
            }
            // The set no longer says how far the stream is, so it must not be used on another server.
            None if transaction.body.defect.is_none() => {
                resume.gtids = GtidSet::default();
                resume.witness = None;
                resume.needed = None;
                resume.gtids_are_partial = true;
            }
            None => {}
        }
        resume.partial.take_if(|partial| partial.transaction == transaction.name());
        if let Some(xid) = transaction.settles() {
            resume.prepared.retain(|sent| sent.transaction != xid);
        }
        resume.time = transaction.time;
        self.move_to(transaction.end_position(), batch);
    }

    /// Whether the stream has stood still short of the binlog's end. After a reset, the server can leave a dump waiting
    /// on the file that is gone, with heartbeats and no error.
    pub fn is_stuck(&mut self, source: &mut dyn Source) -> Result<bool> {
        let now = self.context.now();
        if self.standstill.0 != self.resume.position || !self.assembler.is_between_transactions() {
            self.standstill = (self.resume.position.clone(), now);
        }
        if now - self.standstill.1 < STANDSTILL || self.resume.is_by_gtids() {
            return Ok(false);
        }
        self.standstill.1 = now;
        Ok(source.head()? != self.resume.position)
    }

    /// Takes the GTIDs that a file lists as coming before it.
    fn begin_file(&mut self, previous: &GtidSet, source: &mut dyn Source) -> Result<()> {
        let has_gtids = self.context.server.has_gtids;
        if self.resume.gtids_are_partial || !has_gtids {
            // The server's `gtid_purged` can have more than its files list.
            self.resume.gtids.extend(&source.purged()?);
            self.resume.gtids.extend(previous);
            self.resume.needed = None;
            self.resume.gtids_are_partial = !has_gtids;
        }
        self.check_has_read(previous)
    }

    /// Fails if the stream has not read all of these transactions, though it is past them.
    pub fn check_has_read(&mut self, executed: &GtidSet) -> Result<()> {
        let missing = executed.minus(&self.resume.gtids);
        if missing.is_empty() || self.resume.gtids_are_partial || !self.context.server.has_gtids {
            return Ok(());
        }
        self.resume.hole.extend(&missing);
        Err(self.context.server.hole(&missing))
    }
}

//! Keeps the checkpoint's account of the source's history, and notices transactions that the binlog lacks.

use std::time::{Duration, Instant};

use tailrace_model::{Error, GtidSet, Position, Result};
use tailrace_state::{Needed, Resume, Witness};

use super::Stream;
use crate::transaction::Transaction;
use crate::{Side, start};

const IDLE: Duration = Duration::from_secs(3);

/// Where the stream stood, and since when.
pub(super) struct Standstill(Position, Instant);

impl Standstill {
    pub fn at(position: &Position) -> Self {
        Self(position.clone(), Instant::now())
    }
}

/// `is_needed` says that consumers would be wrong on a server which lacks the transaction.
pub(super) fn pass(resume: &mut Resume, transaction: &Transaction, is_needed: bool) {
    match &transaction.gtid {
        Some(gtid) => {
            if is_needed {
                resume.needed = None;
            } else if resume.needed.is_none() {
                resume.needed = Some(Needed { gtids: resume.gtids.clone(), witness: resume.witness.clone() });
            }
            resume.gtids.insert(gtid);
            if let Some(stamp) = transaction.stamp() {
                resume.witness = Some(Witness { gtid: gtid.clone(), stamp });
            }
        }
        // The set no longer says how far the stream is, so it must not be used on another server.
        None if transaction.defect.is_none() => {
            (resume.gtids, resume.witness, resume.needed) = Default::default();
            resume.gtids_are_partial = true;
        }
        None => {}
    }
    resume.partial.take_if(|partial| partial.transaction == transaction.name());
    resume.time = transaction.time;
}

impl Stream<'_> {
    /// After a reset, the server can leave a dump waiting on the file that is gone, with heartbeats and no error. So a
    /// stream that stands still must stand at the binlog's end.
    pub(super) fn unseen_reset(&mut self, since: &mut Standstill) -> Option<Error> {
        if since.0 != self.resume.position {
            *since = Standstill::at(&self.resume.position);
        }
        if since.1.elapsed() < IDLE || self.resume.server.is_empty() {
            return None;
        }
        since.1 = Instant::now();
        self.source.pulse.clone().during(Side::Source, || match self.source.head() {
            Ok(head) if head == self.resume.position => None,
            head => head.and_then(|_| start::check_resume(&mut self.source, &self.resume)).err(),
        })
    }

    /// Takes the GTIDs that a file lists as coming before it.
    pub(super) fn begin_file(&mut self, previous: &GtidSet) -> Result<Option<Error>> {
        if self.resume.gtids_are_partial || !self.source.server.has_gtids {
            self.resume.gtids.extend(previous);
            // The server's `gtid_purged` can have more than its files list.
            self.resume.gtids.extend(&self.source.server.purged(&mut self.source.connection)?);
            (self.resume.needed, self.resume.gtids_are_partial) = (None, !self.source.server.has_gtids);
        }
        Ok(self.hole_in(previous))
    }

    /// The error for those of these transactions that the stream has not read, though it is past them all.
    pub(super) fn hole_in(&mut self, executed: &GtidSet) -> Option<Error> {
        let missing = executed.minus(&self.resume.gtids);
        if missing.is_empty() || self.resume.gtids_are_partial || !self.source.server.has_gtids {
            return None;
        }
        self.resume.hole.extend(&missing);
        Some(start::hole(&self.source, &missing))
    }
}

//! What one attempt to run a pipeline leaves to the next.
//!
//! An error drops the pipeline, with all that it has encoded since its last mark. The next attempt begins at the last
//! commit, and the error takes effect once the stream is back where it arose. So everything before a transaction that
//! fails is delivered, nothing of that transaction is, and DDL on the way there is followed first.

use std::collections::BTreeMap;

use tailrace_model::{Code, Error, Position, Result};
use uuid::Uuid;

use crate::log::DdlIndex;
use crate::settings::OnTableError;

#[derive(Default)]
pub struct Retries {
    pub(crate) failures: Failures,
    /// The DDL that lies ahead of the stream, as far as it has been scanned.
    pub(crate) ahead: DdlIndex,
    /// The repairs that have failed, each with the reason.
    pub(crate) failed_repairs: BTreeMap<Uuid, String>,
    /// Where reading the binlog last failed, for a reason that a new look at the servers might explain.
    unreadable_at: Option<Position>,
    /// The server whose positions these are.
    server: String,
}

#[derive(Default)]
pub(crate) struct Failures {
    /// The errors of tables that are to be set aside.
    of_tables: Vec<TableFailure>,
    /// The error that ends the pipeline.
    fatal: Option<(Position, Error)>,
}

struct TableFailure {
    at: Position,
    error: Error,
    has_taken_effect: bool,
}

impl Retries {
    /// `skips_ahead` says that the attempt does not begin at the last commit.
    pub fn begin_attempt(&mut self, server: &str, skips_ahead: bool) {
        if skips_ahead || self.server != server {
            self.failures = Failures::default();
            self.ahead = DdlIndex::default();
            server.clone_into(&mut self.server);
        }
        for failure in &mut self.failures.of_tables {
            failure.has_taken_effect = false;
        }
    }

    /// Takes the error that ended a pipeline which stood `at` a position. Returns it again, unless the next attempt
    /// should begin at once. `is_delivered` says that all before that position is durable.
    pub fn note_error(
        &mut self,
        error: Error,
        at: Position,
        is_delivered: bool,
        policy: OnTableError,
    ) -> Result<()> {
        if error.is_retryable() || error.code() == Code::Interrupted {
            return Err(error);
        }
        // The next attempt names what is missing, tries the other hosts, and follows `on_purged`.
        let is_unreadable =
            matches!(error.code(), Code::BinlogPurged | Code::BinlogCorrupt | Code::ServerMismatch);
        if is_unreadable && self.unreadable_at.replace(at.clone()).as_ref() != Some(&at) {
            tracing::info!("{}; looking at the servers again", error.summary());
            return Ok(());
        }
        let Failures { of_tables, fatal } = &mut self.failures;
        if error.table().is_some() && policy == OnTableError::SetAside {
            if of_tables.iter().any(|known| known.at == at && known.error.table() == error.table()) {
                return Err(error);
            }
            of_tables.push(TableFailure { at, error, has_taken_effect: false });
        } else if is_delivered || fatal.is_some() {
            return Err(error);
        } else {
            *fatal = Some((at, error));
        }
        Ok(())
    }
}

impl Failures {
    /// The next error of a table to take effect with the stream at `position`.
    pub fn next_table_error(&mut self, position: &Position) -> Option<Error> {
        let due =
            self.of_tables.iter_mut().find(|failure| !failure.has_taken_effect && failure.at <= *position)?;
        due.has_taken_effect = true;
        Some(due.error.clone())
    }

    pub fn fatal_error(&self, position: &Position) -> Option<Error> {
        let (at, error) = self.fatal.as_ref()?;
        (at <= position).then(|| error.clone())
    }

    pub fn forget_committed(&mut self) {
        self.of_tables.retain(|failure| !failure.has_taken_effect);
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::TableName;

    use super::*;

    fn at(offset: u64) -> Position {
        Position::new("b.1", offset)
    }

    fn table_error() -> Error {
        Error::new(Code::InvalidDate, "").of_table(&TableName::new("d", "t"))
    }

    #[test]
    fn a_table_is_set_aside_at_its_place_in_each_attempt_until_that_is_committed() {
        let mut retries = Retries::default();
        let note =
            |retries: &mut Retries| retries.note_error(table_error(), at(20), true, OnTableError::SetAside);
        note(&mut retries).unwrap();
        for _ in 0..2 {
            retries.begin_attempt("", false);
            let due = [10, 20, 30].map(|offset| retries.failures.next_table_error(&at(offset)).is_some());
            assert_eq!(due, [false, true, false]);
        }
        retries.failures.forget_committed();
        assert!(note(&mut retries).is_ok() && note(&mut retries).is_err());
    }

    #[test]
    fn a_fatal_error_waits_once_for_what_came_before_it() {
        let note = |retries: &mut Retries, is_delivered| {
            retries.note_error(table_error(), at(20), is_delivered, OnTableError::Stop).is_ok()
        };
        let mut retries = Retries::default();
        assert!(!note(&mut retries, true) && note(&mut retries, false));
        assert_eq!([10, 20].map(|offset| retries.failures.fatal_error(&at(offset)).is_some()), [false, true]);
        assert!(!note(&mut retries, false));
    }
}

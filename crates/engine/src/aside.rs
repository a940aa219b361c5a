//! Tables whose changes are not published for now: those that have failed, and those whose consumers must first get
//! what they have missed.

use tailrace_model::{Error, Fault, Position, TableName, Warning, WarningKind};
use tailrace_state::{Checkpoint, Resume, SetAside, WayBack};

use crate::Monitor;

/// Sets a table aside until the stream has brought it back in one of these `ways`. `why` is a clause about it.
pub(crate) fn until_caught_up(checkpoint: &mut Checkpoint, name: &TableName, why: &str, ways: Vec<WayBack>) {
    let fault = Fault {
        time: crate::now() / 1_000_000_000,
        code: WarningKind::SetAside.as_str().to_owned(),
        what: why.to_owned(),
        cause: None,
        fix: Some(
            "nothing: the pipeline sends what consumers have missed, and then publishes it again".to_owned(),
        ),
    };
    checkpoint.snapshots.remove(name);
    checkpoint.touch_snapshot(name);
    checkpoint.set_aside(name, Some(SetAside { fault, was_unread: false, ways_back: ways }));
    checkpoint.begin_era();
}

/// `None` inside a transaction, some of whose rows have been published.
pub(crate) fn replay_from(resume: &Resume, then_read: bool) -> Option<WayBack> {
    let from = Box::new(Resume { needed: None, ..resume.clone() });
    resume.partial.is_none().then_some(WayBack::Replay { from, sent: 0, then_read })
}

/// The read of a table with no key can't go on where it was cut short. Consumers may have part of its rows, and lack
/// the changes that waited behind them.
pub(crate) fn resume_cut_read(checkpoint: &mut Checkpoint, name: &TableName, monitor: &Monitor) {
    let Some(snapshot) = checkpoint.snapshots.get_mut(name) else { return };
    let is_cut = snapshot.progress == Default::default() && snapshot.rows > 0;
    if !is_cut && snapshot.waiting_since.is_none() {
        return;
    }
    if is_cut {
        let rows = std::mem::take(&mut snapshot.rows);
        let text = format!(
            "it has no key, so its interrupted snapshot starts over; consumers get {rows} rows twice"
        );
        monitor.warn(Warning::table(WarningKind::RepeatedRead, name, text));
        snapshot.repeat = true;
    }
    let since = snapshot.waiting_since.take().filter(|_| snapshot.repeat);
    checkpoint.touch_snapshot(name);
    if let Some(since) = since {
        let ways = replay_from(&since, true).into_iter().chain([WayBack::Read]).collect();
        until_caught_up(
            checkpoint,
            name,
            "changes were waiting behind its rows when their read was cut short",
            ways,
        );
    }
}

/// The errors of tables that are to be set aside. An error ends its attempt, and the next one begins at the last
/// commit, so each takes effect only once the stream is back where it arose: DDL in between may drop its table.
#[derive(Default)]
pub(crate) struct Failures(Vec<Failure>);

struct Failure {
    at: Position,
    error: Error,
    has_taken_effect: bool,
}

impl Failures {
    /// Returns false if setting that table aside there has not helped before.
    pub fn add(&mut self, at: Position, error: Error) -> bool {
        let is_new = !self.0.iter().any(|known| known.at == at && known.error.table() == error.table());
        self.0.push(Failure { at, error, has_taken_effect: false });
        is_new
    }

    pub fn begin_attempt(&mut self) {
        self.0.iter_mut().for_each(|failure| failure.has_taken_effect = false);
    }

    /// The next one to take effect with the stream at `position`.
    pub fn next_due(&mut self, position: &Position) -> Option<Error> {
        let due = self.0.iter_mut().find(|failure| !failure.has_taken_effect && failure.at <= *position)?;
        due.has_taken_effect = true;
        Some(due.error.clone())
    }

    pub fn forget_committed(&mut self) {
        self.0.retain(|failure| !failure.has_taken_effect);
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::Code;

    use super::*;

    #[test]
    fn a_failure_takes_effect_at_its_place_in_each_attempt_until_that_is_committed() {
        let (mut failures, at) = (Failures::default(), |offset| Position::new("b.1", offset));
        let error = Error::new(Code::InvalidDate, "").of_table(&TableName::new("d", "t"));
        assert!(failures.add(at(20), error.clone()));
        for _ in 0..2 {
            failures.begin_attempt();
            assert_eq!(
                [10, 20, 30].map(|offset| failures.next_due(&at(offset)).is_some()),
                [false, true, false]
            );
        }
        failures.forget_committed();
        assert!(failures.add(at(20), error.clone()) && !failures.add(at(20), error));
    }
}

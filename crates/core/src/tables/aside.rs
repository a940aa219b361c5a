//! Tables whose changes are not published for now: those that have failed, and those whose consumers must first get
//! what they have missed.

use tailrace_model::{ErrorReport, TableName, Warning, WarningKind};
use tailrace_state::{Progress, Resume, SetAside, Snapshot, WayBack};

use crate::context::Context;

/// The record of a table that the pipeline brings back by itself, in one of these `ways`. `why` is a clause about it.
pub(crate) fn until_caught_up(context: &Context, why: &str, ways: Vec<WayBack>) -> SetAside {
    let fault = ErrorReport {
        time: context.unix_seconds(),
        code: WarningKind::SetAside.as_str().to_owned(),
        what: why.to_owned(),
        cause: None,
        fix: Some(
            "nothing: the pipeline sends what consumers have missed, and then publishes it again".to_owned(),
        ),
    };
    SetAside { fault, was_unread: false, ways_back: ways }
}

/// `None` inside a transaction, some of whose rows have been published.
pub(crate) fn replay_from(resume: &Resume, then_read: bool) -> Option<WayBack> {
    let from = Box::new(Resume { needed: None, ..resume.clone() });
    resume.partial.is_none().then_some(WayBack::Replay { from, sent: 0, then_read })
}

/// The read of a table with no key can't go on where it was cut short. Consumers may have part of its rows, and lack
/// the changes that waited behind them. Returns the record by which it is set aside, if they lack any.
pub(crate) fn cut_short(context: &Context, name: &TableName, snapshot: &mut Snapshot) -> Option<SetAside> {
    if snapshot.progress == Progress::Unread && snapshot.rows > 0 {
        let rows = std::mem::take(&mut snapshot.rows);
        let text = format!(
            "it has no key, so its interrupted snapshot starts over; consumers get {rows} rows twice"
        );
        context.warn_of(WarningKind::RepeatedRead, name, text);
        snapshot.repeat = true;
    }
    let since = snapshot.waiting_since.take()?;
    let ways = replay_from(&since, true).into_iter().chain([WayBack::Read]).collect();
    let why = "changes were waiting behind its rows when their read was cut short";
    snapshot.repeat.then(|| until_caught_up(context, why, ways))
}

/// `None` if the pipeline brings the table back by itself.
pub fn set_aside_warning(name: &TableName, SetAside { fault, ways_back, .. }: &SetAside) -> Option<Warning> {
    let text = format!(
        "it is set aside, and its changes are not published: {} [{}]; mend that, then run `tailrace snapshot` or \
         `tailrace verify --repair`",
        fault.what, fault.code
    );
    ways_back.is_empty().then(|| Warning::table(WarningKind::SetAside, name, text))
}

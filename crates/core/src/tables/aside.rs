//! Tables whose changes are not published for now: those that have failed, and those whose consumers must first get
//! what they have missed.

use tailrace_model::{ErrorReport, Origin, TableName, Warning, WarningKind};
use tailrace_state::{Missed, Progress, Resume, SetAside, Snapshot, WayBack};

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

pub(crate) fn until_cleared(context: &Context) -> SetAside {
    until_caught_up(context, "its topic must be cleared first", vec![WayBack::Clear])
}

/// `None` inside a transaction, some of whose rows have been published.
pub(crate) fn replay_from(resume: &Resume, then_read: bool) -> Option<WayBack> {
    let from = Box::new(Resume { needed: None, ..resume.clone() });
    resume.partial.is_none().then_some(WayBack::Replay { from, sent: 0, then_read, is_after_ddl: false })
}

/// Where the stream stands, which may be inside a transaction.
#[derive(Clone, Copy)]
pub(crate) struct Here<'a> {
    /// The boundary before that transaction.
    pub resume: &'a Resume,
    /// Its DDL has been followed.
    pub is_after_ddl: bool,
    pub origin: Option<&'a Origin<'a>>,
    /// How many of a table's rows it has had so far.
    pub rows: &'a dyn Fn(&TableName) -> u64,
}

impl<'a> Here<'a> {
    pub fn at(resume: &'a Resume) -> Self {
        Self { resume, is_after_ddl: false, origin: None, rows: &|_| 0 }
    }

    /// All of a table's changes from here on.
    pub fn missed(&self, name: &TableName) -> Missed {
        let partial = self.resume.partial.as_ref();
        let done = partial
            .and_then(|partial| partial.rows.iter().find(|(other, _)| other == name))
            .map_or(0, |(_, rows)| *rows);
        Missed {
            from: Box::new(Resume { needed: None, partial: None, ..self.resume.clone() }),
            sent: done.max((self.rows)(name)),
            is_after_ddl: self.is_after_ddl || partial.is_some(),
            has_gaps: false,
        }
    }
}

/// The ways back for a table whose first snapshot no longer knows which rows consumers have. The topic does.
pub(crate) fn in_place_of_snapshot(missed: Missed, then_read: bool) -> Vec<WayBack> {
    let replay = WayBack::replay(missed.clone(), true);
    vec![WayBack::Repair { missed: Some(missed), is_first: true, then_read }, replay, WayBack::Read]
}

/// The read of a table with no key can't go on where it was cut short. Consumers may have part of its rows, and lack
/// the changes that waited behind them. Returns the record by which it is set aside, if it must be.
pub(crate) fn cut_short(
    context: &Context,
    name: &TableName,
    snapshot: &mut Snapshot,
    here: Here<'_>,
) -> Option<SetAside> {
    let has_sent_rows = snapshot.progress == Progress::Unread && snapshot.rows > 0;
    let sent = std::mem::take(&mut snapshot.waiting_sent);
    let waiting = snapshot.waiting_since.take().map(|since| Missed { sent, ..Here::at(&since).missed(name) });
    let aside = |ways| {
        Some(until_caught_up(context, "its read was cut short, and it has no key to go on from", ways))
    };
    let is_repaired = context.can_read_back() && (has_sent_rows || waiting.is_some());
    if !snapshot.repeat && (is_repaired || has_sent_rows && context.can_start_over(name)) {
        return aside(in_place_of_snapshot(
            waiting.unwrap_or_else(|| here.missed(name)),
            snapshot.then_repeat,
        ));
    }
    if has_sent_rows {
        let rows = std::mem::take(&mut snapshot.rows);
        let text = format!(
            "it has no key, so its interrupted snapshot starts over; consumers get {rows} rows twice"
        );
        context.warn_of(WarningKind::RepeatedRead, name, text);
        snapshot.repeat = true;
    }
    let missed = waiting?;
    let way = if snapshot.repeat { WayBack::replay(missed, true) } else { WayBack::Snapshot { missed } };
    aside(vec![way, WayBack::Read])
}

/// `None` if the pipeline brings the table back by itself.
pub fn set_aside_warning(name: &TableName, SetAside { fault, ways_back, .. }: &SetAside) -> Option<Warning> {
    let text = format!(
        "it is set aside, and its changes are not published: {} [{}]; fix that, then run `tailrace snapshot` or \
         `tailrace verify --repair`",
        fault.what, fault.code
    );
    ways_back.is_empty().then(|| Warning::table(WarningKind::SetAside, name, text))
}

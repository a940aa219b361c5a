//! What all ways of bringing a table back share.

use std::rc::Rc;

use tailrace_format::Place;
use tailrace_model::{Change, Code, Error, Origin, Result, TableName};
use tailrace_state::{Resume, WayBack};

use crate::context::Context;
use crate::emit::{Emitter, TableOutput};
use crate::jobs::Workers;
use crate::schemas::Schemas;
use crate::source::Source;
use crate::tables::{RowNamer, Tables};

/// What they work with, between two transactions of the stream.
pub(crate) struct Parts<'a, 's> {
    pub schemas: &'a mut Schemas<'s>,
    pub tables: &'a mut Tables,
    pub emitter: &'a mut Emitter,
    pub source: &'a mut dyn Source,
    pub workers: &'a mut dyn Workers,
    pub resume: &'a Resume,
    /// Every message so far is durable.
    pub is_committed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Done,
    /// It must read a topic, which must first have all that was sent.
    NeedsCommit,
}

/// Strikes off a table's first way back, which has proved closed. Fails if that was its last.
pub(super) fn strike_way(
    context: &Context,
    tables: &mut Tables,
    name: &TableName,
    obstacle: &str,
) -> Result<()> {
    let Some(aside) = tables.aside().get(name).cloned() else { return Ok(()) };
    if let Some(ways) = tables.ways_back_mut(name).filter(|ways| ways.len() > 1) {
        tracing::info!("looking for another way to bring `{name}` back, since {obstacle}");
        if let (WayBack::Repair { missed: Some(missed), .. }, Some(next @ WayBack::Replay { .. })) =
            (ways.remove(0), ways.first_mut())
        {
            *next = WayBack::replay(missed, true);
        }
        return Ok(());
    }
    let adopt = if !context.sink.is_partitioned {
        ""
    } else if aside.ways_back == [WayBack::Clear] {
        "if you delete its topic, that is filled again; "
    } else {
        "`tailrace state adopt CONFIG` takes back all that its topic holds, and reads it afresh; "
    };
    Err(Error::new(
        Code::TopicConflict,
        format!("consumers cannot be sent all that they have missed of `{name}`"),
    )
    .cause(format_args!("{}, and {obstacle}", aside.fault.what))
    .fix(format!("{adopt}`tailrace snapshot CONFIG {name}` sends its rows again, and no deletes"))
    .of_table(name))
}

/// Tells consumers to drop a table's rows, since nothing says which they hold. Returns false if the config leaves deletes
/// out. Fails if the envelope has no such message: `why` says what they have missed, and `obstacle` why it is not known.
pub(crate) fn start_over(
    name: &TableName,
    [why, obstacle]: [&str; 2],
    origin: &Origin<'_>,
    parts: &mut Parts<'_, '_>,
) -> Result<bool> {
    if parts.source.context().keeps_deleted(name) {
        return Ok(false);
    }
    if !parts.emitter.truncate(name, parts.schemas.catalog.table(name), origin, parts.source)? {
        let error = Error::new(Code::TopicConflict, format!("consumers cannot be sent all that they have missed of `{name}`"))
            .cause(format_args!("{why}; {obstacle}, and the envelope has no TRUNCATE message"))
            .fix("to go on without those changes, set `unlogged = \"ignore\"`, for the pipeline or in a rule for this table");
        return Err(error.of_table(name));
    }
    tracing::info!("sent a TRUNCATE message for `{name}`: {why}, and {obstacle}");
    parts.tables.note_emptied(name);
    parts.emitter.note_difference(name, None);
    Ok(true)
}

/// Publishes a change that has waited, to a table whose first snapshot has sent no row.
pub(crate) fn early_change(
    tables: &mut Tables,
    emitter: &mut Emitter,
    output: &Rc<TableOutput>,
    change: Change<'_>,
    origin: &Origin<'_>,
    context: &Context,
) -> Result<()> {
    let is_skipped = output.plan.skips(&change);
    if is_skipped && !matches!(change, Change::Delete(_)) {
        return Ok(());
    }
    emitter.begin(output, origin);
    if tables.note_early(&output.table.name, &RowNamer::new(context, &output.table)?, change.images())
        && let [Some(before), _] = change.images()
    {
        emitter.early_read(output, before)?;
    }
    if is_skipped { Ok(()) } else { emitter.change(output, &change, Place::default()).map(drop) }
}

//! What all ways of bringing a table back share.

use tailrace_model::{Code, Error, Result, TableName};
use tailrace_state::{Resume, WayBack};

use crate::context::Context;
use crate::emit::Emitter;
use crate::jobs::Workers;
use crate::schemas::Schemas;
use crate::source::Source;
use crate::tables::Tables;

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
        ways.remove(0);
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

//! Follows a change of the tables that the config captures.

use tailrace_binlog::catalog::Scope;
use tailrace_model::{Definition, Result, TableName};
use tailrace_state::{Checkpoint, Layout, Resume, Snapshot, WayBack};

use crate::context::Context;
use crate::log::DdlIndex;
use crate::source::Source;
use crate::tables::{replay_from, until_caught_up};

/// The tables that the config captures, and the checkpoint did not.
pub(super) fn added(checkpoint: &Checkpoint, context: &Context) -> Vec<TableName> {
    checkpoint
        .catalog
        .captured(&context.filter)
        .filter(|name| !checkpoint.head.filter.captures(name))
        .cloned()
        .collect()
}

/// Takes from the server the definitions of the tables that `is_wanted` chooses, as far as they hold at `resume`.
pub(super) fn learn(
    source: &mut dyn Source,
    resume: &Resume,
    checkpoint: &mut Checkpoint,
    is_wanted: impl Fn(&TableName, &Checkpoint) -> bool,
) -> Result<()> {
    let mut now = source.catalog(Scope::All)?;
    now.tables.retain(|name, _| is_wanted(name, checkpoint));
    if now.tables.is_empty() {
        return Ok(());
    }
    let mut ahead = DdlIndex::default();
    ahead.extend(source, resume.dump_from())?;
    for (name, mut definition) in now.tables {
        // The stream will create it, and would pass over CREATE TABLE IF NOT EXISTS for a table that it has.
        if ahead.created.contains(&name) && !checkpoint.catalog.tables.contains_key(&name) {
            continue;
        }
        if let Some(at) = ahead.last(&name) {
            definition = Definition::Unknown(format!("it came into view before DDL that ends at {at}"));
        }
        if let (Definition::Known(table), Some(old)) = (&mut definition, checkpoint.catalog.table(&name)) {
            std::sync::Arc::make_mut(table).former.clone_from(&old.former);
        }
        if !checkpoint.catalog.databases.contains_key(&name.db) {
            let collation =
                if ahead.databases.contains_key(&name.db) { None } else { now.databases.get(&name.db) };
            checkpoint.catalog.databases.insert(name.db.clone(), collation.cloned().flatten());
        }
        checkpoint.catalog.tables.insert(name, definition);
    }
    Ok(())
}

/// Notes what consumers will need if the table is ever captured again.
fn leave_out(context: &Context, checkpoint: &mut Checkpoint, name: &TableName, resume: &Resume) {
    let snapshot = checkpoint.snapshots.remove(name);
    let aside = checkpoint.aside.remove(name);
    let Some(layout) = checkpoint.layouts.get(name).cloned() else { return };
    // Another sink may have had rows after the checkpoint.
    let is_unread = context.sink.is_exact && snapshot.as_ref().is_some_and(Snapshot::has_sent_nothing);
    let compare = WayBack::Compare { then_read: false };
    let replay = |then_read| replay_from(resume, then_read);
    let ways = match (aside, snapshot) {
        (Some(aside), _)
            if matches!(aside.ways_back.first(), Some(WayBack::Repair { .. } | WayBack::Snapshot { .. })) =>
        {
            vec![compare, WayBack::Read]
        }
        (Some(aside), _) if !aside.ways_back.is_empty() => aside.ways_back,
        (Some(_), _) => vec![compare],
        (None, Some(_)) => [compare].into_iter().chain(replay(true)).collect(),
        (None, None) => replay(false).into_iter().chain([compare]).collect(),
    };
    // A topic that has been cleared still has its old messages, and only the layout says where they end.
    let ways = if is_unread { (!layout.starts.is_empty()).then(|| vec![WayBack::Clear]) } else { Some(ways) };
    checkpoint.layouts.set(name, ways.map(|ways| Layout { ways_back: Some(ways), ..layout }));
}

/// Returns the tables that get a first snapshot.
pub(super) fn follow(
    source: &mut dyn Source,
    resume: &Resume,
    checkpoint: &mut Checkpoint,
) -> Result<Vec<TableName>> {
    // The account may have been granted a new table only now.
    let context = source.context().clone();
    let filter = &context.filter;
    learn(source, resume, checkpoint, |name, checkpoint| {
        let is_added = filter.captures(name) && !checkpoint.head.filter.captures(name);
        is_added && !checkpoint.catalog.tables.contains_key(name)
    })?;
    let removed: Vec<_> = checkpoint.captured().filter(|name| !filter.captures(name)).cloned().collect();
    for name in &removed {
        leave_out(&context, checkpoint, name, resume);
    }
    let mut unread = Vec::new();
    for name in added(checkpoint, &context) {
        match checkpoint.layouts.get(&name).cloned() {
            Some(mut layout) => {
                let ways = layout.ways_back.take().unwrap_or(vec![WayBack::Compare { then_read: false }]);
                checkpoint.layouts.set(&name, Some(layout));
                checkpoint
                    .aside
                    .insert(name, until_caught_up(&context, "the config left it out for a time", ways));
            }
            None if context.settings.snapshot.new_tables => {
                tracing::info!("`{name}` is new in the config; reading its rows");
                checkpoint.snapshots.insert(name.clone(), Snapshot::default());
                unread.push(name);
            }
            None => tracing::info!(
                "`{name}` is new in the config; `tailrace snapshot` reads the rows that it has"
            ),
        }
    }
    Ok(unread)
}

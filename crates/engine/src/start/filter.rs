//! Follows a change of the tables that the config captures.

use tailrace_model::{Definition, Result, TableName};
use tailrace_mysql::Scope;
use tailrace_state::{Checkpoint, Layout, Resume, Snapshot, WayBack};

use super::{captured, dump_from};
use crate::scan::DdlIndex;
use crate::source::Source;
use crate::{Settings, aside};

/// The tables that the config captures, and the checkpoint did not.
pub(crate) fn added(checkpoint: &Checkpoint, source: &Source) -> Vec<TableName> {
    captured(checkpoint, source).filter(|name| !checkpoint.head.filter.captures(name)).cloned().collect()
}

/// Takes from the server the definitions of the tables that `is_wanted` chooses, as far as they hold at `resume`.
pub(super) fn learn(
    source: &mut Source,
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
    ahead.extend(source, dump_from(resume))?;
    for (name, mut definition) in now.tables {
        if let Some(at) = ahead.last(&name) {
            definition = Definition::Unknown(format!("it came into view before DDL that ends at {at}"));
        }
        if let (Definition::Known(table), Some(old)) = (&mut definition, checkpoint.catalog.table(&name)) {
            std::sync::Arc::make_mut(table).past.clone_from(&old.past);
        }
        if !checkpoint.catalog.databases.contains_key(&name.db) {
            let collation = now.databases.get(&name.db).filter(|_| !ahead.databases.contains_key(&name.db));
            checkpoint.catalog.databases.insert(name.db.clone(), collation.cloned().flatten());
            checkpoint.touch_database(&name.db);
        }
        checkpoint.touch_table(&name);
        checkpoint.catalog.tables.insert(name, definition);
    }
    Ok(())
}

/// Notes what consumers will need if the table is ever captured again.
fn leave_out(checkpoint: &mut Checkpoint, name: &TableName, resume: &Resume) {
    let (snapshot, aside) = (checkpoint.snapshots.remove(name), checkpoint.set_aside(name, None));
    checkpoint.touch_snapshot(name);
    let Some(layout) = checkpoint.layouts().get(name).cloned() else { return };
    let is_unread = snapshot.as_ref().is_some_and(|snapshot| snapshot.has_sent_nothing());
    let compare = WayBack::Compare { then_read: false };
    let replay = |then_read| aside::replay_from(resume, then_read);
    let ways = match (aside, snapshot) {
        (Some(aside), _) if !aside.ways_back.is_empty() => aside.ways_back,
        (Some(_), _) => vec![compare],
        (None, Some(_)) => [compare].into_iter().chain(replay(true)).collect(),
        (None, None) => replay(false).into_iter().chain([compare]).collect(),
    };
    checkpoint.set_layout(name, (!is_unread).then_some(Layout { ways_back: Some(ways), ..layout }));
}

/// Returns the tables that get a first snapshot.
pub(super) fn follow(
    settings: &Settings,
    source: &mut Source,
    resume: &Resume,
    checkpoint: &mut Checkpoint,
) -> Result<Vec<TableName>> {
    // The account may have been granted a new table only now.
    let filter = source.filter.clone();
    learn(source, resume, checkpoint, |name, checkpoint| {
        let is_added = filter.captures(name) && !checkpoint.head.filter.captures(name);
        is_added && !checkpoint.catalog.tables.contains_key(name)
    })?;
    checkpoint.begin_era();
    let removed: Vec<_> = checkpoint.captured().filter(|name| !filter.captures(name)).cloned().collect();
    removed.iter().for_each(|name| leave_out(checkpoint, name, resume));
    let mut unread = Vec::new();
    for name in added(checkpoint, source) {
        match checkpoint.layouts().get(&name).cloned() {
            Some(mut layout) => {
                let ways = layout.ways_back.take().unwrap_or(vec![WayBack::Compare { then_read: false }]);
                checkpoint.set_layout(&name, Some(layout));
                aside::until_caught_up(checkpoint, &name, "the config left it out for a time", ways);
            }
            None if settings.snapshot.new_tables => {
                tracing::info!("`{name}` is new in the config; reading its rows");
                checkpoint.touch_snapshot(&name);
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

//! Keeps each table's messages one history in one topic.
//!
//! The checkpoint has the id and the partitions of each topic, and the layout of each table's messages. Every start
//! compares them with Kafka and the config before it sends anything. A deleted topic is filled again, and one that has
//! grown is used as it was. An edit that would split or mix a history is refused until `tailrace state adopt`.

use std::sync::Arc;

use tailrace_binlog::catalog::Scope;
use tailrace_model::{Code, Definition, Error, Growth, Result, TableName, Warning, WarningKind};
use tailrace_state::{Checkpoint, Layout};

use crate::context::Context;
use crate::emit::layout::{self, Edit};
use crate::hiding::Originals;
use crate::source::Source;

pub fn growth_warning(Growth { topic, used, partitions }: &Growth) -> Warning {
    let text = format!(
        "the topic `{topic}` now has {partitions} partitions, and its keys stay in the first {used}, so that each keeps \
         its order; `tailrace state adopt CONFIG --partitions` spreads them over all"
    );
    Warning::pipeline(WarningKind::PartitionsAdded, text)
}

/// A checkpoint of format 1 has no layouts. Its messages are taken to be as the config has them now.
pub fn assume_layouts(source: &mut dyn Source, checkpoint: &mut Checkpoint) -> Result<()> {
    let zone = source.zone(&checkpoint.head)?;
    Originals::default().mark_all(&mut checkpoint.catalog, source.context().rules());
    // Nor has it foreign keys.
    for present in source
        .catalog(Scope::All)?
        .tables
        .values()
        .filter_map(Definition::table)
        .filter(|table| !table.foreign_keys.is_empty())
    {
        if let Some(Definition::Known(table)) = checkpoint.catalog.tables.get_mut(&present.name) {
            Arc::make_mut(table).foreign_keys.clone_from(&present.foreign_keys);
        }
    }
    for name in Vec::from_iter(checkpoint.captured().cloned()) {
        if checkpoint.snapshots.get(&name).is_some_and(|snapshot| snapshot.has_sent_nothing()) {
            continue;
        }
        let Some(table) = checkpoint.catalog.table(&name).cloned() else { continue };
        match layout::of_table(source, &table, zone) {
            Err(error) if error.is_retryable() => return Err(error),
            // Format 1 had no `where`.
            layout => {
                checkpoint.layouts.set(&name, layout.ok().map(|layout| Layout { filter: None, ..layout }))
            }
        }
    }
    checkpoint.head.lacks_layouts = false;
    Ok(())
}

/// Each captured table whose layout the config would change, with the new one.
pub(super) fn edits(
    source: &mut dyn Source,
    checkpoint: &Checkpoint,
) -> Result<Vec<(TableName, Layout, Edit)>> {
    let zone = source.zone(&checkpoint.head)?;
    let mut edits = Vec::new();
    for (name, old) in checkpoint.layouts.iter() {
        let Some(table) =
            checkpoint.catalog.table(name).filter(|table| source.context().captures(&table.name))
        else {
            continue;
        };
        match layout::of_table(source, table, zone) {
            Ok(new) => edits.extend(Edit::between(old, &new).map(|edit| (name.clone(), new, edit))),
            Err(error) if error.is_retryable() => return Err(error),
            // A rule that can't work has an error of its own.
            Err(_) => {}
        }
    }
    Ok(edits)
}

/// Fails if the checkpoint is that of another config with the same name.
pub(super) fn check_owner(context: &Context, checkpoint: &Checkpoint) -> Result<()> {
    let Some(first) = checkpoint.captured().next() else { return Ok(()) };
    let is_own = checkpoint.captured().any(|name| context.captures(name));
    if is_own
        || checkpoint.head.intent.is_some()
        || checkpoint.head.resume.is_none()
        || !context.sink.stores_checkpoint
    {
        return Ok(());
    }
    Err(Error::new(Code::TopicConflict, format!("a pipeline named `{}` already publishes other tables", context.settings.name))
        .cause(format_args!("its checkpoint is for `{first}`, and this config captures none of its tables"))
        .fix("give this config its own `name`; or, if it replaces that pipeline, run `tailrace state adopt CONFIG`"))
}

/// Whether nothing in the config stands against going on from the checkpoint.
pub fn is_as_before(source: &mut dyn Source, checkpoint: &Checkpoint) -> Result<bool> {
    Ok(check_owner(source.context(), checkpoint).is_ok() && edits(source, checkpoint)?.is_empty())
}

/// Takes the path and the length that a file has at this start.
pub(super) fn follow_file(checkpoint: &mut Checkpoint, (path, length): &(String, u64)) {
    if checkpoint.head.resume.is_none() && *length == 0 {
        checkpoint.layouts.replace([]);
    } else if checkpoint.head.resume.is_some()
        && checkpoint.head.output.as_ref().is_none_or(|(old, _)| old != path)
    {
        for (name, layout) in checkpoint.layouts.clone() {
            checkpoint.layouts.set(&name, Some(Layout { is_trimmed: true, ..layout }));
        }
    }
}

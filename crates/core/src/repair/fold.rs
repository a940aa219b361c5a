//! A job that folds topics into what their consumers hold.

use std::collections::BTreeMap;

use tailrace_model::{Extent, ReadBack, Result, TableName};

use super::pass::Pass;
use super::topic_rows::{TopicEntry, TopicSummary, read_topics};
use super::ways::Parts;
use crate::jobs::{Lane, Task};

/// The tables that need a repair at one moment have their topics folded together, so that a shared one is read once.
pub(super) struct Fold {
    pub task: Task<TopicSummary>,
    /// Each with the number of its pass.
    tables: Vec<(TableName, u32)>,
}

impl Fold {
    pub fn start(passes: &[&Pass], reader: Box<dyn ReadBack>, parts: &mut Parts<'_, '_>) -> Result<Self> {
        tracing::info!("comparing tables with their topics: {}", passes.len());
        // A count must have each change exactly once: from the topic up to here, and from the stream after that. A file
        // also has lines that are not committed.
        let needs_end = |pass: &&&Pass| !pass.table.has_key && !parts.tables.is_aside(&pass.table.table.name);
        let extents: Vec<Extent> = match parts.source.context().sink.is_partitioned {
            true => passes
                .iter()
                .filter(needs_end)
                .map(|pass| reader.extent(&pass.table.topic))
                .collect::<Result<_>>()?,
            false => vec![reader.extent("")?],
        };
        let tables: Vec<_> = passes.iter().map(|pass| pass.table.clone()).collect();
        let stores: Vec<_> = passes.iter().map(|pass| (pass.held.clone(), pass.suspects.clone())).collect();
        let task = Task::start(parts.workers, Lane::Own, move |source, _| {
            let context = source.context().clone();
            read_topics(&context, &*reader, &tables, &extents, &mut |at, entry, message| {
                source.check_stop()?;
                context.observer.note_progress();
                let (held, suspects) = &stores[at];
                match entry {
                    TopicEntry::Row { row, .. } if !suspects.may_have(&row.key) => Ok(()),
                    entry => held.fold(entry, message, tables[at].has_key),
                }
            })
        })?;
        let tables = passes.iter().map(|pass| (pass.table.table.name.clone(), pass.number)).collect();
        Ok(Self { task, tables })
    }

    /// The tables whose pass has not been given up since, each with its index in the summary.
    pub fn wanted(&self, passes: &BTreeMap<TableName, Pass>) -> Vec<(usize, TableName)> {
        let is_wanted =
            |(name, number): &(_, u32)| passes.get(name).is_some_and(|pass| pass.number == *number);
        let wanted = self.tables.iter().enumerate().filter(|(_, table)| is_wanted(table));
        wanted.map(|(at, (name, _))| (at, name.clone())).collect()
    }
}

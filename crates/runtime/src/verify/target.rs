//! Which of the tables that are asked for can be compared, and why the others can't.

use std::sync::Arc;

use tailrace_binlog::catalog::Scope;
use tailrace_core::Source;
use tailrace_core::repair::{ComparedTable, RowCanonicalizer, tables_per_topic};
use tailrace_model::{Result, Table, TableName, Zone};
use tailrace_state::{Checkpoint, WayBack};

use super::report::TableReport;

pub(super) struct Target {
    pub compared: Arc<ComparedTable>,
    /// The pipeline publishes nothing of it.
    pub is_aside: bool,
    /// Its place among the reports.
    pub report: usize,
}

/// The definition that a table's next message will have.
fn definition(
    source: &mut dyn Source,
    checkpoint: &Checkpoint,
    name: &TableName,
) -> Result<Option<Arc<Table>>> {
    let tracked = checkpoint.catalog.table(name);
    if tracked.is_some() && !checkpoint.aside.contains_key(name) {
        return Ok(tracked.cloned());
    }
    let Some(present) = source.catalog(Scope::Table(name))?.table(name).cloned() else { return Ok(None) };
    let past =
        tracked.map(|old| old.former.after_unlogged(&old.columns, &present.columns)).unwrap_or_default();
    Ok(Some(Arc::new(Table { former: past, ..Table::clone(&present) })))
}

/// Why the pipeline can't have published all of a table yet.
fn unready(checkpoint: &Checkpoint, name: &TableName) -> Option<&'static str> {
    if checkpoint.snapshots.contains_key(name) {
        Some("its snapshot is not finished")
    } else if checkpoint.aside.get(name).is_some_and(|aside| {
        matches!(aside.ways_back.first(), Some(WayBack::Repair { .. } | WayBack::Snapshot { .. }))
    }) {
        Some("it is being repaired; verify again once the pipeline has caught up")
    } else if !checkpoint.head.filter.captures(name) {
        Some("it is new in the config; start the pipeline first")
    } else if !checkpoint.aside.contains_key(name) && !checkpoint.catalog.tables.contains_key(name) {
        Some("the pipeline has not met it yet; verify again once it has caught up")
    } else {
        None
    }
}

/// The tables among `names` that can be compared, and a report for each name.
pub(super) fn targets(
    source: &mut dyn Source,
    checkpoint: &Checkpoint,
    zone: Zone,
    names: &[TableName],
) -> Result<(Vec<Target>, Vec<TableReport>)> {
    let context = source.context().clone();
    let sharing = tables_per_topic(&context, &checkpoint.catalog);
    let canonicalizer = RowCanonicalizer::new(&context, zone);
    let mut targets = Vec::new();
    let mut reports = Vec::new();
    for name in names {
        let is_aside = checkpoint.aside.contains_key(name);
        let skipped = if let Some(denial) = source.denial(name)? {
            Some(denial.report(0).what)
        } else if let Some(reason) = unready(checkpoint, name) {
            Some(reason.to_owned())
        } else if let Some(table) = definition(source, checkpoint, name)? {
            match canonicalizer.table(&table, checkpoint.layouts.get(name), &sharing, source) {
                Ok(ComparedTable { obstacle: Some(obstacle), .. }) => Some(obstacle.to_owned()),
                Ok(compared) => {
                    targets.push(Target { compared: Arc::new(compared), is_aside, report: reports.len() });
                    None
                }
                Err(error) if is_aside => Some(error.summary()),
                Err(error) => return Err(error),
            }
        } else {
            Some("the server does not show its definition".to_owned())
        };
        reports.push(TableReport {
            table: name.to_string(),
            topic: context.topic_of(name),
            skipped,
            ..TableReport::default()
        });
    }
    Ok((targets, reports))
}

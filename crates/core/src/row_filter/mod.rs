//! A rule's `where`, with SQL's meaning. Snapshots, the stream, repairs and `verify` all judge rows here, so they agree.

mod bind;
mod datum;
mod node;

use tailrace_model::{Change, Result, Row, Table};

use crate::collator::Collator;
use crate::context::Context;
use crate::source::Source;
use node::Node;

pub struct RowFilter {
    root: Node,
    collator: Collator,
}

impl RowFilter {
    /// `None` if no rule filters the table.
    pub fn of(source: &mut dyn Source, table: &Table) -> Result<Option<Self>> {
        let context = source.context().clone();
        let mut collator = Collator::default();
        let mut parts = Vec::new();
        for (predicate, rule) in context.rules().filters(&table.name) {
            if !rule.optional || predicate.columns().iter().all(|name| table.find_column(name).is_some()) {
                parts.push(bind::Binder { table, collator: &mut collator, source }.node(predicate)?);
            }
        }
        Ok((!parts.is_empty()).then(|| Self { root: Node::All(parts), collator }))
    }

    pub fn passes(&mut self, row: Row<'_>, source: &mut dyn Source) -> Result<bool> {
        Ok(self.root.truth(row, &mut self.collator, source)? == Some(true))
    }

    /// What consumers see of a change: an update into the filter is an insert, and one out of it a delete.
    pub fn narrow<'a>(&mut self, change: Change<'a>, source: &mut dyn Source) -> Result<Option<Change<'a>>> {
        let mut images = change.images();
        for image in &mut images {
            if let Some(row) = *image
                && !self.passes(row, source)?
            {
                *image = None;
            }
        }
        Ok(Change::between(images[0], images[1]))
    }
}

/// Whether a row that DDL has left as it was can meet the table's filter under one definition and not under the other.
pub(crate) fn is_redefined(context: &Context, old: &Table, new: &Table) -> bool {
    let meaning = |table: &Table, name| {
        let column = &table.columns[table.find_column(name)?];
        Some((std::mem::discriminant(&column.ty), column.collation.clone(), bind::labels(column).cloned()))
    };
    let mut names = context.rules().filters(&new.name).flat_map(|(predicate, _)| predicate.columns());
    names.any(|name| meaning(old, name) != meaning(new, name))
}

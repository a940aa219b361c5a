//! A rule's `where`, with SQL's meaning. Snapshots, the stream, repairs and `verify` all judge rows here, so they agree.

mod bind;
mod datum;

use std::collections::HashSet;

use tailrace_model::sql::Comparison;
use tailrace_model::{Change, Result, Row, Table, Value};

use crate::collator::Collator;
use crate::context::Context;
use crate::source::Source;
use datum::{Datum, Reading};

/// SQL's three truths. `None` is UNKNOWN.
type Truth = Option<bool>;

enum Other {
    Column(Reading),
    Constant(Datum<'static>),
}

/// A condition on the rows of one version of a table.
enum Node {
    Constant(Truth),
    IsNull(usize),
    /// With each constant's [`Reading::identity`].
    Among(Reading, HashSet<Vec<u8>>),
    Compare(Reading, Comparison, Other),
    Not(Box<Self>),
    Is(Box<Self>, Truth),
    All(Vec<Self>),
    Any(Vec<Self>),
}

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

impl Node {
    fn truth(&self, row: Row<'_>, collator: &mut Collator, source: &mut dyn Source) -> Result<Truth> {
        Ok(match self {
            Self::Constant(truth) => *truth,
            Self::IsNull(column) => Some(row.get(*column) == Value::Null),
            Self::Among(reading, constants) => match reading.read(row) {
                Some(datum) => Some(constants.contains(&reading.identity(&datum, collator, source)?)),
                None => None,
            },
            Self::Compare(reading, comparison, other) => {
                let other = match other {
                    Other::Column(other) => other.read(row),
                    Other::Constant(datum) => Some(datum.borrowed()),
                };
                let Some((own, other)) = reading.read(row).zip(other) else { return Ok(None) };
                Some(if comparison.needs_order() {
                    comparison.holds(reading.order(&own, &other, collator, source)?)
                } else {
                    reading.identity(&own, collator, source)? == reading.identity(&other, collator, source)?
                })
            }
            Self::Not(inner) => inner.truth(row, collator, source)?.map(|truth| !truth),
            Self::Is(inner, wanted) => Some(inner.truth(row, collator, source)? == *wanted),
            Self::All(parts) | Self::Any(parts) => {
                let decisive = matches!(self, Self::Any(_));
                let mut outcome = Some(!decisive);
                for part in parts {
                    match part.truth(row, collator, source)? {
                        Some(truth) if truth == decisive => return Ok(Some(decisive)),
                        Some(_) => {}
                        None => outcome = None,
                    }
                }
                outcome
            }
        })
    }
}

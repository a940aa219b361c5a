//! A condition that has been fitted to a table, and its truth for a row.

use std::collections::HashSet;

use tailrace_model::sql::Comparison;
use tailrace_model::{Result, Row, Value};

use super::datum::{Datum, Reading};
use crate::collator::Collator;
use crate::source::Source;

/// SQL's three truths. `None` is UNKNOWN.
type Truth = Option<bool>;

pub(super) enum Other {
    Column(Reading),
    Constant(Datum<'static>),
}

/// A condition on the rows of one version of a table.
pub(super) enum Node {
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

impl Node {
    pub fn truth(&self, row: Row<'_>, collator: &mut Collator, source: &mut dyn Source) -> Result<Truth> {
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

//! Looks at the server now and then for what its binlog does not say: tables that have come into view, DDL with the
//! binlog turned off, and transactions that are in no file.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Column, ColumnType, GtidSet, Position, Result, Stop, Table};

use crate::source::Source;

const LEAST_PAUSE: Duration = Duration::from_secs(5);
/// The server spends at most one part in this many on the looks.
const DUTY: u32 = 200;

pub(crate) struct Sighting {
    /// The captured databases, with no indexes.
    pub catalog: Catalog,
    pub partly_visible: Vec<String>,
    pub purged: GtidSet,
    /// All that it shows was logged before this, if it was logged.
    pub head: Position,
    cost: Duration,
}

impl Sighting {
    pub fn take(source: &mut Source) -> Result<Self> {
        let (began, databases) = (Instant::now(), source.databases()?);
        let (catalog, partly_visible) = (source.columns(&databases)?, source.partly_visible(&databases)?);
        let purged = source.server.purged(&mut source.connection)?;
        Ok(Self { catalog, partly_visible, purged, head: source.head()?, cost: began.elapsed() })
    }

    fn pause(&self) -> Duration {
        LEAST_PAUSE.max(DUTY * self.cost)
    }
}

/// Dropping it ends its thread.
pub(crate) struct Lookout {
    sightings: Receiver<Sighting>,
    /// The one that the stream has yet to reach.
    pending: Option<Sighting>,
    stop: Stop,
}

impl Lookout {
    pub fn start(source: &Source, first: Sighting) -> Result<Self> {
        // It takes no further look until the stream has caught up with the last.
        let (sender, sightings) = crossbeam_channel::bounded(0);
        let (stop, mut pause) = (Stop::default(), first.pause());
        let (own, twin) = (stop.clone(), source.connector(&stop));
        crate::spawn("lookout", move || {
            let mut kept = None;
            while own.sleep(pause).is_ok() {
                let looked =
                    kept.take().map_or_else(&twin, Ok).and_then(|source| Sighting::take(kept.insert(source)));
                match looked {
                    Ok(sighting) => {
                        pause = sighting.pause();
                        drop(sender.send(sighting));
                    }
                    // The stream reports an outage.
                    Err(error) => {
                        tracing::debug!("cannot look at the server's tables: {}", error.summary());
                        kept = None;
                    }
                }
            }
        })?;
        Ok(Self { sightings, pending: Some(first), stop })
    }

    /// The next sighting, once the stream has reached it.
    pub fn due(&mut self, position: &Position) -> Option<Sighting> {
        if self.pending.is_none() {
            self.pending = self.sightings.try_recv().ok();
        }
        self.pending.take_if(|sighting| sighting.head <= *position)
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        self.stop.request();
    }
}

/// The first way in which the server's columns differ from the tracked ones that a table map would not show.
pub(crate) fn hidden_difference(tracked: &Table, actual: &Table) -> Option<String> {
    if tracked.columns.len() != actual.columns.len() {
        return None;
    }
    tracked.columns.iter().zip(&actual.columns).find_map(|(old, new)| {
        if !old.is_named(&new.name) {
            return Some(format!("the server has the column `{}` in the place of `{}`", new.name, old.name));
        }
        (!reads_alike(old, new)).then(|| format!("the server defines the column `{}` otherwise", old.name))
    })
}

/// Whether the same bytes in the binlog mean the same value.
fn reads_alike(old: &Column, new: &Column) -> bool {
    use ColumnType as T;
    match (&old.ty, &new.ty) {
        (T::Int { unsigned: a, .. }, T::Int { unsigned: b, .. }) => a == b,
        // Servers print only part of a label that is not ASCII, or all as `?`.
        (T::Enum(a), T::Enum(b)) | (T::Set(a), T::Set(b)) => {
            a.names.iter().zip(&b.names).all(|(a, b)| a == b || a.contains('?') || b.contains('?'))
        }
        _ => match (&old.collation, &new.collation) {
            (Some(a), Some(b)) => a.charset() == b.charset() || old.collation_is_assumed,
            _ => true,
        },
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::{Labels, TableName};

    use super::*;

    #[test]
    fn names_and_labels_count_but_a_label_that_is_added_or_misprinted_does_not() {
        let table = |names: [&str; 2], labels: &str| {
            let labels = Labels { names: labels.split(' ').map(str::to_owned).collect(), unsure: Vec::new() };
            let columns = names.map(|name| Column::new(name, ColumnType::Enum(labels.clone())));
            Table::new(TableName::new("d", "t"), columns.into(), None)
        };
        let differs =
            |names, labels| hidden_difference(&table(["a", "b"], "x 😀"), &table(names, labels)).is_some();
        assert!(!differs(["A", "b"], "x ? z"));
        assert!(differs(["b", "a"], "x 😀") && differs(["a", "b"], "y 😀"));
    }
}

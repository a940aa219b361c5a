//! Keeps many warnings of one kind from filling the log.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use tailrace_model::{TableName, Warning, WarningKind};

/// The warnings of one kind since a moment.
#[derive(Debug)]
struct Burst {
    since: Instant,
    count: usize,
    /// The first few of those that have had no line of their own.
    held: Vec<Warning>,
}

#[derive(Debug, Default)]
pub(super) struct WarningLog {
    /// The columns that have had a line.
    columns: HashSet<(WarningKind, Option<TableName>, String)>,
    bursts: BTreeMap<WarningKind, Burst>,
}

impl WarningLog {
    /// The line for a warning, unless it repeats one about the same column, or is held for a summary.
    pub fn line(&mut self, warning: &Warning) -> Option<String> {
        if let Some(column) = &warning.column
            && !self.columns.insert((warning.kind, warning.table.clone(), column.clone()))
        {
            return None;
        }
        let burst = self.bursts.entry(warning.kind).or_insert_with(|| Burst {
            since: Instant::now(),
            count: 0,
            held: Vec::new(),
        });
        burst.count += 1;
        if burst.count <= Warning::LISTED {
            return Some(warning.to_string());
        }
        if burst.held.len() <= Warning::LISTED {
            burst.held.push(warning.clone());
        }
        None
    }

    /// The lines for what has been held in bursts of this age.
    pub fn held_lines(&mut self, age: Duration) -> Vec<String> {
        let lines = |(kind, Burst { count, held, .. }): (WarningKind, Burst)| {
            if held.len() <= Warning::LISTED {
                return Warning::lines(&held);
            }
            let tables =
                Vec::from_iter(held.iter().filter_map(|warning| Some(warning.table.as_ref()?.to_string())));
            vec![Warning::summary(kind.as_str(), count - Warning::LISTED, &tables, &held[0].text)]
        };
        self.bursts.extract_if(.., |_, burst| burst.since.elapsed() >= age).flat_map(lines).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hundred_warnings_are_three_lines_and_a_count() {
        let mut log = WarningLog::default();
        let warning =
            |at: usize| Warning::table(WarningKind::Truncate, &TableName::new("d", at.to_string()), "why");
        assert_eq!((0..100).filter_map(|at| log.line(&warning(at))).count(), 3);
        assert_eq!(
            log.held_lines(Duration::ZERO),
            ["[truncate] 97 warnings, for `d.3`, `d.4`, `d.5`, and others; the first: why"]
        );
        assert!(log.line(&warning(0)).is_some());
    }
}

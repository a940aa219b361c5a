//! Finds the tables that can't be published, and sets them aside if the config says so.

use std::sync::Arc;

use tailrace_model::{Error, Result, Table, TableName, Warning, WarningKind};
use tailrace_state::SetAside;

use super::Stream;
use crate::check::doubts;
use crate::publish::plans;
use crate::{OnTableError, Side, start};

impl Stream<'_> {
    /// Fails before the first message if a table can't be published as the config asks. `is_first` adds the
    /// checks that one process makes once.
    pub fn check_tables(&mut self, is_first: bool) -> Result<()> {
        let (settings, tables) = (self.settings, self.captured_tables());
        // A table that is gone still has its rows in its topic. Two such have clashed already, if at all.
        for name in self.checkpoint.vacated().filter(|name| self.source.filter.captures(name)) {
            drop(self.publisher.out.topics.of_table(settings, &self.source, name));
        }
        let mut problems =
            plans::problems(settings, &mut self.source, &mut self.publisher.out.topics, &tables);
        if is_first {
            let unmatched = doubts::unmatched(settings, &self.source, &self.checkpoint.catalog).into_iter();
            let mut warnings: Vec<_> = unmatched
                .map(|text| Warning::pipeline(WarningKind::UnmatchedPattern, format!("{text} yet")))
                .collect();
            warnings.extend(doubts::of_tables(settings, &mut self.source, &tables)?);
            let unread = &self.checkpoint.snapshots;
            let is_unread: &dyn Fn(&TableName) -> bool = &|name| unread.contains_key(name);
            warnings.extend(
                doubts::of_retention(settings, &mut self.source, (!unread.is_empty()).then_some(is_unread))?
                    .err(),
            );
            warnings.extend(
                self.checkpoint.aside().iter().map(|(name, aside)| doubts::set_aside(name, &aside.fault)),
            );
            let out = &mut self.publisher.out;
            let topics = out.topics.of_tables(settings, &self.source, &tables);
            match self.source.pulse.during(Side::Sink, || doubts::of_topics(settings, &*out.sink, &topics)) {
                Ok((refused, warning)) => (problems.extend(refused), warnings.extend(warning)).0,
                // Not every broker answers such questions.
                Err(error) => tracing::warn!("the topics are not checked: {}", error.summary()),
            }
            warnings.into_iter().for_each(|warning| self.options.monitor.warn(warning));
        }
        problems.retain(|problem| !self.set_aside(problem));
        problems.iter().skip(1).for_each(crate::log_error);
        problems.into_iter().next().map_or(Ok(()), Err)
    }

    /// Those that are published.
    pub(super) fn captured_tables(&self) -> Vec<Arc<Table>> {
        let names = start::captured(&self.checkpoint, &self.source).filter(|name| !self.is_aside(name));
        names.filter_map(|name| self.checkpoint.catalog.table(name).cloned()).collect()
    }

    #[inline]
    pub(crate) fn is_aside(&self, name: &TableName) -> bool {
        self.checkpoint.aside().contains_key(name)
    }

    /// Returns false if the pipeline can't go on without the table that the error is about.
    pub fn set_aside(&mut self, error: &Error) -> bool {
        let Some(name) = error.table().filter(|_| self.settings.on_table_error == OnTableError::SetAside)
        else {
            return false;
        };
        if !self.is_aside(name) {
            let snapshot = self.set_snapshot(name, None);
            let was_unread = self.settings.output.is_exact()
                && snapshot.is_some_and(|snapshot| snapshot.is_new() && snapshot.rows == 0);
            let fault = error.fault(crate::now() / 1_000_000_000);
            crate::log_error(error);
            self.options.monitor.fail(error);
            self.options.monitor.warn(doubts::set_aside(name, &fault));
            self.checkpoint.set_aside(name, Some(SetAside { fault, was_unread }));
            self.checkpoint.begin_era();
        }
        true
    }
}

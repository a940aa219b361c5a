//! Admits tables to their topics, and sets aside those that can't be published if the config says so.

use std::rc::Rc;
use std::sync::Arc;

use tailrace_model::{Error, Position, Result, Table, TableName, Warning, WarningKind};
use tailrace_state::{KnownTopic, SetAside};

use super::Stream;
use crate::check::doubts;
use crate::publish::{Outlet, plans};
use crate::topics::layout::{self, Edit};
use crate::{Side, start};

impl Stream<'_> {
    /// Fails before the first message if a table can't be published as the config asks.
    pub(super) fn check_tables(&mut self) -> Result<()> {
        let (settings, rules) = (self.settings, self.source.rules(self.settings));
        for name in self.originals.mark_all(&mut self.checkpoint.catalog, rules) {
            self.checkpoint.touch_table(&name);
        }
        self.idle_rules.strike_catalog(&self.checkpoint.catalog);
        self.idle_rules.strike(self.checkpoint.vacated());
        let tables = self.captured_tables();
        // A table that is gone still has its rows in its topic. Two such have clashed already, if at all.
        for name in self.checkpoint.vacated().filter(|name| self.source.filter.captures(name)) {
            drop(self.publisher.out.topics.of_table(settings, &self.source, name));
        }
        let mut problems =
            plans::problems(settings, &mut self.source, &mut self.publisher.out.topics, &tables);
        problems.extend(
            tables.iter().filter_map(|table| self.idle_rules.refusal(table, self.source.rules(settings))),
        );
        let is_open = |name: &TableName| !self.checkpoint.aside().contains_key(name);
        problems.extend(doubts::denials(&mut self.source, &self.checkpoint.catalog, is_open)?);
        self.source
            .zone_change(settings, self.publisher.encoder.zone())
            .into_iter()
            .for_each(|warning| self.options.monitor.warn(warning));
        if !self.carried.has_warned {
            let unmatched = doubts::unmatched(settings, &self.source, &self.checkpoint.catalog).into_iter();
            let mut warnings: Vec<_> = unmatched
                .map(|text| Warning::pipeline(WarningKind::UnmatchedPattern, format!("{text} yet")))
                .collect();
            warnings.extend(doubts::of_tables(settings, &mut self.source, &tables)?);
            warnings.extend(doubts::of_source(&mut self.source)?);
            warnings.retain(|warning| {
                warning.kind != WarningKind::NoTables || self.checkpoint.aside().is_empty()
            });
            let unread = &self.checkpoint.snapshots;
            let is_unread: &dyn Fn(&TableName) -> bool = &|name| unread.contains_key(name);
            warnings.extend(
                doubts::of_retention(settings, &mut self.source, (!unread.is_empty()).then_some(is_unread))?
                    .err(),
            );
            warnings.extend(
                self.checkpoint.aside().iter().filter_map(|(name, aside)| doubts::set_aside(name, aside)),
            );
            let out = &mut self.publisher.out;
            let topics = out.topics.of_tables(settings, &self.source, &tables);
            match self.source.pulse.during(Side::Sink, || doubts::of_topics(settings, &*out.sink, &topics)) {
                Ok((refused, warning)) => (problems.extend(refused), warnings.extend(warning)).0,
                // Not every broker answers such questions.
                Err(error) => tracing::warn!("the topics are not checked: {}", error.summary()),
            }
            warnings.into_iter().for_each(|warning| self.options.monitor.warn(warning));
            self.carried.has_warned = true;
        }
        problems.retain(|problem| !self.set_aside(problem));
        problems.iter().skip(1).for_each(crate::log_error);
        problems.into_iter().next().map_or(Ok(()), Err)
    }

    /// Opens the way to a table's topic, and notes in the checkpoint in what form its messages go there.
    pub(crate) fn outlet(&mut self, table: &Arc<Table>) -> Result<Rc<Outlet>> {
        if let Some(outlet) = self.publisher.latest(table) {
            return Ok(outlet);
        }
        let (settings, name, zone) = (self.settings, &table.name, self.publisher.encoder.zone());
        self.idle_rules.refusal(table, self.source.rules(settings)).map_or(Ok(()), Err)?;
        let mut new = layout::of_table(settings, &mut self.source, table, zone)
            .map_err(|error| error.of_table(name))?;
        if let Some(old) = self.checkpoint.layouts().get(name) {
            if let Some(edit) =
                Edit::between(old, &new).filter(|_| self.publisher.out.sink.partitioned().is_some())
            {
                return Err(edit.refusal(name, &new.topic).of_table(name));
            }
            new = layout::continued(old, new);
        }
        let outlet = self.publisher.outlet(table, &mut self.source)?;
        if let Some(kept) = self.publisher.out.sink.partitioned().and_then(|sink| sink.kept(&new.topic)) {
            self.checkpoint
                .set_topic(&new.topic, Some(KnownTopic { id: kept.id, partitions: kept.partitions }));
        }
        self.checkpoint.set_layout(name, Some(new));
        Ok(outlet)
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

    /// Sets aside the tables that an earlier attempt has seen fail by this point.
    pub(super) fn set_failed_aside(&mut self, position: &Position) {
        while let Some(error) = self.carried.failures.next_due(position) {
            self.set_aside(&error);
        }
    }

    /// Returns false if the pipeline can't go on without the table that the error is about.
    fn set_aside(&mut self, error: &Error) -> bool {
        let Some(name) = error.table().filter(|_| self.sets_aside(error)) else { return false };
        if self.checkpoint.aside().get(name).is_none_or(|aside| !aside.ways_back.is_empty()) {
            let is_unseen = !self.checkpoint.catalog.tables.contains_key(name)
                && !self.checkpoint.layouts().contains_key(name);
            let snapshot = self.set_snapshot(name, None);
            let was_unread = self.settings.output.is_exact()
                && snapshot.map_or(is_unseen, |snapshot| snapshot.has_sent_nothing());
            let aside = SetAside {
                fault: error.fault(crate::now() / 1_000_000_000),
                was_unread,
                ways_back: Vec::new(),
            };
            crate::log_error(error);
            self.options.monitor.fail(error);
            doubts::set_aside(name, &aside)
                .into_iter()
                .for_each(|warning| self.options.monitor.warn(warning));
            self.checkpoint.set_aside(name, Some(aside));
            self.checkpoint.begin_era();
        }
        true
    }
}

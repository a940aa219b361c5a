//! Acts on what the server has shown, and its binlog has not.

use tailrace_model::{Definition, Result, Table, TableName};
use tailrace_state::WayBack;

use super::Stream;
use crate::aside;
use crate::lookout::{Lookout, Sighting, hidden_difference};

impl Stream<'_> {
    /// Takes what can't wait until the stream has caught up, since the changes on the way there depend on it.
    pub(super) fn first_look(&mut self) -> Result<Lookout> {
        let sighting = Sighting::take(&mut self.source)?;
        if self.checkpoint.head.resume.is_none() {
            self.checkpoint.head.partly_visible.clone_from(&sighting.partly_visible);
        }
        // A checkpoint of format 1 knows no views, nor what a generated column reads.
        for name in &sighting.catalog.views {
            if !self.checkpoint.catalog.tables.contains_key(name)
                && self.checkpoint.catalog.views.insert(name.clone())
            {
                self.checkpoint.touch_view(name);
            }
        }
        for actual in sighting.catalog.tables.values().filter_map(Definition::table) {
            if let Some(table) =
                self.checkpoint.catalog.table(&actual.name).and_then(|old| with_reads(old, actual))
            {
                self.define(table);
            }
        }
        self.follow_drift(&sighting)?;
        Lookout::start(&self.source, sighting)
    }

    /// The stream has passed all that was logged when the server looked like this.
    pub(super) fn take_sighting(&mut self, sighting: &Sighting) -> Result<()> {
        let is_unseen = |db: &&String| !self.checkpoint.catalog.databases.contains_key(*db);
        let unseen: Vec<_> = sighting.catalog.databases.keys().filter(is_unseen).cloned().collect();
        if !unseen.is_empty() {
            self.learn_databases(&unseen)?;
        }
        for (name, definition) in &sighting.catalog.tables {
            let is_known = self.checkpoint.catalog.tables.contains_key(name) || self.is_aside(name);
            if !is_known && self.source.filter.captures(name) && *definition != Definition::Sequence {
                self.read_unseen(name);
            }
        }
        // A database that the account can't see at all is not among those that it has looked at.
        let mut partly = self.checkpoint.head.partly_visible.clone();
        partly.retain(|db| !sighting.catalog.databases.contains_key(db));
        partly.extend(sighting.partly_visible.iter().cloned());
        if self.checkpoint.head.partly_visible != partly {
            self.checkpoint.head.partly_visible = partly;
            self.checkpoint.touch_head();
        }
        self.follow_drift(sighting)
    }

    fn learn_databases(&mut self, names: &[String]) -> Result<()> {
        // The binlog's filter may leave such a database out.
        if let Some(problem) = self.source.problems()?.into_iter().next() {
            return self.commit().and(Err(problem));
        }
        // The stream may just have dropped it.
        let (now, here) = (self.source.columns(names)?.databases, self.resume.position.clone());
        self.look_ahead(&here)?;
        for (db, collation) in now.into_iter().filter(|(db, _)| names.contains(db)) {
            if self.carried.ahead.databases.get(&db) <= Some(&here) {
                self.checkpoint.touch_database(&db);
                self.checkpoint.catalog.databases.insert(db, collation);
            }
        }
        Ok(())
    }

    fn difference(&self, actual: &Table) -> Option<String> {
        let name = &actual.name;
        let tracked = self
            .checkpoint
            .catalog
            .table(name)
            .filter(|_| self.source.filter.captures(name) && !self.is_aside(name));
        hidden_difference(tracked?, actual)
    }

    fn follow_drift(&mut self, sighting: &Sighting) -> Result<()> {
        for seen in sighting.catalog.tables.values().filter_map(Definition::table) {
            if self.difference(seen).is_none() || self.source.denial(&seen.name)?.is_some() {
                continue;
            }
            // Logged DDL, before the look or after it, explains most differences.
            if let Ok(Some(actual)) = self.definition_from_server(&seen.name)?
                && let Some(difference) = self.difference(&actual)
            {
                self.recover(actual, &format!("it was changed with the binlog turned off: {difference}"));
                self.resend(&seen.name);
            }
        }
        Ok(())
    }

    /// Nothing says since when the table's messages have had the wrong names.
    fn resend(&mut self, name: &TableName) {
        if self.checkpoint.layouts().contains_key(name) && !self.is_aside(name) {
            self.set_snapshot(name, None);
            let compare = WayBack::Compare { then_read: false };
            let ways =
                [compare].into_iter().chain(aside::replay_from(&self.resume, true)).chain([WayBack::Read]);
            aside::until_caught_up(
                &mut self.checkpoint,
                name,
                "it was changed with the binlog turned off",
                ways.collect(),
            );
        }
    }
}

/// The tracked table with what the server says that its generated columns read, if it lacks any of that.
fn with_reads(tracked: &Table, actual: &Table) -> Option<Table> {
    let mut filled = None;
    for (at, column) in tracked.columns.iter().enumerate().filter(|(_, column)| column.reads.is_none()) {
        let reads = actual.column_index(&column.name).and_then(|at| actual.columns[at].reads.clone());
        if reads.is_some() {
            filled.get_or_insert_with(|| tracked.clone()).columns[at].reads = reads;
        }
    }
    filled
}

//! What follows for a table when something happens to it that has no row events: DDL, a request, or a missed cascade.

use tailrace_model::{Origin, Result, TableName, WarningKind};
use tailrace_state::{Layout, Snapshot, WayBack};

use crate::repair::{Parts, start_over};
use crate::router::Router;
use crate::row_filter;
use crate::schemas::Schemas;
use crate::settings::Startup;
use crate::source::Source;
use crate::tables::{Here, TableEvent, in_place_of_snapshot, until_caught_up, until_cleared};

/// Moves tables from one state to another, at one point in the stream.
pub(crate) struct TableEvents<'a, 's> {
    pub router: &'a mut Router,
    pub schemas: &'a mut Schemas<'s>,
    pub here: Here<'a>,
    pub source: &'a mut dyn Source,
}

impl TableEvents<'_, '_> {
    /// Takes what has happened to tables, and what cascades have missed.
    #[inline]
    pub fn apply(&mut self) -> Result<()> {
        let is_idle = self.schemas.events.is_empty()
            && self.router.cascades.missed.is_empty()
            && !self.router.tables.has_too_many_early();
        if is_idle { Ok(()) } else { self.apply_all() }
    }

    /// Leaves an event for each table whose messages so far have had another `where`.
    pub fn follow_filters(&mut self) {
        let context = self.source.context();
        let layouts = &mut self.router.emitter.layouts;
        for name in self.schemas.catalog.captured(&context.filter) {
            let filter = context.rules().filter_digest(name);
            if let Some(layout) = layouts.get(name).filter(|layout| layout.filter != filter).cloned() {
                layouts.set(name, Some(Layout { filter, ..layout }));
                self.schemas.events.push((name.clone(), TableEvent::Refiltered));
            }
        }
    }

    fn apply_all(&mut self) -> Result<()> {
        if !self.schemas.events.is_empty() {
            self.router.follow_foreign_keys(self.schemas);
        }
        for (name, event) in std::mem::take(&mut self.schemas.events) {
            self.apply_event(&name, &event).map_err(|error| error.of_table(&name))?;
            if let (TableEvent::Redefined(Some(old)), Some(new)) = (&event, self.schemas.catalog.table(&name))
                && row_filter::is_redefined(self.source.context(), old, new)
            {
                self.apply_event(&name, &TableEvent::Refiltered).map_err(|error| error.of_table(&name))?;
            }
            self.schemas.changed.push(name);
        }
        while let Some(name) = self.router.cascades.missed.pop_first() {
            self.take_missed_cascade(&name).map_err(|error| error.of_table(&name))?;
        }
        while let Some(name) = self.router.tables.overflowing() {
            let why = "more of its rows have changed during its snapshot than can be remembered";
            // Another first snapshot would end the same way.
            if self.source.context().can_read_back() {
                self.lose_place(&name, why)
            } else {
                self.read_twice(&name, why)
            }
        }
        for name in self.router.tables.forgotten.drain(..) {
            self.router.emitter.layouts.remove(&name);
        }
        Ok(())
    }

    fn apply_event(&mut self, name: &TableName, event: &TableEvent) -> Result<()> {
        let context = self.source.context().clone();
        let table = self.schemas.catalog.table(name).cloned();
        match (event, &table) {
            (TableEvent::Requested | TableEvent::Refiltered, _) => {}
            (TableEvent::Redefined(_), _) => self.router.cascades.redefine(name, table.as_ref()),
            (TableEvent::Truncated, Some(table)) if self.router.cascades.has_index(name) => {
                self.router.cascades.start_empty(table, false, &mut *self.router.workers)?
            }
            (TableEvent::Created, Some(table))
                if self.router.cascades.is_child(name)
                    && self.schemas.has_foreign_keys_now(table, self.source)? =>
            {
                self.router.cascades.start_empty(table, false, &mut *self.router.workers)?
            }
            _ => self.router.cascades.drop_index(name),
        }
        if self.router.cascades.is_child(name) {
            self.router.cascades.unread.insert(name.clone());
        }
        if !context.captures(name) {
            self.router.cancel(name, self.here);
            return Ok(());
        }
        self.router.emitter.idle_rules.strike([name]);
        if let TableEvent::Requested = event
            && (self.router.resume_clearing(name, &context) || self.reads_after(name))
        {
            return Ok(());
        }
        self.carry_clearing(name, event);
        if let (TableEvent::Refiltered, Some(WayBack::Replay { .. } | WayBack::Snapshot { .. })) =
            (event, self.router.tables.way_back(name))
            && context.publishes_unlogged(name)
        {
            // Those would send only the changes that it has missed.
            let ways = vec![WayBack::Compare { then_read: false }, WayBack::Read];
            self.router
                .tables
                .put_aside(name, until_caught_up(&context, "other rows meet its `where` now", ways));
        }
        let has_messages = self.has_messages(name);
        let why = if has_messages && context.publishes_unlogged(name) {
            event.difference(table.as_deref(), &context.settings.format)
        } else {
            None
        };
        let is_emptied = matches!(event, TableEvent::Truncated | TableEvent::Created);
        if let TableEvent::Truncated = event
            && context.settings.format.truncates
            && self.router.is_followed(name)
        {
            self.router.cancel(name, self.here);
            self.router.tables.take_back(name);
            self.router.emitter.truncate(
                name,
                table.as_ref(),
                self.here.origin.unwrap_or(&Origin::default()),
                self.source,
            )?;
        }
        if self.router.awaits_changes(name) && !matches!(event, TableEvent::Gone) {
            return self.go_on_repairing(name, why.as_deref(), matches!(event, TableEvent::Truncated));
        }
        self.router.cancel(name, self.here);
        if let Some(why) = why {
            self.router.tables.unmark_gone(name);
            return self.repair(name, &why, is_emptied);
        }
        self.router.tables.apply(name, event, has_messages, self.here.resume);
        if let TableEvent::Redefined(old) = event
            && !self.router.tables.can_go_on(name, old.as_deref(), table.as_deref())
        {
            self.lose_place(name, "its key changed during its snapshot");
        }
        Ok(())
    }

    /// A topic that is partly cleared can't be compared. So if its table goes, the next of that name takes the clearing over.
    fn carry_clearing(&mut self, name: &TableName, event: &TableEvent) {
        let Some(layout) = self.router.emitter.layouts.get(name).cloned() else { return };
        match event {
            TableEvent::Gone => self.router.postpone_clearing(name),
            TableEvent::Created | TableEvent::Discovered | TableEvent::Renamed { .. }
                if layout.ways_back.is_some() =>
            {
                if layout.awaits_clearing() {
                    self.router.tables.put_aside(name, until_cleared(self.source.context()));
                }
                self.router.emitter.layouts.set(name, Some(Layout { ways_back: None, ..layout }));
            }
            _ => {}
        }
    }

    /// Takes a request to read a table again, if that must wait for what is under way.
    fn reads_after(&mut self, name: &TableName) -> bool {
        if let Some(WayBack::Repair { then_read, .. }) = self.router.tables.way_back_mut(name) {
            *then_read = true;
        } else if self.router.reads.whole_table() == Some(name)
            && !self.router.repairs.is_repairing(name)
            && let Some(read) = self.router.tables.read_mut(name)
        {
            read.then_repeat = true;
        } else {
            return self.router.awaits_changes(name);
        }
        true
    }

    /// Sets a table aside until consumers have what has changed with no row events. `why` is a clause about it.
    fn repair(&mut self, name: &TableName, why: &str, is_emptied: bool) -> Result<()> {
        let context = self.source.context().clone();
        if self.router.awaits_changes(name) {
            return self.go_on_repairing(name, Some(why), false);
        }
        // Any other way back finds the difference too.
        if self.router.tables.is_aside(name) {
            return Ok(());
        }
        if !context.can_read_back() {
            let is_first = self.start_over(name, why)?;
            self.router.tables.set_snapshot(
                name,
                (!is_emptied).then(|| Snapshot { repeat: !is_first, ..Snapshot::default() }),
            );
            return Ok(());
        }
        tracing::info!("repairing `{name}`: {why}");
        let snapshot = self.router.tables.read(name);
        let is_first = snapshot.is_some_and(|snapshot| !snapshot.repeat);
        let then_read = snapshot.is_some_and(|snapshot| snapshot.repeat || snapshot.then_repeat);
        let missed = self.here.missed(name);
        self.router.ways_back.defer_from(name, &missed, &context);
        self.router.tables.put_aside(
            name,
            until_caught_up(
                &context,
                why,
                vec![WayBack::Repair { missed: Some(missed), is_first, then_read }],
            ),
        );
        Ok(())
    }

    fn start_over(&mut self, name: &TableName, why: &str) -> Result<bool> {
        let origin = Origin::read(&self.here.resume.position, self.source.context().unix_micros());
        let Router { tables, emitter, workers, .. } = &mut *self.router;
        let mut parts = Parts {
            schemas: self.schemas,
            tables,
            emitter,
            source: self.source,
            workers: &mut **workers,
            resume: self.here.resume,
            is_committed: false,
        };
        start_over(
            name,
            [why, "its messages cannot be read back"],
            self.here.origin.unwrap_or(&origin),
            &mut parts,
        )
    }

    /// Takes an event of a table whose changes wait, or flow through a repair. With `why`, rows have changed unseen.
    fn go_on_repairing(&mut self, name: &TableName, why: Option<&str>, is_truncate: bool) -> Result<()> {
        let context = self.source.context().clone();
        self.router.reads.cancel(name);
        if !self.router.repairs.fits(name, self.schemas.catalog.table(name)) {
            self.router.repairs.cancel(name);
            self.router.tables.cancel_repair(name);
        }
        if self.router.repairs.has_folded(name) {
            if why.is_some() {
                self.router.repairs.read(name, &mut self.router.tables);
            }
            return Ok(());
        }
        let mut is_caught_up = self.router.ways_back.is_idle(name)
            || self.router.tables.way_back(name).is_some_and(|way| way.missed().is_none());
        if let (Some(WayBack::Snapshot { .. }), Some(why)) = (self.router.tables.way_back(name), why) {
            is_caught_up = self.start_over(name, why)?;
        }
        if is_caught_up {
            let now = self.here.missed(name);
            self.router.ways_back.defer_from(name, &now, &context);
            match self.router.tables.way_back_mut(name) {
                Some(WayBack::Repair { missed, .. }) => *missed = Some(now),
                Some(WayBack::Snapshot { missed }) => *missed = now,
                _ => {}
            }
        } else {
            if !is_truncate {
                self.router.ways_back.cancel(name);
            }
            if let Some(WayBack::Repair { missed: Some(missed), .. }) = self.router.tables.way_back_mut(name)
            {
                missed.has_gaps |= why.is_some();
            }
        }
        // Only a repair finds such changes.
        if why.is_some()
            && let Some(ways) = self.router.tables.ways_back_mut(name)
            && let [WayBack::Repair { .. }, ..] = ways[..]
        {
            ways.truncate(1);
        }
        Ok(())
    }

    fn take_missed_cascade(&mut self, name: &TableName) -> Result<()> {
        let context = self.source.context().clone();
        tracing::debug!("the index of `{name}` has missed a cascade");
        let is_read = self.router.tables.has_snapshot(name);
        if !context.captures(name) || !context.publishes_unlogged(name) {
            self.router.cascades.unread.insert(name.clone());
            return Ok(());
        }
        let is_in_flight =
            self.router.reads.is_collecting(name) || self.router.reads.whole_table() == Some(name);
        match self.router.tables.way_back(name) {
            Some(WayBack::Repair { .. } | WayBack::Compare { .. }) => self.router.repairs.mark_stale(name),
            None if self.router.tables.is_aside(name) => self.router.repairs.mark_stale(name),
            // A snapshot that has sent nothing will find the result.
            None if is_read && !self.has_messages(name) && !is_in_flight => {
                self.router.cascades.drop_index(name)
            }
            None if !is_read && !self.has_messages(name) && !context.settings.snapshot.new_tables => {}
            _ => {
                if !self.router.awaits_changes(name) {
                    self.router.cancel(name, self.here);
                }
                self.repair(name, "a foreign key may have changed its rows", false)?;
            }
        }
        Ok(())
    }

    /// Takes the news that a table's snapshot no longer knows which rows it has yet to send.
    pub fn lose_place(&mut self, name: &TableName, why: &str) {
        let context = self.source.context();
        self.router.cancel(name, self.here);
        let Some(snapshot) = self.router.tables.read(name) else { return };
        if snapshot.repeat || !context.can_read_back() && !context.can_start_over(name) {
            return self.read_twice(name, why);
        }
        tracing::info!("`{name}` is compared with its topic from here on: {why}");
        let missed = self.here.missed(name);
        self.router.ways_back.defer_from(name, &missed, context);
        self.router.tables.put_aside(
            name,
            until_caught_up(context, why, in_place_of_snapshot(missed, snapshot.then_repeat)),
        );
    }

    fn read_twice(&mut self, name: &TableName, why: &str) {
        self.router.cancel(name, self.here);
        self.source.context().warn_of(
            WarningKind::RepeatedRead,
            name,
            format!("{why}, which starts over; consumers get some rows twice"),
        );
        self.router.tables.set_snapshot(name, Some(Snapshot::repeated()));
    }

    /// Whether consumers may have rows under a name. An outbox's events are not its rows.
    fn has_messages(&self, name: &TableName) -> bool {
        if self.source.context().rules().is_outbox(name) {
            return false;
        }
        let is_taken_over = matches!(self.source.context().settings.startup, Startup::Handover(_));
        self.router.tables.has_messages(name, is_taken_over || self.router.emitter.layouts.contains_key(name))
    }
}

//! Takes each table that is under repair through the phases of its pass.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use tailrace_format::Place;
use tailrace_model::{Change, Code, Origin, Position, Result, Row, Table, TableName};
use tailrace_state::{SetAside, WayBack};

use super::compared::{RowCanonicalizer, tables_per_topic};
use super::fold::Fold;
use super::held::{HeldRows, SharedStore};
use super::pass::{Pass, Phase};
use super::queue::RequestQueue;
use super::request::Suspects;
use super::ways::{Parts, Step, start_over, strike_way};
use crate::context::Context;
use crate::emit::{Emitter, TableOutput};
use crate::jobs::Keeping;
use crate::schemas::Lookup;
use crate::source::Source;
use crate::tables::{TableState, Tables};

/// How many jobs read topics at once.
const FOLDS: usize = 3;

pub(crate) struct Repairs {
    context: Arc<Context>,
    pub requests: RequestQueue,
    passes: BTreeMap<TableName, Pass>,
    /// The number of passes so far.
    count: u32,
    /// What consumers hold of all those tables.
    store: Option<SharedStore>,
    folds: Vec<Fold>,
    /// For a table whose definition is not known, the end of DDL that the stream must first follow.
    not_before: BTreeMap<TableName, Position>,
}

fn is_compared(tables: &Tables, name: &TableName) -> bool {
    matches!(tables.way_back(name), Some(WayBack::Compare { .. } | WayBack::Repair { .. }))
}

impl Repairs {
    pub fn new(context: &Arc<Context>) -> Self {
        Self {
            context: context.clone(),
            requests: RequestQueue::new(context),
            passes: BTreeMap::new(),
            count: 0,
            store: None,
            folds: Vec::new(),
            not_before: BTreeMap::new(),
        }
    }

    /// Whether it has something to send, whatever the stream and the jobs bring.
    pub fn has_leftovers(&self) -> bool {
        self.passes.values().any(|pass| matches!(pass.phase, Phase::OldKeys(_) | Phase::Leftovers(_)))
    }

    pub fn is_repairing(&self, name: &TableName) -> bool {
        self.passes.contains_key(name)
    }

    /// Whether what consumers hold of the table is known, so that its changes can be published even if it is set aside.
    pub fn has_folded(&self, name: &TableName) -> bool {
        self.passes.get(name).is_some_and(|pass| matches!(pass.phase, Phase::Reading | Phase::Leftovers(_)))
    }

    /// Whether its topic has been folded, and the changes that have waited for that are to be sent.
    pub fn is_replaying(&self, name: &TableName) -> bool {
        self.passes.get(name).is_some_and(|pass| pass.phase == Phase::Replaying)
    }

    /// Whether it has a pass that holds under this definition.
    pub fn fits(&self, name: &TableName, table: Option<&Arc<Table>>) -> bool {
        let own = self.passes.get(name).map(|pass| &pass.table.table);
        own.zip(table).is_some_and(|(own, table)| own.columns == table.columns && own.key() == table.key())
    }

    /// Has the table read from its first row.
    pub fn read(&mut self, name: &TableName, tables: &mut Tables) {
        if let Some(pass) = self.passes.get_mut(name) {
            pass.phase = Phase::Reading;
            tables.begin_repair(name);
        }
    }

    /// Call it when such a read begins.
    pub fn begin_read(&mut self, name: &TableName) {
        if let Some(pass) = self.passes.get_mut(name) {
            pass.reads += 1;
            pass.is_stale = false;
        }
    }

    /// Has the table read once more, if a read has begun already.
    pub fn mark_stale(&mut self, name: &TableName) {
        if let Some(pass) = self.passes.get_mut(name) {
            pass.is_stale = true;
        }
    }

    /// Whether the table's rows are counted, which takes them all at one point in the stream.
    pub fn counts_rows(&self, name: &TableName) -> bool {
        self.passes.get(name).is_some_and(|pass| !pass.table.has_key)
    }

    /// Gives up a table's pass. Another begins in its time.
    pub fn cancel(&mut self, name: &TableName) {
        self.passes.remove(name);
        // The table may have a definition now. DDL then waits for its repair, so that must not wait for the DDL.
        self.not_before.remove(name);
    }

    /// See [`Pass::change`].
    #[inline(always)]
    pub fn change(
        &mut self,
        output: &Rc<TableOutput>,
        change: &Change<'_>,
        origin: &Origin<'_>,
        place: Place,
        emitter: &mut Emitter,
    ) -> Result<u64> {
        match self.passes.get_mut(&output.table.name) {
            Some(pass) => pass.change(output, *change, origin, place, emitter),
            None => emitter.change(output, change, place),
        }
    }

    pub fn compare_rows(
        &mut self,
        table: &Arc<Table>,
        source: &mut dyn Source,
        rows: &[Row<'_>],
        origin: &Origin<'_>,
        emitter: &mut Emitter,
    ) -> Result<()> {
        let Some(pass) = self.passes.get_mut(&table.name) else { return Ok(()) };
        let output = emitter.table_output(table, source)?;
        rows.iter().try_for_each(|row| pass.compare_row(&output, *row, origin, emitter))?;
        self.context.observer.failpoint("inside-repair")
    }

    /// Takes a change that came after the point at which a whole table was read.
    pub fn count_change(&mut self, name: &TableName, change: Change<'_>) -> Result<()> {
        let Some(pass) = self.passes.get_mut(name).filter(|pass| !pass.table.has_key) else { return Ok(()) };
        for (row, count) in change.images().into_iter().zip([-1, 1]) {
            row.map_or(Ok(()), |row| pass.count_row(row, count))?;
        }
        Ok(())
    }

    pub fn end_rows(&mut self, name: &TableName) {
        if let Some(pass) = self.passes.get_mut(name) {
            pass.phase = Phase::Leftovers(Vec::new());
        }
    }

    pub fn step(&mut self, parts: &mut Parts<'_, '_>) -> Result<Step> {
        let messages = parts.emitter.batcher.total;
        self.take_folds(parts)?;
        self.sweep(parts)?;
        if self.passes.is_empty() {
            self.store = None;
        }
        self.requests.end_served();
        let tables = &*parts.tables;
        // A snapshot, or another way back, goes first.
        let is_free = |name: &&TableName| {
            !matches!(tables.state(name), TableState::Reading(_)) && tables.way_back(name).is_none()
        };
        let requested = self.requests.tables().filter(is_free);
        let compared = tables.aside().keys().filter(|name| is_compared(tables, name));
        self.not_before.retain(|_, position| *position > parts.resume.position);
        let is_due =
            |name: &&TableName| !self.passes.contains_key(name) && !self.not_before.contains_key(name);
        let names: BTreeSet<_> = requested.chain(compared).filter(is_due).cloned().collect();
        if names.is_empty() || self.folds.len() >= FOLDS {
            return Ok(Step::Done);
        }
        if !parts.is_committed || parts.emitter.batcher.total > messages {
            return Ok(Step::NeedsCommit);
        }
        self.begin(&names, parts).map(|()| Step::Done)
    }

    /// Every message so far must be durable.
    fn begin(&mut self, names: &BTreeSet<TableName>, parts: &mut Parts<'_, '_>) -> Result<()> {
        let context = self.context.clone();
        let reader = if context.can_read_back() { parts.emitter.batcher.output.reader()? } else { None };
        let Some(reader) = reader else {
            return names
                .iter()
                .try_for_each(|name| self.give_up(name, "its messages cannot be read back", parts));
        };
        let mut tables = Vec::new();
        for name in names {
            tables.extend(self.definition(name, parts).map_err(|error| error.of_table(name))?);
        }
        // Those would end the passes.
        if !parts.schemas.events.is_empty() {
            return Ok(());
        }
        let store = match &self.store {
            Some(store) => store.clone(),
            None => self.store.insert(Arc::new(Mutex::new(parts.workers.new_store(Keeping::Never)?))).clone(),
        };
        let first = self.count + 1;
        let sharing = tables_per_topic(&context, &parts.schemas.catalog);
        for table in &tables {
            let name = &table.name;
            let canonicalizer = RowCanonicalizer::new(&context, parts.emitter.zone());
            let compared =
                canonicalizer.table(table, parts.emitter.layouts.get(name), &sharing, parts.source);
            let mut compared = compared.map_err(|error| error.of_table(name))?;
            if let Some(obstacle) = compared.obstacle {
                self.give_up(name, obstacle, parts)?;
                continue;
            }
            parts
                .emitter
                .register(&mut compared.plan, &compared.topic)
                .map_err(|error| error.of_table(name))?;
            // Nothing says which keys of a table that is set aside have changed since the request.
            let suspects = match self.requests.suspects(name) {
                Some(suspects) if suspects.fit(compared.form) && !parts.tables.is_aside(name) => {
                    suspects.clone()
                }
                _ => Suspects::All,
            };
            self.count += 1;
            let mut pass =
                Pass::new(self.count, compared, HeldRows::new(&store, self.count), suspects, canonicalizer);
            pass.is_first =
                matches!(parts.tables.way_back(name), Some(WayBack::Repair { is_first: true, .. }));
            pass.is_requested = self.requests.serving(name).is_some();
            self.passes.insert(name.clone(), pass);
            parts.emitter.batcher.dead_letters.remove(name);
        }
        let passes: Vec<_> = self.passes.values().filter(|pass| pass.number >= first).collect();
        if !passes.is_empty() {
            self.folds.push(Fold::start(&passes, reader, parts)?);
        }
        Ok(())
    }

    /// `None` if the table is gone, or the stream must first get further.
    fn definition(&mut self, name: &TableName, parts: &mut Parts<'_, '_>) -> Result<Option<Arc<Table>>> {
        let at = &parts.resume.position;
        if let Some(WayBack::Repair { .. }) = parts.tables.way_back(name) {
            // The changes that wait have been decoded by it.
            if let Some(table) = parts.schemas.catalog.table(name) {
                return Ok(Some(table.clone()));
            }
        } else if parts.tables.is_aside(name) {
            parts.schemas.expect(name);
            // A change with the binlog turned off may be what it failed on.
            if let Some(tracked) = parts.schemas.catalog.table(name).cloned()
                && let Lookup::Found(table) = parts.schemas.look_up(name, at, parts.source)?
                && tracked.columns != table.columns
            {
                parts.schemas.recover(table, "it was set aside");
            }
        }
        match parts.schemas.for_read(name, at, parts.source)? {
            Lookup::Found(table) => return Ok(Some(table)),
            Lookup::ChangedAt(later) => _ = self.not_before.insert(name.clone(), later),
            Lookup::Missing => self.requests.end_table(name, |_| {}),
        }
        Ok(None)
    }

    fn take_folds(&mut self, parts: &mut Parts<'_, '_>) -> Result<()> {
        for fold in std::mem::take(&mut self.folds) {
            let wanted = fold.wanted(&self.passes);
            match fold.task.next_report() {
                _ if wanted.is_empty() => {}
                None => self.folds.push(fold),
                Some(Err(error))
                    if error.is_retryable() || matches!(error.code(), Code::Disk | Code::Interrupted) =>
                {
                    return Err(error);
                }
                Some(Err(error)) => {
                    error.log();
                    wanted
                        .iter()
                        .try_for_each(|(_, name)| self.give_up(name, &error.report(0).what, parts))?;
                }
                Some(Ok(summary)) => wanted
                    .iter()
                    .try_for_each(|(at, name)| self.take_fold(name, summary.trimmed.contains(at), parts))?,
            }
        }
        Ok(())
    }

    fn take_fold(&mut self, name: &TableName, is_trimmed: bool, parts: &mut Parts<'_, '_>) -> Result<()> {
        let needs_all = match parts.tables.way_back(name) {
            Some(WayBack::Compare { then_read }) => !then_read || self.context.publishes_unlogged(name),
            way => way.is_some(),
        };
        if is_trimmed && needs_all {
            return self.give_up(name, "its topic has lost its beginning", parts);
        }
        if let Some(pass) = self.passes.get_mut(name) {
            pass.is_trimmed = is_trimmed;
            pass.phase = Phase::OldKeys(Vec::new());
            parts.emitter.table_output(&pass.table.table, parts.source)?;
        }
        Ok(())
    }

    fn sweep(&mut self, parts: &mut Parts<'_, '_>) -> Result<()> {
        let sweeps =
            |(_, pass): &(&TableName, &Pass)| matches!(pass.phase, Phase::OldKeys(_) | Phase::Leftovers(_));
        let origin = Origin::read(&parts.resume.position, self.context.unix_micros());
        for name in Vec::from_iter(self.passes.iter().filter(sweeps).map(|(name, _)| name.clone())) {
            let Some(pass) = self.passes.get_mut(&name) else { continue };
            if !pass
                .sweep(self.context.limits.slice_rows, &origin, parts.emitter)
                .map_err(|error| error.of_table(&name))?
            {
                break;
            }
            match (&pass.phase, parts.tables.way_back(&name)) {
                (Phase::OldKeys(_), Some(WayBack::Repair { missed: Some(_), .. })) => {
                    pass.phase = Phase::Replaying
                }
                (Phase::OldKeys(_), _) => self.read(&name, parts.tables),
                _ if pass.is_stale => self.read(&name, parts.tables),
                _ => self.end_pass(&name, parts)?,
            }
        }
        Ok(())
    }

    fn end_pass(&mut self, name: &TableName, parts: &mut Parts<'_, '_>) -> Result<()> {
        let Some(Pass { sent, passed_over, is_requested, is_trimmed, .. }) = self.passes.remove(name) else {
            return Ok(());
        };
        let Parts { tables, emitter, .. } = parts;
        if passed_over == 0 && !is_trimmed && !emitter.batcher.dead_letters.contains_key(name) {
            emitter.note_difference(name, None);
        }
        if is_requested {
            self.requests.end_table(name, |outcome| {
                outcome.sent += sent;
                outcome.passed_over += passed_over;
            });
        }
        match tables.way_back_mut(name) {
            Some(way @ WayBack::Repair { .. }) if passed_over > 0 => *way = WayBack::Read,
            Some(_) if passed_over > 0 => strike_way(
                &self.context,
                tables,
                name,
                "it has no key, and rows that its topic shows unmasked",
            )?,
            _ => {
                tracing::info!("repaired `{name}`; changes: {sent}");
                tables.bring_back(name, None);
            }
        }
        Ok(())
    }

    fn give_up(&mut self, name: &TableName, obstacle: &str, parts: &mut Parts<'_, '_>) -> Result<()> {
        self.passes.remove(name);
        if let Some(SetAside { fault, ways_back, .. }) = parts.tables.aside().get(name).cloned()
            && let [WayBack::Repair { missed: Some(missed), .. }, others @ ..] = &ways_back[..]
            && (others.is_empty() || self.context.publishes_unlogged(name))
        {
            let cascades = parts
                .schemas
                .catalog
                .table(name)
                .is_some_and(|table| self.context.cascading_keys(table).next().is_some());
            // Only a comparison can make up for what such changes leave out.
            if missed.has_gaps || cascades {
                parts
                    .tables
                    .put_aside(name, SetAside { fault, was_unread: false, ways_back: vec![WayBack::Read] });
                return Ok(());
            }
            let origin = Origin::read(&parts.resume.position, self.context.unix_micros());
            let way = match start_over(name, [&fault.what, obstacle], &origin, parts)? {
                true => WayBack::Snapshot { missed: missed.clone() },
                false => WayBack::replay(missed.clone(), true),
            };
            parts
                .tables
                .put_aside(name, SetAside { fault, was_unread: false, ways_back: vec![way, WayBack::Read] });
            return Ok(());
        }
        if is_compared(parts.tables, name) {
            return strike_way(&self.context, parts.tables, name, obstacle);
        }
        self.requests.end_table(name, |outcome| {
            outcome.refusal = Some(format!("`{name}` cannot be compared: {obstacle}"))
        });
        Ok(())
    }
}

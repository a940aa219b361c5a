//! Which tables are under repair, and for whom.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use tailrace_format::Place;
use tailrace_model::{
    Change, Extent, Origin, Position, ReadBack, Result, Row, Table, TableName, Warning, WarningKind,
};
use tailrace_state::WayBack;
use uuid::Uuid;

use super::compared::{RowCanonicalizer, tables_per_topic};
use super::held::HeldRows;
use super::pass::{Pass, Phase};
use super::request::{RepairOutcome, RepairRequest, Suspects};
use super::topic_rows::{TopicEntry, TopicSummary, read_topics};
use super::ways::{Parts, Step, strike_way};
use crate::context::Context;
use crate::emit::{Emitter, TableOutput};
use crate::jobs::{Lane, Task};
use crate::schemas::Lookup;
use crate::tables::{TableState, Tables};

struct Request {
    outcome: RepairOutcome,
    /// The tables that are still to be repaired.
    tables: BTreeMap<TableName, Suspects>,
}

/// The tables that need a repair at one moment have their topics folded together, so that a shared one is read once.
struct Fold {
    task: Task<TopicSummary>,
    tables: Vec<TableName>,
}

pub(crate) struct Repairs {
    context: Arc<Context>,
    /// The first is being served.
    requests: VecDeque<Request>,
    /// Those of the requests that have ended. The caller drains them.
    pub outcomes: Vec<RepairOutcome>,
    passes: BTreeMap<TableName, Pass>,
    fold: Option<Fold>,
    /// The end of DDL that the stream must first follow.
    not_before: Option<Position>,
}

fn is_compared(tables: &Tables, name: &TableName) -> bool {
    matches!(tables.way_back(name), Some(WayBack::Compare { .. }))
}

impl Repairs {
    pub fn new(context: &Arc<Context>) -> Self {
        Self {
            context: context.clone(),
            requests: VecDeque::new(),
            outcomes: Vec::new(),
            passes: BTreeMap::new(),
            fold: None,
            not_before: None,
        }
    }

    /// With a `refusal`, it only gets its outcome.
    pub fn request(&mut self, request: RepairRequest, refusal: Option<String>) {
        let mut tables: BTreeMap<_, _> =
            request.tables.into_iter().map(|table| (table.name, table.suspects)).collect();
        tables.retain(|_, _| refusal.is_none());
        let left_out = tables.extract_if(.., |name, _| !self.context.captures(name)).last();
        let refusal = refusal.or(left_out.map(|(name, _)| format!("the config no longer captures `{name}`")));
        self.requests.push_back(Request {
            outcome: RepairOutcome { id: request.id, refusal, ..RepairOutcome::default() },
            tables,
        });
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Whether it has something to send, whatever the stream and the jobs bring.
    pub fn has_leftovers(&self) -> bool {
        self.passes.values().any(|pass| matches!(pass.phase, Phase::Leftovers(_)))
    }

    /// The request that is being served, if it is for this table.
    pub fn request_for(&self, name: &TableName) -> Option<Uuid> {
        self.requests
            .front()
            .filter(|request| request.tables.contains_key(name))
            .map(|request| request.outcome.id)
    }

    pub fn is_repairing(&self, name: &TableName) -> bool {
        self.passes.contains_key(name)
    }

    /// Whether what consumers hold of the table is known, so that its changes can be published even if it is set aside.
    pub fn has_folded(&self, name: &TableName) -> bool {
        self.passes.get(name).is_some_and(|pass| pass.phase != Phase::Folding)
    }

    /// Whether the table's rows are counted, which takes them all at one point in the stream.
    pub fn counts_rows(&self, name: &TableName) -> bool {
        self.passes.get(name).is_some_and(|pass| !pass.table.has_key)
    }

    /// Gives up a table's pass. Another begins in its time.
    pub fn cancel(&mut self, name: &TableName) {
        self.passes.remove(name);
    }

    /// See [`Pass::change`].
    pub fn change(
        &mut self,
        output: &Rc<TableOutput>,
        change: Change<'_>,
        origin: &Origin<'_>,
        place: Place,
        emitter: &mut Emitter,
    ) -> Result<u64> {
        match self.passes.get_mut(&output.table.name) {
            Some(pass) => pass.change(output, change, origin, place, emitter),
            None => emitter.change(output, change, place),
        }
    }

    pub fn compare_rows(
        &mut self,
        name: &TableName,
        rows: &[Row<'_>],
        origin: &Origin<'_>,
        emitter: &mut Emitter,
    ) -> Result<()> {
        let Some(pass) = self.passes.get_mut(name) else { return Ok(()) };
        rows.iter().try_for_each(|row| pass.compare_row(*row, origin, emitter))?;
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
        self.take_fold(parts)?;
        self.send_leftovers(parts)?;
        if !self.passes.is_empty() {
            return Ok(Step::Done);
        }
        self.fold = None;
        while let Some(Request { outcome, .. }) =
            self.requests.pop_front_if(|request| request.tables.is_empty())
        {
            match &outcome.refusal {
                Some(reason) => {
                    let text = format!(
                        "a repair was not sent whole: {reason}; run `tailrace verify --repair` again"
                    );
                    self.context.warn(Warning::pipeline(WarningKind::RepairDropped, text));
                }
                None => tracing::info!("sent a repair; changes: {}", outcome.sent),
            }
            self.outcomes.push(outcome);
        }
        let tables = &*parts.tables;
        // A snapshot, or another way back, goes first.
        let is_free = |name: &&TableName| {
            !matches!(tables.state(name), TableState::Reading(_)) && tables.way_back(name).is_none()
        };
        let requested =
            self.requests.front().into_iter().flat_map(|request| request.tables.keys()).filter(is_free);
        let compared = tables.aside().keys().filter(|name| is_compared(tables, name));
        let names: BTreeSet<_> = requested.chain(compared).cloned().collect();
        if names.is_empty() || self.not_before.as_ref() > Some(&parts.resume.position) {
            return Ok(Step::Done);
        }
        if !parts.is_committed {
            return Ok(Step::NeedsCommit);
        }
        self.begin(&names, parts).map(|()| Step::Done)
    }

    /// Every message so far must be durable.
    fn begin(&mut self, names: &BTreeSet<TableName>, parts: &mut Parts<'_, '_>) -> Result<()> {
        let context = self.context.clone();
        let reader = if context.settings.format.envelope.is_binary() {
            None
        } else {
            parts.emitter.outbox.output.reader()?
        };
        let Some(reader) = reader else {
            return names
                .iter()
                .try_for_each(|name| self.give_up(name, "its messages cannot be read back", parts.tables));
        };
        let mut tables = Vec::new();
        for name in names {
            tables.extend(self.definition(name, parts).map_err(|error| error.of_table(name))?);
        }
        // Those would end the passes.
        if !parts.schemas.events.is_empty() {
            return Ok(());
        }
        let store = Arc::new(Mutex::new(parts.workers.new_store()?));
        let sharing = tables_per_topic(&context, &parts.schemas.catalog);
        for (at, table) in tables.iter().enumerate() {
            let name = &table.name;
            let canonicalizer = RowCanonicalizer::new(&context, parts.emitter.zone());
            let compared =
                canonicalizer.table(table, parts.emitter.layouts.get(name), &sharing, parts.source);
            let compared = compared.map_err(|error| error.of_table(name))?;
            if let Some(obstacle) = compared.obstacle {
                self.give_up(name, obstacle, parts.tables)?;
                continue;
            }
            // Nothing says which keys of a table that is set aside have changed since the request.
            let suspects = match self.requests.front().and_then(|request| request.tables.get(name)) {
                Some(suspects) if suspects.fit(compared.form) && !parts.tables.is_aside(name) => {
                    suspects.clone()
                }
                _ => Suspects::All,
            };
            let mut pass = Pass::new(compared, HeldRows::new(&store, at), suspects, canonicalizer);
            pass.is_requested = self.request_for(name).is_some();
            self.passes.insert(name.clone(), pass);
        }
        self.start_fold(reader, parts)
    }

    /// `None` if the table is gone, or the stream must first get further.
    fn definition(&mut self, name: &TableName, parts: &mut Parts<'_, '_>) -> Result<Option<Arc<Table>>> {
        let at = &parts.resume.position;
        if parts.tables.is_aside(name) {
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
            Lookup::ChangedAt(later) => self.not_before = Some(later),
            Lookup::Missing => self.end_requested(name, |_| {}),
        }
        Ok(None)
    }

    fn start_fold(&mut self, reader: Box<dyn ReadBack>, parts: &mut Parts<'_, '_>) -> Result<()> {
        if self.passes.is_empty() {
            return Ok(());
        }
        tracing::info!("comparing tables with their topics: {}", self.passes.len());
        // A count must have each change exactly once: from the topic up to here, and from the stream after that.
        let is_counted_live =
            |pass: &&Pass| !pass.table.has_key && !parts.tables.is_aside(&pass.table.table.name);
        let extents =
            self.passes.values().filter(is_counted_live).map(|pass| reader.extent(&pass.table.topic));
        let extents: Vec<Extent> = extents.collect::<Result<_>>()?;
        let tables: Vec<_> = self.passes.values().map(|pass| pass.table.clone()).collect();
        let stores: Vec<_> =
            self.passes.values().map(|pass| (pass.held.clone(), pass.suspects.clone())).collect();
        let task = Task::start(parts.workers, Lane::Own, move |source, _| {
            let context = source.context().clone();
            read_topics(&context, &*reader, &tables, &extents, &mut |at, entry, message| {
                source.check_stop()?;
                let (held, suspects) = &stores[at];
                match entry {
                    TopicEntry::Row { row, .. } if !suspects.may_have(&row.key) => Ok(()),
                    entry => held.fold(entry, message, tables[at].has_key),
                }
            })
        })?;
        self.fold = Some(Fold { task, tables: self.passes.keys().cloned().collect() });
        Ok(())
    }

    fn take_fold(&mut self, parts: &mut Parts<'_, '_>) -> Result<()> {
        let Some(outcome) = self.fold.as_ref().and_then(|fold| fold.task.next_report()) else {
            return Ok(());
        };
        if let Some(outage) = outcome.as_ref().err().filter(|error| error.is_retryable()) {
            return Err(outage.clone());
        }
        let names = self.fold.take().map(|fold| fold.tables).unwrap_or_default();
        for (at, name) in names.iter().enumerate() {
            let Some(pass) = self.passes.get_mut(name) else { continue };
            pass.is_trimmed = outcome.as_ref().is_ok_and(|summary| summary.trimmed.contains(&at));
            let needs_all = parts.tables.way_back(name) == Some(&WayBack::Compare { then_read: false });
            match &outcome {
                Err(error) => self.give_up(name, &error.report(0).what, parts.tables)?,
                Ok(_) if pass.is_trimmed && needs_all => {
                    self.give_up(name, "its topic has lost its beginning", parts.tables)?
                }
                Ok(_) => {
                    pass.phase = Phase::Reading;
                    parts.emitter.table_output(&pass.table.table, parts.source)?;
                    parts.tables.begin_repair(name);
                }
            }
        }
        if let Err(error) = outcome {
            error.log();
        }
        Ok(())
    }

    fn send_leftovers(&mut self, parts: &mut Parts<'_, '_>) -> Result<()> {
        let has_leftovers = |(_, pass): &(&TableName, &mut Pass)| matches!(pass.phase, Phase::Leftovers(_));
        let Some((name, pass)) = self.passes.iter_mut().find(has_leftovers) else { return Ok(()) };
        let name = name.clone();
        let origin = Origin::read(&parts.resume.position, self.context.unix_micros());
        let has_ended = pass.send_leftovers(self.context.limits.slice_rows, &origin, parts.emitter);
        if !has_ended.map_err(|error| error.of_table(&name))? {
            return Ok(());
        }
        let Pass { sent, passed_over, is_requested, .. } = *pass;
        self.passes.remove(&name);
        if is_requested {
            self.end_requested(&name, |outcome| {
                outcome.sent += sent;
                outcome.passed_over += passed_over;
            });
        }
        if passed_over > 0 && is_compared(parts.tables, &name) {
            return strike_way(
                &self.context,
                parts.tables,
                &name,
                "it has no key, and rows that its topic shows unmasked",
            );
        }
        parts.tables.bring_back(&name);
        Ok(())
    }

    fn end_requested(&mut self, name: &TableName, note: impl FnOnce(&mut RepairOutcome)) {
        if let Some(request) = self.requests.front_mut()
            && request.tables.remove(name).is_some()
        {
            note(&mut request.outcome);
        }
    }

    fn give_up(&mut self, name: &TableName, obstacle: &str, tables: &mut Tables) -> Result<()> {
        self.passes.remove(name);
        if is_compared(tables, name) {
            return strike_way(&self.context, tables, name, obstacle);
        }
        self.end_requested(name, |outcome| {
            outcome.refusal = Some(format!("`{name}` cannot be compared: {obstacle}"))
        });
        Ok(())
    }
}

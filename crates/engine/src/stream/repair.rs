//! Sends a repair. The stream stands still meanwhile, so the whole repair has one place in it.
//!
//! Each mend leads to a row as it was at the repair's starting point. A key that the stream has published since
//! is passed over. A table that is set aside has had nothing published, so all its mends are sent, and then its
//! changes since that point.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use tailrace_format::Place;
use tailrace_format::decode::Row;
use tailrace_model::{Change, Code, Error, Origin, Result, RowBuf, TableName, Value, Warning, WarningKind};

use super::Stream;
use crate::changes::read_changes;
use crate::publish::{Outlet, plans};
use crate::verify::repair::{self, Mend, Plan, Sent};
use crate::verify::subject::Press;
use crate::{RepairOutcome, faults, requests, start};

/// The mends that one reading of the binlog is held against.
const BATCH_BYTES: usize = 16 << 20;
const FINISHED: u64 = u64::MAX;

struct Run<'a> {
    path: &'a Path,
    plan: Plan,
    has_moved: bool,
    /// Which tables are set aside.
    aside: Vec<bool>,
    staying: &'a [TableName],
    /// Tables that DDL has changed since.
    altered: HashSet<usize>,
    /// By table, and by whether every column may be null.
    outlets: HashMap<(usize, bool), Rc<Outlet>>,
    /// The changes so far, and those of them that were committed before a restart.
    seen: u64,
    done: u64,
    since: u64,
    outcome: RepairOutcome,
}

impl Stream<'_> {
    /// Returns false if the stream must first get further. The tables in `staying` remain set aside.
    pub(super) fn repair(&mut self, path: &Path, staying: &[TableName]) -> Result<bool> {
        let (plan, mends) = repair::open(path)?;
        let (from, here, head) = (&plan.from, &self.resume, &self.checkpoint.head);
        let has_moved =
            (&from.server, &from.position, &from.gtids) != (&here.server, &here.position, &here.gtids);
        let is_elsewhere = !from.server.is_empty() && from.server != self.source.server.id;
        let mut outcome = RepairOutcome { id: plan.id, ..RepairOutcome::default() };
        if head.era != plan.id && (head.era, head.repaired) != plan.after || is_elsewhere {
            outcome.refusal = Some("a snapshot, another repair or a failover has come between".to_owned());
        } else if plan.rules != repair::fingerprint(self.settings) {
            outcome.refusal =
                Some("the rules that hide columns have changed since it was worked out".to_owned());
        } else if here.partial.is_some()
            || has_moved && (here.server.is_empty() || here.position < from.position)
        {
            return Ok(false);
        } else {
            let done = if head.era == plan.id { head.repaired } else { 0 };
            let aside = plan.tables.iter().map(|table| self.is_aside(&table.name)).collect();
            let (altered, outlets, since) = (HashSet::new(), HashMap::new(), self.publisher.out.bytes);
            let mut run = Run {
                path,
                plan,
                has_moved,
                aside,
                staying,
                altered,
                outlets,
                seen: 0,
                done,
                since,
                outcome,
            };
            self.commit()?;
            match (done != FINISHED).then(|| self.send_repair(&mut run, mends)) {
                Some(Err(error)) if error.is_retryable() || error.code() == Code::Interrupted => {
                    return Err(error);
                }
                // A repair that can't be sent must not stop the stream. What the sink holds of it is dropped.
                Some(Err(error)) => {
                    crate::log_error(&error);
                    self.end_repair(RepairOutcome {
                        refusal: Some(error.fault(0).what),
                        sent: 0,
                        ..run.outcome
                    });
                    self.options.monitor.write(&self.settings.folder);
                    return requests::remove(path).and(Err(Error::reopen("a repair has failed")));
                }
                _ => outcome = run.outcome,
            }
        }
        self.commit()?;
        self.end_repair(outcome);
        Ok(true)
    }

    fn end_repair(&self, outcome: RepairOutcome) {
        match &outcome.refusal {
            Some(reason) => {
                let text =
                    format!("a repair was not sent whole: {reason}; run `tailrace verify --repair` again");
                self.options.monitor.warn(Warning::pipeline(WarningKind::RepairDropped, text));
            }
            None => tracing::info!("sent a repair; changes: {}", outcome.sent),
        }
        self.options.monitor.update(|status| status.last_repair = Some(outcome));
    }

    fn send_repair(
        &mut self,
        run: &mut Run<'_>,
        mut mends: impl Iterator<Item = Result<Mend>>,
    ) -> Result<()> {
        loop {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while bytes < BATCH_BYTES
                && let Some(mend) = mends.next().transpose()?
            {
                bytes += 256
                    + 2 * mend.key.len()
                    + [&mend.held, &mend.wanted]
                        .into_iter()
                        .flatten()
                        .map(|sent| sent.row.len())
                        .sum::<usize>();
                batch.push(mend);
            }
            // No Kafka transaction may wait for the binlog.
            self.split_repair(run)?;
            let untouched = self.untouched(run, &batch)?;
            for mend in &batch {
                let is_aside = *run
                    .aside
                    .get(mend.table)
                    .ok_or_else(|| requests::unusable(run.path, "it names no table"))?;
                if run.altered.contains(&mend.table)
                    || !is_aside && !untouched.contains(&(mend.table, mend.key.clone()))
                {
                    run.outcome.passed_over += 1;
                } else if self.is_next(run)? {
                    self.mend(run, mend)?;
                }
            }
            if bytes < BATCH_BYTES {
                break;
            }
        }
        self.bring_back(run)?;
        if let Some(&at) = run.altered.iter().next() {
            run.outcome.refusal =
                Some(format!("DDL has changed `{}` since it was compared", run.plan.tables[at].name));
        }
        self.checkpoint.note_repair(run.plan.id, FINISHED);
        Ok(())
    }

    fn split_repair(&mut self, run: &mut Run<'_>) -> Result<()> {
        self.checkpoint.note_repair(run.plan.id, run.seen.max(run.done));
        self.commit()?;
        faults::point("inside-repair");
        run.since = self.publisher.out.bytes;
        self.options.stop.check(std::time::Duration::ZERO)
    }

    /// Counts a change, and returns whether it is still to be sent.
    fn is_next(&mut self, run: &mut Run<'_>) -> Result<bool> {
        if run.seen > run.done && self.must_split(run.since) {
            self.split_repair(run)?;
        }
        run.seen += 1;
        run.outcome.sent += 1;
        Ok(run.seen > run.done)
    }

    /// Those of the mends' keys that no change has touched since the repair's starting point.
    fn untouched(&mut self, run: &mut Run<'_>, mends: &[Mend]) -> Result<HashSet<(usize, String)>> {
        let mut keys: HashSet<_> = mends.iter().map(|mend| (mend.table, mend.key.clone())).collect();
        if run.has_moved {
            let mut press = Press::new(self.settings, self.publisher.encoder.zone());
            let subjects = run.plan.tables.iter().map(|table| press.subject(&mut self.source, table));
            let subjects: Vec<_> = subjects.collect::<Result<_>>()?;
            let range = (start::dump_from(&run.plan.from), &self.resume.position);
            run.altered =
                read_changes(self.source.twin()?, &run.plan.tables, range, &mut |at, change, _| {
                    change.images().into_iter().flatten().try_for_each(|row| {
                        press.row(&subjects[at], row, &mut |imprint, _| {
                            keys.remove(&(at, String::from_utf8_lossy(&imprint.key).into_owned()));
                            Ok(())
                        })
                    })
                })?
                .altered;
            self.commit()?;
        }
        Ok(keys)
    }

    fn mend_outlet(&mut self, run: &mut Run<'_>, at: usize, is_loose: bool) -> Result<Rc<Outlet>> {
        if let Some(outlet) = run.outlets.get(&(at, is_loose)) {
            return Ok(outlet.clone());
        }
        let table = &run.plan.tables[at];
        self.outlet(table)?;
        let shape = plans::shape(self.settings, &mut self.source, table)?;
        let outlet = self.publisher.verbatim_outlet(
            table,
            if is_loose { shape.all_nullable() } else { shape },
            &self.source,
        )?;
        run.outlets.insert((at, is_loose), outlet.clone());
        Ok(outlet)
    }

    fn mend(&mut self, run: &mut Run<'_>, mend: &Mend) -> Result<()> {
        let mut outlet = self.mend_outlet(run, mend.table, false)?;
        let (mut rows, mut is_loose) = ([RowBuf::default(), RowBuf::default()], false);
        for (sent, out) in [&mend.held, &mend.wanted].into_iter().zip(&mut rows) {
            let Some(Sent { row, .. }) = sent else { continue };
            let row: Row = serde_json::from_str(row).map_err(|error| requests::unusable(run.path, error))?;
            for column in outlet.plan.shape().columns() {
                let json = row.get(&column.name).filter(|json| *json != "null");
                is_loose |= json.is_none() && !column.nullable;
                out.push(json.map_or(Value::Null, Value::text));
            }
            // The place of a shard's name.
            out.push(Value::Null);
        }
        if is_loose && self.settings.format.schemas {
            outlet = self.mend_outlet(run, mend.table, true)?;
        }
        let (change, addresses) = match (&mend.held, &mend.wanted) {
            (Some(held), Some(wanted)) => {
                (Change::Update { before: rows[0].row(), after: rows[1].row() }, [held, wanted])
            }
            (Some(held), None) => (Change::Delete(rows[0].row()), [held, held]),
            (None, Some(wanted)) => (Change::Insert(rows[1].row()), [wanted, wanted]),
            (None, None) => return Err(requests::unusable(run.path, "it has a change with no row")),
        };
        self.publisher.begin(&outlet, &Origin::read(&self.resume.position, crate::now() / 1000));
        self.publisher.mend(&outlet, change, addresses.map(Sent::address))
    }

    fn bring_back(&mut self, run: &mut Run<'_>) -> Result<()> {
        let is_back = |at: &usize| {
            run.aside[*at] && !run.altered.contains(at) && !run.staying.contains(&run.plan.tables[*at].name)
        };
        let tables: Vec<_> =
            (0..run.aside.len()).filter(is_back).map(|at| run.plan.tables[at].clone()).collect();
        if run.has_moved && !tables.is_empty() {
            let outlets: Vec<_> = tables.iter().map(|table| self.outlet(table)).collect::<Result<_>>()?;
            let (from, until) = (run.plan.from.clone(), self.resume.position.clone());
            read_changes(
                self.source.twin()?,
                &tables,
                (start::dump_from(&from), &until),
                &mut |at, change, origin| {
                    if !outlets[at].plan.skips(&change) && self.is_next(run)? {
                        self.publisher.begin(&outlets[at], origin);
                        self.publisher.change(&outlets[at], change, Place::default())?;
                    }
                    Ok(())
                },
            )?;
        }
        for table in tables {
            let name = table.name.clone();
            if self
                .checkpoint
                .catalog
                .table(&table.name)
                .is_none_or(|tracked| tracked.columns != table.columns)
            {
                self.recover(table, "it was set aside");
            }
            self.has_caught_up(&name);
        }
        Ok(())
    }
}

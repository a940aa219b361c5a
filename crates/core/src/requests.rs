//! What commands ask of a pipeline, and how each request comes to take effect once.
//!
//! A request is stored outside the checkpoint until its outcome replaces it, so every attempt is given it again. The
//! commit in which it takes effect also notes its id, and a later attempt then only repeats the outcome. A repair needs no
//! such note: what it has sent no longer differs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tailrace_model::sql::Condition;
use tailrace_model::{Code, Result, TableName};
use tailrace_state::{Head, Snapshot, Verified};
use uuid::Uuid;

use crate::reads::check_condition;
use crate::repair::{Outcome, RepairRequest, RequestedTable};
use crate::table_events::TableEvents;
use crate::tables::{TableEvent, TableState};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Snapshot {
        tables: Vec<TableName>,
        /// It makes the request a backfill.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        condition: Option<Condition>,
    },
    Repair {
        tables: Vec<RequestedTable>,
    },
    /// What `verify` has found: the number of rows that differ in each table, and the totals if `verify.every` has run it.
    Verified {
        tables: Vec<(TableName, u64)>,
        scheduled: Option<Verified>,
    },
}

/// The requests of one attempt.
pub(crate) struct Requests<'a> {
    /// Those that this attempt has acted on.
    seen: BTreeSet<Uuid>,
    /// The caller drains them, and must commit before it hands them on.
    pub outcomes: Vec<Outcome>,
    /// The repairs that earlier attempts have failed on, each with the reason.
    pub failed_repairs: &'a mut BTreeMap<Uuid, String>,
}

impl<'a> Requests<'a> {
    pub fn new(failed_repairs: &'a mut BTreeMap<Uuid, String>) -> Self {
        Self { seen: BTreeSet::new(), outcomes: Vec::new(), failed_repairs }
    }

    pub fn take(
        &mut self,
        pending: &[(Uuid, &Request)],
        head: &mut Head,
        events: &mut TableEvents<'_, '_>,
    ) -> Result<()> {
        let ids = BTreeSet::from_iter(pending.iter().map(|(id, _)| *id));
        head.requests.retain(|id| ids.contains(id));
        self.seen.retain(|id| ids.contains(id));
        for &(id, request) in pending {
            let waits = matches!(request, Request::Snapshot { tables, condition: Some(_) }
                if !head.requests.contains(&id) && tables.iter().any(|name| is_busy(name, events)));
            if waits || !self.seen.insert(id) {
                continue;
            }
            let mut outcome = Outcome { id, ..Outcome::default() };
            match request {
                Request::Repair { tables } => {
                    self.repair(RepairRequest { id, tables: tables.clone() }, events);
                    continue;
                }
                _ if head.requests.contains(&id) => {}
                Request::Snapshot { tables, condition: None } => {
                    outcome.refusal = read_again(tables, events)?
                }
                Request::Snapshot { tables, condition: Some(condition) } => {
                    outcome.refusal = backfill(tables, condition, events)?
                }
                Request::Verified { tables, scheduled } => {
                    for (name, rows) in tables {
                        let cause =
                            (*rows > 0).then(|| format!("`verify` has found rows that differ: {rows}"));
                        events.router.emitter.note_difference(name, cause);
                    }
                    head.verified = scheduled.or(head.verified);
                }
            }
            if !head.requests.contains(&id) {
                head.requests.push(id);
            }
            self.outcomes.push(outcome);
        }
        Ok(())
    }

    fn repair(&mut self, request: RepairRequest, events: &mut TableEvents<'_, '_>) {
        let refusal = self.failed_repairs.remove(&request.id);
        if refusal.is_none() {
            for table in &request.tables {
                events.router.resume_clearing(&table.name, events.source.context());
            }
        }
        events.router.repairs.requests.push(request, refusal);
    }
}

/// Returns why some table is not read.
fn read_again(names: &[TableName], events: &mut TableEvents<'_, '_>) -> Result<Option<String>> {
    events.source.context().observer.failpoint("take-snapshot-request")?;
    let mut refusal = None;
    for name in names {
        if events.source.context().captures(name) {
            tracing::info!("reading `{name}` again, as requested");
            events.schemas.expect(name);
            events.schemas.events.push((name.clone(), TableEvent::Requested));
        } else {
            tracing::warn!("ignoring the request to read `{name}`, which this pipeline does not capture");
            refusal = Some(not_captured(name));
        }
    }
    events.apply().map(|()| refusal)
}

fn not_captured(name: &TableName) -> String {
    format!("the running config does not capture `{name}`; `tailrace reload` applies a new one")
}

/// Whether the pipeline is reading or repairing a table. A backfill then waits, since a table has one read at a time.
fn is_busy(name: &TableName, events: &TableEvents<'_, '_>) -> bool {
    let tables = &events.router.tables;
    matches!(tables.state(name), TableState::Reading(_))
        || tables.way_back(name).is_some()
        || events.router.repairs.is_repairing(name)
}

/// Returns why no table is read.
fn backfill(
    names: &[TableName],
    condition: &Condition,
    events: &mut TableEvents<'_, '_>,
) -> Result<Option<String>> {
    for name in names {
        let refusal = match events.schemas.catalog.table(name) {
            _ if !events.source.context().captures(name) => not_captured(name),
            _ if events.router.tables.is_aside(name) => {
                format!(
                    "`{name}` is set aside, and only a snapshot of all its rows or a repair brings it back"
                )
            }
            None => format!("the pipeline does not know the columns of `{name}` yet"),
            Some(table) => match check_condition(events.source, table, condition) {
                Ok(()) => continue,
                Err(error) if matches!(error.code(), Code::RequestRefused | Code::MysqlGrant) => {
                    error.summary()
                }
                Err(error) => return Err(error),
            },
        };
        tracing::warn!("ignoring the request for a backfill: {refusal}");
        return Ok(Some(refusal));
    }
    for name in names {
        tracing::info!("reading the rows of `{name}` that meet a condition, as requested");
        let snapshot = Snapshot { condition: Some(condition.clone()), ..Snapshot::repeated() };
        events.router.tables.set_snapshot(name, Some(snapshot));
    }
    Ok(None)
}

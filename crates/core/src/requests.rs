//! What commands ask of a pipeline, and how each request comes to take effect once.
//!
//! A request is stored outside the checkpoint until its outcome replaces it, so every attempt is given it again. The
//! commit in which it takes effect also notes its id, and a later attempt then only repeats the outcome. A repair needs no
//! such note: what it has sent no longer differs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tailrace_model::{Result, TableName};
use tailrace_state::{Head, Verified};
use uuid::Uuid;

use crate::repair::{Outcome, RepairRequest, RequestedTable};
use crate::table_events::TableEvents;
use crate::tables::TableEvent;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Snapshot {
        tables: Vec<TableName>,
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
            if !self.seen.insert(id) {
                continue;
            }
            let mut outcome = Outcome { id, ..Outcome::default() };
            match request {
                Request::Repair { tables } => {
                    self.repair(RepairRequest { id, tables: tables.clone() }, events);
                    continue;
                }
                _ if head.requests.contains(&id) => {}
                Request::Snapshot { tables } => outcome.refusal = read_again(tables, events)?,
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
        events.router.repairs.request(request, refusal);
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
            refusal = Some(format!(
                "the running config does not capture `{name}`; `tailrace reload` applies a new one"
            ));
        }
    }
    events.apply().map(|()| refusal)
}

//! The requests for repairs, which are served one at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tailrace_model::{TableName, Warning, WarningKind};
use uuid::Uuid;

use super::request::{Outcome, RepairRequest, Suspects};
use crate::context::Context;

struct Request {
    outcome: Outcome,
    /// The tables that are still to be repaired.
    tables: BTreeMap<TableName, Suspects>,
}

pub(crate) struct RequestQueue {
    context: Arc<Context>,
    /// The first is being served.
    requests: VecDeque<Request>,
    /// Those of the requests that have ended. The caller drains them.
    pub outcomes: Vec<Outcome>,
}

impl RequestQueue {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), requests: VecDeque::new(), outcomes: Vec::new() }
    }

    /// With a `refusal`, it only gets its outcome.
    pub fn push(&mut self, request: RepairRequest, refusal: Option<String>) {
        let mut tables: BTreeMap<_, _> =
            request.tables.into_iter().map(|table| (table.name, table.suspects)).collect();
        tables.retain(|_, _| refusal.is_none());
        let left_out = tables.extract_if(.., |name, _| !self.context.captures(name)).last();
        let refusal = refusal.or(left_out.map(|(name, _)| format!("the config no longer captures `{name}`")));
        self.requests.push_back(Request {
            outcome: Outcome { id: request.id, refusal, ..Outcome::default() },
            tables,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// The request that is being served, if it is for this table.
    pub fn serving(&self, name: &TableName) -> Option<Uuid> {
        self.requests
            .front()
            .filter(|request| request.tables.contains_key(name))
            .map(|request| request.outcome.id)
    }

    /// The tables that it still needs.
    pub(super) fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.requests.front().into_iter().flat_map(|request| request.tables.keys())
    }

    pub(super) fn suspects(&self, name: &TableName) -> Option<&Suspects> {
        self.requests.front()?.tables.get(name)
    }

    /// Takes a table off the request that is being served, if it is there.
    pub(super) fn end_table(&mut self, name: &TableName, note: impl FnOnce(&mut Outcome)) {
        if let Some(request) = self.requests.front_mut()
            && request.tables.remove(name).is_some()
        {
            note(&mut request.outcome);
        }
    }

    /// Ends the first requests, as far as they have no tables left.
    pub(super) fn end_served(&mut self) {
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
    }
}

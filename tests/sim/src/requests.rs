//! The control records, and what must hold for each request: it takes effect before its outcome, and never after.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use tailrace_core::repair::{RequestedTable, Suspects};
use tailrace_core::{Pipeline, Request};
use tailrace_model::{Result, TableName};
use uuid::Uuid;

use crate::ports::Shared;
use crate::world::{World, killed};

struct Stored {
    request: Request,
    /// For a repair, what its tables were excused for when it was made.
    excuses: BTreeMap<TableName, u64>,
    was_taken: bool,
    /// The pipeline has given an outcome, which a crash has kept from being stored.
    was_done: bool,
}

pub struct Requests {
    world: Shared<World>,
    /// At most one of them is for a snapshot.
    pending: BTreeMap<Uuid, Stored>,
    count: u128,
    is_exact: bool,
}

impl Requests {
    pub fn new(world: &Shared<World>, is_exact: bool) -> Self {
        Self { world: world.clone(), pending: BTreeMap::new(), count: 0, is_exact }
    }

    pub fn has_repair(&self) -> bool {
        self.pending.values().any(|stored| matches!(stored.request, Request::Repair { .. }))
    }

    pub fn has_snapshot(&self) -> bool {
        self.pending.values().any(|stored| matches!(stored.request, Request::Snapshot { .. }))
    }

    fn store(&mut self, request: Request, excuses: BTreeMap<TableName, u64>) {
        tracing::debug!("requested: {request:?}");
        self.count += 1;
        self.pending.insert(
            Uuid::from_u128(self.count),
            Stored { request, excuses, was_taken: false, was_done: false },
        );
    }

    pub fn ask_for_snapshot(&mut self, table: TableName) {
        self.store(Request::Snapshot { tables: vec![table], condition: None }, BTreeMap::new());
    }

    pub fn ask_for_repair(&mut self, tables: Vec<TableName>) {
        let mut excuses = self.world.borrow().consumer.excused.clone();
        excuses.retain(|table, _| tables.contains(table));
        let tables =
            tables.into_iter().map(|name| RequestedTable { name, suspects: Suspects::All }).collect();
        self.store(Request::Repair { tables }, excuses);
    }

    /// Gives the pipeline the requests that have no outcome yet, and stores the outcomes that it has.
    pub fn serve(&mut self, pipeline: &mut Pipeline<'_>) -> Result<()> {
        let signals = self.world.borrow().signals.clone();
        let before = signals.requests_taken.load(Relaxed);
        let handed = pipeline
            .take_requests(&Vec::from_iter(self.pending.iter().map(|(id, stored)| (*id, &stored.request))));
        let is_taken = signals.requests_taken.load(Relaxed) > before;
        for stored in
            self.pending.values_mut().filter(|stored| matches!(stored.request, Request::Snapshot { .. }))
        {
            stored.was_taken |= is_taken;
            if is_taken && stored.was_done {
                self.world.borrow_mut().require(Err(format!("{:?} is done twice", stored.request)));
            }
        }
        handed?;
        for outcome in pipeline.take_outcomes()? {
            let world = &mut *self.world.borrow_mut();
            let Some(stored) = self.pending.get_mut(&outcome.id) else { continue };
            stored.was_done = true;
            if let (Request::Snapshot { tables, .. }, None) = (&stored.request, &outcome.refusal) {
                let committed = &world.committed;
                let is_kept =
                    |table| committed.snapshots.contains_key(table) || committed.aside.contains_key(table);
                if !stored.was_taken || is_taken && self.is_exact && !tables.iter().all(is_kept) {
                    world.require(Err(format!("{:?} is acknowledged, and lost", stored.request)));
                }
            } else if outcome.refusal.is_none() && self.is_exact {
                let World { consumer, committed, .. } = world;
                consumer.excused.retain(|table, excuse| {
                    stored.excuses.get(table) != Some(excuse) || committed.snapshots.contains_key(table)
                });
            }
            if world.strikes("a crash comes before an outcome is stored", 100) {
                world.is_dead = true;
                return Err(killed());
            }
            self.pending.remove(&outcome.id);
        }
        Ok(())
    }
}

//! Counts a transaction's rows and records, by which a restart goes on inside it.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use tailrace_format::{Order, Place};
use tailrace_model::{Change, Origin, Result, TableName};

use crate::emit::TableOutput;
use crate::router::{Routed, Router};

/// How far a transaction has got with one table.
#[derive(Default)]
pub(super) struct TableCursor {
    pub seen: u64,
    /// Rows that were committed before a restart.
    pub done: u64,
    /// See [`tailrace_state::Partial::unfinished`].
    pub sent: Option<u32>,
    pub records: u64,
    /// The rows before the last that made a record.
    pub before_last: u64,
}

#[derive(Default)]
pub(super) struct Counts {
    /// The index of each table's cursor.
    pub places: HashMap<Rc<TableName>, usize>,
    pub tables: Vec<TableCursor>,
    /// The records of all tables.
    pub records: u64,
    /// A restart could not go back to just before the last record: a foreign key has caused it, or later rows count.
    pub is_last_final: bool,
}

impl Counts {
    pub fn place(&mut self, name: &Rc<TableName>) -> usize {
        *self.places.entry(name.clone()).or_insert_with(|| {
            self.tables.push(TableCursor::default());
            self.tables.len() - 1
        })
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&Rc<TableName>, &TableCursor)> {
        BTreeMap::from_iter(&self.places).into_iter().map(|(name, &at)| (name, &self.tables[at]))
    }

    /// Publishes what a route has left of a change to the table at this place, and returns whether that was anything.
    #[inline(always)]
    pub fn publish(
        &mut self,
        at: usize,
        routed: Routed,
        message: Pending<'_>,
        router: &mut Router,
    ) -> Result<bool> {
        let Pending { output, change, origin, row } = message;
        match routed {
            Routed::Nothing => return Ok(false),
            Routed::Read => return router.emitter.early_read(output, change.row()).map(|()| false),
            Routed::Change | Routed::ReadAndChange => {}
        }
        if self.records == 0 {
            router.emitter.transaction_notice(origin, None)?;
        }
        if let (Routed::ReadAndChange, [Some(before), _]) = (routed, change.images()) {
            router.emitter.early_read(output, before)?;
        }
        let table = &mut self.tables[at];
        let place =
            Place { row, order: Some(Order { in_transaction: self.records, in_table: table.records }) };
        let made = router.publish(output, change, origin, place)?;
        table.records += made;
        self.records += made;
        Ok(made > 0)
    }
}

pub(super) struct Pending<'a> {
    pub output: &'a Rc<TableOutput>,
    pub change: &'a Change<'a>,
    pub origin: &'a Origin<'a>,
    /// The row's index in its event.
    pub row: u32,
}

//! What every envelope does.

use std::fmt::Debug;

use tailrace_model::{Change, Content, Draft, Origin, Registry, Result, Route, Row, TableName, Warning};

use crate::{SchemaChange, Subjects, TablePlan};

/// Takes each message while its buffers are still borrowed.
pub type Emit<'a> = dyn FnMut(Draft<'_>) -> Result<()> + 'a;

/// The same, with the one table that a schema change is about, if there is one.
pub type EmitDdl<'a> = dyn FnMut(Option<&TableName>, Draft<'_>) -> Result<()> + 'a;

/// How many records of a transaction came before a change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Order {
    pub in_transaction: u64,
    pub in_table: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    /// The row's index in its binlog event.
    pub row: u32,
    /// `None` for a row that is in no transaction.
    pub order: Option<Order>,
}

impl Place {
    /// The place after this many more records.
    #[must_use]
    pub fn after(self, records: u64) -> Self {
        let later = |order: Order| Order {
            in_transaction: order.in_transaction + records,
            in_table: order.in_table + records,
        };
        Self { order: self.order.map(later), ..self }
    }
}

/// What names a table's subjects.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub strategy: Subjects,
    pub topic: &'a str,
}

/// Where a message is written.
#[derive(Debug, Default)]
pub(crate) struct Buffers {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub scratch: Vec<u8>,
    pub warnings: Vec<Warning>,
    /// The sink has no use for keys, so they need not be written.
    pub skips_keys: bool,
}

/// Empties a piece of the text that the rows of one event share. A long statement must not hold its memory for good.
pub(crate) fn reset(piece: &mut Vec<u8>) -> &mut Vec<u8> {
    piece.clear();
    piece.shrink_to(1 << 16);
    piece
}

/// One envelope. Times are in nanoseconds since 1970.
pub(crate) trait EnvelopeWriter: Debug + Send {
    /// Adds to a plan what this envelope needs of the table. `stem` begins the names of its schemas.
    fn prepare(&self, plan: &mut TablePlan, stem: &[&str]) -> Result<()>;

    fn register(&self, plan: &mut TablePlan, subject: Subject<'_>, registry: &mut dyn Registry)
    -> Result<()>;

    /// Writes ahead the text that a group of changes to one table shares.
    fn begin(&mut self, plan: &TablePlan, origin: &Origin<'_>, now: i64);

    /// Returns how many records the change counts as in its transaction.
    fn change(
        &mut self,
        plan: &TablePlan,
        change: &Change<'_>,
        place: Place,
        out: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<u64>;

    /// Hands over the JSON that a reader makes of each of a row's values.
    fn values(
        &self,
        plan: &TablePlan,
        row: Row<'_>,
        out: &mut Buffers,
        take: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        for field in &plan.row.fields {
            out.value.clear();
            plan.write_field(field, row.get(field.column), &mut out.value, &mut out.warnings)?;
            take(&out.value);
        }
        Ok(())
    }

    /// Writes the value for a TRUNCATE. `None` if the envelope has no such message.
    fn truncate(&mut self, plan: &TablePlan, out: &mut Buffers) -> Result<Option<Content>>;

    /// `None` if the envelope has no messages of its own for DDL. Its consumers then get Debezium's.
    fn schema_change(
        &mut self,
        _: &SchemaChange<'_>,
        _: &Origin<'_>,
        _now: i64,
        _: &mut EmitDdl<'_>,
    ) -> Option<Result<()>> {
        None
    }

    /// Writes the message before a table's first snapshot row, or after its last, if the envelope has one.
    fn snapshot_mark(&mut self, _: &TablePlan, _is_end: bool, _: &mut Buffers) -> Option<Route> {
        None
    }

    /// Changes the value of the last change into that of a transaction's last, if the envelope tells them apart.
    fn mark_commit(&self, _value: &mut Vec<u8>) {}

    /// The last number that it has given a message, if it counts them across restarts.
    fn last_version(&self) -> u64 {
        0
    }
}

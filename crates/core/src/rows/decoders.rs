//! The decoders and buffers that rows pass.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use tailrace_binlog::row::Scratch;
use tailrace_model::{Result, RowBuf, Table, TableName};

use super::counts::Counts;
use crate::context::Context;
use crate::emit::{Emitter, TableOutput};
use crate::encode_ahead::HeldRows;
use crate::schemas::{Decoders, Schemas, TableMapEntry};
use crate::source::Source;

pub(super) type Entry = TableMapEntry<Rc<TableOutput>>;
pub(super) type TableMaps = HashMap<u64, Rc<Entry>>;
pub(super) type Decoder = crate::schemas::Decoder<Rc<TableOutput>>;

/// What lasts from one transaction to the next.
pub(crate) struct RowDecoders {
    pub(super) decoders: Decoders<Rc<TableOutput>>,
    /// The outputs of the tables that cascades have reached.
    children: BTreeMap<TableName, Rc<TableOutput>>,
    pub(super) images: [RowBuf; 2],
    /// The JSON of a row that its decoder has printed.
    pub(super) printed: Vec<u8>,
    pub(super) scratch: Scratch,
    pub encoded: Option<HeldRows>,
    /// The memory of the last transaction's cursor.
    pub(super) spare: (TableMaps, Counts),
}

impl RowDecoders {
    pub fn new(context: &Context) -> Self {
        Self {
            encoded: context.limits.encode_ahead.filter(|_| !context.sink.takes_rows).map(HeldRows::new),
            decoders: Decoders::new(),
            children: BTreeMap::new(),
            images: Default::default(),
            printed: Vec::new(),
            scratch: Scratch::default(),
            spare: Default::default(),
        }
    }

    pub fn forget_changed(&mut self, schemas: &mut Schemas<'_>) {
        for name in schemas.changed.drain(..) {
            self.decoders.forget(&name);
            self.children.remove(&name);
        }
    }

    pub(super) fn child_output(
        &mut self,
        table: &Arc<Table>,
        emitter: &mut Emitter,
        source: &mut dyn Source,
    ) -> Result<Rc<TableOutput>> {
        if self.children.get(&table.name).is_none_or(|output| !Arc::ptr_eq(&output.table, table)) {
            self.children.insert(table.name.clone(), emitter.table_output(table, source)?);
        }
        Ok(self.children[&table.name].clone())
    }
}

//! Which tables the cascades in a stretch of the binlog may have changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Change, Table, TableName};

use super::graph::{Graph, columns_of};
use crate::context::{Context, lock};

pub struct CascadeReach {
    graph: Graph,
    /// The tables whose changes it must be shown.
    pub parents: Vec<Arc<Table>>,
    pub reached: BTreeSet<TableName>,
}

impl CascadeReach {
    /// Any reading of the binlog under this context then has the parents' rows.
    pub fn new(catalog: &Catalog, context: &Context) -> Self {
        let graph = Graph::of(catalog, context);
        *lock(&context.parents) = graph.by_parent.keys().cloned().collect();
        let parents = graph.by_parent.keys().filter_map(|name| catalog.table(name).cloned()).collect();
        Self { graph, parents, reached: BTreeSet::new() }
    }

    pub fn note(&mut self, table: &Table, change: Change<'_>) {
        let [Some(before), after] = change.images() else { return };
        for edge in self.graph.edges(&table.name) {
            let columns = columns_of(table, &edge.key.parent_columns).unwrap_or_default();
            let keeps_key =
                after.is_some_and(|after| columns.iter().all(|&at| before.get(at).is_same(after.get(at))));
            if !keeps_key && self.reached.insert(edge.child.clone()) {
                self.graph.add_descendants(&edge.child, &mut self.reached);
            }
        }
    }
}

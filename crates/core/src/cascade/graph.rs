//! Which tables' changes can reach a captured table through foreign keys.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Definition, ForeignKey, Table, TableName};

use crate::context::Context;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Edge {
    pub child: TableName,
    /// Its place among the child's cascading keys.
    pub number: usize,
    pub key: ForeignKey,
}

#[derive(Default, PartialEq)]
pub(super) struct Graph {
    pub by_parent: BTreeMap<TableName, Vec<Edge>>,
    /// The children: those that are captured, and those between.
    pub children: BTreeSet<TableName>,
}

impl Graph {
    pub fn of(catalog: &Catalog, context: &Context) -> Self {
        let tables = catalog
            .tables
            .values()
            .filter_map(Definition::table)
            .filter(|table| !table.foreign_keys.is_empty());
        let mut wanted: Vec<_> = tables
            .filter(|table| context.captures(&table.name) && context.publishes_unlogged(&table.name))
            .collect();
        let mut graph = Self::default();
        while let Some(table) = wanted.pop() {
            if context.cascading_keys(table).next().is_none() || !graph.children.insert(table.name.clone()) {
                continue;
            }
            for (number, key) in context.cascading_keys(table).enumerate() {
                let edge = Edge { child: table.name.clone(), number, key: key.clone() };
                graph.by_parent.entry(key.parent.clone()).or_default().push(edge);
                wanted.extend(catalog.table(&key.parent));
            }
        }
        graph
    }

    pub fn edges(&self, parent: &TableName) -> &[Edge] {
        self.by_parent.get(parent).map_or(&[], Vec::as_slice)
    }

    /// Adds every table that a change to this one can reach.
    pub fn add_descendants(&self, parent: &TableName, found: &mut BTreeSet<TableName>) {
        let mut seen = BTreeSet::new();
        let mut next = vec![parent];
        while let Some(parent) = next.pop() {
            next.extend(
                self.edges(parent).iter().map(|edge| &edge.child).filter(|child| seen.insert(*child)),
            );
        }
        found.extend(seen.into_iter().cloned());
    }
}

/// The tables that get an index in the state folder.
pub fn indexed_tables(catalog: &Catalog, context: &Context) -> BTreeSet<TableName> {
    let mut children = Graph::of(catalog, context).children;
    children.retain(|name| catalog.table(name).is_some_and(|table| table.is_chunkable()));
    children
}

pub(super) fn columns_of(table: &Table, names: &[String]) -> Option<Vec<usize>> {
    if names.is_empty() {
        Some(table.key())
    } else {
        names.iter().map(|name| table.column_index(name)).collect()
    }
}

//! The indexes of all child tables, and the stores that they are in.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Position, Result, Table, TableName};
use tailrace_state::Resume;

use super::graph::columns_of;
use super::index::{Index, Tools};
use super::matching::Matcher;
use crate::context::Context;
use crate::jobs::{Keeping, RowStore, Workers};
use crate::source::Source;

/// The key of a kept store's [`Contents`]. No index has this prefix.
const CONTENTS: [u8; 4] = [0; 4];

#[derive(Serialize, Deserialize)]
struct Contents {
    /// The point in the binlog at which its indexes are exact.
    server: String,
    position: Position,
    last_prefix: u32,
    garbage: Vec<u32>,
    indexes: Vec<KeptIndex>,
}

#[derive(Serialize, Deserialize)]
struct KeptIndex {
    table: Arc<Table>,
    has_all_columns: bool,
    prefix: u32,
    generation: u32,
}

#[derive(Default)]
struct Store {
    rows: Option<Box<dyn RowStore>>,
    /// The prefixes of dropped indexes whose entries it still has.
    garbage: Vec<u32>,
}

pub(super) struct Indexes {
    context: Arc<Context>,
    by_table: BTreeMap<TableName, (Index, Keeping)>,
    /// In the order of [`Keeping`].
    stores: [Store; 2],
    last_prefix: u32,
    pub matcher: Matcher,
}

impl Indexes {
    pub fn new(context: &Arc<Context>) -> Self {
        Self {
            context: context.clone(),
            by_table: BTreeMap::new(),
            stores: Default::default(),
            last_prefix: 0,
            matcher: Matcher::default(),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &TableName> {
        self.by_table.keys()
    }

    pub fn get(&self, name: &TableName) -> Option<&Index> {
        self.by_table.get(name).map(|(index, _)| index)
    }

    pub fn get_mut(&mut self, name: &TableName) -> Option<&mut Index> {
        self.by_table.get_mut(name).map(|(index, _)| index)
    }

    pub fn remove(&mut self, name: &TableName) {
        if let Some((index, keeping)) = self.by_table.remove(name) {
            self.stores[keeping as usize].garbage.push(index.prefix());
        }
    }

    /// The columns of each of a table's cascading foreign keys. `None` if it can have no index.
    fn keys_of(&self, table: &Table) -> Option<Vec<Vec<usize>>> {
        let keys = self.context.cascading_keys(table).map(|key| columns_of(table, &key.columns));
        if table.is_chunkable() { keys.collect() } else { None }
    }

    fn keeping(&self, table: &Table) -> Keeping {
        if self.context.rules().hiding(table).is_empty() { Keeping::Kept } else { Keeping::Never }
    }

    /// Gives a table an empty index, if it has none and can have one.
    pub fn create(&mut self, table: &Arc<Table>, workers: &mut dyn Workers) -> Result<Option<&mut Index>> {
        if self.get(&table.name).is_none()
            && let Some(keys) = self.keys_of(table)
        {
            let keeping = self.keeping(table);
            let rows = &mut self.stores[keeping as usize].rows;
            if rows.is_none() {
                *rows = Some(workers.new_store(keeping)?);
            }
            self.last_prefix += 1;
            let index = Index::new(self.last_prefix, 0, table, keys, self.context.captures(&table.name));
            self.by_table.insert(table.name.clone(), (index, keeping));
        }
        Ok(self.get_mut(&table.name))
    }

    /// Drops a table's index unless it holds under this definition.
    pub fn redefine(&mut self, name: &TableName, table: Option<&Arc<Table>>) {
        let keys = table.and_then(|table| self.keys_of(table));
        match (self.get_mut(name), table) {
            (Some(index), Some(new)) if keys.as_ref() == Some(&index.keys) && index.holds_under(new) => {
                index.table = new.clone()
            }
            _ => self.remove(name),
        }
    }

    /// The default if the table has no index.
    pub fn with<T: Default>(
        &mut self,
        name: &TableName,
        source: &mut dyn Source,
        work: impl FnOnce(&mut Index, &mut Tools<'_>) -> Result<T>,
    ) -> Result<T> {
        let Some((index, keeping)) = self.by_table.get_mut(name) else { return Ok(T::default()) };
        let Some(store) = &mut self.stores[*keeping as usize].rows else { return Ok(T::default()) };
        work(index, &mut Tools { store: &mut **store, matcher: &mut self.matcher, source })
    }

    /// Removes some entries of indexes that have been dropped.
    pub fn collect_garbage(&mut self) -> Result<()> {
        for Store { rows, garbage } in &mut self.stores {
            for _ in 0..self.context.limits.slice_rows {
                let (Some(rows), Some(prefix)) =
                    (&mut *rows, garbage.last().map(|prefix| prefix.to_be_bytes()))
                else {
                    break;
                };
                match rows.next_key(&prefix)? {
                    Some(key) if key.starts_with(&prefix) => rows.remove(&key)?,
                    _ => _ = garbage.pop(),
                }
            }
        }
        Ok(())
    }

    /// Leaves the exact indexes for a start at this point.
    pub fn keep(&mut self, resume: &Resume) -> Result<()> {
        let Store { rows: Some(mut rows), mut garbage } =
            std::mem::take(&mut self.stores[Keeping::Kept as usize])
        else {
            return Ok(());
        };
        let mut indexes = Vec::new();
        for (_, (index, _)) in self.by_table.extract_if(.., |_, (_, keeping)| *keeping == Keeping::Kept) {
            match index.is_exact() {
                true => indexes.push(KeptIndex {
                    prefix: index.prefix(),
                    generation: index.generation(),
                    has_all_columns: index.has_all_columns,
                    table: index.table,
                }),
                false => garbage.push(index.prefix()),
            }
        }
        if indexes.is_empty() || resume.is_by_gtids() || resume.partial.is_some() {
            return Ok(());
        }
        let contents = Contents {
            server: resume.server.clone(),
            position: resume.position.clone(),
            last_prefix: self.last_prefix,
            garbage,
            indexes,
        };
        rows.set(&CONTENTS, &serde_json::to_vec(&contents).unwrap_or_default())?;
        rows.keep()
    }

    /// Takes up the indexes that were kept, if they all hold at this point and under this config.
    pub fn restore(&mut self, catalog: &Catalog, resume: &Resume, workers: &mut dyn Workers) -> Result<()> {
        let Some(mut rows) = workers.kept_store()? else { return Ok(()) };
        let contents =
            rows.get(&CONTENTS).ok().flatten().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let Some(Contents { server, position, last_prefix, garbage, indexes }) = contents else {
            return Ok(());
        };
        if server != resume.server || position != resume.position || resume.partial.is_some() {
            return Ok(());
        }
        let restored = |kept: KeptIndex| {
            let table = catalog.table(&kept.table.name)?;
            let holds = *table == kept.table
                && self.keeping(table) == Keeping::Kept
                && self.context.captures(&table.name) == kept.has_all_columns;
            let mut index =
                Index::new(kept.prefix, kept.generation, table, self.keys_of(table)?, kept.has_all_columns);
            index.has_all = true;
            holds.then(|| (table.name.clone(), (index, Keeping::Kept)))
        };
        if let Some(by_table) = indexes.into_iter().map(restored).collect() {
            self.by_table = by_table;
            self.last_prefix = last_prefix;
            self.stores[Keeping::Kept as usize] = Store { rows: Some(rows), garbage };
        }
        Ok(())
    }
}

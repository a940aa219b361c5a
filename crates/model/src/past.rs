//! The names that a table and its columns have had, so that a rule about one of them outlives a rename.

use serde::{Deserialize, Serialize};

use crate::{Column, TableName};

/// How many dropped columns are remembered.
const DROPPED: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Past {
    pub names: Vec<TableName>,
    /// Each former name of a column, with its name now, or `None` if it has been dropped.
    pub columns: Vec<(String, Option<String>)>,
}

impl Past {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.columns.is_empty()
    }

    pub fn add_name(&mut self, name: &TableName) {
        if !self.names.contains(name) {
            self.names.push(name.clone());
        }
    }

    /// Takes on the past of the table that this one replaces.
    pub fn inherit(&mut self, replaced: &Self) {
        replaced.names.iter().for_each(|name| self.add_name(name));
        let new: Vec<_> =
            replaced.columns.iter().filter(|entry| !self.columns.contains(entry)).cloned().collect();
        self.columns.extend(new);
    }

    /// The past after a statement. `fate` gives the new name of the old column at an index.
    #[must_use]
    pub fn after<'a>(&self, old: &[Column], fate: impl Fn(usize) -> Option<&'a str>) -> Self {
        let now = |name: &str| fate(old.iter().position(|column| column.is_named(name))?).map(str::to_owned);
        let earlier =
            self.columns.iter().map(|(former, name)| (former.clone(), name.as_deref().and_then(now)));
        let latest =
            old.iter().enumerate().map(|(at, column)| (column.name.clone(), fate(at).map(str::to_owned)));
        let mut columns = Vec::new();
        for entry in earlier.chain(latest).filter(|(former, name)| name.as_ref() != Some(former)) {
            columns.retain(|other| *other != entry);
            columns.push(entry);
        }
        let mut dropped = columns.iter().filter(|(_, name)| name.is_none()).count();
        columns.retain(|(_, name)| {
            let is_forgotten = name.is_none() && dropped > DROPPED;
            dropped -= usize::from(is_forgotten);
            !is_forgotten
        });
        Self { names: self.names.clone(), columns }
    }

    /// A column's name, and then those that it has had.
    pub fn names_of<'a>(&'a self, column: &'a Column) -> impl Iterator<Item = &'a str> {
        let former =
            self.columns.iter().filter(|(_, name)| name.as_ref().is_some_and(|name| column.is_named(name)));
        std::iter::once(column.name.as_str()).chain(former.map(|(former, _)| former.as_str()))
    }
}

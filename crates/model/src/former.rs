//! The names that a table and its columns have had, so that a rule about one of them outlives a rename.

use serde::{Deserialize, Serialize};

use crate::{Column, TableName};

/// How many dropped columns are remembered.
const DROPPED: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerNames {
    pub names: Vec<TableName>,
    /// Each former name of a column, with its name now, or `None` if it has been dropped.
    pub columns: Vec<(String, Option<String>)>,
    /// Tables with hidden columns, of which this one is a copy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub originals: Vec<TableName>,
}

fn add_missing<T: Clone + PartialEq>(items: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !items.contains(item) {
            items.push(item.clone());
        }
    }
}

impl FormerNames {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.columns.is_empty() && self.originals.is_empty()
    }

    pub fn add_name(&mut self, name: &TableName) {
        add_missing(&mut self.names, std::slice::from_ref(name));
    }

    /// Takes on those of the table that this one replaces.
    pub fn inherit(&mut self, replaced: &Self) {
        add_missing(&mut self.names, &replaced.names);
        add_missing(&mut self.originals, &replaced.originals);
        add_missing(&mut self.columns, &replaced.columns);
    }

    /// Notes that the table is a copy of the one that has this name, and has had those.
    pub fn add_original(&mut self, name: &TableName, original: &Self) {
        for names in [std::slice::from_ref(name), &original.names, &original.originals] {
            add_missing(&mut self.originals, names);
        }
        add_missing(&mut self.columns, &original.columns);
    }

    /// The former names after a change that the log does not show. A column whose name is gone is taken to have become
    /// the new one in its place, or, if their number has changed, any of the new ones.
    #[must_use]
    pub fn after_unlogged(&self, old: &[Column], new: &[Column]) -> Self {
        let has = |columns: &[Column], name: &str| columns.iter().any(|column| column.is_named(name));
        let added = || new.iter().filter(|column| !has(old, &column.name));
        let fate = |at: usize| match &old[at].name {
            name if has(new, name) => Some(name.as_str()),
            _ if old.len() == new.len() && !has(old, &new[at].name) => Some(new[at].name.as_str()),
            _ => None,
        };
        let mut past = self.after(old, fate);
        for (_, gone) in old.iter().enumerate().filter(|(at, _)| fate(*at).is_none()) {
            for former in self.names_of(gone) {
                past.columns.extend(added().map(|column| (former.to_owned(), Some(column.name.clone()))));
            }
        }
        past
    }

    /// The former names after a statement. `fate` gives the new name of the old column at an index.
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
        Self { names: self.names.clone(), columns, originals: self.originals.clone() }
    }

    /// A column's name, and then those that it has had.
    pub fn names_of<'a>(&'a self, column: &'a Column) -> impl Iterator<Item = &'a str> {
        let former =
            self.columns.iter().filter(|(_, name)| name.as_ref().is_some_and(|name| column.is_named(name)));
        std::iter::once(column.name.as_str()).chain(former.map(|(former, _)| former.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ColumnType;

    #[test]
    fn an_unlogged_rename_keeps_the_former_name() {
        let columns =
            |names: &str| Vec::from_iter(names.split(' ').map(|name| Column::new(name, ColumnType::Json)));
        let names_of_last = |old: &str, new: &str| {
            let new = columns(new);
            let past = FormerNames::default().after_unlogged(&columns(old), &new);
            past.names_of(&new[new.len() - 1]).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names_of_last("id a ssn", "id b social"), "social ssn");
        assert_eq!(names_of_last("id ssn", "id note social"), "social ssn");
        assert_eq!(names_of_last("id ssn", "id ssn note"), "note");
    }
}

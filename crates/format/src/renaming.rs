//! The other names under which rules publish columns.

use std::collections::BTreeMap;

use tailrace_model::{Column, Result, Table};

use crate::Rule;
use crate::hiding::{missing, wrong};

#[derive(Clone, Debug, Default)]
pub(crate) struct Renaming {
    /// By the column's place in its table, with whether a message's key keeps the table's name for it.
    names: BTreeMap<usize, (String, bool)>,
    /// All that the rules say, whichever columns the table has.
    pub setting: String,
}

impl Renaming {
    /// `later` excuses a column that is only added after this version.
    pub fn of(table: &Table, rules: &[&Rule], later: Option<&Table>) -> Result<Self> {
        let (mut names, mut stated) = (BTreeMap::new(), BTreeMap::new());
        for (rule, (old, new)) in
            rules.iter().flat_map(|rule| rule.rename.iter().map(move |pair| (rule, pair)))
        {
            stated.insert(old.to_lowercase(), new);
            match table.find_column(old) {
                Some(at) => drop(names.insert(at, (new.clone(), rule.as_debezium))),
                None if rule.optional || later.is_some_and(|later| later.find_column(old).is_some()) => {}
                None => return Err(missing(table, old)),
            }
        }
        let setting = Vec::from_iter(stated.iter().map(|(old, new)| format!("{old} to {new}"))).join(", ");
        Ok(Self { names, setting })
    }

    /// `shown` has the place of each of the table's columns among the `published` ones.
    pub fn apply(&self, table: &Table, shown: &[Option<usize>], published: &mut [Column]) -> Result<()> {
        let renamed = || self.names.iter().filter_map(|(&at, (name, _))| Some((shown[at]?, name)));
        for (place, name) in renamed() {
            published[place].name.clone_from(name);
        }
        match renamed().find(|(_, name)| published.iter().filter(|column| column.is_named(name)).count() > 1)
        {
            Some((_, name)) => {
                Err(wrong(table, format!("gives two columns the name `{name}`"), "correct its `rename`"))
            }
            None => Ok(()),
        }
    }

    pub fn spares_key(&self, at: usize) -> bool {
        self.names.get(&at).is_some_and(|(_, spares)| *spares)
    }
}

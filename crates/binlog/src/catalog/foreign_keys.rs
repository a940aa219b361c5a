//! A table's foreign keys after a statement.

use tailrace_model::{ForeignKey, Table, TableName};

use crate::ddl::{Clause, foreign_keys_after};

/// Each column's old name and its new one.
pub(super) fn renames(clauses: &[Clause]) -> impl Iterator<Item = (&String, &String)> {
    let named = clauses.iter().filter_map(|clause| match clause {
        Clause::RenameColumn { old, new } => Some((old, new)),
        Clause::ChangeColumn { old, spec, .. } => Some((old, &spec.column.name)),
        _ => None,
    });
    named.filter(|(old, new)| old != new)
}

pub(super) fn rename_columns(names: &mut [String], clauses: &[Clause]) {
    for name in names {
        if let Some((_, new)) = renames(clauses).find(|(old, _)| old.to_lowercase() == name.to_lowercase()) {
            name.clone_from(new);
        }
    }
}

pub(super) fn after(old: &Table, clauses: &[Clause]) -> Vec<ForeignKey> {
    let mut keys = old.foreign_keys.clone();
    for key in &mut keys {
        rename_columns(&mut key.columns, clauses);
    }
    foreign_keys_after(&old.name, keys, clauses)
}

/// The names that the server has chosen follow the table's.
pub(super) fn follow_rename(table: &mut Table, to: &TableName) {
    let stem = format!("{}_ibfk_", table.name.table);
    for key in &mut table.foreign_keys {
        if let Some(number) = key.name.strip_prefix(&stem) {
            key.name = format!("{}_ibfk_{number}", to.table);
        }
    }
    table.foreign_keys.sort_by(|a, b| a.name.cmp(&b.name));
}

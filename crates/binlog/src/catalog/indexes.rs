//! A table's indexes after a statement.
//!
//! Only the unique ones decide a row's key. The others are followed because they take names: the second
//! unnamed index on `a` is `a_2`, and a later `DROP INDEX a_2` must find it.

use tailrace_model::{Column, ColumnType, Index, IndexKind, IndexPart, Table};

use super::columns::Origins;
use crate::ddl::{Clause, IndexSpec};

fn same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

pub(super) fn apply(
    old: &Table,
    new: &mut Table,
    origins: &Origins,
    clauses: &[Clause],
) -> Result<(), String> {
    let mut kept: Vec<Option<Index>> = old.indexes.iter().cloned().map(Some).collect();
    let find = |name: &str| old.indexes.iter().position(|index| same_name(&index.name, name));
    for clause in clauses {
        match clause {
            Clause::DropIndex { name, certain } => match find(name) {
                Some(at) => kept[at] = None,
                None if *certain && depends_on_names(old) => {
                    return Err(format!("the table has no index `{name}`"));
                }
                None => {}
            },
            Clause::DropConstraint(name) => {
                let is_key =
                    |at: &usize| matches!(old.indexes[*at].kind, IndexKind::Primary | IndexKind::Unique);
                if let Some(at) = find(name).filter(is_key) {
                    kept[at] = None;
                }
            }
            Clause::RenameIndex { old: from, new: to } => {
                if let Some(index) = find(from).and_then(|at| kept[at].as_mut()) {
                    index.name.clone_from(to);
                    index.kind =
                        if index.kind == IndexKind::Implicit { IndexKind::Plain } else { index.kind };
                }
            }
            _ => {}
        }
    }

    let mut indexes: Vec<Index> = kept.into_iter().flatten().collect();
    for index in &mut indexes {
        index.parts = index.parts.iter().filter_map(|part| moved(part, old, new, origins)).collect();
    }
    indexes.retain(|index| !index.parts.is_empty());
    for clause in clauses {
        if let Clause::AddIndex(spec) = clause {
            add(&mut indexes, spec, new)?;
        }
    }
    for at in 0..indexes.len() {
        if indexes[at].name.is_empty() {
            indexes[at].name = free_name(&indexes, at);
        }
    }

    let primary =
        indexes.iter().filter(|index| index.kind == IndexKind::Primary).flat_map(|index| &index.parts);
    for column in primary.filter_map(|part| new.column_index(part.column()?)).collect::<Vec<_>>() {
        new.columns[column].nullable = false;
    }
    indexes.sort_by_key(|index| rank(new, index));
    new.indexes = indexes;
    Ok(())
}

/// Whether losing track of an index could give the table the wrong key or the wrong hidden columns.
fn depends_on_names(table: &Table) -> bool {
    let has = |kind| table.indexes.iter().any(|index| index.kind == kind);
    has(IndexKind::Unique) && !has(IndexKind::Primary)
}

/// The server's order: keys that can identify a row first, whole columns before prefixes.
fn rank(table: &Table, index: &Index) -> (u8, bool) {
    let has_prefix = index.parts.iter().any(|part| matches!(part, IndexPart::Prefix(..)));
    match index.kind {
        IndexKind::Primary => (0, false),
        IndexKind::Unique if table.is_hashed(index) => (3, false),
        IndexKind::Unique if table.identifying_columns(index).is_some() => (1, has_prefix),
        IndexKind::Unique => (2, has_prefix),
        IndexKind::Plain | IndexKind::Implicit => (4, false),
    }
}

/// The part under its column's new name, or `None` if the column is gone.
fn moved(part: &IndexPart, old: &Table, new: &Table, origins: &Origins) -> Option<IndexPart> {
    let Some(name) = part.column() else { return Some(IndexPart::Expression) };
    let origin = old.column_index(name)?;
    // A column that is dropped and added again in one statement keeps its place in indexes.
    let readded = || new.column_index(name).filter(|&at| origins[at].is_none());
    let column = &new.columns[origins.iter().position(|from| *from == Some(origin)).or_else(readded)?];
    Some(covering(column, if let IndexPart::Prefix(_, length) = part { Some(*length) } else { None }))
}

/// A length that covers all of a column is no prefix.
fn covering(column: &Column, length: Option<u32>) -> IndexPart {
    let is_prefix = |length: &u32| match column.ty {
        ColumnType::Char { length: full } | ColumnType::VarChar { length: full } => *length < full,
        ColumnType::Text { .. } | ColumnType::Spatial(_) => true,
        _ => false,
    };
    let name = column.name.clone();
    match length.filter(is_prefix) {
        Some(length) => IndexPart::Prefix(name, length),
        None => IndexPart::Column(name),
    }
}

fn add(indexes: &mut Vec<Index>, spec: &IndexSpec, table: &Table) -> Result<(), String> {
    let part = |(part, length): &(IndexPart, Option<u32>)| {
        let Some(name) = part.column() else { return Ok(IndexPart::Expression) };
        let at = table.column_index(name).ok_or_else(|| format!("the table has no column `{name}`"))?;
        Ok(covering(&table.columns[at], *length))
    };
    let parts: Vec<_> = spec.parts.iter().map(part).collect::<Result<_, String>>()?;
    let name =
        if spec.kind == IndexKind::Primary { "PRIMARY" } else { spec.name.as_deref().unwrap_or_default() };
    let taken = |name: &str| indexes.iter().any(|index| same_name(&index.name, name));
    if spec.if_not_exists
        && taken(Some(name).filter(|name| !name.is_empty()).or(parts[0].column()).unwrap_or_default())
    {
        return Ok(());
    }
    // A foreign key's own index exists only while no other begins with its columns.
    let covers = |index: &Index| {
        index.parts.starts_with(&parts) && (index.kind != IndexKind::Implicit || index.parts != parts)
    };
    if spec.kind == IndexKind::Implicit && indexes.iter().any(covers) {
        return Ok(());
    }
    indexes.retain(|index| index.kind != IndexKind::Implicit || !parts.starts_with(&index.parts));
    indexes.push(Index { name: name.to_owned(), kind: spec.kind, parts });
    Ok(())
}

fn free_name(indexes: &[Index], at: usize) -> String {
    let stem = indexes[at].parts.first().and_then(IndexPart::column).unwrap_or("functional_index");
    let is_free = |name: &String| {
        !same_name(name, "PRIMARY") && !indexes.iter().any(|index| same_name(&index.name, name))
    };
    std::iter::once(stem.to_owned())
        .chain((2..).map(|n| format!("{stem}_{n}")))
        .find(is_free)
        .unwrap_or_default()
}

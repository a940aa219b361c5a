//! A table's columns after a statement.
//!
//! The clauses of one ALTER don't apply one after another. As in the server, every name that a clause
//! changes or drops is an old name, and every `AFTER` is a new one.

use std::collections::HashMap;

use tailrace_model::{Collation, Column, ColumnType, Table};

use super::resolve::{Context, Stuck};
use crate::ddl::{CharsetSpec, Clause, ColumnSpec, Place};

/// For each new column, its index in the old table.
pub(super) type Origins = Vec<Option<usize>>;

/// The table with its new columns and default collation, and no indexes.
pub(super) fn apply(
    old: &Table,
    clauses: &[Clause],
    database: Option<&Collation>,
    context: &mut Context<'_>,
) -> Result<(Table, Origins), Stuck> {
    let (collation, converted) = collations(old, clauses, database, context)?;
    let mut columns: Vec<(Column, Option<usize>)> =
        old.columns.iter().cloned().zip((0..).map(Some)).collect();
    if let Some(converted) = &converted {
        columns.iter_mut().for_each(|(column, _)| context.convert(column, converted));
    }
    let missing = |name: &str| Stuck::Unknown(format!("the table has no column `{name}`"));
    let was = |columns: &[(Column, Option<usize>)], name: &str| {
        old.column_index(name).and_then(|origin| columns.iter().position(|(_, from)| *from == Some(origin)))
    };
    let named =
        |columns: &[(Column, _)], name: &str| columns.iter().position(|(column, _)| column.is_named(name));

    // First, what happens to the old columns where they stand.
    for clause in clauses {
        if let Clause::DropColumn { name, if_exists } = clause {
            match was(&columns, name) {
                Some(at) => drop(columns.remove(at)),
                None if *if_exists => {}
                None => return Err(missing(name)),
            }
        }
    }
    for clause in clauses {
        match clause {
            Clause::ChangeColumn { old: name, spec, .. } => {
                if let Some(at) = was(&columns, name) {
                    let column = context.column(spec, collation.as_ref(), converted.as_ref())?;
                    columns[at].0 = match if converted.is_some() && spec.text_length.is_none() {
                        columns[at].1
                    } else {
                        None
                    } {
                        Some(origin) => context.sized_like(column, &old.columns[origin]),
                        None => column,
                    };
                }
            }
            Clause::RenameColumn { old: name, new } => {
                if let Some(at) = was(&columns, name) {
                    columns[at].0.name.clone_from(new);
                } else if !context.dialect.mariadb {
                    return Err(missing(name));
                }
            }
            _ => {}
        }
    }

    // Then additions and moves, in the order written.
    for clause in clauses {
        let (entry, place) = match clause {
            Clause::AddColumn { spec, if_not_exists } => {
                let name = &spec.column.name;
                if *if_not_exists && (old.column_index(name).is_some() || named(&columns, name).is_some()) {
                    continue;
                }
                ((context.column(spec, collation.as_ref(), converted.as_ref())?, None), &spec.place)
            }
            Clause::ChangeColumn { old: name, spec, if_exists } => {
                match (was(&columns, name), named(&columns, name)) {
                    (Some(_), _) if spec.place.is_none() => continue,
                    (Some(at), _) => (columns.remove(at), &spec.place),
                    _ if *if_exists => continue,
                    // MariaDB lets a clause change a column that an earlier one added.
                    (None, Some(at)) if context.dialect.mariadb => {
                        columns.remove(at);
                        ((context.column(spec, collation.as_ref(), converted.as_ref())?, None), &spec.place)
                    }
                    (None, _) => return Err(missing(name)),
                }
            }
            _ => continue,
        };
        let at = match place {
            None => columns.len(),
            Some(Place::First) => 0,
            Some(Place::After(name)) => named(&columns, name).ok_or_else(|| missing(name))? + 1,
        };
        columns.insert(at, entry);
    }
    for clause in clauses {
        if let Clause::SetDefault { column, default } = clause
            && let Some(at) = was(&columns, column).or_else(|| named(&columns, column))
        {
            columns[at].0.default.clone_from(default);
        }
    }

    let (mut columns, origins): (Vec<Column>, Origins) = columns.into_iter().unzip();
    let specs: HashMap<_, _> =
        clauses.iter().filter_map(spec).map(|spec| (spec.column.name.clone(), spec)).collect();
    let states_charset =
        |clause: &Clause| matches!(clause, Clause::DefaultCharset(_) | Clause::ConvertCharset(_));
    let collation_is_assumed = old.collation_is_assumed && !clauses.iter().any(states_charset);
    for (column, origin) in columns.iter_mut().zip(&origins) {
        let spec = specs.get(&column.name);
        if let (Some(origin), Some(_)) = (origin, &converted) {
            context.convert_labels(&old.columns[*origin], column, spec.is_some())?;
        }
        if spec.is_some_and(|spec| spec.charset.charset.is_none() && spec.charset.collation.is_none()) {
            column.collation_is_assumed = collation_is_assumed && column.collation.is_some();
        }
    }
    resolve_reads(old, &mut columns, &origins, &specs);
    let mut names: Vec<_> = columns.iter().map(|column| column.name.to_lowercase()).collect();
    names.sort_unstable();
    if names.is_empty() || names.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(Stuck::Unknown("it leaves no columns, or two with one name".to_owned()));
    }
    let fate = |at| origins.iter().position(|from| *from == Some(at)).map(|at| columns[at].name.as_str());
    let past = old.former.after(&old.columns, fate);
    let table = Table::new(old.name.clone(), columns, collation);
    Ok((Table { former: past, collation_is_assumed, has_no_triggers: old.has_no_triggers, ..table }, origins))
}

fn spec(clause: &Clause) -> Option<&ColumnSpec> {
    match clause {
        Clause::AddColumn { spec, .. } | Clause::ChangeColumn { spec, .. } => Some(spec),
        _ => None,
    }
}

/// Leaves each generated column with the present names of the columns that it reads. An expression that the
/// statement does not restate has the old names.
fn resolve_reads(
    old: &Table,
    columns: &mut [Column],
    origins: &Origins,
    specs: &HashMap<String, &ColumnSpec>,
) {
    for at in 0..columns.len() {
        let Some(words) = columns[at].reads.take() else { continue };
        let is_restated = specs.contains_key(&columns[at].name);
        let is_read = |(column, origin): &(&Column, &Option<usize>)| {
            let named = if is_restated { Some(*column) } else { origin.map(|origin| &old.columns[origin]) };
            named.is_some_and(|named| words.iter().any(|word| named.is_named(word)))
        };
        let reads =
            columns.iter().zip(origins).filter(is_read).map(|(column, _)| column.name.clone()).collect();
        columns[at].reads = Some(reads);
    }
}

/// The table's new default collation, and the one that its columns are converted to.
fn collations(
    old: &Table,
    clauses: &[Clause],
    database: Option<&Collation>,
    context: &Context<'_>,
) -> Result<(Option<Collation>, Option<Collation>), String> {
    let mut default = CharsetSpec::default();
    let mut converted = None;
    let mut stated = None;
    let is_mariadb = context.dialect.mariadb;
    let version = context.dialect.version;
    for clause in clauses {
        match clause {
            // Only in 5.7 does a character set undo an earlier collation.
            Clause::DefaultCharset(spec) if !is_mariadb && version < 80000 => default = spec.clone(),
            Clause::DefaultCharset(spec) => {
                default.charset = spec.charset.clone().or(default.charset);
                default.collation = spec.collation.clone().or(default.collation);
            }
            Clause::ConvertCharset(spec) => {
                stated = spec.collation.clone().or(if is_mariadb { stated } else { None });
                converted = Some(
                    context
                        .collation(&CharsetSpec { collation: stated.clone(), ..spec.clone() }, database)?,
                );
                // In MariaDB a default outranks a conversion, and a stated collation outlasts its clause.
                if !is_mariadb {
                    default = spec.clone();
                }
            }
            _ => {}
        }
    }
    if default == CharsetSpec::default() {
        return Ok((converted.clone().or_else(|| old.collation.clone()), converted));
    }
    let inherited = if default.charset.is_some() { database } else { old.collation.as_ref() };
    Ok((Some(context.collation(&default, inherited)?), converted))
}

/// Adds each way in which the change gives existing rows values that no row event carries.
pub(super) fn rewrites(
    old: &Table,
    new: &Table,
    origins: &Origins,
    clauses: &[Clause],
    out: &mut Vec<String>,
) {
    let was_a_name = |column: &Column| new.former.columns.iter().any(|(former, _)| column.is_named(former));
    // Definitions do not keep formulas, so one that is stated again may be new.
    let is_restated =
        |column: &Column| clauses.iter().filter_map(spec).any(|spec| column.is_named(&spec.column.name));
    for (column, origin) in new.columns.iter().zip(origins) {
        let name = &column.name;
        match origin.map(|at| &old.columns[at]) {
            None if column.default.is_some() || !column.nullable || column.generated => {
                out.push(format!("the new column `{name}` has a value in existing rows"));
            }
            None if was_a_name(column) => {
                out.push(format!("the new column `{name}` has the name of an earlier one"))
            }
            Some(before) if before.name != *name => {
                out.push(format!("the column `{}` is now `{name}`", before.name))
            }
            Some(before) if !keeps_values(before, column) || column.generated && is_restated(column) => {
                out.push(format!("the new definition of `{name}` may change its stored values"));
            }
            _ => {}
        }
    }
}

/// Whether every value of the old column is certain to read the same in the new one.
fn keeps_values(old: &Column, new: &Column) -> bool {
    use ColumnType as T;
    let charset = |column: &Column| column.collation.as_ref().map(|collation| collation.charset().to_owned());
    let same_text =
        charset(old) == charset(new) || !old.is_binary() && charset(new).as_deref() == Some("utf8mb4");
    let widens = match (&old.ty, &new.ty) {
        (T::Int { bytes: a, unsigned: u }, T::Int { bytes: b, unsigned: v }) => {
            // BIGINT UNSIGNED has forms of its own.
            (u == v && a <= b || *u && a < b) && (a == b || (*b, *v) != (8, true))
        }
        (T::Decimal { precision: p, scale: s }, T::Decimal { precision: q, scale: t }) => s == t && p <= q,
        (T::Char { length: a }, T::Char { length: b }) => a == b || a < b && !new.is_binary(),
        (T::Char { length: a } | T::VarChar { length: a }, T::VarChar { length: b }) => a <= b,
        (T::Char { .. } | T::VarChar { .. }, T::Text { length_bytes }) => *length_bytes > 1,
        (T::Text { length_bytes: a }, T::Text { length_bytes: b }) => a <= b,
        // Some envelopes have the numbers of labels.
        (T::Enum(a), T::Enum(b)) | (T::Set(a), T::Set(b)) => b.names.starts_with(&a.names),
        (a, b) => a == b,
    };
    let regenerated =
        new.generated && old != &Column { name: old.name.clone(), reads: old.reads.clone(), ..new.clone() };
    widens
        && same_text
        && (new.nullable || !old.nullable)
        && !regenerated
        && (old.auto_increment || !new.auto_increment)
}

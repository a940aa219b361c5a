//! What DDL did to a table, in words. They hold no default and no label, since those are values.

use serde::{Deserialize, Serialize};

use crate::{Column, ColumnType, Position, Table};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// Microseconds since 1970.
    pub time: i64,
    pub position: Position,
    pub changes: Vec<String>,
}

impl Column {
    /// The type as `information_schema.COLUMNS` gives it on MySQL 8, which has no display widths, but
    /// without an ENUM's or SET's labels.
    pub fn sized_type(&self) -> String {
        use ColumnType as T;
        let name = self.type_name();
        match self.ty {
            T::Int { unsigned: true, .. } => format!("{name} unsigned"),
            T::Float { digits: Some((a, b)) }
            | T::Double { digits: Some((a, b)) }
            | T::Decimal { precision: a, scale: b } => format!("{name}({a},{b})"),
            T::Bit { bits: size }
            | T::Time { fraction: size }
            | T::DateTime { fraction: size }
            | T::Timestamp { fraction: size }
                if size > 0 =>
            {
                format!("{name}({size})")
            }
            T::Char { length } | T::VarChar { length } | T::Vector { dimensions: length } => {
                format!("{name}({length})")
            }
            _ => name.to_owned(),
        }
    }

    fn declaration(&self) -> String {
        format!("{}{}", self.sized_type(), if self.nullable { "" } else { " not null" })
    }
}

impl Table {
    /// How this definition differs from an earlier one.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let former = |column: &Column| {
            let renamed = || {
                let mut gone = self.former.names_of(column).filter(|name| self.column_index(name).is_none());
                gone.find_map(|name| old.column_index(name))
            };
            old.column_index(&column.name).or_else(renamed)
        };
        let (formers, mut changes): (Vec<_>, _) = (self.columns.iter().map(former).collect(), Vec::new());
        for (column, was) in self.columns.iter().zip(&formers) {
            let name = &column.name;
            let now = column.declaration();
            let Some(was) = was.map(|at| &old.columns[at]) else {
                changes.push(format!("added `{name}` {now}"));
                continue;
            };
            if was.name != *name {
                changes.push(format!("renamed `{}` to `{name}`", was.name));
            }
            changes.extend(match &column.collation {
                _ if was.declaration() != now => {
                    Some(format!("changed `{name}` from {} to {now}", was.declaration()))
                }
                _ if was.ty != column.ty => Some(format!("changed the labels of `{name}`")),
                Some(new) if was.collation != column.collation => {
                    Some(format!("converted `{name}` to {}", new.name()))
                }
                _ => (was.default != column.default).then(|| format!("changed the default of `{name}`")),
            });
        }
        let dropped = old.columns.iter().enumerate().filter(|(at, _)| !formers.contains(&Some(*at)));
        changes.extend(dropped.map(|(_, column)| format!("dropped `{}`", column.name)));
        if !formers.iter().flatten().is_sorted() {
            changes.push("reordered the columns".to_owned());
        }
        if !self.key().into_iter().map(|at| formers[at]).eq(old.key().into_iter().map(Some)) {
            let names: Vec<_> =
                self.key().into_iter().map(|at| format!("`{}`", self.columns[at].name)).collect();
            changes.push(format!("changed the key to ({})", names.join(", ")));
        }
        changes
    }
}

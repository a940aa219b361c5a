//! The tables and their rows.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use serde::Deserialize;
use tailrace_binlog::Dialect;
use tailrace_binlog::catalog::Catalog;
use tailrace_binlog::ddl::{Logged, Mode, parse};
use tailrace_binlog::event::Session;
use tailrace_model::{Key, KeyPart, TableName};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(untagged)]
pub enum Id {
    Number(i32),
    Text(String),
}

impl Id {
    /// The form in which the server compares it: case does not count.
    pub fn folded(&self) -> Self {
        if let Self::Text(text) = self { Self::Text(text.to_lowercase()) } else { self.clone() }
    }
}

/// A key's place in the server's order: its `id`, and its `v` if the key has that too.
pub type Place = (Id, Option<i32>);

pub fn place_of(key: &Key) -> Place {
    let id = |part: &KeyPart| match part {
        KeyPart::Number(number) => Id::Number(*number as i32),
        KeyPart::Bytes(bytes) => Id::Text(String::from_utf8_lossy(bytes).into_owned()),
        KeyPart::Decimal(_) => unreachable!("no table has such a key"),
    };
    let v = if let Some(KeyPart::Number(v)) = key.0.get(1) { Some(*v as i32) } else { None };
    (id(&key.0[0]).folded(), v)
}

/// A table may also have the column `w`, which is always NULL.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Row {
    pub id: Id,
    /// In a child, the `id` of its parent.
    pub v: Option<i32>,
    /// Empty, or so long that no topic takes the row.
    pub note: String,
}

impl Row {
    pub fn key(&self, parts: usize) -> Key {
        let id = match &self.id {
            Id::Number(number) => KeyPart::Number((*number).into()),
            Id::Text(text) => KeyPart::Bytes(text.clone().into_bytes()),
        };
        Key([id].into_iter().chain(self.v.map(|v| KeyPart::Number(v.into()))).take(parts).collect())
    }

    /// How it compares with a key.
    pub fn compare(&self, key: &Key) -> Ordering {
        place_of(&self.key(key.0.len())).cmp(&place_of(key))
    }

    pub fn number(&self) -> Option<i32> {
        if let Id::Number(number) = self.id { Some(number) } else { None }
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let long = if self.note.is_empty() { "" } else { "+" };
        let v = self.v.map_or("NULL".to_owned(), |v| v.to_string());
        match &self.id {
            Id::Number(id) => write!(f, "{id}={v}{long}"),
            Id::Text(id) => write!(f, "{id}={v}{long}"),
        }
    }
}

#[derive(Clone)]
pub struct Change {
    pub table: TableName,
    pub before: Option<Row>,
    pub after: Option<Row>,
    /// False under `foreign_key_checks = 0`.
    pub cascades: bool,
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {:?} > {:?}{}",
            self.table,
            self.before.as_slice(),
            self.after.as_slice(),
            if self.cascades { "" } else { " unchecked" }
        )
    }
}

/// A foreign key from the child's `v` to the parent's `id`.
pub struct Reference {
    pub child: &'static str,
    pub parent: &'static str,
    /// A parent's delete does this, and else it deletes its children.
    pub sets_null: bool,
}

/// A change of a parent's `id` moves its children too, except in `tree`, where no `id` changes.
pub const REFERENCES: [Reference; 3] = [
    Reference { child: "orders", parent: "customers", sets_null: false },
    Reference { child: "lines", parent: "orders", sets_null: true },
    Reference { child: "tree", parent: "tree", sets_null: false },
];

pub fn reference_of(child: &TableName) -> Option<&'static Reference> {
    REFERENCES.iter().find(|reference| reference.child == child.table)
}

pub fn may_lack_key(table: &TableName) -> bool {
    ["keyless", "numbers"].contains(&&*table.table)
}

pub fn is_related(table: &TableName) -> bool {
    REFERENCES.iter().any(|reference| [reference.child, reference.parent].contains(&&*table.table))
}

#[derive(Clone, Default)]
pub struct Database {
    pub catalog: Rc<Catalog>,
    /// Each table's rows, in the server's order.
    rows: BTreeMap<TableName, Rc<Vec<Row>>>,
}

impl Database {
    pub fn rows(&self, table: &TableName) -> Rc<Vec<Row>> {
        self.rows.get(table).cloned().unwrap_or_default()
    }

    pub fn set_rows(&mut self, table: &TableName, rows: Rc<Vec<Row>>) {
        self.rows.insert(table.clone(), rows);
    }

    pub fn apply(&mut self, change: &Change) {
        let rows = Rc::make_mut(self.rows.entry(change.table.clone()).or_default());
        if let Some(before) = &change.before {
            rows.remove(rows.iter().position(|row| row == before).expect("a change has its row"));
        }
        if let Some(after) = &change.after {
            let id = after.id.folded();
            rows.insert(rows.partition_point(|row| row.id.folded() <= id), after.clone());
        }
        let old = change.before.as_ref().and_then(Row::number);
        let new = change.after.as_ref().and_then(Row::number);
        if !change.cascades || old.is_none() || old == new {
            return;
        }
        for reference in REFERENCES.iter().filter(|reference| reference.parent == change.table.table) {
            let table = TableName::new("d", reference.child);
            while let Some(child) = self.rows(&table).iter().find(|row| row.v == old) {
                let after = (new.is_some() || reference.sets_null).then(|| Row { v: new, ..child.clone() });
                self.apply(&Change {
                    table: table.clone(),
                    before: Some(child.clone()),
                    after,
                    cascades: true,
                });
            }
        }
    }

    pub fn run_ddl(&mut self, sql: &str, dialect: &Dialect) {
        let logged = Logged {
            statement: parse(sql, "d", Mode::default(), dialect),
            sql: sql.to_owned(),
            session: Session { server_collation: Some(255), ..Session::default() },
            generated: false,
            calls: Default::default(),
        };
        Rc::make_mut(&mut self.catalog).apply(&logged, dialect, &mut ()).expect("it needs no character set");
    }
}

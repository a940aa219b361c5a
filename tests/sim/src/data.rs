//! The tables and their rows.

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
    pub fn of(key: &Key) -> Self {
        match &key.0[0] {
            KeyPart::Number(number) => Self::Number(*number as i32),
            KeyPart::Bytes(bytes) => Self::Text(String::from_utf8_lossy(bytes).into_owned()),
            KeyPart::Decimal(_) => unreachable!("no table has such a key"),
        }
    }

    pub fn key(&self) -> Key {
        Key(vec![match self {
            Self::Number(number) => KeyPart::Number((*number).into()),
            Self::Text(text) => KeyPart::Bytes(text.clone().into_bytes()),
        }])
    }

    /// The form in which the server compares it: case does not count.
    pub fn folded(&self) -> Self {
        if let Self::Text(text) = self { Self::Text(text.to_lowercase()) } else { self.clone() }
    }
}

/// A table may also have the column `w`, which is always NULL.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Row {
    pub id: Id,
    pub v: i32,
    /// Empty, or so long that no topic takes the row.
    pub note: String,
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let long = if self.note.is_empty() { "" } else { "+" };
        match &self.id {
            Id::Number(id) => write!(f, "{id}={}{long}", self.v),
            Id::Text(id) => write!(f, "{id}={}{long}", self.v),
        }
    }
}

#[derive(Clone)]
pub struct Change {
    pub table: TableName,
    pub before: Option<Row>,
    pub after: Option<Row>,
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:?} > {:?}", self.table, self.before.as_slice(), self.after.as_slice())
    }
}

pub fn has_key(table: &TableName) -> bool {
    table.table != "keyless"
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

    pub fn apply(&mut self, change: &Change) {
        let rows = Rc::make_mut(self.rows.entry(change.table.clone()).or_default());
        if let Some(before) = &change.before {
            rows.remove(rows.iter().position(|row| row == before).expect("a change has its row"));
        }
        if let Some(after) = &change.after {
            let id = after.id.folded();
            rows.insert(rows.partition_point(|row| row.id.folded() <= id), after.clone());
        }
    }

    pub fn truncate(&mut self, table: &TableName) {
        self.rows.remove(table);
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

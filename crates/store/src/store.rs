//! What each kind of store answers.

use std::ops::RangeInclusive;

use tailrace_consumer::sql::flink::{
    DeclaredColumn, DeclaredTable, Options, STARS, View, type_holds, with_options,
};
use tailrace_model::{Code, Error, Result, TableName, quote_name};

/// The options of a login, with stars for its password.
pub(crate) fn login(user: Option<&str>) -> Options {
    user.map(|user| with_options(&[("username", user), ("password", STARS)])).unwrap_or_default()
}

pub(crate) fn failed(store: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Store, format!("cannot describe a table in {store}"))
        .cause(cause)
        .fix("check the server, and the host, the port and the login in its URL")
}

/// A type's name without its sizes or its members.
pub(crate) fn family(ty: &str) -> &str {
    ty.split(['(', '<']).next().unwrap_or_default()
}

pub(crate) fn row_type<'a>(members: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!(
        "ROW<{}>",
        Vec::from_iter(members.into_iter().map(|(name, ty)| format!("{} {ty}", quote_name(name)))).join(", ")
    )
}

#[derive(Clone, Debug, Default)]
pub struct StoredColumn {
    pub name: String,
    /// Flink's.
    pub ty: String,
    /// The store's own.
    pub native: String,
    pub is_required: bool,
    /// The most characters or bytes that it holds, or the digits of a time's fraction.
    pub length: Option<u64>,
    /// The whole numbers that it holds, where its Flink type has more.
    pub range: Option<RangeInclusive<i128>>,
    /// The columns of one of HBase's families.
    pub members: Vec<StoredColumn>,
}

#[derive(Debug, Default)]
pub struct StoredTable {
    pub columns: Vec<StoredColumn>,
    pub key: Vec<String>,
    /// It takes a column that it does not have yet.
    pub is_open: bool,
    /// What its reader must know of how this was found.
    pub notes: Vec<String>,
}

/// A column of a sink table, and what the INSERT selects for it.
pub struct Written {
    pub name: String,
    pub ty: String,
    pub expression: String,
}

pub trait Store {
    fn name(&self) -> &'static str;

    /// The name of a MySQL table's copy.
    fn copy_of(&self, table: &TableName) -> String {
        table.to_string()
    }

    /// `None` if there is no such table.
    fn look_up(&self, table: &str) -> Result<Option<StoredTable>>;

    /// Those of Flink's connector, with secrets starred.
    fn options(&self, table: &str, key: &[String]) -> Options;

    /// The type in which the connector writes a value of this one.
    fn written_as(&self, ty: &str, is_key: bool) -> String;

    /// Flink's connector creates a table that is missing.
    fn creates_tables(&self) -> bool {
        false
    }

    /// The sink table's columns and key, if they are not just those that are `written`.
    fn arrange(&self, written: Vec<Written>, view: &View) -> (Vec<Written>, Vec<String>) {
        (written, view.key.clone())
    }

    /// What a stored table has of a row's columns, and its key if that is made of them.
    fn row_of(&self, stored: &StoredTable) -> (Vec<StoredColumn>, Option<Vec<String>>) {
        (stored.columns.clone(), Some(stored.key.clone()))
    }

    /// Whether two names are one column's.
    fn is_same(&self, a: &str, b: &str) -> bool {
        a == b
    }

    /// Whether a column keeps every value of this type.
    fn takes(&self, column: &StoredColumn, ty: &str) -> bool {
        type_holds(&column.ty, ty)
    }

    /// The Flink table for one that is stored.
    fn declare(&self, table: &str, stored: &StoredTable) -> DeclaredTable {
        let column = |own: &StoredColumn| DeclaredColumn {
            name: own.name.clone(),
            ty: Some(own.ty.clone()),
            is_required: own.is_required,
            ..DeclaredColumn::default()
        };
        let is_column = |name: &String| stored.columns.iter().any(|own| own.name == *name);
        let key = if stored.key.iter().all(is_column) { stored.key.clone() } else { Vec::new() };
        DeclaredTable {
            path: vec![table.rsplit(['.', ':']).next().unwrap_or(table).to_owned()],
            columns: stored.columns.iter().map(column).collect(),
            options: self.options(table, &key),
            key,
            ..DeclaredTable::default()
        }
    }
}

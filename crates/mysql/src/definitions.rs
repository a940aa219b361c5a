//! Table definitions as the server has them now, read in bulk from `information_schema`.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_binlog::Dialect;
use tailrace_binlog::catalog::{Catalog, Scope};
use tailrace_binlog::ddl::{Label, parse, parse_column_type};
use tailrace_model::{
    Collation, Column, ColumnDefault, ColumnType, Definition, Index, IndexKind, IndexPart, Labels, Result,
    Table, TableName, quote_name,
};

use crate::connection::{Record, literal};
use crate::{Connection, ServerCharsets};

/// The SQL that keeps a query of `information_schema` within the scope. `db` is the column with the database.
fn condition(scope: Scope<'_>, db: &str) -> String {
    match scope {
        Scope::All => format!("{db} NOT IN ('information_schema', 'performance_schema', 'sys')"),
        Scope::Databases([]) => "FALSE".to_owned(),
        Scope::Databases(names) => {
            format!("{db} IN ({})", names.iter().map(|name| literal(name)).collect::<Vec<_>>().join(", "))
        }
        Scope::Table(name) => {
            format!("{db} = {} AND TABLE_NAME = {}", literal(&name.db), literal(&name.table))
        }
    }
}

/// The databases and tables in `scope` that the account can see.
pub fn read_catalog(source: &mut ServerCharsets<'_>, scope: Scope<'_>) -> Result<Catalog> {
    read(source, scope, true)
}

/// The same with no indexes and no foreign keys, which takes no lock and no query for each table.
pub fn read_columns(source: &mut ServerCharsets<'_>, scope: Scope<'_>) -> Result<Catalog> {
    read(source, scope, false)
}

fn read(source: &mut ServerCharsets<'_>, scope: Scope<'_>, with_indexes: bool) -> Result<Catalog> {
    let dialect = &source.server.dialect;
    let connection = &mut *source.connection;
    let mut catalog = Catalog::default();
    if !matches!(scope, Scope::Table(_)) {
        let condition = condition(scope, "SCHEMA_NAME");
        let sql = format!(
            "SELECT SCHEMA_NAME, DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA WHERE {condition}"
        );
        for row in connection.query(&sql)? {
            catalog.databases.insert(dialect.fold(&row.text(0)), Some(Collation::new(&row.text(1))));
        }
    }
    let condition = condition(scope, "TABLE_SCHEMA");
    let mut by_table = |columns: &str, view: &str| -> Result<BTreeMap<TableName, Vec<Record>>> {
        let sql = format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME, {columns} FROM information_schema.{view} WHERE {condition}"
        );
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for row in connection.query(&sql)? {
            groups.entry(dialect.table_name(&row.text(0), &row.text(1))).or_default().push(row);
        }
        Ok(groups)
    };
    let tables = by_table("TABLE_TYPE, TABLE_COLLATION", "TABLES")?;
    let mut columns = by_table(
        "ORDINAL_POSITION, COLUMN_NAME, COLUMN_TYPE, IS_NULLABLE, COLLATION_NAME, COLUMN_DEFAULT, EXTRA, \
         GENERATION_EXPRESSION",
        "COLUMNS",
    )?;
    let mut indexes = BTreeMap::new();
    if with_indexes {
        indexes = by_table("INDEX_NAME, SEQ_IN_INDEX, NON_UNIQUE, COLUMN_NAME, SUB_PART", "STATISTICS")?;
    }
    for (name, rows) in tables {
        let definition = match rows[0].text(2).as_str() {
            "BASE TABLE" => {
                let collation = rows[0].bytes(3).map(|_| Collation::new(&rows[0].text(3)));
                let table = Table::new(name.clone(), Vec::new(), collation);
                let columns = columns.remove(&name);
                let indexes = indexes.remove(&name);
                complete(table, columns.unwrap_or_default(), indexes.unwrap_or_default(), source)?
            }
            "SEQUENCE" => Definition::Sequence,
            "SYSTEM VERSIONED" => Definition::Unknown("system-versioned tables are not supported".to_owned()),
            "VIEW" => {
                catalog.views.insert(name, ());
                continue;
            }
            _ => continue,
        };
        catalog.tables.insert(name, definition);
    }
    if with_indexes {
        add_foreign_keys(&mut catalog, &condition, source)?;
    }
    Ok(catalog)
}

fn complete(
    mut table: Table,
    mut columns: Vec<Record>,
    mut parts: Vec<Record>,
    source: &mut ServerCharsets<'_>,
) -> Result<Definition> {
    columns.sort_by_key(|row| row.number::<u32>(2));
    for row in &columns {
        match column(row, &source.server.dialect) {
            Ok(column) => table.columns.push(column),
            Err(reason) => {
                return Ok(Definition::Unknown(format!(
                    "cannot read the type of `{}`: {reason}",
                    row.text(3)
                )));
            }
        }
    }
    for (at, row) in columns.iter().enumerate() {
        if table.columns[at].generated {
            // Servers print each column's name in backticks.
            let expression = row.text(9).to_lowercase();
            let is_read = |name: &&String| expression.contains(&quote_name(&name.to_lowercase()));
            let names = table.columns.iter().map(|column| &column.name);
            table.columns[at].reads = Some(names.filter(is_read).cloned().collect());
        }
    }
    if table.columns.is_empty() {
        return Ok(Definition::Unknown("the server shows none of its columns".to_owned()));
    }
    parts.sort_by_key(|row| row.number::<u32>(3));
    for row in parts {
        let name = row.text(2);
        let part = match (row.bytes(5), row.number(6)) {
            (None, _) => IndexPart::Expression,
            (_, None) => IndexPart::Column(row.text(5)),
            (_, Some(length)) => IndexPart::Prefix(row.text(5), length),
        };
        if let Some(index) = table.indexes.iter_mut().find(|index| index.name == name) {
            index.parts.push(part);
        } else {
            let kind = match (name.as_str(), row.number(4)) {
                ("PRIMARY", _) => IndexKind::Primary,
                (_, Some(0)) => IndexKind::Unique,
                _ => IndexKind::Plain,
            };
            table.indexes.push(Index { name, kind, parts: vec![part] });
        }
    }
    table.indexes.sort_by_key(|index| index.kind as u8);
    // The order of unique keys decides which stands in for a primary key, and only SHOW INDEX keeps it.
    if table.indexes.iter().filter(|index| index.kind == IndexKind::Unique).count() > 1 {
        let shown = match source.connection.query(&format!("SHOW INDEX FROM {}", table.name.quoted())) {
            Err(error) if !source.connection.is_usable() => return Err(error),
            Err(error) => return Ok(Definition::Unknown(error.summary())),
            Ok(rows) => rows.iter().map(|row| row.text(2)).collect::<Vec<_>>(),
        };
        table.indexes.sort_by_key(|index| shown.iter().position(|name| *name == index.name));
    }
    Ok(Definition::Known(Arc::new(table)))
}

fn column(row: &Record, dialect: &Dialect) -> Result<Column, String> {
    let (mut column, labels) = parse_column_type(&row.text(3), &row.text(4), dialect)?;
    let extra = row.text(8).to_uppercase();
    column.nullable = row.text(5) == "YES";
    column.auto_increment = extra.contains("AUTO_INCREMENT");
    column.generated = extra.contains("VIRTUAL GENERATED") || extra.contains("STORED GENERATED");
    if column.ty.has_collation() {
        let collation = row.bytes(6).map_or_else(Collation::binary, |_| Collation::new(&row.text(6)));
        if let ColumnType::Enum(own) | ColumnType::Set(own) = &mut column.ty {
            let text = |label| match label {
                Label::Text(text) => text,
                Label::Stored(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            };
            *own = Labels::printed(labels.into_iter().map(text).collect(), &collation);
        }
        column.collation = Some(collation);
    }
    column.default = row.bytes(7).and_then(|_| default(&column, row.text(7), &extra, dialect));
    Ok(column)
}

fn default(column: &Column, text: String, extra: &str, dialect: &Dialect) -> Option<ColumnDefault> {
    let is_time = matches!(column.ty, ColumnType::DateTime { .. } | ColumnType::Timestamp { .. });
    let between = |open: &str| text.strip_prefix(open)?.strip_suffix('\'');
    if is_time && text.to_uppercase().starts_with("CURRENT_TIMESTAMP") {
        return Some(ColumnDefault::Now);
    }
    if let (ColumnType::Bit { .. }, Some(bits)) = (&column.ty, between("b'")) {
        return Some(ColumnDefault::Text(u64::from_str_radix(bits, 2).ok()?.to_string()));
    }
    if dialect.mariadb {
        // MariaDB prints a default as SQL.
        return match between("'") {
            Some(quoted) => Some(ColumnDefault::Text(quoted.replace("''", "'").replace("\\\\", "\\"))),
            None if text == "NULL" => None,
            None if text.parse::<f64>().is_ok() => Some(ColumnDefault::Text(text)),
            None => Some(ColumnDefault::Expression),
        };
    }
    let digits = if column.is_binary() { text.strip_prefix("0x") } else { None };
    Some(match digits.map(hex::decode) {
        _ if extra.contains("DEFAULT_GENERATED") => ColumnDefault::Expression,
        Some(Ok(bytes)) => ColumnDefault::Bytes(bytes),
        _ => ColumnDefault::Text(text),
    })
}

/// `None` if the table is gone, or hidden from the account.
pub fn show_create(connection: &mut Connection, name: &TableName) -> Result<Option<String>> {
    match connection.first(&format!("SHOW CREATE TABLE {}", name.quoted())) {
        Err(error) if !connection.is_usable() => Err(error),
        outcome => Ok(outcome.ok().map(|row| row.text(1))),
    }
}

/// Some servers hide REFERENTIAL_CONSTRAINTS from an account that has only SELECT, so they come from each child's text.
fn add_foreign_keys(catalog: &mut Catalog, condition: &str, source: &mut ServerCharsets<'_>) -> Result<()> {
    let dialect = &source.server.dialect;
    let children = source.connection.query(&format!(
        "SELECT DISTINCT TABLE_SCHEMA, TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE \
         WHERE {condition} AND REFERENCED_TABLE_NAME IS NOT NULL"
    ))?;
    for child in children.iter().map(|row| dialect.table_name(&row.text(0), &row.text(1))) {
        if let Some(Definition::Known(table)) = catalog.tables.get_mut(&child)
            && let Some(sql) = show_create(source.connection, &child)?
        {
            Arc::make_mut(table).foreign_keys =
                parse(&sql, &child.db, Default::default(), dialect).foreign_keys();
        }
    }
    Ok(())
}

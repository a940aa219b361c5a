//! The true text of an ENUM's or SET's label. Servers print definitions in utf8mb3, with `?` for an emoji.

use tailrace_binlog::Charsets;
use tailrace_model::{Column, ColumnType, Result, TableName, quote_name};

use crate::ServerCharsets;

/// A Kafka transaction may be waiting, so the search for a row has a bound.
const SEARCHED_ROWS: u64 = 3_000_000;

/// `None` if MySQL has no row that uses the label. MariaDB needs none.
pub fn stored_label(
    source: &mut ServerCharsets<'_>,
    table: &TableName,
    column: &Column,
    label: usize,
) -> Result<Option<String>> {
    let name = quote_name(&column.name);
    let table = table.quoted();
    let is_set = matches!(column.ty, ColumnType::Set(_));
    let number = if is_set { 1_u64 << label.min(63) } else { label as u64 + 1 };
    let sql = if source.server.dialect.mariadb {
        // A recursive query's column keeps the type of its first part, and so turns a number into its label.
        format!(
            "WITH RECURSIVE labels (label, n) AS (SELECT t.{name}, CAST(0 AS UNSIGNED) FROM (SELECT 1) one \
             LEFT JOIN {table} t ON FALSE UNION ALL SELECT {number}, {number} FROM labels WHERE n = 0) \
             SELECT label, n FROM labels WHERE n > 0"
        )
    } else {
        let condition = if is_set { format!("n & {number}") } else { format!("n = {number}") };
        format!(
            "SELECT label, n FROM (SELECT {name} AS label, CAST({name} AS UNSIGNED) AS n FROM {table} \
             LIMIT {SEARCHED_ROWS}) AS sample WHERE {condition} LIMIT 1"
        )
    };
    let row = source.connection.first(&sql)?;
    let (Some(stored), Some(members), Some(collation)) =
        (row.bytes(0), row.number::<u64>(1), &column.collation)
    else {
        return Ok(None);
    };
    let text = source.charset(collation.charset())?.decode(stored);
    if !is_set {
        return Ok(Some(text.into_owned()));
    }
    let earlier_members = (members & (number - 1)).count_ones();
    Ok(text.split(',').nth(earlier_members as usize).map(str::to_owned))
}

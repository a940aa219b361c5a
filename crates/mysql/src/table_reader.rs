//! Reads a table's rows into the same values that the binlog gives.

use std::sync::Arc;

use tailrace_binlog::{Charset, Charsets};
use tailrace_model::sql::Condition;
use tailrace_model::{
    Code, Column, ColumnType, Date, DateTime, Error, Key, Result, RowBuf, Table, TableLock, TableName, Value,
    Zone, parse_time, quote_name,
};

use crate::connection::{Record, literal, number};
use crate::{Connection, Cursor, KeyOrder, access};

#[derive(Debug)]
pub struct TableReader {
    table: Arc<Table>,
    charsets: Vec<Option<Charset>>,
    all: Vec<usize>,
    key: Vec<usize>,
    order: KeyOrder,
    /// The session's zone as SQL, if that is not UTC.
    zone: Option<String>,
    condition: Option<Condition>,
}

/// The server computes a virtual column in the reader's zone, and the binlog has it as the writer saw it. So a table
/// in which that can matter is read in the zone of its writers: `stated`, or else the server's. A condition's times
/// are meant in that zone too.
fn reading_zone(table: &Table, stated: Option<Zone>, has_condition: bool) -> Option<String> {
    let has = |is: fn(&Column) -> bool| table.columns.iter().any(is);
    let computes_times =
        has(|column| column.generated) && has(|column| matches!(column.ty, ColumnType::Timestamp { .. }));
    if !computes_times && !has_condition {
        return None;
    }
    Some(match stated.map(|zone| literal(&zone.to_string())) {
        // A server knows zones by name only if they have been loaded.
        Some(zone) => format!("IF(CONVERT_TZ(NOW(), '+00:00', {zone}) IS NULL, @@GLOBAL.time_zone, {zone})"),
        None => "@@GLOBAL.time_zone".to_owned(),
    })
}

/// The server's rough count of a table's rows.
pub fn estimate_rows(connection: &mut Connection, name: &TableName) -> Result<u64> {
    let sql = format!(
        "SELECT TABLE_ROWS FROM information_schema.TABLES WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}",
        literal(&name.db),
        literal(&name.table)
    );
    Ok(connection.first(&sql)?.number(0).unwrap_or(0))
}

/// Keeps a table's writers out until the connection closes, or has been idle for two seconds. It waits for one lock
/// while it holds none, so it can't be part of a deadlock.
pub fn lock_table(connection: &mut Connection, name: &TableName) -> Result<TableLock> {
    connection.query("SET lock_wait_timeout = 1, innodb_lock_wait_timeout = 1, wait_timeout = 2")?;
    match connection.query(&format!("LOCK TABLES {} READ", name.quoted())) {
        Err(error) if error.code() == Code::MysqlGrant => {
            let account = access::account(connection)?;
            Ok(TableLock::Denied(format!("GRANT LOCK TABLES ON {}.* TO {account}", quote_name(&name.db))))
        }
        Err(error) if error.code() == Code::MysqlLock => Ok(TableLock::Busy),
        other => other.map(|_| TableLock::Held),
    }
}

impl TableReader {
    /// `descending` is what [`KeyOrder::directions`] gave, and `zone` is the config's.
    pub fn new(
        table: Arc<Table>,
        descending: &[bool],
        condition: Option<Condition>,
        zone: Option<Zone>,
        source: &mut dyn Charsets,
    ) -> Result<Self> {
        let mut charsets = Vec::new();
        for column in &table.columns {
            let is_label = matches!(column.ty, ColumnType::Enum(_) | ColumnType::Set(_));
            let collation = column.collation.as_ref().filter(|collation| is_label || !collation.is_binary());
            charsets.push(collation.map(|collation| source.charset(collation.charset())).transpose()?);
        }
        Ok(Self {
            charsets,
            all: (0..table.columns.len()).collect(),
            key: table.key(),
            order: KeyOrder::new(&table, descending),
            zone: reading_zone(&table, zone, condition.is_some()),
            condition,
            table,
        })
    }

    fn start<'a>(&self, connection: &'a mut Connection, sql: &str) -> Result<Cursor<'a>> {
        connection.use_zone(self.zone.as_deref())?;
        connection.cursor(sql)
    }

    /// The key of the `rows`th row after `lower`, or `None` if no row follows that one.
    pub fn boundary(
        &self,
        connection: &mut Connection,
        lower: Option<&Key>,
        rows: u64,
    ) -> Result<Option<Key>> {
        let sql = format!("{} LIMIT 2 OFFSET {}", self.range(&self.key, lower, None), rows.saturating_sub(1));
        let found = self.start(connection, &sql)?.rest()?;
        let [last, _] = &found[..] else { return Ok(None) };
        let mut row = RowBuf::default();
        self.push_row(&self.key, last, &mut row, &mut Vec::new())?;
        Ok(Some(Key::of(row.row(), &self.all[..self.key.len()])))
    }

    /// Starts to read at most `limit` rows with keys after `lower` and through `upper`, in key order.
    pub fn select_range<'a>(
        &self,
        connection: &'a mut Connection,
        lower: Option<&Key>,
        upper: Option<&Key>,
        limit: u64,
    ) -> Result<Cursor<'a>> {
        self.start(connection, &format!("{} LIMIT {limit}", self.range(&self.all, lower, upper)))
    }

    /// Starts to read the whole table in one statement.
    pub fn select_all<'a>(&self, connection: &'a mut Connection) -> Result<Cursor<'a>> {
        let condition = self.condition().map_or(String::new(), |sql| format!(" WHERE {sql}"));
        self.start(connection, &(self.select(&self.all) + &condition))
    }

    /// Appends rows to `out` until it has `max_rows` more, or `max_bytes` in all. `lossy` gets each column
    /// in which a character had no Unicode form. Returns true if the result has ended.
    pub fn fill(
        &self,
        cursor: &mut Cursor<'_>,
        out: &mut RowBuf,
        lossy: &mut Vec<usize>,
        (max_rows, max_bytes): (u64, usize),
    ) -> Result<bool> {
        let mut rows = 0;
        while let Some(record) = cursor.next_record()? {
            self.push_row(&self.all, record, out, lossy)?;
            rows += 1;
            if rows >= max_rows || out.size() >= max_bytes {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn select(&self, columns: &[usize]) -> String {
        let expression = |&at: &usize| {
            let name = quote_name(&self.table.columns[at].name);
            match self.table.columns[at].ty {
                // As text, a FLOAT has six digits, and a DOUBLE(M, D) has D decimals.
                ColumnType::Float { .. } | ColumnType::Double { .. } => format!("{name} * 1e0"),
                ColumnType::Enum(_) | ColumnType::Set(_) => format!("{name}, CAST({name} AS UNSIGNED)"),
                ColumnType::Timestamp { .. } if self.zone.is_some() => format!("UNIX_TIMESTAMP({name})"),
                _ => name,
            }
        };
        let list: Vec<_> = columns.iter().map(expression).collect();
        format!("SELECT {} FROM {}", list.join(", "), self.table.name.quoted())
    }

    fn range(&self, columns: &[usize], lower: Option<&Key>, upper: Option<&Key>) -> String {
        format!(
            "{} {}",
            self.select(columns),
            self.order.range(lower, upper, self.zone.is_none(), self.condition())
        )
    }

    fn condition(&self) -> Option<String> {
        self.condition.as_ref().map(|condition| format!("({})", condition.sql()))
    }

    fn push_row(
        &self,
        columns: &[usize],
        record: &Record,
        out: &mut RowBuf,
        lossy: &mut Vec<usize>,
    ) -> Result<()> {
        let mut values = (0..).map(|at| record.bytes(at));
        for &at in columns {
            let column = &self.table.columns[at];
            let stored = values.next().flatten();
            let is_label = matches!(column.ty, ColumnType::Enum(_) | ColumnType::Set(_));
            let index = if is_label { values.next().flatten() } else { None };
            match (stored, &self.charsets[at]) {
                (None, _) => out.push(Value::Null),
                (Some(stored), Some(charset)) if is_label => {
                    let number = index.and_then(number).ok_or_else(|| self.unreadable(column))?;
                    out.push(Value::Label { text: &charset.decode(stored), number });
                }
                (Some(stored), Some(charset)) => lossy.extend((!charset.push(stored, out)).then_some(at)),
                (Some(stored), None) if column.ty == ColumnType::Json => {
                    if !Charset::Utf8.push(stored, out) {
                        lossy.push(at);
                    }
                }
                (Some(stored), None)
                    if self.zone.is_some() && matches!(column.ty, ColumnType::Timestamp { .. }) =>
                {
                    out.push(Value::Timestamp(micros(stored).ok_or_else(|| self.unreadable(column))?));
                }
                (Some(stored), None) => {
                    out.push(value(&column.ty, stored).ok_or_else(|| self.unreadable(column))?)
                }
            }
        }
        Ok(())
    }

    fn unreadable(&self, column: &Column) -> Error {
        let what = format!(
            "`{}`.`{}` holds a value that is not a {}",
            self.table.name,
            column.name,
            column.type_name()
        );
        Error::new(Code::SchemaUnknown, what)
            .cause("the table was changed with the binlog turned off")
            .fix("run `tailrace state reset` to start again from the server's definitions")
    }
}

/// Reads seconds with up to six decimals.
fn micros(seconds: &[u8]) -> Option<i64> {
    let text = std::str::from_utf8(seconds).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    format!("{whole}{fraction:0<6}").parse().ok()
}

fn value<'a>(ty: &ColumnType, stored: &'a [u8]) -> Option<Value<'a>> {
    Some(match ty {
        ColumnType::Int { unsigned: true, .. } => Value::UInt(number(stored)?),
        ColumnType::Int { .. } | ColumnType::Year => Value::Int(number(stored)?),
        ColumnType::Float { .. } => Value::Float(number::<f64>(stored)? as f32),
        ColumnType::Double { .. } => Value::Double(number(stored)?),
        ColumnType::Decimal { .. } => {
            stored.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-')).then_some(())?;
            let zerofill = stored.windows(2).take_while(|pair| pair[0] == b'0' && pair[1] != b'.').count();
            Value::Decimal(std::str::from_utf8(&stored[zerofill..]).ok()?)
        }
        ColumnType::Bit { .. } => {
            Value::UInt(stored.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
        }
        ColumnType::Date => Value::Date(Date::parse(stored)?),
        ColumnType::Time { .. } => Value::Time(parse_time(stored)?),
        ColumnType::DateTime { .. } => Value::DateTime(DateTime::parse(stored)?),
        ColumnType::Timestamp { .. } => {
            Value::Timestamp(DateTime::parse(stored)?.epoch_micros().unwrap_or(0))
        }
        ColumnType::Uuid | ColumnType::Inet4 | ColumnType::Inet6 => {
            Value::text(std::str::from_utf8(stored).ok()?)
        }
        _ => Value::Bytes(stored),
    })
}

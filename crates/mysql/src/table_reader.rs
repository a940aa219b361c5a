//! Reads a table's rows into the same values that the binlog gives.

use std::cmp::Ordering;
use std::sync::Arc;

use mysql_async::Value as Raw;
use tailrace_binlog::{Charset, Charsets};
use tailrace_model::{
    Code, Column, ColumnType, Date, DateTime, Error, Key, Result, RowBuf, Table, Value, parse_time,
    quote_name,
};

use crate::connection::{literal, number};
use crate::{Connection, Cursor};

/// Whether the table has a key whose ranges the server can select exactly.
pub fn is_chunkable(table: &Table) -> bool {
    let key = table.key();
    // The server compares FLOAT(M, D) with a tolerance.
    let is_fuzzy = |&at: &usize| {
        matches!(
            table.columns[at].ty,
            ColumnType::Float { digits: Some(_) } | ColumnType::Double { digits: Some(_) }
        )
    };
    // It sorts long values by their beginnings only.
    let is_hashed = |index| table.is_hashed(index) && table.identifying_columns(index).as_ref() == Some(&key);
    !key.is_empty() && !key.iter().any(is_fuzzy) && !table.indexes.iter().any(is_hashed)
}

/// How each of `keys` compares with `bound` in the server's order. It asks the server only about
/// collated strings.
pub fn compare_keys(
    connection: &mut Connection,
    columns: &[Column],
    keys: &[&Key],
    bound: &Key,
) -> Result<Vec<Ordering>> {
    let local = |key: &Key| {
        let mut orders = key.0.iter().zip(&bound.0).zip(columns).map(|((a, b), column)| a.compare(b, column));
        orders.find(|order| *order != Some(Ordering::Equal)).unwrap_or(Some(Ordering::Equal))
    };
    let mut orders: Vec<_> = keys.iter().map(|key| local(key)).collect();
    let open: Vec<_> = (0..keys.len()).filter(|&at| orders[at].is_none()).collect();
    for group in open.chunks(200) {
        let expression = |&at: &usize| {
            let parts = keys[at].0.iter().zip(&bound.0).zip(columns).map(|((a, b), column)| {
                match a.compare(b, column) {
                    Some(order) => format!("NULLIF({}, 0)", order as i8),
                    None => {
                        let (a, b) = (a.literal(column), b.literal(column));
                        format!("CASE WHEN {a} < {b} THEN -1 WHEN {a} > {b} THEN 1 END")
                    }
                }
            });
            format!("COALESCE({}, 0) AS o", parts.collect::<Vec<_>>().join(", "))
        };
        let row = connection
            .first(&format!("SELECT {}", group.iter().map(expression).collect::<Vec<_>>().join(", ")))?;
        for (n, &at) in group.iter().enumerate() {
            orders[at] = row.number::<i8>(n).map(|sign| sign.cmp(&0));
        }
    }
    let orders: Option<_> = orders.into_iter().collect();
    orders.ok_or_else(|| Error::new(Code::MysqlQuery, "the server could not compare two keys"))
}

#[derive(Debug)]
pub struct TableReader {
    table: Arc<Table>,
    charsets: Vec<Option<Charset>>,
    all: Vec<usize>,
    key: Vec<usize>,
}

impl TableReader {
    pub fn new(table: Arc<Table>, source: &mut dyn Charsets) -> Result<Self> {
        let mut charsets = Vec::new();
        for column in &table.columns {
            let is_label = matches!(column.ty, ColumnType::Enum(_) | ColumnType::Set(_));
            let collation = column.collation.as_ref().filter(|collation| is_label || !collation.is_binary());
            charsets.push(collation.map(|collation| source.charset(collation.charset())).transpose()?);
        }
        Ok(Self { charsets, all: (0..table.columns.len()).collect(), key: table.key(), table })
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// Fails if the account may read only some columns: the server hides the others' very existence.
    pub fn check_access(&self, connection: &mut Connection) -> Result<()> {
        connection.query(&format!("SELECT * FROM {} LIMIT 0", self.table.name.quoted())).map(drop)
    }

    fn status(&self, connection: &mut Connection, column: &str) -> Result<String> {
        let (db, table) = (literal(&self.table.name.db), literal(&self.table.name.table));
        let sql = format!(
            "SELECT {column} FROM information_schema.TABLES WHERE TABLE_SCHEMA = {db} AND TABLE_NAME = {table}"
        );
        Ok(connection.first(&sql)?.text(0))
    }

    /// The server's rough count of rows.
    pub fn estimate(&self, connection: &mut Connection) -> Result<u64> {
        Ok(self.status(connection, "TABLE_ROWS")?.parse().unwrap_or(0))
    }

    /// Keeps writers out until [`Self::release`]. Returns false if this account and engine have no way to.
    pub fn hold(&self, connection: &mut Connection) -> Result<bool> {
        let name = self.table.name.quoted();
        connection.query("SET lock_wait_timeout = 5, innodb_lock_wait_timeout = 5")?;
        match connection.query(&format!("LOCK TABLES {name} READ")) {
            Err(error) if error.code() == Code::MysqlGrant => {}
            other => return other.map(|_| true),
        }
        if self.status(connection, "ENGINE")? != "InnoDB" {
            return Ok(false);
        }
        connection.query("START TRANSACTION")?;
        // Locks on a secondary index would let other columns change.
        connection.query(&format!("SELECT COUNT(*) FROM {name} USE INDEX () LOCK IN SHARE MODE"))?;
        Ok(true)
    }

    pub fn release(&self, connection: &mut Connection) -> Result<()> {
        connection.query("ROLLBACK")?;
        connection.query("UNLOCK TABLES").map(drop)
    }

    /// The key of the `rows`th row after `lower`, or `None` if no row follows that one.
    pub fn boundary(
        &self,
        connection: &mut Connection,
        lower: Option<&Key>,
        rows: u64,
    ) -> Result<Option<Key>> {
        let sql = format!("{} LIMIT 2 OFFSET {}", self.range(&self.key, lower, None), rows.saturating_sub(1));
        let mut found = Vec::new();
        connection.cursor(&sql)?.pull(|values| {
            found.push(values);
            true
        })?;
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
        connection.cursor(&format!("{} LIMIT {limit}", self.range(&self.all, lower, upper)))
    }

    /// Starts to read the whole table in one statement, which gives up if DDL is in its way.
    pub fn select_all<'a>(&self, connection: &'a mut Connection) -> Result<Cursor<'a>> {
        connection.query("SET lock_wait_timeout = 5")?;
        connection.cursor(&self.select(&self.all))
    }

    /// Hands over every row, in short statements if the table has a key. They see no single point in time.
    pub fn read_all(
        &self,
        connection: &mut Connection,
        chunk_rows: u64,
        mut take: impl FnMut(&RowBuf) -> Result<()>,
    ) -> Result<()> {
        let (is_chunked, mut lower, mut page) = (is_chunkable(&self.table), None, RowBuf::default());
        loop {
            let mut cursor = if is_chunked {
                self.select_range(connection, lower.as_ref(), None, chunk_rows)?
            } else {
                self.select_all(connection)?
            };
            let (mut count, mut has_ended) = (0, false);
            while !has_ended {
                page.clear();
                has_ended = self.fill(&mut cursor, &mut page, &mut Vec::new(), (u64::MAX, 256 << 10))?;
                let mut rows = page.rows(self.all.len());
                count += rows.len() as u64;
                lower = rows.next_back().map(|row| Key::of(row, &self.key)).or(lower);
                take(&page)?;
            }
            if !is_chunked || count < chunk_rows {
                return Ok(());
            }
        }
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
        let (mut outcome, mut rows) = (Ok(()), 0);
        let ended = cursor.pull(|values| {
            outcome = self.push_row(&self.all, &values, out, lossy);
            rows += 1;
            outcome.is_ok() && rows < max_rows && out.size() < max_bytes
        })?;
        outcome.map(|()| ended)
    }

    fn select(&self, columns: &[usize]) -> String {
        let expression = |&at: &usize| {
            let name = quote_name(&self.table.columns[at].name);
            match self.table.columns[at].ty {
                // As text, a FLOAT has six digits, and a DOUBLE(M, D) has D decimals.
                ColumnType::Float { .. } | ColumnType::Double { .. } => format!("{name} * 1e0"),
                ColumnType::Enum(_) | ColumnType::Set(_) => format!("{name}, CAST({name} AS UNSIGNED)"),
                _ => name,
            }
        };
        let list: Vec<_> = columns.iter().map(expression).collect();
        format!("SELECT {} FROM {}", list.join(", "), self.table.name.quoted())
    }

    fn range(&self, columns: &[usize], lower: Option<&Key>, upper: Option<&Key>) -> String {
        let bounds =
            [lower.map(|key| self.bound(key, ">", ">")), upper.map(|key| self.bound(key, "<", "<="))];
        let bounds: Vec<_> = bounds.into_iter().flatten().collect();
        let condition = if bounds.is_empty() { "TRUE".to_owned() } else { bounds.join(" AND ") };
        let order: Vec<_> = self.key.iter().map(|&at| quote_name(&self.table.columns[at].name)).collect();
        format!("{} WHERE {condition} ORDER BY {}", self.select(columns), order.join(", "))
    }

    /// Spelled out with OR, since `(a, b) > (x, y)` scans the whole index.
    fn bound(&self, key: &Key, strict: &str, last: &str) -> String {
        let mut condition = String::new();
        for (part, &at) in key.0.iter().zip(&self.key).rev() {
            let column = &self.table.columns[at];
            let (mut name, value) = (quote_name(&column.name), part.literal(column));
            // An index on labels misreads a number in a range, and a SET compares as a float.
            if matches!(column.ty, ColumnType::Enum(_) | ColumnType::Set(_)) {
                name = format!("CAST({name} AS UNSIGNED)");
            }
            condition = if condition.is_empty() {
                format!("{name} {last} {value}")
            } else {
                format!("({name} {strict} {value} OR {name} = {value} AND {condition})")
            };
        }
        condition
    }

    fn push_row(
        &self,
        columns: &[usize],
        values: &[Raw],
        out: &mut RowBuf,
        lossy: &mut Vec<usize>,
    ) -> Result<()> {
        let mut values =
            values.iter().map(|raw| if let Raw::Bytes(bytes) = raw { Some(&bytes[..]) } else { None });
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
                    lossy.extend((!Charset::Utf8.push(stored, out)).then_some(at));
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

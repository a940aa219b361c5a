//! A blocking MySQL session for root.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Value};
use tailrace_model::Position;
use tokio::runtime::Runtime;

use crate::{Context, Result};

pub type Cells = Vec<Option<Vec<u8>>>;

pub struct Session {
    conn: Conn,
    runtime: Runtime,
}

impl Session {
    pub fn open(port: u16) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let options = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(port).user(Some("root"));
        let conn =
            runtime.block_on(Conn::new(options.prefer_socket(false).init(vec!["SET NAMES utf8mb4"])))?;
        Ok(Self { conn, runtime })
    }

    /// Runs statements in order, up to the first that fails.
    pub fn execute(&mut self, sql: &str) -> Result<()> {
        let done = self.runtime.block_on(async {
            let mut results = self.conn.query_iter(sql).await?;
            while !results.is_empty() {
                results.for_each(drop).await?;
            }
            results.drop_result().await
        });
        done.with_context(|| sql[..sql.floor_char_boundary(500)].to_owned())
    }

    pub fn rows(&mut self, sql: &str) -> Result<Vec<Cells>> {
        let rows: Vec<mysql_async::Row> =
            self.runtime.block_on(self.conn.query(sql)).with_context(|| sql.to_owned())?;
        let cell = |value| if let Value::Bytes(bytes) = value { Some(bytes) } else { None };
        Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(cell).collect()).collect())
    }

    /// NULL reads as empty.
    pub fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let text = |cell: Option<Vec<u8>>| String::from_utf8_lossy(&cell.unwrap_or_default()).into_owned();
        Ok(self.rows(sql)?.into_iter().map(|row| row.into_iter().map(text).collect()).collect())
    }

    pub fn text(&mut self, sql: &str) -> Result<String> {
        self.texts(sql)?.into_iter().flatten().next().with_context(|| format!("no row from {sql}"))
    }

    /// The end of the binlog.
    pub fn head(&mut self) -> Result<Position> {
        let files = self.texts("SHOW BINARY LOGS")?;
        let last = files.last().context("no binlog")?;
        Ok(Position::new(&last[0], last[1].parse()?))
    }
}

/// A derived table `n` whose column `i` runs from 0 to 10^digits - 1, on any server.
pub fn numbers(digits: u32) -> String {
    let ten = (0..10).map(|digit| format!("SELECT {digit} d")).collect::<Vec<_>>().join(" UNION ALL ");
    let sum: Vec<_> = (0..digits).map(|at| format!("t{at}.d * {}", 10_u64.pow(at))).collect();
    let tables: Vec<_> = (0..digits).map(|at| format!("({ten}) t{at}")).collect();
    format!("(SELECT {} i FROM {}) n", sum.join(" + "), tables.join(", "))
}

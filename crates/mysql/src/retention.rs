//! How long a server keeps its binlog, and how much a snapshot has to read in that time.

use tailrace_model::{Result, TableName};

use crate::server::is_managed;
use crate::{Connection, Server};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retention {
    Forever,
    /// A file is purged once it has been closed for this long.
    Seconds(u64),
    /// A managed service may purge it at once. With a sentence that says how to keep it.
    Unknown(&'static str),
}

impl Server {
    pub fn retention(&self, connection: &mut Connection) -> Result<Retention> {
        if is_managed(self) {
            return Ok(Retention::Unknown(
                "RDS and Aurora purge binlogs at once by default; keep them with \
                 CALL mysql.rds_set_configuration('binlog retention hours', 168)",
            ));
        }
        let rows = connection.query(
            "SHOW GLOBAL VARIABLES WHERE Variable_name IN \
             ('binlog_expire_logs_seconds', 'expire_logs_days', 'binlog_expire_logs_auto_purge')",
        )?;
        let find = |name: &str| rows.iter().find(|row| row.text(0) == name);
        let number = |name| find(name).and_then(|row| row.number::<f64>(1)).filter(|number| *number > 0.0);
        let purges = find("binlog_expire_logs_auto_purge").is_none_or(|row| row.text(1) == "ON");
        let seconds =
            number("binlog_expire_logs_seconds").or_else(|| Some(number("expire_logs_days")? * 86_400.0));
        if seconds.is_none() && self.is_azure() {
            return Ok(Retention::Unknown(
                "Azure purges a binlog as soon as nobody reads it while binlog_expire_logs_seconds is 0; set that \
                 server parameter to 604800",
            ));
        }
        Ok(match seconds {
            Some(seconds) if purges => Retention::Seconds(seconds as u64),
            _ => Retention::Forever,
        })
    }

    fn is_azure(&self) -> bool {
        self.variable("version").contains("azure")
            || !self.variable("aad_auth_only").is_empty()
            || self.host.name.ends_with(".mysql.database.azure.com")
    }

    /// The statement that keeps the binlog for this many days.
    pub fn retention_statement(&self, days: u64) -> String {
        match (self.dialect.mariadb, self.dialect.version >= 80000) {
            (false, true) => format!("SET PERSIST binlog_expire_logs_seconds = {}", days * 86_400),
            _ => format!("SET GLOBAL expire_logs_days = {days}"),
        }
    }

    /// The server's clock, in microseconds since 1970.
    pub fn now(&self, connection: &mut Connection) -> Result<i64> {
        connection.use_zone(None)?;
        let seconds = connection.first("SELECT UNIX_TIMESTAMP(NOW(6))")?.number::<f64>(0);
        Ok((seconds.unwrap_or(0.0) * 1e6) as i64)
    }

    /// The server's rough count of the rows and the bytes of the tables that `counts` chooses.
    pub fn size(
        &self,
        connection: &mut Connection,
        counts: impl Fn(&TableName) -> bool,
    ) -> Result<(u64, u64)> {
        let tables = connection.query(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_ROWS, DATA_LENGTH FROM information_schema.TABLES \
             WHERE TABLE_TYPE = 'BASE TABLE' AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'performance_schema')",
        )?;
        let chosen = tables.iter().filter(|row| counts(&self.dialect.table_name(&row.text(0), &row.text(1))));
        Ok(chosen.fold((0, 0), |(rows, bytes), row| {
            (rows + row.number::<u64>(2).unwrap_or(0), bytes + row.number::<u64>(3).unwrap_or(0))
        }))
    }
}

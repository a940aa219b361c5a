//! One server: what it is, and where its binlog stands.

use std::collections::HashMap;

use tailrace_binlog::{CharsetInfo, Dialect};
use tailrace_model::{Code, Collation, Error, GtidSet, Position, Result, Stop, Visibility};

use crate::connection::Record;
use crate::{Connection, Endpoint, Host, failure};

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_uuid', 'server_id', \
    'gtid_mode', 'binlog_format', 'binlog_row_image', 'binlog_order_commits', 'time_zone', \
    'lower_case_table_names', 'explicit_defaults_for_timestamp', 'log_slave_updates', 'log_replica_updates', \
    'innodb_native_foreign_keys', 'aurora_version', 'basedir', 'server_uid', 'sync_binlog', \
    'performance_schema', 'implicit_primary_key', 'aad_auth_only')";

#[derive(Clone, Debug)]
pub struct Server {
    pub endpoint: Endpoint,
    pub host: Host,
    /// `server_uuid`. MariaDB has none, and its servers often share a `server_id`, so there it is that id and a
    /// digest of where the server runs. File positions hold only under one id.
    pub id: String,
    pub dialect: Dialect,
    /// Every new transaction has a GTID.
    pub has_gtids: bool,
    pub(crate) identity_query: String,
    variables: HashMap<String, String>,
}

/// 8.4.2 is 80402.
fn version_number(text: &str) -> u32 {
    let parts = text.split(|c: char| !c.is_ascii_digit()).take(3);
    parts.fold(0, |number, part| number * 100 + part.parse::<u32>().unwrap_or(0).min(99))
}

impl Server {
    pub fn connect(endpoint: &Endpoint, host: &Host, stop: &Stop) -> Result<(Self, Connection)> {
        let mut connection = Connection::open(endpoint, host, stop)?;
        let variables: HashMap<_, _> =
            connection.query(VARIABLES)?.iter().map(|row| (row.text(0), row.text(1))).collect();
        let variable = |name: &str| variables.get(name).map_or("", String::as_str);
        let mut dialect = Dialect {
            mariadb: variable("version").contains("MariaDB"),
            version: version_number(variable("version")),
            lower_case_names: variable("lower_case_table_names") != "0",
            explicit_timestamps: variable("explicit_defaults_for_timestamp") == "ON",
            has_implicit_row_ids: !variable("implicit_primary_key").is_empty(),
            ..Dialect::default()
        };
        let collations = if dialect.mariadb && dialect.version >= 101_000 {
            "SELECT ID, FULL_COLLATION_NAME FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY"
        } else {
            "SELECT ID, COLLATION_NAME FROM information_schema.COLLATIONS"
        };
        for row in connection.query(collations)? {
            dialect.collations.extend(row.number(0).map(|id| (id, Collation::new(&row.text(1)))));
        }
        for row in
            connection.query("SELECT DEFAULT_COLLATE_NAME, MAXLEN FROM information_schema.CHARACTER_SETS")?
        {
            let default_collation = Collation::new(&row.text(0));
            let name = default_collation.charset().to_owned();
            let max_bytes = row.number(1).unwrap_or(1);
            dialect.charsets.insert(name, CharsetInfo { default_collation, max_bytes });
        }
        let identity_query = if dialect.mariadb {
            let uid = if variable("server_uid").is_empty() { "" } else { ", @@server_uid" };
            format!(
                "SELECT CONCAT(@@server_id, '-', LEFT(SHA2(CONCAT(@@hostname, @@port, @@datadir{uid}), 256), 12))"
            )
        } else {
            "SELECT @@server_uuid".to_owned()
        };
        let server = Self {
            endpoint: endpoint.clone(),
            host: host.clone(),
            id: connection.first(&identity_query)?.text(0),
            identity_query,
            has_gtids: dialect.mariadb || variable("gtid_mode") == "ON",
            dialect,
            variables,
        };
        Ok((server, connection))
    }

    /// A global variable as it was on connecting; empty if the server has none of that name.
    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    /// Another connection to this same server.
    pub fn another_connection(&self, stop: &Stop) -> Result<Connection> {
        let mut connection = Connection::open(&self.endpoint, &self.host, stop)?;
        self.check_identity(&connection.first(&self.identity_query)?.text(0))?;
        Ok(connection)
    }

    /// A proxy or a DNS name can lead each connection to a different server.
    pub(crate) fn check_identity(&self, id: &str) -> Result<()> {
        if id == self.id {
            return Ok(());
        }
        let cause = format!("one connection reached the server {}, and the next {id}", self.id);
        Err(failure::lost(&self.host, cause).fix("give `source.url` an address that leads to one server"))
    }

    pub(crate) fn binlog_status(&self, connection: &mut Connection) -> Result<Record> {
        let modern = !self.dialect.mariadb && self.dialect.version >= 80200;
        connection.first(if modern { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" })
    }

    /// Whether a power cut could take commits out of the binlog and leave no trace. From 8.0.17 InnoDB keeps
    /// their GTIDs, which then show as purged.
    pub fn may_lose_binlog_unseen(&self) -> bool {
        let keeps_gtids = self.has_gtids && !self.dialect.mariadb && self.dialect.version >= 80017;
        self.variable("sync_binlog") != "1" && !keeps_gtids
    }

    /// The databases that the account can see.
    pub fn databases(&self, connection: &mut Connection) -> Result<Vec<String>> {
        Ok(connection.query("SHOW DATABASES")?.iter().map(|row| self.dialect.fold(&row.text(0))).collect())
    }

    /// The end of the binlog. No read has seen anything past it.
    pub fn head(&self, connection: &mut Connection) -> Result<Position> {
        let row = self.binlog_status(connection)?;
        let offset = row.number(1).ok_or_else(|| binlog_off(self))?;
        Ok(Position::new(&row.text(0), offset))
    }

    /// The end of each binlog file, oldest first.
    pub fn files(&self, connection: &mut Connection) -> Result<Vec<Position>> {
        let rows = connection.query("SHOW BINARY LOGS")?;
        Ok(rows.iter().map(|row| Position::new(&row.text(0), row.number(1).unwrap_or(0))).collect())
    }

    fn gtids(&self, connection: &mut Connection, expression: &str) -> Result<GtidSet> {
        let text = connection.first(&format!("SELECT {expression}"))?.text(0);
        text.parse().map_err(|_| {
            Error::new(Code::MysqlQuery, format!("{} gave a GTID set that cannot be read", self.host))
                .cause(text)
        })
    }

    /// On MySQL, all of these are visible to reads.
    pub fn executed(&self, connection: &mut Connection) -> Result<GtidSet> {
        let name = if self.dialect.mariadb { "@@GLOBAL.gtid_binlog_pos" } else { "@@GLOBAL.gtid_executed" };
        self.gtids(connection, name)
    }

    /// What a replica has applied. MariaDB's need not log that.
    pub fn applied(&self, connection: &mut Connection) -> Result<GtidSet> {
        if !self.dialect.mariadb {
            return self.executed(connection);
        }
        let mut applied = self.gtids(connection, "@@GLOBAL.gtid_slave_pos")?;
        applied.extend(&self.executed(connection)?.minus(&applied));
        Ok(applied)
    }

    /// Transactions that are in no binlog file any more. MariaDB doesn't say.
    pub fn purged(&self, connection: &mut Connection) -> Result<GtidSet> {
        if self.dialect.mariadb {
            Ok(GtidSet::default())
        } else {
            self.gtids(connection, "@@GLOBAL.gtid_purged")
        }
    }

    /// MariaDB's GTIDs at a position.
    pub fn gtids_at(&self, connection: &mut Connection, position: &Position) -> Result<GtidSet> {
        let file = crate::connection::literal(&position.file);
        self.gtids(connection, &format!("BINLOG_GTID_POS({file}, {})", position.offset))
    }

    /// Whether some transaction has a GTID and has not finished committing.
    pub fn is_committing(&self, connection: &mut Connection) -> Result<bool> {
        Ok(!connection.first("SELECT @@GLOBAL.gtid_owned")?.text(0).is_empty())
    }

    /// Whether reads see every transaction before `point`: one is logged before it commits. `passed` is
    /// how many transactions are known to follow the point.
    pub fn is_visible(&self, connection: &mut Connection, point: &Visibility, passed: u64) -> Result<bool> {
        if self.dialect.mariadb {
            let rows = connection.query("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'")?;
            let [file, offset] = &rows[..] else { return Err(binlog_off(self)) };
            let committed = Position::new(&file.text(1), offset.number(1).unwrap_or(0));
            // That position counts only transactions, and the log also has bookkeeping after them.
            return Ok(committed >= point.position
                || point.gtids.minus(&self.gtids_at(connection, &committed)?).is_empty());
        }
        // In the permissive modes, transactions with and without GTIDs mix.
        let has_executed =
            point.gtids.is_empty() || point.gtids.minus(&self.executed(connection)?).is_empty();
        if self.has_gtids || !has_executed {
            return Ok(has_executed);
        }
        // Commits are ordered, so one that is unfinished before the point holds up all after it. The
        // half allows for a group whose members are counted out in any order.
        let row = connection.first("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")?;
        let allowed = if self.variable("binlog_order_commits") == "ON" { passed / 2 } else { 0 };
        Ok(row.number::<u64>(1).is_some_and(|ongoing| ongoing <= allowed))
    }
}

pub(crate) fn is_managed(server: &Server) -> bool {
    server.variable("basedir").contains("/rdsdbbin/") || !server.variable("aurora_version").is_empty()
}

pub(crate) fn binlog_off(server: &Server) -> Error {
    Error::new(Code::BinlogSettings, format!("the binlog is off on {}", server.host)).fix(if is_managed(server) {
        "turn on automated backups (RDS), or set binlog_format=ROW in the cluster's parameter group (Aurora)"
    } else {
        "put log_bin=binlog, binlog_format=ROW and a server_id in the server's my.cnf, and restart it"
    })
}

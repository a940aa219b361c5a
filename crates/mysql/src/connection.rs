//! A blocking connection for queries.

use std::cell::Cell;
use std::pin::pin;
use std::str::FromStr;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Opts, OptsBuilder, QueryResult, SslOpts, TextProtocol, Value};
use tailrace_model::{Code, Error, Result, Stop};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::endpoint::CONNECT_TIMEOUT;
use crate::{Endpoint, Host, TlsMode, failure};

const TICK: Duration = Duration::from_millis(250);
/// After this many silent ticks, a second connection asks whether the query still runs.
const SILENT_TICKS: u32 = 40;
/// A server that is still sending may have one huge row for a slow link, or a peer that is gone.
const SENDING_LOOKUPS: u32 = 30;
const STOP_GRACE: Duration = Duration::from_secs(2);

/// Values come back as they are stored, and nothing in the server's defaults may cut a read short. But a SELECT
/// holds up DDL until its last row is sent, so the server gives up on one that nobody takes rows from.
const SESSION: &str = "SET NAMES utf8mb4, character_set_results = binary, time_zone = '+00:00', \
    sql_mode = 'ALLOW_INVALID_DATES', autocommit = 1, sql_select_limit = 18446744073709551615, \
    sql_big_selects = 1, sql_auto_is_null = 0, max_sort_length = 8192, net_write_timeout = 10, \
    wait_timeout = 86400 /*!50708 , max_execution_time = 0 */ /*M! , max_statement_time = 0 */ \
    /*!80030 , show_gipk_in_create_table_and_information_schema = ON */";

/// One row of a result.
pub(crate) struct Record(Vec<Value>);

impl Record {
    pub fn bytes(&self, at: usize) -> Option<&[u8]> {
        match self.0.get(at) {
            Some(Value::Bytes(bytes)) => Some(bytes),
            _ => None,
        }
    }

    /// NULL reads as empty.
    pub fn text(&self, at: usize) -> String {
        String::from_utf8_lossy(self.bytes(at).unwrap_or_default()).into_owned()
    }

    pub fn number<T: FromStr>(&self, at: usize) -> Option<T> {
        number(self.bytes(at)?)
    }
}

pub(crate) fn number<T: FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

pub struct Connection {
    /// `None` once a call has failed or been abandoned part way.
    conn: Option<Conn>,
    watch: Watch,
    /// The session's time zone, as SQL, unless it is UTC.
    zone: Option<String>,
}

/// Runs a connection's futures, and tells a slow query from a dead peer.
struct Watch {
    runtime: Runtime,
    opts: Opts,
    host: Host,
    id: u32,
    stop: Stop,
    /// Set by whatever hears from the server.
    heard: Cell<bool>,
}

impl Watch {
    fn run<T>(&self, work: impl Future<Output = mysql_async::Result<T>>) -> Result<T> {
        self.runtime.block_on(async {
            let mut work = pin!(work);
            let mut silent = 0;
            let mut lookups = 0;
            loop {
                if let Ok(result) = timeout(TICK, &mut work).await {
                    return result.map_err(|error| failure::from_driver(&self.host, error));
                }
                self.stop.check(STOP_GRACE)?;
                (silent, lookups) = if self.heard.take() { (0, 0) } else { (silent + 1, lookups) };
                if silent >= SILENT_TICKS {
                    lookups += 1;
                    let running = matches!(
                        timeout(CONNECT_TIMEOUT, self.is_running(lookups <= SENDING_LOOKUPS)).await,
                        Ok(Ok(true))
                    );
                    // One more tick lets an answer that is on its way arrive.
                    if !running && silent > SILENT_TICKS {
                        return Err(failure::lost(&self.host, "the server does not answer"));
                    }
                    silent = if running { 0 } else { silent };
                }
            }
        })
    }

    async fn is_running(&self, may_be_sending: bool) -> mysql_async::Result<bool> {
        if self.id == 0 {
            return Ok(false);
        }
        let mut conn = Conn::new(self.opts.clone()).await?;
        let sql = format!(
            "SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = {} AND COMMAND = 'Query' \
             AND ({may_be_sending} OR STATE NOT IN ('Sending to client', 'Writing to net'))",
            self.id
        );
        let found = conn.query_first::<mysql_async::Row, _>(sql).await?.is_some();
        conn.disconnect().await?;
        Ok(found)
    }
}

fn options(endpoint: &Endpoint) -> Result<Opts> {
    if let Some(known) = endpoint.driver.0.get() {
        return Ok(known.clone());
    }
    let mode = endpoint.tls.mode();
    let mut tls = SslOpts::default()
        .with_danger_accept_invalid_certs(mode < TlsMode::VerifyCa)
        .with_danger_skip_domain_validation(mode < TlsMode::VerifyIdentity);
    if let Some(pem) = crate::endpoint::read_ca(endpoint)? {
        tls = tls.with_root_certs(vec![pem.into()]).with_disable_built_in_roots(true);
    }
    let builder = OptsBuilder::default()
        .user(Some(&endpoint.user))
        .pass(Some(endpoint.password.expose()))
        // The server's socket path may belong to another server on this machine.
        .prefer_socket(false)
        .max_allowed_packet(Some(1 << 30))
        .wait_timeout(Some(86_400))
        .ssl_opts((mode != TlsMode::Disabled).then_some(tls));
    Ok(endpoint.driver.0.get_or_init(|| builder.into()).clone())
}

impl Connection {
    pub(crate) fn open(endpoint: &Endpoint, host: &Host, stop: &Stop) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| failure::lost(host, error))?;
        let mode = endpoint.tls.mode();
        let opts =
            OptsBuilder::from_opts(options(endpoint)?).ip_or_hostname(&host.name).tcp_port(host.port).into();
        let mut watch =
            Watch { runtime, opts, host: host.clone(), id: 0, stop: stop.clone(), heard: Cell::new(false) };
        let secured = watch.run(async {
            match Conn::new(watch.opts.clone()).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if mode == TlsMode::Preferred =>
                {
                    Ok(None)
                }
                other => other.map(Some),
            }
        })?;
        let conn = if let Some(conn) = secured {
            conn
        } else {
            watch.opts = OptsBuilder::from_opts(watch.opts.clone()).ssl_opts(None).into();
            watch.run(Conn::new(watch.opts.clone()))?
        };
        watch.id = conn.id();
        let mut connection = Self { conn: Some(conn), watch, zone: None };
        connection.query(SESSION)?;
        connection.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
        Ok(connection)
    }

    /// The TLS version in use, if any.
    pub fn tls_version(&mut self) -> Result<Option<String>> {
        Ok(Some(self.first("SHOW SESSION STATUS LIKE 'Ssl_version'")?.text(1))
            .filter(|version| !version.is_empty()))
    }

    /// `zone` is an SQL expression. `None` is UTC.
    pub(crate) fn use_zone(&mut self, zone: Option<&str>) -> Result<()> {
        if self.zone.as_deref() != zone {
            self.query(&format!("SET time_zone = {}", zone.unwrap_or("'+00:00'")))?;
            self.zone = zone.map(str::to_owned);
        }
        Ok(())
    }

    /// False once it must be replaced.
    pub fn is_usable(&self) -> bool {
        self.conn.is_some()
    }

    pub fn limit_lock_wait(&mut self, time: Duration) -> Result<()> {
        self.query(&format!("SET lock_wait_timeout = {}", time.as_secs())).map(drop)
    }

    /// Closes the socket without waiting for what the server may still send.
    pub fn abandon(&mut self) {
        self.conn = None;
    }

    fn closed(watch: &Watch) -> Error {
        failure::lost(&watch.host, "the connection is closed")
    }

    pub(crate) fn query(&mut self, sql: &str) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let outcome = self.cursor(sql).and_then(|mut cursor| {
            cursor.pull(|values| {
                records.push(Record(values));
                true
            })
        });
        if outcome.as_ref().is_err_and(|error| error.is_retryable() || error.code() == Code::Interrupted) {
            self.abandon();
        }
        outcome.map(|_| records)
    }

    pub(crate) fn first(&mut self, sql: &str) -> Result<Record> {
        Ok(self.query(sql)?.into_iter().next().unwrap_or(Record(Vec::new())))
    }

    /// Starts a query. If its rows are not all pulled, call [`Self::abandon`].
    pub(crate) fn cursor<'a>(&'a mut self, sql: &str) -> Result<Cursor<'a>> {
        let conn = self.conn.as_mut().ok_or_else(|| Self::closed(&self.watch))?;
        Ok(Cursor { result: self.watch.run(conn.query_iter(sql.to_owned()))?, watch: &self.watch })
    }
}

impl Drop for Connection {
    /// Without a goodbye, the server counts and logs an aborted client.
    fn drop(&mut self) {
        if let Some(conn) = self.conn.take() {
            drop(self.watch.runtime.block_on(async { timeout(TICK, conn.disconnect()).await }));
        }
    }
}

/// A result that is still arriving.
pub struct Cursor<'a> {
    result: QueryResult<'a, 'static, TextProtocol>,
    watch: &'a Watch,
}

impl Cursor<'_> {
    /// Hands rows to `take` until it returns false. Returns true if the result has ended.
    pub(crate) fn pull(&mut self, mut take: impl FnMut(Vec<Value>) -> bool) -> Result<bool> {
        self.watch.run(async {
            while let Some(row) = self.result.next().await? {
                self.watch.heard.set(true);
                if !take(row.unwrap()) {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }
}

/// A name as an SQL string. Hex needs no escaping under any `sql_mode`, and in the server's own character
/// set for names it can use the dictionary's indexes.
pub(crate) fn literal(text: &str) -> String {
    format!("_utf8 x'{}'", hex::encode(text))
}

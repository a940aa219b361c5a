//! A blocking connection for queries.

use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use mysql_common::io::ParseBuf;
use tailrace_model::{Error, Result, Stop};

use crate::login::log_in;
use crate::wire::{MAX_PACKET, Wire, refusal};
use crate::{Endpoint, Host, failure};

/// A server that is still sending may have one huge row for a slow link, or a peer that is gone.
const SENDING_LOOKUPS: u32 = 30;
const COM_QUIT: u8 = 1;
const COM_QUERY: u8 = 3;

/// Values come back as they are stored, and nothing in the server's defaults may cut a read short. But a SELECT
/// holds up DDL until its last row is sent, so the server gives up on one that nobody takes rows from.
const SESSION: &str = "SET NAMES utf8mb4, character_set_results = binary, time_zone = '+00:00', \
    sql_mode = 'ALLOW_INVALID_DATES', autocommit = 1, sql_select_limit = 18446744073709551615, \
    sql_big_selects = 1, sql_auto_is_null = 0, max_sort_length = 8192, net_write_timeout = 10, \
    wait_timeout = 86400 /*!50708 , max_execution_time = 0 */ /*M! , max_statement_time = 0 */ \
    /*!80030 , show_gipk_in_create_table_and_information_schema = ON */";

/// One row of a result.
#[derive(Clone, Default)]
pub(crate) struct Record {
    packet: Vec<u8>,
    /// Where each value lies in the packet, unless it is NULL.
    values: Vec<Option<Range<usize>>>,
}

impl Record {
    pub fn bytes(&self, at: usize) -> Option<&[u8]> {
        self.packet.get(self.values.get(at)?.clone()?)
    }

    /// NULL reads as empty.
    pub fn text(&self, at: usize) -> String {
        String::from_utf8_lossy(self.bytes(at).unwrap_or_default()).into_owned()
    }

    pub fn number<T: FromStr>(&self, at: usize) -> Option<T> {
        number(self.bytes(at)?)
    }

    /// Finds the values in the packet. `None` unless it has exactly this many.
    fn split(&mut self, columns: u64) -> Option<()> {
        self.values.clear();
        let mut rest = ParseBuf(&self.packet);
        for _ in 0..columns {
            let is_null = rest.0.first() == Some(&0xfb);
            let length = rest.checked_eat_lenenc_str()?.len();
            let end = self.packet.len() - rest.len();
            self.values.push((!is_null).then_some(end - length..end));
        }
        rest.is_empty().then_some(())
    }
}

pub(crate) fn number<T: FromStr>(text: &[u8]) -> Option<T> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

pub struct Connection {
    host: Host,
    /// `None` once a call has failed, or a result has been left part way.
    wire: Option<Wire>,
    /// The session's time zone, as SQL, unless it is UTC.
    zone: Option<String>,
}

impl Connection {
    pub(crate) fn open(endpoint: &Endpoint, host: &Host, stop: &Stop) -> Result<Self> {
        let mut wire = log_in(endpoint, host, stop)?;
        let lookup =
            Lookup { endpoint: endpoint.clone(), host: host.clone(), stop: stop.clone(), id: wire.id };
        wire.is_at_work = Box::new(move |count| lookup.is_running(count <= SENDING_LOOKUPS).unwrap_or(false));
        let mut connection = Self::over(wire);
        connection.query(SESSION)?;
        connection.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")?;
        Ok(connection)
    }

    /// With the server's own settings for a session.
    pub(crate) fn over(wire: Wire) -> Self {
        Self { host: wire.host.clone(), wire: Some(wire), zone: None }
    }

    pub(crate) fn into_wire(mut self) -> Result<Wire> {
        self.wire.take().ok_or_else(|| closed(&self.host))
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
        self.wire.is_some()
    }

    pub fn limit_lock_wait(&mut self, time: Duration) -> Result<()> {
        self.query(&format!("SET lock_wait_timeout = {}", time.as_secs())).map(drop)
    }

    pub(crate) fn query(&mut self, sql: &str) -> Result<Vec<Record>> {
        self.cursor(sql)?.rest()
    }

    pub(crate) fn first(&mut self, sql: &str) -> Result<Record> {
        Ok(self.query(sql)?.into_iter().next().unwrap_or_default())
    }

    /// Starts a query.
    pub(crate) fn cursor(&mut self, sql: &str) -> Result<Cursor<'_>> {
        let mut cursor = Cursor { connection: self, columns: 0, record: Record::default(), has_ended: false };
        cursor.start(sql)?;
        Ok(cursor)
    }
}

impl Drop for Connection {
    /// Without a goodbye, the server counts and logs an aborted client.
    fn drop(&mut self) {
        if let Some(wire) = &mut self.wire {
            drop(wire.command(COM_QUIT, &[]));
        }
    }
}

fn closed(host: &Host) -> Error {
    failure::lost(host, "the connection is closed")
}

/// Tells a slow query from a dead peer, over a second connection.
struct Lookup {
    endpoint: Endpoint,
    host: Host,
    stop: Stop,
    id: u32,
}

impl Lookup {
    fn is_running(&self, may_be_sending: bool) -> Result<bool> {
        let sql = format!(
            "SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = {} AND COMMAND = 'Query' \
             AND ({may_be_sending} OR STATE NOT IN ('Sending to client', 'Writing to net'))",
            self.id
        );
        Ok(!Connection::over(log_in(&self.endpoint, &self.host, &self.stop)?).query(&sql)?.is_empty())
    }
}

/// A result that is still arriving. Dropping it before its end closes the connection, so that the server gives up its locks.
pub struct Cursor<'a> {
    connection: &'a mut Connection,
    columns: u64,
    record: Record,
    has_ended: bool,
}

impl Cursor<'_> {
    fn start(&mut self, sql: &str) -> Result<()> {
        let Connection { wire, host, .. } = self.connection;
        wire.as_mut().ok_or_else(|| closed(host))?.command(COM_QUERY, sql.as_bytes())?;
        self.read_packet()?;
        self.columns =
            ParseBuf(&self.record.packet).checked_eat_lenenc_int().ok_or_else(|| self.garbled())?;
        self.has_ended = self.columns == 0;
        // The columns' definitions.
        while !self.has_ended && self.read_packet()? {}
        Ok(())
    }

    /// Returns false for the packet that ends a list.
    fn read_packet(&mut self) -> Result<bool> {
        let Connection { wire, host, .. } = self.connection;
        let wire = wire.as_mut().ok_or_else(|| closed(host))?;
        let whole = &mut self.record.packet;
        whole.clear();
        whole.shrink_to(MAX_PACKET / 16);
        loop {
            let part = wire.packet()?;
            whole.extend_from_slice(part);
            if part.len() < MAX_PACKET {
                break;
            }
        }
        if let Some(error) = refusal(host, whole) {
            self.has_ended = !error.is_retryable();
            return Err(error);
        }
        Ok(whole.first() != Some(&0xfe) || whole.len() >= 9)
    }

    fn garbled(&self) -> Error {
        failure::lost(&self.connection.host, "the server's answer cannot be read")
    }

    pub(crate) fn next_record(&mut self) -> Result<Option<&Record>> {
        self.has_ended = self.has_ended || !self.read_packet()?;
        if self.has_ended {
            return Ok(None);
        }
        self.record.split(self.columns).ok_or_else(|| self.garbled())?;
        Ok(Some(&self.record))
    }

    pub(crate) fn rest(mut self) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        while let Some(record) = self.next_record()? {
            records.push(record.clone());
        }
        Ok(records)
    }
}

impl Drop for Cursor<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.connection.wire = None;
        }
    }
}

/// A name as an SQL string. Hex needs no escaping under any `sql_mode`, and in the server's own character
/// set for names it can use the dictionary's indexes.
pub(crate) fn literal(text: &str) -> String {
    format!("_utf8 x'{}'", hex::encode(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_exactly_its_columns_and_null_is_not_empty() {
        let mut record = Record { packet: b"\x02ab\xfb\x00".to_vec(), ..Record::default() };
        assert_eq!([2, 4, 3].map(|columns| record.split(columns).is_some()), [false, false, true]);
        assert_eq!([0, 1, 2].map(|at| record.bytes(at)), [Some(&b"ab"[..]), None, Some(&b""[..])]);
    }
}

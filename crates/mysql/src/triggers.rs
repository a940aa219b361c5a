//! What a write that is logged as a statement may have run besides.

use std::collections::BTreeSet;

use tailrace_model::{MICROS, Result, TableName, Triggers};

use crate::access::Grants;
use crate::connection::literal;
use crate::{Connection, Server};

/// Whether the table has triggers now. `time`, in microseconds since 1970, is when a statement wrote to it.
pub fn triggers(
    server: &Server,
    connection: &mut Connection,
    name: &TableName,
    time: i64,
) -> Result<Triggers> {
    let shown = connection.query(&format!(
            "SELECT 1 FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = {} AND EVENT_OBJECT_TABLE = {}",
            literal(&name.db),
            literal(&name.table)
        ))?;
    if !shown.is_empty() {
        return Ok(Triggers::Some);
    }
    let is_certain = Grants::read(connection)?.has_on("TRIGGER", name)
        || !server.dialect.mariadb && has_loaded_none(server, connection, &name.db, time)?;
    Ok(if is_certain { Triggers::None } else { Triggers::Hidden })
}

/// MySQL's performance schema lists each trigger that the server has loaded since it started, by its database.
fn has_loaded_none(server: &Server, connection: &mut Connection, db: &str, time: i64) -> Result<bool> {
    let mut status =
        |name: &str| Ok(connection.first(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))?.number::<i64>(1));
    let (uptime, lost): (Result<_>, Result<_>) =
        (status("Uptime"), status("Performance_schema_program_lost"));
    let started = server.now(connection)? - uptime?.unwrap_or(0) * MICROS;
    if server.variable("performance_schema") != "ON" || lost? != Some(0) || time < started - MICROS {
        return Ok(false);
    }
    let sql = format!(
        "SELECT 1 FROM performance_schema.events_statements_summary_by_program \
         WHERE OBJECT_TYPE = 'TRIGGER' AND LOWER(OBJECT_SCHEMA) = LOWER({}) LIMIT 1",
        literal(db)
    );
    match connection.query(&sql) {
        Err(error) if !connection.is_usable() => Err(error),
        outcome => Ok(outcome.is_ok_and(|rows| rows.is_empty())),
    }
}

/// The names of the stored functions that the account can see, in lower case.
pub fn stored_functions(connection: &mut Connection) -> Result<BTreeSet<String>> {
    let rows = connection.query(
        "SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_TYPE = 'FUNCTION' AND ROUTINE_SCHEMA <> 'sys'",
    )?;
    Ok(rows.iter().map(|row| row.text(0).to_lowercase()).collect())
}

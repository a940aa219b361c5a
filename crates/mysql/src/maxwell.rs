//! The position that Maxwell keeps in a database of its own.

use tailrace_model::{Position, Result, quote_name};

use crate::Connection;
use crate::connection::literal;

/// The latest of this client's, since it has one for each server that it has followed.
pub fn maxwell_position(
    connection: &mut Connection,
    database: &str,
    client: &str,
) -> Result<Option<Position>> {
    let found = connection.query(&format!(
        "SELECT binlog_file, binlog_position FROM {}.positions WHERE client_id = {} ORDER BY last_heartbeat_read DESC LIMIT 1",
        quote_name(database),
        literal(client)
    ))?;
    Ok(found.first().and_then(|row| Some(Position::new(&row.text(0), row.number(1)?))))
}

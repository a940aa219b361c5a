//! The position that Maxwell keeps in a database of its own.

use tailrace_model::{Position, Result, quote_name};

use crate::Connection;
use crate::connection::literal;

/// A client has one for each server that it has followed.
pub fn maxwell_position(
    connection: &mut Connection,
    database: &str,
    client: &str,
    server_id: u32,
) -> Result<Option<Position>> {
    let found = connection.query(&format!(
        "SELECT binlog_file, binlog_position FROM {}.positions WHERE client_id = {} AND server_id = {server_id}",
        quote_name(database),
        literal(client)
    ))?;
    Ok(found.first().and_then(|row| Some(Position::new(&row.text(0), row.number(1)?))))
}

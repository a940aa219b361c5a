//! What a source must provide before a pipeline starts.

use std::collections::BTreeSet;

use tailrace_model::{Code, Error, Result, TableFilter, pattern, quote_name};

use crate::access::{self, Grants};
use crate::{BinlogFilter, Connection, Server, failure};

/// Every problem with the server's settings and the account's grants.
pub fn unmet_requirements(
    server: &Server,
    connection: &mut Connection,
    filter: &TableFilter,
) -> Result<Vec<Error>> {
    let mut problems = Vec::new();
    let host = &server.host;
    if server.dialect.version < if server.dialect.mariadb { 100_500 } else { 50700 } {
        let what = format!("{host} runs {}, which is too old", server.variable("version"));
        return Ok(vec![Error::new(Code::BinlogSettings, what).fix("use MySQL 5.7, MariaDB 10.11 or later")]);
    }
    for (name, needed) in [("binlog_format", "ROW"), ("binlog_row_image", "FULL")] {
        let found = server.variable(name);
        if !found.is_empty() && found != needed {
            let what = format!("{host} has {name}={found}, so its binlog lacks whole rows");
            problems.push(Error::new(Code::BinlogSettings, what).fix(format!(
                "run SET GLOBAL {name} = '{needed}', put it in my.cnf or the parameter group, and \
                 reconnect the applications"
            )));
        }
    }
    if server.variable("server_id") == "0" {
        let what = format!("{host} has server_id=0, so it sends its binlog to nobody");
        problems.push(
            Error::new(Code::BinlogSettings, what).fix("run SET GLOBAL server_id = 1, and put it in my.cnf"),
        );
    }
    let mut denied = |outcome: Result<()>| match outcome {
        Err(error) if matches!(error.code(), Code::MysqlGrant | Code::BinlogSettings) => {
            problems.push(error);
            Ok(())
        }
        other => other,
    };
    denied(server.head(connection).map(drop))?;
    denied(replica_logs_updates(server, connection))?;
    denied(has_grants(server, connection))?;
    let named = filter
        .tables
        .iter()
        .filter(|name| pattern::expression(name).is_none())
        .filter_map(|name| Some(name.split_once('.')?.0));
    let mut databases: Vec<_> = filter.databases.iter().map(String::as_str).chain(named).collect();
    databases.retain(|name| !pattern::is_wide(name));
    databases.sort_unstable();
    databases.dedup();
    for database in &databases {
        match connection.query(&format!("SHOW TABLES FROM {} LIKE ''", quote_name(database))) {
            // It does not exist, and is captured once it does.
            Err(error) if error.code() == Code::MysqlQuery => {}
            other => denied(other.map(drop))?,
        }
    }
    // An account that lacks everything is refused several times, and one GRANT cures them all.
    let account = access::account(connection)?;
    let denial = problems.extract_if(.., |problem| problem.code() == Code::MysqlGrant).last();
    problems.extend(denial.map(|denial| {
        denial.fix(format!("run: GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}"))
    }));
    if problems.is_empty() {
        problems.extend(unlogged_databases(server, connection, filter, &databases)?);
    }
    Ok(problems)
}

/// An error for each captured database that the binlog leaves out. `named` are those that the config names.
fn unlogged_databases(
    server: &Server,
    connection: &mut Connection,
    filter: &TableFilter,
    named: &[&str],
) -> Result<Vec<Error>> {
    let binlog = BinlogFilter::read(server, connection)?;
    if binlog.option().is_none() {
        return Ok(Vec::new());
    }
    let tables = connection.query(
        "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE = 'BASE TABLE'",
    )?;
    let tables = tables.iter().map(|row| server.dialect.table_name(&row.text(0), &row.text(1)));
    let mut captured: BTreeSet<_> = tables.filter(|name| filter.captures(name)).map(|name| name.db).collect();
    captured.extend(named.iter().map(|name| server.dialect.fold(name)));
    Ok(captured.iter().filter(|db| binlog.leaves_out(db)).map(|db| binlog.refusal(server, db)).collect())
}

/// Without SELECT a server shows no tables, which would pass for an empty database.
fn has_grants(server: &Server, connection: &mut Connection) -> Result<()> {
    let grants = Grants::read(connection)?;
    let lacking = if !grants.has_anywhere("SELECT") {
        "SELECT"
    } else if !grants.has_globally("REPLICATION SLAVE") {
        "REPLICATION SLAVE"
    } else {
        return Ok(());
    };
    Err(failure::grant(&server.host, format_args!("it does not have {lacking}")))
}

fn replica_logs_updates(server: &Server, connection: &mut Connection) -> Result<()> {
    if [server.variable("log_replica_updates"), server.variable("log_slave_updates")].contains(&"ON") {
        return Ok(());
    }
    let modern = !server.dialect.mariadb && server.dialect.version >= 80022;
    let is_replica = match connection.query(if modern { "SHOW REPLICA STATUS" } else { "SHOW SLAVE STATUS" })
    {
        Ok(rows) => !rows.is_empty(),
        // MariaDB asks for a further privilege, but shows this to anyone.
        Err(error) if error.code() == Code::MysqlGrant => {
            connection.first("SHOW GLOBAL STATUS LIKE 'Slave_running'")?.text(1) == "ON"
        }
        Err(error) => return Err(error),
    };
    if is_replica {
        let what = format!("{} is a replica that does not log what it applies", server.host);
        return Err(Error::new(Code::BinlogSettings, what)
            .fix("set log_replica_updates=ON (log_slave_updates on older servers) and restart it"));
    }
    Ok(())
}

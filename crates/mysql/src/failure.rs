//! What each failure of a connection means for the user.

use std::fmt::Display;

use tailrace_model::{Code, Error};

use crate::Host;

pub(crate) fn lost(host: &Host, cause: impl Display) -> Error {
    Error::new(Code::MysqlConnection, format!("no connection to MySQL at {host}"))
        .cause(cause)
        .fix("check that the server is running, and the host and port in `source.url`")
}

pub(crate) fn tls(host: &Host, cause: impl Display) -> Error {
    let cause = cause.to_string();
    // A peer that goes away during the handshake says nothing about its certificate.
    if ["unexpected EOF", "unexpected eof", "os error"].iter().any(|sign| cause.contains(sign)) {
        return lost(host, cause);
    }
    let error =
        Error::new(Code::MysqlTls, format!("cannot secure the connection to MySQL at {host}")).of_login();
    if ["alert unknown ca", "alert certificate", "alert bad certificate", "alert decrypt error"]
        .iter()
        .any(|alert| cause.contains(alert))
    {
        return error.cause(cause).fix("set `source.tls.cert` and `source.tls.key` to a valid certificate from a CA that the server trusts");
    }
    error.cause(cause).fix(
        "set `source.tls.ca` to the CA that signed the server's certificate; if the certificate does \
         not name this host, set `source.tls.mode = \"verify-ca\"`; a server with no TLS 1.2 needs \"disabled\"",
    )
}

pub(crate) fn no_tls(host: &Host) -> Error {
    Error::new(Code::MysqlTls, format!("MySQL at {host} does not offer TLS"))
        .fix("turn TLS on in the server, or set `source.tls.mode = \"preferred\"`")
}

/// `keys` name the files.
pub(crate) fn pem(keys: &str, cause: String) -> Error {
    Error::new(Code::MysqlTls, format!("cannot use {keys}")).cause(cause).fix("name files in PEM").of_login()
}

pub(crate) fn auth(host: &Host, cause: impl Display) -> Error {
    Error::new(Code::MysqlAuth, format!("MySQL at {host} refused the login")).cause(cause).of_login().fix(
        "correct the user and password in `source.url`; the account must be unlocked and allowed from this host, and if it \
         has REQUIRE X509, it needs `source.tls.cert`",
    )
}

pub(crate) fn no_password(host: &Host, cause: impl Display) -> Error {
    Error::new(Code::MysqlAuth, format!("there is no password for MySQL at {host}"))
        .cause(cause)
        .fix("correct `source.password_file` or `source.password_command`, or the credentials for `source.aws_iam`")
        .of_login()
}

pub(crate) fn cleartext(host: &Host) -> Error {
    Error::new(Code::MysqlTls, format!("MySQL at {host} asks for the password in clear text, and it is not sent"))
        .cause("without a verified certificate, any machine on the way could ask for that")
        .fix("set `source.tls.ca` to the server's CA, or `source.tls.mode = \"verify-identity\"` if the system trusts that")
        .of_login()
}

pub(crate) fn grant(host: &Host, cause: impl Display) -> Error {
    Error::new(Code::MysqlGrant, format!("the account lacks a privilege on {host}"))
        .cause(cause)
        .fix("run: GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO <the account>")
}

/// An error packet.
pub(crate) fn refused(host: &Host, code: u16, message: &str) -> Error {
    let cause = format!("{message} (error {code})");
    match code {
        1045 if message.contains("REPLICATION") => grant(host, cause),
        1045 | 1130 | 1251 | 1524 | 1698 | 1820 | 1862 | 3118 | 4151 => auth(host, cause),
        1044 | 1142 | 1143 | 1227 => grant(host, cause),
        3159 => Error::new(Code::MysqlTls, format!("MySQL at {host} requires TLS"))
            .cause(cause)
            .fix("set `source.tls.mode` to \"required\" or a stricter mode"),
        1205 | 1213 | 1412 => {
            Error::new(Code::MysqlLock, format!("a read on {host} met another session's lock or DDL"))
                .cause(cause)
                .fix("it is tried again; if it goes on, look for a long transaction or ALTER on that table")
        }
        // Too many connections, a shutdown, the network, a kill, a timeout, a change of role.
        1040
        | 1047
        | 1053
        | 1129
        | 1152
        | 1158..=1161
        | 1184
        | 1203
        | 1226
        | 1317
        | 1927
        | 1969
        | 3024
        | 3032
        | 3169
        | 4031
        | 4052 => lost(host, cause),
        1236 => dump_refused(host, message, cause),
        _ => {
            let error = Error::new(Code::MysqlQuery, format!("a query failed on {host}"))
                .cause(cause)
                .fix("correct what the server reports, then start again");
            // These quote a value, or the query with its bounds.
            if matches!(code, 1064 | 1292 | 1300 | 1366 | 1411 | 1525 | 1690 | 3854) {
                error.private()
            } else {
                error
            }
        }
    }
}

fn dump_refused(host: &Host, message: &str, cause: String) -> Error {
    let says = |signs: &[&str]| signs.iter().any(|sign| message.contains(sign));
    if says(&["same server_uuid", "Failed on my_net_write", "nknown error", "shutdown"]) {
        lost(host, cause)
    } else if says(&["not in the master's binlog", "has more GTIDs than"]) {
        Error::server_behind(host, cause)
    } else if says(&["purged", "Could not find", "could not find next log"]) {
        Error::binlog_gap(host, cause)
    } else {
        Error::new(Code::BinlogCorrupt, format!("{host} cannot send its binlog")).cause(cause).fix(
            "check the file with mysqlbinlog; read from a replica that has it whole, or run \
             `tailrace state reset` for a new snapshot",
        )
    }
}

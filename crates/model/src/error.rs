//! The one error type. Its reader is on call and has only this message, so it says what failed, why, and
//! what to do.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Code, Recovery, TableName};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its cause and remedy.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    code: Code,
    what: String,
    cause: Option<String>,
    fix: Option<String>,
    /// Nothing has failed: the pipeline must only connect afresh.
    is_reopen: bool,
    /// A server has refused a password, a token or a certificate, or one could not be had.
    is_login: bool,
    blame: Blame,
    /// The cause quotes a row.
    is_private: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Blame {
    Open,
    Table(TableName),
    Pipeline,
}

/// An error as it is kept and shown outside the log. It quotes no row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ErrorReport {
    /// Seconds since 1970.
    pub time: i64,
    pub code: String,
    pub what: String,
    pub cause: Option<String>,
    pub fix: Option<String>,
}

impl Error {
    #[cold]
    pub fn new(code: Code, what: impl Into<String>) -> Self {
        let what = what.into();
        let blame = Blame::Open;
        Self(Box::new(Details {
            code,
            what,
            cause: None,
            fix: None,
            is_reopen: false,
            is_login: false,
            blame,
            is_private: false,
        }))
    }

    /// Ends an attempt so that the next begins at once, from the checkpoint. It is not reported as a failure.
    pub fn reopen(reason: impl Into<String>) -> Self {
        let mut error = Self::new(Code::Internal, reason);
        error.0.is_reopen = true;
        error
    }

    /// A local file could not be read or written.
    pub fn disk(what: impl Into<String>, cause: impl fmt::Display) -> Self {
        Self::new(Code::Disk, what)
            .cause(cause)
            .fix("free disk space or correct the permissions, then start again; the checkpoint is intact")
    }

    /// The server at `host` no longer has a stretch of its binlog.
    pub fn binlog_gap(host: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(Code::BinlogPurged, format!("{host} no longer has the binlog that comes next")).cause(cause).fix(
            "point `source.url` at a replica that still has it, run `tailrace verify --repair` to send what the gap \
             changed, or set `source.on_purged = \"snapshot\"` to have the pipeline do that; raise binlog_expire_logs_seconds",
        )
    }

    /// The server at `host` never had transactions that have been published.
    pub fn server_behind(host: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(Code::ServerMismatch, format!("{host} lacks transactions that have been published")).cause(cause).fix(
            "let it catch up, or point `source.url` at a server that has them; if they are lost for good, run \
             `tailrace verify --repair` to take them back from consumers, or `tailrace state reset` for a new snapshot",
        )
    }

    /// A command was given a pattern that means no table.
    pub fn no_table(pattern: &str) -> Self {
        Self::new(Code::Config, format!("`{pattern}` is no table that this pipeline captures"))
            .fix("write it as db.table, and check `source.databases` and `source.tables`")
    }

    #[must_use]
    pub fn cause(mut self, cause: impl fmt::Display) -> Self {
        self.0.cause = Some(cause.to_string());
        self
    }

    #[must_use]
    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix = Some(fix.into());
        self
    }

    /// Adds where it happened, which the code that found the fault often doesn't know.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.what = format!("{} ({place})", self.0.what);
        self
    }

    /// The same failure, met on the server in `snapshot.url`.
    #[must_use]
    pub fn of_replica(mut self) -> Self {
        self.0.fix = self.0.fix.map(|fix| fix.replace("`source.url`", "`snapshot.url`"));
        if self.0.code == Code::MysqlConnection {
            self.0.code = Code::MysqlReplica;
        }
        self
    }

    /// Marks a failed login. Credentials are rotated, so a pipeline that has run tries again.
    #[must_use]
    pub fn of_login(mut self) -> Self {
        self.0.is_login = true;
        self.of_pipeline()
    }

    /// Marks a cause that quotes a row, which only the log may show.
    #[must_use]
    pub fn private(mut self) -> Self {
        self.0.is_private = true;
        self
    }

    /// Notes which table was being served, unless the blame is settled.
    #[must_use]
    pub fn of_table(mut self, table: &TableName) -> Self {
        if self.0.blame == Blame::Open {
            self.0.blame = Blame::Table(table.clone());
        }
        self
    }

    /// Marks a failure that may come to light while any table is served.
    #[must_use]
    pub fn of_pipeline(mut self) -> Self {
        self.0.blame = Blame::Pipeline;
        self
    }

    /// The table that is at fault, if all others could go on without it.
    pub fn table(&self) -> Option<&TableName> {
        let Blame::Table(table) = &self.0.blame else { return None };
        (self.0.code.recovery() == Recovery::StopTable).then_some(table)
    }

    /// `time` is in seconds since 1970.
    pub fn report(&self, time: i64) -> ErrorReport {
        let Details { code, what, cause, fix, is_private, .. } = (*self.0).clone();
        let cause =
            if is_private { Some("it quotes a row, so only the log has it".to_owned()) } else { cause };
        ErrorReport { time, code: code.as_str().to_owned(), what, cause, fix }
    }

    /// Like [`Self::fault`], with the cause whatever it quotes.
    pub fn for_log(&self) -> ErrorReport {
        ErrorReport { cause: self.0.cause.clone(), ..self.report(0) }
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn is_retryable(&self) -> bool {
        self.0.is_login || self.is_passing()
    }

    /// Whether time alone can cure it.
    pub fn is_passing(&self) -> bool {
        self.0.is_reopen || self.0.code.recovery() == Recovery::Retry
    }

    pub fn is_reopen(&self) -> bool {
        self.0.is_reopen
    }

    /// Logs an error that is not the one to end the pipeline.
    pub fn log(&self) {
        tracing::error!(code = self.code().as_str(), fix = self.0.fix, "{}", self.summary());
    }

    /// The failure and its cause on one line, for logs.
    pub fn summary(&self) -> String {
        match &self.0.cause {
            Some(cause) => format!("{}: {cause}", self.0.what),
            None => self.0.what.clone(),
        }
    }
}

impl fmt::Display for ErrorReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error[{}]: {}", self.code, self.what)?;
        if let Some(cause) = &self.cause {
            write!(f, "\n  cause: {cause}")?;
        }
        if let Some(fix) = &self.fix {
            write!(f, "\n  fix:   {fix}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.for_log().fmt(f)
    }
}

impl std::error::Error for Error {}

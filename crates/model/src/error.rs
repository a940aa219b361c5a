//! The one error type. Its reader is on call and has only this message, so it says what failed, why, and
//! what to do.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($variant:ident = $text:literal,)*) => {
        /// A stable name for a kind of failure. `docs/errors.md` has a remedy for each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Code { $($variant,)* }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self { $(Code::$variant => $text,)* }
            }
        }
    };
}

codes! {
    Config = "config",
    MysqlConnection = "mysql-connection",
    MysqlAuth = "mysql-auth",
    MysqlTls = "mysql-tls",
    MysqlGrant = "mysql-grant",
    MysqlQuery = "mysql-query",
    BinlogSettings = "binlog-settings",
    BinlogPurged = "binlog-purged",
    BinlogCorrupt = "binlog-corrupt",
    BinlogIncomplete = "binlog-incomplete",
    ServerMismatch = "server-mismatch",
    StartPoint = "start-point",
    TimeZone = "time-zone",
    SchemaUnknown = "schema-unknown",
    InvalidDate = "invalid-date",
    NameClash = "name-clash",
    KafkaConnection = "kafka-connection",
    KafkaAuth = "kafka-auth",
    KafkaRefused = "kafka-refused",
    RegistryConnection = "registry-connection",
    RegistryAuth = "registry-auth",
    RegistryRefused = "registry-refused",
    BadMessage = "bad-message",
    MessageTooLarge = "message-too-large",
    Fenced = "fenced",
    Output = "output",
    StateLocked = "state-locked",
    StateDamaged = "state-damaged",
    StateNewer = "state-newer",
    StateConflict = "state-conflict",
    Disk = "disk",
    Interrupted = "interrupted",
    Internal = "internal",
}

/// A failure, with its cause and remedy.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    code: Code,
    what: String,
    cause: Option<String>,
    fix: Option<String>,
    retryable: bool,
}

impl Error {
    #[cold]
    pub fn new(code: Code, what: impl Into<String>) -> Self {
        Self(Box::new(Details { code, what: what.into(), cause: None, fix: None, retryable: false }))
    }

    /// A local file could not be read or written.
    pub fn disk(what: impl Into<String>, cause: impl fmt::Display) -> Self {
        Self::new(Code::Disk, what)
            .cause(cause)
            .fix("free disk space or correct the permissions, then start again; the checkpoint is intact")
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

    /// Marks a failure that time alone can cure.
    #[must_use]
    pub fn retryable(mut self) -> Self {
        self.0.retryable = true;
        self
    }

    /// Adds where it happened, which the code that found the fault often doesn't know.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.what = format!("{} ({place})", self.0.what);
        self
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn is_retryable(&self) -> bool {
        self.0.retryable
    }

    /// The failure and its cause on one line, for logs.
    pub fn summary(&self) -> String {
        match &self.0.cause {
            Some(cause) => format!("{}: {cause}", self.0.what),
            None => self.0.what.clone(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error[{}]: {}", self.0.code.as_str(), self.0.what)?;
        if let Some(cause) = &self.0.cause {
            write!(f, "\n  cause: {cause}")?;
        }
        if let Some(fix) = &self.0.fix {
            write!(f, "\n  fix:   {fix}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

//! The library's error.

use std::fmt;

/// A failure. It prints as what failed, why, and what to do.
pub struct Error(pub(super) tailrace_model::Error);

impl Error {
    /// The stable name under which `docs/errors.md` has it, such as `binlog-purged`.
    pub fn code(&self) -> &'static str {
        self.0.code().as_str()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The same text, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

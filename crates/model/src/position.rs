use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A place in one server's binlog. Positions from different servers can't be compared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub file: Arc<str>,
    /// 64 bits wide, although the protocol has 32: one large transaction takes a file past 4 GiB.
    pub offset: u64,
}

impl Position {
    /// The offset of a file's first event, after the magic number.
    pub const FIRST_OFFSET: u64 = 4;

    pub fn new(file: &str, offset: u64) -> Self {
        Self { file: file.into(), offset }
    }

    pub fn start_of(file: &str) -> Self {
        Self::new(file, Self::FIRST_OFFSET)
    }

    /// As text, `binlog.1000000` sorts before `binlog.999999`.
    pub fn file_number(&self) -> u64 {
        self.file.rsplit('.').next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
    }
}

impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.file == other.file {
            return self.offset.cmp(&other.offset);
        }
        (self.file_number(), &self.file).cmp(&(other.file_number(), &other.file))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_order_by_number() {
        assert!(Position::new("binlog.999999", 900) < Position::new("binlog.1000000", 4));
        assert!(Position::new("binlog.000002", 1 << 33) > Position::new("binlog.000002", 5));
    }
}

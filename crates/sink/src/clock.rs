//! The time that messages and leases are stamped with.

use std::time::UNIX_EPOCH;

/// Milliseconds since 1970.
pub(crate) fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

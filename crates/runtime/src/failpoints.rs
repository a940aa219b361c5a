//! Named points at which tests crash the process, or break the core to prove that they would notice.
//! Without the feature `fault-points` they compile to nothing.

use tailrace_core::{EncodeAhead, Limits, Sabotage};

/// The points that any busy pipeline passes.
pub const POINTS: [&str; 8] = [
    "after-claim",
    "before-commit",
    "after-commit",
    "after-save",
    "inside-transaction",
    "after-xa-prepare",
    "after-ddl",
    "after-chunk",
];

/// With `TAILRACE_FAULT=name:n`, ends the process on the spot the nth time that it gets here.
#[inline]
pub(crate) fn point(name: &str) {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static PASSES: AtomicU64 = AtomicU64::new(0);
    if let Some(count) = armed(name)
        && PASSES.fetch_add(1, Relaxed) + 1 >= count
    {
        eprintln!("crashing at the fault point {name}");
        std::process::abort();
    }
}

/// `limits`, with the step that `TAILRACE_FAULT` leaves out. `TAILRACE_COMMIT_BYTES` makes small transactions span commits.
/// Threads that encode get every table and batch.
pub(crate) fn applied_to(limits: Limits) -> Limits {
    if !cfg!(feature = "fault-points") {
        return limits;
    }
    let commit_bytes = std::env::var("TAILRACE_COMMIT_BYTES").ok().and_then(|bytes| bytes.parse().ok());
    let sabotage =
        Sabotage::ALL.into_iter().find(|(_, name)| armed(name).is_some()).map(|(sabotage, _)| sabotage);
    let encode_ahead =
        limits.encode_ahead.map(|usual| EncodeAhead { least_columns: 0, least_bytes: 0, ..usual });
    Limits { commit_bytes: commit_bytes.unwrap_or(limits.commit_bytes), encode_ahead, sabotage, ..limits }
}

#[inline]
fn armed(name: &str) -> Option<u64> {
    static FAULT: std::sync::OnceLock<Option<String>> = std::sync::OnceLock::new();
    if !cfg!(feature = "fault-points") {
        return None;
    }
    let (armed, count) =
        FAULT.get_or_init(|| std::env::var("TAILRACE_FAULT").ok()).as_ref()?.split_once(':')?;
    if armed == name { count.parse().ok() } else { None }
}

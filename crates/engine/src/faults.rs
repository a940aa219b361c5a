//! Named points at which tests crash the process, or break the engine to prove that they would notice.
//! Without the feature `fault-points` they compile to nothing.

/// Those that any busy pipeline passes.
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

/// Whether `TAILRACE_FAULT` asks for this step to be left out.
#[inline]
pub(crate) fn broken(name: &str) -> bool {
    armed(name).is_some()
}

/// `bytes`, unless `TAILRACE_WHOLE_BYTES` makes small transactions span commits too.
#[inline]
pub(crate) fn whole_bytes(bytes: u64) -> u64 {
    static BYTES: std::sync::OnceLock<Option<u64>> = std::sync::OnceLock::new();
    if !cfg!(feature = "fault-points") {
        return bytes;
    }
    BYTES.get_or_init(|| std::env::var("TAILRACE_WHOLE_BYTES").ok()?.parse().ok()).unwrap_or(bytes)
}

#[inline]
fn armed(name: &str) -> Option<u64> {
    static FAULT: std::sync::OnceLock<Option<String>> = std::sync::OnceLock::new();
    if !cfg!(feature = "fault-points") {
        return None;
    }
    let (armed, count) =
        FAULT.get_or_init(|| std::env::var("TAILRACE_FAULT").ok()).as_ref()?.split_once(':')?;
    count.parse().ok().filter(|_| armed == name)
}

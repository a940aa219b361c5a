//! Work that may wait for a server longer than its caller can.

use std::time::Duration;

use tailrace_model::Stop;

/// Runs it on a thread. `None` if it has not ended in time; its `Stop` is then requested.
pub(crate) fn within<T: Send + 'static>(
    time: Duration,
    work: impl FnOnce(&Stop) -> T + Send + 'static,
) -> Option<T> {
    let (sender, result) = std::sync::mpsc::channel();
    let stop = Stop::default();
    let own = stop.clone();
    std::thread::spawn(move || sender.send(work(&own)));
    result.recv_timeout(time).inspect_err(|_| stop.request()).ok()
}

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::{Code, Error, Result};

/// A request to end, shared by everything that may wait. Clones see one request.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    since: OnceLock<Instant>,
    lock: Mutex<()>,
    wake: Condvar,
}

impl Stop {
    pub fn request(&self) {
        let _guard = self.0.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.0.since.get_or_init(Instant::now);
        self.0.wake.notify_all();
    }

    pub fn is_requested(&self) -> bool {
        self.0.since.get().is_some()
    }

    /// Fails once the request is older than `grace`, which is how long a wait may delay the end.
    pub fn check(&self, grace: Duration) -> Result<()> {
        match self.0.since.get() {
            Some(since) if since.elapsed() >= grace => {
                Err(Error::new(Code::Interrupted, "stopped while waiting for a server")
                    .fix("start again; the pipeline goes on from its last checkpoint"))
            }
            _ => Ok(()),
        }
    }

    /// Waits for `time`, or fails as soon as a stop is requested.
    pub fn sleep(&self, time: Duration) -> Result<()> {
        let guard = self.0.lock.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.0.wake.wait_timeout_while(guard, time, |()| !self.is_requested()));
        self.check(Duration::ZERO)
    }
}

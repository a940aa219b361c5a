//! Notices, while a producer is open, that one of its topics was deleted or has gained partitions. The producer would
//! write on into a new topic of the same name, or wait for the old one.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use rdkafka::admin::AdminClient;
use tailrace_model::{Code, Error, Growth, Result, Stop, TopicState};

use super::client::{Callbacks, deleted};
use super::native_admin::{self, Access, Description};
use super::topics::ADMIN_TIMEOUT;

/// Between two looks, and again for each thousand topics.
const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Watched {
    /// Each topic as the pipeline knows it, and its partitions at the last look.
    topics: HashMap<String, (TopicState, usize)>,
    /// Those that the last look did not find. One broker may not have heard of a new topic yet.
    missed: HashSet<String>,
    grown: Vec<Growth>,
}

impl Watched {
    /// Returns a topic that has been deleted.
    fn compare(&mut self, found: HashMap<String, Description>) -> Option<String> {
        let missed_before = std::mem::take(&mut self.missed);
        for (name, Description { access, state, .. }) in found {
            let Some((known, partitions)) = self.topics.get_mut(&name) else { continue };
            match state {
                Some(now) if known.is_replaced_by(&now) => return Some(name),
                Some(now) if now.partitions > *partitions => {
                    *partitions = now.partitions;
                    self.grown.push(Growth {
                        topic: name,
                        used: known.partitions,
                        partitions: now.partitions,
                    });
                }
                None if access == Access::Missing && missed_before.contains(&name) => return Some(name),
                None if access == Access::Missing => _ = self.missed.insert(name),
                _ => {}
            }
        }
        None
    }
}

/// Dropping it ends its thread.
pub(super) struct TopicWatch {
    watched: Arc<Mutex<Watched>>,
    stop: Stop,
}

fn lock(watched: &Mutex<Watched>) -> MutexGuard<'_, Watched> {
    watched.lock().unwrap_or_else(PoisonError::into_inner)
}

impl TopicWatch {
    /// `fatal` is the producer's error, which ends whatever it is waiting for.
    pub fn start(admin: Arc<AdminClient<Callbacks>>, fatal: Arc<OnceLock<Error>>) -> Result<Self> {
        let watch = Self { watched: Arc::default(), stop: Stop::default() };
        let watched = watch.watched.clone();
        let stop = watch.stop.clone();
        let look = move || {
            let mut pause = INTERVAL;
            while stop.sleep(pause).is_ok() {
                let names = Vec::from_iter(lock(&watched).topics.keys().cloned());
                pause = INTERVAL * (1 + names.len() as u32 / 1000);
                // The producer reports an outage.
                let Ok(found) = native_admin::describe(admin.inner(), &names, ADMIN_TIMEOUT) else {
                    continue;
                };
                if let Some(name) = lock(&watched).compare(found) {
                    fatal.get_or_init(|| deleted(&format!("`{name}`")));
                }
            }
        };
        std::thread::Builder::new().name("topics".to_owned()).spawn(look).map_err(|error| {
            Error::new(Code::Internal, "cannot start a thread")
                .cause(error)
                .fix("raise the limit on processes")
        })?;
        Ok(watch)
    }

    pub fn keep(&self, name: &str, known: TopicState, partitions: usize) {
        lock(&self.watched).topics.insert(name.to_owned(), (known, partitions));
    }

    pub fn kept(&self, name: &str) -> Option<TopicState> {
        lock(&self.watched).topics.get(name).map(|(known, _)| known.clone())
    }

    pub fn take_grown(&self) -> Vec<Growth> {
        std::mem::take(&mut lock(&self.watched).grown)
    }
}

impl Drop for TopicWatch {
    fn drop(&mut self) {
        self.stop.request();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_deleted_if_it_has_a_new_id_or_is_missed_twice_running() {
        let state = |id: &str, partitions| TopicState { id: Some(id.to_owned()), partitions };
        let mut watched = Watched::default();
        watched.topics.insert("t".to_owned(), (state("a", 3), 3));
        let mut is_deleted = |state: Option<TopicState>| {
            let access = if state.is_some() { Access::Writable } else { Access::Missing };
            watched.compare([("t".to_owned(), Description { access, state, replicas: 1 })].into()).is_some()
        };
        let looks = [None, Some(state("a", 5)), Some(state("a", 5)), None, None, Some(state("b", 3))];
        assert_eq!(looks.map(&mut is_deleted), [false, false, false, false, true, true]);
        assert_eq!(watched.grown, [Growth { topic: "t".to_owned(), used: 3, partitions: 5 }]);
    }
}

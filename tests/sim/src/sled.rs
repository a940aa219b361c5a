//! The local store. It keeps whole commits in their order, and can lose the latest.

use tailrace_model::{Records, Result, Writes};

#[derive(Default)]
pub struct Sled {
    /// Each commit's writes. Those from `synced` on may not survive a crash.
    commits: Vec<Writes>,
    synced: usize,
    /// What all commits before them have left.
    base: Records,
    pub is_damaged: bool,
}

pub fn apply(records: &mut Records, writes: &Writes) {
    for (key, value) in writes {
        match value {
            Some(value) => records.insert(key.clone(), value.clone()),
            None => records.remove(key),
        };
    }
}

impl Sled {
    pub fn holding(records: Records) -> Self {
        Self { base: records, ..Self::default() }
    }

    pub fn add(&mut self, writes: &Writes) {
        self.commits.push(writes.clone());
    }

    pub fn sync(&mut self) {
        self.synced = self.commits.len();
    }

    /// Keeps some of the commits that are not synced. With `loses_synced`, it may open at an even older state.
    pub fn crash(&mut self, loses_synced: bool, rng: &mut fastrand::Rng) {
        self.commits.truncate(rng.usize(if loses_synced { 0 } else { self.synced }..=self.commits.len()));
        self.synced = self.commits.len();
    }

    pub fn load(&mut self) -> Result<Records> {
        for writes in self.commits.drain(..) {
            apply(&mut self.base, &writes);
        }
        self.synced = 0;
        if self.is_damaged {
            Err(tailrace_state::damaged("the simulator says so"))
        } else {
            Ok(self.base.clone())
        }
    }
}

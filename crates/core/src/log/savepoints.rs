//! The savepoints of an open transaction. Some frameworks give each a new name, and set one for every row.

use std::collections::HashMap;

#[derive(Default)]
pub(crate) struct Savepoints {
    /// Each name with the size of the transaction then, oldest first. A name that is set again leaves its entry behind.
    stack: Vec<(String, u64)>,
    /// The entry that each name means.
    latest: HashMap<String, usize>,
}

impl Savepoints {
    pub fn set(&mut self, name: String, size: u64) {
        self.latest.insert(name.clone(), self.stack.len());
        self.stack.push((name, size));
    }

    /// Forgets all later ones, and returns the size to go back to. One that was set before the transaction's first
    /// change is not logged.
    pub fn roll_back_to(&mut self, name: &str) -> u64 {
        let found = self.latest.get(name).copied();
        for (later, _) in self.stack.drain(found.map_or(0, |at| at + 1)..) {
            self.latest.remove(&later);
        }
        found.map_or(0, |at| self.stack[at].1)
    }

    pub fn clear(&mut self) {
        if !self.stack.is_empty() {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_its_latest_use_until_a_rollback_passes_that() {
        let mut savepoints = Savepoints::default();
        for (name, size) in [("a", 1), ("b", 2), ("a", 3), ("c", 4)] {
            savepoints.set(name.to_owned(), size);
        }
        assert_eq!(["c", "a", "a", "b", "a"].map(|name| savepoints.roll_back_to(name)), [4, 3, 3, 2, 0]);
    }
}

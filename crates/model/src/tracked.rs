//! A map that remembers which of its entries have changed, so that a checkpoint stores only those.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

/// It is read as a [`BTreeMap`]. Two are equal if their entries are.
#[derive(Clone, Debug)]
pub struct Tracked<K, V> {
    entries: BTreeMap<K, V>,
    changed: BTreeSet<K>,
}

impl<K, V> Default for Tracked<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), changed: BTreeSet::new() }
    }
}

impl<K: PartialEq, V: PartialEq> PartialEq for Tracked<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries
    }
}

impl<K, V> Deref for Tracked<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &BTreeMap<K, V> {
        &self.entries
    }
}

impl<K: Ord + Clone, V> Tracked<K, V> {
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.changed.insert(key.clone());
        self.entries.insert(key, value)
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: std::borrow::Borrow<Q>,
    {
        let (key, value) = self.entries.remove_entry(key)?;
        self.changed.insert(key);
        Some(value)
    }

    /// Inserts the value, or with `None` removes the entry. An entry that is so already does not count as changed.
    pub fn set(&mut self, key: &K, value: Option<V>)
    where
        V: PartialEq,
    {
        if self.entries.get(key) != value.as_ref() {
            match value {
                Some(value) => self.insert(key.clone(), value),
                None => self.remove(key),
            };
        }
    }

    /// The entry counts as changed from here on.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let value = self.entries.get_mut(key)?;
        self.changed.insert(key.clone());
        Some(value)
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&K, &V) -> bool) {
        let removed = self.entries.extract_if(.., |key, value| !keeps(key, value));
        self.changed.extend(removed.map(|(key, _)| key));
    }

    /// Takes `entries` in the place of all its own.
    pub fn replace(&mut self, entries: impl IntoIterator<Item = (K, V)>) {
        self.retain(|_, _| false);
        self.extend(entries);
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The keys that [`Self::take_changes`] would return.
    pub fn changes(&self) -> &BTreeSet<K> {
        &self.changed
    }

    /// The keys that have been set or removed since the last call.
    pub fn take_changes(&mut self) -> BTreeSet<K> {
        std::mem::take(&mut self.changed)
    }
}

impl<K: Ord + Clone, V> Extend<(K, V)> for Tracked<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        for (key, value) in entries {
            self.insert(key, value);
        }
    }
}

impl<K: Ord + Clone, V> FromIterator<(K, V)> for Tracked<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        map.extend(entries);
        map
    }
}

impl<K, V> IntoIterator for Tracked<K, V> {
    type Item = (K, V);
    type IntoIter = std::collections::btree_map::IntoIter<K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_change_an_entry_is_noted_once_and_nothing_else_is() {
        let mut map: Tracked<u8, u8> = (0..6).map(|key| (key, 0)).collect();
        assert_eq!(map.take_changes().len(), 6);
        map.set(&0, Some(0));
        map.remove(&9);
        assert!(!map.has_changes());
        map.set(&1, None);
        map.insert(2, 1);
        map.get_mut(&3);
        map.retain(|key, _| *key != 4);
        assert_eq!(Vec::from_iter(map.take_changes()), [1, 2, 3, 4]);
        map.replace([(7, 0)]);
        assert_eq!(Vec::from_iter(map.take_changes()), [0, 2, 3, 5, 7]);
    }
}

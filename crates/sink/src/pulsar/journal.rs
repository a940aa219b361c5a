//! The entries of one checkpoint, as they wait in the state folder.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tailrace_model::Result;

use super::entry::Entry;
use super::protocol::Metadata;
use crate::journal::Journal;

pub(super) const JOURNAL: &str = "pulsar";

/// A topic, and the number of one of its partitions.
pub(super) type Partition = (String, usize);

/// Hands over each entry with its topic, its partition's number and its bytes.
pub(super) fn read(
    journal: &Journal,
    mut take: impl FnMut(&str, usize, Entry<'_>, &[u8]) -> Result<()>,
) -> Result<()> {
    let damaged = || journal.failed(std::io::Error::other("it is damaged"));
    journal.replay(&mut |topic, number, bytes| {
        let number = number.and_then(|number| number.parse().ok()).ok_or_else(damaged)?;
        take(topic, number, Entry::read(bytes).ok_or_else(damaged)?, bytes)
    })
}

/// What a journal has for one partition.
pub(super) struct Journaled {
    /// The sequence ids, which rise.
    pub ids: Vec<u64>,
    first_time: u64,
}

impl Journaled {
    pub fn by_partition(journal: &Journal) -> Result<HashMap<Partition, Self>> {
        let mut all = HashMap::new();
        read(journal, |topic, number, Entry { metadata, .. }, _| {
            let new = || Self { ids: Vec::new(), first_time: metadata.publish_time };
            all.entry((topic.to_owned(), number)).or_insert_with(new).ids.push(metadata.sequence_id);
            Ok(())
        })?;
        Ok(all)
    }

    /// The ids that the partition lacks, though it has a later one. `tail` is the producer's last messages there. Unless it
    /// `is_all` that was ever stored, one before the first of those may have been stored too.
    pub fn overtaken(&self, tail: &[Metadata], is_all: bool) -> Vec<u64> {
        let is_older = |own: &Metadata| own.publish_time < self.first_time || own.sequence_id < self.ids[0];
        let older = tail.iter().rposition(is_older);
        let stored = Vec::from_iter(tail[older.map_or(0, |at| at + 1)..].iter().map(|own| own.sequence_id));
        let Some((&first, &last)) = stored.first().zip(stored.last()) else { return Vec::new() };
        let known = if is_all || older.is_some() { 0..last } else { first..last };
        self.ids
            .iter()
            .copied()
            .filter(|id| known.contains(id) && stored.binary_search(id).is_err())
            .collect()
    }
}

/// The keys of one partition whose next messages must wait for a refused one.
#[derive(Default)]
struct Waiting {
    keys: HashSet<String>,
    /// A message with no key may concern any row.
    has_all: bool,
}

impl Waiting {
    /// Whether the partition's next message waits.
    fn takes(&mut self, key: Option<&String>, is_refused: bool) -> bool {
        let follows = key.map_or(!self.keys.is_empty(), |key| self.keys.contains(key));
        let waits = is_refused || follows || self.has_all;
        if waits {
            self.has_all |= key.is_none();
            self.keys.extend(key.cloned());
        }
        waits
    }
}

/// A broker that has refused a message and stored a later one would take the first for a repeat. So each refused message
/// moves to the journal's end with a new sequence id, and the later ones of its key follow it there.
pub(super) fn requeue(folder: &Path, number: u64, refused: &HashSet<(Partition, u64)>) -> Result<()> {
    let [journal, mut draft] = [number, number + 1].map(|number| Journal::new(folder, JOURNAL, number));
    // The sequence id and the time of each partition, neither of which may go back.
    let mut lasts = HashMap::<Partition, (u64, u64)>::new();
    for moves in [false, true] {
        let mut waiting = HashMap::<Partition, Waiting>::new();
        read(&journal, |topic, number, entry, bytes| {
            let (partition, id) = ((topic.to_owned(), number), entry.metadata.sequence_id);
            let is_refused = refused.contains(&(partition.clone(), id));
            let waits =
                waiting.entry(partition.clone()).or_default().takes(entry.metadata.key.as_ref(), is_refused);
            let last = lasts.entry(partition).or_default();
            *last = (id.max(last.0), entry.metadata.publish_time.max(last.1));
            match (moves, waits) {
                (false, false) => draft.add(topic, Some(&number.to_string()), bytes),
                (true, true) => {
                    last.0 += 1;
                    draft.add(topic, Some(&number.to_string()), &entry.renumbered(*last))
                }
                _ => Ok(()),
            }
        })?;
    }
    journal.replace_with(draft)
}

#[cfg(test)]
mod tests {
    use tailrace_model::Message;

    use super::super::entry;
    use super::*;

    /// Each letter is a message's key, and `-` is none. Returns each message's key and sequence id.
    fn requeued(keys: &str, refused: u64) -> String {
        let folder = tempfile::tempdir().unwrap();
        let (mut journal, mut bytes) = (Journal::new(folder.path(), JOURNAL, 1), Vec::new());
        for (key, sequence_id) in keys.as_bytes().chunks(1).zip(0..) {
            let message = Message { key: (key != b"-").then_some(key), ..Message::default() };
            entry::write(
                &mut Metadata { sequence_id, publish_time: sequence_id, ..Metadata::default() },
                message,
                &mut bytes,
            );
            journal.add("t", Some("0"), &bytes).unwrap();
        }
        journal.close().unwrap();
        requeue(folder.path(), 1, &HashSet::from([(("t".to_owned(), 0), refused)])).unwrap();
        let (mut seen, mut times) = (Vec::new(), Vec::new());
        let note = |_: &str, _, Entry { metadata, .. }: Entry<'_>, _: &[u8]| {
            seen.push(format!("{}{}", metadata.key.as_deref().unwrap_or("-"), metadata.sequence_id));
            times.push(metadata.publish_time);
            Ok(())
        };
        read(&journal, note).unwrap();
        assert!(times.is_sorted(), "{times:?}");
        seen.join(" ")
    }

    #[test]
    fn a_message_is_overtaken_only_between_two_that_are_stored() {
        let overtaken = |tail: &[(u64, u64)], is_all| {
            let message =
                |&(sequence_id, publish_time)| Metadata { sequence_id, publish_time, ..Metadata::default() };
            Journaled { ids: vec![4, 5, 6, 8, 9], first_time: 50 }
                .overtaken(&Vec::from_iter(tail.iter().map(message)), is_all)
        };
        assert_eq!(overtaken(&[(3, 50), (5, 50), (8, 51)], false), [4, 6]);
        // Retention may have taken the first.
        assert_eq!(overtaken(&[(5, 50), (8, 51)], false), [6]);
        assert_eq!(overtaken(&[(5, 50), (8, 51)], true), [4, 6]);
        // These are of an earlier count.
        assert!(overtaken(&[(5, 10), (8, 11), (4, 50)], true).is_empty());
        assert!(overtaken(&[], true).is_empty());
    }

    #[test]
    fn a_refused_message_moves_to_the_end_with_those_that_must_follow_it() {
        assert_eq!(requeued("aabab", 1), "a0 b2 b4 a5 a6");
        assert_eq!(requeued("-ab-c", 1), "-0 b2 a5 -6 c7");
        assert_eq!(requeued("ab", 0), "b1 a2");
        assert_eq!(requeued("a-b", 1), "a0 -3 b4");
    }
}

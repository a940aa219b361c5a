//! Sorts more entries than fit in memory into buckets, by the hash of their keys.

use std::fs::File;
use std::hash::BuildHasher;
use std::os::unix::fs::FileExt;
use std::path::Path;

use foldhash::quality::RandomState;
use tailrace_model::{Error, Result};

const BUCKETS: usize = 256;
const BLOCK: usize = 32 << 10;
/// A bucket of more is sorted again, by the next byte of the hash.
const IN_MEMORY: u64 = if cfg!(test) { 16 << 10 } else { 16 << 20 };
const LEVELS: u32 = 3;
const HEADER: usize = 38;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Seen {
    #[default]
    Topic,
    Table,
    Binlog,
}

/// One row image of one key, as it was seen in one place.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Entry<'a> {
    pub table: u32,
    pub key: &'a [u8],
    pub seen: Seen,
    /// False where the row is taken away. `digest` is then that of what it was.
    pub exists: bool,
    pub digest: u64,
    pub partition: i32,
    pub offset: i64,
    pub time: i64,
}

impl<'a> Entry<'a> {
    pub fn hash(&self, hasher: &RandomState) -> u64 {
        hasher.hash_one((self.table, self.key))
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&[self.seen as u8, self.exists.into()]);
        for word in [self.table, self.partition as u32, self.key.len() as u32] {
            out.extend_from_slice(&word.to_le_bytes());
        }
        for word in [self.digest, self.offset as u64, self.time as u64] {
            out.extend_from_slice(&word.to_le_bytes());
        }
        out.extend_from_slice(self.key);
    }

    fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let header = bytes.split_off(..HEADER)?;
        let &[table, partition, key] = header[2..14].as_chunks().0 else { return None };
        let &[digest, offset, time] = header[14..].as_chunks().0 else { return None };
        Some(Self {
            table: u32::from_le_bytes(table),
            key: bytes.split_off(..u32::from_le_bytes(key) as usize)?,
            seen: *[Seen::Topic, Seen::Table, Seen::Binlog].get(usize::from(header[0]))?,
            exists: header[1] != 0,
            digest: u64::from_le_bytes(digest),
            partition: i32::from_le_bytes(partition),
            offset: i64::from_le_bytes(offset),
            time: i64::from_le_bytes(time),
        })
    }
}

#[derive(Clone, Default)]
struct Bucket {
    /// The offset and length of each block in the file.
    blocks: Vec<(u64, usize)>,
    tail: Vec<u8>,
    bytes: u64,
}

pub(super) struct Spill<'a> {
    folder: &'a Path,
    hasher: &'a RandomState,
    level: u32,
    file: File,
    length: u64,
    buckets: Vec<Bucket>,
}

fn failed(folder: &Path, error: std::io::Error) -> Error {
    Error::disk(format!("cannot sort keys in {}", folder.display()), error)
        .fix("free disk space there, or name fewer tables")
}

/// Takes entries, and is told when it has had all of the keys so far.
pub(super) trait Fold {
    fn add(&mut self, entry: Entry<'_>);
    fn flush(&mut self) -> Result<()>;
}

impl<'a> Spill<'a> {
    pub fn new(folder: &'a Path, hasher: &'a RandomState) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(|error| failed(folder, error))?;
        Ok(Self { folder, hasher, level: 0, file, length: 0, buckets: vec![Bucket::default(); BUCKETS] })
    }

    pub fn push(&mut self, hash: u64, entry: &Entry<'_>) -> Result<()> {
        let bucket = &mut self.buckets[(hash >> (8 * self.level)) as usize % BUCKETS];
        let size = HEADER + entry.key.len();
        entry.write(&mut bucket.tail);
        bucket.bytes += size as u64;
        if bucket.tail.len() + size > BLOCK {
            self.file.write_all_at(&bucket.tail, self.length).map_err(|error| failed(self.folder, error))?;
            bucket.blocks.push((self.length, bucket.tail.len()));
            self.length += bucket.tail.len() as u64;
            bucket.tail.clear();
            bucket.tail.shrink_to(BLOCK);
        }
        Ok(())
    }

    fn replay(&self, at: usize, take: &mut dyn FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
        let mut each =
            |mut bytes: &[u8]| std::iter::from_fn(|| Entry::read(&mut bytes)).try_for_each(&mut *take);
        let mut block = Vec::new();
        for &(offset, length) in &self.buckets[at].blocks {
            block.resize(length, 0);
            self.file.read_exact_at(&mut block, offset).map_err(|error| failed(self.folder, error))?;
            each(&block)?;
        }
        each(&self.buckets[at].tail)
    }

    /// Each key's entries come in the order of the spills, and within one in the order of their pushes.
    pub fn drain(spills: &[Self], fold: &mut dyn Fold) -> Result<()> {
        let Some(first) = spills.first() else { return Ok(()) };
        for at in 0..BUCKETS {
            // What stays large after that is one busy key, which folds into little.
            if spills.iter().map(|spill| spill.buckets[at].bytes).sum::<u64>() > IN_MEMORY
                && first.level + 1 < LEVELS
            {
                let mut finer = Self { level: first.level + 1, ..Self::new(first.folder, first.hasher)? };
                spills.iter().try_for_each(|spill| {
                    spill.replay(at, &mut |entry| finer.push(entry.hash(first.hasher), &entry))
                })?;
                Self::drain(&[finer], fold)?;
            } else {
                for spill in spills {
                    spill.replay(at, &mut |entry| {
                        fold.add(entry);
                        Ok(())
                    })?;
                }
                fold.flush()?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Default)]
    struct Orders {
        open: BTreeMap<Vec<u8>, Vec<i64>>,
        done: Vec<Vec<i64>>,
        most_open: usize,
    }

    impl Fold for Orders {
        fn add(&mut self, entry: Entry<'_>) {
            self.open.entry(entry.key.to_vec()).or_default().push(entry.offset);
        }

        fn flush(&mut self) -> Result<()> {
            self.most_open = self.most_open.max(self.open.len());
            self.done.extend(std::mem::take(&mut self.open).into_values());
            Ok(())
        }
    }

    #[test]
    fn each_key_comes_whole_and_in_order_and_few_come_at_once() {
        let (folder, hasher) = (std::env::temp_dir(), RandomState::default());
        let mut spills = [(); 2].map(|()| Spill::new(&folder, &hasher).unwrap());
        for (side, offset) in [(1, 3), (0, 1), (0, 2)] {
            for key in 0..20_000_u32 {
                let entry = Entry { key: &key.to_le_bytes().repeat(75), offset, ..Entry::default() };
                spills[side].push(entry.hash(&hasher), &entry).unwrap();
            }
        }
        let mut orders = Orders::default();
        Spill::drain(&spills, &mut orders).unwrap();
        assert_eq!(orders.done, vec![vec![1, 2, 3]; 20_000]);
        assert!(orders.most_open < 10, "{}", orders.most_open);
    }
}

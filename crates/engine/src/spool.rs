//! A transaction's events, held until its end is seen: in memory up to a bound, then in a nameless file.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use tailrace_model::{Error, Result};

const IN_MEMORY: usize = 4 << 20;
/// Each event follows its offset in the binlog and its length.
const PREFIX: usize = 12;

pub(crate) struct Spool {
    folder: Arc<Path>,
    /// The events after those in the file.
    tail: Vec<u8>,
    file: Option<File>,
    in_file: u64,
}

fn read_prefix(prefix: [u8; PREFIX]) -> (u64, usize) {
    let [a, b, c, d, offset @ ..] = prefix;
    (u64::from_le_bytes(offset), u32::from_le_bytes([a, b, c, d]) as usize)
}

thread_local! {
    /// The memory of the last spool that was dropped. A new block for each transaction would be grown by copying,
    /// and be cold.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Drop for Spool {
    fn drop(&mut self) {
        if (1..=IN_MEMORY).contains(&self.tail.capacity()) {
            self.tail.clear();
            SPARE.set(std::mem::take(&mut self.tail));
        }
    }
}

impl Spool {
    pub fn new(folder: &Arc<Path>) -> Self {
        Self { folder: folder.clone(), tail: Vec::new(), file: None, in_file: 0 }
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::disk(format!("cannot spool a large transaction in {}", self.folder.display()), error)
    }

    pub fn size(&self) -> u64 {
        self.in_file + self.tail.len() as u64
    }

    pub fn push(&mut self, offset: u64, event: &[u8]) -> Result<()> {
        if self.tail.capacity() == 0 {
            self.tail = SPARE.take();
        }
        self.tail.extend_from_slice(&(event.len() as u32).to_le_bytes());
        self.tail.extend_from_slice(&offset.to_le_bytes());
        self.tail.extend_from_slice(event);
        self.spill_above(IN_MEMORY)
    }

    /// Moves the events in memory to the file, if they take more than `bytes`.
    pub fn spill_above(&mut self, bytes: usize) -> Result<()> {
        if self.tail.len() > bytes {
            let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.folder), Ok);
            let file = file.and_then(|file| file.write_all_at(&self.tail, self.in_file).map(|()| file));
            self.file = Some(file.map_err(|error| self.failed(error))?);
            self.in_file += self.tail.len() as u64;
            self.tail.clear();
        }
        self.tail.shrink_to(2 * bytes);
        Ok(())
    }

    /// Goes back to an earlier [`Self::size`].
    pub fn truncate(&mut self, size: u64) {
        self.in_file = self.in_file.min(size);
        self.tail.truncate((size - self.in_file) as usize);
    }

    /// Hands over each event with its offset.
    pub fn replay(&self, mut take: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        if let Some(mut file) = self.file.as_ref() {
            file.rewind().map_err(|error| self.failed(error))?;
            let mut reader = BufReader::with_capacity(256 << 10, file);
            let (mut prefix, mut event, mut read) = ([0; PREFIX], Vec::new(), 0);
            while read < self.in_file {
                reader.read_exact(&mut prefix).map_err(|error| self.failed(error))?;
                let (offset, length) = read_prefix(prefix);
                event.resize(length, 0);
                reader.read_exact(&mut event).map_err(|error| self.failed(error))?;
                take(offset, &event)?;
                read += (PREFIX + length) as u64;
            }
        }
        let mut rest = &self.tail[..];
        while let Some((prefix, after)) = rest.split_first_chunk() {
            let (offset, length) = read_prefix(*prefix);
            take(offset, &after[..length])?;
            rest = &after[length..];
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_savepoint_holds_on_either_side_of_the_file() {
        let mut spool = Spool::new(&std::env::temp_dir().into());
        spool.push(1, b"kept").unwrap();
        let savepoint = spool.size();
        spool.push(2, &vec![0; IN_MEMORY]).unwrap();
        spool.push(3, b"undone").unwrap();
        spool.truncate(savepoint);
        spool.push(4, b"later").unwrap();
        let mut seen = Vec::new();
        let note = |offset, event: &[u8]| {
            seen.push((offset, event.to_vec()));
            Ok(())
        };
        spool.replay(note).unwrap();
        assert_eq!(seen, [(1, b"kept".to_vec()), (4, b"later".to_vec())]);
    }
}

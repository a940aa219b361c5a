//! A transaction's events, held until its end is seen: in memory up to a bound, then in a nameless file.

use std::borrow::Cow;
use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use tailrace_model::{Error, Result};

/// A larger event is read into memory of its own.
const LARGE_EVENT: usize = 4 << 20;
/// Each event follows its offset in the binlog and its length.
const PREFIX: usize = 12;
/// What [`SharedFiles`] leaves in memory, and what it puts in one file.
const KEPT_BYTES: u64 = 4 << 10;
const SHARED_FILE_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub(crate) struct Spool {
    /// The events after those in the file.
    tail: Vec<u8>,
    file: Option<Arc<File>>,
    /// Where its events begin in the file, and their length.
    start: u64,
    in_file: u64,
}

fn prefix(offset: u64, length: u64) -> [u8; PREFIX] {
    let mut prefix = [0; PREFIX];
    prefix[..4].copy_from_slice(&(length as u32).to_le_bytes());
    prefix[4..].copy_from_slice(&offset.to_le_bytes());
    prefix
}

fn read_prefix(prefix: [u8; PREFIX]) -> (u64, usize) {
    let [a, b, c, d, offset @ ..] = prefix;
    (u64::from_le_bytes(offset), u32::from_le_bytes([a, b, c, d]) as usize)
}

/// Reads or writes a file from an offset, whoever else uses it.
struct At<'a>(&'a File, u64);

impl Read for At<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(out, self.1).inspect(|&count| self.1 += count as u64)
    }
}

impl io::Write for At<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_at(bytes, self.1).inspect(|&count| self.1 += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

thread_local! {
    /// The memory of the last spool that was dropped. A new block for each transaction would be grown by copying,
    /// and be cold.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Drop for Spool {
    fn drop(&mut self) {
        if self.tail.capacity() > 0 {
            self.tail.clear();
            SPARE.set(std::mem::take(&mut self.tail));
        }
    }
}

fn failed(error: io::Error) -> Error {
    Error::disk("cannot spool a large transaction in the state folder", error)
}

impl Spool {
    pub fn size(&self) -> u64 {
        self.in_file + self.tail.len() as u64
    }

    /// Beyond `in_memory` bytes, the events go to a file in `folder`.
    pub fn push(&mut self, folder: &Path, in_memory: usize, offset: u64, event: &[u8]) -> Result<()> {
        if self.tail.capacity() == 0 {
            self.tail = SPARE.take();
        }
        self.tail.extend_from_slice(&prefix(offset, event.len() as u64));
        if self.tail.len() + event.len() > in_memory {
            return self.spill(folder, event).map_err(failed);
        }
        self.tail.extend_from_slice(event);
        Ok(())
    }

    /// Takes an event that is all of another file.
    pub fn push_file(&mut self, folder: &Path, offset: u64, event: &File) -> Result<()> {
        let length = event.metadata().map_err(failed)?.len();
        self.tail.extend_from_slice(&prefix(offset, length));
        self.spill(folder, BufReader::with_capacity(256 << 10, At(event, 0))).map_err(failed)
    }

    /// Moves the events in memory to the file, and `more` behind them.
    fn spill(&mut self, folder: &Path, mut more: impl Read) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(folder).map(Arc::new), Ok)?;
        let file = self.file.insert(file);
        file.write_all_at(&self.tail, self.in_file)?;
        self.in_file += self.tail.len() as u64;
        self.tail.clear();
        self.in_file += io::copy(&mut more, &mut At(file, self.in_file))?;
        Ok(())
    }

    /// Goes back to an earlier [`Self::size`].
    pub fn truncate(&mut self, size: u64) {
        self.in_file = self.in_file.min(size);
        self.tail.truncate((size - self.in_file) as usize);
    }

    /// Hands over each event with its offset. A large one is owned, so that `take` can let go of it early.
    pub fn replay(&self, mut take: impl FnMut(u64, Cow<'_, [u8]>) -> Result<()>) -> Result<()> {
        if let Some(file) = &self.file {
            let mut reader = BufReader::with_capacity(256 << 10, At(file, self.start).take(self.in_file));
            let mut prefix = [0; PREFIX];
            let mut event = Vec::new();
            let mut read = 0;
            while read < self.in_file {
                reader.read_exact(&mut prefix).map_err(failed)?;
                let (offset, length) = read_prefix(prefix);
                event.resize(length, 0);
                reader.read_exact(&mut event).map_err(failed)?;
                take(
                    offset,
                    if length > LARGE_EVENT { std::mem::take(&mut event).into() } else { (&event).into() },
                )?;
                read += (PREFIX + length) as u64;
            }
        }
        let mut rest = &self.tail[..];
        while let Some((prefix, after)) = rest.split_first_chunk() {
            let (offset, length) = read_prefix(*prefix);
            take(offset, after[..length].into())?;
            rest = &after[length..];
        }
        Ok(())
    }
}

/// Keeps spools that take no more events, and may stay for long, in files that they share. A file goes with the last
/// of its spools.
#[derive(Default)]
pub(crate) struct SharedFiles {
    file: std::sync::Weak<File>,
    length: u64,
}

impl SharedFiles {
    pub fn put(&mut self, folder: &Path, spool: &mut Spool) -> Result<()> {
        if spool.size() <= KEPT_BYTES && spool.file.is_none() {
            spool.tail = spool.tail.clone();
            return Ok(());
        }
        self.move_in(folder, spool).map_err(failed)
    }

    fn move_in(&mut self, folder: &Path, spool: &mut Spool) -> io::Result<()> {
        let file = match self.file.upgrade() {
            Some(file) if self.length < SHARED_FILE_BYTES => file,
            _ => {
                self.length = 0;
                Arc::new(tempfile::tempfile_in(folder)?)
            }
        };
        if let Some(own) = &spool.file {
            io::copy(&mut At(own, spool.start).take(spool.in_file), &mut At(&file, self.length))?;
        }
        file.write_all_at(&spool.tail, self.length + spool.in_file)?;
        self.file = Arc::downgrade(&file);
        spool.in_file = spool.size();
        spool.start = self.length;
        spool.file = Some(file);
        spool.tail = Vec::new();
        self.length += spool.in_file;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IN_MEMORY: usize = LARGE_EVENT;

    fn events(spool: &Spool) -> Vec<(u64, Vec<u8>)> {
        let mut seen = Vec::new();
        let note = |offset, event: Cow<'_, [u8]>| {
            seen.push((offset, event.into_owned()));
            Ok(())
        };
        spool.replay(note).unwrap();
        seen
    }

    #[test]
    fn a_savepoint_holds_on_either_side_of_the_file() {
        let mut spool = Spool::default();
        spool.push(&std::env::temp_dir(), IN_MEMORY, 1, b"kept").unwrap();
        let savepoint = spool.size();
        spool.push(&std::env::temp_dir(), IN_MEMORY, 2, &vec![0; IN_MEMORY]).unwrap();
        spool.push(&std::env::temp_dir(), IN_MEMORY, 3, b"undone").unwrap();
        spool.truncate(savepoint);
        spool.push(&std::env::temp_dir(), IN_MEMORY, 4, b"later").unwrap();
        assert_eq!(events(&spool), [(1, b"kept".to_vec()), (4, b"later".to_vec())]);
    }

    #[test]
    fn kept_spools_share_a_file_and_keep_their_events() {
        let mut files = SharedFiles::default();
        let spools = [10_000, IN_MEMORY + 1, 20_000].map(|size| {
            let mut spool = Spool::default();
            spool
                .push(&std::env::temp_dir(), IN_MEMORY, 1, &vec![size as u8; size])
                .and_then(|()| spool.push(&std::env::temp_dir(), IN_MEMORY, 2, b"last"))
                .unwrap();
            let before = events(&spool);
            files.put(&std::env::temp_dir(), &mut spool).unwrap();
            (spool, before)
        });
        assert!(spools.iter().all(|(spool, before)| events(spool) == *before));
        assert_eq!(files.file.strong_count(), 3);
        drop(spools);
        assert_eq!(files.file.strong_count(), 0);
    }
}

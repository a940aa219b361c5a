//! A copy of the messages of one checkpoint, in the state folder, kept until the sink's servers have them for good.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use tailrace_model::{Error, Result};

/// Takes a stream's name, where in it the event goes, and the event.
type Take<'a> = dyn FnMut(&str, Option<&str>, &[u8]) -> Result<()> + 'a;

pub(crate) struct Journal {
    pub path: PathBuf,
    prefix: String,
    out: Option<BufWriter<File>>,
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()
}

/// Puts `bytes` in the place of a file, so that a power cut leaves all of the old or all of the new.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, bytes)?;
    File::open(&draft)?.sync_all()?;
    rename(&draft, path)
}

fn rename(draft: &Path, path: &Path) -> io::Result<()> {
    fs::rename(draft, path).and_then(|()| sync_folder(path))
}

fn read_part(input: &mut impl Read, part: &mut Vec<u8>) -> io::Result<()> {
    let mut head = [[0; 4]; 2];
    input.read_exact(head.as_flattened_mut())?;
    part.clear();
    input.take(u32::from_le_bytes(head[0]).into()).read_to_end(part)?;
    if crc32fast::hash(part) == u32::from_le_bytes(head[1]) {
        Ok(())
    } else {
        Err(io::Error::other("it is damaged"))
    }
}

impl Journal {
    /// `number` is the one that the checkpoint has for it.
    pub fn new(folder: &Path, sink: &str, number: u64) -> Self {
        let prefix = format!("{sink}-");
        Self { path: folder.join(format!("{prefix}{number}.events")), prefix, out: None }
    }

    pub fn failed(&self, error: io::Error) -> Error {
        Error::disk(format!("cannot use {}", self.path.display()), error)
    }

    pub fn add(&mut self, stream: &str, key: Option<&str>, event: &[u8]) -> Result<()> {
        let mut write = || {
            let out = self.out.take().map_or_else(|| File::create(&self.path).map(BufWriter::new), Ok)?;
            let out = self.out.insert(out);
            out.write_all(&[key.is_some().into()])?;
            [stream.as_bytes(), key.unwrap_or_default().as_bytes(), event].into_iter().try_for_each(|part| {
                out.write_all(
                    [part.len() as u32, crc32fast::hash(part)].map(u32::to_le_bytes).as_flattened(),
                )?;
                out.write_all(part)
            })
        };
        write().map_err(|error| self.failed(error))
    }

    /// Returns once it would survive a power cut.
    pub fn close(&mut self) -> Result<()> {
        let Some(mut out) = self.out.take() else { return Ok(()) };
        let synced =
            out.flush().and_then(|()| out.get_ref().sync_data()).and_then(|()| sync_folder(&self.path));
        synced.map_err(|error| self.failed(error))
    }

    /// Puts another journal in its place, so that a power cut leaves one or the other.
    pub fn replace_with(&self, mut draft: Self) -> Result<()> {
        draft.close()?;
        rename(&draft.path, &self.path).map_err(|error| self.failed(error))
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Says that the servers have all of it.
    pub fn remove(&self) -> Result<()> {
        if self.exists() { fs::remove_file(&self.path).map_err(|error| self.failed(error)) } else { Ok(()) }
    }

    pub fn replay(&self, take: &mut Take<'_>) -> Result<()> {
        let failed = |error| self.failed(error);
        let mut input = BufReader::new(File::open(&self.path).map_err(failed)?);
        let mut parts = <[Vec<u8>; 3]>::default();
        while let Some(&has_key) = input.fill_buf().map_err(failed)?.first() {
            input.consume(1);
            parts.iter_mut().try_for_each(|part| read_part(&mut input, part)).map_err(failed)?;
            let [stream, key] = [0, 1].map(|at| String::from_utf8_lossy(&parts[at]));
            take(&stream, (has_key != 0).then_some(&key), &parts[2])?;
        }
        Ok(())
    }

    /// Removes the files of every other checkpoint.
    pub fn remove_others(&self) -> Result<()> {
        let paths = self
            .path
            .parent()
            .into_iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let is_other = |path: &PathBuf| {
            path.file_stem().is_some_and(|stem| {
                stem.to_string_lossy().starts_with(&self.prefix) && Some(stem) != self.path.file_stem()
            })
        };
        paths.filter(is_other).try_for_each(fs::remove_file).map_err(|error| self.failed(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_come_back_in_order_unless_they_are_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::new(folder.path(), "sink", 7);
        for (stream, key, event) in [("a", Some(""), "1"), ("b", Some("k"), "2"), ("a", None, "3")] {
            journal.add(stream, key, event.as_bytes()).unwrap();
        }
        journal.close().unwrap();
        let replay = || {
            let mut seen = String::new();
            let mut note = |stream: &str, key: Option<&str>, event: &[u8]| {
                seen += &format!("{stream} {key:?} {} ", event.escape_ascii());
                Ok(())
            };
            journal.replay(&mut note).map(|()| seen)
        };
        assert_eq!(replay().unwrap(), r#"a Some("") 1 b Some("k") 2 a None 3 "#);
        let bytes = fs::read(&journal.path).unwrap();
        fs::write(&journal.path, &bytes[..bytes.len() - 1]).unwrap();
        assert!(replay().is_err());
    }
}

//! Writes messages as lines.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tailrace_model::{
    Code, Content, Error, Message, Messages, OpenTopic, Partitioned, Result, Sink, TopicId, Writes,
    write_json_string,
};

const BUFFER: usize = 64 << 10;

pub(super) struct LineSink {
    out: File,
    /// `None` for standard output.
    path: Option<String>,
    length: u64,
    with_key: bool,
    /// How each topic's lines begin, with keys.
    openings: Vec<Vec<u8>>,
    by_name: HashMap<String, TopicId>,
    /// Only whole lines, so that an end between two writes cuts none in half.
    lines: Vec<u8>,
}

fn failed(path: Option<&str>, error: io::Error) -> Error {
    match path {
        Some(path) => Error::disk(format!("cannot write to {path}"), error),
        None => Error::new(Code::Output, "cannot write to standard output")
            .cause(error)
            .fix("start again with a reader; the pipeline goes on from the last line it flushed"),
    }
}

#[inline]
fn write_json(line: &mut Vec<u8>, bytes: Option<&[u8]>, content: Content) {
    match (bytes, content) {
        (None, _) => line.extend_from_slice(b"null"),
        (Some(json), Content::Json) => line.extend_from_slice(json),
        (Some(text), Content::TextKey) => write_json_string(line, text),
        (Some(bytes), Content::Binary) => write_json_string(line, BASE64_STANDARD.encode(bytes).as_bytes()),
    }
}

impl LineSink {
    fn new(out: File, path: Option<String>, length: u64, with_key: bool) -> Self {
        Self { out, path, length, with_key, openings: Vec::new(), by_name: HashMap::new(), lines: Vec::new() }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.write_all(bytes).map_err(|error| failed(self.path.as_deref(), error))?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let mut lines = std::mem::take(&mut self.lines);
        self.write(&lines)?;
        lines.clear();
        lines.shrink_to(4 * BUFFER);
        self.lines = lines;
        Ok(())
    }

    pub fn stdout(with_key: bool) -> Result<Self> {
        let handle = io::stdout().as_fd().try_clone_to_owned().map_err(|error| failed(None, error))?;
        Ok(Self::new(handle.into(), None, 0, with_key))
    }

    /// Opens a file for appending. `checkpoint` is the [`Sink::output`] of the last commit: whatever came
    /// after it is cut off, since it will be sent again.
    pub fn file(path: &Path, with_key: bool, checkpoint: Option<&(String, u64)>) -> Result<Self> {
        let shown = path.display().to_string();
        let failed = |error| failed(Some(&shown), error);
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder).map_err(failed)?;
        let mut file = OpenOptions::new()
            .create(true)
            .read(true)
            .write(true)
            .truncate(false)
            .open(path)
            .map_err(failed)?;
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?;
        if file.try_lock().is_err() {
            return Err(Error::new(Code::Output, format!("another pipeline is writing to {shown}"))
                .fix("give each pipeline its own `sink.path`"));
        }
        let name = path.canonicalize().map_err(failed)?.display().to_string();
        let mut length = file.metadata().map_err(failed)?.len();
        match checkpoint {
            Some((same, committed)) if *same == name && length < *committed => {
                return Err(Error::new(Code::Output, format!("{shown} has lost lines"))
                    .cause(format_args!("it has {length} bytes, and had {committed} at the checkpoint"))
                    .fix("put the file back, or set `sink.path` to a new name to go on there"));
            }
            Some((same, committed)) if *same == name => {
                length = *committed;
                file.set_len(length).map_err(failed)?;
            }
            // What is there stays, but a line that a full disk has cut must not run into the next.
            _ => {
                let mut last = [b'\n'];
                if length > 0 {
                    file.read_exact_at(&mut last, length - 1).map_err(failed)?;
                }
                if last != [b'\n'] {
                    file.write_all_at(b"\n", length).map_err(failed)?;
                    length += 1;
                }
            }
        }
        file.seek(SeekFrom::Start(length)).map_err(failed)?;
        Ok(Self::new(file, Some(name), length, with_key))
    }

    fn push(&mut self, topic: TopicId, message: Message<'_>) -> Result<()> {
        let value_content = if message.content == Content::Binary { Content::Binary } else { Content::Json };
        let large = message.value.filter(|value| value.len() > 16 * BUFFER && value_content == Content::Json);
        if self.with_key {
            self.lines.extend_from_slice(&self.openings[topic.0]);
            write_json(&mut self.lines, message.key, message.content);
            self.lines.extend_from_slice(br#","value":"#);
        } else if message.value.is_none() {
            return Ok(());
        }
        match large {
            // It is not copied, and the end of its line follows at once.
            Some(value) => self.flush().and_then(|()| self.write(value))?,
            None => write_json(&mut self.lines, message.value, value_content),
        }
        let line = &mut self.lines;
        if self.with_key {
            if let Some((name, value)) = message.header {
                line.extend_from_slice(
                    &[br#","headers":{""#, name.as_bytes(), br#"":"#, value, b"}"].concat(),
                );
            }
            line.push(b'}');
        }
        line.push(b'\n');
        if line.len() >= BUFFER || large.is_some() { self.flush() } else { Ok(()) }
    }
}

impl Sink for LineSink {
    fn open_topic(&mut self, name: &str, _: bool) -> Result<OpenTopic> {
        let mut opening = br#"{"topic":"#.to_vec();
        write_json_string(&mut opening, name.as_bytes());
        opening.extend_from_slice(br#","key":"#);
        let id = *self.by_name.entry(name.to_owned()).or_insert_with(|| {
            self.openings.push(opening);
            TopicId(self.openings.len() - 1)
        });
        Ok(OpenTopic { id, max_size: usize::MAX })
    }

    fn send(&mut self, messages: &Messages) -> Result<()> {
        messages.iter().try_for_each(|(topic, message)| self.push(topic, message))
    }

    fn partitioned(&mut self) -> Option<&mut dyn Partitioned> {
        None
    }

    fn output(&self) -> Option<(String, u64)> {
        self.path.clone().map(|path| (path, self.length + self.lines.len() as u64))
    }

    fn commit(&mut self, _: &Writes, _: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.flush()?;
        self.path
            .as_deref()
            .map_or(Ok(()), |path| self.out.sync_data().map_err(|error| failed(Some(path), error)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_cut_back_to_its_checkpoint_and_no_further() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.jsonl");
        let write = |checkpoint: Option<&(String, u64)>, value: &[u8]| {
            let mut sink = LineSink::file(&path, false, checkpoint)?;
            let topic = sink.open_topic("t", false)?.id;
            sink.push(topic, Message { value: Some(value), ..Message::default() })?;
            sink.commit(&Writes::new(), &mut || Ok(())).map(|()| sink.output())
        };
        let first = write(None, b"1").unwrap();
        write(first.as_ref(), b"uncommitted").unwrap();
        let second = write(first.as_ref(), b"2").unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"1\n2\n");
        std::fs::write(&path, "1\n").unwrap();
        assert_eq!(write(second.as_ref(), b"3").unwrap_err().code(), Code::Output);
        std::fs::write(&path, "torn").unwrap();
        write(None, b"4").unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"torn\n4\n");
    }
}

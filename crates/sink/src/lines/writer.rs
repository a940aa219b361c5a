//! Writes messages as lines.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tailrace_model::{
    ByteForm, Code, Error, Headers, Message, Messages, OpenTopic, Partitioned, Result, Sink, TopicId, Writes,
    write_json_string,
};

/// The lines of one write. It takes 1,024 parts at most, and an end between two writes must cut no line in half.
const LINES: usize = 200;

pub(super) struct LineSink {
    out: File,
    /// `None` for standard output.
    path: Option<String>,
    length: u64,
    with_key: bool,
    /// How each topic's lines begin, with keys.
    openings: Vec<Vec<u8>>,
    by_name: HashMap<String, TopicId>,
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
fn json(bytes: Option<&[u8]>, form: ByteForm) -> Cow<'_, [u8]> {
    let string = |text: &[u8]| {
        let mut json = Vec::new();
        write_json_string(&mut json, text);
        Cow::Owned(json)
    };
    match (bytes, form) {
        (None, _) => Cow::Borrowed(b"null"),
        (Some(json), ByteForm::Json) => Cow::Borrowed(json),
        (Some(text), ByteForm::Text) => string(text),
        (Some(bytes), ByteForm::Binary) => string(BASE64_STANDARD.encode(bytes).as_bytes()),
    }
}

/// The end of a line that has headers.
fn end_with(headers: Headers<'_>) -> Vec<u8> {
    let mut end = br#","headers":"#.to_vec();
    for (at, header) in headers.iter().enumerate() {
        end.push(if at == 0 { b'{' } else { b',' });
        write_json_string(&mut end, header.name.as_bytes());
        end.push(b':');
        end.extend_from_slice(&json(header.value, header.form));
    }
    end.extend_from_slice(b"}}\n");
    end
}

impl LineSink {
    fn new(out: File, path: Option<String>, length: u64, with_key: bool) -> Self {
        Self { out, path, length, with_key, openings: Vec::new(), by_name: HashMap::new() }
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

    /// Adds the parts of a message's line, most of them where they lie.
    #[inline(always)]
    fn add_line<'a>(&'a self, topic: TopicId, message: Message<'a>, parts: &mut Vec<Cow<'a, [u8]>>) {
        let value = json(message.value, message.content.value);
        if self.with_key {
            let end =
                if message.headers.is_empty() { b"}\n".into() } else { end_with(message.headers).into() };
            let opening = Cow::Borrowed(&self.openings[topic.0][..]);
            parts.extend([
                opening,
                json(message.key, message.content.key),
                br#","value":"#.into(),
                value,
                end,
            ]);
        } else if message.value.is_some() {
            parts.push(value);
            parts.push(b"\n".into());
        }
    }

    /// Returns the number of bytes.
    fn write_messages(&self, messages: &Messages) -> io::Result<u64> {
        if let Some(lines) = messages.lines().filter(|_| !self.with_key) {
            return self.write(&[lines.into()]);
        }
        let mut messages = messages.iter().peekable();
        let mut total = 0;
        while messages.peek().is_some() {
            let mut parts = Vec::new();
            for (topic, message) in messages.by_ref().take(LINES) {
                self.add_line(topic, message, &mut parts);
            }
            total += self.write(&parts)?;
        }
        Ok(total)
    }

    fn write(&self, parts: &[Cow<'_, [u8]>]) -> io::Result<u64> {
        let mut slices = Vec::from_iter(parts.iter().map(|part| IoSlice::new(part)));
        let mut rest = &mut slices[..];
        let mut total = 0;
        // This drops an empty part, which would be taken for a full disk.
        IoSlice::advance_slices(&mut rest, 0);
        while !rest.is_empty() {
            match (&self.out).write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => {
                    IoSlice::advance_slices(&mut rest, count);
                    total += count as u64;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(total)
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
        self.length += self.write_messages(messages).map_err(|error| failed(self.path.as_deref(), error))?;
        Ok(())
    }

    fn partitioned(&mut self) -> Option<&mut dyn Partitioned> {
        None
    }

    fn output(&self) -> Option<(String, u64)> {
        self.path.clone().map(|path| (path, self.length))
    }

    fn commit(&mut self, _: &Writes, _: &mut dyn FnMut() -> Result<()>) -> Result<()> {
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
            let mut messages = Messages::default();
            messages.push(
                topic,
                tailrace_model::Draft { value: Some(&mut value.to_vec()), ..Default::default() },
            );
            sink.send(&messages)?;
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

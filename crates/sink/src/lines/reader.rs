//! Reads a file's lines back, as one partition whose offsets are bytes.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use tailrace_model::{Code, Error, Extent, ReadBack, ReadFrom, Received, Result, Stop, Take};

const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct LineReader {
    pub path: PathBuf,
    pub with_key: bool,
    pub stop: Stop,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    topic: Cow<'a, str>,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

/// A key that is plain text, and anything in base64, is written as a string.
fn unquoted(json: &[u8]) -> Cow<'_, [u8]> {
    let text = if json.starts_with(b"\"") { serde_json::from_slice::<String>(json).ok() } else { None };
    text.map_or(json.into(), |text| text.into_bytes().into())
}

impl LineReader {
    fn failed(&self, error: io::Error) -> Error {
        Error::new(Code::Output, format!("cannot read {}", self.path.display()))
            .cause(error)
            .fix("check `sink.path`, and who may read it")
    }

    fn length(&self) -> Result<i64> {
        match self.path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
            found => Ok(found.map_err(|error| self.failed(error))?.len() as i64),
        }
    }

    fn start(from: ReadFrom, end: i64) -> Result<i64> {
        match from {
            ReadFrom::Start | ReadFrom::Group => Ok(0),
            ReadFrom::End => Ok(end),
            ReadFrom::Offset(offset) => Ok(offset.clamp(0, end)),
            ReadFrom::Time(_) => Err(Error::new(Code::Config, "a file keeps no times")
                .fix("read it from start, end, or an offset in bytes")),
        }
    }

    /// Hands over the whole lines that begin in `range`, and moves its start past them.
    fn read_lines(
        &self,
        topics: &[String],
        range: &mut Range<i64>,
        take: &mut Take<'_>,
    ) -> Result<ControlFlow<()>> {
        if range.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        let failed = |error| self.failed(error);
        let mut file = File::open(&self.path).map_err(failed)?;
        // The byte before the start says whether a line begins there.
        let mut offset = (range.start - 1).max(0);
        file.seek(SeekFrom::Start(offset as u64)).map_err(failed)?;
        let mut lines = BufReader::with_capacity(64 << 10, file.take((range.end - offset) as u64));
        if range.start > 0 {
            offset += lines.skip_until(b'\n').map_err(failed)? as i64;
        }
        let mut line = Vec::new();
        loop {
            line.clear();
            lines.read_until(b'\n', &mut line).map_err(failed)?;
            let Some(text) = line.strip_suffix(b"\n") else { return Ok(ControlFlow::Continue(())) };
            if self.take_line(topics, text, offset, take)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            offset += line.len() as i64;
            range.start = offset;
        }
    }

    fn take_line(
        &self,
        topics: &[String],
        text: &[u8],
        offset: i64,
        take: &mut Take<'_>,
    ) -> Result<ControlFlow<()>> {
        let line = if self.with_key { serde_json::from_slice(text).ok() } else { None };
        let Some(Line { topic, key, value }) = line else {
            return take(Received { offset, value: Some(&unquoted(text)), ..Received::default() });
        };
        if !topics.iter().any(|wanted| wanted.is_empty() || *wanted == topic) {
            return Ok(ControlFlow::Continue(()));
        }
        let [key, value] = [key, value].map(|json| json.map(|json| unquoted(json.get().as_bytes())));
        take(Received {
            topic: &topic,
            offset,
            key: key.as_deref(),
            value: value.as_deref(),
            ..Received::default()
        })
    }
}

impl ReadBack for LineReader {
    fn extent(&self, topic: &str) -> Result<Extent> {
        let length = self.length()?;
        Ok(Extent {
            topic: topic.to_owned(),
            partitions: Vec::from_iter(std::iter::once(0..length)),
            at_most: length,
        })
    }

    fn read(&self, extent: &Extent, from: ReadFrom, take: &mut Take<'_>) -> Result<ControlFlow<()>> {
        self.read_lines(
            std::slice::from_ref(&extent.topic),
            &mut (Self::start(from, extent.at_most)?..extent.at_most),
            take,
        )
    }

    fn follow(&self, topics: &[String], from: ReadFrom, take: &mut Take<'_>) -> Result<()> {
        let end = self.length()?;
        let mut range = Self::start(from, end)?..end;
        while self.read_lines(topics, &mut range, take)?.is_continue() {
            self.stop.sleep(PAUSE)?;
            range.end = self.length()?;
            // A restart cuts off what was not committed.
            range.start = range.start.min(range.end);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_lines_of_the_topic_are_read() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let line =
            |topic: &str, key: &str| format!("{{\"topic\":\"{topic}\",\"key\":{key},\"value\":null}}\n");
        std::fs::write(
            &file,
            [line("a", "1"), line("b", "2"), line("a", "\"3\""), "{\"topic".to_owned()].concat(),
        )
        .unwrap();
        let reader = LineReader { path: file.path().to_owned(), with_key: true, stop: Stop::default() };
        let keys = |topic, from| {
            let mut keys = Vec::new();
            let mut take = |message: Received<'_>| {
                keys.extend(message.key.unwrap());
                Ok(ControlFlow::Continue(()))
            };
            let _ = reader.read(&reader.extent(topic).unwrap(), from, &mut take).unwrap();
            String::from_utf8(keys).unwrap()
        };
        assert_eq!(
            [keys("a", ReadFrom::Start), keys("", ReadFrom::Start), keys("", ReadFrom::Offset(1))],
            ["13", "123", "23"]
        );
    }
}

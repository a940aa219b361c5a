//! Holds a position against the server's binlog.

use tailrace_binlog::event::Event;
use tailrace_model::{Code, Error, MICROS, Position, Result, Stop};
use tailrace_mysql::{Dump, DumpFrom, Retention};

use super::Backlog;
use crate::Settings;
use crate::source::Source;
use crate::start::file_created;

pub(super) struct Gauge {
    source: Source,
    /// A file, with when the next one was begun.
    closed: Option<(Position, u32)>,
}

impl Gauge {
    /// Finds the host whose id is `server`.
    pub fn connect(settings: &Settings, server: &str, stop: &Stop) -> Result<Self> {
        let mut failure =
            Error::new(Code::ServerMismatch, "no host in `source.url` is the checkpoint's server");
        for host in &settings.endpoint.hosts {
            match Source::connect(settings, host, stop) {
                Ok(source) if source.server.has_id(server) => return Ok(Self { source, closed: None }),
                Ok(_) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub fn is_on(&self, server: &str) -> bool {
        self.source.server.has_id(server)
    }

    /// All but the lag in seconds.
    pub fn measure(&mut self, position: &Position) -> Result<Backlog> {
        let (server, head) = (self.source.server.clone(), self.source.head()?);
        let connection = &mut self.source.connection;
        // Listing the files costs the server a look at each.
        let files = if head.file == position.file { vec![head.clone()] } else { server.files(connection)? };
        let Some(at) = files.iter().position(|end| end.file == position.file) else {
            return Ok(Backlog {
                head: Some(head),
                purge_seconds: Some(0),
                purged: true,
                ..Backlog::default()
            });
        };
        let purge_seconds = match (server.retention(connection)?, files.get(at + 1)) {
            (Retention::Seconds(seconds), None) => Some(seconds),
            (Retention::Seconds(seconds), Some(next)) => {
                let now = server.now(connection)? / MICROS;
                let known =
                    self.closed.take().filter(|(file, _)| *file == files[at]).map(|(_, time)| Ok(time));
                let closed = known.unwrap_or_else(|| file_created(&self.source, &next.file))?;
                self.closed = Some((files[at].clone(), closed));
                Some((i64::from(closed) + seconds as i64 - now).clamp(0, seconds as i64) as u64)
            }
            _ => None,
        };
        let lag_bytes =
            Some(files[at..].iter().map(|end| end.offset).sum::<u64>().saturating_sub(position.offset));
        Ok(Backlog { head: Some(head), lag_seconds: None, lag_bytes, purge_seconds, purged: false })
    }

    /// When the first transaction between two positions committed.
    pub fn oldest(&self, from: &Position, head: &Position) -> Result<Option<i64>> {
        if from >= head {
            return Ok(None);
        }
        let mut dump = Dump::open(&self.source.server, DumpFrom::Position(from), &self.source.folder)?;
        loop {
            let batch = dump.next_batch()?;
            for frame in &batch.frames {
                if let Event::Start(start) = Event::parse(&frame.header, batch.event(frame))? {
                    return Ok(Some(start.commit_time.unwrap_or(i64::from(frame.header.timestamp) * MICROS)));
                }
            }
            if batch.end >= *head {
                return Ok(None);
            }
        }
    }
}

/// Asks the server whose id is `server`.
pub fn measure_backlog(settings: &Settings, server: &str, position: &Position) -> Result<Backlog> {
    let mut gauge = Gauge::connect(settings, server, &Stop::default())?;
    let mut backlog = gauge.measure(position)?;
    if let Some(head) = backlog.head.as_ref().filter(|_| !backlog.purged) {
        backlog.lag_seconds = Some(gauge.oldest(position, head)?.map_or(0.0, crate::age));
    }
    Ok(backlog)
}

//! Measures how far a position is from the end of the server's binlog.

use tailrace_binlog::DumpFrom;
use tailrace_binlog::event::Event;
use tailrace_core::Source;
use tailrace_model::{Code, Error, MICROS, Position, Result, Stop};
use tailrace_mysql::{Retention, Server};

use crate::monitor::Backlog;
use crate::mysql_source::{Hosts, MysqlSource};
use crate::settings::Settings;
use crate::system::age;

pub(crate) struct LagProbe {
    source: MysqlSource,
    /// A file, with when the next one was begun.
    closed: Option<(Position, u32)>,
}

impl LagProbe {
    /// Finds the host whose id is `server`.
    pub fn connect(settings: &Settings, server: &str, stop: &Stop) -> Result<Self> {
        let mut failure =
            Error::new(Code::ServerMismatch, "no host in `source.url` is the checkpoint's server");
        for host in &settings.endpoint.hosts {
            match (Hosts { stop: stop.clone(), ..Hosts::of(settings) }).connect(host) {
                Ok(source) if source.context.server.has_id(server) => {
                    return Ok(Self { source, closed: None });
                }
                Ok(_) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub fn is_on(&self, server: &str) -> bool {
        self.source.context.server.has_id(server)
    }

    /// All but the lag in seconds.
    pub fn measure(&mut self, position: &Position) -> Result<Backlog> {
        let source: &mut dyn Source = &mut self.source;
        let head = source.head()?;
        // Listing the files costs the server a look at each.
        let files = if head.file == position.file { vec![head.clone()] } else { source.files()? };
        let Some(at) = files.iter().position(|end| end.file == position.file) else {
            return Ok(Backlog {
                head: Some(head),
                purge_seconds: Some(0),
                purged: true,
                ..Backlog::default()
            });
        };
        let purge_seconds = match (self.source.ask(Server::retention)?, files.get(at + 1)) {
            (Retention::Seconds(seconds), None) => Some(seconds),
            (Retention::Seconds(seconds), Some(next)) => {
                let source: &mut dyn Source = &mut self.source;
                let now = source.server_time()? / MICROS;
                let known =
                    self.closed.take().filter(|(file, _)| *file == files[at]).map(|(_, time)| Ok(time));
                let closed = known.unwrap_or_else(|| source.file_created(&next.file))?;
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
    pub fn oldest(&mut self, from: &Position, head: &Position) -> Result<Option<i64>> {
        if from >= head {
            return Ok(None);
        }
        let mut dump = self.source.dump(DumpFrom::Position(from))?;
        loop {
            let batch = dump(None)?;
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
    let mut probe = LagProbe::connect(settings, server, &Stop::default())?;
    let mut backlog = probe.measure(position)?;
    if let Some(head) = &backlog.head
        && !backlog.purged
    {
        backlog.lag_seconds = Some(probe.oldest(position, head)?.map_or(0.0, age));
    }
    Ok(backlog)
}

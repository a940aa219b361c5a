//! Runs a pipeline, and starts it again from its checkpoint after each failure that time can cure.

use std::time::{Duration, Instant};

use tailrace_model::{Code, Error, Position, Result, Stop};
use tailrace_state::Resume;

use crate::monitor::Watch;
use crate::publish::Publisher;
use crate::scan::DdlIndex;
use crate::source::Source;
use crate::stream::{Ended, Stream};
use crate::{Budget, Ledger, Monitor, OnTableError, Phase, Settings, Side, is_paused, start};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// How long a host that can't serve is tolerated while another, which might, does not answer.
const FAILOVER_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// End once the snapshot is done and the stream has reached the binlog's end as it stands then.
    pub until_caught_up: bool,
    pub stop: Stop,
    pub monitor: Monitor,
    pub budget: Budget,
}

struct Supervisor<'a> {
    settings: &'a Settings,
    options: &'a RunOptions,
    ledger: Ledger,
    /// Kept across attempts: a long scan can outlast the Kafka transaction that waits for it.
    ahead: DdlIndex,
    has_opened: bool,
    has_warned: bool,
    unserved_since: Option<Instant>,
    /// A transaction that stops the pipeline. All before it is still to be delivered.
    obstacle: Option<(Position, Error)>,
    /// The fault of a table that the next attempt sets aside.
    table_error: Option<Error>,
}

/// Blocks until the pipeline is stopped, has caught up if asked to, or has failed for good.
pub fn run(settings: &Settings, options: &RunOptions) -> Result<()> {
    let ledger = Ledger::lock(settings, &options.stop)?;
    let mut supervisor = Supervisor {
        settings,
        options,
        ledger,
        ahead: DdlIndex::default(),
        has_opened: false,
        has_warned: false,
        unserved_since: None,
        obstacle: None,
        table_error: None,
    };
    let watch = Watch::start(settings, &options.monitor)?;
    let outcome = match supervisor.retry() {
        Err(error) if error.code() == Code::Interrupted => {
            tracing::warn!("{}; what was not committed is sent by the next start", error.summary());
            Ok(())
        }
        other => other,
    };
    drop(watch);
    let saved = supervisor.ledger.save();
    let outcome = outcome.and(saved);
    supervisor.report(if outcome.is_ok() { Phase::Stopped } else { Phase::Failed }, outcome.as_ref().err());
    outcome
}

/// Where an error lies.
fn side(code: Code) -> Side {
    use Code::*;
    match code {
        MysqlConnection | MysqlAuth | MysqlTls | MysqlGrant | MysqlQuery | BinlogSettings | BinlogPurged
        | BinlogCorrupt | BinlogIncomplete | ServerMismatch | StartPoint | SchemaUnknown | TimeZone => {
            Side::Source
        }
        Config | InvalidDate | NameClash | BadMessage | StateLocked | StateDamaged | StateNewer
        | StateConflict | NoCheckpoint | Disk | Interrupted | Internal => Side::Tailrace,
        _ => Side::Sink,
    }
}

impl Supervisor<'_> {
    fn report(&mut self, phase: Phase, error: Option<&Error>) {
        let monitor = &self.options.monitor;
        if monitor.checkpoint().is_none()
            && let Ok(local) = self.ledger.local()
        {
            monitor.keep(&local.unwrap_or_default());
        }
        error.into_iter().for_each(|error| monitor.fail(error));
        monitor.update(|status| {
            status.retries += u64::from(phase == Phase::Retrying);
            (status.phase, status.stalled, status.bottleneck) =
                (phase, false, error.map(|error| side(error.code())));
        });
        monitor.set_lag(None);
        monitor.write(&self.settings.folder);
    }

    /// Holds no connection meanwhile. Returns false if a stop ends the pause.
    fn wait_while_paused(&mut self) -> bool {
        if is_paused(&self.settings.folder) {
            tracing::warn!("paused until `tailrace resume`");
            self.ledger.save().unwrap_or_else(|error| tracing::warn!("{}", error.summary()));
            self.report(Phase::Paused, None);
            while is_paused(&self.settings.folder) {
                if self.options.stop.sleep(Duration::from_millis(200)).is_err() {
                    return false;
                }
            }
            self.report(Phase::Starting, None);
        }
        true
    }

    fn retry(&mut self) -> Result<()> {
        let mut delay = FIRST_DELAY;
        while self.wait_while_paused() {
            let delivered = self.options.monitor.status().messages;
            let began = Instant::now();
            match self.attempt() {
                Ok(Ended::Done) => return Ok(()),
                Ok(Ended::Paused) => {}
                Ok(Ended::Obstructed(at, error)) => self.obstacle = Some((at, error)),
                Err(error) if error.is_retryable() => {
                    if self.options.monitor.status().messages > delivered
                        || began.elapsed() > 3 * LONGEST_DELAY
                    {
                        delay = FIRST_DELAY;
                    }
                    tracing::warn!(
                        code = error.code().as_str(),
                        "{}; trying again in {:.1} s",
                        error.summary(),
                        delay.as_secs_f64()
                    );
                    self.report(Phase::Retrying, Some(&error));
                    self.options.stop.sleep(delay)?;
                    delay = (2 * delay).min(LONGEST_DELAY);
                }
                Err(error) if self.sets_aside(&error) => self.table_error = Some(error),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn sets_aside(&self, error: &Error) -> bool {
        let checkpoint = self.options.monitor.checkpoint().unwrap_or_default();
        self.settings.on_table_error == OnTableError::SetAside
            && error.table().is_some_and(|name| !checkpoint.aside().contains_key(name))
    }

    fn attempt(&mut self) -> Result<Ended> {
        let (settings, stop, monitor) = (self.settings, &self.options.stop, &self.options.monitor);
        // A process with a wrong password must not fence one that works.
        let mut chosen = None;
        if !self.has_opened {
            chosen = Some(self.choose_host(None)?);
        }
        let (sink, mut checkpoint) = monitor.pulse.during(Side::Sink, || self.ledger.open())?;
        self.has_opened = true;
        monitor.keep(&checkpoint);
        monitor.pulse.beat();
        let (mut source, resume) = match (chosen, &checkpoint.head.resume) {
            (Some(chosen), None) => chosen,
            (_, resume) => self.choose_host(resume.as_ref())?,
        };
        stop.check(Duration::ZERO)?;
        source.pulse = monitor.pulse.clone();
        if resume.is_err() {
            self.ahead = DdlIndex::default();
        }
        let zone = source.zone(settings)?;
        let resume = start::prepare(settings, &mut source, resume, &mut checkpoint, monitor)?;
        let publisher = Publisher::new(settings, monitor, sink, zone)?;
        let mut stream = Stream::new(
            settings,
            self.options,
            (&mut self.ledger, &mut self.ahead),
            source,
            publisher,
            checkpoint,
            resume,
        )?;
        if let Some(error) = self.table_error.take() {
            stream.set_aside(&error);
        }
        stream.check_tables(!std::mem::replace(&mut self.has_warned, true))?;
        stream.run(self.obstacle.take())
    }

    fn choose_host(&mut self, resume: Option<&Resume>) -> Result<(Source, Result<Option<Resume>>)> {
        self.options.monitor.pulse.at(Side::Source);
        let since = self.unserved_since.take();
        start::choose_host(self.settings, resume, &self.options.stop).map_err(|none| {
            if none.may_pass && !none.error.is_retryable() {
                let since = *self.unserved_since.insert(since.unwrap_or_else(Instant::now));
                if since.elapsed() < FAILOVER_PATIENCE {
                    return none.error.retryable();
                }
            }
            none.error
        })
    }
}

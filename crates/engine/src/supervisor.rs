//! Runs a pipeline, and starts it again from its checkpoint after each failure that time can cure.

use std::time::{Duration, Instant};

use tailrace_model::{Code, Error, Position, Result, Stop};
use tailrace_sink::Sink;
use tailrace_state::{Checkpoint, Resume};

use crate::monitor::Watch;
use crate::publish::Publisher;
use crate::source::Source;
use crate::start::{self, Footing, Gaps};
use crate::stream::{Carried, Ended, Stream};
use crate::{Budget, Ledger, Monitor, Phase, Settings, Side, is_paused, topics};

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
    carried: Carried,
    has_opened: bool,
    /// Since when no host that answers can serve, while another might.
    unserved_since: Option<Instant>,
    /// Where reading the binlog last failed, for a reason that a new look at the servers might have explained.
    unreadable_at: Option<Position>,
}

/// Blocks until the pipeline is stopped, has caught up if asked to, or has failed for good.
pub fn run(settings: &Settings, options: &RunOptions) -> Result<()> {
    let ledger = Ledger::lock(settings, &options.stop)?;
    let mut supervisor = Supervisor {
        settings,
        options,
        ledger,
        carried: Carried::new(),
        has_opened: false,
        unserved_since: None,
        unreadable_at: None,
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

impl Supervisor<'_> {
    fn report(&mut self, phase: Phase, error: Option<&Error>) {
        let monitor = &self.options.monitor;
        if monitor.checkpoint().is_none()
            && let Ok(local) = self.ledger.local()
        {
            monitor.keep(&local.unwrap_or_default(), None);
        }
        error.into_iter().for_each(|error| monitor.fail(error));
        monitor.update(|status| {
            status.retries += u64::from(phase == Phase::Retrying);
            (status.phase, status.stalled, status.bottleneck) =
                (phase, false, error.map(|error| error.code().side()));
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
                Ok(Ended::Obstructed(at, error)) => self.carried.obstacle = Some((at, error)),
                Ok(Ended::TableFailed(at, error)) => {
                    if !self.carried.failures.add(at, error.clone()) {
                        return Err(error);
                    }
                }
                // The next attempt names what is missing, tries the other hosts, and follows `on_purged`.
                Ok(Ended::Unreadable(at, error)) => {
                    if self.unreadable_at.replace(at.clone()) == Some(at) {
                        return Err(error);
                    }
                    tracing::info!("{}; looking at the servers again", error.summary());
                }
                Err(error) if error.is_reopen() => tracing::info!("connecting again: {}", error.summary()),
                Err(error) if error.is_retryable() || self.awaits_other_host() => {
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
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn awaits_other_host(&self) -> bool {
        self.unserved_since.is_some_and(|since| since.elapsed() < FAILOVER_PATIENCE)
    }

    /// Opening the sink fences whatever runs under this name. So a process with a wrong password, or with a config that
    /// would be refused, must fail before that.
    fn vet(&mut self) -> Result<Option<Source>> {
        let (settings, monitor) = (self.settings, &self.options.monitor);
        let since = self.unserved_since;
        let (mut source, _) = self.choose_host(None)?;
        if let Ok(Some(local)) = self.ledger.local()
            && (!settings.output.is_transactional() || topics::is_as_before(settings, &mut source, &local)?)
        {
            return Ok(Some(source));
        }
        let Some((mut probe, Some(stored))) = monitor.pulse.during(Side::Sink, || self.ledger.probe())?
        else {
            return Ok(Some(source));
        };
        if !topics::is_as_before(settings, &mut source, &stored)? {
            topics::preview(settings, &mut source, &mut probe, stored.clone())?;
        }
        self.unserved_since = since;
        self.choose_host(stored.head.resume.as_ref()).map(|_| None)
    }

    fn attempt(&mut self) -> Result<Ended> {
        let (settings, stop, monitor) = (self.settings, &self.options.stop, &self.options.monitor);
        let vetted = if self.has_opened { None } else { self.vet()? };
        let (mut sink, mut checkpoint) = monitor.pulse.during(Side::Sink, || self.ledger.open())?;
        self.has_opened = true;
        monitor.keep(&checkpoint, None);
        monitor.pulse.beat();
        let (mut source, footing) = match (vetted, &checkpoint.head.resume) {
            (Some(source), None) => (source, Footing::First),
            (_, resume) => self.choose_host(resume.as_ref())?,
        };
        stop.check(Duration::ZERO)?;
        source.pulse = monitor.pulse.clone();
        self.carried.begin_attempt(&source.server.id, matches!(footing, Footing::Gap(_)));
        let resume = self.prepare(&mut source, footing, &mut *sink, &mut checkpoint)?;
        let publisher = Publisher::new(settings, monitor, sink, source.zone(settings, &checkpoint.head)?)?;
        let kept = (&mut self.ledger, &mut self.carried);
        Stream::new(settings, self.options, kept, source, publisher, checkpoint, resume)?.run()
    }

    /// Brings the checkpoint in line with the config, the server and the topics, and returns where the stream begins.
    fn prepare(
        &self,
        source: &mut Source,
        footing: Footing,
        sink: &mut dyn Sink,
        checkpoint: &mut Checkpoint,
    ) -> Result<Resume> {
        let (settings, monitor) = (self.settings, &self.options.monitor);
        topics::check_owner(settings, source, checkpoint)?;
        let zone = source.zone(settings, &checkpoint.head)?.to_string();
        if (settings.zone.is_some() || settings.format.needs_zone())
            && checkpoint.head.zone.as_ref() != Some(&zone)
        {
            if settings.zone.is_none() {
                tracing::info!(
                    "reading DATETIME values in the time zone {zone}, which is the server's (time_zone={}); \
                     `source.time_zone` overrides it",
                    source.server.variable("time_zone")
                );
            }
            checkpoint.head.zone = Some(zone);
            checkpoint.touch_head();
        }
        let start = start::prepare(settings, source, footing, checkpoint, monitor)?;
        let reconcile = || topics::reconcile(settings, source, sink.partitioned(), checkpoint, start.unread);
        monitor.pulse.during(Side::Sink, reconcile)?.into_iter().for_each(|warning| monitor.warn(warning));
        Ok(start.resume)
    }

    fn choose_host(&mut self, resume: Option<&Resume>) -> Result<(Source, Footing)> {
        self.options.monitor.pulse.at(Side::Source);
        let since = self.unserved_since.take();
        start::choose_host(self.settings, resume, Gaps::AsConfigured, &self.options.stop).map_err(|none| {
            if none.may_pass && !none.error.is_retryable() {
                self.unserved_since = Some(since.unwrap_or_else(Instant::now));
            }
            none.error
        })
    }
}

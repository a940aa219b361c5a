//! Runs a pipeline, and starts it again from its checkpoint after each failure that time can cure.

use std::time::{Duration, Instant};

use tailrace_core::start::{self, Footing, Gaps, Topics};
use tailrace_core::{Observer, OnPurged, Pipeline, Retries, Writer};
use tailrace_model::{Code, Error, Result, Side, TableFilter};
use tailrace_mysql::Dump;
use tailrace_sink::RegistryOptions;
use tailrace_state::{Checkpoint, Resume};

use crate::attempt::{Attempt, Ended, RunOptions};
use crate::binlog_reader::BinlogReader;
use crate::checkpoint_store::{CheckpointStore, Opened};
use crate::control::Inbox;
use crate::monitor::{Monitor, Phase};
use crate::mysql_source::{Hosts, MysqlSource};
use crate::reload::LiveSettings;
use crate::sampler::Sampler;
use crate::settings::Settings;
use crate::system::{no_thread, thread_ended};
use crate::verify::Verifier;
use crate::workers::Threads;
use crate::{failpoints, preflight, writer_thread};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// How long a host that can't serve is tolerated while another, which might, does not answer.
const FAILOVER_PATIENCE: Duration = Duration::from_secs(30);
/// How often a pipeline that waits looks for a pause, its end, or new settings.
const TICK: Duration = Duration::from_millis(100);

/// Runs a pipeline under one version of its settings.
struct Supervisor<'a> {
    settings: &'a Settings,
    options: &'a RunOptions,
    live: &'a LiveSettings,
    inbox: &'a Inbox,
    store: &'a mut CheckpointStore,
    retries: Retries,
    dump_id: u32,
    has_opened: bool,
    has_started: bool,
    /// Since when no host that answers can serve, while another might.
    unserved_since: Option<Instant>,
}

/// Blocks until the pipeline is stopped, has caught up if asked to, or has failed for good.
pub fn run(live: &LiveSettings, options: &RunOptions) -> Result<()> {
    let RunOptions { monitor, stop, budget, .. } = options;
    let take_settings = || {
        monitor.update(|status| status.phase = Phase::Starting);
        let settings = budget.fit(Settings::clone(&live.take()));
        monitor.update(|status| {
            status.host = gethostname::gethostname().to_string_lossy().into_owned();
            status.config.clone_from(&settings.digests);
        });
        settings
    };
    let mut settings = take_settings();
    let mut store = CheckpointStore::lock(&settings, stop)
        .inspect_err(|error| note_end(monitor, Phase::Failed, Some(error)))?;
    let inbox = inbox(live, options)?;
    loop {
        let mut supervisor = Supervisor {
            settings: &settings,
            options,
            live,
            inbox: &inbox,
            store: &mut store,
            retries: Retries::default(),
            dump_id: Dump::new_id(),
            has_opened: false,
            has_started: false,
            unserved_since: None,
        };
        match supervisor.run() {
            Ok(Ended::Interrupted) => settings = take_settings(),
            outcome => {
                supervisor.report(
                    if outcome.is_ok() { Phase::Stopped } else { Phase::Failed },
                    outcome.as_ref().err(),
                );
                return outcome.map(drop);
            }
        }
        store.reconnect(&settings);
        inbox.reconnect(&settings, stop);
    }
}

/// Keeps the status of a pipeline that has failed true, and answers commands for it. Returns true after a reload, and false
/// after a stop. The state folder is free meanwhile.
pub fn await_reload(live: &LiveSettings, options: &RunOptions) -> Result<bool> {
    let settings = live.get();
    let _sampler = Sampler::start(&settings, &options.monitor, false)?;
    let inbox = inbox(live, options)?;
    // That may be what it has failed on. SIGHUP still reaches it.
    drop(inbox.join(&settings));
    while !live.is_new() && options.stop.sleep(TICK).is_ok() {}
    Ok(!options.stop.is_requested())
}

fn inbox(live: &LiveSettings, RunOptions { monitor, stop, .. }: &RunOptions) -> Result<Inbox> {
    let reload = Box::new({
        let (live, monitor) = (live.clone(), monitor.clone());
        move || live.reload(&monitor)
    });
    Inbox::start(&live.get(), monitor, stop, reload)
}

/// Says that no attempt is under way.
fn note_end(monitor: &Monitor, phase: Phase, error: Option<&Error>) {
    if let Some(error) = error {
        monitor.fail(error);
    }
    monitor.update(|status| {
        status.retries += u64::from(phase == Phase::Retrying);
        status.phase = phase;
        status.stalled = false;
        status.bottleneck = error.map(|error| error.code().side());
    });
    monitor.set_lag(None);
}

impl Supervisor<'_> {
    /// It is interrupted only by new settings.
    fn run(&mut self) -> Result<Ended> {
        let monitor = &self.options.monitor;
        let threads = (
            Sampler::start(self.settings, monitor, true)?,
            Verifier::start(self.settings, monitor)?,
            crate::control::Signals::start(self.settings, monitor)?,
        );
        let outcome = match self.retry() {
            Err(error) if error.code() == Code::Interrupted => {
                tracing::warn!("{}; what was not committed is sent by the next start", error.summary());
                Ok(Ended::Done)
            }
            other => other,
        };
        drop(threads);
        monitor.log_held_warnings(Duration::ZERO);
        let saved = self.store.save();
        outcome.and_then(|ended| saved.map(|()| ended))
    }

    fn report(&mut self, phase: Phase, error: Option<&Error>) {
        let monitor = &self.options.monitor;
        if monitor.checkpoint().is_none()
            && let Ok(local) = self.store.read_local()
        {
            monitor.keep(local.unwrap_or_default());
        }
        note_end(monitor, phase, error);
        monitor.write(&self.settings.folder);
    }

    /// Waits for `time`, or until a pause begins or ends, or there are new settings.
    fn wait(&self, time: Duration) -> Result<()> {
        let (began, was_paused) = (Instant::now(), self.inbox.seen().is_paused());
        while began.elapsed() < time && self.inbox.seen().is_paused() == was_paused && !self.live.is_new() {
            self.options.stop.sleep(TICK)?;
        }
        Ok(())
    }

    /// Holds no connection to MySQL or the sink meanwhile. Returns false if a stop ends the pause.
    fn pause(&mut self) -> bool {
        tracing::warn!("paused until `tailrace resume`");
        self.store.save().unwrap_or_else(|error| tracing::warn!("{}", error.summary()));
        // A worker that begins paused may have no copy of the checkpoint, or an old one.
        if !self.has_opened
            && let Ok(Some(latest)) = self.store.read_latest()
        {
            self.options.monitor.keep(latest);
        }
        self.report(Phase::Paused, None);
        while self.inbox.seen().is_paused() && !self.live.is_new() {
            if self.options.stop.sleep(TICK).is_err() {
                return false;
            }
        }
        self.report(Phase::Starting, None);
        true
    }

    fn retry(&mut self) -> Result<Ended> {
        let mut delay = FIRST_DELAY;
        while !self.live.is_new() {
            let delivered = self.options.monitor.status().messages;
            let began = Instant::now();
            let joined = self.options.monitor.activity.during(Side::Sink, || self.inbox.join(self.settings));
            let outcome = joined.and_then(|()| match self.inbox.seen().is_paused() {
                true => Ok((!self.pause()).then_some(Ended::Done)),
                false => self.attempt(),
            });
            match outcome {
                Ok(Some(Ended::Done)) => return Ok(Ended::Done),
                Ok(Some(Ended::Interrupted) | None) => {}
                Err(error) if error.is_reopen() => tracing::info!("connecting again: {}", error.summary()),
                Err(error) if self.outlasts(&error) => {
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
                    self.wait(delay)?;
                    delay = (2 * delay).min(LONGEST_DELAY);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Ended::Interrupted)
    }

    /// Whether to try again after an error. A login that has never worked is a mistake, and not a rotation.
    fn outlasts(&self, error: &Error) -> bool {
        // The registry is first asked for a message.
        let has_worked = match error.code() {
            Code::RegistryAuth => self.options.monitor.with_status(|status| status.messages > 0),
            _ => self.has_started,
        };
        error.is_passing()
            || error.is_retryable() && has_worked
            || self.unserved_since.is_some_and(|since| since.elapsed() < FAILOVER_PATIENCE)
    }

    /// Opening the sink fences whatever runs under this name. So a process with a wrong password, or with a config that
    /// would be refused, must fail before that.
    fn vet(&mut self) -> Result<Option<MysqlSource>> {
        let since = self.unserved_since;
        let (mut source, _) = self.choose_host(None)?;
        if !source.context.sink.stores_checkpoint {
            return Ok(Some(source));
        }
        if let Ok(Some(local)) = self.store.read_local()
            && start::is_as_before(&mut source, &local)?
        {
            return Ok(Some(source));
        }
        let probed = self.options.monitor.activity.during(Side::Sink, || self.store.probe())?;
        let Some((mut probe, stored)) = probed else { return Ok(Some(source)) };
        if !start::is_as_before(&mut source, &stored)? {
            let reader = &|| self.settings.reader(&self.options.stop);
            start::preview(&mut source, Topics { sink: &mut *probe, reader }, stored.clone())?;
        }
        self.unserved_since = since;
        self.choose_host(stored.head.resume.as_ref()).map(|_| None)
    }

    /// `None` if the next attempt is to begin at once.
    fn attempt(&mut self) -> Result<Option<Ended>> {
        let Self { settings, options, inbox, live, .. } = *self;
        let monitor = &options.monitor;
        let vetted = if self.has_opened { None } else { self.vet()? };
        let Opened { mut sink, mut checkpoint, unsent } =
            monitor.activity.during(Side::Sink, || self.store.open())?;
        self.has_opened = true;
        monitor.keep(checkpoint.clone());
        monitor.note_progress();
        if settings.is_snapshot_only && self.has_nothing_to_read(&checkpoint)? {
            tracing::info!("the tables have been read; after `tailrace state reset` they are read again");
            return Ok(Some(Ended::Done));
        }
        let (mut source, footing) = match (vetted, &checkpoint.head.resume) {
            (Some(source), None) => (source, Footing::First),
            (_, resume) => self.choose_host(resume.as_ref())?,
        };
        options.stop.check(Duration::ZERO)?;
        self.retries.begin_attempt(&source.server.id, matches!(footing, Footing::Gap(_)));
        let mut writer = Writer::new(&source.context, &checkpoint.head, unsent);
        let reader = Box::new({
            let settings = settings.clone();
            let stop = options.stop.clone();
            move || settings.reader(&stop)
        });
        let file = sink.output();
        let topics = sink.partitioned().map(|sink| Topics { sink, reader: &reader });
        let resume = start::prepare(&mut source, footing, topics, file, &mut checkpoint)?;
        let problems = preflight::before_start(
            &mut source,
            sink.partitioned(),
            &checkpoint,
            monitor,
            !self.has_started,
        )?;
        self.has_started = true;

        let registry = settings.registry.as_ref().map(RegistryOptions::client).transpose()?;
        let (queue, writer_loop) =
            writer_thread::queue(sink, registry, reader, monitor, options.budget.writer_bytes());
        let (wake, woken) = crossbeam_channel::bounded(1);
        let workers = Box::new(Threads::new(&source, &options.budget, wake));
        // With one id for all its dumps, the server ends the one that an earlier attempt has left behind.
        let dump = Dump::open_as(&source.server, resume.dump_from(), &source.context.folder, self.dump_id)?;
        let began_at = resume.position.clone();
        let mut pipeline =
            Pipeline::new(Box::new(source), Box::new(queue), workers, checkpoint, resume, &mut self.retries)?;
        let binlog = BinlogReader::start(dump, pipeline.row_encoder(), options.budget.threads())?;
        let outcome = std::thread::scope(|scope| {
            let span = tracing::Span::current();
            let writer = &mut writer;
            let store = &mut *self.store;
            let write = move || span.in_scope(|| writer_loop.run(writer, store));
            let thread = std::thread::Builder::new()
                .name("writer".to_owned())
                .spawn_scoped(scope, write)
                .map_err(no_thread)?;
            let has_writer_ended = &|| thread.is_finished();
            let attempt =
                Attempt { settings, options, binlog, woken, has_writer_ended, inbox, live, repairs: None };
            let outcome = match pipeline.begin(problems).and_then(|()| attempt.run(&mut pipeline)) {
                Ok(ended) => {
                    drop(pipeline);
                    Ok(ended)
                }
                Err(error) => Err(pipeline.fail(error)),
            };
            thread.join().unwrap_or_else(|_| Err(thread_ended())).map(|()| outcome)
        })?;
        outcome.map(Some).or_else(|(error, at)| {
            let is_delivered = writer.delivered_to().map_or(&began_at, |resume| &resume.position) >= &at;
            self.retries.note_error(error, at, is_delivered, settings.on_table_error).map(|()| None)
        })
    }

    fn has_nothing_to_read(&self, Checkpoint { head, snapshots, aside, .. }: &Checkpoint) -> Result<bool> {
        let filter = TableFilter { ignore_case: head.filter.ignore_case, ..self.settings.filter.clone() };
        Ok(head.resume.is_some()
            && head.intent.is_none()
            && head.filter == filter
            && snapshots.is_empty()
            && aside.values().all(|aside| aside.ways_back.is_empty())
            && self.inbox.read()?.requests().is_empty())
    }

    fn choose_host(&mut self, resume: Option<&Resume>) -> Result<(MysqlSource, Footing)> {
        let RunOptions { stop, monitor, budget, .. } = self.options;
        let limits = failpoints::applied_to(budget.limits());
        let hosts = Hosts { settings: self.settings, stop: stop.clone(), monitor: monitor.clone(), limits };
        let gaps = if self.settings.on_purged == OnPurged::Snapshot { Gaps::Purged } else { Gaps::None };
        let since = self.unserved_since.take();
        monitor.activity.during(Side::Source, || hosts.choose(resume, gaps)).map_err(|none| {
            if none.may_pass && !none.error.is_passing() {
                self.unserved_since = Some(since.unwrap_or_else(Instant::now));
            }
            none.error
        })
    }
}

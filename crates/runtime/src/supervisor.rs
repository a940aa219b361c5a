//! Runs a pipeline, and starts it again from its checkpoint after each failure that time can cure.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tailrace_core::start::{self, Footing, Gaps, Topics};
use tailrace_core::{Observer, OnPurged, Pipeline, Retries, Writer};
use tailrace_model::{Code, Error, Result, Side};
use tailrace_mysql::Dump;
use tailrace_sink::RegistryOptions;
use tailrace_state::Resume;

use crate::attempt::{Attempt, Ended, RunOptions};
use crate::binlog_reader::BinlogReader;
use crate::checkpoint_store::{CheckpointStore, Opened};
use crate::monitor::Phase;
use crate::mysql_source::{Hosts, MysqlSource};
use crate::requests::is_paused;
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

struct Supervisor<'a> {
    settings: &'a Settings,
    options: &'a RunOptions,
    store: CheckpointStore,
    retries: Retries,
    dump_id: u32,
    has_opened: bool,
    has_warned: bool,
    /// Since when no host that answers can serve, while another might.
    unserved_since: Option<Instant>,
}

/// Blocks until the pipeline is stopped, has caught up if asked to, or has failed for good.
pub fn run(settings: &Settings, options: &RunOptions) -> Result<()> {
    let settings = &options.budget.fit(settings.clone());
    let mut supervisor = Supervisor {
        settings,
        options,
        store: CheckpointStore::lock(settings, &options.stop)?,
        retries: Retries::default(),
        dump_id: Dump::new_id(),
        has_opened: false,
        has_warned: false,
        unserved_since: None,
    };
    let sampler = Sampler::start(settings, &options.monitor)?;
    let verifier = Verifier::start(settings, &options.monitor)?;
    let outcome = match supervisor.retry() {
        Err(error) if error.code() == Code::Interrupted => {
            tracing::warn!("{}; what was not committed is sent by the next start", error.summary());
            Ok(())
        }
        other => other,
    };
    drop(verifier);
    drop(sampler);
    options.monitor.log_held_warnings(Duration::ZERO);
    let saved = supervisor.store.save();
    let outcome = outcome.and(saved);
    supervisor.report(if outcome.is_ok() { Phase::Stopped } else { Phase::Failed }, outcome.as_ref().err());
    outcome
}

impl Supervisor<'_> {
    fn report(&mut self, phase: Phase, error: Option<&Error>) {
        let monitor = &self.options.monitor;
        if monitor.checkpoint().is_none()
            && let Ok(local) = self.store.read_local()
        {
            monitor.keep(local.unwrap_or_default());
        }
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
        monitor.write(&self.settings.folder);
    }

    /// Holds no connection meanwhile. Returns false if a stop ends the pause.
    fn wait_while_paused(&mut self) -> bool {
        if is_paused(&self.settings.folder) {
            tracing::warn!("paused until `tailrace resume`");
            self.store.save().unwrap_or_else(|error| tracing::warn!("{}", error.summary()));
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
                Ok(Some(Ended::Done)) => return Ok(()),
                Ok(Some(Ended::Paused) | None) => {}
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
        let Self { settings, options, .. } = *self;
        let monitor = &options.monitor;
        let vetted = if self.has_opened { None } else { self.vet()? };
        let Opened { mut sink, mut checkpoint, unsent } =
            monitor.activity.during(Side::Sink, || self.store.open())?;
        self.has_opened = true;
        monitor.keep(checkpoint.clone());
        monitor.note_progress();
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
        let problems =
            preflight::before_start(&mut source, sink.partitioned(), &checkpoint, monitor, !self.has_warned)?;
        self.has_warned = true;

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
            let store = &mut self.store;
            let write = move || span.in_scope(|| writer_loop.run(writer, store));
            let thread = std::thread::Builder::new()
                .name("writer".to_owned())
                .spawn_scoped(scope, write)
                .map_err(no_thread)?;
            let has_writer_ended = &|| thread.is_finished();
            let attempt =
                Attempt { settings, options, binlog, woken, has_writer_ended, repairs: HashMap::new() };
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

    fn choose_host(&mut self, resume: Option<&Resume>) -> Result<(MysqlSource, Footing)> {
        let RunOptions { stop, monitor, budget, .. } = self.options;
        let limits = failpoints::applied_to(budget.limits());
        let hosts = Hosts { settings: self.settings, stop: stop.clone(), monitor: monitor.clone(), limits };
        let gaps = if self.settings.on_purged == OnPurged::Snapshot { Gaps::Purged } else { Gaps::None };
        let since = self.unserved_since.take();
        monitor.activity.during(Side::Source, || hosts.choose(resume, gaps)).map_err(|none| {
            if none.may_pass && !none.error.is_retryable() {
                self.unserved_since = Some(since.unwrap_or_else(Instant::now));
            }
            none.error
        })
    }
}

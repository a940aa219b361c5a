//! A pipeline that publishes nothing, and keeps its messages in a file.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tailrace_core::{OnPurged, OnTableError, Startup};
use tailrace_format::{Envelope, Unlogged};
use tailrace_model::{
    Error, Messages, OpenTopic, Partitioned, Result, Route, Sink, SinkTraits, Stop, TableName, TopicId,
    Writes,
};
use tailrace_sink::{Connector, OpenSink, Output, RegistryOptions, Unregistered};
use tailrace_state::Checkpoint;

use super::reading::Reading;
use super::sample::Sample;
use crate::attempt::RunOptions;
use crate::reload::LiveSettings;
use crate::settings::Settings;
use crate::{require_checkpoint, supervisor};

pub(super) fn failed(error: impl std::fmt::Display) -> Error {
    Error::disk("cannot keep the messages to compare in `state_dir`", error)
}

#[derive(Clone, Debug)]
pub(super) struct Shadow {
    path: PathBuf,
    envelope: Envelope,
    /// It registers nothing.
    registry: Option<RegistryOptions>,
    /// It has no rows.
    transaction_topic: Option<String>,
    /// The file's length at the last commit.
    length: Arc<AtomicU64>,
    topics: Arc<Mutex<BTreeSet<String>>>,
}

impl Shadow {
    pub fn new(settings: &Settings, folder: &Path) -> Self {
        let transaction_topic = settings
            .transaction_topic
            .as_ref()
            .map(|pattern| settings.topic_of(pattern, &TableName::new("", "")).0);
        let (path, envelope) = (folder.join("messages"), settings.format.envelope);
        let unregistered = Some(Unregistered::default());
        let registry = settings.registry.clone().map(|options| RegistryOptions { unregistered, ..options });
        Self { path, envelope, registry, transaction_topic, length: Arc::default(), topics: Arc::default() }
    }

    pub fn reading(&self) -> Result<Reading> {
        Reading::new(self.envelope, self.registry.as_ref())
    }

    /// Reads from `startup` on for `time`, and then to the binlog's end. Returns where that was, with the tables' definitions.
    pub fn run(
        &self,
        settings: &Settings,
        startup: Startup,
        time: Duration,
        progress: &dyn Fn(String),
    ) -> Result<Checkpoint> {
        let mut own = Settings {
            output: Output::Custom(Arc::new(self.clone())),
            registry: self.registry.clone(),
            replica: None,
            is_snapshot_only: false,
            signal_topic: None,
            verify: None,
            ..settings.clone()
        };
        (own.startup, own.folder) = (startup, self.path.with_file_name("state"));
        (own.schema_topic, own.dead_letter_topic, own.heartbeat) = (None, None, None);
        (own.on_purged, own.on_table_error, own.snapshot.new_tables) =
            (OnPurged::Stop, OnTableError::SetAside, false);
        own.unlogged = Unlogged::Ignore;
        own.rules.iter_mut().for_each(|rule| rule.unlogged = None);

        let (began, mut earlier) = (Instant::now(), 0);
        for until_caught_up in [false, true].into_iter().skip(usize::from(time.is_zero())) {
            let options = RunOptions { until_caught_up, ..RunOptions::default() };
            std::thread::scope(|scope| {
                let pipeline =
                    scope.spawn(|| supervisor::run(&LiveSettings::new(own.clone(), None), &options));
                while !pipeline.is_finished() {
                    let status = options.monitor.status();
                    if let Some(position) = status.position {
                        progress(format!(
                            "reading the binlog at {position}; messages: {}",
                            earlier + status.messages
                        ));
                        if !until_caught_up && began.elapsed() >= time {
                            options.stop.request();
                        }
                    }
                    std::thread::sleep(Duration::from_millis(20));
                }
                pipeline.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })?;
            earlier += options.monitor.status().messages;
        }
        require_checkpoint(&own)
    }

    pub fn topics(&self) -> BTreeSet<String> {
        self.topics.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn samples(&self) -> Result<impl Iterator<Item = Result<Sample>>> {
        let lines = BufReader::new(File::open(&self.path).map_err(failed)?).lines();
        Ok(lines.map(|line| serde_json::from_str(&line.map_err(failed)?).map_err(failed)))
    }
}

impl Connector for Shadow {
    fn traits(&self) -> SinkTraits {
        SinkTraits { folds_dots: true, ..SinkTraits::AT_LEAST_ONCE }
    }

    fn open(&self, _: Option<&(String, u64)>, _: &Stop) -> Result<OpenSink> {
        let file = File::options().create(true).append(true).open(&self.path).map_err(failed)?;
        file.set_len(self.length.load(Relaxed)).map_err(failed)?;
        Ok(OpenSink::new(Spool {
            shadow: self.clone(),
            reading: self.reading()?,
            file: BufWriter::new(file),
            topics: Vec::new(),
        }))
    }
}

struct Spool {
    shadow: Shadow,
    reading: Reading,
    file: BufWriter<File>,
    /// `None` for one that is not compared.
    topics: Vec<Option<String>>,
}

impl Sink for Spool {
    fn open_topic(&mut self, name: &str, _: bool) -> Result<OpenTopic> {
        let name = Some(name.to_owned()).filter(|name| Some(name) != self.shadow.transaction_topic.as_ref());
        self.shadow.topics.lock().unwrap_or_else(PoisonError::into_inner).extend(name.clone());
        self.topics.push(name);
        Ok(OpenTopic { id: TopicId(self.topics.len() - 1), max_size: usize::MAX })
    }

    fn send(&mut self, messages: &Messages) -> Result<()> {
        for (id, message) in messages.iter() {
            let Some(topic) = &self.topics[id.0] else { continue };
            let hash = if let Route::Hash(hash) = message.route { Some(hash) } else { None };
            for sample in self.reading.samples(topic, [message.key, message.value], message.headers)? {
                serde_json::to_writer(&mut self.file, &Sample { hash, ..sample }).map_err(failed)?;
                writeln!(self.file).map_err(failed)?;
            }
        }
        Ok(())
    }

    fn output(&self) -> Option<(String, u64)> {
        None
    }

    fn commit(&mut self, _: &Writes, _: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let length = self.file.flush().and_then(|()| self.file.get_ref().metadata()).map_err(failed)?.len();
        self.shadow.length.store(length, Relaxed);
        Ok(())
    }

    fn partitioned(&mut self) -> Option<&mut dyn Partitioned> {
        None
    }
}

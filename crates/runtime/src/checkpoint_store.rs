//! Keeps the checkpoint: in the sink where that stores it, and always in sled.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tailrace_core::start::{choose, recover};
use tailrace_core::{Limits, LocalStore};
use tailrace_model::{Code, Error, Partitioned, Records, Result, Sink, Stop, Writes};
use tailrace_sink::{Connector, OpenSink};
use tailrace_state::{Checkpoint, difference};
use uuid::Uuid;

use crate::failpoints;
use crate::settings::Settings;
use crate::sled_store::SledStore;
use crate::system::{spawn, thread_ended};

pub struct CheckpointStore {
    sled: Arc<Mutex<SledStore>>,
    connector: Arc<dyn Connector>,
    stop: Stop,
    /// A write to sled that runs beside the writer.
    saving: Option<JoinHandle<Result<()>>>,
    /// Writes hold only what has changed, so none may follow one that has failed.
    failure: Option<Error>,
    /// Committed, and not yet in sled.
    unsaved: Writes,
    saved_at: Instant,
}

pub(crate) struct Opened {
    pub sink: Box<dyn Sink + Send>,
    pub checkpoint: Checkpoint,
    /// What the sink's copy lacks of the checkpoint.
    pub unsent: Writes,
}

fn lock(sled: &Mutex<SledStore>) -> MutexGuard<'_, SledStore> {
    sled.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` if it is damaged too.
fn undamaged(checkpoint: Result<Option<Checkpoint>>) -> Result<Option<Checkpoint>> {
    checkpoint.or_else(|error| if error.code() == Code::StateDamaged { Ok(None) } else { Err(error) })
}

impl CheckpointStore {
    /// Takes the pipeline's folder for this process alone.
    pub fn lock(settings: &Settings, stop: &Stop) -> Result<Self> {
        Ok(Self {
            sled: Arc::new(Mutex::new(SledStore::lock(&settings.folder)?)),
            connector: settings.connector(stop),
            stop: stop.clone(),
            saving: None,
            failure: None,
            unsaved: Writes::new(),
            saved_at: Instant::now(),
        })
    }

    /// Goes on with the sink as a new config has it.
    pub(crate) fn reconnect(&mut self, settings: &Settings) {
        self.connector = settings.connector(&self.stop);
    }

    /// Like [`Self::read_latest`], but it makes no folder for a pipeline that has none.
    pub(crate) fn read_if_exists(settings: &Settings, stop: &Stop) -> Result<Option<Checkpoint>> {
        if settings.folder.exists() {
            return Self::lock(settings, stop)?.read_latest();
        }
        Checkpoint::from_records(&settings.connector(stop).stored_records()?.unwrap_or_default())
    }

    /// sled's checkpoint, which may trail the sink's.
    pub fn read_local(&mut self) -> Result<Option<Checkpoint>> {
        Checkpoint::from_records(&self.local_records()?)
    }

    fn local_records(&mut self) -> Result<Records> {
        self.save()?;
        lock(&self.sled).load()
    }

    /// The checkpoint that a start would use. It changes nothing, and fences nobody.
    pub fn read_latest(&mut self) -> Result<Option<Checkpoint>> {
        let local = self.read_local();
        let Some(records) = self.connector.stored_records()? else { return local };
        match Checkpoint::from_records(&records)? {
            Some(remote) => choose(undamaged(local)?, Some(remote)),
            None => choose(local?, None),
        }
    }

    /// The sink's checkpoint, if it has one, and a way to ask about its topics. It fences nobody.
    pub(crate) fn probe(&self) -> Result<Option<(Box<dyn Partitioned>, Checkpoint)>> {
        let Some(probe) = self.connector.probe()? else { return Ok(None) };
        let records = self.connector.stored_records()?.unwrap_or_default();
        // Damage is for the start to judge, which also has the local copy.
        Ok(Checkpoint::from_records(&records).ok().flatten().map(|stored| (probe, stored)))
    }

    fn move_damaged_away(&mut self) -> Result<()> {
        tracing::warn!(
            "the local checkpoint is damaged; it is kept as {}",
            lock(&self.sled).set_aside()?.display()
        );
        Ok(())
    }

    /// Opens the sink, and returns it with the checkpoint to go on from.
    pub(crate) fn open(&mut self) -> Result<Opened> {
        let local = self.local_records();
        let parsed = local.clone().and_then(|records| Checkpoint::from_records(&records));
        let parsed = if self.connector.traits().stores_checkpoint { undamaged(parsed) } else { parsed }?;
        // A worker that has lost the pipeline meanwhile must not fence its new owner.
        self.stop.check(Duration::ZERO)?;
        let OpenSink { sink, records } =
            self.connector.open(parsed.and_then(|local| local.head.output).as_ref(), &self.stop)?;
        failpoints::point("after-claim");
        let recovered = recover(local, records, failpoints::applied_to(Limits::default()).sabotage)?;
        if recovered.is_local_damaged {
            self.move_damaged_away()?;
        }
        self.unsaved = recovered.unsaved;
        self.save()?;
        let checkpoint = recovered.checkpoint.unwrap_or_else(|| {
            let mut first = Checkpoint::default();
            first.head.pipeline = Uuid::new_v4();
            first
        });
        Ok(Opened { sink, checkpoint, unsent: recovered.unsent })
    }

    fn begin_save(&mut self) -> Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let sled = self.sled.clone();
        let writes = std::mem::take(&mut self.unsaved);
        let save = move || lock(&sled).write(&writes).inspect(|()| failpoints::point("after-save"));
        self.saving = Some(spawn("save", save).inspect_err(|error| self.failure = Some(error.clone()))?);
        self.saved_at = Instant::now();
        Ok(())
    }

    fn finish_save(&mut self) -> Result<()> {
        if let Some(saving) = self.saving.take() {
            self.failure = saving.join().unwrap_or_else(|_| Err(thread_ended())).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn save(&mut self) -> Result<()> {
        self.finish_save()?;
        self.begin_save()?;
        self.finish_save()
    }

    /// Puts `checkpoint` in the place of whatever is stored, even if that is damaged.
    pub fn replace(&mut self, mut checkpoint: Checkpoint) -> Result<()> {
        let local = match self.read_local() {
            Err(error) if error.code() == Code::StateDamaged => self.move_damaged_away().map(|()| None),
            other => other,
        }?;
        let local_records = if local.is_some() { self.local_records()? } else { Records::new() };
        let stores_checkpoint = self.connector.traits().stores_checkpoint;
        let mut opened = stores_checkpoint.then(|| self.connector.open(None, &self.stop)).transpose()?;
        let remote_records = opened.as_mut().and_then(|opened| opened.records.take()).unwrap_or_default();
        let remote = undamaged(Checkpoint::from_records(&remote_records))?;
        if checkpoint.head.pipeline.is_nil() {
            checkpoint.head.pipeline = Uuid::new_v4();
        }
        // It must outrank every copy of the old one, on any machine.
        let mut olds = Vec::from_iter(local.iter().chain(&remote));
        olds.sort_by_key(|old| old.head.sequence);
        for old in olds {
            if checkpoint.head.resume.is_none() {
                checkpoint.inherit(old);
            }
            checkpoint.head.pipeline = old.head.pipeline;
            checkpoint.head.version = checkpoint.head.version.max(old.head.version);
            checkpoint.head.sequence = checkpoint.head.sequence.max(old.head.sequence);
        }
        checkpoint.head.sequence += 1;
        checkpoint.head.in_kafka = stores_checkpoint;
        // A file keeps what it has: its length in an older checkpoint would cut committed lines off.
        let has_started = checkpoint.head.resume.is_some();
        checkpoint.head.output = if has_started { local.and_then(|local| local.head.output) } else { None };
        let records = checkpoint.to_records();
        if let Some(mut opened) = opened {
            opened.sink.commit(&difference(&remote_records, &records), &mut || Ok(()))?;
        }
        self.unsaved = difference(&local_records, &records);
        self.save()
    }
}

impl LocalStore for CheckpointStore {
    /// An older checkpoint is always safe, so sled need not sync for every commit, and no message waits for it.
    fn add(&mut self, writes: &Writes) -> Result<()> {
        self.unsaved.extend(writes.clone());
        if self.saving.as_ref().is_some_and(|saving| !saving.is_finished()) {
            return Ok(());
        }
        self.finish_save()?;
        let interval =
            Duration::from_millis(if self.connector.traits().stores_checkpoint { 10_000 } else { 100 });
        if self.saved_at.elapsed() >= interval { self.begin_save() } else { Ok(()) }
    }

    fn sync(&mut self) -> Result<()> {
        self.save()
    }
}

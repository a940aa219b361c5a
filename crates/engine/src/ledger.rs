//! Keeps the checkpoint: with the messages in Kafka where it can, and always in sled.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tailrace_model::{Code, Error, Result, Stop};
use tailrace_sink::{Kafka, KafkaSink, LineSink, Sink};
use tailrace_state::{Checkpoint, Records, Store, Writes, difference};

use crate::{Output, Settings, faults};

pub struct Ledger {
    store: Arc<Mutex<Store>>,
    /// A write to sled that runs beside the stream.
    saving: Option<JoinHandle<Result<()>>>,
    /// Writes hold only what has changed, so none may follow one that has failed.
    failure: Option<Error>,
    output: Output,
    stop: Stop,
    kafka: Option<Kafka>,
    /// Committed, and not yet in sled.
    unsaved: Writes,
    saved_at: Instant,
    /// What the state topic lacks of the checkpoint that [`Self::open`] returned.
    unsent: Writes,
}

fn lock(store: &Mutex<Store>) -> MutexGuard<'_, Store> {
    store.lock().unwrap_or_else(PoisonError::into_inner)
}

fn conflict(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::StateConflict, "the local checkpoint and Kafka's disagree").cause(cause).fix(
        "check `sink.brokers` and `name`. To go on from Kafka's, move the state folder away; from the local \
         one, run `tailrace state export --local` and `import`; from nothing, run `tailrace state reset`",
    )
}

fn parsed(records: Records) -> Result<(Records, Option<Checkpoint>)> {
    Checkpoint::from_records(&records).map(|checkpoint| (records, checkpoint))
}

/// The later of the two.
fn choose(local: Option<Checkpoint>, remote: Option<Checkpoint>) -> Result<Option<Checkpoint>> {
    match (local, remote) {
        (Some(local), None) if local.head.in_kafka => {
            Err(conflict("the state topic is empty, although this pipeline has committed to it"))
        }
        (Some(local), Some(remote)) if local.head.pipeline != remote.head.pipeline => {
            Err(conflict("they belong to two pipelines that have one name"))
        }
        (Some(local), Some(remote)) if local.head.sequence > remote.head.sequence => {
            if local.head.in_kafka {
                let (had, has) = (local.head.sequence, remote.head.sequence);
                return Err(conflict(format_args!("Kafka has checkpoint {has}, and had acknowledged {had}")));
            }
            Ok(Some(local))
        }
        (local, remote) => Ok(remote.or(local)),
    }
}

impl Ledger {
    /// Takes the pipeline's folder for this process alone.
    pub fn lock(settings: &Settings, stop: &Stop) -> Result<Self> {
        let kafka = match &settings.output {
            Output::Kafka(options) => Some(Kafka::new(&settings.name, options, stop)),
            _ => None,
        };
        let (store, output) = (Store::lock(&settings.folder)?, settings.output.clone());
        Ok(Self {
            store: Arc::new(Mutex::new(store)),
            saving: None,
            failure: None,
            output,
            stop: stop.clone(),
            kafka,
            unsaved: Writes::new(),
            saved_at: Instant::now(),
            unsent: Writes::new(),
        })
    }

    /// Like [`Self::peek`], but it makes no folder for a pipeline that has none.
    pub(crate) fn look(settings: &Settings, stop: &Stop) -> Result<Option<Checkpoint>> {
        match &settings.output {
            _ if settings.folder.exists() => Self::lock(settings, stop)?.peek(),
            Output::Kafka(options) if settings.output.is_transactional() => {
                Checkpoint::from_records(&Kafka::new(&settings.name, options, stop).stored_state()?)
            }
            _ => Ok(None),
        }
    }

    /// sled's checkpoint, which may trail Kafka's.
    pub fn local(&mut self) -> Result<Option<Checkpoint>> {
        Checkpoint::from_records(&lock(&self.store).load()?)
    }

    /// The state topic's checkpoint, read without fencing anyone, with the sink that only asks.
    pub(crate) fn probe(&self) -> Result<Option<(KafkaSink, Option<Checkpoint>)>> {
        let Some(kafka) = self.kafka.as_ref().filter(|_| self.output.is_transactional()) else {
            return Ok(None);
        };
        let probe = kafka.probe()?;
        // Damage is for the start to judge, which also has the local copy.
        let stored = Checkpoint::from_records(&kafka.stored_state_if_any(&probe)?).ok().flatten();
        Ok(Some((probe, stored)))
    }

    /// The checkpoint that a start would use. It changes nothing, and fences nobody.
    pub fn peek(&mut self) -> Result<Option<Checkpoint>> {
        let local = self.local();
        let Some(kafka) = self.kafka.as_ref().filter(|_| self.output.is_transactional()) else {
            return local;
        };
        match (local, Checkpoint::from_records(&kafka.stored_state()?)?) {
            (Err(error), Some(remote)) if error.code() == Code::StateDamaged => Ok(Some(remote)),
            (local, remote) => choose(local?, remote),
        }
    }

    /// sled's records, or the damage that keeps them from being read.
    fn load(&mut self) -> Result<Result<(Records, Option<Checkpoint>)>> {
        self.save()?;
        match lock(&self.store).load().and_then(parsed) {
            Err(error) if error.code() != Code::StateDamaged => Err(error),
            other => Ok(other),
        }
    }

    fn set_aside(&mut self) -> Result<Records> {
        tracing::warn!(
            "the local checkpoint is damaged; it is kept as {}",
            lock(&self.store).set_aside()?.display()
        );
        Ok(Records::new())
    }

    /// Opens the sink, and returns it with the checkpoint to go on from.
    pub(crate) fn open(&mut self) -> Result<(Box<dyn Sink>, Checkpoint)> {
        let local = self.load()?;
        let Some(kafka) = &mut self.kafka else {
            let checkpoint = local?.1.unwrap_or_else(Checkpoint::new);
            let output = checkpoint.head.output.as_ref();
            let sink = match &self.output {
                Output::Other(connector) => return Ok((connector.open(output, &self.stop)?, checkpoint)),
                Output::File { path, with_key } => LineSink::file(path, *with_key, output),
                other => LineSink::stdout(matches!(other, Output::Stdout { with_key: true })),
            };
            return Ok((Box::new(sink?), checkpoint));
        };
        // A worker that has lost the pipeline meanwhile must not fence its new owner.
        self.stop.check(Duration::ZERO)?;
        let (sink, remote) = kafka.open()?;
        faults::point("after-claim");
        let Some(remote) = remote.filter(|_| !faults::broken("trust-sled")) else {
            return Ok((Box::new(sink), local?.1.unwrap_or_else(Checkpoint::new)));
        };
        let (remote_records, remote) = parsed(remote).map_err(|error| error.at("in the state topic"))?;
        let (local_records, local) = match local {
            Err(_) if remote.is_some() => (self.set_aside()?, None),
            other => other?,
        };
        if local.is_none() && remote.is_some() {
            tracing::info!("rebuilding the local checkpoint from Kafka");
        }
        let chosen = choose(local, remote)?;
        let records = chosen.as_ref().map(Checkpoint::to_records).unwrap_or_default();
        self.unsaved = difference(&local_records, &records);
        self.unsent = difference(&remote_records, &records);
        self.save()?;
        Ok((Box::new(sink), chosen.unwrap_or_else(Checkpoint::new)))
    }

    /// Makes all that was sent durable, and with it the checkpoint.
    pub(crate) fn commit(&mut self, sink: &mut dyn Sink, checkpoint: &mut Checkpoint) -> Result<()> {
        checkpoint.head.in_kafka = self.output.is_transactional();
        checkpoint.head.output = sink.output();
        let mut writes = std::mem::take(&mut self.unsent);
        writes.extend(checkpoint.advance());
        faults::point("before-commit");
        sink.commit(&writes)?;
        faults::point("after-commit");
        self.unsaved.extend(writes);
        if sink.has_second_phase() {
            self.save()?;
            sink.reveal()?;
        }
        Ok(())
    }

    /// An older checkpoint is always safe, so sled need not sync for every commit, and no message waits for it.
    pub(crate) fn save_if_due(&mut self) -> Result<()> {
        if self.saving.as_ref().is_some_and(|saving| !saving.is_finished()) {
            return Ok(());
        }
        self.finish_save()?;
        let interval = Duration::from_millis(if self.output.is_transactional() { 1000 } else { 100 });
        if self.saved_at.elapsed() >= interval { self.begin_save() } else { Ok(()) }
    }

    fn begin_save(&mut self) -> Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let (store, writes) = (self.store.clone(), std::mem::take(&mut self.unsaved));
        let save = move || lock(&store).write(&writes).inspect(|()| faults::point("after-save"));
        self.saving =
            Some(crate::spawn("save", save).inspect_err(|error| self.failure = Some(error.clone()))?);
        self.saved_at = Instant::now();
        Ok(())
    }

    fn finish_save(&mut self) -> Result<()> {
        if let Some(saving) = self.saving.take() {
            self.failure = saving.join().unwrap_or_else(|_| Err(crate::thread_ended())).err();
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
        let (local_records, local) = match self.load()? {
            Ok(local) => local,
            Err(_) => (self.set_aside()?, None),
        };
        let transactional = self.output.is_transactional();
        let opened = self.kafka.as_mut().filter(|_| transactional).map(Kafka::open).transpose()?;
        let (sink, remote_records) =
            opened.map(|(sink, records)| (sink, records.unwrap_or_default())).unzip();
        let remote_records = remote_records.unwrap_or_default();
        let remote = match Checkpoint::from_records(&remote_records) {
            Err(error) if error.code() == Code::StateDamaged => None,
            other => other?,
        };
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
        checkpoint.head.in_kafka = transactional;
        // A file keeps what it has: its length in an older checkpoint would cut committed lines off.
        checkpoint.head.output =
            local.and_then(|local| local.head.output).filter(|_| checkpoint.head.resume.is_some());
        let records = checkpoint.to_records();
        if let Some(mut sink) = sink {
            sink.commit(&difference(&remote_records, &records))?;
        }
        self.unsaved = difference(&local_records, &records);
        self.save()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_checkpoint_wins_unless_kafka_has_lost_one() {
        let base = Checkpoint::new();
        let at = |sequence, in_kafka| {
            let mut checkpoint = base.clone();
            (checkpoint.head.sequence, checkpoint.head.in_kafka) = (sequence, in_kafka);
            Some(checkpoint)
        };
        let winner = |local, remote| choose(local, remote).ok().flatten().map(|chosen| chosen.head.sequence);
        assert_eq!(winner(at(3, true), at(5, true)), Some(5));
        assert_eq!(winner(None, at(5, true)), Some(5));
        assert_eq!(winner(at(7, false), at(5, true)), Some(7));
        assert_eq!(winner(at(7, true), at(5, true)), None);
        assert_eq!(winner(at(7, true), None), None);
        assert_eq!(winner(Some(Checkpoint::new()), at(5, true)), None);
    }
}

//! A pipeline's checkpoint as commands see it, whether the pipeline runs or not.

use std::time::{Duration, Instant};

use tailrace_model::{Code, Error, Result, Stop};
use tailrace_state::{Checkpoint, Intent};

use crate::checkpoint_store::CheckpointStore;
use crate::control::Control;
use crate::settings::Settings;
use crate::sled_store::SledStore;

const ANSWER_TIME: Duration = Duration::from_secs(30);

/// The pipeline's last checkpoint, whether it runs or not. `None` before its first start.
pub fn read_checkpoint(settings: &Settings) -> Result<Option<Checkpoint>> {
    Ok(stored_checkpoint(settings)?.filter(|checkpoint| checkpoint.head.resume.is_some()))
}

/// The same, or what a reset has left.
pub(crate) fn stored_checkpoint(settings: &Settings) -> Result<Option<Checkpoint>> {
    let (folder, stop) = (&settings.folder, &Stop::default());
    let began = Instant::now();
    loop {
        let is_locked = SledStore::is_locked(folder);
        if settings.output.traits().stores_checkpoint {
            if is_locked {
                return Checkpoint::from_records(
                    &settings.connector(stop).stored_records()?.unwrap_or_default(),
                );
            }
        } else if (is_locked || !SledStore::is_used(folder))
            && settings.is_within_reach()
            && let Some(checkpoint) = Control::open(settings, stop)?.checkpoint()?
        {
            return Ok(Some(checkpoint));
        }
        if !is_locked {
            return CheckpointStore::read_if_exists(settings, stop);
        } else if began.elapsed() >= ANSWER_TIME {
            let what = format!("the process that uses {} does not answer", folder.display());
            return Err(Error::new(Code::StateLocked, what)
                .fix("see its log; it must be able to write to that folder"));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Like [`read_checkpoint`], for what can't do without.
pub fn require_checkpoint(settings: &Settings) -> Result<Checkpoint> {
    read_checkpoint(settings)?.ok_or_else(|| {
        Error::new(Code::NoCheckpoint, format!("the pipeline `{}` has no checkpoint", settings.name))
            .fix("run it first; if it has run, check `name` and `state_dir`, and run this on its machine unless it is exactly-once to Kafka")
    })
}

/// The store of a pipeline whose checkpoint is to be replaced. Fails if it runs anywhere, unless `is_forced`: a commit to
/// the state topic then fences it.
pub fn take_store(settings: &Settings, is_forced: bool) -> Result<CheckpointStore> {
    let stop = &Stop::default();
    let can_fence = settings.output.traits().stores_checkpoint;
    if is_forced && can_fence && SledStore::is_locked(&settings.folder) {
        // sled's copy is then older than Kafka's, which wins.
        let mut beside = settings.clone();
        beside.folder.push("forced");
        _ = std::fs::remove_dir_all(&beside.folder);
        return CheckpointStore::lock(&beside, stop);
    }
    if !(is_forced && can_fence)
        && settings.is_within_reach()
        && let Some(status) = Control::open(settings, stop)?.running()?
    {
        let force = if can_fence { "; or add `--force`, which fences it" } else { "" };
        return Err(Error::new(
            Code::StateLocked,
            format!("the pipeline `{}` is running on {}", settings.name, status.host),
        )
        .cause("its checkpoint can be replaced only while it is stopped; nothing has been changed")
        .fix(format!("stop it, and every worker of its group{force}")));
    }
    CheckpointStore::lock(settings, stop)
}

/// Lets the next start make the topics fit the config, whatever that takes.
pub fn adopt(settings: &Settings, intent: Intent, is_forced: bool) -> Result<()> {
    settings.require_topics("`state adopt`")?;
    let mut store = take_store(settings, is_forced)?;
    let mut checkpoint = store.read_latest()?.unwrap_or_default();
    let takes_snapshot = checkpoint.head.intent.is_some_and(|earlier| earlier.takes_snapshot);
    checkpoint.head.intent = Some(Intent { takes_snapshot, ..intent });
    store.replace(checkpoint)
}

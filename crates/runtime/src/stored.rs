//! A pipeline's checkpoint as commands see it, whether the pipeline runs or not.

use std::fs;
use std::time::{Duration, Instant};

use tailrace_model::{Code, Error, Result, Stop};
use tailrace_state::{Checkpoint, Intent};

use crate::checkpoint_store::CheckpointStore;
use crate::requests::{self, ANSWER, QUESTION};
use crate::settings::Settings;
use crate::sled_store::SledStore;

const ANSWER_TIME: Duration = Duration::from_secs(30);

/// The pipeline's last checkpoint, whether it runs or not. `None` before its first start.
pub fn read_checkpoint(settings: &Settings) -> Result<Option<Checkpoint>> {
    Ok(stored_checkpoint(settings)?.filter(|checkpoint| checkpoint.head.resume.is_some()))
}

/// The same, or what a reset has left.
pub(crate) fn stored_checkpoint(settings: &Settings) -> Result<Option<Checkpoint>> {
    let folder = &settings.folder;
    let began = Instant::now();
    if !SledStore::is_locked(folder) {
        return CheckpointStore::read_if_exists(settings, &Stop::default());
    }
    let question = requests::submit(folder, uuid::Uuid::new_v4(), QUESTION, &())?;
    while question.exists() && SledStore::is_locked(folder) && began.elapsed() < ANSWER_TIME {
        std::thread::sleep(Duration::from_millis(20));
    }
    let answer = fs::read_to_string(question.with_extension(ANSWER));
    _ = fs::remove_file(question.with_extension(ANSWER));
    _ = fs::remove_file(question);
    match answer {
        Ok(text) => Checkpoint::from_records(&tailrace_state::import(&text)?),
        Err(_) if !SledStore::is_locked(folder) => stored_checkpoint(settings),
        Err(_) => Err(Error::new(
            Code::StateLocked,
            format!("the process that uses {} does not answer", folder.display()),
        )
        .fix("see its log; it must be able to write to that folder")),
    }
}

/// Like [`read_checkpoint`], for what can't do without.
pub fn require_checkpoint(settings: &Settings) -> Result<Checkpoint> {
    read_checkpoint(settings)?.ok_or_else(|| {
        Error::new(Code::NoCheckpoint, format!("the pipeline `{}` has no checkpoint", settings.name))
            .fix("run it first; if it has run, check `name` and `state_dir`")
    })
}

/// Lets the next start make the topics fit the config, whatever that takes.
pub fn adopt(settings: &Settings, intent: Intent) -> Result<()> {
    settings.require_topics("`state adopt`")?;
    let mut store = CheckpointStore::lock(settings, &Stop::default())?;
    let mut checkpoint = store.read_latest()?.unwrap_or_default();
    let takes_snapshot = checkpoint.head.intent.is_some_and(|earlier| earlier.takes_snapshot);
    checkpoint.head.intent = Some(Intent { takes_snapshot, ..intent });
    store.replace(checkpoint)
}

//! What other processes ask of a pipeline. Each request is a file in its folder, so that it reaches a running
//! pipeline and waits for a stopped one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tailrace_core::Clock;
use tailrace_model::{Error, Result, TableName};
use tailrace_state::Checkpoint;
use uuid::Uuid;

use crate::system::SystemClock;
use crate::worker_dirs::home;

const FOLDER: &str = "requests";
const PAUSED: &str = "paused";
pub(crate) const SNAPSHOT: &str = "json";
pub(crate) const REPAIR: &str = "repair";
pub(crate) const VERIFIED: &str = "verified";
pub(crate) const QUESTION: &str = "question";
pub(crate) const ANSWER: &str = "answer";

pub(crate) fn unwritable(folder: &Path, error: io::Error) -> Error {
    Error::disk(format!("cannot write a request in {}", folder.display()), error)
}

/// Puts a request where the pipeline whose state is in `folder` finds it, whole or not at all.
pub(crate) fn submit(folder: &Path, id: Uuid, kind: &str, request: &impl Serialize) -> Result<PathBuf> {
    let requests = home(folder).join(FOLDER);
    let path = requests.join(format!("{id}.{kind}"));
    let write = || {
        fs::create_dir_all(&requests)?;
        // The pipeline may run under another account than the command.
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let draft = tempfile::Builder::new().permissions(readable).tempfile_in(&requests)?;
        fs::write(&draft, serde_json::to_vec(request)?)?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        File::open(&requests)?.sync_all()
    };
    write().map_err(|error| unwritable(folder, error))?;
    Ok(path)
}

/// The same for a kind whose requests must be taken in their order.
pub(crate) fn submit_latest(folder: &Path, kind: &str, request: &impl Serialize) -> Result<PathBuf> {
    submit(
        folder,
        Uuid::from_u64_pair(SystemClock.unix_nanos() as u64, std::process::id().into()),
        kind,
        request,
    )
}

/// Asks the pipeline whose state is in `folder` to read these tables again.
pub fn request_snapshot(folder: &Path, tables: &[TableName]) -> Result<()> {
    submit(folder, Uuid::new_v4(), SNAPSHOT, &tables).map(drop)
}

/// A pause lasts through restarts.
pub fn request_pause(folder: &Path, pauses: bool) -> Result<()> {
    let outcome = match (pauses, is_paused(folder)) {
        (true, _) => fs::create_dir_all(folder).and_then(|()| fs::write(home(folder).join(PAUSED), "")),
        (false, true) => fs::remove_file(home(folder).join(PAUSED)),
        (false, false) => Ok(()),
    };
    outcome.map_err(|error| unwritable(folder, error))
}

pub fn is_paused(folder: &Path) -> bool {
    home(folder).join(PAUSED).exists()
}

/// The requests of one kind, in the order of their ids.
pub(crate) fn pending(folder: &Path, kind: &str) -> Vec<PathBuf> {
    let paths =
        fs::read_dir(home(folder).join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|ending| ending == kind)).collect();
    paths.sort();
    paths
}

fn unusable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::disk(format!("cannot use the request {}", path.display()), error)
        .fix("delete that file, and ask again")
}

/// A request is its file's first JSON value.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let file = File::open(path).map_err(|error| unusable(path, error))?;
    T::deserialize(&mut serde_json::Deserializer::from_reader(io::BufReader::new(file)))
        .map_err(|error| unusable(path, error))
}

/// Call it once the checkpoint holds the request.
pub(crate) fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|error| unusable(path, error))
}

/// sled can't be opened beside a running pipeline, so that hands out copies.
pub(crate) fn answer_for_checkpoint(folder: &Path, checkpoint: impl Fn() -> Option<Checkpoint>) {
    for question in pending(folder, QUESTION) {
        if let Some(Ok(text)) =
            checkpoint().map(|checkpoint| tailrace_state::export(&checkpoint.to_records()))
            && fs::write(question.with_extension(ANSWER), text).is_ok()
        {
            drop(fs::remove_file(question));
        }
    }
}

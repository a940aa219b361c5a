//! Workers of a group may share a `state_dir`, and one that is frozen keeps its locks. So each has a folder of its
//! own for each pipeline: the first the pipeline's, and the others one inside it. Requests stay in the first, where
//! whoever runs the pipeline finds them.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use tailrace_model::{Error, Result};

use crate::monitor::Status;
use crate::sled_store::SledStore;

/// No pipeline's name has this character.
const PREFIX: &str = "worker@";

/// The folder is this process's for as long as it keeps the file.
pub fn take(home: &Path) -> Result<(PathBuf, File)> {
    let mut folder = home.to_owned();
    let mut number = 1;
    loop {
        let failed = |error| Error::disk(format!("cannot open the state folder {}", folder.display()), error);
        let lock =
            fs::create_dir_all(&folder).and_then(|()| File::create(folder.join("seat"))).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => return Ok((folder, lock)),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(TryLockError::WouldBlock) => number += 1,
        }
        folder = home.join(format!("{PREFIX}{number}"));
    }
}

fn is_worker_dir(folder: &Path) -> bool {
    folder.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.starts_with(PREFIX))
}

/// The pipeline's own folder.
pub(crate) fn home(folder: &Path) -> &Path {
    if is_worker_dir(folder) { folder.parent().unwrap_or(folder) } else { folder }
}

/// The folder of the worker that runs the pipeline, or else of the last that did.
pub fn latest(home: &Path) -> PathBuf {
    let inside = fs::read_dir(home).into_iter().flatten().flatten().map(|entry| entry.path());
    let folders: Vec<_> = inside.filter(|folder| is_worker_dir(folder)).collect();
    if folders.is_empty() {
        return home.to_owned();
    }
    let rank =
        |folder: &PathBuf| (SledStore::is_locked(folder), Status::read(folder).map(|status| status.sequence));
    folders.into_iter().chain([home.to_owned()]).max_by_key(rank).unwrap_or_default()
}

/// Whether a worker has this folder, whether or not it runs the pipeline.
pub fn is_taken(folder: &Path) -> bool {
    File::open(folder.join("seat"))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

//! Moves the pause and the requests of a state folder of format 1 into the control store.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tailrace_core::Request;
use tailrace_core::repair::RequestedTable;
use tailrace_model::{Error, Result};
use uuid::Uuid;

use super::entries::{Entry, EntryStore, PAUSED};
use super::folder::unless_missing;
use crate::worker_dirs::home;

/// The rows that followed it in the file are not needed: a repair compares its tables afresh.
#[derive(Deserialize)]
struct Repair {
    tables: Vec<RequestedTable>,
}

fn unusable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::disk(format!("cannot use the request {}", path.display()), error)
        .fix("delete that file, and ask again")
}

fn first_value<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let file = fs::File::open(path).map_err(|error| unusable(path, error))?;
    T::deserialize(&mut serde_json::Deserializer::from_reader(std::io::BufReader::new(file)))
        .map_err(|error| unusable(path, error))
}

/// No process of that format may be using the folder.
pub(super) fn move_files(folder: &Path, store: &mut EntryStore) -> Result<()> {
    let remove =
        |path: &Path| unless_missing(fs::remove_file(path)).map(drop).map_err(|error| unusable(path, error));
    let paused = home(folder).join("paused");
    if paused.exists() {
        store.set(PAUSED, &Entry::Paused)?;
        remove(&paused)?;
    }
    for path in
        fs::read_dir(home(folder).join("requests")).into_iter().flatten().flatten().map(|file| file.path())
    {
        let Some(id) = path.file_stem().and_then(|stem| stem.to_str()?.parse::<Uuid>().ok()) else {
            continue;
        };
        let request = match path.extension().and_then(|ending| ending.to_str()) {
            Some("json") => Request::Snapshot { tables: first_value(&path)?, condition: None },
            Some("repair") => Request::Repair { tables: first_value::<Repair>(&path)?.tables },
            _ => continue,
        };
        store.set(id, &Entry::Request(request))?;
        remove(&path)?;
    }
    Ok(())
}

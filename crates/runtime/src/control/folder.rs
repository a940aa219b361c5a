//! Control records as files in the state folder, for a sink that can't keep them.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tailrace_model::{Error, Records, Result};
use tailrace_sink::ControlStore;

use crate::worker_dirs::home;

pub(super) struct ControlFolder {
    path: PathBuf,
    records: Records,
}

/// `None` if the file is not there, as when another process has just removed it.
pub(super) fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl ControlFolder {
    pub fn of(folder: &Path) -> Self {
        Self { path: home(folder).join("control"), records: Records::new() }
    }

    fn files(&self) -> io::Result<Records> {
        let mut records = Records::new();
        for file in unless_missing(fs::read_dir(&self.path))?.into_iter().flatten() {
            let file = file?;
            let key = file.file_name().to_string_lossy().into_owned();
            // A draft's name begins so.
            if !key.starts_with('.') {
                records.extend(unless_missing(fs::read(file.path()))?.map(|value| (key, value)));
            }
        }
        Ok(records)
    }

    /// Whole or not at all.
    fn put(&self, key: &str, value: Option<&[u8]>) -> io::Result<()> {
        fs::create_dir_all(&self.path)?;
        match value {
            Some(value) => {
                // The pipeline may run under another account than the command.
                let draft = tempfile::Builder::new()
                    .permissions(PermissionsExt::from_mode(0o666))
                    .tempfile_in(&self.path)?;
                fs::write(&draft, value)?;
                draft.as_file().sync_all()?;
                draft.persist(self.path.join(key))?;
            }
            None => _ = unless_missing(fs::remove_file(self.path.join(key)))?,
        }
        File::open(&self.path)?.sync_all()
    }
}

impl ControlStore for ControlFolder {
    fn read(&mut self) -> Result<&Records> {
        self.records = self
            .files()
            .map_err(|error| Error::disk(format!("cannot read {}", self.path.display()), error))?;
        Ok(&self.records)
    }

    fn peek(&mut self) -> Result<&Records> {
        self.read()
    }

    fn write(&mut self, key: &str, value: Option<&[u8]>) -> Result<()> {
        self.put(key, value)
            .map_err(|error| Error::disk(format!("cannot write in {}", self.path.display()), error))
    }
}

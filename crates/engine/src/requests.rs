//! Requests for snapshots. Each is a file, so that it reaches a running pipeline and waits for a stopped one.

use std::fs;
use std::path::{Path, PathBuf};

use tailrace_model::{Error, Result, TableName};

const FOLDER: &str = "requests";

/// Asks the pipeline whose state is in `folder` to read these tables again.
pub fn request_snapshot(folder: &Path, tables: &[TableName]) -> Result<()> {
    let folder = folder.join(FOLDER);
    let write = || {
        fs::create_dir_all(&folder)?;
        let draft = folder.join(uuid::Uuid::new_v4().to_string());
        fs::write(&draft, serde_json::to_vec(tables)?)?;
        fs::File::open(&draft)?.sync_all()?;
        fs::rename(&draft, draft.with_extension("json"))
    };
    write().map_err(|error| Error::disk(format!("cannot write a request in {}", folder.display()), error))
}

pub(crate) struct Request {
    path: PathBuf,
    pub tables: Vec<TableName>,
}

fn unusable(path: &Path, error: std::io::Error) -> Error {
    Error::disk(format!("cannot use the request {}", path.display()), error)
        .fix("delete that file, and ask again")
}

impl Request {
    pub fn next(folder: &Path) -> Result<Option<Self>> {
        let mut paths =
            fs::read_dir(folder.join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path());
        let Some(path) = paths.find(|path| path.extension().is_some_and(|ending| ending == "json")) else {
            return Ok(None);
        };
        let tables = fs::read(&path).and_then(|text| Ok(serde_json::from_slice(&text)?));
        Ok(Some(Self { tables: tables.map_err(|error| unusable(&path, error))?, path }))
    }

    /// Call it once the checkpoint holds the request.
    pub fn remove(self) -> Result<()> {
        fs::remove_file(&self.path).map_err(|error| unusable(&self.path, error))
    }
}

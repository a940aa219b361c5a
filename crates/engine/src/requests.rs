//! What other processes ask of a pipeline. Each request is a file in its folder, so that it reaches a running
//! pipeline and waits for a stopped one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tailrace_model::{Code, Error, Result, Stop, TableName};
use tailrace_state::{Checkpoint, Store};
use uuid::Uuid;

use crate::seats::home;
use crate::{Ledger, Settings};

const FOLDER: &str = "requests";
const PAUSED: &str = "paused";
pub(crate) const SNAPSHOT: &str = "json";
pub(crate) const REPAIR: &str = "repair";
const QUESTION: &str = "question";
const ANSWER: &str = "answer";
const ANSWER_TIME: Duration = Duration::from_secs(30);

pub(crate) fn unwritable(folder: &Path, error: io::Error) -> Error {
    Error::disk(format!("cannot write a request in {}", folder.display()), error)
}

/// A request that the pipeline does not see yet. Dropping it deletes it.
pub(crate) struct Draft(pub tempfile::NamedTempFile);

impl Draft {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let folder = home(folder).join(FOLDER);
        fs::create_dir_all(&folder)?;
        // The pipeline may run under another account than the command.
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        tempfile::Builder::new().permissions(readable).tempfile_in(folder).map(Self)
    }

    pub fn submit(self, id: Uuid, kind: &str) -> io::Result<PathBuf> {
        let path = self.0.path().with_file_name(format!("{id}.{kind}"));
        self.0.as_file().sync_all()?;
        self.0.persist(&path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all()).map(|()| path)
    }
}

/// Asks the pipeline whose state is in `folder` to read these tables again.
pub fn request_snapshot(folder: &Path, tables: &[TableName]) -> Result<()> {
    let write = || {
        let draft = Draft::new(folder)?;
        fs::write(&draft.0, serde_json::to_vec(tables)?)?;
        draft.submit(Uuid::new_v4(), SNAPSHOT).map(drop)
    };
    write().map_err(|error| unwritable(folder, error))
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

/// The requests of one kind.
pub(crate) fn pending(folder: &Path, kind: &str) -> Vec<PathBuf> {
    let paths =
        fs::read_dir(home(folder).join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|ending| ending == kind)).collect()
}

pub(crate) fn unusable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::disk(format!("cannot use the request {}", path.display()), error)
        .fix("delete that file, and ask again")
}

pub(crate) fn tables_to_read(path: &Path) -> Result<Vec<TableName>> {
    fs::read(path).and_then(|text| Ok(serde_json::from_slice(&text)?)).map_err(|error| unusable(path, error))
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

/// The pipeline's last checkpoint, whether it runs or not. `None` before its first start.
pub fn read_checkpoint(settings: &Settings) -> Result<Option<Checkpoint>> {
    Ok(stored_checkpoint(settings)?.filter(|checkpoint| checkpoint.head.resume.is_some()))
}

/// The same, or what a reset has left.
pub(crate) fn stored_checkpoint(settings: &Settings) -> Result<Option<Checkpoint>> {
    let (folder, began) = (&settings.folder, Instant::now());
    if !Store::is_locked(folder) {
        return Ledger::look(settings, &Stop::default());
    }
    let question = Draft::new(folder).and_then(|draft| draft.submit(Uuid::new_v4(), QUESTION));
    let question = question.map_err(|error| unwritable(folder, error))?;
    while question.exists() && Store::is_locked(folder) && began.elapsed() < ANSWER_TIME {
        std::thread::sleep(Duration::from_millis(20));
    }
    let answer = fs::read_to_string(question.with_extension(ANSWER));
    drop((fs::remove_file(question.with_extension(ANSWER)), fs::remove_file(question)));
    match answer {
        Ok(text) => Checkpoint::from_records(&tailrace_state::import(&text)?),
        Err(_) if !Store::is_locked(folder) => stored_checkpoint(settings),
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

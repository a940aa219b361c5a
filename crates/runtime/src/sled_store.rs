//! One pipeline's folder: a lock, and a sled store that holds its checkpoint.
//!
//! sled can silently open a damaged log at an older state, which is safe here: every write is a whole
//! checkpoint. It can also open one as empty, so a marker file remembers that there was something.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use tailrace_model::{Code, Error, Records, Result, Writes};
use tailrace_state::damaged;

const SLED: &str = "sled";
const MARKER: &str = "has-checkpoint";

pub struct SledStore {
    folder: PathBuf,
    db: Option<sled::Db>,
    /// The files of large pages that are known to be on disk. sled never changes one.
    synced_blobs: HashSet<PathBuf>,
    _lock: File,
}

fn is_busy(error: &sled::Error) -> bool {
    error.to_string().contains("could not acquire lock")
}

impl SledStore {
    /// Locks the folder, creating it if need be.
    pub fn lock(folder: &Path) -> Result<Self> {
        let failed = |error| Error::disk(format!("cannot open the state folder {}", folder.display()), error);
        fs::create_dir_all(folder).map_err(failed)?;
        let lock = File::create(folder.join("lock")).map_err(failed)?;
        // A process that was just killed, or a command that only looks, holds the lock for a moment.
        let mut outcome = lock.try_lock();
        for _ in 0..50 {
            if let Err(TryLockError::WouldBlock) = outcome {
                std::thread::sleep(Duration::from_millis(20));
                outcome = lock.try_lock();
            }
        }
        match outcome {
            Ok(()) => {
                Ok(Self { folder: folder.to_owned(), db: None, synced_blobs: HashSet::new(), _lock: lock })
            }
            Err(TryLockError::Error(error)) => Err(failed(error)),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                Code::StateLocked,
                format!("another Tailrace process is using {}", folder.display()),
            )
            .cause("two processes on one checkpoint would publish every change twice")
            .fix("stop the other process, or give this pipeline its own `name` or `state_dir`")),
        }
    }

    /// Whether a process is using the folder.
    pub fn is_locked(folder: &Path) -> bool {
        File::open(folder.join("lock"))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Whether a pipeline is using the folder, or has left a checkpoint there.
    pub fn is_used(folder: &Path) -> bool {
        folder.join(MARKER).exists() || Self::is_locked(folder)
    }

    fn db(&mut self) -> Result<sled::Db> {
        if let Some(db) = &self.db {
            return Ok(db.clone());
        }
        let config =
            sled::Config::new().path(self.folder.join(SLED)).cache_capacity(2 << 20).flush_every_ms(None);
        // sled asserts on some kinds of damage.
        let open = || {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| config.open()))
                .map_err(|_| self.damaged("sled cannot open it"))
        };
        // The threads of a store that was just closed keep sled's own lock for a moment.
        let mut opened = open()?;
        let began = Instant::now();
        while opened.as_ref().is_err_and(is_busy) && began.elapsed() < Duration::from_secs(5) {
            std::thread::sleep(Duration::from_millis(10));
            opened = open()?;
        }
        let db = opened.map_err(|error| self.failed(error))?;
        Ok(self.db.insert(db).clone())
    }

    pub fn load(&mut self) -> Result<Records> {
        let mut records = Records::new();
        for entry in self.db()?.iter() {
            let (key, value) = entry.map_err(|error| self.failed(error))?;
            records.insert(String::from_utf8_lossy(&key).into_owned(), value.to_vec());
        }
        if records.is_empty() && self.folder.join(MARKER).exists() {
            return Err(self.damaged("it held a checkpoint, and is now empty"));
        }
        Ok(records)
    }

    /// Applies all the writes or none, and returns once they would survive a power cut.
    pub fn write(&mut self, writes: &Writes) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            match value {
                Some(value) => batch.insert(key.as_bytes(), value.as_slice()),
                None => batch.remove(key.as_bytes()),
            }
        }
        let db = self.db()?;
        db.apply_batch(batch).and_then(|()| db.flush()).map_err(|error| self.failed(error))?;
        self.sync().map_err(|error| self.failed(error.into()))
    }

    /// On Linux sled's own flush does not reach the disk.
    fn sync(&mut self) -> std::io::Result<()> {
        let sled = self.folder.join(SLED);
        let marker = self.folder.join(MARKER);
        self.sync_blobs(&sled.join("blobs"))?;
        File::open(sled.join("db"))?.sync_data()?;
        if !marker.exists() {
            File::open(&sled)?.sync_all()?;
            File::create(marker)?;
            File::open(&self.folder)?.sync_all()?;
        }
        Ok(())
    }

    /// sled keeps each page above 128 KiB in a file of its own, and syncs none of them.
    fn sync_blobs(&mut self, folder: &Path) -> std::io::Result<()> {
        let blobs =
            fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<HashSet<_>>>()?;
        for blob in blobs.difference(&self.synced_blobs) {
            match File::open(blob) {
                // sled has replaced it meanwhile.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                opened => opened?.sync_all()?,
            }
        }
        if blobs != self.synced_blobs {
            File::open(folder)?.sync_all()?;
            self.synced_blobs = blobs;
        }
        Ok(())
    }

    /// Moves a damaged store aside, and returns where it went. The next write starts a new one.
    pub fn set_aside(&mut self) -> Result<PathBuf> {
        self.db = None;
        self.synced_blobs.clear();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let sled = self.folder.join(SLED);
        let aside = self.folder.join(format!("{SLED}.damaged-{now}"));
        if sled.exists() {
            fs::rename(sled, &aside).map_err(|error| self.failed(error.into()))?;
        }
        Ok(aside)
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        damaged(cause).at(self.folder.display())
    }

    fn failed(&self, error: sled::Error) -> Error {
        use std::io::ErrorKind::{InvalidData, Other, UnexpectedEof};
        match error {
            _ if is_busy(&error) => Error::new(
                Code::StateLocked,
                format!("another process has the store in {} open", self.folder.display()),
            )
            .fix("stop that process"),
            // sled passes some of the system's errors on only as their debug text.
            sled::Error::Io(error) if error.to_string().contains("StorageFull") => Error::disk(
                format!("cannot use the state store in {}", self.folder.display()),
                std::io::Error::from(std::io::ErrorKind::StorageFull),
            ),
            sled::Error::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof | Other) => {
                Error::disk(format!("cannot use the state store in {}", self.folder.display()), error)
            }
            other => self.damaged(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_user_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let _first = SledStore::lock(folder.path()).unwrap();
        assert_eq!(SledStore::lock(folder.path()).err().map(|error| error.code()), Some(Code::StateLocked));
    }

    #[test]
    fn a_store_that_is_still_closing_is_not_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let closing = sled::open(folder.path().join(SLED)).unwrap();
        let mut store = SledStore::lock(folder.path()).unwrap();
        assert_eq!(store.load().unwrap_err().code(), Code::StateLocked);
        drop(closing);
        assert!(store.load().unwrap().is_empty());
    }

    #[test]
    fn large_pages_are_synced() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = SledStore::lock(folder.path()).unwrap();
        store.write(&Writes::from([("k".to_owned(), Some(vec![b'v'; 1 << 20]))])).unwrap();
        let blobs = fs::read_dir(folder.path().join("sled/blobs")).unwrap().count();
        assert!(blobs > 0 && store.synced_blobs.len() == blobs);
    }

    #[test]
    fn an_emptied_store_is_not_a_first_start() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = SledStore::lock(folder.path()).unwrap();
        assert!(store.load().unwrap().is_empty());
        store.write(&Writes::from([("k".to_owned(), Some(b"v".to_vec()))])).unwrap();
        assert_eq!(store.load().unwrap()["k"], b"v");
        assert!(store.set_aside().unwrap().exists());
        assert_eq!(store.load().unwrap_err().code(), Code::StateDamaged);
    }
}

//! The rows that a repair or the index of a foreign key keeps, in a file of the state folder.

use redb::ReadableTable;
use std::fs::File;
use std::ops::Bound::{Excluded, Unbounded};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use redb::backends::FileBackend;
use redb::{Builder, Database, TableDefinition, WriteTransaction};
use tailrace_core::{Keeping, RowStore};
use tailrace_model::{Error, Result};
use tempfile::TempPath;

const ROWS: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("rows");
const CACHE_BYTES: usize = 16 << 20;

/// The name of a store that can be kept: while it is in use, and once it has been.
const IN_USE: &str = "cascades.new";
const KEPT: &str = "cascades";

/// Its one transaction is committed only if it is kept.
pub(crate) struct DiskRows {
    transaction: WriteTransaction,
    database: Database,
    /// `None` if its file has no name.
    path: Option<TempPath>,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::disk("cannot keep rows in the state folder", error)
}

impl DiskRows {
    pub fn new(folder: &Path, keeping: Keeping) -> Result<Self> {
        if keeping == Keeping::Never {
            return Self::open(tempfile::tempfile_in(folder).map_err(failed)?, None);
        }
        let path = folder.join(IN_USE);
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&path)
            .map_err(failed)?;
        Self::open(file, Some(&path))
    }

    /// `None` also if it can't be opened: all in it can be read again.
    pub fn kept(folder: &Path) -> Option<Self> {
        let path = folder.join(IN_USE);
        _ = std::fs::remove_file(&path);
        std::fs::rename(folder.join(KEPT), &path).ok()?;
        Self::open(File::options().read(true).write(true).open(&path).ok()?, Some(&path)).ok()
    }

    fn open(file: File, path: Option<&Path>) -> Result<Self> {
        let path = path.map(TempPath::try_from_path).transpose().map_err(failed)?;
        let database = Builder::new()
            .set_cache_size(CACHE_BYTES)
            .create_with_backend(FileBackend::new(file))
            .map_err(failed)?;
        Ok(Self { transaction: database.begin_write().map_err(failed)?, database, path })
    }

    fn table(&self) -> Result<redb::Table<'_, &'static [u8], &'static [u8]>> {
        self.transaction.open_table(ROWS).map_err(failed)
    }
}

impl RowStore for DiskRows {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.table()?.get(key).map_err(failed)?.map(|value| value.value().to_vec()))
    }

    fn set(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.table()?.insert(key, value).map(drop).map_err(failed)
    }

    fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.table()?.remove(key).map(drop).map_err(failed)
    }

    fn keep(self: Box<Self>) -> Result<()> {
        let Self { transaction, database, path: Some(path) } = *self else { return Ok(()) };
        transaction.commit().map_err(failed)?;
        drop(database);
        let kept = path.with_file_name(KEPT);
        path.persist(kept).map_err(failed)
    }

    fn next_key(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let table = self.table()?;
        let next = table.range((Excluded(key), Unbounded)).map_err(failed)?.next();
        Ok(next.transpose().map_err(failed)?.map(|(key, _)| key.value().to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_in_order_with_their_last_values_and_are_kept_once() {
        let folder = tempfile::tempdir().unwrap();
        let mut rows = Box::new(DiskRows::new(folder.path(), Keeping::Kept).unwrap());
        for (key, value) in [(b"b", b"1"), (b"a", b"2"), (b"b", b"3")] {
            rows.set(key, value).unwrap();
        }
        rows.keep().unwrap();
        let mut rows = DiskRows::kept(folder.path()).unwrap();
        let next = [&b""[..], b"a", b"b"].map(|key| rows.next_key(key).unwrap());
        assert_eq!(next, [Some(b"a".to_vec()), Some(b"b".to_vec()), None]);
        assert_eq!([b"b", b"c"].map(|key| rows.get(key).unwrap()), [Some(b"3".to_vec()), None]);
        drop(rows);
        assert!(DiskRows::kept(folder.path()).is_none());
    }
}

//! The rows that a repair or the index of a foreign key keeps, in a nameless file of the state folder.

use std::ops::Bound::{Excluded, Unbounded};
use std::path::Path;

use redb::backends::FileBackend;
use redb::{Builder, Database, ReadableTable, TableDefinition, WriteTransaction};
use tailrace_core::RowStore;
use tailrace_model::{Error, Result};

const ROWS: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("rows");
const CACHE_BYTES: usize = 16 << 20;

/// Its one transaction is never committed, since nothing in it need outlive the process.
pub(crate) struct DiskRows {
    transaction: WriteTransaction,
    _database: Database,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::disk("cannot keep rows in the state folder", error)
}

impl DiskRows {
    pub fn new(folder: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(failed)?;
        let database = Builder::new()
            .set_cache_size(CACHE_BYTES)
            .create_with_backend(FileBackend::new(file))
            .map_err(failed)?;
        Ok(Self { transaction: database.begin_write().map_err(failed)?, _database: database })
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
    fn keys_come_in_order_with_their_last_values() {
        let mut rows = DiskRows::new(&std::env::temp_dir()).unwrap();
        for (key, value) in [(b"b", b"1"), (b"a", b"2"), (b"b", b"3")] {
            rows.set(key, value).unwrap();
        }
        let next = [&b""[..], b"a", b"b"].map(|key| rows.next_key(key).unwrap());
        assert_eq!(next, [Some(b"a".to_vec()), Some(b"b".to_vec()), None]);
        assert_eq!([b"b", b"c"].map(|key| rows.get(key).unwrap()), [Some(b"3".to_vec()), None]);
    }
}

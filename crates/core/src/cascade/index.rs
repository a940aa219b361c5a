//! One child table's rows, by the values of its cascading foreign keys.
//!
//! Each entry has the generation in which its row was last seen. A cascade that the index has missed begins a new one: the
//! entries so far may then be stale, but they still have every row, if they had before.

use std::collections::HashMap;
use std::sync::Arc;

use tailrace_model::{Error, Key, Result, Row, RowBuf, Table, Value};

use super::matching::Matcher;
use crate::jobs::RowStore;
use crate::row_bytes::{Reader, write_key_part, write_row};
use crate::source::Source;

/// What follows a table's prefix in the key of a row's entry. A foreign key's entries have its number plus one.
const ROW: u8 = 0;

/// What an index works with.
pub(super) struct Tools<'a> {
    pub store: &'a mut dyn RowStore,
    pub matcher: &'a mut Matcher,
    pub source: &'a mut dyn Source,
}

/// When a parent's key last went, as the number of transactions that the stream had passed.
#[derive(Clone, Copy, Default)]
pub(super) struct Departure {
    pub certain: Option<u64>,
    pub doubtful: Option<u64>,
}

pub(super) struct Index {
    prefix: [u8; 4],
    pub table: Arc<Table>,
    /// The columns of each cascading foreign key.
    pub keys: Vec<Vec<usize>>,
    /// If not, the table is not published, and only the columns that a foreign key can use are stored.
    pub has_all_columns: bool,
    generation: u32,
    /// Entries of an earlier generation stand for no row.
    valid_from: u32,
    /// Every row has an entry, with its present foreign keys.
    pub has_all: bool,
    /// The generation in which the read that is under way began.
    reading: Option<u32>,
    /// It has had every row that consumers have: the table's first snapshot has sent none without it.
    pub covers_snapshot: bool,
    /// The parents' keys that have gone while chunks are in flight, by the number of the foreign key and their bytes.
    pub departures: HashMap<(usize, Vec<u8>), Departure>,
}

impl Index {
    pub fn new(
        prefix: u32,
        generation: u32,
        table: &Arc<Table>,
        keys: Vec<Vec<usize>>,
        has_all_columns: bool,
    ) -> Self {
        Self {
            prefix: prefix.to_be_bytes(),
            table: table.clone(),
            keys,
            has_all_columns,
            generation,
            valid_from: generation,
            has_all: false,
            reading: None,
            covers_snapshot: false,
            departures: HashMap::new(),
        }
    }

    pub fn prefix(&self) -> u32 {
        u32::from_be_bytes(self.prefix)
    }

    /// Whether its entries are those of a table with the same foreign keys and this definition.
    pub fn holds_under(&self, new: &Table) -> bool {
        let old = &self.table;
        old.columns == new.columns
            && old.key() == new.key()
            && old.foreign_keys.len() >= new.foreign_keys.len()
            && (self.has_all_columns || old.indexes == new.indexes)
    }

    fn is_stored(&self, column: usize) -> bool {
        let mut indexed =
            self.table.indexes.iter().flat_map(|index| &index.parts).filter_map(|part| part.column());
        self.keys.iter().flatten().any(|&at| at == column)
            || indexed.any(|name| self.table.columns[column].is_named(name))
    }

    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// Whether it has the table's rows exactly.
    pub fn is_exact(&self) -> bool {
        self.has_all && self.valid_from == self.generation
    }

    pub fn is_being_read(&self) -> bool {
        self.reading.is_some()
    }

    /// Whether a read is under way that has missed no cascade.
    pub fn is_catching_up(&self) -> bool {
        self.reading == Some(self.generation)
    }

    pub fn distrust(&mut self) {
        self.generation += 1;
        self.covers_snapshot = false;
    }

    pub fn begin_read(&mut self) {
        self.reading = Some(self.generation);
    }

    pub fn end_read(&mut self) {
        if let Some(generation) = self.reading.take() {
            self.valid_from = generation;
            self.has_all = true;
            self.departures = HashMap::new();
        }
    }

    fn entry_key(&self, kind: u8, parts: [&[u8]; 2]) -> Vec<u8> {
        [&self.prefix, &[kind][..], parts[0], parts[1]].concat()
    }

    fn id(&self, row: Row<'_>) -> Vec<u8> {
        let mut id = Vec::new();
        for part in Key::of(row, &self.table.key()).0 {
            write_key_part(&mut id, &part);
        }
        id
    }

    /// The keys of a row's entries for its foreign keys.
    fn references(&self, row: Row<'_>, id: &[u8], tools: &mut Tools<'_>) -> Result<Vec<Vec<u8>>> {
        let mut references = Vec::new();
        for (number, columns) in self.keys.iter().enumerate() {
            let bytes = tools.matcher.bytes(&self.table, columns, row, tools.source)?;
            references.extend(bytes.map(|bytes| self.entry_key(number as u8 + 1, [&bytes, id])));
        }
        Ok(references)
    }

    /// Takes a change that the stream has passed, or with `is_read` a row of a chunk.
    pub fn change(
        &self,
        [before, after]: [Option<Row<'_>>; 2],
        is_read: bool,
        tools: &mut Tools<'_>,
    ) -> Result<()> {
        let mut entries = |row: Option<Row<'_>>| -> Result<_> {
            let Some(row) = row else { return Ok((None, Vec::new())) };
            let id = self.id(row);
            Ok((Some(self.entry_key(ROW, [&id, &[]])), self.references(row, &id, tools)?))
        };
        let (old, old_references) = entries(before)?;
        let (new, new_references) = entries(after)?;
        for key in old
            .iter()
            .filter(|key| new.as_ref() != Some(key))
            .chain(old_references.iter().filter(|key| !new_references.contains(key)))
        {
            tools.store.remove(key)?;
        }
        let (Some(key), Some(row)) = (new, after) else { return Ok(()) };
        let generation = if is_read { self.reading.unwrap_or(self.generation) } else { self.generation };
        let mut value = generation.to_le_bytes().to_vec();
        if self.has_all_columns {
            write_row(&mut value, row);
        } else {
            let mut stored = RowBuf::default();
            for (at, value) in row.values().enumerate() {
                stored.push(if self.is_stored(at) { value } else { Value::Null });
            }
            write_row(&mut value, stored.row());
        }
        tools.store.set(&key, &value)?;
        // The row before may have had no entries.
        new_references
            .iter()
            .filter(|key| !self.is_exact() || !old_references.contains(key))
            .try_for_each(|key| tools.store.set(key, &[]))
    }

    /// The ids of at most `limit` rows whose foreign key of this number has these bytes.
    pub fn find(
        &self,
        number: usize,
        bytes: &[u8],
        limit: usize,
        tools: &mut Tools<'_>,
    ) -> Result<Vec<Vec<u8>>> {
        let start = self.entry_key(number as u8 + 1, [bytes, &[]]);
        let mut last = start.clone();
        let mut found = Vec::new();
        while found.len() < limit
            && let Some(next) = tools.store.next_key(&last)?
            && let Some(id) = next.strip_prefix(&start[..])
        {
            match self.referring(number, bytes, id, tools)? {
                Some(_) => found.push(id.to_vec()),
                None => tools.store.remove(&next)?,
            }
            last = next;
        }
        Ok(found)
    }

    /// The row of this id if its foreign key has these bytes, and whether that is sure.
    pub fn referring(
        &self,
        number: usize,
        bytes: &[u8],
        id: &[u8],
        tools: &mut Tools<'_>,
    ) -> Result<Option<(RowBuf, bool)>> {
        let Some((row, generation)) = self.row(id, tools.store)? else { return Ok(None) };
        let own = tools.matcher.bytes(&self.table, &self.keys[number], row.row(), tools.source)?;
        Ok((own.as_deref() == Some(bytes)).then_some((row, generation == self.generation)))
    }

    fn row(&self, id: &[u8], store: &mut dyn RowStore) -> Result<Option<(RowBuf, u32)>> {
        let Some(value) = store.get(&self.entry_key(ROW, [id, &[]]))? else { return Ok(None) };
        let mut reader = Reader(&value);
        let mut row = RowBuf::default();
        match reader.array().map(u32::from_le_bytes) {
            Some(generation) if generation < self.valid_from => Ok(None),
            Some(generation) if reader.row(&mut row).is_some() => Ok(Some((row, generation))),
            _ => Err(Error::disk("cannot read the index of a foreign key", "its file is damaged")),
        }
    }
}

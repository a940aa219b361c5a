//! Decoded changes that wait their turn, first in, first out. Beyond a little memory they are in a nameless file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use tailrace_model::{Change, Error, Origin, OwnedOrigin, Position, Result, RowBuf};

use crate::row_bytes::{Reader, write_bytes, write_row};

const BLOCK: usize = 256 << 10;
/// The first byte of a record.
const ORIGIN: u8 = 0;
const INSERT: u8 = 1;
const UPDATE: u8 = 2;
const DELETE: u8 = 3;

pub(crate) struct ChangeQueue {
    folder: Arc<Path>,
    /// The oldest records, from `taken` on; then the file's blocks, from `read` to `written`; then the newest.
    head: Vec<u8>,
    taken: usize,
    file: Option<File>,
    read: u64,
    written: u64,
    tail: Vec<u8>,
    /// The file and the offset of the last origin that was pushed.
    pushed: Option<(String, u64)>,
    /// The origin of the next change to be taken.
    origin: OwnedOrigin,
    images: [RowBuf; 2],
    /// The changes that it holds, and the bytes of all that it has held.
    pub length: u64,
    pub bytes: u64,
}

impl ChangeQueue {
    pub fn new(folder: &Arc<Path>) -> Self {
        Self {
            folder: folder.clone(),
            head: Vec::new(),
            taken: 0,
            file: None,
            read: 0,
            written: 0,
            tail: Vec::new(),
            pushed: None,
            origin: OwnedOrigin::default(),
            images: Default::default(),
            length: 0,
            bytes: 0,
        }
    }

    fn failed(&self, error: impl std::fmt::Display) -> Error {
        Error::disk(format!("cannot keep rows in {}", self.folder.display()), error)
    }

    /// `table` is any number by which the caller knows the change's table. A READ comes back as an insert.
    pub fn push(&mut self, table: usize, change: Change<'_>, origin: &Origin<'_>) -> Result<()> {
        let before = self.tail.len();
        if self
            .pushed
            .as_ref()
            .is_none_or(|(file, offset)| (file.as_str(), *offset) != (origin.file, origin.offset))
        {
            self.pushed = Some((origin.file.to_owned(), origin.offset));
            self.tail.push(ORIGIN);
            write_bytes(&mut self.tail, &serde_json::to_vec(&OwnedOrigin::of(origin)).unwrap_or_default());
        }
        self.tail.push(match change {
            Change::Read(..) | Change::Insert(_) => INSERT,
            Change::Update { .. } => UPDATE,
            Change::Delete(_) => DELETE,
        });
        self.tail.extend_from_slice(&(table as u32).to_le_bytes());
        change.images().into_iter().flatten().for_each(|row| write_row(&mut self.tail, row));
        self.length += 1;
        self.bytes += (self.tail.len() - before) as u64;
        if self.tail.len() < BLOCK { Ok(()) } else { self.write_block().map_err(|error| self.failed(error)) }
    }

    fn write_block(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.folder), Ok)?;
        let file = self.file.insert(file);
        file.write_all_at(&(self.tail.len() as u64).to_le_bytes(), self.written)?;
        file.write_all_at(&self.tail, self.written + 8)?;
        self.written += 8 + self.tail.len() as u64;
        self.tail.clear();
        self.tail.shrink_to(2 * BLOCK);
        Ok(())
    }

    fn read_block(&mut self) -> io::Result<()> {
        self.taken = 0;
        if self.read == self.written {
            self.file = None;
            self.read = 0;
            self.written = 0;
        }
        let Some(file) = &self.file else {
            self.head = std::mem::take(&mut self.tail);
            return Ok(());
        };
        let mut length = [0; 8];
        file.read_exact_at(&mut length, self.read)?;
        self.head.resize(u64::from_le_bytes(length) as usize, 0);
        file.read_exact_at(&mut self.head, self.read + 8)?;
        self.read += 8 + self.head.len() as u64;
        Ok(())
    }

    /// Takes the origin of the next change, if it has a new one. Returns false if there is no change.
    fn advance(&mut self) -> Result<bool> {
        if self.length == 0 {
            return Ok(false);
        }
        if self.taken == self.head.len() {
            self.read_block().map_err(|error| self.failed(error))?;
        }
        let mut reader = Reader(&self.head[self.taken..]);
        if reader.tag() == Some(ORIGIN) {
            self.origin = serde_json::from_slice(reader.bytes().unwrap_or_default())
                .map_err(|error| self.failed(error))?;
            self.taken = self.head.len() - reader.0.len();
        }
        Ok(true)
    }

    /// Where the transaction of the next change begins.
    pub fn next_start(&mut self) -> Result<Option<Position>> {
        Ok(self.advance()?.then(|| Position::new(self.origin.get().file, self.origin.get().start)))
    }

    pub fn pop(&mut self) -> Result<Option<(usize, Change<'_>, Origin<'_>)>> {
        if !self.advance()? {
            return Ok(None);
        }
        let mut reader = Reader(&self.head[self.taken..]);
        let [first, second] = &mut self.images;
        let mut read = || {
            let kind = reader.tag()?;
            let table = u32::from_le_bytes(reader.array()?);
            reader.row(first)?;
            if kind == UPDATE {
                reader.row(second)?;
            }
            Some((kind, table as usize))
        };
        let Some((kind, table)) = read() else { return Err(self.failed("its file is damaged")) };
        self.taken = self.head.len() - reader.0.len();
        self.length -= 1;
        let [first, second] = self.images.each_ref().map(RowBuf::row);
        let change = match kind {
            INSERT => Change::Insert(first),
            UPDATE => Change::Update { before: first, after: second },
            _ => Change::Delete(first),
        };
        Ok(Some((table, change, self.origin.get())))
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::{DateTime, Value};

    use super::*;

    #[test]
    fn every_value_comes_back_in_order_through_memory_and_file() {
        let (wall, long) = (DateTime::parse(b"1994-06-00 07:08:09.1").unwrap(), "x".repeat(BLOCK / 7));
        let values = |number: u64| {
            [
                Value::UInt(number),
                Value::Null,
                Value::Int(-1),
                Value::Float(-0.5),
                Value::Double(1e300),
                Value::Decimal("-1.50"),
                Value::text(&long),
                Value::Text { text: "é", stored: b"\xe9" },
                Value::Bytes(b"\0"),
                Value::Label { text: "a,b", number: 3 },
                Value::Date(wall.date),
                Value::Time(-7),
                Value::DateTime(wall),
                Value::Timestamp(9),
            ]
        };
        let (mut queue, mut rng) =
            (ChangeQueue::new(&std::env::temp_dir().into()), fastrand::Rng::with_seed(1));
        let (mut pushed, mut popped) = (0, 0);
        let mut has_used_file = false;
        while popped < 200 {
            has_used_file |= queue.file.is_some();
            if pushed < 200 && rng.u8(..3) > 0 {
                let mut row = RowBuf::default();
                for value in values(pushed) {
                    row.push(value);
                }
                let origin =
                    Origin { file: "b.1", offset: pushed / 2, start: pushed / 2, ..Origin::default() };
                queue.push(7, Change::Update { before: row.row(), after: row.row() }, &origin).unwrap();
                pushed += 1;
            } else if let Some(start) = queue.next_start().unwrap() {
                let (table, change, origin) = queue.pop().unwrap().unwrap();
                assert_eq!((table, start.offset, origin.offset), (7, popped / 2, popped / 2));
                assert!(change.images().iter().all(|row| row.unwrap().values().eq(values(popped))));
                popped += 1;
            }
        }
        assert!(has_used_file && queue.pop().unwrap().is_none());
    }
}

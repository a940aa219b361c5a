//! Decoded changes that wait their turn, first in, first out. Beyond a little memory they are in a nameless file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use tailrace_model::{
    Change, Date, DateTime, Error, Origin, OwnedOrigin, Position, Result, Row, RowBuf, Value,
};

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

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn write_row(out: &mut Vec<u8>, row: Row<'_>) {
    let day = |date: Date| u64::from(date.year) << 16 | u64::from(date.month) << 8 | u64::from(date.day);
    for value in row.values() {
        let mut put = |tag: u8, numbers: &[u64], parts: &[&[u8]]| {
            out.push(tag);
            for number in numbers.iter() {
                out.extend_from_slice(&number.to_le_bytes());
            }
            for part in parts.iter() {
                write_bytes(out, part);
            }
        };
        match value {
            Value::Null => put(1, &[], &[]),
            Value::Int(number) => put(2, &[number as u64], &[]),
            Value::UInt(number) => put(3, &[number], &[]),
            Value::Float(number) => put(4, &[number.to_bits().into()], &[]),
            Value::Double(number) => put(5, &[number.to_bits()], &[]),
            Value::Decimal(text) => put(6, &[], &[text.as_bytes()]),
            Value::Text { text, stored } if text.as_bytes() == stored => put(7, &[], &[stored]),
            Value::Text { text, stored } => put(8, &[], &[text.as_bytes(), stored]),
            Value::Bytes(bytes) => put(9, &[], &[bytes]),
            Value::Label { text, number } => put(10, &[number], &[text.as_bytes()]),
            Value::Date(date) => put(11, &[day(date)], &[]),
            Value::Time(micros) => put(12, &[micros as u64], &[]),
            Value::DateTime(wall) => put(13, &[day(wall.date), wall.time as u64], &[]),
            Value::Timestamp(micros) => put(14, &[micros as u64], &[]),
        }
    }
    out.push(0);
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn tag(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn number(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.array()?);
        self.0.split_off(..length as usize)
    }

    fn text(&mut self) -> Option<&'a str> {
        std::str::from_utf8(self.bytes()?).ok()
    }

    fn date(&mut self) -> Option<Date> {
        self.number().map(|day| Date { year: (day >> 16) as u16, month: (day >> 8) as u8, day: day as u8 })
    }

    fn row(&mut self, out: &mut RowBuf) -> Option<()> {
        out.clear();
        loop {
            out.push(match self.tag()? {
                0 => return Some(()),
                1 => Value::Null,
                2 => Value::Int(self.number()? as i64),
                3 => Value::UInt(self.number()?),
                4 => Value::Float(f32::from_bits(self.number()? as u32)),
                5 => Value::Double(f64::from_bits(self.number()?)),
                6 => Value::Decimal(self.text()?),
                7 => Value::text(self.text()?),
                8 => Value::Text { text: self.text()?, stored: self.bytes()? },
                9 => Value::Bytes(self.bytes()?),
                10 => Value::Label { number: self.number()?, text: self.text()? },
                11 => Value::Date(self.date()?),
                12 => Value::Time(self.number()? as i64),
                13 => Value::DateTime(DateTime { date: self.date()?, time: self.number()? as i64 }),
                14 => Value::Timestamp(self.number()? as i64),
                _ => return None,
            });
        }
    }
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

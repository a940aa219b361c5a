//! Reads a stretch of the binlog beside the stream, to learn what lies ahead or behind.

use tailrace_binlog::{DumpFrom, EventBatch};
use tailrace_model::{Position, Result};

use super::assembler::{Assembler, Step};
use super::transaction::Transaction;
use crate::source::{Dump, Source};

pub(crate) struct Scan {
    pub assembler: Assembler,
    until: Position,
    /// `None` once the stretch has ended.
    dump: Option<Dump>,
    /// The batch that is being read, and the index of its next event.
    batch: Option<(EventBatch, usize)>,
}

impl Scan {
    /// The stretch has what ends by `until`. `keeps_rows` is false if only DDL and the bounds of transactions count.
    pub fn open(
        source: &mut dyn Source,
        from: DumpFrom<'_>,
        until: &Position,
        keeps_rows: bool,
    ) -> Result<Self> {
        let is_empty = matches!(from, DumpFrom::Position(from) if from >= until);
        let dump = if is_empty { None } else { Some(source.dump(from)?) };
        Ok(Self { assembler: Assembler::new(keeps_rows), until: until.clone(), dump, batch: None })
    }

    pub fn next_step(&mut self, source: &mut dyn Source) -> Result<Option<Step>> {
        while let Some(dump) = &mut self.dump {
            let is_spent = |(batch, next): &mut (EventBatch, usize)| {
                *next == batch.frames.len() && batch.end < self.until
            };
            let spent = self.batch.take_if(is_spent).map(|(batch, _)| batch);
            let Some((batch, next)) = &mut self.batch else {
                source.check_stop()?;
                self.batch = Some((dump(spent)?, 0));
                source.context().observer.note_progress();
                continue;
            };
            match batch.frames.get(*next) {
                None => self.dump = None,
                Some(frame)
                    if (Position { file: batch.end.file.clone(), offset: frame.end }) > self.until =>
                {
                    self.dump = None
                }
                Some(frame) => {
                    *next += 1;
                    if let Some(step) = self.assembler.push(batch, frame, source)? {
                        return Ok(Some(step));
                    }
                }
            }
        }
        Ok(None)
    }

    pub fn next_transaction(&mut self, source: &mut dyn Source) -> Result<Option<Transaction>> {
        while let Some(step) = self.next_step(source)? {
            if let Step::Transaction(transaction) = step {
                return Ok(Some(transaction));
            }
        }
        Ok(None)
    }
}

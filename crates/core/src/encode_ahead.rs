//! Lets other threads decode and encode the rows of wide tables, before the core gets to them.
//!
//! The threads decide nothing. They guess each event's decoder and plan from those that its table id had last, and the
//! core takes their rows only if the guess was right. They leave it every event that gives an error, a note or a warning.
//! So no message depends on whether they run, or when.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use tailrace_binlog::EventBatch;
use tailrace_binlog::event::{Event, Rows};
use tailrace_binlog::row::{ImagePlace, RowDecoder, Scratch};
use tailrace_format::{RowScratch, TablePlan};
use tailrace_model::{Encoding, Position, Row, RowBuf};

use crate::context::{EncodeAhead, lock};
use crate::log::Transaction;

/// A table gets a new id whenever the server opens it again.
const MOST_TABLE_IDS: usize = 16_384;
/// A larger event has large values, whose copies count.
const LARGEST_EVENT: usize = 256 << 10;
/// The rows of one batch may take this part of what the core may hold.
const BATCH_SHARE: usize = 8;
/// The core searches the batches that it holds one by one.
const MOST_BATCHES: usize = 64;

struct Guess {
    decoder: Arc<RowDecoder>,
    plan: Arc<TablePlan>,
}

impl Guess {
    fn is(&self, decoder: &Arc<RowDecoder>, plan: &Arc<TablePlan>) -> bool {
        Arc::ptr_eq(&self.decoder, decoder) && Arc::ptr_eq(&self.plan, plan)
    }
}

#[derive(Default)]
struct Shared {
    /// By table id.
    guesses: HashMap<u64, Arc<Guess>>,
    /// Their memory is used again.
    spares: Vec<EncodedRows>,
    /// The open transaction has as many rows waiting as it may.
    is_full: bool,
}

/// The rows of some of a batch's events.
#[derive(Default)]
pub struct EncodedRows {
    file: Arc<str>,
    /// In the order of their offsets.
    events: Vec<EncodedEvent>,
    images: Vec<ImagePlace>,
    values: RowBuf,
    bytes: Vec<u8>,
    /// The most that it has had, and keeps room for.
    memory: usize,
}

struct EncodedEvent {
    offset: u64,
    guess: Arc<Guess>,
    images: Range<usize>,
}

impl EncodedRows {
    fn size(&self) -> usize {
        self.values.size() + self.bytes.len() + self.images.len() * size_of::<ImagePlace>()
    }

    fn clear(&mut self) {
        self.events.clear();
        self.images.clear();
        self.values.clear();
        self.bytes.clear();
    }

    /// Returns the event's images, or `None` if it is left to the core.
    fn add(
        &mut self,
        rows: &Rows<'_>,
        guess: &Guess,
        (decoding, encoding): &mut (Scratch, RowScratch),
        limit: usize,
    ) -> Option<Range<usize>> {
        let first = self.images.len();
        let data = rows.data().ok()?;
        let mut cursor = guess.decoder.rows(rows, &data).ok()?;
        let write = guess.plan.member_writer();
        while !cursor.has_ended()
            && self.size() <= limit
            && let Some(places) = cursor.print(&mut self.values, &mut self.bytes, decoding, &write)
        {
            self.images.extend(places.into_iter().take(1 + usize::from(rows.kind.has_two_images())));
        }
        while !cursor.has_ended() {
            for values in cursor.append(&mut self.values, decoding).ok()? {
                if !decoding.notes.is_empty() || self.size() > limit {
                    return None;
                }
                let start = self.bytes.len();
                guess.plan.encode_row(self.values.slice(values.clone()), &mut self.bytes, encoding)?;
                self.images.push(ImagePlace { values, bytes: start..self.bytes.len() });
            }
        }
        Some(first..self.images.len())
    }
}

/// The threads' end. Clones share it.
#[derive(Clone)]
pub struct RowEncoder {
    limits: EncodeAhead,
    shared: Arc<Mutex<Shared>>,
}

impl RowEncoder {
    /// Whether a batch may be worth a thread's while.
    pub fn wants(&self, batch: &EventBatch) -> bool {
        let shared = lock(&self.shared);
        batch.size() >= self.limits.least_bytes && !shared.guesses.is_empty() && !shared.is_full
    }

    pub fn encode(&self, batch: &EventBatch) -> EncodedRows {
        let mut encoded = lock(&self.shared).spares.pop().unwrap_or_default();
        encoded.file.clone_from(&batch.end.file);
        let limit = self.limits.held_bytes / BATCH_SHARE;
        let mut scratch = Default::default();
        for frame in &batch.frames {
            if frame.header.has_rows()
                && frame.header.size as usize <= LARGEST_EVENT
                && encoded.size() <= limit
                && let Ok(Event::Rows(rows)) = Event::parse(&frame.header, batch.event(frame))
                && !rows.is_compressed
                && let Some(guess) = self.guess(rows.table_id)
                && let Some(images) = encoded.add(&rows, &guess, &mut scratch, limit)
            {
                encoded.events.push(EncodedEvent { offset: frame.start(), guess, images });
            }
        }
        encoded.memory = encoded.memory.max(encoded.size()).max(self.limits.held_bytes / MOST_BATCHES);
        encoded
    }

    fn guess(&self, table_id: u64) -> Option<Arc<Guess>> {
        lock(&self.shared).guesses.get(&table_id).cloned()
    }
}

/// The core's end: the rows that wait for their transaction to end.
pub(crate) struct HeldRows {
    pub encoder: RowEncoder,
    batches: VecDeque<EncodedRows>,
}

/// The row images of one event.
pub(crate) struct EventImages<'a> {
    batch: &'a EncodedRows,
    event: &'a EncodedEvent,
}

impl<'a> EventImages<'a> {
    pub fn iter(&self) -> impl Iterator<Item = (Row<'a>, Encoding<'a>)> + use<'a> {
        let Self { batch, event } = *self;
        batch.images[event.images.clone()].iter().map(|image| {
            let encoding = event.guess.plan.encoding(&batch.bytes[image.bytes.clone()]);
            (batch.values.slice(image.values.clone()), encoding)
        })
    }
}

impl HeldRows {
    pub fn new(limits: EncodeAhead) -> Self {
        Self { encoder: RowEncoder { limits, shared: Arc::default() }, batches: VecDeque::new() }
    }

    pub fn hold(&mut self, encoded: EncodedRows) {
        let held: usize = self.batches.iter().map(|batch| batch.memory).sum();
        let is_full = held + encoded.memory > self.encoder.limits.held_bytes;
        if is_full || encoded.events.is_empty() {
            let mut shared = lock(&self.encoder.shared);
            shared.is_full |= is_full;
            return recycle(encoded, &mut shared);
        }
        self.batches.push_back(encoded);
    }

    /// Call it after each batch. `open` is where the open transaction began. An idle stream keeps no spare memory.
    pub fn release(&mut self, open: Option<&Position>, is_idle: bool) {
        let is_needed = |batch: &mut EncodedRows| {
            let last = batch.events.last().map_or(0, |event| event.offset);
            open.is_some_and(|start| batch.file == start.file && last >= start.offset)
        };
        let mut shared = lock(&self.encoder.shared);
        while let Some(batch) = self.batches.pop_front_if(|batch| !is_needed(batch)) {
            shared.is_full = false;
            recycle(batch, &mut shared);
        }
        shared.is_full &= !self.batches.is_empty();
        if is_idle {
            shared.spares.clear();
        }
    }

    /// The images of the transaction's event at this offset, if they were made with this decoder and plan. Otherwise the
    /// table's later events will be.
    pub fn find(
        &self,
        transaction: &Transaction,
        offset: u64,
        table_id: u64,
        decoder: &Arc<RowDecoder>,
        plan: &Arc<TablePlan>,
    ) -> Option<EventImages<'_>> {
        if decoder.table().columns.len() < self.encoder.limits.least_columns {
            return None;
        }
        let found = self.at(transaction, offset).filter(|found| found.event.guess.is(decoder, plan));
        if found.is_none() {
            let guesses = &mut lock(&self.encoder.shared).guesses;
            if guesses.len() >= MOST_TABLE_IDS {
                guesses.clear();
            }
            if guesses.get(&table_id).is_none_or(|guess| !guess.is(decoder, plan)) {
                guesses.insert(table_id, Arc::new(Guess { decoder: decoder.clone(), plan: plan.clone() }));
            }
        }
        found
    }

    fn at(&self, transaction: &Transaction, offset: u64) -> Option<EventImages<'_>> {
        // The events of an XA transaction lie before its commit, perhaps in another file.
        if !(transaction.start.offset..transaction.end).contains(&offset) {
            return None;
        }
        self.batches.iter().filter(|batch| batch.file == transaction.start.file).find_map(|batch| {
            let at = batch.events.binary_search_by_key(&offset, |event| event.offset).ok()?;
            Some(EventImages { batch, event: &batch.events[at] })
        })
    }
}

fn recycle(mut encoded: EncodedRows, shared: &mut Shared) {
    encoded.clear();
    shared.spares.push(encoded);
}

//! Whole events as a server sends them, each with its 64-bit position.

use std::fs::File;
use std::ops::Range;

use tailrace_model::cache::will_read;
use tailrace_model::{GtidSet, Position};

use crate::event::Header;

#[derive(Clone, Copy, Debug)]
pub enum DumpFrom<'a> {
    Position(&'a Position),
    /// Every transaction that is not in the set.
    After(&'a GtidSet),
}

#[derive(Debug)]
pub struct Frame {
    pub header: Header,
    /// The offset after this event.
    pub end: u64,
    /// Rows, or a compressed transaction, of more than one packet are whole only in this file.
    pub spool: Option<File>,
    /// Where its batch has the event, without the checksum.
    pub range: Range<usize>,
}

impl Frame {
    pub fn start(&self) -> u64 {
        self.end.saturating_sub(self.header.size.into())
    }
}

/// Events of one file. A heartbeat gives a batch with none.
#[derive(Debug)]
pub struct EventBatch {
    /// Where the dump stands after these events.
    pub end: Position,
    /// When the file was made, in seconds since 1970, or 0 if that is not known yet.
    pub file_created: u32,
    pub frames: Vec<Frame>,
    /// What lies outside the frames means nothing.
    pub bytes: Vec<u8>,
}

impl EventBatch {
    /// Only a batch with a large event has more.
    pub const USUAL_BYTES: usize = 256 << 10;

    /// About the bytes of its events.
    pub fn size(&self) -> usize {
        self.frames
            .first()
            .zip(self.frames.last())
            .map_or(0, |(first, last)| last.range.end - first.range.start)
    }

    /// Call it before each event is read. Another thread has filled the batch, so what follows is asked for early.
    #[inline]
    pub fn prefetch_after(&self, frame: &Frame) {
        const AHEAD: usize = 2 << 10;
        let Range { start, end } = frame.range;
        will_read(&self.bytes, (start + AHEAD).max(end)..end + AHEAD);
        will_read(std::slice::from_ref(frame), AHEAD / 2..AHEAD / 2 + size_of::<Frame>());
    }

    /// Drops its events, and keeps as much memory as a usual batch takes.
    pub fn empty(&mut self) {
        self.frames.clear();
        self.bytes.truncate(Self::USUAL_BYTES);
        self.bytes.shrink_to(Self::USUAL_BYTES);
    }

    pub fn event(&self, frame: &Frame) -> &[u8] {
        &self.bytes[frame.range.clone()]
    }
}

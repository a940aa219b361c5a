//! Whole events as a server sends them, each with its 64-bit position.

use std::fs::File;
use std::ops::Range;

use tailrace_model::{GtidSet, Position};

use crate::event::Header;

/// Only a batch with a large event has more.
const USUAL_BYTES: usize = 256 << 10;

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
    pub bytes: Vec<u8>,
}

impl EventBatch {
    /// Brings it into this core's cache. Another thread has filled it, and one sweep costs much less than a miss for each event.
    pub fn prefetch(&self) {
        const CACHE_LINE: usize = 64;
        let codes = self.frames.iter().map(|frame| frame.header.code);
        let bytes = self.bytes.iter().take(USUAL_BYTES).step_by(CACHE_LINE).copied();
        std::hint::black_box(codes.chain(bytes).fold(0, u8::wrapping_add));
    }

    /// Drops its events, and keeps as much memory as a usual batch takes.
    pub fn empty(&mut self) {
        self.frames.clear();
        self.bytes.clear();
        self.bytes.shrink_to(USUAL_BYTES);
    }

    pub fn event(&self, frame: &Frame) -> &[u8] {
        &self.bytes[frame.range.clone()]
    }
}

//! Asks for memory ahead of its use.
//!
//! Buffers pass between threads, so their bytes lie in another core's cache. A copy would wait for each line in turn.

use std::ops::Range;

const LINE: usize = 64;
/// The first level of the cache.
const NEAREST: i32 = 0;

/// These bytes from the buffer's start on are about to be written. They may lie past its end.
#[inline(always)]
pub fn will_write<T>(buffer: &[T], bytes: Range<usize>) {
    each_line(buffer.as_ptr().cast(), bytes, branches::prefetch_write_data::<u8, NEAREST>);
}

/// The same for bytes that are about to be read.
#[inline(always)]
pub fn will_read<T>(buffer: &[T], bytes: Range<usize>) {
    each_line(buffer.as_ptr().cast(), bytes, branches::prefetch_read_data::<u8, NEAREST>);
}

/// Memory that will be written after some long work. A core can await only a few lines at a time, so that work asks for
/// it piece by piece.
#[derive(Clone, Copy, Debug)]
pub struct Upcoming(usize);

impl Upcoming {
    /// It begins this far from the buffer's start.
    #[inline(always)]
    pub fn at(buffer: &[u8], offset: usize) -> Self {
        Self(buffer.as_ptr().addr() + offset)
    }

    /// Asks for its next bytes.
    #[inline(always)]
    pub fn advance(&mut self, bytes: usize) {
        each_line(
            std::ptr::without_provenance(self.0),
            0..bytes,
            branches::prefetch_write_data::<u8, NEAREST>,
        );
        self.0 += bytes;
    }
}

#[inline(always)]
fn each_line(start: *const u8, bytes: Range<usize>, prefetch: impl Fn(*const u8)) {
    let mut at = bytes.start;
    while at < bytes.end {
        prefetch(start.wrapping_add(at));
        at += LINE;
    }
}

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
    each_line(buffer, bytes, branches::prefetch_write_data::<u8, NEAREST>);
}

/// The same for bytes that are about to be read.
#[inline(always)]
pub fn will_read<T>(buffer: &[T], bytes: Range<usize>) {
    each_line(buffer, bytes, branches::prefetch_read_data::<u8, NEAREST>);
}

#[inline(always)]
fn each_line<T>(buffer: &[T], bytes: Range<usize>, prefetch: impl Fn(*const u8)) {
    let mut at = bytes.start;
    while at < bytes.end {
        prefetch(buffer.as_ptr().cast::<u8>().wrapping_add(at));
        at += LINE;
    }
}

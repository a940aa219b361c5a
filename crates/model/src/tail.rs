//! Short appends to a byte vector, with one check of its capacity and no call.
//!
//! A row is hundreds of pieces of a few bytes, and `Vec::extend_from_slice` spends more on each than the copy takes.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use wide::u8x16;

/// The room behind a vector's bytes. The vector gains what was put there once this is dropped. Writing past what was
/// reserved may be a panic.
pub struct Tail<'a> {
    out: &'a mut Vec<u8>,
    /// All of the vector's memory.
    room: &'a mut [MaybeUninit<u8>],
    /// So many bytes of it have been written.
    length: usize,
}

impl Drop for Tail<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: each method adds to `length` only bytes that it has written.
        unsafe { self.out.set_len(self.length) }
    }
}

/// Appends bytes that are usually few.
#[inline(always)]
pub fn append_short(out: &mut Vec<u8>, bytes: &[u8]) {
    Tail::of(out, 0).append(bytes);
}

/// Appends bytes if they are ASCII, or with `takes_utf8` if they are UTF-8, and returns whether they are.
#[inline(always)]
pub(crate) fn append_text(text: &mut String, bytes: &[u8], takes_utf8: bool) -> bool {
    // SAFETY: what is added is taken off again unless it is UTF-8.
    let out = unsafe { text.as_mut_vec() };
    let start = out.len();
    let bits = Tail::of(out, bytes.len()).put_folding(bytes, u8x16::ZERO, |all, more| all | more);
    bits.to_bitmask() == 0 || keep_if_utf8(out, start, takes_utf8)
}

/// simdutf8 is quick only on whole blocks. Zeros after a text make it neither valid nor invalid.
#[inline(never)]
fn keep_if_utf8(out: &mut Vec<u8>, start: usize, takes_utf8: bool) -> bool {
    const BLOCK: usize = 64;
    let end = out.len();
    out.extend_from_slice(&[0; BLOCK]);
    let blocks = &out[start..start + (end - start).next_multiple_of(BLOCK)];
    let is_kept = takes_utf8 && simdutf8::basic::from_utf8(blocks).is_ok();
    out.truncate(if is_kept { end } else { start });
    is_kept
}

impl<'a> Tail<'a> {
    #[inline(always)]
    pub fn of(out: &'a mut Vec<u8>, size: usize) -> Self {
        out.reserve(size);
        // SAFETY: the vector is borrowed for as long as its memory is, and nothing uninitialised is written there.
        let room = unsafe { std::slice::from_raw_parts_mut(out.as_mut_ptr().cast(), out.capacity()) };
        Self { length: out.len(), out, room }
    }

    #[inline(always)]
    pub fn reserve(&mut self, size: usize) {
        if self.room.len() - self.length < size {
            std::hint::cold_path();
            self.with_vector(|out| out.reserve(size));
        }
    }

    /// Lets other code write to the vector. What was reserved must then be reserved again.
    #[inline(always)]
    pub fn with_vector<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        // SAFETY: as in `drop`.
        unsafe { self.out.set_len(self.length) }
        // After a panic, the vector may have fewer bytes than it had.
        (self.room, self.length) = (&mut [], 0);
        let outcome = write(self.out);
        // SAFETY: as in `of`.
        self.room =
            unsafe { std::slice::from_raw_parts_mut(self.out.as_mut_ptr().cast(), self.out.capacity()) };
        self.length = self.out.len();
        outcome
    }

    /// Takes back so many of the last bytes.
    #[inline(always)]
    pub(crate) fn take_back(&mut self, count: usize) {
        self.length = self.length.saturating_sub(count);
    }

    /// Reserves room for bytes that are usually few, and puts them.
    #[inline(always)]
    pub fn append(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.put_folding(bytes, u8x16::ZERO, |same, _| same);
    }

    #[inline(always)]
    pub fn put<const N: usize>(&mut self, bytes: &[u8; N]) {
        self.put_start(bytes, N);
    }

    /// Puts the first `count` bytes of a block, and needs room for all of it.
    #[inline(always)]
    pub fn put_start<const N: usize>(&mut self, block: &[u8; N], count: usize) {
        self.room[self.length..][..N].write_copy_of_slice(block);
        self.length += count.min(N);
    }

    /// Puts bytes, and on the way folds them in blocks. Each byte is in one block at least, and nothing else is in any.
    #[inline(always)]
    pub(crate) fn put_folding(
        &mut self,
        bytes: &[u8],
        mut folded: u8x16,
        fold: impl Fn(u8x16, u8x16) -> u8x16 + Copy,
    ) -> u8x16 {
        let room = &mut self.room[self.length..][..bytes.len()];
        if bytes.len() > 32 {
            for (to, from) in room.as_chunks_mut::<32>().0.iter_mut().zip(bytes.as_chunks::<32>().0) {
                folded = copy_ends::<16>(to, from, folded, fold);
            }
            let last = bytes.len() - 32;
            folded = copy_ends::<16>(&mut room[last..], &bytes[last..], folded, fold);
        } else if bytes.len() >= 16 {
            folded = copy_ends::<16>(room, bytes, folded, fold);
        } else if bytes.len() >= 8 {
            folded = copy_ends::<8>(room, bytes, folded, fold);
        } else if bytes.len() >= 4 {
            folded = copy_ends::<4>(room, bytes, folded, fold);
        } else if bytes.len() >= 2 {
            folded = copy_ends::<2>(room, bytes, folded, fold);
        } else if let [byte] = *bytes {
            room[0].write(byte);
            folded = fold(folded, u8x16::splat(byte));
        }
        self.length += bytes.len();
        folded
    }
}

/// The first and the last `N` bytes cover up to twice as many.
#[inline(always)]
fn copy_ends<const N: usize>(
    to: &mut [MaybeUninit<u8>],
    from: &[u8],
    folded: u8x16,
    fold: impl Fn(u8x16, u8x16) -> u8x16,
) -> u8x16 {
    let folded = fold(folded, copy_at::<N>(to, from, 0));
    fold(folded, copy_at::<N>(to, from, from.len() - N))
}

/// Returns the bytes, repeated to fill a block.
#[inline(always)]
fn copy_at<const N: usize>(to: &mut [MaybeUninit<u8>], from: &[u8], start: usize) -> u8x16 {
    let piece: [u8; N] = from[start..].as_chunks().0[0];
    to[start..][..N].write_copy_of_slice(&piece);
    let mut block = [0; 16];
    block.as_chunks_mut().0.fill(piece);
    u8x16::from_array(block)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_of_any_length_are_appended_whole_and_no_further() {
        for length in 0..130 {
            let mut out = vec![0];
            append_short(&mut out, &Vec::from_iter(1..=length));
            assert_eq!(out, Vec::from_iter(0..=length));
        }
    }

    #[test]
    fn a_tail_goes_on_where_the_vector_has_moved_to() {
        let mut out = Vec::new();
        let mut tail = Tail::of(&mut out, 0);
        tail.append(b"abc");
        tail.with_vector(|out| *out = [&out[..2], &[b'-'; 5000]].concat());
        tail.take_back(4999);
        tail.append(b"z");
        drop(tail);
        assert_eq!(out, b"ab-z");
    }

    #[test]
    fn a_bad_byte_is_found_at_any_place_and_leaves_nothing_behind() {
        let appended = |bytes: &[u8], takes_utf8| {
            let mut text = "é".to_owned();
            let is_kept = append_text(&mut text, bytes, takes_utf8);
            assert_eq!(text.as_bytes(), ["é".as_bytes(), if is_kept { bytes } else { &[] }].concat());
            is_kept
        };
        for (length, at) in (1..140).flat_map(|length| (0..length).map(move |at| (length, at))) {
            let mut bytes = vec![b'a'; length];
            assert!(appended(&bytes, false));
            bytes[at] = 0x80;
            assert!(!appended(&bytes, true), "{at} of {length}");
            bytes.splice(at..=at, "汉".bytes());
            assert!(appended(&bytes, true) && !appended(&bytes, false), "{at} of {length}");
            assert!(!appended(&bytes[..at + 2], true), "{at} of {length}");
        }
    }
}

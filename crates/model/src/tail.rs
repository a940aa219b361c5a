//! Short appends to a byte vector, with one check of its capacity and no call.
//!
//! A row is hundreds of pieces of a few bytes, and `Vec::extend_from_slice` spends more on each than the copy takes.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use wide::u8x16;

/// The room behind a vector's bytes. The vector gains what was put there once this is dropped. Writing past what was
/// reserved may be a panic.
pub struct Tail<'a> {
    /// `None` while other code has it, which may panic.
    out: Option<&'a mut Vec<u8>>,
    /// The end of the vector's memory. All before it has been written.
    room: &'a mut [MaybeUninit<u8>],
}

impl Drop for Tail<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.end();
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
        // SAFETY: the vector is borrowed for as long as its memory is, and only `end` reaches it.
        let room = unsafe { &mut *std::ptr::from_mut(out.spare_capacity_mut()) };
        Self { out: Some(out), room }
    }

    #[inline(always)]
    fn end(&mut self) -> Option<&'a mut Vec<u8>> {
        let out = self.out.take()?;
        // SAFETY: each method takes from `room` only bytes that it has written.
        unsafe { out.set_len(out.capacity() - std::mem::take(&mut self.room).len()) };
        Some(out)
    }

    /// The vector's length, with what has been put.
    #[inline(always)]
    pub fn written(&self) -> usize {
        self.out.as_ref().map_or(0, |out| out.capacity() - self.room.len())
    }

    #[inline(always)]
    fn pass(&mut self, written: usize) {
        self.room = &mut std::mem::take(&mut self.room)[written..];
    }

    #[inline(always)]
    pub fn reserve(&mut self, size: usize) {
        if self.room.len() < size {
            std::hint::cold_path();
            self.with_vector(|out| out.reserve(size));
            // The compiler then drops the checks of what is put next.
            assert!(self.room.len() >= size);
        }
    }

    /// Lets other code write to the vector. What was reserved must then be reserved again.
    #[inline(always)]
    pub fn with_vector<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let out = self.end().expect("a tail is not used after a panic");
        let outcome = write(out);
        *self = Self::of(out, 0);
        outcome
    }

    /// Reserves room for bytes that are usually few, and puts them.
    #[inline(always)]
    pub fn append(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.put_folding(bytes, (), |(), _| ());
    }

    #[inline(always)]
    pub fn put<const N: usize>(&mut self, bytes: &[u8; N]) {
        self.put_start(bytes, N);
    }

    /// Puts the first `count` bytes of a block, and needs room for all of it.
    #[inline(always)]
    pub fn put_start<const N: usize>(&mut self, block: &[u8; N], count: usize) {
        self.room[..N].write_copy_of_slice(block);
        self.pass(count.min(N));
    }

    /// Puts bytes, and on the way folds them in blocks. Each byte is in one block at least, and nothing else is in any.
    #[inline(always)]
    pub(crate) fn put_folding<T>(
        &mut self,
        bytes: &[u8],
        mut folded: T,
        fold: impl Fn(T, u8x16) -> T + Copy,
    ) -> T {
        let room = &mut self.room[..bytes.len()];
        if bytes.len() > 32 {
            for (to, from) in room.as_chunks_mut::<32>().0.iter_mut().zip(bytes.as_chunks::<32>().0) {
                folded = copy_ends::<16, T>(to, from, folded, fold);
            }
            let last = bytes.len() - 32;
            folded = copy_ends::<16, T>(&mut room[last..], &bytes[last..], folded, fold);
        } else if bytes.len() >= 16 {
            folded = copy_ends::<16, T>(room, bytes, folded, fold);
        } else if bytes.len() >= 8 {
            folded = copy_ends::<8, T>(room, bytes, folded, fold);
        } else if bytes.len() >= 4 {
            folded = copy_ends::<4, T>(room, bytes, folded, fold);
        } else if bytes.len() >= 2 {
            folded = copy_ends::<2, T>(room, bytes, folded, fold);
        } else if let [byte] = *bytes {
            room[0].write(byte);
            folded = fold(folded, u8x16::splat(byte));
        }
        self.pass(bytes.len());
        folded
    }
}

/// The first and the last `N` bytes cover up to twice as many.
#[inline(always)]
fn copy_ends<const N: usize, T>(
    to: &mut [MaybeUninit<u8>],
    from: &[u8],
    folded: T,
    fold: impl Fn(T, u8x16) -> T,
) -> T {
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
        tail.append(b"z");
        drop(tail);
        assert_eq!(out, [&b"ab"[..], &[b'-'; 5000], b"z"].concat());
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

//! An lz4 block encoder that looks for matches only where a JSON name or string begins.
//!
//! liblz4 tries every few bytes. In a row of ids, amounts and times most of those tries find nothing, or four digits by
//! chance, and no processor can guess which. Here one vector scan finds the places worth a try. Repeats inside a text are
//! missed, so the producer decides when this encoder is good enough.

use std::ops::Range;

use wide::u8x16;

use crate::tail::Tail;

/// The most bytes in a block. A place in it therefore fits 16 bits, which spares the checks of bounds.
pub const BLOCK: usize = 1 << 16;
/// Reads of a fixed size may pass a block's end by this much.
pub const MARGIN: usize = 128;
/// A match may begin so many bytes before its start, and no start in a block's first bytes is tried.
const BACK: u16 = 8;

/// The format's shortest match, the literals that it wants at a block's end, and the length from which a token has no room.
const LEAST_MATCH: usize = 4;
const LAST_LITERALS: usize = 5;
const LONG: usize = 15;

/// So many bytes are scanned at a time.
const SPAN: usize = 64;
/// No span begins in this many last bytes, since the format allows no match to begin in the last twelve.
const UNSCANNED: usize = SPAN + 32;
/// A match is found by this many bytes: the two that mark a start, and four of the name or the string.
const HASHED: usize = 6;
/// So few bytes before a start are left to that start's own match.
const FEW: usize = 7;
const HASH_BITS: usize = 13;

fn filled<T: Clone, const N: usize>(value: T) -> Box<[T; N]> {
    vec![value; N].try_into().unwrap_or_else(|_| unreachable!("it has that length"))
}

/// A block, and whatever follows it.
type Window = [u8; BLOCK + MARGIN];

pub struct JsonLz4 {
    /// For a block that has too few bytes behind it.
    copy: Box<Window>,
    /// Each place that has `{"`, `,"` or `:"`.
    starts: Box<[u16; BLOCK / 2 + MARGIN]>,
    tried: Tried,
}

impl Default for JsonLz4 {
    fn default() -> Self {
        Self { copy: filled(0), starts: filled(0), tried: Tried(filled(u32::MAX)) }
    }
}

impl JsonLz4 {
    /// Appends the first `length` of the bytes, compressed. That is at most a [`BLOCK`].
    pub fn compress(&mut self, bytes: &[u8], length: usize, out: &mut Vec<u8>) {
        let block = &bytes[..length];
        let input = &Input(bytes.first_chunk().unwrap_or_else(|| {
            self.copy[..length].copy_from_slice(block);
            &self.copy
        }));
        assert!(block.len() <= BLOCK);
        let count = input.find_starts(block.len().saturating_sub(UNSCANNED), &mut self.starts[..]);
        let mut out = Tail::of(out, 0);
        let limit = block.len().saturating_sub(LAST_LITERALS);
        let mut done = 0;
        let first = self.starts[..count].iter().take_while(|&&at| at < BACK).count();
        for &[at, next] in self.starts[first..count].array_windows() {
            // A start is tried even inside the last match, unless that ends close to the next start.
            if usize::from(next) <= done + FEW {
                continue;
            }
            let Some(earlier) = self.tried.replace(input.read(at, 0), at) else { continue };
            let Some(end) = input.match_end(at, earlier, limit).filter(|end| *end >= done + LEAST_MATCH)
            else {
                continue;
            };
            let start = input.match_start(at, earlier).max(done);
            put_sequence(&mut out, input, done..start, at - earlier, end - start);
            done = end;
        }
        let literals = &block[done..];
        out.append(&[(literals.len().min(LONG) << 4) as u8]);
        put_rest_of_length(&mut out, literals.len());
        out.append(literals);
    }
}

/// The last start that was tried, by the first bits of its hash. Sixteen more bits lie above it: they rule most misses out
/// with no look at the block, which is too large for the nearest cache. A start from an earlier block does no harm, since
/// the bytes are compared anyway.
struct Tried(Box<[u32; 1 << HASH_BITS]>);

impl Tried {
    /// Notes a start with these first bytes, and returns an earlier one that probably has them too.
    #[inline(always)]
    fn replace(&mut self, bytes: [u8; 8], at: u16) -> Option<u16> {
        let hashed = u64::from_le_bytes(bytes) << (64 - 8 * HASHED);
        let hash = hashed.wrapping_mul(0x9e37_79b1_85eb_ca87) >> (48 - HASH_BITS);
        let check = (hash as u32) << 16;
        let entry = std::mem::replace(&mut self.0[hash as usize >> 16], check | u32::from(at));
        (entry ^ check < at.into()).then_some(entry as u16)
    }
}

struct Input<'a>(&'a Window);

impl Input<'_> {
    #[inline(always)]
    fn read<const N: usize>(&self, at: u16, beyond: usize) -> [u8; N] {
        self.0[usize::from(at) + beyond..].as_chunks().0[0]
    }

    #[inline(always)]
    fn vector(&self, at: u16, beyond: usize) -> u8x16 {
        u8x16::from_array(self.read(at, beyond))
    }

    /// A bit for each of sixteen bytes that two places share.
    #[inline(always)]
    fn same(&self, at: u16, earlier: u16, beyond: usize) -> u32 {
        self.vector(at, beyond).simd_eq(self.vector(earlier, beyond)).to_bitmask()
    }

    /// Lists the starts in each span that begins before `end`, and returns their number.
    #[inline(never)]
    fn find_starts(&self, end: usize, starts: &mut [u16]) -> usize {
        /// So many are listed with no branch, whether the span has them or not.
        const AT_ONCE: usize = 4;
        let mut count = 0;
        for span in (0..end.div_ceil(SPAN)).map(|number| (number * SPAN) as u16) {
            let mut bits = [0, 16, 32, 48].into_iter().fold(0, |bits, beyond| {
                let is = |beyond, byte| self.vector(span, beyond).simd_eq(u8x16::splat(byte));
                let found = (is(beyond, b'{') | is(beyond, b',') | is(beyond, b':')) & is(beyond + 1, b'"');
                bits | u64::from(found.to_bitmask()) << beyond
            });
            loop {
                for start in &mut starts[count..][..AT_ONCE] {
                    *start = span.wrapping_add(bits.trailing_zeros() as u16);
                    count += usize::from(bits != 0);
                    bits &= bits.wrapping_sub(1);
                }
                if bits == 0 {
                    break;
                }
            }
        }
        count
    }

    /// Where the bytes from `at` cease to repeat the earlier ones, or `limit`. `None` if only the hash was the same.
    #[inline(always)]
    fn match_end(&self, at: u16, earlier: u16, limit: usize) -> Option<usize> {
        let differs = !self.same(at, earlier, 0);
        if differs & ((1 << HASHED) - 1) != 0 {
            return None;
        }
        let mut end = usize::from(at) + differs.trailing_zeros() as usize;
        if differs as u16 != 0 {
            return Some(end);
        }
        loop {
            let (from, earlier) = (end as u16, (end as u16).wrapping_sub(at - earlier));
            let differs = !(self.same(from, earlier, 0) | self.same(from, earlier, 16) << 16);
            if differs != 0 || end + 32 >= limit {
                return Some(limit.min(end + differs.trailing_zeros() as usize));
            }
            end += 32;
        }
    }

    /// Where that repeat begins.
    #[inline(always)]
    fn match_start(&self, at: u16, earlier: u16) -> usize {
        let before = |place: u16| u64::from_be_bytes(self.read(place.wrapping_sub(BACK), 0));
        usize::from(at) - (before(at) ^ before(earlier)).trailing_zeros() as usize / 8
    }
}

#[inline(always)]
fn put_sequence(
    out: &mut Tail<'_>,
    input: &Input<'_>,
    literals: Range<usize>,
    distance: u16,
    matched: usize,
) {
    let (count, matched) = (literals.end - literals.start, matched - LEAST_MATCH);
    let token = [(count.min(LONG) << 4 | matched.min(LONG)) as u8];
    if count < LONG {
        out.reserve(1 + 16 + 2);
        out.put(&token);
        out.put_start::<16>(&input.read(literals.start as u16, 0), count);
        out.put(&distance.to_le_bytes());
    } else {
        out.append(&token);
        put_rest_of_length(out, count);
        out.append(&input.0[literals]);
        out.append(&distance.to_le_bytes());
    }
    put_rest_of_length(out, matched);
}

/// Puts what a token has no room for.
#[inline(always)]
fn put_rest_of_length(out: &mut Tail<'_>, length: usize) {
    let Some(mut rest) = length.checked_sub(LONG) else { return };
    while rest >= 255 {
        std::hint::cold_path();
        out.append(&[255]);
        rest -= 255;
    }
    out.append(&[rest as u8]);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// liblz4 also refuses a block that breaks the format's rules for its last bytes.
    fn assert_reads_back(encoder: &mut JsonLz4, bytes: &[u8], block: Range<usize>) -> usize {
        let mut compressed = Vec::new();
        encoder.compress(&bytes[block.start..], block.len(), &mut compressed);
        let block = &bytes[block];
        let read = lz4::block::decompress(&compressed, Some(block.len() as i32)).unwrap();
        assert!(read == block, "{} bytes", block.len());
        compressed.len()
    }

    #[test]
    fn liblz4_reads_back_any_mix_of_starts_repeats_and_noise() {
        let (mut rng, mut encoder) = (fastrand::Rng::with_seed(1), JsonLz4::default());
        for round in 0..3000 {
            let length = if round % 100 == 0 { BLOCK - rng.usize(..3) } else { rng.usize(..2000) };
            let (longest, mut block) = (rng.choice([3, 20, 40, 600]).unwrap(), Vec::new());
            while block.len() < length {
                let size = rng.usize(..longest);
                match rng.u8(..4) {
                    0 => block.extend([rng.choice(*b"{,:").unwrap(), b'"']),
                    1 => block.extend((0..size).map(|_| rng.u8(..))),
                    2 => block.extend((0..size).map(|_| rng.choice(*b"a\0,\"").unwrap())),
                    _ if block.is_empty() => {}
                    _ => {
                        let from = rng.usize(..block.len());
                        (from..from + size).for_each(|at| block.push(block[at]));
                    }
                }
            }
            assert_reads_back(&mut encoder, &block, 0..length);
        }
    }

    #[test]
    fn a_repeat_that_runs_to_the_end_stops_in_time_whatever_lies_around_the_block() {
        let mut encoder = JsonLz4::default();
        for piece in [&b",\""[..], b",\"abc\":1", b"{\"a longer name\":\"and a longer value\"}"] {
            let bytes = piece.repeat(BLOCK);
            for start in [0, 1, bytes.len() - BLOCK] {
                assert!(assert_reads_back(&mut encoder, &bytes, start..start + BLOCK) < 400);
                for length in (0..400).chain(BLOCK - 70..BLOCK) {
                    assert_reads_back(&mut encoder, &bytes, start..start + length);
                }
            }
        }
    }
}

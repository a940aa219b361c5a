//! lz4 frames, block by block. The `lz4` crate's own frames have no acceleration, and can't be put aside half made.

use std::io;

use lz4::block::{CompressionMode, compress_to_buffer};
use tailrace_model::json_lz4::{BLOCK, JsonLz4, MARGIN};

/// The start of a frame of blocks of 64 KiB, each on its own and with no checksum, as Kafka's own producer writes it. A
/// broker allocates by that size.
pub(super) const HEADER: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
pub(super) const END: [u8; 4] = [0; 4];
/// Messages repeat each other in long runs, which a coarser search still finds.
const ACCELERATION: i32 = 4;

/// From this many bytes on, a block is compressed where it lies.
pub(super) const WHOLE_BLOCK: usize = BLOCK + MARGIN;

/// One block in this many is compressed by both encoders.
const TRIAL_PERIOD: usize = 127;
/// The quicker one is used while its blocks in recent trials were at most this many percent larger.
const TOLERANCE: usize = 5;

pub(super) struct Lz4 {
    room: Vec<u8>,
    quick: JsonLz4,
    /// Of the blocks so far.
    count: usize,
    /// What liblz4 and the quicker encoder made of the trials. Each trial takes a quarter off the earlier ones' weight.
    trials: [usize; 2],
}

impl Lz4 {
    pub fn new() -> Self {
        Self { room: vec![0; 2 * BLOCK], quick: JsonLz4::default(), count: 0, trials: [0; 2] }
    }

    /// The blocks of these bytes, in no more memory than they need.
    pub fn blocks(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut blocks = Vec::with_capacity(bytes.len());
        self.append_blocks(bytes, &mut blocks)?;
        Ok(blocks.as_slice().into())
    }

    pub fn append_blocks(&mut self, mut bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = self.append_block(bytes, out)?;
        }
        Ok(())
    }

    /// Appends one block, and returns the bytes that it has no room for.
    pub fn append_block<'a>(&mut self, bytes: &'a [u8], out: &mut Vec<u8>) -> io::Result<&'a [u8]> {
        const IS_STORED: u32 = 1 << 31;
        let (block, rest) = bytes.split_at(bytes.len().min(BLOCK));
        out.extend_from_slice(&[0; 4]);
        let at = out.len();
        self.compress(bytes, block.len(), out)?;
        let mut size = (out.len() - at) as u32;
        if size as usize >= block.len() {
            out.truncate(at);
            out.extend_from_slice(block);
            size = block.len() as u32 | IS_STORED;
        }
        out[at - 4..at].copy_from_slice(&size.to_le_bytes());
        Ok(rest)
    }

    fn compress(&mut self, bytes: &[u8], length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let is_trial = self.count.is_multiple_of(TRIAL_PERIOD);
        self.count += 1;
        if !is_trial && self.trusts_quick() {
            self.quick.compress(bytes, length, out);
            return Ok(());
        }
        let mode = Some(CompressionMode::FAST(ACCELERATION));
        let size = compress_to_buffer(&bytes[..length], mode, false, &mut self.room)?;
        out.extend_from_slice(&self.room[..size]);
        if is_trial {
            let mut quick = Vec::new();
            self.quick.compress(bytes, length, &mut quick);
            for (sum, size) in self.trials.iter_mut().zip([size, quick.len()]) {
                *sum = *sum - *sum / 4 + size;
            }
        }
        Ok(())
    }

    fn trusts_quick(&self) -> bool {
        let [thorough, quick] = self.trials;
        quick * 100 <= thorough * (100 + TOLERANCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quicker_encoder_takes_rows_of_numbers_and_leaves_prose() {
        let (mut rng, mut lz4) = (fastrand::Rng::with_seed(1), Lz4::new());
        let words = Vec::from_iter((0..50).map(|_| format!("{:x} ", rng.u32(..))));
        let mut block = |is_prose: bool| {
            let mut member = |at: usize| match is_prose {
                true => format!(
                    r#","c{}":"{}""#,
                    at % 9,
                    String::from_iter((0..9).map(|_| &*words[rng.usize(..50)]))
                ),
                false => format!(r#","c{}":{}"#, at % 9, rng.u32(..)),
            };
            String::from_iter((0..200).map(&mut member)).into_bytes()
        };
        for is_prose in [false, true, false] {
            let block = block(is_prose);
            let last = (0..20 * TRIAL_PERIOD + 2)
                .map(|_| lz4.blocks(&block).unwrap())
                .fold(Vec::new(), |_, last| last);
            let mode = Some(CompressionMode::FAST(ACCELERATION));
            assert_eq!(last[4..] == lz4::block::compress(&block, mode, false).unwrap(), is_prose);
        }
    }
}

//! The label before a column's value, copied with no call.

use crate::tail::Tail;

/// Copying a fixed number of bytes takes two instructions, and any other number a call.
const BLOCK: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Label {
    text: Vec<u8>,
    /// The start of the text, with zeros after a short one.
    block: [u8; BLOCK],
}

impl Label {
    pub fn new(text: Vec<u8>) -> Self {
        Self { block: std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)), text }
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    #[inline(always)]
    pub fn put(&self, tail: &mut Tail<'_>) {
        if self.text.len() > BLOCK {
            std::hint::cold_path();
            return tail.with_vector(|out| out.extend_from_slice(&self.text));
        }
        tail.reserve(BLOCK);
        tail.put_start(&self.block, self.text.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_of_any_length_is_written_whole_and_no_further() {
        for length in 0..2 * BLOCK as u8 {
            let (text, mut out) = (Vec::from_iter(1..=length), vec![0]);
            Label::new(text).put(&mut Tail::of(&mut out, 0));
            assert_eq!(out, Vec::from_iter(0..=length));
        }
    }
}

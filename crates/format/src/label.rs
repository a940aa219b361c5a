//! Short text, such as the label before a column's value, copied with no call.

/// Copying a fixed number of bytes takes two instructions, and any other number a call.
const BLOCK: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Label {
    text: Vec<u8>,
    /// The start of the text, with zeros after a short one.
    block: [u8; BLOCK],
}

impl Label {
    pub(crate) fn new(text: Vec<u8>) -> Self {
        Self { block: std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)), text }
    }

    pub(crate) fn text(&self) -> &[u8] {
        &self.text
    }

    #[inline(always)]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        if self.text.len() > BLOCK {
            return out.extend_from_slice(&self.text);
        }
        let end = out.len() + self.text.len();
        out.extend_from_slice(&self.block);
        out.truncate(end);
    }
}

/// Appends bytes that are usually few, with no call.
#[inline(always)]
pub(crate) fn append_short(out: &mut Vec<u8>, bytes: &[u8]) {
    /// The first and the last `N` bytes cover up to twice as many.
    #[inline(always)]
    fn both_ends<const N: usize>(out: &mut Vec<u8>, bytes: &[u8]) {
        let last = bytes.len() - N;
        let start = out.len();
        out.extend_from_slice(&bytes[..N]);
        out.truncate(start + last);
        out.extend_from_slice(&bytes[last..last + N]);
    }
    match bytes.len() {
        0 => {}
        1 => out.push(bytes[0]),
        2..4 => both_ends::<2>(out, bytes),
        4..8 => both_ends::<4>(out, bytes),
        8..=16 => both_ends::<8>(out, bytes),
        _ => out.extend_from_slice(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_of_any_length_is_written_whole_and_no_further() {
        for length in 0..2 * BLOCK as u8 {
            let (text, mut out) = (Vec::from_iter(1..=length), vec![0]);
            let mut short = out.clone();
            append_short(&mut short, &text);
            Label::new(text).write(&mut out);
            assert_eq!(out, Vec::from_iter(0..=length));
            assert_eq!(short, out);
        }
    }
}

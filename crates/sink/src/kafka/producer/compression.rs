//! The codecs of `compression.type`.

use std::io::Write;

use zstd::zstd_safe::{CCtx, CParameter};

use super::lz4::{self, Lz4};

/// Fewer bytes gain little, and the broker would set a decoder up for them.
const LEAST_BYTES: usize = 2 << 10;

/// A level of `None` is the codec's default.
#[derive(Clone, Copy)]
pub(super) enum Compression {
    None,
    Gzip(Option<u32>),
    Snappy,
    Lz4,
    Zstd(Option<u32>),
}

/// A codec with the tables that it uses again.
pub(super) enum Compressor {
    None,
    Gzip(flate2::Compression),
    Snappy(Box<snap::raw::Encoder>),
    Lz4(Lz4),
    Zstd(CCtx<'static>, i32),
}

impl Compressor {
    pub fn new(compression: Compression) -> Self {
        match compression {
            Compression::None => Self::None,
            Compression::Gzip(level) => Self::Gzip(
                level.map_or_else(Default::default, |level| flate2::Compression::new(level.min(9))),
            ),
            Compression::Snappy => Self::Snappy(Box::new(snap::raw::Encoder::new())),
            Compression::Lz4 => Self::Lz4(Lz4::new()),
            Compression::Zstd(level) => Self::Zstd(CCtx::create(), level.unwrap_or(0) as i32),
        }
    }

    /// Appends the parts as one stream, and returns Kafka's number for the codec that it has used. With `is_begun`,
    /// which only lz4 allows, `out` has the stream's start already.
    pub fn append(&mut self, is_begun: bool, parts: &[&[u8]], out: &mut Vec<u8>) -> std::io::Result<i16> {
        let size: usize = parts.iter().map(|part| part.len()).sum();
        let write = |to: &mut dyn Write| parts.iter().try_for_each(|part| to.write_all(part));
        match self {
            Self::None => write(out).map(|()| 0),
            _ if size < LEAST_BYTES && !is_begun => write(out).map(|()| 0),
            Self::Gzip(level) => {
                let mut encoder = flate2::write::GzEncoder::new(out, *level);
                write(&mut encoder)?;
                encoder.finish().map(|_| 1)
            }
            Self::Snappy(encoder) => {
                out.extend(encoder.compress_vec(&parts.concat())?);
                Ok(2)
            }
            Self::Lz4(encoder) => {
                if !is_begun {
                    out.extend_from_slice(&lz4::HEADER);
                }
                parts.iter().try_for_each(|part| encoder.append_blocks(part, out))?;
                out.extend_from_slice(&lz4::END);
                Ok(3)
            }
            Self::Zstd(context, level) => {
                let mut encoder = zstd::Encoder::with_context(out, context);
                encoder.set_parameter(CParameter::CompressionLevel(*level))?;
                encoder.set_pledged_src_size(Some(size as u64))?;
                write(&mut encoder)?;
                encoder.finish().map(|_| 4)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use tailrace_model::json_lz4::BLOCK;

    use super::*;

    #[test]
    fn liblz4_reads_a_frame_of_compressed_and_stored_blocks() {
        let mut noise = vec![0; BLOCK + 1];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let parts = [&b"abc".repeat(BLOCK)[..], b"", &noise];
        let (mut frame, mut read) = (Vec::new(), Vec::new());
        Compressor::new(Compression::Lz4).append(false, &parts, &mut frame).unwrap();
        ::lz4::Decoder::new(&frame[..]).unwrap().read_to_end(&mut read).unwrap();
        assert!(read == parts.concat() && frame.len() < noise.len() + 2000);
    }
}

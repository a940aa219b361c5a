//! The codecs of `compression.type`.

use std::io::Write;

use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use zstd::zstd_safe::{CCtx, CParameter};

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
    Lz4(Box<FrameEncoder<Vec<u8>>>),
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
            Compression::Lz4 => {
                // A broker allocates by the size of a block.
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                Self::Lz4(Box::new(FrameEncoder::with_frame_info(frame, Vec::new())))
            }
            Compression::Zstd(level) => Self::Zstd(CCtx::create(), level.unwrap_or(0) as i32),
        }
    }

    /// Appends the parts as one stream, and returns Kafka's number for the codec that it has used.
    pub fn append(&mut self, parts: &[&[u8]], out: &mut Vec<u8>) -> std::io::Result<i16> {
        let size: usize = parts.iter().map(|part| part.len()).sum();
        let write = |to: &mut dyn Write| parts.iter().try_for_each(|part| to.write_all(part));
        match self {
            Self::None => write(out).map(|()| 0),
            _ if size < LEAST_BYTES => write(out).map(|()| 0),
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
                std::mem::swap(encoder.get_mut(), out);
                write(encoder)?;
                // This keeps the content's size out of the frame's header, as Kafka's own producer does.
                encoder.flush()?;
                encoder.try_finish()?;
                std::mem::swap(encoder.get_mut(), out);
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

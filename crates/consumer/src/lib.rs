//! What only consumers need: reading messages, converting them, and the SQL of Flink and ClickHouse. No row passes this
//! crate on its way to a sink.

mod convert;
pub mod decode;
mod read;
pub mod sql;

pub use convert::Converter;
pub use read::{BinaryDecoder, BinaryReader, read_message};

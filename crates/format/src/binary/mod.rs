//! Avro and Protobuf, in a registry's framing.

mod avro;
mod codec;
mod declarations;
mod decode;
mod names;
mod parts;
mod protobuf;
mod schema;
mod subject;
mod types;
mod verbatim;
mod writer;

pub use decode::BinarySchema;
pub(crate) use names::legal;
pub(crate) use subject::{frame, refused};
pub(crate) use writer::Binary;

//! Avro and Protobuf, in a registry's framing.

mod avro;
mod codec;
mod names;
mod parts;
mod protobuf;
mod subject;
mod types;
mod writer;

pub(crate) use names::legal;
pub(crate) use subject::{frame, refused};
pub(crate) use writer::Binary;

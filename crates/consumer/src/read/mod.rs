//! The one reader of each JSON envelope, for Tailrace's messages and for the originals'. It borrows every value.

mod binary;
mod envelopes;
mod message;
mod topic;

pub use binary::{BinaryDecoder, BinaryReader};
pub(crate) use envelopes::{read_value, unwrapped};
pub use message::BadMessage;
pub(crate) use message::{Fields, Label, Logged, Op, Parsed, bad};
pub use topic::read_message;

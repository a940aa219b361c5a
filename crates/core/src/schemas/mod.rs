//! Each table's definition where the stream stands, and the decoder for its rows.

mod ddl;
mod decoders;
mod definitions;
pub(crate) mod earlier;
mod inspection;

pub(crate) use ddl::{Followed, follow};
pub(crate) use decoders::{Decoder, Decoders, TableMapEntry};
pub(crate) use definitions::{Lookup, Schemas};
pub(crate) use inspection::{Inspection, Inspector};

//! A committed transaction's rows, from event bytes to the router.

mod counts;
mod cursor;
mod decoders;
mod path;

pub(crate) use cursor::TransactionCursor;
pub(crate) use decoders::RowDecoders;
pub(crate) use path::RowPath;

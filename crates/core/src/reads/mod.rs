//! The one mechanism that reads a table beside the stream: for a first snapshot, a repeated one, or a repair.
//!
//! It yields a table's rows exactly as they stand at points in the stream. `chunks` does that for a table with a key,
//! and `whole` for one without. `downstream` then publishes the rows, or for a repair compares them.

mod backfill;
mod chunks;
mod downstream;
mod overlay;
mod replica;
mod schedule;
mod select;
mod stats;
mod whole;

pub use backfill::check_condition;
pub(crate) use downstream::Downstream;
pub use replica::check_replica;
pub(crate) use schedule::{Reads, Served};
pub use select::{Locking, Passed, WholeRows, await_visibility, select_whole};
pub use stats::Estimate;

//! The checkpoint, its stored form, and the local store.
//!
//! A checkpoint is a set of [`Records`]: one head, and one record for each database, table and unfinished
//! snapshot. sled and the state topic hold the same records, so either can rebuild the other.

mod checkpoint;
mod record;
mod store;

pub use checkpoint::{Checkpoint, Head, Partial, Progress, Resume, SetAside, Snapshot};
pub use record::{FORMAT_VERSION, Records, Writes, difference, export, import};
pub use store::Store;

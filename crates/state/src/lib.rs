//! The checkpoint, its stored form, and the local store.
//!
//! A checkpoint is a set of [`Records`]: one head, and small records for each database, table and
//! topic. sled and the state topic hold the same records, so either can rebuild the other.

mod checkpoint;
mod migrate;
mod record;
mod resume;
mod store;
mod tables;

pub use checkpoint::{Checkpoint, Head, Intent, Touched};
pub use record::{FORMAT_VERSION, Records, Writes, difference, export, import};
pub use resume::{Needed, Partial, Resume, Stamp, Witness};
pub use store::Store;
pub use tables::{KnownTopic, Layout, Progress, SetAside, Snapshot, WayBack};

//! The checkpoint and its stored form.
//!
//! A checkpoint is a set of records: one head, and small records for each database, table and topic. sled and the
//! state topic hold the same records, so either can rebuild the other.

mod checkpoint;
mod earlier;
mod head;
mod record;
mod resume;
mod tables;

pub use checkpoint::{Checkpoint, Delta};
pub use earlier::{DdlSubject, Earlier, Was};
pub use head::{Head, Intent, Verified};
pub use record::{FORMAT_VERSION, RecordKey, damaged, difference, export, import};
pub use resume::{CommitTime, Needed, Partial, Resume, Witness};
pub use tables::{Difference, EarlyRow, Layout, Missed, Progress, SetAside, Snapshot, WayBack};

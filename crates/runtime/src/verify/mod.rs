//! Compares topics with tables while both change.
//!
//! It takes the pipeline's checkpoint, reads the topics and the tables, and then the binlog from that checkpoint
//! to its end. A key that this stretch does not touch must be equal on both sides. For any other, the stretch has
//! every version that either side can rightly have shown.

mod command;
mod compare;
mod examine;
mod history;
mod report;
mod schedule;
mod spill;
mod target;

pub use command::verify;
pub use history::Kind;
pub use report::{Difference, Repair, Sample, TableReport, Verification};
pub(crate) use schedule::Verifier;

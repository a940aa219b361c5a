//! Decides from which checkpoint, on which server, and where in its binlog a pipeline goes on.

mod filter;
mod find;
mod first;
mod handover;
mod host;
mod last_row;
mod opening;
mod prepare;
mod recovery;
mod review;
mod rewind;
mod topics;

pub use first::{next_commit_time, point};
pub use host::{Footing, Gaps, NoHost, choose_host};
pub(crate) use opening::Opening;
pub use prepare::{pass_gap, prepare, preview, startup};
pub use recovery::{Recovered, choose, recover};
pub use review::Topics;
pub use rewind::{Rewind, RewindTo, rewind};
pub use topics::{assume_layouts, growth_warning, is_as_before};

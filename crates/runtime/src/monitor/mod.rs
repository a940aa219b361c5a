//! What a running pipeline says about itself, to its own process and, through files, to others.

mod activity;
mod counts;
mod shared;
mod status;
mod warnings;

pub use counts::{Counts, Delays, TableCounts};
pub use shared::{Monitor, Sample};
pub use status::{Backlog, Phase, Status, TableDifference, TableError, TableProgress, WarningCount};

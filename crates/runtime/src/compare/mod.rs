//! `compare`: holds the messages that a config would send against those that another program is sending.
//!
//! 1. A shadow pipeline reads a stretch of the binlog into a file.
//! 2. The live topics are read until they have each of those messages, or have stopped catching up.
//! 3. Each message that has no equal is paired with the live one that is most like it, and the two are judged.
//!
//! Only counts and a few examples are in memory.

mod command;
mod judge;
mod ledger;
mod live;
mod reading;
mod report;
mod sample;
mod shadow;

pub use command::{Stretch, compare};
pub use report::{Comparison, Finding, Kind, TableComparison};

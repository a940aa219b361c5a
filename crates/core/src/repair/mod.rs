//! Gives consumers what they lack of a table, beside the stream.
//!
//! A repair folds the table's topic into what consumers hold, reads the table as a snapshot does, and sends the
//! difference. A table that is set aside can also come back by a replay of its binlog, or by clearing its topic.

mod clear;
mod compared;
mod fold;
mod held;
mod owners;
mod partial_images;
mod pass;
mod queue;
mod repairs;
mod replay;
mod request;
mod sender;
mod topic_rows;
mod versions;
mod ways;
mod ways_back;

pub use compared::{ComparedTable, RowCanonicalizer, tables_per_topic};
pub(crate) use owners::{Form, Owners, held_tables, tables_by_topic};
pub(crate) use repairs::Repairs;
pub(crate) use request::RepairRequest;
pub use request::{Outcome, RequestedTable, Suspects};
pub use topic_rows::{TopicEntry, TopicSummary, read_topics};
pub use versions::{Version, Versions};
pub(crate) use ways::{Parts, Step, early_change, start_over};
pub(crate) use ways_back::WaysBack;

//! Everything that a pipeline decides: where it goes on, what it publishes, in what order, and when it commits.
//!
//! The core has no socket, thread, clock or store. It reaches the world through its ports: [`Source`] for questions
//! to MySQL, [`Workers`] for work beside the stream, [`Output`] for messages, and [`Clock`] and [`Observer`]. The
//! runtime gives it real ones, and the simulator gives it models.
//!
//! A row goes through these files, in this order: `pipeline`, `log/assembler`, `rows`, `router`, `emit/emitter`,
//! `emit/batcher`, `writer`. `docs/architecture.md` has the whole picture.

mod cascade;
mod change_queue;
mod collator;
mod context;
pub mod emit;
mod encode_ahead;
pub mod hiding;
mod jobs;
pub mod log;
mod output;
mod pipeline;
pub mod reads;
pub mod repair;
mod requests;
mod retries;
mod router;
mod row_bytes;
pub mod row_filter;
mod rows;
mod schemas;
mod settings;
mod side_work;
mod source;
pub mod start;
mod statements;
mod table_events;
mod tables;
mod writer;

pub use cascade::{CascadeReach, indexed_tables};
pub use context::{Clock, Context, EncodeAhead, Limits, Observer, Sabotage, ServerInfo};
pub use encode_ahead::{EncodedRows, RowEncoder};
pub use jobs::{Delivery, Job, Keeping, Lane, RowStore, Turn, Workers};
pub use output::{Batch, Mark, Output, Sent, Urgency};
pub use pipeline::Pipeline;
pub use requests::Request;
pub use retries::Retries;
pub use settings::{Handover, OnPurged, OnTableError, PipelineSettings, Rename, SnapshotSettings, Startup};
pub use source::{Cursor, Dump, KeyRange, Page, Source, TableRead};
pub use tables::set_aside_warning;
pub use writer::{Committed, LocalStore, Writer};

//! Changes as the messages that consumers read, and back. This crate knows nothing of binlogs or sinks.
//!
//! [`Rules`] give a table its [`Projection`]. From that a [`TablePlan`] is compiled once for each table version:
//! an escaped name and a way of writing for each column. An [`Encoder`] then writes rows straight into
//! buffers that it reuses.

mod binary;
pub mod canonical;
mod connect_schema;
mod convert;
mod ddl;
pub mod decode;
mod encoder;
mod envelope;
mod hiding;
mod json_schema;
mod layout;
mod options;
mod partition;
mod plan;
mod projection;
mod rules;
pub mod sql;
mod value;

pub use binary::Subject;
pub use convert::Converter;
pub use ddl::{DdlKind, SchemaChange, TableChange};
pub use encoder::{Emit, Encoder, Order, Place};
pub use hiding::Hiding;
pub use options::{
    BinaryForm, DateTimeForm, DecimalForm, Deletes, Envelope, Extra, FormatOptions, InvalidDates, Subjects,
    TemporalForm, TimePrecision, UnsignedForm, Values,
};
pub use plan::TablePlan;
pub use projection::{Projection, SERVER_FIELD, SHARD_FIELD, ShardLabels};
pub use rules::{Mask, Operation, PartitionBy, PartitionHash, Rule, Rules};
pub use sql::PublishedTable;

#[cfg(test)]
mod tests;

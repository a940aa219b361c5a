//! Changes as the messages that consumers read. This crate knows nothing of binlogs or sinks.
//!
//! A [`TablePlan`] is compiled once for each table version: an escaped name and a way of writing for each
//! column. An [`Encoder`] then writes rows straight into buffers that it reuses.

mod changelog;
mod connect_schema;
mod debezium;
mod encoder;
mod options;
mod plan;
mod schema_change;
mod value;

pub use encoder::{Emit, Encoder};
pub use options::{
    DateTimeForm, DecimalForm, Envelope, FormatOptions, InvalidDates, TemporalForm, UnsignedForm, Values,
};
pub use plan::TablePlan;
pub use schema_change::{SchemaChange, TableChange};

#[cfg(test)]
mod tests;

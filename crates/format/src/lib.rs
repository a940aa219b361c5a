//! Changes as the messages that consumers read. This crate knows nothing of binlogs or sinks.
//!
//! [`Rules`] give a table its [`Projection`]. From that a [`TablePlan`] is compiled once for each table version:
//! an escaped name and a way of writing for each column. An [`Encoder`] then hands each change to its envelope, which
//! writes straight into buffers that are used again.

mod addressed;
mod addressing;
mod binary;
pub mod canonical;
mod cell;
mod connect_schema;
mod ddl;
mod digest;
mod encoder;
mod envelope;
mod hiding;
mod json_schema;
mod layout;
mod members;
mod options;
mod outbox;
mod partition;
mod plan;
mod projection;
mod renaming;
mod rules;
mod value;

pub use binary::BinarySchema;
pub use ddl::{DdlKind, SchemaChange, TableChange};
pub use encoder::Encoder;
pub use envelope::writer::{Emit, Order, Place, Subject};
pub use hiding::{Hiding, missing as missing_column, wrong as wrong_rule};
pub use members::{Members, Text};
pub use options::{
    BinaryForm, DateTimeForm, DecimalForm, Deletes, Envelope, Extra, FormatOptions, InvalidDates, Subjects,
    TemporalForm, TimePrecision, UnsignedForm, Values,
};
pub use plan::{Fallback, Field, PublishedTable, RowScratch, TablePlan};
pub use projection::{Projection, SERVER_FIELD, ShardLabels};
pub use rules::{KeyFormat, Mask, Operation, Outbox, PartitionBy, PartitionHash, Rule, Rules, Unlogged};
pub use value::{Form, Temporal};

#[cfg(test)]
mod tests;

//! DDL as Debezium's and Maxwell's messages describe it.

mod change;
pub(crate) mod debezium;
pub(crate) mod maxwell;

pub use change::{DdlKind, SchemaChange, TableChange};

//! From binlog bytes to rows and table definitions. Nothing here does I/O, and no input makes it panic.
//!
//! Limits: a JSON document nests at most 150 deep and prints at most 16 times its stored size; a
//! compressed MariaDB value inflates to at most 1 GiB; a table has at most 4,096 columns. The DDL parser
//! does not recurse.

mod batch;
pub mod catalog;
mod charset;
pub mod ddl;
mod dialect;
pub mod event;
pub mod json;
mod reader;
pub mod row;

pub use batch::{DumpFrom, EventBatch, Frame};
pub use charset::{CharMap, Charset, Charsets};
pub use dialect::{CharsetInfo, Dialect};
pub use reader::Malformed;

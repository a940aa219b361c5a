//! From binlog events to committed transactions.

mod assembler;
mod changes;
mod completeness;
mod continuity;
mod ddl_index;
mod reader;
mod savepoints;
mod scan;
mod spool;
mod transaction;
mod xa;

pub(crate) use assembler::{Numbering, Step, table_name};
pub use changes::ChangeDecoder;
pub(crate) use completeness::incomplete;
pub use continuity::check_resume;
pub(crate) use continuity::{Verdict, by_gtids, first_witness, judge};
pub use ddl_index::DdlIndex;
pub(crate) use reader::Log;
pub(crate) use scan::Scan;
pub(crate) use transaction::{Ending, Transaction};
pub(crate) use xa::XaFold;

//! The vocabulary that Tailrace's crates share. Nothing here does I/O.

mod change;
mod error;
mod filter;
mod gtid;
mod json;
mod key;
mod large;
pub mod number;
mod past;
pub mod pattern;
mod policy;
mod position;
mod registry;
mod revision;
mod row;
mod schema;
mod secret;
mod stop;
mod time;
mod warning;
mod zone;

pub use change::{Change, Content, Message, Origin, ReadMark, Route};
pub use error::{Code, Error, Fault, Result};
pub use filter::{TableFilter, is_system_database, online_change_target};
pub use gtid::{Gtid, GtidSet};
pub use json::write_json_string;
pub use key::{Key, KeyPart};
pub use large::LargeValue;
pub use past::Past;
pub use policy::{Recovery, Side};
pub use position::Position;
pub use registry::{Framing, Refusal, Registry};
pub use revision::Revision;
pub use row::{Row, RowBuf, Value};
pub use schema::{
    Collation, Column, ColumnDefault, ColumnType, Definition, Index, IndexKind, IndexPart, Labels, Shape,
    Table, TableName, quote_name,
};
pub use secret::Secret;
pub use stop::Stop;
pub use time::{Date, DateTime, MICROS, parse_time, span, write_time};
pub use warning::{Warning, WarningKind};
pub use zone::Zone;

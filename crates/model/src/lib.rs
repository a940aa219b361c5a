//! The vocabulary that Tailrace's crates share.

mod change;
mod error;
mod filter;
mod gtid;
mod json;
mod key;
mod large;
mod messages;
pub mod number;
mod past;
pub mod pattern;
mod policy;
mod position;
mod read_back;
mod registry;
mod revision;
mod row;
mod schema;
mod secret;
mod sink;
mod source;
mod stop;
mod time;
mod tracked;
mod warning;
mod zone;

pub use change::{Change, Content, Message, Origin, OwnedOrigin, ReadMark, Route};
pub use error::{Code, Error, Fault, Result};
pub use filter::{TableFilter, is_system_database, online_change_target};
pub use gtid::{Gtid, GtidSet};
pub use json::write_json_string;
pub use key::{Key, KeyPart};
pub use large::LargeValue;
pub use messages::{Messages, RowChange, RowGroup, TopicId};
pub use past::Past;
pub use policy::{Recovery, Side};
pub use position::Position;
pub use read_back::{Extent, ReadBack, ReadFrom, Received, Take};
pub use registry::{Framing, Refusal, Registry};
pub use revision::Revision;
pub use row::{Row, RowBuf, Value};
pub use schema::{
    Collation, Column, ColumnDefault, ColumnType, Definition, GeometryKind, Index, IndexKind, IndexPart,
    Labels, Table, TableName, quote_name,
};
pub use secret::Secret;
pub use sink::{Growth, OpenTopic, Partitioned, Records, Sink, SinkTraits, TopicState, Writes};
pub use source::{TableLock, Triggers, Visibility};
pub use stop::Stop;
pub use time::{Date, DateTime, MICROS, parse_time, span, write_time};
pub use tracked::Tracked;
pub use warning::{Finding, Warning, WarningKind};
pub use zone::Zone;

//! Everything that talks to MySQL. It only ever reads. All calls block, and all notice a dead peer.

mod access;
mod binlog_filter;
mod charsets;
mod connection;
mod definitions;
mod dump;
mod endpoint;
mod failure;
mod key_order;
mod labels;
mod maxwell;
mod requirements;
mod retention;
mod server;
mod table_reader;
mod triggers;
mod zone;

pub use access::{may_read, may_read_all, unreadable};
pub use binlog_filter::BinlogFilter;
pub use charsets::ServerCharsets;
pub use connection::{Connection, Cursor};
pub use definitions::{Scope, cascades, read_catalog, read_columns, show_create};
pub use dump::{Batch, Dump, DumpFrom, Frame};
pub use endpoint::{Endpoint, Host, TlsMode, TlsOptions};
pub use key_order::{KeyOrder, is_chunkable};
pub use labels::stored_label;
pub use maxwell::maxwell_position;
pub use requirements::unmet_requirements;
pub use retention::Retention;
pub use server::{Server, Visibility};
pub use table_reader::{Hold, TableReader};
pub use triggers::{Triggers, stored_functions};
pub use zone::server_zone;

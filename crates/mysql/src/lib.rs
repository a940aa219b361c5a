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
mod login;
mod maxwell;
mod requirements;
mod retention;
mod server;
mod table_reader;
mod triggers;
mod wire;
mod zone;

pub use access::{may_read, may_read_all, unreadable};
pub use binlog_filter::BinlogFilter;
pub use charsets::ServerCharsets;
pub use connection::{Connection, Cursor};
pub use definitions::{read_catalog, read_columns, show_create, weights};
pub use dump::Dump;
pub use endpoint::{Endpoint, Host, TlsMode, TlsOptions};
pub use key_order::KeyOrder;
pub use labels::stored_label;
pub use maxwell::maxwell_position;
pub use requirements::unmet_requirements;
pub use retention::Retention;
pub use server::Server;
pub use table_reader::{TableReader, estimate_rows, lock_table};
pub use triggers::{stored_functions, triggers};
pub use zone::server_zone;

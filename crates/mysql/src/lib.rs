//! Everything that talks to MySQL. It only ever reads. All calls block, and all notice a dead peer.

mod charsets;
mod connection;
mod definitions;
mod dump;
mod endpoint;
mod failure;
mod maxwell;
mod requirements;
mod retention;
mod server;
mod table_reader;
mod zone;

pub use charsets::ServerCharsets;
pub use connection::{Connection, Cursor};
pub use definitions::{Scope, cascades, read_catalog, show_create, stored_label};
pub use dump::{Batch, Dump, DumpFrom, Frame};
pub use endpoint::{Endpoint, Host, TlsMode, TlsOptions};
pub use maxwell::maxwell_position;
pub use requirements::unmet_requirements;
pub use retention::Retention;
pub use server::{Server, Visibility};
pub use table_reader::{TableReader, compare_keys, is_chunkable};
pub use zone::server_zone;

//! Pulsar, by its binary protocol and its admin API.
//!
//! The `pulsar` crate is not used: its producer starts its sequence at 0 in each process, so a broker that deduplicates
//! acknowledges its first messages and drops them.

mod admin;
mod client;
mod connector;
mod entry;
mod journal;
mod options;
mod protocol;
mod reader;
mod writer;

pub(crate) use connector::Pulsar;
pub use options::PulsarOptions;

//! Runs the real core, decoder and recovery on one thread, in virtual time, against models of MySQL, Kafka and sled.
//!
//! A seed decides everything: the config, every limit, the workload, the faults, and whose turn it is. The world also
//! moves inside each question that the core asks. `check` has what must hold at each commit, and `run` what must hold
//! once the faults stop.

mod check;
mod data;
mod ddl;
mod events;
mod kafka;
mod mysql;
mod operator;
mod ports;
mod requests;
mod run;
mod setup;
mod sled;
mod source;
mod workload;
mod world;

pub use run::{Failure, Summary, run, run_with};

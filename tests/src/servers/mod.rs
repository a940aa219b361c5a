//! Real MySQL and Kafka on loopback. Programs are cached between runs; data is not.

mod certificates;
mod install;
mod kafka;
mod mysql;

pub use certificates::Certificates;
pub use install::{Flavor, maven_jars};
pub use kafka::{Kafka, Record};
pub use mysql::{GTIDS, Mysql, PASSWORD};

//! Real MySQL, Kafka and Debezium on loopback. Programs are cached between runs; data is not.

mod certificates;
mod debezium;
mod install;
mod kafka;
mod mysql;

pub use certificates::Certificates;
pub use debezium::Debezium;
pub use install::{Flavor, maven_jars};
pub use kafka::{Kafka, Record};
pub use mysql::{GTIDS, Mysql, PASSWORD};

//! Real MySQL, Kafka, Debezium and a schema registry on loopback. Programs are cached between runs; data is not.

mod certificates;
mod debezium;
mod install;
mod kafka;
mod kdc;
mod mysql;
mod pravega;
mod registry;
mod token_endpoint;

pub use certificates::Certificates;
pub use debezium::Debezium;
pub use install::{Flavor, class_path, debian, java_11, maven_jars, python};
pub use kafka::{Kafka, Record};
pub use kdc::Kdc;
pub use mysql::{GTIDS, Mysql, PASSWORD};
pub use pravega::{Pravega, SecuredPravega};
pub use registry::Registry;
pub use token_endpoint::TokenEndpoint;

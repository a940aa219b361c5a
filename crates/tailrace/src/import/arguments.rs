//! The arguments of `import`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use tailrace_model::Result;

#[derive(Subcommand)]
pub(crate) enum Import {
    /// A connector's JSON or properties, Debezium Server's properties, or Strimzi's YAML.
    Debezium {
        file: PathBuf,
        /// The Connect worker's properties or Strimzi's KafkaConnect, for its brokers and converters.
        #[arg(long, value_name = "FILE")]
        worker: Option<PathBuf>,
        /// Go on from the offset in a standalone worker's file, or in the answer to GET /connectors/NAME/offsets.
        #[arg(long, value_name = "FILE", group = "stored")]
        offsets: Option<PathBuf>,
        /// Go on from the offset in this topic, which is the worker's offset.storage.topic.
        #[arg(long, value_name = "TOPIC", group = "stored")]
        offsets_topic: Option<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Maxwell's config.properties.
    Maxwell {
        file: PathBuf,
        /// Go on from the position in Maxwell's database, which is read with the file's account.
        #[arg(long, group = "stored")]
        stored_position: bool,
        #[command(flatten)]
        place: Place,
    },
    /// One of Canal's instance.properties.
    Canal {
        file: PathBuf,
        /// The server's canal.properties.
        #[arg(long, value_name = "FILE")]
        server: Option<PathBuf>,
        /// Go on from the cursor in meta.dat, or in a copy of its ZooKeeper node.
        #[arg(long, value_name = "FILE", group = "stored")]
        offsets: Option<PathBuf>,
        #[command(flatten)]
        place: Place,
    },
}

#[derive(Args)]
pub(crate) struct Place {
    /// Kafka's brokers, in place of those in the files.
    #[arg(long)]
    pub brokers: Option<String>,
    /// Go on from here: all before it has been sent.
    #[arg(long, value_name = "FILE:OFFSET", group = "stored", value_parser = position)]
    pub position: Option<(String, u64)>,
    /// Write the config even if consumers will see other topics, keys, partitions or values.
    #[arg(long)]
    pub allow_differences: bool,
}

pub(super) fn position(text: &str) -> Result<(String, u64), &'static str> {
    let parts =
        text.rsplit_once(':').and_then(|(file, offset)| Some((file.to_owned(), offset.parse().ok()?)));
    parts.ok_or("write it as binlog.000007:1520")
}

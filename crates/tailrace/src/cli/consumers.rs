//! The commands that serve a pipeline's consumers.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use tailrace_format::sql::flink::Start;
use tailrace_model::ReadFrom;

use super::Target;

#[derive(Args)]
pub(crate) struct Tables {
    #[command(flatten)]
    pub config: Target,
    /// Names or globs, as db.table. By default, every table.
    #[arg(value_name = "TABLE")]
    pub patterns: Vec<String>,
}

#[derive(Subcommand)]
pub(crate) enum Ddl {
    /// A table for each topic, and on it a view for each MySQL table.
    Flink {
        #[command(flatten)]
        tables: Tables,
        /// Where to start: earliest, latest, offsets as 0:42,1:7, or a time in RFC 3339.
        #[arg(long, default_value = "earliest", value_parser = start)]
        from: Start,
        /// End at the offsets that the topics have when a job starts.
        #[arg(long)]
        bounded: bool,
        /// Add a watermark, for rows that are at most this late.
        #[arg(long, value_name = "SECONDS")]
        watermark: Option<u32>,
        /// The column for the watermark, in place of the commit's time.
        #[arg(long, value_name = "COLUMN", requires = "watermark")]
        event_time: Option<String>,
        /// Add a sink table and an INSERT for each view, for Flink's ClickHouse connector.
        #[arg(long, value_name = "URL")]
        clickhouse_url: Option<String>,
    },
    /// A ReplacingMergeTree for each MySQL table, and what feeds it from Kafka.
    Clickhouse(Tables),
}

#[derive(Args)]
pub(crate) struct Infer {
    /// By default, standard input.
    #[arg(conflicts_with = "topic")]
    pub file: Option<PathBuf>,
    /// Read this topic. It needs --brokers or --config.
    #[arg(long, requires = "cluster")]
    pub topic: Option<String>,
    #[arg(long, group = "cluster", requires = "topic")]
    pub brokers: Option<String>,
    /// Take the brokers and their credentials from this config.
    #[arg(long, group = "cluster", requires = "topic")]
    pub config: Option<PathBuf>,
    /// Start where this consumer group stands, and leave it there. By default, a throw-away group at the start.
    #[arg(long, requires = "topic")]
    pub group: Option<String>,
    /// How many messages of the topic to read.
    #[arg(long, default_value_t = 1000)]
    pub samples: u64,
    /// Keep only these tables: globs on db.table, between commas.
    #[arg(long, value_delimiter = ',')]
    pub tables: Vec<String>,
    /// Print a table with a header.
    #[arg(long, group = "form")]
    pub table: bool,
    /// Print JSON.
    #[arg(long, group = "form")]
    pub json: bool,
    /// Print a CREATE TABLE with this name.
    #[arg(long, group = "form", value_name = "NAME")]
    pub create: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum Schema {
    /// Print the definitions that the checkpoint has.
    Show {
        #[command(flatten)]
        tables: Tables,
        /// Print JSON.
        #[arg(long)]
        json: bool,
    },
    /// Print the schema changes that the pipeline has followed.
    History {
        #[command(flatten)]
        tables: Tables,
        /// Print JSON.
        #[arg(long)]
        json: bool,
    },
    /// Hold Flink's CREATE TABLE statements, or what `ddl clickhouse` printed, against the source.
    Diff {
        #[command(flatten)]
        config: Target,
        #[arg(value_name = "FILE.sql")]
        file: PathBuf,
        /// Keep reporting as the source or the file changes.
        #[arg(long)]
        watch: bool,
        /// Print JSON, one report to a line.
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub(crate) struct Tail {
    #[command(flatten)]
    pub tables: Tables,
    /// Read this topic, in place of those of the tables.
    #[arg(long)]
    pub topic: Option<String>,
    /// start, end, an offset, or a time in RFC 3339.
    #[arg(long, default_value = "end", value_parser = read_from)]
    pub from: ReadFrom,
    /// Exit at the topics' present end.
    #[arg(long)]
    pub no_follow: bool,
    /// Exit after this many changes.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    pub limit: Option<u64>,
    /// Print one JSON object for each row.
    #[arg(long)]
    pub json: bool,
}

fn millis(text: &str) -> Option<i64> {
    chrono::DateTime::parse_from_rfc3339(text).ok().map(|time| time.timestamp_millis())
}

fn start(text: &str) -> Result<Start, &'static str> {
    let offset = |pair: &str| {
        pair.split_once(':')
            .and_then(|(at, offset)| Some((at.parse::<u16>().ok()?.into(), offset.parse().ok()?)))
    };
    match text {
        "earliest" | "start" => Some(Start::Earliest),
        "latest" | "end" => Some(Start::Latest),
        _ => millis(text).map(Start::Time).or_else(|| text.split(',').map(offset).collect::<Option<_>>().map(Start::Offsets)),
    }
    .ok_or("write earliest, latest, partition:offset between commas, or a time such as 2024-03-01T08:00:00+08:00")
}

fn read_from(text: &str) -> Result<ReadFrom, &'static str> {
    match text {
        "start" | "earliest" => Some(ReadFrom::Start),
        "end" | "latest" => Some(ReadFrom::End),
        _ => millis(text).map(ReadFrom::Time).or_else(|| text.parse().ok().map(ReadFrom::Offset)),
    }
    .ok_or("write start, end, an offset, or a time such as 2024-03-01T08:00:00+08:00")
}

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use tailrace_model::text::{self, limit};
use tailrace_model::{Code, Error, ReadBack, ReadFrom, Result, Stop, TableFilter, quote_name};

use clap::Args;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tailrace_consumer::sql::infer::Samples;
use tailrace_runtime::Output;
use tailrace_sink::{Kafka, KafkaOptions};

use super::output::{print, table};
use crate::logging::{one_line, printable};

fn bad(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::BadMessage, "cannot read the samples").cause(cause)
}

/// Fails once more has been read than is `left`.
struct Metered<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let Self(_, left) = &*self;
        left.set(left.get().checked_sub(count as u64).ok_or_else(|| text::too_large(limit::MESSAGE))?);
        Ok(count)
    }
}

fn read_text(options: &Infer, take: &mut dyn FnMut(&str)) -> Result<()> {
    let input =
        text::open(options.file.as_deref()).map_err(|error| bad(error).fix("check the file's path"))?;
    let left = Cell::new(limit::MESSAGE << 20);
    let input = BufReader::new(Metered(text::decoded(input), &left));
    for message in serde_json::Deserializer::from_reader(input).into_iter::<Box<RawValue>>() {
        take(
            message
                .map_err(|error| bad(error).fix("give it JSON objects, one after another or in a list"))?
                .get(),
        );
        left.set(limit::MESSAGE << 20);
    }
    Ok(())
}

/// Returns the brokers.
fn read_topic(options: &Infer, topic: &str, take: &mut dyn FnMut(&str)) -> Result<String> {
    let cluster = match options
        .config
        .as_deref()
        .map(crate::config::load)
        .transpose()?
        .and_then(|mut all| Some(all.pop()?.output))
    {
        Some(Output::Kafka(cluster)) => cluster,
        Some(_) => {
            return Err(Error::new(Code::Config, "that config names no brokers").fix("use `--brokers`"));
        }
        None => {
            KafkaOptions { brokers: options.brokers.clone().unwrap_or_default(), ..KafkaOptions::default() }
        }
    };
    let reader = Kafka::new("infer", &cluster, &Stop::default()).group_reader(options.group.as_deref())?;
    let extent = reader.extent(topic)?;
    let mut left = options.samples;
    if extent.partitions.is_empty() {
        return Err(Error::new(Code::Config, format!("there is no topic `{topic}`")).fix("correct `--topic`"));
    }
    let from = if options.group.is_some() { ReadFrom::Group } else { ReadFrom::Start };
    let _ = reader.read(&extent, from, &mut |message| {
        let Some(value) = message.value else { return Ok(ControlFlow::Continue(())) };
        let json: &RawValue = serde_json::from_slice(value).map_err(|_| {
            bad(format_args!(
                "the message at offset {} of partition {} is not JSON",
                message.offset, message.partition
            ))
            .fix("a topic in Avro or Protobuf has its schema in the registry")
        })?;
        take(json.get());
        left = left.saturating_sub(1);
        Ok(if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(cluster.brokers)
}

pub(crate) fn infer(options: &Infer) -> Result<ExitCode> {
    let is_wanted = |table: &str| {
        options.tables.is_empty()
            || options.tables.iter().any(|glob| TableFilter::default().matches(glob, table))
    };
    let mut samples = Samples::default();
    let mut take = |json: &str| samples.add(json, &is_wanted);
    let brokers = match &options.topic {
        Some(topic) => read_topic(options, topic, &mut take)?,
        None => read_text(options, &mut take).map(|()| "127.0.0.1:9092".to_owned())?,
    };
    let fix = "give it messages with rows; a consumer group that has read everything has none left";
    let (found, others) = samples.finish().ok_or_else(|| bad("none of them has a row").fix(fix))?;
    tracing::info!("{}; rows: {}", found.format, found.rows);
    if others > 0 {
        tracing::warn!("rows in another envelope, left out: {others}");
    }
    if found.tables.len() > 1 {
        tracing::warn!(
            "the fields of {} are merged; `--tables` keeps one",
            one_line(&Vec::from_iter(found.tables.iter().cloned()).join(", "))
        );
    }
    let fields = found.fields.iter().map(|(name, ty)| (name, ty.to_string()));
    print(&if options.json {
        let fields = Value::from_iter(fields.map(|(name, ty)| json!({"name": name, "type": ty})));
        format!("{:#}", json!({"format": found.format, "rows": found.rows, "fields": fields}))
    } else if let Some(name) = &options.create {
        printable(&found.statement(name, options.topic.as_ref().unwrap_or(name), &brokers))
    } else if options.table {
        let header = vec!["field".to_owned(), "type".to_owned()];
        table(
            &[header].into_iter().chain(fields.map(|(name, ty)| vec![name.clone(), ty])).collect::<Vec<_>>(),
        )
    } else {
        let is_bare = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let line = |(name, ty): (&String, String)| {
            one_line(&format!("{} {ty}", if is_bare(name) { name.clone() } else { quote_name(name) })) + "\n"
        };
        fields.map(line).collect()
    })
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

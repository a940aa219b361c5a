use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tailrace_model::text::{self, limit};
use tailrace_model::{Code, Error, ReadBack, ReadFrom, Result, Stop, TableFilter};

use clap::Args;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tailrace_consumer::sql::System;
use tailrace_consumer::sql::infer::Samples;
use tailrace_runtime::Output;
use tailrace_sink::{Kafka, KafkaOptions};

use super::infer_from::Form;
use super::output::print;
use crate::logging::one_line;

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

/// What holds a topic, its address, and the topic's name there.
type Place = (System, String, String);

fn open(options: &Infer, topic: &str) -> Result<(Box<dyn ReadBack>, Place)> {
    let kafka = |cluster: &KafkaOptions| {
        let reader = Kafka::new("infer", cluster, &Stop::default()).group_reader(options.group.as_deref())?;
        Ok((Box::new(reader) as _, (System::Kafka, cluster.brokers.clone(), topic.to_owned())))
    };
    let Some(settings) =
        options.config.as_deref().map(crate::config::load).transpose()?.and_then(|mut all| all.pop())
    else {
        return kafka(&KafkaOptions {
            brokers: options.brokers.clone().unwrap_or_default(),
            ..KafkaOptions::default()
        });
    };
    if let Output::Kafka(cluster) = &settings.output {
        return kafka(cluster);
    }
    let no_brokers = || Error::new(Code::Config, "that config names no brokers").fix("use `--brokers`");
    let (system, address, _) = super::published::system(&settings).ok_or_else(no_brokers)?;
    let reader = settings.connector(&Stop::default()).reader()?.ok_or_else(no_brokers)?;
    Ok((reader, (system, address, settings.output.own_name(topic))))
}

fn read_topic(options: &Infer, topic: &str, take: &mut dyn FnMut(&str)) -> Result<Place> {
    let (reader, place) = open(options, topic)?;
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
    Ok(place)
}

pub(crate) fn infer(options: &Infer) -> Result<ExitCode> {
    let form = match options {
        Infer { json: true, .. } => Form::Json,
        Infer { table: true, .. } => Form::Table,
        Infer { create: Some(name), .. } => Form::Create(name.as_deref()),
        _ => Form::Lines,
    };
    if let Some(from) = &options.from {
        return super::infer_from::infer(from, options.file.as_deref().and_then(Path::to_str), form);
    }
    let name = options.create.clone().flatten().or(options.topic.clone()).unwrap_or("samples".to_owned());
    let is_wanted = |table: &str| {
        options.tables.is_empty()
            || options.tables.iter().any(|glob| TableFilter::default().matches(glob, table))
    };
    let mut samples = Samples::default();
    let mut take = |json: &str| samples.add(json, &is_wanted);
    let (system, brokers, topic) = match &options.topic {
        Some(topic) => read_topic(options, topic, &mut take)?,
        None => read_text(options, &mut take)
            .map(|()| (System::Kafka, "127.0.0.1:9092".to_owned(), name.clone()))?,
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
    let fields = found.fields.iter().map(|(name, ty)| (name.clone(), ty.to_string()));
    print(&match form {
        Form::Json => {
            let fields = Value::from_iter(fields.map(|(name, ty)| json!({"name": name, "type": ty})));
            format!("{:#}", json!({"format": found.format, "rows": found.rows, "fields": fields}))
        }
        Form::Create(_) => super::ddl::sql_for_output(
            found.statement(&name, &system, &brokers, &topic).ok_or_else(|| {
                Error::new(
                    Code::Config,
                    "Flink's connector for RocketMQ has no formats, and so no table with these fields",
                )
                .fix("`tailrace ddl flink` prints views that take them out of its messages")
            })?,
        ),
        form => super::infer_from::listing(fields, form),
    })
}

#[derive(Args)]
pub(crate) struct Infer {
    /// The samples, by default on standard input; or with --from, a table's name.
    #[arg(conflicts_with = "topic", value_name = "FILE|TABLE")]
    pub file: Option<PathBuf>,
    /// Describe a table in a file of Flink's SQL, or in a store: mysql://, elasticsearch://, opensearch://, hbase://,
    /// kudu://, iceberg:// or oracle://. Its password can be in TAILRACE_STORE_PASSWORD.
    #[arg(long, value_name = "URL|FILE.sql", conflicts_with_all = ["topic", "tables"])]
    pub from: Option<String>,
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
    /// Print a CREATE TABLE, with this name or the table's own.
    #[arg(long, group = "form", value_name = "NAME")]
    pub create: Option<Option<String>>,
}

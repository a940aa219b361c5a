use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Subcommand;
use tailrace_consumer::sql::flink::{FlinkOptions, Start};
use tailrace_consumer::sql::{PublishedSchema, Script, System, clickhouse, flink};
use tailrace_model::{Code, Error, Result, TableName};
use tailrace_runtime::{Settings, SourceInspector};
use tailrace_store::Store;

use super::output::print;
use super::published;
use super::target::{Tables, millis};
use crate::logging::printable;

/// Fails for a pipeline that no SQL can be written for. `knows` is asked about what holds its topics.
pub(super) fn require_json_topics(
    settings: &Settings,
    command: &str,
    knows: fn(&System) -> bool,
) -> Result<()> {
    published::system(settings)
        .filter(|(system, ..)| knows(system))
        .ok_or_else(|| Settings::needs_kafka(command))?;
    require_json(settings, command)
}

/// A store, with the password in the environment if its URL has none.
pub(super) fn store(url: &str) -> Result<Box<dyn Store>> {
    tailrace_store::open(
        url,
        std::env::var("TAILRACE_STORE_PASSWORD").ok().filter(|own| !own.is_empty()).as_deref(),
    )
}

pub(super) fn require_json(settings: &Settings, command: &str) -> Result<()> {
    if settings.format.envelope.is_binary() {
        return Err(Error::new(Code::Config, format!("{command} knows only the JSON envelopes"))
            .fix("take the schemas from the registry, or choose another `format.envelope`"));
    }
    let has_own_labels = settings.renames.iter().any(|rename| rename.label.is_some());
    if settings.format.envelope == tailrace_format::Envelope::FlatJson
        && (settings.format.is_typed() || has_own_labels)
    {
        return Err(Error::new(
            Code::Config,
            format!("{command} knows flat-json only with no schemas and no `shard_from`"),
        )
        .fix("write that SQL by hand, or choose another `format.envelope`"));
    }
    Ok(())
}

/// One published for all the pipelines of a config, and the tables that the patterns mean.
pub(super) fn look(all: &[Settings], patterns: &[String]) -> Result<(PublishedSchema, Vec<TableName>)> {
    let mut inspector = SourceInspector::connect(&all[0])?;
    let mut published = published::schema(&all[0], &mut inspector)?;
    for settings in &all[1..] {
        for difference in
            published.merge(published::schema(settings, &mut SourceInspector::connect(settings)?)?)
        {
            tracing::warn!(
                "{} differs from an earlier shard in {}, which that one decides",
                settings.name,
                printable(&difference)
            );
        }
    }
    let names = published.tables.iter().map(|table| &table.table.name);
    let chosen = inspector.filter().choose(patterns, names).map_err(Error::no_table)?;
    Ok((published, chosen))
}

/// A file gets names exactly, and a terminal safely.
pub(super) fn sql_for_output(sql: String) -> String {
    if std::io::stdout().is_terminal() { printable(&sql) } else { sql }
}

/// The warnings go to the log.
pub(super) fn print_script(script: &Script) -> Result<ExitCode> {
    for warning in &script.warnings {
        tracing::warn!("{}", printable(warning));
    }
    print(&sql_for_output(script.text()))
}

pub(crate) fn ddl(command: &Ddl) -> Result<ExitCode> {
    let (Ddl::Flink { tables: Tables { config, patterns }, .. }
    | Ddl::Clickhouse(Tables { config, patterns })) = command;
    let all = config.all()?;
    let knows: fn(&System) -> bool =
        if let Ddl::Flink { .. } = command { |_| true } else { |system| *system == System::Kafka };
    require_json_topics(&all[0], "this command", knows)?;
    let (published, chosen) = look(&all, patterns)?;
    let published = published::with_own_names(published, &all[0].output);
    if let Some([name, _]) = chosen.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(Error::new(Code::Config, format!("`{name}` has a topic for each shard"))
            .fix("choose one with `--shard`, or take `{shard}` out of its topic"));
    }
    if chosen.is_empty() {
        return Err(Error::no_table("*"));
    }
    let is_chosen = |name: &TableName| chosen.binary_search(name).is_ok();
    let Ddl::Flink { from, bounded, watermark, event_time, clickhouse_url, into, .. } = command else {
        return print_script(&clickhouse::script(&published, &is_chosen));
    };
    if clickhouse_url.as_ref().is_some_and(|url| url.contains('@') || url.to_lowercase().contains("password"))
    {
        return Err(Error::new(Code::Config, "`--clickhouse-url` has credentials in it")
            .fix("leave them out, and add 'username' and 'password' to the sink table"));
    }
    let start = from.clone();
    let event_time = event_time.clone();
    let clickhouse_url = clickhouse_url.clone();
    let (bounded, watermark, is_copied) = (*bounded, *watermark, into.is_some());
    let options = FlinkOptions { start, bounded, watermark, event_time, is_copied, clickhouse_url };
    let (mut script, views) = flink::script(&published, &is_chosen, &options);
    if let Some(url) = into {
        tailrace_store::add_copies(&*store(url)?, &published, &views, &mut script)?;
    }
    print_script(&script)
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
        /// End at the offsets that the topics have when a job starts. It needs Flink's Kafka connector 3.3.0 or later.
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
        /// Add the sink tables and the INSERTs that keep this store equal to the topics. `infer --help` lists the URLs.
        #[arg(long, value_name = "URL", conflicts_with = "clickhouse_url")]
        into: Option<String>,
    },
    /// A ReplacingMergeTree for each MySQL table, and what feeds it from Kafka.
    Clickhouse(Tables),
}

pub(super) fn start(text: &str) -> Result<Start, &'static str> {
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

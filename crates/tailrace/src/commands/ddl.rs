use std::io::IsTerminal;
use std::process::ExitCode;

use tailrace_format::sql::flink::Wishes;
use tailrace_format::sql::{Pravega, PublishedSchema, Script, clickhouse, flink};
use tailrace_model::{Code, Error, Result, TableName};
use tailrace_runtime::{Settings, SourceInspector};
use tailrace_sink::{PravegaOptions, stream_name};

use super::published;
use crate::cli::{Ddl, Tables};
use crate::logging::printable;

/// Fails for a pipeline that no SQL can be written for.
pub(super) fn require_json_topics(settings: &Settings, command: &str) -> Result<()> {
    settings.require_topics(command)?;
    require_json(settings, command)
}

pub(super) fn require_json(settings: &Settings, command: &str) -> Result<()> {
    if settings.format.envelope.is_binary() {
        return Err(Error::new(Code::Config, format!("{command} knows only the JSON envelopes"))
            .fix("take the schemas from the registry, or choose another `format.envelope`"));
    }
    Ok(())
}

/// One feed for all the pipelines of a config, and the tables that the patterns mean.
pub(super) fn look(all: &[Settings], patterns: &[String]) -> Result<(PublishedSchema, Vec<TableName>)> {
    let mut inspector = SourceInspector::connect(&all[0])?;
    let mut feed = published::schema(&all[0], &mut inspector)?;
    for settings in &all[1..] {
        for difference in feed.merge(published::schema(settings, &mut SourceInspector::connect(settings)?)?) {
            tracing::warn!(
                "{} differs from an earlier shard in {}, which that one decides",
                settings.name,
                printable(&difference)
            );
        }
    }
    let names = feed.tables.iter().map(|table| &table.table.name);
    let chosen = inspector.filter().choose(patterns, names).map_err(Error::no_table)?;
    Ok((feed, chosen))
}

/// The warnings go to the log. A file gets names exactly, and a terminal safely.
pub(super) fn print_script(script: &Script) -> Result<ExitCode> {
    script.warnings.iter().for_each(|warning| tracing::warn!("{}", printable(warning)));
    super::print(&if std::io::stdout().is_terminal() { printable(&script.text()) } else { script.text() })
}

pub(crate) fn ddl(command: &Ddl) -> Result<ExitCode> {
    let (Ddl::Flink { tables: Tables { config, patterns }, .. }
    | Ddl::Clickhouse(Tables { config, patterns })) = command;
    let all = config.all()?;
    let pravega = all[0].output.pravega_options().filter(|_| matches!(command, Ddl::Flink { .. }));
    if pravega.is_some() {
        require_json(&all[0], "`ddl`")
    } else {
        require_json_topics(&all[0], "this command")
    }?;
    let (mut feed, chosen) = look(&all, patterns)?;
    if let Some(PravegaOptions { controller, scope, .. }) = pravega.cloned() {
        let header = all[0]
            .registry
            .as_ref()
            .and_then(|registry| registry.groups.as_ref())
            .is_some_and(|groups| groups.header);
        feed.pravega = Some(Pravega { controller, scope, header });
        let topics = feed
            .tables
            .iter_mut()
            .map(|table| &mut table.topic)
            .chain(feed.notices.iter_mut().map(|(topic, _)| topic));
        topics.for_each(|topic| *topic = stream_name(topic));
    }
    if let Some([name, _]) = chosen.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(Error::new(Code::Config, format!("`{name}` has a topic for each shard"))
            .fix("choose one with `--shard`, or take `{shard}` out of its topic"));
    }
    if chosen.is_empty() {
        return Err(Error::no_table("*"));
    }
    let is_chosen = |name: &TableName| chosen.binary_search(name).is_ok();
    let Ddl::Flink { from, bounded, watermark, event_time, clickhouse_url, .. } = command else {
        return print_script(&clickhouse::script(&feed, &is_chosen));
    };
    if clickhouse_url.as_ref().is_some_and(|url| url.contains('@') || url.to_lowercase().contains("password"))
    {
        return Err(Error::new(Code::Config, "`--clickhouse-url` has credentials in it")
            .fix("leave them out, and add 'username' and 'password' to the sink table"));
    }
    let (start, event_time, clickhouse_url) = (from.clone(), event_time.clone(), clickhouse_url.clone());
    print_script(&flink::script(
        &feed,
        &is_chosen,
        &Wishes { start, bounded: *bounded, watermark: *watermark, event_time, clickhouse_url },
    ))
}

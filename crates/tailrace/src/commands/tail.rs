use std::collections::BTreeSet;
use std::io::Write;
use std::ops::ControlFlow;
use std::process::ExitCode;

use clap::Args;
use console::Style;
use serde_json::json;
use tailrace_consumer::read_message;
use tailrace_format::canonical::DecodedChange;
use tailrace_format::{Envelope, Members, PublishedTable, SERVER_FIELD};
use tailrace_model::{ReadFrom, Received, Result};
use tailrace_runtime::{Output, Settings};

use super::output::{printed, succeed_on_signals};
use super::target::{Tables, millis, reader};
use crate::logging::{has_colour, is_unsafe, one_line};

struct Screen<'a> {
    options: &'a Tail,
    settings: &'a Settings,
    tables: Vec<PublishedTable>,
    has_colour: bool,
    shown: u64,
}

/// JSON that says the same with no character that a terminal would act on.
fn safe_json(json: &str) -> String {
    let safe = |c: char| match c {
        '\n' | '\r' | '\t' => " ".to_owned(),
        _ if is_unsafe(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    json.chars().map(safe).collect()
}

impl Screen<'_> {
    /// `other` is an update's other row.
    fn line(
        &self,
        message: &Received<'_>,
        table: &str,
        kind: &str,
        row: &Members<'_>,
        other: Option<&Members<'_>>,
    ) -> String {
        let format = &self.settings.format;
        let is_added = |name: &str| {
            format.envelope == Envelope::ChangelogJson
                && (name == format.db_field || name == format.table_field)
        };
        let differs = |name: &str, json: &str| {
            other.is_some_and(|other| !other.iter().any(|member| member == (name, json)))
        };
        let columns = || row.iter().filter(|(name, _)| !is_added(name));
        if self.options.json {
            let changed: Vec<_> =
                columns().filter(|(name, json)| differs(name, json)).map(|(name, _)| name).collect();
            let Received { topic, partition, offset, time, .. } = message;
            let head = json!({"topic": topic, "partition": partition, "offset": offset, "time": time, "table": table, "kind": kind, "changed": changed});
            let members: Vec<_> = columns().map(|(name, json)| format!("{}:{json}", json!(name))).collect();
            return safe_json(&format!(
                "{},\"row\":{{{}}}}}",
                head.to_string().trim_end_matches('}'),
                members.join(",")
            ));
        }
        let plain = Style::new().force_styling(self.has_colour);
        let tone = if kind.starts_with('+') { plain.clone().green() } else { plain.clone().red() };
        let cell = |(name, json): (&str, &str)| match format!("{}={}", one_line(name), safe_json(json)) {
            text if differs(name, json) => format!(" {}", tone.clone().bold().apply_to(format!("*{text}"))),
            text => format!(" {text}"),
        };
        let time = chrono::DateTime::from_timestamp_millis(message.time)
            .unwrap_or_default()
            .to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
        let time = if message.time == 0 { String::new() } else { time + " " };
        let place = format!("{time}{}:{}", message.partition, message.offset);
        format!(
            "{} {} {}{}",
            plain.dim().apply_to(place),
            one_line(table),
            tone.apply_to(kind),
            columns().map(cell).collect::<String>()
        )
    }

    /// The name that a message gives its table, or else that of its topic's one table.
    fn table(&self, owner: &str, topic: &str) -> String {
        if let Some(shard) = owner.strip_prefix('\0') {
            return shard.strip_prefix(&format!("{}.", self.settings.prefix)).unwrap_or(shard).to_owned();
        }
        let mut tables =
            self.tables.iter().filter(|table| owner.is_empty() && (table.topic == topic || topic.is_empty()));
        match (tables.next(), tables.next()) {
            (Some(only), None) => only.table.name.to_string(),
            _ if owner.is_empty() => topic.to_owned(),
            _ => owner.replacen('\0', ".", 1),
        }
    }

    fn is_another_shards(&self, row: &Members<'_>) -> bool {
        let chosen =
            if self.options.tables.config.names_shard() { self.settings.shard.as_deref() } else { None };
        chosen.is_some_and(|chosen| {
            row.iter().any(|(name, json)| name == SERVER_FIELD && json.trim_matches('"') != chosen)
        })
    }

    fn show(&mut self, message: &Received<'_>) -> Result<ControlFlow<()>> {
        let mut lines = Vec::new();
        let mut changes = 0;
        let patterns = &self.options.tables.patterns;
        let is_flat = self.settings.format.envelope == Envelope::FlatJson;
        let is_read =
            read_message(&self.settings.format, message.key, message.value, &mut |owner, change| {
                let table = self.table(owner, message.topic);
                if !patterns.is_empty()
                    && !patterns.iter().any(|pattern| self.settings.filter.matches(pattern, &table))
                {
                    return;
                }
                if let DecodedChange::Change { before, after, .. } = &change
                    && after.as_ref().or(before.as_ref()).is_some_and(|row| self.is_another_shards(row))
                {
                    return;
                }
                let mut add =
                    |kind, row: &Members<'_>, other| lines.push(self.line(message, &table, kind, row, other));
                match &change {
                    DecodedChange::Change { before: Some(before), after: Some(after), .. } => {
                        add("-U", before, Some(after));
                        add("+U", after, Some(before));
                    }
                    DecodedChange::Change { before: Some(row), .. } => add("-D", row, None),
                    DecodedChange::Change { after: Some(row), .. } => {
                        add(if is_flat { "+U" } else { "+I" }, row, None)
                    }
                    _ => add("TRUNCATE", &Members::default(), None),
                }
                changes += 1;
            });
        if !is_read {
            tracing::warn!("{message}, is not in this envelope");
        }
        self.shown += changes;
        let written = lines.iter().try_for_each(|line| writeln!(std::io::stdout(), "{line}"));
        let is_over = written.is_err() || self.options.limit.is_some_and(|limit| self.shown >= limit);
        printed(written).map(|_| if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}

pub(crate) fn tail(options: &Tail) -> Result<ExitCode> {
    let all = options.tables.config.all()?;
    let settings = &all[0];
    if settings.output.pravega_options().is_some() {
        super::ddl::require_json(settings, "`tail` on Pravega")?;
    }
    let reader = reader(settings, "`tail`")?;
    // A named topic can be read while MySQL is down.
    let (tables, topics) = match &options.topic {
        Some(topic) => (Vec::new(), vec![topic.clone()]),
        None => {
            let (published, chosen) = super::ddl::look(&all, &options.tables.patterns)?;
            let topics = published
                .tables
                .iter()
                .filter(|table| chosen.contains(&table.table.name))
                .map(|table| table.topic.clone());
            // A file has all topics in one order.
            let is_file = matches!(settings.output, Output::File { .. });
            let topics =
                if is_file { vec![String::new()] } else { Vec::from_iter(topics.collect::<BTreeSet<_>>()) };
            (published.tables, topics)
        }
    };
    let mut screen =
        Screen { options, settings, tables, has_colour: has_colour(&std::io::stdout()), shown: 0 };
    if !options.no_follow {
        succeed_on_signals();
        tracing::info!("following topics: {}", topics.len());
        reader.follow(&topics, options.from, &mut |message| screen.show(&message))?;
        return Ok(ExitCode::SUCCESS);
    }
    for topic in &topics {
        if reader.read(&reader.extent(topic)?, options.from, &mut |message| screen.show(&message))?.is_break()
        {
            break;
        }
    }
    Ok(ExitCode::SUCCESS)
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

fn read_from(text: &str) -> Result<ReadFrom, &'static str> {
    match text {
        "start" | "earliest" => Some(ReadFrom::Start),
        "end" | "latest" => Some(ReadFrom::End),
        _ => millis(text).map(ReadFrom::Time).or_else(|| text.parse().ok().map(ReadFrom::Offset)),
    }
    .ok_or("write start, end, an offset, or a time such as 2024-03-01T08:00:00+08:00")
}

use std::cell::Cell;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::ProgressBar;
use serde_json::json;
use tailrace_model::Result;
use tailrace_runtime::compare::{self, Comparison, Finding, Stretch};
use tailrace_runtime::{RewindTo, Settings, Startup};

use super::output::{print, table};
use super::rewind;
use super::target::{Report, each};
use crate::json::merged;
use crate::logging::{Log, one_line};

const USUAL_TIME: Duration = Duration::from_secs(60);
const LOG_EVERY: Duration = Duration::from_secs(5);

#[derive(Args)]
pub(crate) struct Compare {
    #[command(flatten)]
    pub report: Report,
    /// Begin at this time, position or GTID set [default: the position in `source.startup`, or else now].
    #[arg(long, value_name = "POINT", value_parser = start)]
    pub from: Option<Startup>,
    /// Follow the binlog for this long, as in 10m [default: 1m from now, or else just to its end].
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub time: Option<Duration>,
    /// How long the other program may stand still before what it has not sent counts as missing.
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = humantime::parse_duration)]
    pub patience: Duration,
    /// Read this topic of the other program too.
    #[arg(long, value_name = "NAME")]
    pub topic: Vec<String>,
}

fn start(text: &str) -> Result<Startup, String> {
    Ok(match rewind::target(text)? {
        RewindTo::Time(time) => Startup::Time(time),
        RewindTo::Position(position) => Startup::Position(position),
        RewindTo::After(gtids) => Startup::After(gtids),
        RewindTo::Gtid(_) => {
            return Err("write all that comes before it as a set, such as UUID:1-99".to_owned());
        }
    })
}

pub(crate) fn compare(options: &Compare, log: &Log) -> Result<ExitCode> {
    each(&options.report, log, |settings| compare_one(settings, options, log))
}

fn compare_one(settings: &Settings, options: &Compare, log: &Log) -> Result<ExitCode> {
    let has_place = !matches!(settings.startup, Startup::Initial | Startup::Latest | Startup::Earliest);
    let from = options.from.clone().or(has_place.then(|| settings.startup.clone()));
    let time = options.time.unwrap_or(if from.is_some() { Duration::ZERO } else { USUAL_TIME });
    let stretch = Stretch { from, time, patience: options.patience, topics: options.topic.clone() };

    let line = log.bars.add(ProgressBar::new_spinner());
    let logged_at = Cell::new(None::<Instant>);
    let found = compare::compare(settings, &stretch, &|text| {
        if !line.is_hidden() {
            line.set_message(text);
        } else if logged_at.get().is_none_or(|time| time.elapsed() >= LOG_EVERY) {
            tracing::info!("{text}");
            logged_at.set(Some(Instant::now()));
        }
    });
    line.finish_and_clear();
    let found = found?;
    print(&match options.report.json {
        true => format!("{:#}", merged(json!({"name": settings.name, "ok": found.is_fine()}), json!(found))),
        false => describe(&found),
    })?;
    Ok(if found.is_fine() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn finding(table: &str, Finding { kind, name, known, count, examples }: &Finding) -> Vec<String> {
    let subject = format!("{table}: {} {name}", json!(kind).as_str().unwrap_or_default());
    let verdict =
        known.map_or(String::new(), |fault| format!("; a known fault of the other program: {fault}"));
    let mut lines = vec![format!("{}; messages: {count}{verdict}", subject.trim_end())];
    for example in examples {
        let [ours, theirs] =
            [&example.tailrace, &example.live].map(|side| side.as_deref().unwrap_or("nothing"));
        let values = (example.tailrace.is_some() || example.live.is_some())
            .then(|| format!("Tailrace has {ours}, the topic {theirs}"));
        let parts = [example.key.clone(), values, example.at.as_ref().map(|at| format!("({at})"))];
        lines.push(format!("    {}", Vec::from_iter(parts.into_iter().flatten()).join("  ")));
    }
    lines
}

fn describe(found: &Comparison) -> String {
    let findings =
        found.tables.iter().flat_map(|(name, own)| own.findings.iter().flat_map(|own| finding(name, own)));
    let findings: String = findings.map(|line| format!("{}\n", one_line(&line))).collect();
    let mut rows = vec![
        ["table", "messages", "equal", "known", "different", "missing", "extra"].map(str::to_owned).to_vec(),
    ];
    for (name, own) in &found.tables {
        let counts = [own.messages(), own.equal, own.known, own.different, own.missing, own.extra]
            .map(|count| count.to_string());
        let skipped = own.skipped.as_ref().map(|reason| format!("not compared to the end: {reason}"));
        rows.push([name.clone()].into_iter().chain(counts).chain(skipped).collect());
    }
    let conclusion = match found.tables.values().map(|own| own.differences()).sum::<u64>() {
        0 if found.is_fine() && findings.is_empty() => "the messages are the same".to_owned(),
        0 if found.is_fine() => "the messages are the same, but for the other program's known faults".to_owned(),
        0 if found.tables.values().any(|own| own.skipped.is_some()) => "not every table could be compared".to_owned(),
        0 => "no captured table has changed, so nothing was compared; give `--for` more time, or an earlier `--from`".to_owned(),
        count => format!("messages that differ: {count}"),
    };
    let gap = if findings.is_empty() { "" } else { "\n" };
    format!("{findings}{gap}{}\nfrom {} to {}, {conclusion}", table(&rows), found.from, found.to)
}

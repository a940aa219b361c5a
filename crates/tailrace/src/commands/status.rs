use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::HumanBytes;
use serde_json::json;
use tailrace_model::{Code, Error, ErrorReport, Result, Stop, Warning, WarningKind, span};
use tailrace_runtime::{
    Backlog, CheckpointStore, Control, Phase, Settings, Side, SledStore, Status, WarningCount,
};
use tailrace_state::{Checkpoint, Verified};

use super::output::print;
use super::target::{Report, each};
use crate::deadline::within;
use crate::logging::{Log, printable};

const SERVER_TIME: Duration = Duration::from_secs(3);
const KAFKA_TIME: Duration = Duration::from_secs(10);

pub(crate) fn status(report: &Report, log: &Log) -> Result<ExitCode> {
    each(report, log, |settings| show(settings, report, false))
}

fn stored(settings: &Settings, asks_kafka: bool) -> Result<Option<Checkpoint>> {
    if asks_kafka {
        return tailrace_runtime::read_checkpoint(settings);
    }
    let is_here = SledStore::is_used(&settings.folder);
    if is_here { CheckpointStore::lock(settings, &Stop::default())?.read_local() } else { Ok(None) }
}

/// What the control records say of a pipeline that does not run on this machine.
#[derive(Default)]
struct Reported {
    is_running: bool,
    status: Option<Status>,
    is_paused: bool,
}

fn reported(settings: &Settings) -> Result<Reported> {
    let settings = settings.clone();
    within(KAFKA_TIME, move |stop| {
        let mut control = Control::open(&settings, stop)?;
        let running = control.running()?;
        let (last, is_paused) = control.last_report()?;
        Ok(Reported { is_running: running.is_some(), status: running.or(last), is_paused })
    })
    .unwrap_or_else(|| Err(Error::new(Code::KafkaConnection, "Kafka does not answer")))
}

/// Whether the pipeline runs, and how it stands.
fn look(settings: &Settings) -> Result<(bool, Status)> {
    let local = Status::read(&settings.folder);
    if SledStore::is_locked(&settings.folder) {
        return Ok((true, local.unwrap_or_default()));
    }
    let reported = match reported(settings) {
        Ok(Reported { is_running: true, status: Some(status), .. }) => return Ok((true, status)),
        Err(error) if error.is_passing() || error.code() == Code::NoCheckpoint => {
            tracing::warn!(
                "{}; this shows only what this machine knows, and it may be running on another",
                error.summary()
            );
            None
        }
        other => Some(other?),
    };
    let asks_kafka = reported.is_some() && settings.output.traits().stores_checkpoint;
    let Reported { status, is_paused, .. } = reported.unwrap_or_default();
    let mut status = status.or(local).unwrap_or_default();
    match stored(settings, asks_kafka) {
        // sled can't be opened without writing.
        Err(error) if error.code() == Code::Disk && status.checkpoint.is_some() => {
            tracing::warn!("{}; showing what the pipeline last reported", error.summary());
        }
        // The checkpoint is on the pipeline's machine.
        Ok(None) if !asks_kafka && !SledStore::is_used(&settings.folder) => {}
        checkpoint => status.show(&checkpoint?.unwrap_or_default()),
    }
    status.backlog = Backlog::default();
    status.stalled = false;
    status.paused = is_paused;
    if status.phase != Phase::Failed {
        status.bottleneck = None;
        status.phase = match is_paused {
            _ if tailrace_runtime::worker_dirs::is_taken(&settings.folder) => Phase::Standby,
            true => Phase::Paused,
            false => Phase::Stopped,
        };
    }
    Ok((false, status))
}

/// Asks the server, since what a frozen process last wrote still looks well.
fn measure(settings: &Settings, status: &mut Status) {
    let (Some(resume), Some(position)) = (status.checkpoint.clone(), status.position.clone()) else { return };
    let settings = settings.clone();
    match within(SERVER_TIME, move |_| {
        tailrace_runtime::measure_backlog(&settings, &resume.server, &position)
    }) {
        Some(Ok(backlog)) => status.backlog = backlog,
        Some(Err(error)) => tracing::warn!("the lag is not measured: {}", error.summary()),
        None => tracing::warn!("the lag is not measured: MySQL does not answer"),
    }
}

fn moment(seconds: i64) -> String {
    chrono::DateTime::from_timestamp(seconds, 0).unwrap_or_default().to_string()
}

fn dated(fault: &ErrorReport) -> String {
    format!("{}\n{fault}", moment(fault.time))
}

fn way_back(table: &str) -> String {
    format!(
        "run `tailrace verify CONFIG {table} --repair`, or `tailrace snapshot CONFIG {table}`, to bring it back"
    )
}

fn warning_lines(warnings: &[WarningCount]) -> Vec<String> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for warning in warnings.iter().filter(|warning| warning.kind != WarningKind::SetAside.as_str()) {
        kinds.entry(&warning.kind).or_default().push(warning);
    }
    let line = |warning: &&WarningCount| {
        let table = warning.table.as_ref().map(|table| format!(" `{table}`")).unwrap_or_default();
        format!("[{}]{table} ({}): {}", warning.kind, warning.count, warning.text)
    };
    let lines = |(kind, all): (&String, Vec<&WarningCount>)| {
        if all.len() <= Warning::LISTED {
            return all.iter().map(line).collect();
        }
        let tables = Vec::from_iter(all.iter().filter_map(|warning| warning.table.clone()));
        vec![Warning::summary(
            kind,
            all.iter().map(|warning| warning.count as usize).sum(),
            &tables,
            &all[0].text,
        )]
    };
    kinds.into_iter().flat_map(lines).collect()
}

fn backlog_lines(status: &Status) -> Vec<(&'static str, String)> {
    let Backlog { head, lag_seconds, lag_bytes, purge_seconds, purged } = &status.backlog;
    let mut lines = Vec::new();
    if let (Some(seconds), Some(bytes), Some(head)) = (lag_seconds, lag_bytes, head) {
        let age = if *seconds < 10.0 { format!("{seconds:.1} seconds") } else { span(*seconds as u64) };
        lines.push(("lag", format!("{age}, {} behind {head}", HumanBytes(*bytes))));
    }
    lines.extend(head.as_ref().map(|_| {
        let text = match purge_seconds {
            _ if *purged => {
                "the file that it needs is gone; `tailrace check` says what can be done".to_owned()
            }
            Some(0) => "the file that it needs is due, and goes when the server starts its next".to_owned(),
            Some(seconds) => format!("{} left before the file that it needs may go", span(*seconds)),
            None => "the server names no time at which the binlog goes".to_owned(),
        };
        ("purge", text)
    }));
    let bottleneck = match (status.bottleneck, status.phase) {
        (Some(Side::Source), _) => Some("source: it waits for MySQL"),
        (Some(Side::Sink), _) => Some("sink: it waits for its messages to be taken"),
        (Some(Side::Limit), _) => Some("limit: it keeps to `snapshot.rows_per_second`"),
        (Some(Side::Tailrace), _) => Some("tailrace: its own work, or its machine"),
        (None, Phase::Streaming) if lag_seconds.is_some_and(|lag| lag > 10.0) => {
            Some("tailrace: the process does not report")
        }
        (None, Phase::Streaming) => Some("none: it keeps up"),
        (None, _) => None,
    };
    lines.extend(bottleneck.map(|text| ("bottleneck", text.to_owned())));
    lines
}

pub(super) fn show(settings: &Settings, report: &Report, is_state: bool) -> Result<ExitCode> {
    let (is_running, mut status) = look(settings)?;
    if !is_state {
        measure(settings, &mut status);
    }
    let differences = if is_running && !status.config.is_empty() {
        settings.differences(&status.config)
    } else {
        Vec::new()
    };
    let own = json!({"name": settings.name, "running": is_running, "config_differs": differences});
    let value = crate::json::merged(own, json!(status));
    if report.json {
        return print(&format!("{value:#}"));
    }
    let phase = [
        status.phase.as_str(),
        if status.stalled { ", and stalled" } else { "" },
        if status.paused && status.phase != Phase::Paused { ", and a pause is stored" } else { "" },
    ];
    let mut lines = vec![("pipeline", settings.name.clone()), ("phase", phase.concat())];
    lines.extend((is_running && !status.host.is_empty()).then(|| ("host", status.host.clone())));
    lines.extend((!differences.is_empty()).then(|| {
        let parts = differences.join("`, `");
        (
            "config",
            format!(
                "differs from the running one in `{parts}`; `tailrace reload` applies the file on that host"
            ),
        )
    }));
    match &status.checkpoint {
        None => lines.push(("position", "none yet".to_owned())),
        Some(resume) => {
            let position = if is_state {
                status.position.as_ref().map(|_| &resume.position)
            } else {
                status.position.as_ref()
            };
            lines.extend(position.map(|position| ("position", position.to_string())));
            if !resume.gtids.is_empty() {
                lines.push(("gtids", resume.gtids.to_string()));
            }
            lines.extend(resume.partial.as_ref().map(|partial| ("inside", partial.transaction.clone())));
            let time =
                if resume.time == 0 { None } else { chrono::DateTime::from_timestamp_micros(resume.time) };
            lines.extend(time.map(|time| ("as of", time.to_string())));
        }
    }
    lines.extend(backlog_lines(&status));
    lines.extend(
        (status.tables_to_read > 0).then(|| ("snapshot", format!("tables to go: {}", status.tables_to_read))),
    );
    lines.extend(status.reading.iter().map(|table| ("reading", crate::progress::describe(table))));
    lines.extend(status.set_aside.iter().map(|aside| {
        (
            "set aside",
            format!("{} since {}\n  then:  {}", aside.table, dated(&aside.error), way_back(&aside.table)),
        )
    }));
    for (label, tables) in [("repairing", &status.repairing), ("differs", &status.differing)] {
        lines.extend(
            tables.iter().map(|found| {
                (label, format!("{} since {}: {}", found.table, moment(found.since), found.cause))
            }),
        );
    }
    lines.extend(status.last_verify.map(|last| {
        let Verified { time, rows, differences, incomplete } = last;
        ("verified", format!("{}; rows: {rows}; rows that differed: {differences}; tables not compared whole: {incomplete}", moment(time)))
    }));
    lines.extend(warning_lines(&status.warnings).into_iter().map(|line| ("warning", line)));
    let is_listed =
        |fault: &&ErrorReport| status.set_aside.iter().any(|aside| aside.error.what == fault.what);
    lines.extend(
        status.last_error.iter().filter(|fault| !is_listed(fault)).map(|fault| ("last error", dated(fault))),
    );
    let line = |(label, text): &(&str, String)| {
        format!("{label:11} {}\n", printable(text).replace('\n', "\n            "))
    };
    print(&lines.iter().map(line).collect::<String>())
}

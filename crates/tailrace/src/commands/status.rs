use std::process::ExitCode;

use serde_json::json;
use tailrace_engine::{Ledger, Phase, Settings, Status};
use tailrace_model::{Result, Stop};
use tailrace_state::Store;

use crate::cli::Report;
use crate::logging::printable;

pub(crate) fn status(report: &Report) -> Result<ExitCode> {
    show(report, false)
}

/// Whether the pipeline runs, and how it stands. With `asks_kafka`, a stopped one's local checkpoint
/// does not suffice.
fn look(settings: &Settings, asks_kafka: bool) -> Result<(bool, Status)> {
    let mut status = Status::read(&settings.folder).unwrap_or_default();
    if Store::is_locked(&settings.folder) {
        return Ok((true, status));
    }
    let mut ledger = Ledger::lock(settings, &Stop::default())?;
    let checkpoint = match ledger.local() {
        Ok(Some(local)) if !asks_kafka => Some(local),
        local => match ledger.peek() {
            Err(error) if error.is_retryable() => {
                tracing::warn!("{}; showing the local checkpoint, which may be older", error.summary());
                local?
            }
            other => other?,
        },
    };
    status.show(&checkpoint.unwrap_or_default());
    status.lag_seconds = None;
    status.phase = if status.phase == Phase::Failed { Phase::Failed } else { Phase::Stopped };
    Ok((false, status))
}

pub(super) fn show(report: &Report, asks_kafka: bool) -> Result<ExitCode> {
    let settings = crate::config::load(&report.config)?;
    let (is_running, status) = look(&settings, asks_kafka)?;
    let mut value = json!({"name": settings.name, "running": is_running});
    if let (Some(object), serde_json::Value::Object(rest)) = (value.as_object_mut(), json!(status)) {
        object.extend(rest);
    }
    if report.json {
        return super::print(&format!("{value:#}"));
    }
    let mut lines =
        vec![("pipeline", settings.name), ("phase", value["phase"].as_str().unwrap_or_default().to_owned())];
    match &status.checkpoint {
        None => lines.push(("position", "none yet".to_owned())),
        Some(resume) => {
            lines.extend((!resume.server.is_empty()).then(|| ("position", resume.position.to_string())));
            lines.extend((!resume.gtids.is_empty()).then(|| ("gtids", resume.gtids.to_string())));
            lines.extend(resume.partial.as_ref().map(|partial| ("inside", partial.transaction.clone())));
            let time = chrono::DateTime::from_timestamp_micros(resume.time).filter(|_| resume.time != 0);
            lines.extend(time.map(|time| ("as of", time.to_string())));
        }
    }
    lines.extend(status.lag_seconds.map(|lag| ("lag", format!("{lag:.1} s"))));
    lines.extend(
        (status.tables_to_read > 0).then(|| ("snapshot", format!("tables to go: {}", status.tables_to_read))),
    );
    lines.extend(status.reading.iter().map(|table| ("reading", crate::progress::describe(table))));
    lines.extend(status.warnings.iter().map(|warning| {
        (
            "warning",
            format!("{} {} ({})", warning.kind, warning.table.as_deref().unwrap_or_default(), warning.count),
        )
    }));
    lines.extend(status.error.map(|error| ("error", error)));
    super::print(
        &lines.iter().map(|(label, text)| format!("{label:9} {}\n", printable(text))).collect::<String>(),
    )
}

use std::process::ExitCode;

use serde_json::json;
use tailrace_model::{Result, Warning};
use tailrace_runtime::{Finding, Settings};

use super::output::print;
use super::target::{Report, each};
use crate::logging::{Log, printable};

pub(crate) fn check(report: &Report, log: &Log) -> Result<ExitCode> {
    each(report, log, |settings| check_one(settings, report))
}

fn check_one(settings: &Settings, report: &Report) -> Result<ExitCode> {
    let findings = tailrace_runtime::check(settings);
    let is_fine = !findings.iter().any(|finding| matches!(finding, Finding::Problem(_)));
    let parts = findings.iter().map(|finding| match finding {
        Finding::Fine(text) => ("ok", None, text.clone()),
        Finding::Untested(text) => ("untested", None, text.clone()),
        Finding::Warning(warning) => ("warning", Some(warning.kind.as_str()), warning.to_string()),
        Finding::Problem(error) => ("problem", Some(error.code().as_str()), error.to_string()),
    });
    print(&if report.json {
        let findings: Vec<_> =
            parts.map(|(level, code, text)| json!({"level": level, "code": code, "text": text})).collect();
        format!("{:#}", json!({"name": settings.name, "ok": is_fine, "findings": findings}))
    } else {
        let warnings = findings
            .iter()
            .filter_map(|finding| if let Finding::Warning(warning) = finding { Some(warning) } else { None });
        let mut lines: Vec<_> =
            parts.filter(|(level, ..)| *level != "warning").map(|(level, _, text)| (level, text)).collect();
        lines.extend(Warning::lines(warnings).into_iter().map(|line| ("warning", line)));
        lines.sort_by_key(|(level, _)| ["warning", "problem"].iter().position(|late| late == level));
        lines
            .iter()
            .map(|(level, text)| format!("{level:8} {}\n", printable(text).replace('\n', "\n       ")))
            .collect()
    })?;
    Ok(if is_fine { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

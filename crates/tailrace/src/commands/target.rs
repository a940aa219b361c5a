//! The config that a command is about.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use tailrace_model::{Error, ReadBack, Result, Stop};
use tailrace_runtime::{PipelineSettings, Settings};

use super::output::print;
use crate::config;
use crate::logging::{Log, exit_code};

/// A config, or one of its shards.
#[derive(Args)]
pub(crate) struct Target {
    #[arg(value_name = "CONFIG")]
    pub path: PathBuf,
    /// Only this one of the config's shards.
    #[arg(long, value_name = "NAME")]
    shard: Option<String>,
}

impl Target {
    pub fn all(&self) -> Result<Vec<Settings>> {
        let mut all = config::choose(config::load(&self.path)?, self.shard.as_deref())?;
        all.iter_mut()
            .for_each(|settings| settings.folder = tailrace_runtime::worker_dirs::latest(&settings.folder));
        Ok(all)
    }

    pub fn names_shard(&self) -> bool {
        self.shard.is_some()
    }

    pub fn one(&self) -> Result<Settings> {
        self.all().and_then(config::one)
    }
}

#[derive(Args)]
pub(crate) struct Report {
    #[command(flatten)]
    pub config: Target,
    /// Print JSON.
    #[arg(long)]
    pub json: bool,
}

/// Reports on each pipeline in turn: under its name, or in a JSON list, if there are several. One that fails does
/// not hide the others.
pub(super) fn each(
    report: &Report,
    log: &Log,
    mut command: impl FnMut(&Settings) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let all = report.config.all()?;
    if let [only @ Settings { pipeline: PipelineSettings { shard: None, .. }, .. }] = &all[..] {
        return command(only);
    }
    let is_list = report.json && !report.config.names_shard();
    let mut code = ExitCode::SUCCESS;
    for (at, settings) in all.iter().enumerate() {
        if is_list {
            print(if at == 0 { "[" } else { "," })?;
        } else if !report.json {
            print(&format!("{}== {}", if at == 0 { "" } else { "\n" }, settings.name))?;
        }
        let own = command(settings).or_else(|error| {
            if is_list {
                print(
                    &serde_json::json!({"name": settings.name, "ok": false, "error": error.summary()})
                        .to_string(),
                )?;
            }
            let code = exit_code(&error);
            log.report(&error.at(format_args!("pipeline {}", settings.name)));
            Ok::<_, Error>(code)
        })?;
        code = if own == ExitCode::SUCCESS { code } else { own };
    }
    if is_list { print("]").map(|_| code) } else { Ok(code) }
}

/// Reads back what the pipeline has written. `command` is what needs that.
pub(super) fn reader(settings: &Settings, command: &str) -> Result<Box<dyn ReadBack>> {
    settings.reader(&Stop::default())?.ok_or_else(|| Settings::needs_kafka(command))
}

#[derive(Args)]
pub(crate) struct Tables {
    #[command(flatten)]
    pub config: Target,
    /// Names or globs, as db.table. By default, every table.
    #[arg(value_name = "TABLE")]
    pub patterns: Vec<String>,
}

pub(super) fn millis(text: &str) -> Option<i64> {
    chrono::DateTime::parse_from_rfc3339(text).ok().map(|time| time.timestamp_millis())
}

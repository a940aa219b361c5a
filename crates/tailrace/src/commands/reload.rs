use std::process::ExitCode;
use std::time::Duration;

use tailrace_model::{Code, Error, Result, Stop};
use tailrace_runtime::{Control, Outcome, Reply, Settings, Waiting};

use super::target::Target;
use crate::logging::Log;

/// The pipeline checks the config against its servers first.
const PATIENCE: Duration = Duration::from_secs(300);

/// A shard that refuses does not keep the others from being asked.
pub(crate) fn reload(config: &Target, log: &Log) -> Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    for settings in config.all()? {
        if let Err(error) = reload_one(&settings) {
            log.report(&error.at(format_args!("pipeline {}", settings.name)));
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

fn reload_one(settings: &Settings) -> Result<()> {
    let pipeline = &settings.name;
    let refused = |what: &str| Error::new(Code::RequestRefused, what);
    let mut control = Control::open(settings, &Stop::default())?;
    match control.reload(PATIENCE)? {
        Reply::Acknowledged(Outcome { refusal: Some(reason), .. }) => {
            return Err(refused("the pipeline has refused its config, and keeps the old one")
                .cause(reason)
                .fix("correct the config on the pipeline's machine, and reload again"));
        }
        Reply::Acknowledged(_) => {}
        Reply::Stored(Waiting::NotRunning) => {
            tracing::warn!(%pipeline, "no pipeline is running; the next start reads the config");
            return Ok(());
        }
        Reply::Stored(waiting) => {
            tracing::warn!(%pipeline, "the reload is stored; {waiting}");
            return Ok(());
        }
    }
    let status = control.running()?.ok_or_else(|| {
        refused("the pipeline has not started with its config").fix("`tailrace status` shows the error")
    })?;
    match &settings.differences(&status.config)[..] {
        [] => {
            tracing::info!(%pipeline, "reloaded on {}", status.host);
            Ok(())
        }
        parts => Err(refused("the pipeline has reloaded another config than this one")
            .cause(format_args!("the file on {} differs in `{}`", status.host, parts.join("`, `")))
            .fix("put this config in its place, and reload again; a mounted ConfigMap can take a minute to change")),
    }
}

use std::process::ExitCode;
use std::time::Duration;

use tailrace_model::{Result, Stop};
use tailrace_runtime::{Control, Reply};

use super::target::Target;

const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn pause(config: &Target, pauses: bool) -> Result<ExitCode> {
    for settings in config.all()? {
        let pipeline = &settings.name;
        match (Control::open(&settings, &Stop::default())?.pause(pauses, PATIENCE)?, pauses) {
            (Reply::Acknowledged(_), true) => tracing::info!(
                %pipeline,
                "paused until `tailrace resume`; `tailrace status` shows how long the binlog waits"
            ),
            (Reply::Acknowledged(_), false) => tracing::info!(%pipeline, "resumed"),
            (Reply::Stored(waiting), true) => tracing::warn!(%pipeline, "the pause is stored; {waiting}"),
            (Reply::Stored(waiting), false) => {
                tracing::warn!(%pipeline, "the end of the pause is stored; {waiting}")
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

use std::process::ExitCode;

use tailrace_model::Result;
use tailrace_runtime::SledStore;

use super::target::Target;

pub(crate) fn pause(config: &Target, pauses: bool) -> Result<ExitCode> {
    for settings in config.all()? {
        let _span = tracing::error_span!("pause", pipeline = %settings.name).entered();
        tailrace_runtime::request_pause(&settings.folder, pauses)?;
        match (pauses, SledStore::is_locked(&settings.folder)) {
            (true, _) => tracing::info!(
                "it publishes nothing until `tailrace resume`; `tailrace status` shows how long the binlog waits"
            ),
            (false, true) => tracing::info!("it goes on now"),
            (false, false) => tracing::info!("it goes on when it next starts"),
        }
    }
    Ok(ExitCode::SUCCESS)
}

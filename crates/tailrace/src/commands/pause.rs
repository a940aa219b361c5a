use std::path::Path;
use std::process::ExitCode;

use tailrace_model::Result;
use tailrace_state::Store;

pub(crate) fn pause(config: &Path, pauses: bool) -> Result<ExitCode> {
    let settings = crate::config::load(config)?;
    tailrace_engine::request_pause(&settings.folder, pauses)?;
    match (pauses, Store::is_locked(&settings.folder)) {
        (true, _) => tracing::info!(
            "it publishes nothing until `tailrace resume`; `tailrace status` shows how long the binlog waits"
        ),
        (false, true) => tracing::info!("it goes on now"),
        (false, false) => tracing::info!("it goes on when it next starts"),
    }
    Ok(ExitCode::SUCCESS)
}

use std::path::Path;
use std::process::ExitCode;

use tailrace_model::{Error, Result};
use tailrace_state::Store;

pub(crate) fn snapshot(config: &Path, patterns: &[String]) -> Result<ExitCode> {
    let settings = crate::config::load(config)?;
    let captured = tailrace_engine::captured_tables(&settings)?;
    let tables = settings.filter.choose(patterns, captured.iter()).map_err(Error::no_table)?;
    tailrace_engine::request_snapshot(&settings.folder, &tables)?;
    tracing::warn!(
        "the rows come as READs once more: a retracting consumer, such as a Flink aggregate, double-counts them, \
         and they bring no missed deletes"
    );
    let when = if Store::is_locked(&settings.folder) { "now" } else { "when it next starts" };
    tracing::info!("the pipeline reads them {when}; tables: {}", tables.len());
    Ok(ExitCode::SUCCESS)
}

use std::collections::BTreeSet;
use std::process::ExitCode;

use tailrace_model::{Error, Result};
use tailrace_runtime::SledStore;

use super::target::Target;

pub(crate) fn snapshot(config: &Target, patterns: &[String]) -> Result<ExitCode> {
    let all = config.all()?;
    let captured: Vec<_> = all.iter().map(tailrace_runtime::captured_tables).collect::<Result<_>>()?;
    // A pattern need mean a table only in some shard.
    let chosen = all[0].filter.choose(patterns, captured.iter().flatten()).map_err(Error::no_table)?;
    let chosen = BTreeSet::from_iter(chosen);
    for (settings, mut tables) in all.iter().zip(captured) {
        tables.retain(|name| chosen.contains(name));
        tailrace_runtime::request_snapshot(&settings.folder, &tables)?;
        let when = if SledStore::is_locked(&settings.folder) { "now" } else { "when it next starts here" };
        tracing::info!("the pipeline {} reads them {when}; tables: {}", settings.name, tables.len());
    }
    tracing::warn!(
        "the rows come as READs once more: a retracting consumer, such as a Flink aggregate, double-counts them, \
         and they bring no missed deletes"
    );
    Ok(ExitCode::SUCCESS)
}

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;

use tailrace_model::{Code, Error, Result};
use tailrace_state::Store;

pub(crate) fn snapshot(config: &Path, patterns: &[String]) -> Result<ExitCode> {
    let settings = crate::config::load(config)?;
    let captured = tailrace_engine::captured_tables(&settings)?;
    let mut tables = BTreeSet::new();
    for pattern in patterns {
        let named: Vec<_> =
            captured.iter().filter(|name| settings.filter.matches(pattern, &name.to_string())).collect();
        if named.is_empty() {
            return Err(Error::new(
                Code::Config,
                format!("`{pattern}` is no table that this pipeline captures"),
            )
            .fix("write it as db.table, and check `source.databases` and `source.tables`"));
        }
        tables.extend(named.into_iter().cloned());
    }
    tailrace_engine::request_snapshot(&settings.folder, &tables.iter().cloned().collect::<Vec<_>>())?;
    tracing::warn!(
        "the rows come as READs once more: a retracting consumer, such as a Flink aggregate, double-counts them, \
         and they bring no missed deletes"
    );
    let when = if Store::is_locked(&settings.folder) { "now" } else { "when it next starts" };
    tracing::info!("the pipeline reads them {when}; tables: {}", tables.len());
    Ok(ExitCode::SUCCESS)
}

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use tailrace_model::sql::Condition;
use tailrace_model::{Code, Error, Result, Stop};
use tailrace_runtime::{Control, Outcome, Reply, Request};

use super::target::Target;

const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn snapshot(Snapshot { config, tables: patterns, condition }: &Snapshot) -> Result<ExitCode> {
    let unusable = |reason| {
        Error::new(Code::Config, "`--where` cannot be used")
            .cause(reason)
            .fix("write one expression, as it would stand after WHERE")
    };
    let condition = condition.as_deref().map(str::parse::<Condition>).transpose().map_err(unusable)?;
    let all = config.all()?;
    let mut captured: Vec<_> = all.iter().map(tailrace_runtime::captured_tables).collect::<Result<_>>()?;
    // A pattern need mean a table only in some shard.
    let chosen = all[0].filter.choose(patterns, captured.iter().flatten()).map_err(Error::no_table)?;
    let chosen = BTreeSet::from_iter(chosen);
    for (settings, tables) in all.iter().zip(&mut captured) {
        tables.retain(|name| chosen.contains(name));
        condition
            .as_ref()
            .map_or(Ok(()), |condition| tailrace_runtime::check_backfill(settings, tables, condition))?;
    }
    for (settings, tables) in all.iter().zip(captured) {
        let (pipeline, count) = (&settings.name, tables.len());
        let mut control = Control::open(settings, &Stop::default())?;
        let id = control.submit(Request::Snapshot { tables, condition: condition.clone() })?;
        match control.await_outcome(id, PATIENCE)? {
            Reply::Acknowledged(Outcome { refusal: Some(reason), .. }) => {
                return Err(Error::new(
                    Code::RequestRefused,
                    format!("the pipeline `{pipeline}` does not read all of them"),
                )
                .cause(reason)
                .fix("put that right, and ask again for those tables"));
            }
            Reply::Acknowledged(_) => {
                tracing::info!(%pipeline, "the pipeline reads them now; tables: {count}")
            }
            Reply::Stored(waiting) => tracing::warn!(%pipeline, "the request is stored; {waiting}"),
        }
    }
    tracing::warn!(
        "the rows come as READs once more: a retracting consumer, such as a Flink aggregate, double-counts them, \
         and they bring no missed deletes"
    );
    Ok(ExitCode::SUCCESS)
}

#[derive(Args)]
pub(crate) struct Snapshot {
    #[command(flatten)]
    config: Target,
    /// Names or globs, as db.table.
    #[arg(required = true, value_name = "TABLE")]
    tables: Vec<String>,
    /// Only the rows that meet this condition, such as "id > 1000 AND state = 'paid'".
    #[arg(long = "where", value_name = "SQL")]
    condition: Option<String>,
}

//! What it takes for a replica's rows to stand in for the source's.

use std::time::Duration;

use tailrace_model::{Code, Error, Result, Visibility, Warning, WarningKind};

use crate::context::Sabotage;
use crate::source::Source;

/// A wait for a replica gives a warning once it has lasted this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long the source may take to show a transaction that its replica has.
const COMMIT_TIME: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Asks the replica, or the source if there is none. A replica that is away holds up only the reads.
pub(super) fn on_replica<T>(
    source: &mut dyn Source,
    ask: impl FnOnce(&mut dyn Source) -> Result<T>,
) -> Result<T> {
    let Some(replica) = source.replica()? else { return ask(source) };
    ask(replica).map_err(Error::of_replica)
}

/// Waits until the replica has applied every transaction before `point`.
pub(super) fn await_replica(source: &mut dyn Source, point: &Visibility) -> Result<()> {
    let context = source.context().clone();
    let (mut pause, mut warns_at) = (Duration::from_millis(1), Some(context.now() + PATIENCE));
    while context.limits.sabotage != Some(Sabotage::SkipVisibility)
        && !point.gtids.minus(&on_replica(source, |replica| replica.executed())?).is_empty()
    {
        if warns_at.take_if(|at| context.now() >= *at).is_some() {
            let text = "the snapshot waits for the replica in `snapshot.url`, which is behind; see that it replicates";
            context.warn(Warning::pipeline(WarningKind::ReplicaLag, text));
        }
        source.sleep(pause)?;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
    Ok(())
}

/// Fails if there is a replica, and it has transactions that the source lacks: its rows may then be its own.
pub fn check_replica(source: &mut dyn Source) -> Result<()> {
    if source.replica()?.is_none() {
        return Ok(());
    }
    let applied = on_replica(source, |replica| replica.executed())?;
    let began = source.context().now();
    loop {
        let own = applied.minus(&source.executed()?);
        if own.is_empty() {
            return Ok(());
        } else if source.context().now() - began >= COMMIT_TIME {
            let host = &source.context().server.host;
            return Err(Error::new(Code::ServerMismatch, "the server in `snapshot.url` may have rows that the source lacks")
                .cause(format_args!("it has executed {own}, and {host} has not"))
                .fix(format!(
                    "name a replica of {host}; if those transactions are harmless, commit an empty one on {host} under \
                     each of their GTIDs"
                )));
        }
        source.sleep(LONGEST_PAUSE)?;
    }
}

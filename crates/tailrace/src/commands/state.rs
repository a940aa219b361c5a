use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use tailrace_model::text::{self, limit};
use tailrace_model::{Code, Error, Result, Stop};
use tailrace_runtime::{CheckpointStore, RewindTo, Settings, Startup};
use tailrace_state::{Checkpoint, Intent};

use super::output::print;
use super::rewind;
use super::target::{Report, Target, each};
use crate::logging::Log;

pub(crate) fn state(command: &State, log: &Log) -> Result<ExitCode> {
    match command {
        State::Show(report) => each(report, log, |settings| super::status::show(settings, report, true)),
        State::Export { config, local } => {
            let mut store = CheckpointStore::lock(&config.one()?, &Stop::default())?;
            let checkpoint = if *local { store.read_local()? } else { store.read_latest()? };
            let checkpoint = checkpoint.ok_or_else(|| {
                Error::new(Code::StateConflict, "this pipeline has no checkpoint")
                    .fix("check `name` and `state_dir`")
            })?;
            print(&tailrace_state::export(&checkpoint.to_records())?)
        }
        State::Import { config, file } => {
            let checkpoint = read(file.as_deref())?;
            replace(&config.target.one()?, config.force, |_| Ok(checkpoint))
        }
        State::Reset { config, snapshot, replay } => {
            let settings = config.target.one()?;
            replace(&settings, config.force, |old| Ok(blank(&settings, old, *snapshot, *replay)))
        }
        State::Rewind { config, to, dry_run } => {
            let settings = config.target.one()?;
            if *dry_run {
                let rewind = tailrace_runtime::rewind(
                    &settings,
                    tailrace_runtime::require_checkpoint(&settings)?,
                    to,
                )?;
                return print(&format!("{}\nnothing has been changed", rewind::report(&rewind)));
            }
            // A pipeline that is to be fenced goes on meanwhile, and its later changes come twice too.
            replace(&settings, config.force, |old| {
                let old = old.cloned().map_or_else(|| tailrace_runtime::require_checkpoint(&settings), Ok)?;
                let rewind = tailrace_runtime::rewind(&settings, old, to)?;
                print(&rewind::report(&rewind)).map(|_| rewind.checkpoint)
            })
        }
        State::Adopt { config, partitions, keep_rows } => {
            let intent =
                Intent { uses_new_partitions: *partitions, keeps_rows: *keep_rows, ..Intent::default() };
            tailrace_runtime::adopt(&config.target.one()?, intent, config.force)?;
            tracing::info!("the next start makes the topics fit the config");
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn read(file: Option<&Path>) -> Result<Checkpoint> {
    let unusable = |cause: String| {
        Error::new(Code::Config, "cannot import that checkpoint").cause(cause).fix(
            "give it the unedited output of `tailrace state export`; to go to an earlier position, run \
             `tailrace state rewind`",
        )
    };
    let text = text::open(file).and_then(|input| text::read_from(input, limit::STATE));
    let text = text.map_err(|error| unusable(error.to_string()))?;
    match tailrace_state::import(&text).and_then(|records| Checkpoint::from_records(&records)) {
        Err(error) if error.code() == Code::StateDamaged => Err(unusable(error.summary())),
        other => other?.ok_or_else(|| unusable("it has no records".to_owned())),
    }
}

/// What a reset leaves.
fn blank(settings: &Settings, old: Option<&Checkpoint>, snapshot: bool, replay: bool) -> Checkpoint {
    let mut checkpoint = Checkpoint::default();
    let place = settings.startup.place();
    // Format 1 does not say where it began, and only an import writes a handover.
    let is_handover = matches!(settings.startup, Startup::Handover(_));
    let is_spent = old.is_some_and(|old| {
        place.is_some() && old.head.began_at == place || old.head.lacks_layouts && is_handover
    });
    let takes_snapshot = snapshot || is_spent && !replay;
    checkpoint.head.began_at = if is_spent && !replay { place } else { None };
    checkpoint.head.intent = Some(Intent { reads_again: true, takes_snapshot, ..Intent::default() });
    checkpoint
}

fn replace(
    settings: &Settings,
    is_forced: bool,
    new: impl FnOnce(Option<&Checkpoint>) -> Result<Checkpoint>,
) -> Result<ExitCode> {
    let mut store = tailrace_runtime::take_store(settings, is_forced)?;
    let old = store.read_latest().or_else(|_| store.read_local()).ok().flatten();
    let checkpoint = new(old.as_ref())?;
    if let Some(old) = old {
        let path = settings.folder.join(format!("replaced-{}.json", old.head.sequence));
        std::fs::write(&path, tailrace_state::export(&old.to_records())?)
            .map_err(|error| Error::disk(format!("cannot write {}", path.display()), error))?;
        tracing::info!("the old checkpoint is kept in {}, for `tailrace state import`", path.display());
    }
    let next = match (&checkpoint.head.resume, checkpoint.head.intent) {
        (Some(resume), _) => resume.position.to_string(),
        (None, Some(Intent { takes_snapshot: true, .. })) => "a new snapshot".to_owned(),
        (None, _) => "`source.startup`".to_owned(),
    };
    store.replace(checkpoint)?;
    tracing::info!(
        "the next start goes on from {next}; consumers get again whatever they have had after that"
    );
    Ok(ExitCode::SUCCESS)
}

/// The config of a pipeline that must not be running.
#[derive(Args)]
pub(crate) struct Stopped {
    #[command(flatten)]
    target: Target,
    /// Go ahead even if it is running, which fences it. Only for exactly-once delivery to Kafka.
    #[arg(long)]
    force: bool,
}

#[derive(Subcommand)]
pub(crate) enum State {
    /// Print the checkpoint's position and unfinished snapshots.
    Show(Report),
    /// Print the whole checkpoint of a stopped pipeline as JSON.
    Export {
        #[command(flatten)]
        config: Target,
        /// Take the local copy, without asking Kafka.
        #[arg(long)]
        local: bool,
    },
    /// Replace the checkpoint of a stopped pipeline with an exported one.
    Import {
        #[command(flatten)]
        config: Stopped,
        /// By default, standard input.
        file: Option<PathBuf>,
    },
    /// Forget the checkpoint of a stopped pipeline, so that its next start follows `source.startup`.
    ///
    /// A position there that the pipeline has begun at once, as after an import, is spent: it takes a snapshot instead.
    Reset {
        #[command(flatten)]
        config: Stopped,
        /// Take a snapshot, whatever `source.startup` says.
        #[arg(long)]
        snapshot: bool,
        /// Go back to the position in `source.startup`, even if it is spent.
        #[arg(long, conflicts_with = "snapshot")]
        replay: bool,
    },
    /// Move the checkpoint of a stopped pipeline back, so that its next start sends the changes since then again.
    Rewind {
        #[command(flatten)]
        config: Stopped,
        /// A time in RFC 3339, FILE:POSITION, the GTID of the first transaction to send, or a set of those not to.
        #[arg(long, value_name = "TIME|GTID|POSITION", value_parser = rewind::target)]
        to: RewindTo,
        /// Say what consumers would get twice, and change nothing. The pipeline may be running.
        #[arg(long)]
        dry_run: bool,
    },
    /// Let the next start of a stopped pipeline make its topics fit its config, where it would refuse.
    ///
    /// It takes over a topic that already holds a table's rows, or that holds them in another form, and fills a new one.
    Adopt {
        #[command(flatten)]
        config: Stopped,
        /// Also spread keys over the partitions that their topics have gained.
        #[arg(long)]
        partitions: bool,
        /// Send the rows again, and take back none that a topic holds.
        #[arg(long)]
        keep_rows: bool,
    },
}

use std::path::Path;
use std::process::ExitCode;

use tailrace_model::{Code, Error, Result, Stop};
use tailrace_runtime::{CheckpointStore, Settings, Startup};
use tailrace_state::{Checkpoint, Intent};

use crate::cli::State;
use crate::logging::Log;
use crate::text::{self, limit};

pub(crate) fn state(command: &State, log: &Log) -> Result<ExitCode> {
    match command {
        State::Show(report) => {
            super::each(report, log, |settings| super::status::show(settings, report, true))
        }
        State::Export { config, local } => {
            let mut store = CheckpointStore::lock(&config.one()?, &Stop::default())?;
            let checkpoint = if *local { store.read_local()? } else { store.read_latest()? };
            let checkpoint = checkpoint.ok_or_else(|| {
                Error::new(Code::StateConflict, "this pipeline has no checkpoint")
                    .fix("check `name` and `state_dir`")
            })?;
            super::print(&tailrace_state::export(&checkpoint.to_records())?)
        }
        State::Import { config, file } => {
            let checkpoint = read(file.as_deref())?;
            replace(&config.one()?, |_| checkpoint)
        }
        State::Reset { config, snapshot, replay } => {
            let settings = config.one()?;
            replace(&settings, |old| blank(&settings, old, *snapshot, *replay))
        }
        State::Adopt { config, partitions, keep_rows } => {
            let intent =
                Intent { uses_new_partitions: *partitions, keeps_rows: *keep_rows, ..Intent::default() };
            tailrace_runtime::adopt(&config.one()?, intent)?;
            tracing::info!("the next start makes the topics fit the config");
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn read(file: Option<&Path>) -> Result<Checkpoint> {
    let unusable = |cause: String| {
        Error::new(Code::Config, "cannot import that checkpoint").cause(cause).fix(
            "give it the unedited output of `tailrace state export`; to go to another position, set `source.startup` \
             and run `tailrace state reset`",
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
    let (mut checkpoint, place) = (Checkpoint::default(), settings.startup.place());
    // Format 1 does not say where it began, and only an import writes a handover.
    let is_handover = matches!(settings.startup, Startup::Handover(_));
    let is_spent = old.is_some_and(|old| {
        place.is_some() && old.head.began_at == place || old.head.lacks_layouts && is_handover
    });
    let takes_snapshot = snapshot || is_spent && !replay;
    checkpoint.head.began_at = place.filter(|_| is_spent && !replay);
    checkpoint.head.intent = Some(Intent { reads_again: true, takes_snapshot, ..Intent::default() });
    checkpoint
}

fn replace(settings: &Settings, new: impl FnOnce(Option<&Checkpoint>) -> Checkpoint) -> Result<ExitCode> {
    let mut store = CheckpointStore::lock(settings, &Stop::default())?;
    let old = store.read_latest().or_else(|_| store.read_local()).ok().flatten();
    let checkpoint = new(old.as_ref());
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

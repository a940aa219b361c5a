use std::path::Path;
use std::process::ExitCode;

use tailrace_engine::Ledger;
use tailrace_model::{Code, Error, Result, Stop};
use tailrace_state::Checkpoint;

use crate::cli::{State, Target};
use crate::logging::Log;

pub(crate) fn state(command: &State, log: &Log) -> Result<ExitCode> {
    match command {
        State::Show(report) => {
            super::each(report, log, |settings| super::status::show(settings, report, true))
        }
        State::Export { config, local } => {
            let mut ledger = Ledger::lock(&config.one()?, &Stop::default())?;
            let checkpoint = if *local { ledger.local()? } else { ledger.peek()? };
            let checkpoint = checkpoint.ok_or_else(|| {
                Error::new(Code::StateConflict, "this pipeline has no checkpoint")
                    .fix("check `name` and `state_dir`")
            })?;
            super::print(&tailrace_state::export(&checkpoint.to_records())?)
        }
        State::Import { config, file } => replace(config, read(file.as_deref())?),
        State::Reset(config) => replace(config, Checkpoint::new()),
    }
}

fn read(file: Option<&Path>) -> Result<Checkpoint> {
    let unusable = |cause: String| {
        Error::new(Code::Config, "cannot import that checkpoint").cause(cause).fix(
            "give it the unedited output of `tailrace state export`; to go to another position, set `source.startup` \
             and run `tailrace state reset`",
        )
    };
    let file = file.filter(|file| file.as_os_str() != "-");
    let text = file.map_or_else(|| std::io::read_to_string(std::io::stdin()), std::fs::read_to_string);
    let text = text.map_err(|error| unusable(error.to_string()))?;
    match tailrace_state::import(&text).and_then(|records| Checkpoint::from_records(&records)) {
        Err(error) if error.code() == Code::StateDamaged => Err(unusable(error.summary())),
        other => other?.ok_or_else(|| unusable("it has no records".to_owned())),
    }
}

fn replace(config: &Target, checkpoint: Checkpoint) -> Result<ExitCode> {
    let settings = config.one()?;
    let mut ledger = Ledger::lock(&settings, &Stop::default())?;
    if let Ok(Some(old)) = ledger.peek().or_else(|_| ledger.local()) {
        let path = settings.folder.join(format!("replaced-{}.json", old.head.sequence));
        std::fs::write(&path, tailrace_state::export(&old.to_records())?)
            .map_err(|error| Error::disk(format!("cannot write {}", path.display()), error))?;
        tracing::info!("the old checkpoint is kept in {}, for `tailrace state import`", path.display());
    }
    let next = checkpoint
        .head
        .resume
        .as_ref()
        .map_or("`source.startup`".to_owned(), |resume| resume.position.to_string());
    ledger.replace(checkpoint)?;
    tracing::info!(
        "the next start goes on from {next}; consumers get again whatever they have had after that"
    );
    Ok(ExitCode::SUCCESS)
}

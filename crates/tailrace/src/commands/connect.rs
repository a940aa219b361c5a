//! The engine of the Kafka Connect plug-in. `tailrace_sink::Shell` has what the two say to each other.

use std::process::ExitCode;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tailrace_model::url::is_legal;
use tailrace_model::{Error, Result};
use tailrace_runtime::{LiveSettings, Output, RunOptions, Settings};
use tailrace_sink::{Connect, Shell, Task};

use crate::handle::{self, internal};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Action {
    Run,
    Validate,
    Reset,
}

/// Names the state topic. Like an offset, a checkpoint belongs to one connector with one prefix.
fn state_name(prefix: &str, connector: &str) -> String {
    let name = if prefix == connector {
        format!("connect.{prefix}")
    } else {
        format!("connect.{prefix}.{connector}")
    };
    if is_legal(&name) && name.len() <= 200 {
        return name;
    }
    Sha256::digest(&name)[..8].iter().fold("connect.".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

fn serve(action: Action) -> Result<()> {
    let task = Task::read(&mut std::io::stdin()).map_err(internal)?;
    let (mut settings, notes) = crate::import::of_connector(&task.config, &task.debezium_offset)?;
    let Output::Kafka(kafka) = &settings.output else { return Err(Settings::needs_kafka("the plug-in")) };
    let options = RunOptions::default();
    let name = state_name(&settings.prefix, task.config.get("name").map_or("", String::as_str));
    let connect = Arc::new(Connect::new(&name, kafka, &task, &options.stop));
    settings.output = Output::Custom(connect.clone());
    // A task can move to any worker, so no start counts on what an earlier one has left on a disk.
    let parent =
        if task.config.contains_key("state_dir") { settings.folder.clone() } else { std::env::temp_dir() };
    let folder = std::fs::create_dir_all(&parent)
        .and_then(|()| tempfile::Builder::new().prefix("tailrace-").tempdir_in(&parent))
        .map_err(|error| Error::disk(format!("cannot make a folder in {}", parent.display()), error))?;
    settings.folder = folder.path().join("state");
    match action {
        Action::Reset => connect.reset(&options.stop),
        Action::Validate => tailrace_runtime::obstacles(&settings).iter().try_for_each(Shell::report),
        Action::Run => {
            notes.iter().for_each(|note| tracing::info!("{note}"));
            let promise = if task.is_exact { "exactly once" } else { "at least once" };
            tracing::info!("this worker commits each change {promise}");
            handle::run(&LiveSettings::new(settings, None), &options)
        }
    }
}

pub(crate) fn connect(action: Action) -> Result<ExitCode> {
    serve(action).inspect_err(|error| drop(Shell::report(error))).map(|()| ExitCode::SUCCESS)
}

#[test]
fn any_connector_has_a_state_topic_of_its_own() {
    assert_eq!([state_name("a", "a"), state_name("a", "b")], ["connect.a", "connect.a.b"]);
    let [first, second] = ["b c", "b/c"].map(|connector| state_name("a", connector));
    assert!(is_legal(&first) && first != second);
}

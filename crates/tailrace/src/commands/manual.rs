//! What a package installs beside the program, made from the command line's own definition.

use std::path::Path;
use std::process::ExitCode;

use clap::Command;
use tailrace_model::{Error, Result};

use super::output::print;

pub(crate) fn completions(mut command: Command, shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "tailrace", &mut script);
    print(&String::from_utf8_lossy(&script))
}

pub(crate) fn manual(command: Command, folder: &Path) -> Result<ExitCode> {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command, folder));
    written
        .map(|()| ExitCode::SUCCESS)
        .map_err(|error| Error::disk(format!("cannot write to {}", folder.display()), error))
}

//! One file for each command. Data goes to standard output, and all else to standard error.

mod check;
mod convert;
mod init;
mod run;
mod snapshot;
mod state;
mod status;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

pub(crate) use check::check;
pub(crate) use convert::convert;
#[cfg(test)]
pub(crate) use init::TEMPLATE;
pub(crate) use init::init;
pub(crate) use run::run;
pub(crate) use snapshot::snapshot;
pub(crate) use state::state;
pub(crate) use status::status;
use tailrace_model::{Code, Error, Result};

/// Prints a command's result.
fn print(text: &str) -> Result<ExitCode> {
    printed(writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n')))
}

/// A reader that has seen enough is no failure.
fn printed(outcome: std::io::Result<()>) -> Result<ExitCode> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(Code::Output, "cannot write to standard output")
                .cause(error)
                .fix("send it elsewhere"))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

//! One file for each command. Data goes to standard output, and all else to standard error.

mod check;
mod init;
mod run;
mod snapshot;
mod state;
mod status;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

pub(crate) use check::check;
#[cfg(test)]
pub(crate) use init::TEMPLATE;
pub(crate) use init::init;
pub(crate) use run::run;
pub(crate) use snapshot::snapshot;
pub(crate) use state::state;
pub(crate) use status::status;
use tailrace_model::{Code, Error, Result};

/// Prints a command's result. A reader that has seen enough is no failure.
fn print(text: &str) -> Result<ExitCode> {
    match writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n')) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(Code::Output, "cannot write to standard output")
                .cause(error)
                .fix("send it elsewhere"))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

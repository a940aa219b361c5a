use std::process::ExitCode;

use tailrace_model::Result;

use super::output::print;
use crate::import::Import;
use crate::logging::one_line;

pub(crate) fn import(options: &Import) -> Result<ExitCode> {
    let (config, notes) = crate::import::import(options)?;
    for note in notes.iter() {
        tracing::warn!("{}", one_line(note));
    }
    print(&config)
}

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use tailrace_model::{Code, Error, Result};

use super::output::print;
use crate::config;

pub(crate) const TEMPLATE: &str = include_str!("template.toml");

pub(crate) fn init(init: &Init) -> Result<ExitCode> {
    if init.schema {
        return print(&format!("{:#}", config::json_schema()));
    } else if init.reference {
        return print(&config::reference_page());
    } else if init.path.as_os_str() == "-" {
        return print(TEMPLATE);
    }
    let path = init.path.display();
    std::fs::File::create_new(&init.path).and_then(|mut file| file.write_all(TEMPLATE.as_bytes())).map_err(
        |error| {
            Error::new(Code::Config, format!("cannot write {path}"))
                .cause(error)
                .fix("give `tailrace init` another path")
        },
    )?;
    tracing::info!("wrote {path}; edit it, then run `tailrace check {path}`");
    Ok(ExitCode::SUCCESS)
}

#[derive(Args)]
pub(crate) struct Init {
    /// Where to write it; `-` is standard output.
    #[arg(default_value = "tailrace.toml")]
    pub path: PathBuf,
    /// Print the config's JSON Schema instead.
    #[arg(long, conflicts_with = "reference")]
    pub schema: bool,
    /// Print a page on every key instead.
    #[arg(long)]
    pub reference: bool,
}

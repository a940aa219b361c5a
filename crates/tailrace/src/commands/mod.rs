//! One file for each command. Data goes to standard output, and all else to standard error.

mod check;
mod convert;
mod ddl;
mod health;
mod import;
mod infer;
mod init;
mod manual;
mod pause;
mod published;
mod run;
mod schema;
mod snapshot;
mod state;
mod status;
mod tail;
mod topics;
mod verify;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

pub(crate) use check::check;
use console::{Alignment, measure_text_width, pad_str};
pub(crate) use convert::convert;
pub(crate) use ddl::ddl;
pub(crate) use health::health;
pub(crate) use import::import;
pub(crate) use infer::infer;
#[cfg(test)]
pub(crate) use init::TEMPLATE;
pub(crate) use init::init;
pub(crate) use manual::{completions, manual};
pub(crate) use pause::pause;
pub(crate) use run::{internal, run};
pub(crate) use schema::{describe_table, schema};
pub(crate) use snapshot::snapshot;
pub(crate) use state::state;
pub(crate) use status::status;
pub(crate) use tail::tail;
use tailrace_model::{Code, Error, ReadBack, Result, Stop};
use tailrace_runtime::{PipelineSettings, Settings};
pub(crate) use topics::topics;
pub(crate) use verify::verify;

use crate::cli::Report;
use crate::logging::{Log, one_line};

/// Reports on each pipeline in turn: under its name, or in a JSON list, if there are several. One that fails does
/// not hide the others.
fn each(
    report: &Report,
    log: &Log,
    mut command: impl FnMut(&Settings) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let all = report.config.all()?;
    if let [only @ Settings { pipeline: PipelineSettings { shard: None, .. }, .. }] = &all[..] {
        return command(only);
    }
    let (is_list, mut code) = (report.json && !report.config.names_shard(), ExitCode::SUCCESS);
    for (at, settings) in all.iter().enumerate() {
        if is_list {
            print(if at == 0 { "[" } else { "," })?;
        } else if !report.json {
            print(&format!("{}== {}", if at == 0 { "" } else { "\n" }, settings.name))?;
        }
        let own = command(settings).or_else(|error| {
            if is_list {
                print(
                    &serde_json::json!({"name": settings.name, "ok": false, "error": error.summary()})
                        .to_string(),
                )?;
            }
            let code = crate::cli::exit_code(&error);
            log.report(&error.at(format_args!("pipeline {}", settings.name)));
            Ok::<_, Error>(code)
        })?;
        code = if own == ExitCode::SUCCESS { code } else { own };
    }
    if is_list { print("]").map(|_| code) } else { Ok(code) }
}

/// Reads back what the pipeline has written. `command` is what needs that.
fn reader(settings: &Settings, command: &str) -> Result<Box<dyn ReadBack>> {
    let reader = settings.connector(&Stop::default()).reader()?;
    reader.ok_or_else(|| Settings::needs_kafka(command))
}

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

/// Rows of cells, in columns.
fn table(rows: &[Vec<String>]) -> String {
    let cells = |row: &Vec<String>| row.iter().map(|cell| one_line(cell)).collect();
    let rows: Vec<Vec<String>> = rows.iter().map(cells).collect();
    let width = |at: usize| {
        rows.iter().filter(|row| at + 1 < row.len()).map(|row| measure_text_width(&row[at])).max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let pad = |(at, cell): (usize, &String)| {
            pad_str(cell, widths.get(at).copied().unwrap_or(0), Alignment::Left, None).into_owned()
        };
        format!("{}\n", row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// For a command that runs until it is told to end, and has nothing to finish.
fn succeed_on_signals() {
    use tokio::signal::unix::{SignalKind, signal};
    std::thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?
            .block_on(async {
                let (mut terminate, mut interrupt) =
                    (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
                Ok::<_, std::io::Error>(())
            })
            .map(|()| std::process::exit(0))
    });
}

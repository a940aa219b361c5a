//! What commands print, and how they end.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use console::{Alignment, measure_text_width, pad_str};
use tailrace_model::{Code, Error, Result};

use crate::logging::one_line;

/// Prints a command's result.
pub(super) fn print(text: &str) -> Result<ExitCode> {
    printed(writeln!(std::io::stdout(), "{}", text.trim_end_matches('\n')))
}

/// A reader that has seen enough is no failure.
pub(super) fn printed(outcome: std::io::Result<()>) -> Result<ExitCode> {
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
pub(super) fn table(rows: &[Vec<String>]) -> String {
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
pub(super) fn succeed_on_signals() {
    use tokio::signal::unix::{SignalKind, signal};
    std::thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?
            .block_on(async {
                let mut terminate = signal(SignalKind::terminate())?;
                let mut interrupt = signal(SignalKind::interrupt())?;
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
                Ok::<_, std::io::Error>(())
            })
            .map(|()| std::process::exit(0))
    });
}

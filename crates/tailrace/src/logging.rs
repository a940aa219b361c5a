//! Logs on standard error, above any progress bars.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use indicatif::{MultiProgress, ProgressDrawTarget};
use tailrace_model::{Code, Error, ErrorReport};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

struct AboveBars(MultiProgress);

impl Write for AboveBars {
    /// A closed standard error must not stop a pipeline.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        drop(self.0.suspend(|| io::stderr().write_all(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    /// One object to a line.
    Json,
}

#[derive(Clone)]
pub(crate) struct Log {
    pub bars: MultiProgress,
    format: LogFormat,
}

impl Log {
    pub fn start(level: tracing::Level, format: LogFormat) -> Self {
        let bars = MultiProgress::new();
        let shared = bars.clone();
        let log = tracing_subscriber::fmt()
            .with_max_level(level)
            .with_target(false)
            .with_writer(move || AboveBars(shared.clone()));
        // Libraries log rows and retries in their own words.
        let own = Targets::new().with_target("tailrace", level);
        if format == LogFormat::Json {
            bars.set_draw_target(ProgressDrawTarget::hidden());
            log.json().flatten_event(true).with_span_list(false).finish().with(own).init();
        } else {
            log.with_ansi(has_colour(&io::stderr())).finish().with(own).init();
        }
        Self { bars, format }
    }

    /// Shows the error that ends a command or a pipeline.
    pub fn report(&self, error: &Error) {
        if self.format == LogFormat::Json {
            let ErrorReport { code, what, cause, fix, .. } = error.for_log();
            return tracing::error!(code, cause, fix, "{what}");
        }
        drop(AboveBars(self.bars.clone()).write(printable(&format!("{error}\n")).as_bytes()));
    }
}

pub(crate) fn exit_code(error: &Error) -> ExitCode {
    ExitCode::from(if error.code() == Code::Config { 2 } else { 1 })
}

pub(crate) fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

/// A control character, or one that turns or breaks the text around it.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

/// Text from a server, made safe for a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if is_unsafe(c) && c != '\n' { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

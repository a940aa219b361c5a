//! Logs on standard error, above any progress bars.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use indicatif::MultiProgress;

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

pub(crate) fn start(level: tracing::Level) -> MultiProgress {
    let bars = MultiProgress::new();
    let shared = bars.clone();
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_writer(move || AboveBars(shared.clone()))
        .init();
    bars
}

/// Text from a server, made safe for a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

pub(crate) fn report(bars: &MultiProgress, error: &impl Display) {
    drop(AboveBars(bars.clone()).write(printable(&format!("{error}\n")).as_bytes()));
}

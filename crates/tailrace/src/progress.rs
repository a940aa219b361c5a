//! Snapshot progress: bars on a terminal, and the same figures in the log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressStyle};
use tailrace_runtime::TableProgress;

use crate::handle::PipelineHandle;
use crate::logging::printable;

const LOG_EVERY: Duration = Duration::from_secs(5);

pub(crate) fn describe(progress: &TableProgress) -> String {
    let mut text = format!("{}: {} rows", printable(&progress.table), progress.rows);
    if let Some(estimate) = progress.estimate.filter(|&estimate| estimate > 0) {
        text += &format!(" of about {estimate} ({}%)", progress.rows * 100 / estimate);
    }
    if let Some(seconds) = progress.seconds_left {
        text += &format!(", {} left", HumanDuration(Duration::from_secs(seconds)));
    }
    text
}

pub(crate) struct Progress {
    bars: MultiProgress,
    shown: HashMap<(String, String), ProgressBar>,
    logged_at: Instant,
}

impl Progress {
    pub fn new(bars: &MultiProgress) -> Self {
        Self { bars: bars.clone(), shown: HashMap::new(), logged_at: Instant::now() }
    }

    pub fn update(&mut self, pipelines: &[PipelineHandle]) {
        let logs = self.logged_at.elapsed() >= LOG_EVERY;
        let mut old = std::mem::take(&mut self.shown);
        for PipelineHandle { name, monitor, .. } in pipelines {
            let status = monitor.status();
            for table in &status.reading {
                let key = (name.clone(), table.table.clone());
                let bar = old.remove(&key).unwrap_or_else(|| {
                    let style = ProgressStyle::with_template("{bar:30} {wide_msg}");
                    self.bars.add(
                        ProgressBar::no_length()
                            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
                    )
                });
                bar.set_length(table.estimate.unwrap_or(u64::MAX));
                bar.set_position(table.rows);
                bar.set_message(describe(table));
                self.shown.insert(key, bar);
                if logs {
                    tracing::info!(pipeline = %name, "reading {}; tables to go: {}", describe(table), status.tables_to_read);
                }
            }
        }
        old.values().for_each(ProgressBar::finish_and_clear);
        if logs {
            self.logged_at = Instant::now();
        }
    }
}

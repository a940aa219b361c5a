//! The pipelines' figures in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use tailrace_model::{Code, TableName};
use tailrace_runtime::{Counts, Delays, Phase, Side, Status, TableCounts, TableProgress};

use crate::handle::PipelineHandle;

const OTHER: &str = "(other)";
const DELAY: &str = "tailrace_commit_to_ack_seconds";

struct Figures<'a> {
    name: &'a str,
    status: Status,
    counts: Counts,
    /// How many tables have samples of their own.
    cap: usize,
}

/// The labels beside `pipeline`, as text, with a value.
type Samples = Vec<(String, f64)>;
type Family = (&'static str, &'static str, fn(&Figures<'_>) -> Samples);

fn label(name: &str, value: &str) -> String {
    format!(",{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

fn plain(value: impl Into<Option<f64>>) -> Samples {
    value.into().map(|value| (String::new(), value)).into_iter().collect()
}

/// 1 for the one of `all` that holds, and 0 for the others.
fn one_of(name: &str, all: &[&str], holds: Option<&str>) -> Samples {
    all.iter().map(|one| (label(name, one), f64::from(Some(*one) == holds))).collect()
}

impl Figures<'_> {
    /// Sums the samples whose labels are equal once the tables beyond the cap are one.
    fn capped(&self, samples: impl Iterator<Item = (String, String, u64)>) -> Samples {
        let mut sums = BTreeMap::new();
        for (at, (labels, table, value)) in samples.enumerate() {
            *sums.entry(labels + &label("table", if at < self.cap { &table } else { OTHER })).or_default() +=
                value as f64;
        }
        sums.into_iter().collect()
    }

    fn by_table(&self, value: fn(&TableCounts) -> u64) -> Samples {
        self.capped(
            self.counts
                .tables
                .iter()
                .map(|(name, counts)| (String::new(), TableName::to_string(name), value(counts))),
        )
    }

    fn by_reading(&self, value: fn(&TableProgress) -> Option<u64>) -> Samples {
        self.capped(
            self.status
                .reading
                .iter()
                .filter_map(|table| Some((String::new(), table.table.clone(), value(table)?))),
        )
    }
}

/// A name that ends in `_total` is a counter's.
const FAMILIES: [Family; 27] = [
    ("tailrace_up", "1 while the pipeline reads and publishes.", |all| {
        plain(f64::from(matches!(all.status.phase, Phase::Snapshot | Phase::Streaming)))
    }),
    ("tailrace_healthy", "1 while it makes progress or is rightly idle.", |all| {
        plain(f64::from(all.status.is_healthy()))
    }),
    ("tailrace_phase", "1 for the phase that it is in.", |all| {
        use Phase::*;
        one_of(
            "phase",
            &[Starting, Snapshot, Streaming, Paused, Standby, Retrying, Stopped, Failed].map(Phase::as_str),
            Some(all.status.phase.as_str()),
        )
    }),
    ("tailrace_bottleneck", "1 for the side that holds it up.", |all| {
        one_of("side", &Side::ALL.map(Side::as_str), all.status.bottleneck.map(Side::as_str))
    }),
    ("tailrace_lag_seconds", "The age of the oldest transaction that is not delivered.", |all| {
        plain(all.status.backlog.lag_seconds)
    }),
    ("tailrace_lag_bytes", "Binlog that is not delivered.", |all| {
        plain(all.status.backlog.lag_bytes.map(|bytes| bytes as f64))
    }),
    (
        "tailrace_binlog_purge_seconds",
        "The time left before the binlog that it needs may be purged.",
        |all| plain(all.status.backlog.purge_seconds.map(|seconds| seconds as f64)),
    ),
    ("tailrace_binlog_file", "The number of the binlog file that it is in.", |all| {
        plain(all.status.position.as_ref().map(|position| position.file_number() as f64))
    }),
    ("tailrace_binlog_offset_bytes", "Its offset in that file.", |all| {
        plain(all.status.position.as_ref().map(|position| position.offset as f64))
    }),
    ("tailrace_messages_total", "Messages committed to the sink.", |all| plain(all.status.messages as f64)),
    ("tailrace_rows_total", "Rows and changes committed to the sink.", |all| {
        all.by_table(|counts| counts.rows)
    }),
    ("tailrace_bytes_total", "The bytes of their messages, before compression.", |all| {
        all.by_table(|counts| counts.bytes)
    }),
    ("tailrace_table_errors_total", "Errors that were one table's.", |all| {
        all.by_table(|counts| counts.errors)
    }),
    ("tailrace_errors_total", "Errors, by code.", |all| {
        // A series that is there from the start shows its first rise.
        let count = |code: &Code| {
            (label("code", code.as_str()), all.counts.errors.get(code.as_str()).copied().unwrap_or(0) as f64)
        };
        Code::ALL.iter().map(count).collect()
    }),
    ("tailrace_last_error_timestamp_seconds", "When the last error came, with its code.", |all| {
        all.status.last_error.iter().map(|fault| (label("code", &fault.code), fault.time as f64)).collect()
    }),
    ("tailrace_retries_total", "Failures that were retried.", |all| plain(all.status.retries as f64)),
    ("tailrace_warnings_total", "Warnings, by kind and table.", |all| {
        let warnings = all.status.warnings.iter();
        all.capped(warnings.map(|warning| {
            (label("kind", &warning.kind), warning.table.clone().unwrap_or_default(), warning.count)
        }))
    }),
    ("tailrace_tables_set_aside", "Tables whose changes are not published.", |all| {
        plain(all.status.set_aside.len() as f64)
    }),
    ("tailrace_table_set_aside", "1 for each of them.", |all| {
        all.capped(all.status.set_aside.iter().map(|aside| (String::new(), aside.table.clone(), 1)))
    }),
    (
        "tailrace_table_repairing",
        "1 for each table whose consumers lack something that is being sent.",
        |all| all.capped(all.status.repairing.iter().map(|found| (String::new(), found.table.clone(), 1))),
    ),
    ("tailrace_table_differs", "1 for each table whose topic is known to differ from it.", |all| {
        all.capped(all.status.differing.iter().map(|found| (String::new(), found.table.clone(), 1)))
    }),
    ("tailrace_verify_timestamp_seconds", "When the last scheduled comparison ended.", |all| {
        plain(all.status.last_verify.map(|last| last.time as f64))
    }),
    ("tailrace_verify_differences", "The rows that differed in it.", |all| {
        plain(all.status.last_verify.map(|last| last.differences as f64))
    }),
    ("tailrace_verify_tables_incomplete", "The tables that it could not compare whole.", |all| {
        plain(all.status.last_verify.map(|last| last.incomplete as f64))
    }),
    ("tailrace_snapshot_tables_remaining", "Tables still to be read.", |all| {
        plain(all.status.tables_to_read as f64)
    }),
    ("tailrace_snapshot_rows", "Rows read so far of each table in progress.", |all| {
        all.by_reading(|table| Some(table.rows))
    }),
    ("tailrace_snapshot_rows_estimate", "The server's rough count of their rows.", |all| {
        all.by_reading(|table| table.estimate)
    }),
];

pub(super) fn render(pipelines: &[PipelineHandle]) -> String {
    let pipelines: Vec<_> = pipelines
        .iter()
        .map(|PipelineHandle { name, settings, monitor }| Figures {
            name,
            status: monitor.status(),
            counts: monitor.counts(),
            cap: settings.get().metric_tables,
        })
        .collect();
    let mut text = String::new();
    for (name, help, samples) in FAMILIES {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for all in &pipelines {
            text.extend(
                samples(all)
                    .iter()
                    .map(|(labels, value)| format!("{name}{{pipeline=\"{}\"{labels}}} {value}\n", all.name)),
            );
        }
    }
    let _ = writeln!(
        text,
        "# HELP {DELAY} From a transaction's commit to the sink's acknowledgement.\n# TYPE {DELAY} histogram"
    );
    for Figures { name, counts: Counts { delays, .. }, .. } in &pipelines {
        let bounds = Delays::BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
        let mut total = 0;
        for (bound, count) in bounds.zip(delays.counts) {
            total += count;
            let _ = writeln!(text, "{DELAY}_bucket{{pipeline=\"{name}\",le=\"{bound}\"}} {total}");
        }
        let _ = writeln!(
            text,
            "{DELAY}_sum{{pipeline=\"{name}\"}} {}\n{DELAY}_count{{pipeline=\"{name}\"}} {total}",
            delays.seconds
        );
    }
    text
}

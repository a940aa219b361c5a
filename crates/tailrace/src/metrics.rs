//! The pipelines' figures in Prometheus's text format.

use tailrace_engine::{Phase, Status};

/// A value with the labels that it has beside `pipeline`.
type Sample = (Vec<(&'static str, String)>, f64);
type Family = (&'static str, &'static str, fn(&Status) -> Vec<Sample>);

fn plain(value: impl Into<Option<f64>>) -> Vec<Sample> {
    value.into().map(|value| (Vec::new(), value)).into_iter().collect()
}

/// A name that ends in `_total` is a counter's.
const FAMILIES: [Family; 7] = [
    ("tailrace_up", "1 while the pipeline reads and publishes.", |status| {
        plain(f64::from(matches!(status.phase, Phase::Snapshot | Phase::Streaming)))
    }),
    ("tailrace_lag_seconds", "The age of the last transaction read.", |status| plain(status.lag_seconds)),
    ("tailrace_messages_total", "Messages committed to the sink.", |status| plain(status.messages as f64)),
    ("tailrace_retries_total", "Failures that were retried.", |status| plain(status.retries as f64)),
    ("tailrace_snapshot_tables_remaining", "Tables still to be read.", |status| {
        plain(status.tables_to_read as f64)
    }),
    ("tailrace_snapshot_rows", "Rows read so far of each table in progress.", |status| {
        status.reading.iter().map(|table| (vec![("table", table.table.clone())], table.rows as f64)).collect()
    }),
    ("tailrace_warnings_total", "Warnings, by kind and table.", |status| {
        let labels = |kind: &String, table: &Option<String>| {
            vec![("kind", kind.clone()), ("table", table.clone().unwrap_or_default())]
        };
        status
            .warnings
            .iter()
            .map(|warning| (labels(&warning.kind, &warning.table), warning.count as f64))
            .collect()
    }),
];

pub(crate) fn render(pipelines: &[(&str, Status)]) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let mut text = String::new();
    for (name, help, samples) in FAMILIES {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for (pipeline, status) in pipelines {
            for (labels, value) in samples(status) {
                let labels: String =
                    labels.iter().map(|(label, text)| format!(",{label}=\"{}\"", escape(text))).collect();
                text += &format!("{name}{{pipeline=\"{pipeline}\"{labels}}} {value}\n");
            }
        }
    }
    text
}

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;
use tailrace_model::Result;
use tailrace_runtime::verify::{Difference, Repair, TableReport, Verification};
use tailrace_runtime::{Phase, RepairOutcome, Settings, SledStore, Status};

use super::output::{print, printed, table};
use super::target::{Report, each};
use crate::logging::{Log, printable};

/// Differences come in no order, and are sorted this many at a time.
const SORTED: usize = 10_000;
/// How long a repair may wait for a pipeline that is not sending it.
const PATIENCE: Duration = Duration::from_secs(30);

struct Listing {
    is_json: bool,
    waiting: Vec<Difference>,
    written: u64,
}

impl Listing {
    fn flush(&mut self) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        self.waiting.sort_by(|a, b| (&a.table, a.key.len(), &a.key).cmp(&(&b.table, b.key.len(), &b.key)));
        for found in self.waiting.drain(..) {
            let kind = json!(found.kind);
            if self.is_json {
                // The key keeps its digits, however many.
                let key = serde_json::from_str::<&serde_json::value::RawValue>(&found.key)
                    .map_or_else(|_| json!(found.key).to_string(), ToString::to_string);
                let before = if self.written == 0 { "{\"differences\":[" } else { "," };
                write!(
                    out,
                    "{before}\n{{\"table\":{},\"kind\":{kind},\"key\":{key},\"rows\":{}}}",
                    json!(found.table),
                    found.rows
                )?;
            } else {
                let rows = if found.rows > 1 { format!(" ({} rows)", found.rows) } else { String::new() };
                writeln!(
                    out,
                    "{:9}  {}",
                    kind.as_str().unwrap_or_default(),
                    printable(&format!("{} {}{rows}", found.table, found.key))
                )?;
            }
            self.written += 1;
        }
        out.flush()
    }
}

/// What the pipeline made of a repair, unless it is left waiting.
fn await_repair(settings: &Settings, repair: &Repair) -> Option<RepairOutcome> {
    let status = || Status::read(&settings.folder).unwrap_or_default();
    let mut seen_at = Instant::now();
    while repair.path.exists() && SledStore::is_locked(&settings.folder) && seen_at.elapsed() < PATIENCE {
        match status() {
            Status { phase: Phase::Paused, .. } => break,
            Status { phase: Phase::Streaming | Phase::Snapshot, stalled: false, .. } => {
                seen_at = Instant::now()
            }
            _ => {}
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    status().last_repair.filter(|outcome| outcome.id == repair.id)
}

fn tables(reports: &[TableReport]) -> String {
    let row = |report: &TableReport| {
        let counts = [report.rows, report.missing, report.extra, report.different, report.unchecked]
            .map(|count| count.to_string());
        let cells =
            report.skipped.as_ref().map_or(counts.to_vec(), |reason| vec![format!("not compared: {reason}")]);
        [vec![report.table.clone()], cells].concat()
    };
    let header = ["table", "rows", "missing", "extra", "different", "unchecked"].map(str::to_owned).to_vec();
    table(&[header].into_iter().chain(reports.iter().map(row)).collect::<Vec<_>>())
}

fn conclusion(
    found: &Verification,
    differences: u64,
    sent: Option<&RepairOutcome>,
    repairs: bool,
) -> Vec<String> {
    let skipped = found.tables.iter().filter(|report| report.skipped.is_some()).count();
    let unchecked: u64 = found.tables.iter().map(|report| report.unchecked).sum();
    let mut lines = vec![match (differences, skipped, unchecked) {
        _ if found.tables.is_empty() => "no table is captured, so nothing was compared".to_owned(),
        (0, 0, 0) => "the topics equal the tables".to_owned(),
        (0, ..) => "no difference in what could be compared".to_owned(),
        _ if repairs => format!("rows that differ: {differences}"),
        _ => format!("rows that differ: {differences}; `--repair` corrects them"),
    }];
    if skipped > 0 {
        lines.push(format!("tables not compared: {skipped}"));
    }
    lines.extend(
        (unchecked > 0)
            .then(|| format!("rows unchecked, since retention has trimmed their topic: {unchecked}")),
    );
    lines.extend(
        (found.unreadable > 0)
            .then(|| format!("messages that are not in this envelope: {}", found.unreadable)),
    );
    lines.extend(match (&found.repair, sent) {
        (_, Some(RepairOutcome { refusal: Some(reason), .. })) => {
            Some(format!("the repair was not sent whole: {reason}"))
        }
        (_, Some(outcome)) => Some(format!("repaired; changes sent: {}", outcome.sent)),
        (Some(repair), None) => {
            Some(format!("the pipeline sends the repair when it next runs; changes: {}", repair.changes))
        }
        (None, None) => None,
    });
    let left = found.unrepairable() + sent.map_or(0, |outcome| outcome.passed_over);
    lines.extend((left > 0).then(|| {
        format!("rows left alone, since they have no key and a rule hides values that they show: {left}")
    }));
    lines.extend(found.has_gap.then(|| match repairs {
        true => "the checkpoint is now past the gap in the binlog; start the pipeline".to_owned(),
        false => "the binlog that the pipeline needs is gone; `--repair` takes it past the gap".to_owned(),
    }));
    lines
}

pub(crate) fn verify(options: &Verify, log: &Log) -> Result<ExitCode> {
    each(&options.report, log, |settings| verify_one(settings, options))
}

fn verify_one(settings: &Settings, options: &Verify) -> Result<ExitCode> {
    let mut listing = Listing { is_json: options.report.json, waiting: Vec::new(), written: 0 };
    let found =
        tailrace_runtime::verify::verify(settings, &options.tables, options.repair, &mut |difference| {
            listing.waiting.push(difference);
            if listing.waiting.len() < SORTED { Ok(()) } else { printed(listing.flush()).map(drop) }
        })?;
    printed(listing.flush())?;
    let differences: u64 = found.tables.iter().map(TableReport::differences).sum();
    let sent = found.repair.as_ref().and_then(|repair| await_repair(settings, repair));
    let is_repaired = found.unrepairable() == 0
        && sent.as_ref().is_none_or(|sent| sent.refusal.is_none() && sent.passed_over == 0);
    let is_fine =
        found.is_complete() && if options.repair { is_repaired } else { differences == 0 && !found.has_gap };
    print(&if listing.is_json {
        let repair = found.repair.as_ref().map(
            |repair| json!({"changes": repair.changes, "unmended": found.unrepairable(), "outcome": sent}),
        );
        let rest = json!({
            "name": settings.name, "ok": is_fine, "tables": found.tables, "messages": found.messages, "unreadable": found.unreadable,
            "gap": found.has_gap, "repair": repair,
        });
        format!(
            "{}],{}",
            if listing.written == 0 { "{\"differences\":[" } else { "\n" },
            &format!("{rest:#}")[1..]
        )
    } else {
        let lines = conclusion(&found, differences, sent.as_ref(), options.repair).join("\n");
        format!(
            "{}{}\n{}",
            if listing.written > 0 { "\n" } else { "" },
            tables(&found.tables),
            printable(&lines)
        )
    })?;
    Ok(if is_fine { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(Args)]
pub(crate) struct Verify {
    #[command(flatten)]
    pub report: Report,
    /// Names or globs, as db.table. By default, every table.
    #[arg(value_name = "TABLE")]
    pub tables: Vec<String>,
    /// Have the pipeline send an insert, update or delete for each key that differs.
    #[arg(long)]
    pub repair: bool,
}

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use tailrace_model::{Result, Stop};
use tailrace_runtime::verify::{self, Difference, Repair, Sample, TableReport, Verification};
use tailrace_runtime::{Outcome, Reply, Settings};

use super::output::{print, printed, table};
use super::target::{Report, each};
use crate::logging::{Log, printable};

/// Differences come in no order, and are sorted this many at a time.
const SORTED: usize = 10_000;

struct Listing {
    is_json: bool,
    waiting: Vec<Difference>,
    written: u64,
}

impl Listing {
    fn add(&mut self, difference: Difference) -> io::Result<()> {
        self.waiting.push(difference);
        if self.waiting.len() < SORTED { Ok(()) } else { self.flush() }
    }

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

fn conclusion(found: &Verification, differences: u64, sent: Option<&Outcome>, repairs: bool) -> Vec<String> {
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
    lines.extend(found.repair.as_ref().map(|Repair { changes, reply }| match reply {
        Reply::Acknowledged(Outcome { refusal: Some(reason), .. }) => {
            format!("the repair was not sent whole: {reason}")
        }
        Reply::Acknowledged(outcome) => format!("repaired; changes sent: {}", outcome.sent),
        Reply::Stored(waiting) => format!("the repair is stored; {waiting}; changes: {changes}"),
    }));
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
    let is_json = options.report.json;
    let mut listing = Listing { is_json, waiting: Vec::new(), written: 0 };
    let mut sample = Sample::default();
    let found =
        verify::verify(settings, &options.tables, options.repair, &Stop::default(), &mut |difference| {
            if is_json || options.all {
                return printed(listing.add(difference)).map(drop);
            }
            sample.add(difference);
            Ok(())
        })?;
    listing.waiting.append(&mut sample.differences);
    printed(listing.flush())?;
    let differences: u64 = found.tables.iter().map(TableReport::differences).sum();
    let sent = found.repair.as_ref().and_then(Repair::outcome);
    let is_repaired =
        found.unrepairable() == 0 && sent.is_none_or(|sent| sent.refusal.is_none() && sent.passed_over == 0);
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
        let lines = conclusion(&found, differences, sent, options.repair).join("\n");
        let more = match sample.left_out {
            0 => String::new(),
            count => format!("and {count} more; `--all` lists every key\n"),
        };
        format!(
            "{more}{}{}\n{}",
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
    /// List every key that differs, as `--json` does, and not just the first few.
    #[arg(long)]
    pub all: bool,
}

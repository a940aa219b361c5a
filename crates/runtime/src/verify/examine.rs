//! From the verdicts on keys to a report for each table.
//!
//! The binlog has no rows for a cascade, so a key that one changes during a comparison can look wrong. Such a table is
//! compared again once the pipeline is past that, and only the keys that differ both times count.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use tailrace_core::Source;
use tailrace_core::repair::{RequestedTable, Suspects};
use tailrace_format::canonical::CanonicalRow;
use tailrace_model::{Code, Error, Position, Result, TableName};
use tailrace_state::Checkpoint;

use super::compare::{Comparison, Facts};
use super::history::{Kind, Verdict};
use super::report::{Difference, TableReport, Verification};
use super::target::{Target, targets};
use crate::control::Control;
use crate::settings::Settings;
use crate::stored::require_checkpoint;

const ALTERED: &str =
    "DDL or a statement has changed it since the checkpoint; verify again once the pipeline is past that";
const CASCADED: &str =
    "foreign keys have changed it since the checkpoint; verify again once the pipeline is past that";
/// How long a running pipeline may take to get past a cascade.
const PATIENCE: Duration = Duration::from_secs(30);

/// Checksums of the keys that differ in each table that a cascade may have changed.
type Doubts = BTreeMap<TableName, HashSet<u32>>;

#[derive(Default)]
struct Round {
    reports: Vec<TableReport>,
    requested: Vec<RequestedTable>,
    doubts: Doubts,
    facts: Facts,
}

/// Also returns the tables that a repair would change or bring back.
pub(super) fn examine(
    settings: &Settings,
    control: &mut Control,
    source: &mut dyn Source,
    checkpoint: &Checkpoint,
    names: &[TableName],
    found: &mut dyn FnMut(Difference) -> Result<()>,
) -> Result<(Verification, Vec<RequestedTable>)> {
    let Round { mut reports, mut requested, doubts, facts } =
        round(settings, source, checkpoint, names, None, found)?;
    if let Some(head) = &facts.head
        && !doubts.is_empty()
        && control.running()?.is_some()
        && let Some(later) = checkpoint_past(settings, head, source)?
    {
        let doubtful: Vec<_> = doubts.keys().cloned().collect();
        let second = round(settings, source, &later, &doubtful, Some(&doubts), found)?;
        requested.extend(second.requested);
        for (name, report) in doubtful.iter().zip(second.reports) {
            if let Some(at) = names.iter().position(|other| other == name) {
                reports[at] = report;
            }
        }
    }
    let topics = facts.topics;
    Ok((
        Verification {
            tables: reports,
            messages: topics.messages,
            unreadable: topics.unreadable,
            ..Verification::default()
        },
        requested,
    ))
}

/// `None` if the pipeline does not get there soon.
fn checkpoint_past(
    settings: &Settings,
    head: &Position,
    source: &mut dyn Source,
) -> Result<Option<Checkpoint>> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        let checkpoint = require_checkpoint(settings)?;
        if checkpoint
            .head
            .resume
            .as_ref()
            .is_some_and(|resume| source.context().server.has_id(&resume.server) && resume.position >= *head)
        {
            return Ok(Some(checkpoint));
        }
        source.sleep(Duration::from_millis(200))?;
    }
    Ok(None)
}

/// With `earlier`, only those keys count.
fn round(
    settings: &Settings,
    source: &mut dyn Source,
    checkpoint: &Checkpoint,
    names: &[TableName],
    earlier: Option<&Doubts>,
    found: &mut dyn FnMut(Difference) -> Result<()>,
) -> Result<Round> {
    let no_checkpoint = || Error::new(Code::NoCheckpoint, "there is no checkpoint");
    let from = checkpoint.head.resume.as_ref().ok_or_else(no_checkpoint)?;
    let zone = source.zone(&checkpoint.head)?;
    let (targets, reports) = targets(source, checkpoint, zone, names)?;
    let mut round = Round { reports, ..Round::default() };
    let mut suspects: Vec<_> = targets.iter().map(|target| Suspects::none(target.compared.form)).collect();
    let comparison = Comparison::new(settings, zone, from, &checkpoint.catalog, &targets);
    round.facts = comparison.run(source, &mut |at, key, verdict, facts| {
        let target = &targets[at];
        let name = &target.compared.table.name;
        let report = &mut round.reports[target.report];
        let checksum = || crc32fast::hash(key.as_bytes());
        match (verdict.kind, earlier) {
            (Kind::Missing, _) if facts.topics.trimmed.contains(&at) => report.unchecked += verdict.rows,
            (Kind::Extra, _) if target.compared.keeps_deleted => {}
            (_, Some(earlier)) if !earlier.get(name).is_some_and(|keys| keys.contains(&checksum())) => {}
            (_, None) if facts.cascaded.contains(name) && !target.is_aside => {
                _ = round.doubts.entry(name.clone()).or_default().insert(checksum())
            }
            _ => return found(count(target, key, verdict, report, &mut suspects[at])),
        }
        Ok(())
    })?;
    for (at, (target, suspects)) in targets.iter().zip(suspects).enumerate() {
        let name = &target.compared.table.name;
        let report = &mut round.reports[target.report];
        let altered = round.facts.altered.contains(&at).then_some(ALTERED);
        let cascaded = round.doubts.contains_key(name).then_some(CASCADED);
        report.rows = round.facts.rows[at];
        report.skipped = round.facts.refused.remove(&at).or(altered.or(cascaded).map(str::to_owned));
        if report.skipped.is_none() && (report.differences() > 0 || target.is_aside) {
            round.requested.push(RequestedTable { name: name.clone(), suspects });
        }
    }
    Ok(round)
}

fn count(
    target: &Target,
    key: &str,
    Verdict { kind, rows }: Verdict,
    report: &mut TableReport,
    suspects: &mut Suspects,
) -> Difference {
    let table = &target.compared;
    match kind {
        Kind::Missing => report.missing += rows,
        Kind::Extra => report.extra += rows,
        Kind::Different | Kind::Split => report.different += rows,
    }
    let mark = char::from(CanonicalRow::OLD_KEY);
    let old_key = key.strip_prefix(mark).map(|key| key.trim_start_matches(mark));
    let is_todays = old_key.is_none() && (table.has_key || kind == Kind::Missing);
    let shown = if is_todays { key.into() } else { table.conceal(old_key.unwrap_or(key)) };
    if shown == key || old_key.is_some() {
        suspects.insert(key.as_bytes());
    } else {
        report.unrepairable += rows;
    }
    Difference { table: report.table.clone(), kind, key: shown.into_owned(), rows }
}

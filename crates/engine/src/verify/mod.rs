//! Compares topics with tables while both change.
//!
//! It takes the pipeline's checkpoint, reads the topics and the tables, and then the binlog from that checkpoint
//! to its end. A key that this stretch does not touch must be equal on both sides. For any other, the stretch has
//! every version that either side can rightly have shown.

mod judge;
mod pass;
pub(crate) mod repair;
mod spill;
pub(crate) mod subject;
mod target;
mod window;

use std::collections::BTreeSet;
use std::path::PathBuf;

use foldhash::quality::RandomState;
pub use judge::Kind;
use pass::{Facts, Pass, Sieve};
use repair::{Mend, Plan, Sent, Writer};
use serde::Serialize;
use tailrace_model::{Code, Definition, Error, Result, Stop, TableFilter, TableName, pattern};
use tailrace_state::{Checkpoint, SetAside, WayBack};
use target::{Target, targets};
use uuid::Uuid;

use crate::hiding::Originals;
use crate::requests::{Draft, REPAIR};
use crate::source::Source;
use crate::start::{self, Footing, Gaps};
use crate::{Ledger, Settings, Startup, aside, require_checkpoint, topics};

const ALTERED: &str =
    "DDL or a statement has changed it since the checkpoint; verify again once the pipeline is past that";

#[derive(Debug, Serialize)]
pub struct Difference {
    pub table: String,
    pub kind: Kind,
    /// The key's columns as JSON; in a table with no key, the row.
    pub key: String,
    pub rows: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct TableReport {
    pub table: String,
    pub topic: String,
    pub rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// Rows that the topic may have had before retention trimmed it.
    pub unchecked: u64,
    /// Why the table was not compared at all.
    pub skipped: Option<String>,
    /// That is because it changed meanwhile with no row events.
    #[serde(skip)]
    pub is_altered: bool,
    /// Differences that a repair leaves, since their rows are changing.
    #[serde(skip)]
    pub unmended: u64,
}

impl TableReport {
    pub fn differences(&self) -> u64 {
        self.missing + self.extra + self.different
    }
}

#[derive(Debug)]
pub struct Repair {
    pub id: Uuid,
    /// The request, which is there until the pipeline has sent it.
    pub path: PathBuf,
    pub changes: u64,
}

#[derive(Debug, Default)]
pub struct Verification {
    pub tables: Vec<TableReport>,
    pub messages: u64,
    /// Messages that are not in the pipeline's envelope.
    pub unreadable: u64,
    /// The server has purged binlog that the pipeline needs.
    pub has_gap: bool,
    pub repair: Option<Repair>,
}

impl Verification {
    /// Whether every row of every table that was asked for has been compared.
    pub fn is_complete(&self) -> bool {
        !self.tables.is_empty()
            && self.tables.iter().all(|report| report.skipped.is_none() && report.unchecked == 0)
    }

    pub fn unmended(&self) -> u64 {
        self.tables.iter().map(|report| report.unmended).sum()
    }
}

/// Moves the checkpoint to the present. Each table is set aside, so that the pipeline makes up for the gap by itself
/// if the repair does not.
fn pass_gap(source: &mut Source, checkpoint: &mut Checkpoint) -> Result<()> {
    let resume = start::begin(&Startup::Latest, source, checkpoint)?;
    (checkpoint.head.resume, checkpoint.head.filter) = (Some(resume), source.filter.clone());
    let compare = |then_read| WayBack::Compare { then_read };
    for name in Vec::from_iter(checkpoint.captured().cloned()) {
        let ways = vec![compare(false), compare(true), WayBack::Read];
        aside::until_caught_up(checkpoint, &name, "its changes have a gap in the binlog", ways);
    }
    Ok(())
}

/// The captured tables that `patterns` choose, of the checkpoint's and the server's.
fn chosen(source: &mut Source, checkpoint: &Checkpoint, patterns: &[String]) -> Result<Vec<TableName>> {
    let mut names = source.captured()?;
    names.retain(|_, definition| *definition != Definition::Sequence);
    let names: BTreeSet<_> = names.keys().chain(start::captured(checkpoint, source)).collect();
    source.filter.choose(patterns, names.iter().copied()).map_err(Error::no_table)
}

/// Hands over each difference in the tables that `patterns` match, or in all. With `repairs`, it then asks the
/// pipeline to mend them.
pub fn verify(
    settings: &Settings,
    patterns: &[String],
    repairs: bool,
    found: &mut dyn FnMut(Difference) -> Result<()>,
) -> Result<Verification> {
    settings.kafka("`verify`", &Stop::default())?;
    if settings.format.envelope.is_binary() {
        return Err(Error::new(Code::Config, "`verify` reads only the JSON envelopes")
            .fix("compare Avro or Protobuf topics in a consumer"));
    }
    let mut checkpoint = require_checkpoint(settings)?;
    std::fs::create_dir_all(&settings.folder)
        .map_err(|error| crate::requests::unwritable(&settings.folder, error))?;
    let host =
        start::choose_host(settings, checkpoint.head.resume.as_ref(), Gaps::Repaired, &Stop::default());
    let (mut source, footing) = host.map_err(|none| none.error)?;
    if checkpoint.head.lacks_layouts {
        topics::assume_layouts(settings, &mut source, &mut checkpoint)?;
    }
    let has_gap = matches!(footing, Footing::Gap(_));
    match footing {
        Footing::Resumes(resume) => checkpoint.head.resume = Some(*resume),
        Footing::Gap(gap) => {
            tracing::warn!("{}", gap.summary());
            pass_gap(&mut source, &mut checkpoint)?;
        }
        Footing::First => {}
    }
    Originals::default().mark_all(&mut checkpoint.catalog, source.rules(settings));
    let names = chosen(&mut source, &checkpoint, patterns)?;
    let mut ledger = (has_gap && repairs).then(|| Ledger::lock(settings, &Stop::default())).transpose()?;
    if ledger.is_some() && !patterns.is_empty() {
        return Err(Error::new(Code::Config, "a gap in the binlog concerns every table")
            .fix("run `verify --repair` with no table named"));
    }
    let (mut verification, request) = examine(settings, &mut source, &checkpoint, &names, repairs, found)?;
    if let Some(ledger) = &mut ledger {
        // What retention has trimmed from a topic is sent again.
        for (name, _) in names.iter().zip(&verification.tables).filter(|(_, report)| report.unchecked > 0) {
            let rest = |aside: SetAside| SetAside { ways_back: aside.ways_back[1..].to_vec(), ..aside };
            checkpoint.set_aside(name, checkpoint.aside().get(name).cloned().map(rest));
        }
        ledger.replace(checkpoint)?;
    }
    if request.as_ref().is_some_and(|request| !request.is_whole) && !has_gap {
        return Err(Error::new(Code::SchemaUnknown, "a table that is set aside cannot be repaired as it is")
            .cause("it changed in a way that can't be followed meanwhile, or has no key and rows that its topic shows unmasked")
            .fix("run `tailrace verify --repair` again, or else `tailrace snapshot`; nothing has been sent"));
    }
    // Past a gap, the pipeline itself makes up for a request that is not whole.
    if let Some(Request { id, draft, changes, .. }) = request.filter(|request| request.is_whole) {
        let path =
            draft.submit(id, REPAIR).map_err(|error| crate::requests::unwritable(&settings.folder, error))?;
        verification.repair = Some(Repair { id, path, changes });
    }
    if patterns.is_empty() || patterns.iter().any(|pattern| pattern::is_wide(pattern)) {
        let asked = TableFilter { tables: patterns.to_vec(), ..source.filter.clone() };
        for db in source.hiding_databases()?.into_iter().filter(|db| asked.is_open_ended_in(db)) {
            let reason = "the account sees only some of its tables; grant SELECT on the database, or name each table in `source.tables`";
            verification.tables.push(TableReport {
                table: format!("{db}.*"),
                skipped: Some(reason.to_owned()),
                ..TableReport::default()
            });
        }
    }
    Ok(Verification { has_gap, ..verification })
}

/// For the pipeline itself: a report for each of these tables, and the repair that they need.
pub(crate) fn compare(
    settings: &Settings,
    mut source: Source,
    checkpoint: &Checkpoint,
    names: &[TableName],
) -> Result<(Verification, Option<Draft>)> {
    let (verification, request) = examine(settings, &mut source, checkpoint, names, true, &mut |_| Ok(()))?;
    Ok((verification, request.map(|request| request.draft)))
}

/// A repair that the pipeline has not been given yet.
struct Request {
    id: Uuid,
    draft: Draft,
    changes: u64,
    /// It has all that is needed to bring back each of its tables that is set aside.
    is_whole: bool,
}

fn examine(
    settings: &Settings,
    source: &mut Source,
    checkpoint: &Checkpoint,
    names: &[TableName],
    repairs: bool,
    found: &mut dyn FnMut(Difference) -> Result<()>,
) -> Result<(Verification, Option<Request>)> {
    let (kafka, zone) = (settings.kafka("`verify`", &source.stop)?, source.zone(settings, &checkpoint.head)?);
    let from = checkpoint
        .head
        .resume
        .as_ref()
        .ok_or_else(|| Error::new(Code::NoCheckpoint, "there is no checkpoint"))?;
    let (targets, mut tables) = targets(settings, source, checkpoint, zone, names)?;
    let (hasher, mut suspects, all) = (RandomState::default(), Sieve::new(), Vec::from_iter(&targets));
    let pass = Pass { settings, kafka: &kafka, zone, from, targets: &all, hasher: &hasher, suspects: None };
    let Facts { rows, altered, mut refused, messages, unreadable, .. } =
        pass.run(source, &mut |facts, at, key, hash, verdict| {
            let (report, kind, rows) = (&mut tables[all[at].report], verdict.kind, verdict.rows);
            if all[at].excuses(kind, facts.trimmed.contains(&at)) {
                report.unchecked += if kind == Kind::Missing { rows } else { 0 };
                return Ok(());
            }
            *[&mut report.missing, &mut report.extra, &mut report.different][kind as usize] += rows;
            suspects.insert(hash);
            let key =
                if all[at].has_key || kind == Kind::Missing { key.into() } else { all[at].conceal(key) };
            found(Difference { table: report.table.clone(), kind, key: key.into_owned(), rows })
        })?;
    for (at, target) in all.iter().enumerate() {
        let report = &mut tables[target.report];
        (report.rows, report.is_altered) = (rows[at], altered.contains(&at) && !refused.contains_key(&at));
        report.skipped = refused.remove(&at).or(report.is_altered.then(|| ALTERED.to_owned()));
    }
    let plan = Plan {
        id: Uuid::new_v4(),
        after: (checkpoint.head.era, checkpoint.head.repaired),
        from: from.clone(),
        tables: Vec::new(),
        rules: repair::fingerprint(settings),
    };
    let request =
        repairs.then(|| plan_repair(&pass, source, (plan, suspects), &mut tables)).transpose()?.flatten();
    Ok((Verification { tables, messages, unreadable, ..Verification::default() }, request))
}

/// Compares the suspects once more, now with their rows.
fn plan_repair(
    first: &Pass<'_>,
    source: &mut Source,
    (mut plan, suspects): (Plan, Sieve),
    reports: &mut [TableReport],
) -> Result<Option<Request>> {
    let needs_repair = |target: &&Target| {
        let report = &reports[target.report];
        report.skipped.is_none() && (report.differences() > 0 || target.is_still)
    };
    // A suspect's hash has its table's index in it, so the other tables keep their places.
    let wanted: Vec<_> = first.targets.iter().map(needs_repair).collect();
    if !wanted.contains(&true) {
        return Ok(None);
    }
    let places: Vec<_> = wanted
        .iter()
        .scan(0, |count, &is| Some(std::mem::replace(count, *count + usize::from(is))))
        .collect();
    plan.tables = first
        .targets
        .iter()
        .zip(&wanted)
        .filter(|(_, is)| **is)
        .map(|(target, _)| target.subject.table.clone())
        .collect();
    let (mut writer, mut changes) = (Writer::new(&first.settings.folder, &plan)?, 0);
    tracing::info!("reading the rows that differ");
    let differs = |target: &&Target| {
        let report = &reports[target.report];
        report.skipped.is_none() && report.differences() > 0
    };
    let differing: Vec<_> = first.targets.iter().map(differs).collect();
    let second = Pass { suspects: Some((&suspects, &differing)), ..*first };
    let facts = second.run(source, &mut |facts, at, key, _, verdict| {
        if first.targets[at].excuses(verdict.kind, facts.trimmed.contains(&at)) {
            return Ok(());
        }
        let (target, copies) = (first.targets[at], verdict.mend.unwrap_or_default());
        let [held, wanted] = copies.map(|copy| serde_json::from_slice::<Sent>(copy).ok());
        let concealed = held.as_ref().map(|held| target.conceal(&held.row).into_owned());
        // With no key, only its hidden values could say which row a delete means.
        if verdict.mend.is_none()
            || !target.has_key && held.as_ref().map(|held| &held.row) != concealed.as_ref()
        {
            reports[target.report].unmended += verdict.rows;
            return Ok(());
        }
        let held = held.zip(concealed).map(|(held, row)| Sent { row, ..held });
        let mend = Mend { table: places[at], key: key.to_owned(), held, wanted };
        changes += verdict.rows;
        (0..verdict.rows).try_for_each(|_| writer.line(&mend))
    })?;
    let mut is_whole = true;
    for (at, target) in first.targets.iter().enumerate().filter(|(at, _)| wanted[*at]) {
        let report = &mut reports[target.report];
        if facts.altered.contains(&at) {
            (report.is_altered, report.skipped) = (true, Some(ALTERED.to_owned()));
        }
        is_whole &= !target.is_still || !report.is_altered && report.unmended == 0;
    }
    Ok(Some(Request { id: plan.id, draft: writer.finish()?, changes, is_whole }))
}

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

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::quality::RandomState;
pub use judge::Kind;
use pass::{Facts, Pass, Sieve};
use repair::{Mend, Plan, Writer};
use serde::Serialize;
use subject::{Press, Subject};
use tailrace_format::{Deletes, Envelope, Extra, Operation, SERVER_FIELD};
use tailrace_model::{Code, Error, Result, Stop, Table};
use tailrace_mysql::Scope;
use tailrace_state::{Checkpoint, Resume};
use uuid::Uuid;

use crate::publish::plans::Topics;
use crate::source::Source;
use crate::{Ledger, OnPurged, Settings, Startup, require_checkpoint, start};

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
    /// Differences that a repair leaves, since their rows are changing.
    pub unmended: u64,
}

struct Target {
    subject: Subject,
    topic: String,
    shares_topic: bool,
    has_key: bool,
    has_own_key: bool,
    /// The pipeline publishes nothing of it.
    is_still: bool,
    /// The config leaves its deletes out.
    keeps_deleted: bool,
    /// Its place among the reports.
    report: usize,
}

impl Target {
    /// Whether the config or retention explains it.
    fn excuses(&self, kind: Kind, is_trimmed: bool) -> bool {
        kind == Kind::Missing && is_trimmed || kind == Kind::Extra && self.keeps_deleted
    }

    /// Why its messages do not say what its rows are.
    fn obstacle(&self, settings: &Settings) -> Option<&'static str> {
        let (format, shape) = (&settings.format, self.subject.plan.shape());
        let is_flat = format.envelope == Envelope::FlatJson;
        let names_table = [Extra::Db, Extra::Table].iter().all(|field| format.fields.contains(field))
            && format.deletes != Deletes::Tombstone;
        if shape.leaves_out(Operation::Insert) || shape.leaves_out(Operation::Update) {
            Some("a rule leaves out its inserts or updates")
        } else if is_flat && !self.has_key {
            Some(
                "it has no key, and flat-json does not say which row an update replaces; give it `key_columns`",
            )
        } else if is_flat && self.shares_topic && !shape.has_shard() && !names_table {
            Some("its messages in a shared topic do not name it; give it `shard_key = true`")
        } else {
            None
        }
    }
}

/// The tables that can be compared, and a report for each that `patterns` choose.
fn targets(
    settings: &Settings,
    (source, press): (&mut Source, &Press<'_>),
    (checkpoint, has_gap): (&Checkpoint, bool),
    patterns: &[String],
) -> Result<(Vec<Target>, Vec<TableReport>)> {
    let (mut topics, mut sharing, mut named) = (Topics::default(), HashMap::<_, usize>::new(), Vec::new());
    for name in start::captured(checkpoint, source) {
        let topic = topics.of_table(settings, source, name);
        topic.iter().for_each(|topic| *sharing.entry(topic.clone()).or_default() += 1);
        named.push((name.clone(), topic));
    }
    let chosen =
        source.filter.choose(patterns, named.iter().map(|(name, _)| name)).map_err(Error::no_table)?;
    named.retain(|(name, _)| chosen.binary_search(name).is_ok());
    let (mut targets, mut reports) = (Vec::new(), Vec::new());
    for (name, topic) in named {
        let (tracked, is_aside) = (checkpoint.catalog.table(&name), checkpoint.aside().contains_key(&name));
        let table = match tracked {
            Some(table) if !is_aside => Some(table.clone()),
            _ => source.catalog(Scope::Table(&name))?.table(&name).map(|now| {
                Arc::new(Table {
                    past: tracked.map(|table| table.past.clone()).unwrap_or_default(),
                    ..Table::clone(now)
                })
            }),
        };
        let mut report = TableReport {
            table: name.to_string(),
            topic: topic.clone().unwrap_or_default(),
            ..TableReport::default()
        };
        let subject = table.map(|table| topic.and_then(|_| press.subject(source, &table)));
        report.skipped = match subject {
            _ if checkpoint.snapshots.contains_key(&name) => Some("its snapshot is not finished".to_owned()),
            _ if !checkpoint.head.filter.captures(&name) => {
                Some("it is new in the config; start the pipeline first".to_owned())
            }
            None => Some("the server does not show its definition".to_owned()),
            Some(Err(error)) if is_aside => Some(error.summary()),
            Some(subject) => {
                let subject = subject?;
                let (shape, table) = (subject.plan.shape(), &subject.table);
                let own = table.key().into_iter().map(|at| &*table.columns[at].name);
                let own = own.chain(shape.server().filter(|_| !shape.key().is_empty()).map(|_| SERVER_FIELD));
                let drops = settings.format.envelope == Envelope::FlatJson
                    && settings.format.deletes == Deletes::Drop;
                let target = Target {
                    topic: report.topic.clone(),
                    shares_topic: sharing[&report.topic] > 1,
                    has_key: !shape.key().is_empty(),
                    has_own_key: own.eq(shape.key().into_iter().map(|at| &*shape.columns()[at].name)),
                    is_still: is_aside || has_gap,
                    keeps_deleted: drops || shape.leaves_out(Operation::Delete),
                    report: reports.len(),
                    subject,
                };
                let obstacle = target.obstacle(settings);
                targets.extend(obstacle.is_none().then_some(target));
                obstacle.map(str::to_owned)
            }
        };
        reports.push(report);
    }
    Ok((targets, reports))
}

/// A server, and the point from which its binlog is read. Past a gap that is the present, and `checkpoint` is
/// moved there.
fn starting_point(settings: &Settings, checkpoint: &mut Checkpoint) -> Result<(Source, Resume, bool)> {
    let past_gaps = Settings { on_purged: OnPurged::Snapshot, ..settings.clone() };
    let chosen = start::choose_host(&past_gaps, checkpoint.head.resume.as_ref(), &Stop::default());
    match chosen.map_err(|none| none.error)? {
        (source, Ok(Some(resume))) => Ok((source, resume, false)),
        (mut source, gap) => {
            gap.err().into_iter().for_each(|gap| tracing::warn!("{}", gap.summary()));
            let resume = start::begin(&Startup::Latest, &mut source, checkpoint)?;
            (checkpoint.head.resume, checkpoint.head.filter) = (Some(resume.clone()), source.filter.clone());
            Ok((source, resume, true))
        }
    }
}

/// Hands over each difference in the tables that `patterns` match, or in all. With `repairs`, it then asks the
/// pipeline to mend them.
pub fn verify(
    settings: &Settings,
    patterns: &[String],
    repairs: bool,
    found: &mut dyn FnMut(Difference) -> Result<()>,
) -> Result<Verification> {
    let kafka = settings.kafka("`verify`", &Stop::default())?;
    if settings.format.envelope.is_binary() {
        return Err(Error::new(Code::Config, "`verify` reads only the JSON envelopes")
            .fix("compare Avro or Protobuf topics in a consumer"));
    }
    let mut checkpoint = require_checkpoint(settings)?;
    std::fs::create_dir_all(&settings.folder)
        .map_err(|error| crate::requests::unwritable(&settings.folder, error))?;
    let (mut source, from, has_gap) = starting_point(settings, &mut checkpoint)?;
    let zone = source.zone(settings)?;
    let (targets, mut tables) =
        targets(settings, (&mut source, &Press::new(settings, zone)), (&checkpoint, has_gap), patterns)?;
    let mut ledger = (has_gap && repairs).then(|| Ledger::lock(settings, &Stop::default())).transpose()?;
    if ledger.is_some() && !patterns.is_empty() {
        return Err(Error::new(Code::Config, "a gap in the binlog concerns every table")
            .fix("run `verify --repair` with no table named"));
    }
    let (hasher, mut suspects, all) = (RandomState::default(), Sieve::new(), Vec::from_iter(&targets));
    let pass =
        Pass { settings, kafka: &kafka, zone, from: &from, targets: &all, hasher: &hasher, suspects: None };
    let Facts { rows, altered, messages, unreadable, .. } =
        pass.run(&mut source, &mut |facts, at, key, hash, verdict| {
            let (report, kind, rows) = (&mut tables[all[at].report], verdict.kind, verdict.rows);
            if all[at].excuses(kind, facts.trimmed.contains(&at)) {
                report.unchecked += if kind == Kind::Missing { rows } else { 0 };
                return Ok(());
            }
            *[&mut report.missing, &mut report.extra, &mut report.different][kind as usize] += rows;
            suspects.insert(hash);
            found(Difference { table: report.table.clone(), kind, key: key.to_owned(), rows })
        })?;
    for (at, target) in all.iter().enumerate() {
        let reason = altered.contains(&at).then(|| {
            "DDL has changed it since the checkpoint; verify again once the pipeline is past that".to_owned()
        });
        (tables[target.report].rows, tables[target.report].skipped) = (rows[at], reason);
    }
    let mut verification = Verification { tables, messages, unreadable, has_gap, ..Verification::default() };
    if repairs {
        let plan = Plan {
            id: Uuid::new_v4(),
            after: (checkpoint.head.era, checkpoint.head.repaired),
            from: from.clone(),
            tables: Vec::new(),
        };
        ask_for_repair(&pass, &mut source, (plan, suspects), &mut verification)?;
    }
    if let Some(ledger) = &mut ledger {
        // What could not be compared has lost changes too.
        for report in
            verification.tables.iter().filter(|report| report.skipped.is_some() || report.unchecked > 0)
        {
            tracing::warn!(
                "`{}` may still lack changes from the gap; `tailrace snapshot` reads it again",
                report.table
            );
        }
        ledger.replace(checkpoint)?;
    }
    Ok(verification)
}

/// Compares the suspects once more, now with their rows.
fn ask_for_repair(
    first: &Pass<'_>,
    source: &mut Source,
    (mut plan, suspects): (Plan, Sieve),
    outcome: &mut Verification,
) -> Result<()> {
    let needs_repair = |target: &&Target| {
        let report = &outcome.tables[target.report];
        report.skipped.is_none()
            && (report.missing + report.extra + report.different > 0 || target.is_still && !outcome.has_gap)
    };
    // A suspect's hash has its table's index in it, so the other tables keep their places.
    let wanted: Vec<_> = first.targets.iter().map(needs_repair).collect();
    if !wanted.contains(&true) {
        return Ok(());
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
    let second = Pass { suspects: Some((&suspects, &wanted)), ..*first };
    let facts = second.run(source, &mut |facts, at, key, _, verdict| {
        if first.targets[at].excuses(verdict.kind, facts.trimmed.contains(&at)) {
            return Ok(());
        }
        let Some(copies) = verdict.mend else {
            outcome.unmended += verdict.rows;
            return Ok(());
        };
        let [held, wanted] = copies.map(|copy| serde_json::from_slice(copy).ok());
        let mend = Mend { table: places[at], key: key.to_owned(), held, wanted };
        changes += verdict.rows;
        (0..verdict.rows).try_for_each(|_| writer.line(&mend))
    })?;
    if let Some(&at) = facts.altered.iter().find(|&&at| wanted[at]) {
        let what =
            format!("DDL changed `{}` while its repair was worked out", first.targets[at].subject.table.name);
        return Err(Error::new(Code::SchemaUnknown, what)
            .fix("run `tailrace verify --repair` again; nothing has been sent"));
    }
    outcome.repair = Some(Repair { id: plan.id, path: writer.submit()?, changes });
    Ok(())
}

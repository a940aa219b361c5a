//! `tailrace verify`, from the checkpoint to the request for a repair.

use std::collections::BTreeSet;

use tailrace_binlog::catalog::Scope;
use tailrace_core::Source;
use tailrace_core::hiding::Originals;
use tailrace_core::repair::{RepairRequest, RequestedTable, Suspects};
use tailrace_core::start::{self, Footing, Gaps};
use tailrace_model::{Code, Error, Result, Stop, TableFilter, TableName, pattern};
use tailrace_state::Checkpoint;
use uuid::Uuid;

use super::compare::Comparison;
use super::history::Kind;
use super::report::{Difference, Repair, TableReport, Verification};
use super::target::targets;
use crate::checkpoint_store::CheckpointStore;
use crate::mysql_source::{Hosts, MysqlSource};
use crate::preflight::partly_visible_databases;
use crate::requests::{self, REPAIR};
use crate::settings::Settings;
use crate::stored::require_checkpoint;

const ALTERED: &str =
    "DDL or a statement has changed it since the checkpoint; verify again once the pipeline is past that";

/// The captured tables that `patterns` choose, of the checkpoint's and the server's.
fn chosen(source: &mut MysqlSource, checkpoint: &Checkpoint, patterns: &[String]) -> Result<Vec<TableName>> {
    let present = source.catalog(Scope::All)?;
    let filter = &source.context.filter;
    let names: BTreeSet<_> = present.captured(filter).chain(checkpoint.catalog.captured(filter)).collect();
    filter.choose(patterns, names.iter().copied()).map_err(Error::no_table)
}

/// Connects to a server that has the checkpoint's history, and returns whether its binlog has a gap after that. The
/// checkpoint is then moved past the gap.
fn connect(settings: &Settings, checkpoint: &mut Checkpoint) -> Result<(MysqlSource, bool)> {
    let chosen = Hosts::of(settings).choose(checkpoint.head.resume.as_ref(), Gaps::Any);
    let (mut source, footing) = chosen.map_err(|none| none.error)?;
    if checkpoint.head.lacks_layouts {
        start::assume_layouts(&mut source, checkpoint)?;
    }
    let has_gap = matches!(footing, Footing::Gap(_));
    match footing {
        Footing::Resumes(resume) => checkpoint.head.resume = Some(*resume),
        Footing::Gap(gap) => {
            tracing::warn!("{}", gap.summary());
            start::pass_gap(&mut source, checkpoint)?;
        }
        Footing::First => {}
    }
    Originals::default().mark_all(&mut checkpoint.catalog, source.context.rules());
    Ok((source, has_gap))
}

/// Hands over each difference in the tables that `patterns` match, or in all. With `repairs`, it then asks the
/// pipeline to repair them.
pub fn verify(
    settings: &Settings,
    patterns: &[String],
    repairs: bool,
    found: &mut dyn FnMut(Difference) -> Result<()>,
) -> Result<Verification> {
    settings.require_topics("`verify`")?;
    if settings.format.envelope.is_binary() {
        return Err(Error::new(Code::Config, "`verify` reads only the JSON envelopes")
            .fix("compare Avro or Protobuf topics in a consumer"));
    }
    let mut checkpoint = require_checkpoint(settings)?;
    std::fs::create_dir_all(&settings.folder)
        .map_err(|error| requests::unwritable(&settings.folder, error))?;
    let (mut source, has_gap) = connect(settings, &mut checkpoint)?;
    let names = chosen(&mut source, &checkpoint, patterns)?;
    let store =
        (has_gap && repairs).then(|| CheckpointStore::lock(settings, &Stop::default())).transpose()?;
    if store.is_some() && !patterns.is_empty() {
        return Err(Error::new(Code::Config, "a gap in the binlog concerns every table")
            .fix("run `verify --repair` with no table named"));
    }
    let (mut verification, tables) = examine(settings, &mut source, &checkpoint, &names, found)?;
    verification.has_gap = has_gap;
    let is_stuck =
        |(name, report): (_, &TableReport)| checkpoint.aside.contains_key(name) && report.unrepairable > 0;
    if repairs && !has_gap && names.iter().zip(&verification.tables).any(is_stuck) {
        return Err(Error::new(Code::SchemaUnknown, "a table that is set aside cannot be repaired as it is")
            .cause("it has no key, and rows that its topic shows unmasked")
            .fix("run `tailrace snapshot`; nothing has been sent"));
    }
    if let Some(mut store) = store {
        store.replace(checkpoint)?;
    }
    if repairs && !tables.is_empty() {
        let id = Uuid::new_v4();
        let path = requests::submit(&settings.folder, id, REPAIR, &RepairRequest { id, tables })?;
        let differences: u64 = verification.tables.iter().map(TableReport::differences).sum();
        verification.repair = Some(Repair { id, path, changes: differences - verification.unrepairable() });
    }
    if patterns.is_empty() || patterns.iter().any(|pattern| pattern::is_wide(pattern)) {
        let asked = TableFilter { tables: patterns.to_vec(), ..source.context.filter.clone() };
        for db in partly_visible_databases(&mut source)?.into_iter().filter(|db| asked.is_open_ended_in(db)) {
            let reason = "the account sees only some of its tables; grant SELECT on the database, or name each table in `source.tables`";
            verification.tables.push(TableReport {
                table: format!("{db}.*"),
                skipped: Some(reason.to_owned()),
                ..TableReport::default()
            });
        }
    }
    Ok(verification)
}

/// Also returns the tables that a repair would change or bring back.
fn examine(
    settings: &Settings,
    source: &mut MysqlSource,
    checkpoint: &Checkpoint,
    names: &[TableName],
    found: &mut dyn FnMut(Difference) -> Result<()>,
) -> Result<(Verification, Vec<RequestedTable>)> {
    let no_checkpoint = || Error::new(Code::NoCheckpoint, "there is no checkpoint");
    let from = checkpoint.head.resume.as_ref().ok_or_else(no_checkpoint)?;
    let zone = <dyn Source>::zone(source, &checkpoint.head)?;
    let (targets, mut reports) = targets(source, checkpoint, zone, names)?;
    let mut suspects: Vec<_> = targets.iter().map(|target| Suspects::none(target.compared.form)).collect();
    let comparison = Comparison::new(settings, zone, from, &targets);
    let mut facts = comparison.run(source, &mut |at, key, verdict, is_trimmed| {
        let table = &targets[at].compared;
        let report = &mut reports[targets[at].report];
        match verdict.kind {
            Kind::Missing if is_trimmed => {
                report.unchecked += verdict.rows;
                return Ok(());
            }
            Kind::Extra if table.keeps_deleted => return Ok(()),
            Kind::Missing => report.missing += verdict.rows,
            Kind::Extra => report.extra += verdict.rows,
            Kind::Different => report.different += verdict.rows,
        }
        let shown =
            if table.has_key || verdict.kind == Kind::Missing { key.into() } else { table.conceal(key) };
        if shown == key {
            suspects[at].insert(key.as_bytes());
        } else {
            report.unrepairable += verdict.rows;
        }
        found(Difference {
            table: report.table.clone(),
            kind: verdict.kind,
            key: shown.into_owned(),
            rows: verdict.rows,
        })
    })?;
    let mut requested = Vec::new();
    for (at, (target, suspects)) in targets.iter().zip(suspects).enumerate() {
        let report = &mut reports[target.report];
        report.rows = facts.rows[at];
        report.skipped =
            facts.refused.remove(&at).or(facts.altered.contains(&at).then(|| ALTERED.to_owned()));
        if report.skipped.is_none() && (report.differences() > 0 || target.is_aside) {
            requested.push(RequestedTable { name: target.compared.table.name.clone(), suspects });
        }
    }
    let topics = facts.topics;
    let verification = Verification {
        tables: reports,
        messages: topics.messages,
        unreadable: topics.unreadable,
        ..Verification::default()
    };
    Ok((verification, requested))
}

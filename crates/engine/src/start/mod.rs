//! Decides on which server, and where in its binlog, a pipeline goes on.

mod filter;
mod first;
mod handover;
mod host;
mod resume;

pub(crate) use filter::added;
pub(crate) use first::point;
pub(crate) use host::{Footing, Gaps, any_host, choose_host};
pub(crate) use resume::{file_created, hole};
use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Definition, Result, TableName, Warning, WarningKind};
use tailrace_mysql::DumpFrom;
use tailrace_state::{Checkpoint, Head, Resume, Snapshot};

use crate::hiding::Originals;
use crate::source::Source;
use crate::{Monitor, Settings, Startup, aside, topics};

/// A checkpoint that names no server is resumed by its GTIDs.
pub(crate) fn dump_from(resume: &Resume) -> DumpFrom<'_> {
    if resume.server.is_empty() {
        DumpFrom::After(&resume.gtids)
    } else {
        DumpFrom::Position(&resume.position)
    }
}

pub(crate) fn log_working_table(name: &TableName) {
    tracing::info!(
        "leaving out `{name}`, a working table of an online schema change; to capture it, name it in `source.tables`"
    );
}

/// The checkpoint in the form that holds on this server.
pub(crate) fn check_resume(source: &mut Source, resume: &Resume) -> Result<Resume> {
    resume::judge(source, resume)?.into_result()
}

/// What a first start follows. A position that the pipeline has begun at once, as at a takeover, is spent.
pub(crate) fn startup<'a>(settings: &'a Settings, head: &Head) -> &'a Startup {
    let is_spent = head.began_at.is_some() && head.began_at == settings.startup.place();
    if is_spent || head.intent.is_some_and(|intent| intent.takes_snapshot) {
        &Startup::Initial
    } else {
        &settings.startup
    }
}

/// Where the stream begins.
pub(crate) struct Start {
    pub resume: Resume,
    /// The tables that this start has given a first snapshot.
    pub unread: Vec<TableName>,
}

/// Brings the checkpoint in line with the server and the config.
pub(crate) fn prepare(
    settings: &Settings,
    source: &mut Source,
    footing: Footing,
    checkpoint: &mut Checkpoint,
    monitor: &Monitor,
) -> Result<Start> {
    if checkpoint.head.lacks_layouts {
        topics::assume_layouts(settings, source, checkpoint)?;
        checkpoint.head.began_at = settings.startup.place();
    }
    for name in Vec::from_iter(checkpoint.snapshots.keys().cloned()) {
        aside::resume_cut_read(checkpoint, &name, monitor);
    }
    let start = match footing {
        Footing::Resumes(resume) => go_on(settings, source, *resume, checkpoint)?,
        Footing::First => {
            let resume = begin(startup(settings, &checkpoint.head), source, checkpoint)?;
            checkpoint.head.began_at = settings.startup.place();
            Start { resume, unread: checkpoint.snapshots.keys().cloned().collect() }
        }
        Footing::Gap(gap) => {
            let text =
                format!("{}; reading every table again, which brings no missed deletes", gap.summary());
            monitor.warn(Warning::pipeline(WarningKind::BinlogGap, text));
            let unread = checkpoint.snapshots.clone();
            let resume = begin(&Startup::Initial, source, checkpoint)?;
            for (name, snapshot) in &mut checkpoint.snapshots {
                snapshot.repeat = !unread.get(name).is_some_and(Snapshot::is_new);
            }
            Start { resume, unread: Vec::new() }
        }
    };
    checkpoint.head.filter = source.filter.clone();
    for name in Originals::default().mark_all(&mut checkpoint.catalog, source.rules(settings)) {
        checkpoint.touch_table(&name);
    }
    Ok(start)
}

fn go_on(
    settings: &Settings,
    source: &mut Source,
    mut resume: Resume,
    checkpoint: &mut Checkpoint,
) -> Result<Start> {
    tracing::info!("resuming on {} from {}", source.server.host, describe(&resume));
    if checkpoint.head.resume.as_ref().is_some_and(|stored| stored.gtids != resume.gtids) {
        tracing::warn!("{} lacks the last transactions, which touched no captured table", source.server.host);
        // DDL among them may be lost, or come again.
        let filter = checkpoint.head.filter.clone();
        filter::learn(source, &resume, checkpoint, |name, _| !filter.captures(name))?;
    }
    let mut unread = Vec::new();
    if checkpoint.head.filter != source.filter {
        resume.needed = None;
        unread = filter::follow(settings, source, &resume, checkpoint)?;
    }
    Ok(Start { resume, unread })
}

pub(crate) fn describe(resume: &Resume) -> String {
    match dump_from(resume) {
        DumpFrom::Position(position) => position.to_string(),
        DumpFrom::After(gtids) => format!("the first transaction not in `{gtids}`"),
    }
}

/// The captured tables that hold data.
pub(crate) fn captured<'a>(
    checkpoint: &'a Checkpoint,
    source: &'a Source,
) -> impl Iterator<Item = &'a TableName> {
    let tables =
        checkpoint.catalog.tables.iter().filter(|(_, definition)| **definition != Definition::Sequence);
    tables.map(|(name, _)| name).filter(|name| source.filter.captures(name))
}

/// Gives definitions from the server the former names that the tracked ones know.
pub(crate) fn keep_pasts(catalog: &mut Catalog, tracked: &Catalog) {
    for (name, definition) in &mut catalog.tables {
        if let (Definition::Known(table), Some(old)) = (definition, tracked.table(name)) {
            std::sync::Arc::make_mut(table).past.clone_from(&old.past);
        }
    }
}

pub(crate) fn begin(startup: &Startup, source: &mut Source, checkpoint: &mut Checkpoint) -> Result<Resume> {
    let (mut resume, mut catalog) = first::start(startup, source)?;
    resume.witness = resume::first_witness(source, &resume.gtids)?;
    keep_pasts(&mut catalog, &checkpoint.catalog);
    checkpoint.touch_all();
    checkpoint.begin_era();
    for name in checkpoint.aside().keys().cloned().collect::<Vec<_>>() {
        checkpoint.set_aside(&name, None);
    }
    checkpoint.catalog = catalog;
    let tables: Vec<_> = captured(checkpoint, source).cloned().collect();
    tracing::info!(
        "starting on {} from {}; tables captured: {}",
        source.server.host,
        describe(&resume),
        tables.len()
    );
    let working =
        checkpoint.catalog.tables.keys().filter(|name| source.filter.leaves_out_working_table(name));
    working.for_each(log_working_table);
    let unread = tables.into_iter().filter(|_| *startup == Startup::Initial);
    checkpoint.snapshots = unread.map(|name| (name, Snapshot::default())).collect();
    checkpoint.touch_all();
    Ok(resume)
}

//! Brings a checkpoint in line with the config, the server and the topics.

use tailrace_binlog::catalog::Scope;
use tailrace_model::{Partitioned, Result, TableName, Warning, WarningKind};
use tailrace_state::{Checkpoint, Head, Resume, SetAside, Snapshot, WayBack};

use super::host::Footing;
use super::review::review;
use super::topics::{assume_layouts, check_owner};
use super::{filter, first};
use crate::hiding::Originals;
use crate::log::first_witness;
use crate::settings::{PipelineSettings, Startup};
use crate::source::Source;
use crate::tables::{cut_short, until_caught_up};

/// What a first start follows. A position that the pipeline has begun at once, as at a takeover, is spent.
pub fn startup<'a>(settings: &'a PipelineSettings, head: &Head) -> &'a Startup {
    let is_spent = head.began_at.is_some() && head.began_at == settings.startup.place();
    if is_spent || head.intent.is_some_and(|intent| intent.takes_snapshot) {
        &Startup::Initial
    } else {
        &settings.startup
    }
}

/// Returns where the stream begins.
pub fn prepare(
    source: &mut dyn Source,
    footing: Footing,
    sink: Option<&mut dyn Partitioned>,
    checkpoint: &mut Checkpoint,
) -> Result<Resume> {
    let context = source.context().clone();
    let settings = &context.settings;
    check_owner(&context, checkpoint)?;
    keep_zone(source, &mut checkpoint.head)?;
    if checkpoint.head.lacks_layouts {
        assume_layouts(source, checkpoint)?;
        checkpoint.head.began_at = settings.startup.place();
    }
    for (name, mut snapshot) in checkpoint.snapshots.clone() {
        let aside = cut_short(&context, &name, &mut snapshot);
        checkpoint.snapshots.set(&name, aside.is_none().then_some(snapshot));
        checkpoint.aside.extend(aside.map(|aside| (name, aside)));
    }
    // The tables that this start gives a first snapshot.
    let mut unread = Vec::new();
    let resume = match footing {
        Footing::Resumes(mut resume) => {
            unread = go_on(source, &mut resume, checkpoint)?;
            *resume
        }
        Footing::First => {
            let resume = begin(startup(settings, &checkpoint.head), source, checkpoint)?;
            checkpoint.head.began_at = settings.startup.place();
            unread.extend(checkpoint.snapshots.keys().cloned());
            resume
        }
        Footing::Gap(gap) => {
            let text =
                format!("{}; reading every table again, which brings no missed deletes", gap.summary());
            context.warn(Warning::pipeline(WarningKind::BinlogGap, text));
            let before = checkpoint.snapshots.clone();
            let resume = begin(&Startup::Initial, source, checkpoint)?;
            for (name, _) in checkpoint.snapshots.clone() {
                if !before.get(&name).is_some_and(Snapshot::is_new) {
                    checkpoint.snapshots.insert(name, Snapshot::repeated());
                }
            }
            resume
        }
    };
    checkpoint.head.filter = context.filter.clone();
    Originals::default().mark_all(&mut checkpoint.catalog, context.rules());
    for warning in review(source, sink, checkpoint, unread)? {
        context.warn(warning);
    }
    Ok(resume)
}

/// What a start would make of the topics. It changes nothing, and fences nobody.
pub fn preview(
    source: &mut dyn Source,
    probe: &mut dyn Partitioned,
    mut checkpoint: Checkpoint,
) -> Result<Vec<Warning>> {
    let context = source.context().clone();
    check_owner(&context, &checkpoint)?;
    if checkpoint.head.lacks_layouts {
        assume_layouts(source, &mut checkpoint)?;
    }
    let mut unread = Vec::new();
    if checkpoint.head.resume.is_none() {
        let former = std::mem::replace(&mut checkpoint.catalog, source.catalog(Scope::All)?);
        checkpoint.catalog.keep_former_names(&former);
        if *startup(&context.settings, &checkpoint.head) == Startup::Initial {
            unread.extend(checkpoint.catalog.captured(&context.filter).cloned());
        }
    } else if context.settings.snapshot.new_tables {
        unread = filter::added(&checkpoint, &context);
        unread.retain(|name| !checkpoint.layouts.contains_key(name));
    }
    Originals::default().mark_all(&mut checkpoint.catalog, context.rules());
    checkpoint.snapshots.extend(unread.iter().map(|name| (name.clone(), Snapshot::default())));
    review(source, Some(probe), &mut checkpoint, unread)
}

/// Moves a checkpoint to the present, past a gap in the binlog. Each table is set aside until it has been repaired.
pub fn pass_gap(source: &mut dyn Source, checkpoint: &mut Checkpoint) -> Result<()> {
    let clearing = being_cleared(checkpoint);
    checkpoint.head.resume = Some(begin(&Startup::Latest, source, checkpoint)?);
    checkpoint.head.filter = source.context().filter.clone();
    let ways = [WayBack::Compare { then_read: false }, WayBack::Compare { then_read: true }, WayBack::Read];
    let aside = until_caught_up(source.context(), "its changes have a gap in the binlog", ways.into());
    let names = Vec::from_iter(checkpoint.captured().cloned());
    checkpoint.aside.extend(names.into_iter().map(|name| (name, aside.clone())));
    checkpoint.aside.extend(clearing);
    Ok(())
}

/// A topic that is partly cleared has tombstones with no deletes, so it can't be compared. Clearing needs no binlog.
fn being_cleared(checkpoint: &Checkpoint) -> Vec<(TableName, SetAside)> {
    checkpoint
        .aside
        .clone()
        .into_iter()
        .filter(|(_, aside)| aside.ways_back.first() == Some(&WayBack::Clear))
        .collect()
}

/// Stores the zone in which DATETIME values are read, so that no later server shifts them.
fn keep_zone(source: &mut dyn Source, head: &mut Head) -> Result<()> {
    let zone = source.zone(head)?.to_string();
    let context = source.context();
    let settings = &context.settings;
    if head.zone.as_ref() == Some(&zone) || settings.zone.is_none() && !settings.format.needs_zone() {
        return Ok(());
    }
    if settings.zone.is_none() {
        tracing::info!(
            "reading DATETIME values in the time zone {zone}, which is the server's (time_zone={}); `source.time_zone` \
             overrides it",
            context.server.time_zone
        );
    }
    head.zone = Some(zone);
    Ok(())
}

/// Returns the tables that are new in the config, and get a first snapshot.
fn go_on(
    source: &mut dyn Source,
    resume: &mut Resume,
    checkpoint: &mut Checkpoint,
) -> Result<Vec<TableName>> {
    let context = source.context().clone();
    let host = &context.server.host;
    tracing::info!("resuming on {host} from {}", resume.describe());
    if checkpoint.head.resume.as_ref().is_some_and(|stored| stored.gtids != resume.gtids) {
        tracing::warn!("{host} lacks the last transactions, which touched no captured table");
        // DDL among them may be lost, or come again.
        filter::learn(source, resume, checkpoint, |name, checkpoint| !checkpoint.head.filter.captures(name))?;
    }
    if checkpoint.head.filter == context.filter {
        return Ok(Vec::new());
    }
    resume.needed = None;
    filter::follow(source, resume, checkpoint)
}

fn begin(startup: &Startup, source: &mut dyn Source, checkpoint: &mut Checkpoint) -> Result<Resume> {
    let context = source.context().clone();
    let (mut resume, mut catalog) = first::start(startup, source)?;
    resume.witness = first_witness(source, &resume.gtids)?;
    catalog.keep_former_names(&checkpoint.catalog);
    let mut tables: Vec<_> = catalog.captured(&context.filter).cloned().collect();
    tracing::info!(
        "starting on {} from {}; tables captured: {}",
        context.server.host,
        resume.describe(),
        tables.len()
    );
    for name in catalog.tables.keys().filter(|name| context.filter.leaves_out_working_table(name)) {
        context.log_working_table(name);
    }
    checkpoint.catalog.databases.replace(catalog.databases);
    checkpoint.catalog.tables.replace(catalog.tables);
    checkpoint.catalog.views.replace(catalog.views);
    checkpoint.aside.replace([]);
    if *startup != Startup::Initial {
        tables.clear();
    }
    checkpoint.snapshots.replace(tables.into_iter().map(|name| (name, Snapshot::default())));
    Ok(resume)
}

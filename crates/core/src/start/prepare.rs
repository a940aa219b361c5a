//! Brings a checkpoint in line with the config, the server and the topics.

use tailrace_binlog::catalog::Scope;
use tailrace_model::{Result, TableName, Warning, WarningKind};
use tailrace_state::{Checkpoint, Head, Layout, Resume, SetAside, Snapshot, WayBack};

use super::host::Footing;
use super::review::{Topics, review};
use super::topics::{assume_layouts, check_owner, follow_file};
use super::{filter, first};
use crate::context::Context;
use crate::hiding::Originals;
use crate::log::first_witness;
use crate::settings::{PipelineSettings, Startup};
use crate::source::Source;
use crate::tables::{Here, cut_short, in_place_of_snapshot, until_caught_up, until_cleared};

/// What a first start follows. A position that the pipeline has begun at once, as at a takeover, is spent.
pub fn startup<'a>(settings: &'a PipelineSettings, head: &Head) -> &'a Startup {
    let is_spent = head.began_at.is_some() && head.began_at == settings.startup.place();
    if is_spent || head.intent.is_some_and(|intent| intent.takes_snapshot) {
        &Startup::Initial
    } else {
        &settings.startup
    }
}

/// Returns where the stream begins. `file` is the sink's [`tailrace_model::Sink::output`].
pub fn prepare(
    source: &mut dyn Source,
    footing: Footing,
    sink: Option<Topics<'_>>,
    file: Option<(String, u64)>,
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
    if let Some(file) = file {
        follow_file(checkpoint, &file);
    }
    if let Some(resume) = checkpoint.head.resume.clone() {
        take_up_reads(&context, Here::at(&resume), checkpoint);
    }
    // The tables that this start gives a first snapshot.
    let mut unread = Vec::new();
    let resume = match footing {
        Footing::Resumes(mut resume) => {
            unread = go_on(source, &mut resume, checkpoint)?;
            *resume
        }
        Footing::First => {
            let resume = begin(
                startup(settings, &checkpoint.head),
                source,
                checkpoint,
                sink.as_ref().map(|sink| sink.reader),
            )?;
            checkpoint.head.began_at = settings.startup.place();
            unread.extend(checkpoint.snapshots.keys().cloned());
            // A review does this for a partitioned sink.
            for name in unread.iter().filter(|name| {
                context.can_read_back() && !context.sink.is_partitioned && context.publishes_unlogged(name)
            }) {
                if checkpoint.layouts.contains_key(name) && checkpoint.snapshots.remove(name).is_some() {
                    let ways = vec![WayBack::Compare { then_read: false }, WayBack::Read];
                    checkpoint
                        .aside
                        .insert(name.clone(), until_caught_up(&context, "its checkpoint was reset", ways));
                }
            }
            resume
        }
        Footing::Gap(gap) => {
            context.warn(Warning::pipeline(
                WarningKind::BinlogGap,
                format!("{}; reading every table again", gap.summary()),
            ));
            let before = checkpoint.snapshots.clone();
            let clearing = being_cleared(checkpoint);
            let resume = begin(&Startup::Initial, source, checkpoint, None)?;
            for (name, _) in checkpoint.snapshots.clone() {
                if before.get(&name).is_some_and(Snapshot::is_new) {
                    continue;
                }
                if !context.publishes_unlogged(&name) {
                    checkpoint.snapshots.insert(name, Snapshot::repeated());
                } else if checkpoint.layouts.contains_key(&name) {
                    checkpoint.snapshots.remove(&name);
                    checkpoint.aside.insert(name.clone(), after_gap(&context, &name));
                }
            }
            for (name, aside) in clearing {
                checkpoint.snapshots.remove(&name);
                checkpoint.aside.insert(name, aside);
            }
            resume
        }
    };
    checkpoint.head.filter = context.filter.clone();
    Originals::default().mark_all(&mut checkpoint.catalog, context.rules());
    for warning in review(source, sink, checkpoint, unread)? {
        context.warn(warning);
    }
    resume_clearings(&context, checkpoint);
    Ok(resume)
}

/// Has those topics cleared that have waited for their tables, however these have come back.
fn resume_clearings(context: &Context, checkpoint: &mut Checkpoint) {
    let has_failed = |name| checkpoint.aside.get(name).is_some_and(|aside| aside.ways_back.is_empty());
    let due = checkpoint.captured().filter(|name| !has_failed(*name)).filter_map(|name| {
        let layout = checkpoint.layouts.get(name).filter(|layout| layout.awaits_clearing())?;
        Some((name.clone(), layout.clone()))
    });
    for (name, layout) in Vec::from_iter(due) {
        checkpoint.layouts.set(&name, Some(Layout { ways_back: None, ..layout }));
        checkpoint.snapshots.remove(&name);
        checkpoint.aside.insert(name, until_cleared(context));
    }
}

/// What a start would make of the topics. It changes nothing, and fences nobody.
pub fn preview(
    source: &mut dyn Source,
    probe: Topics<'_>,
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
    checkpoint.head.resume = Some(begin(&Startup::Latest, source, checkpoint, None)?);
    checkpoint.head.filter = source.context().filter.clone();
    let names = Vec::from_iter(checkpoint.captured().cloned());
    checkpoint.aside.extend(names.into_iter().map(|name| (name.clone(), after_gap(source.context(), &name))));
    checkpoint.aside.extend(clearing);
    Ok(())
}

fn after_gap(context: &Context, name: &TableName) -> SetAside {
    let mut ways = vec![WayBack::Compare { then_read: false }, WayBack::Read];
    if !context.publishes_unlogged(name) {
        ways.insert(1, WayBack::Compare { then_read: true });
    }
    until_caught_up(context, "its changes have a gap in the binlog", ways)
}

/// Makes up for what the reads and repairs of the last attempt had only in memory.
fn take_up_reads(context: &Context, here: Here<'_>, checkpoint: &mut Checkpoint) {
    for (name, mut snapshot) in checkpoint.snapshots.clone() {
        let aside = cut_short(context, &name, &mut snapshot, here);
        checkpoint.snapshots.set(&name, aside.is_none().then_some(snapshot));
        checkpoint.aside.extend(aside.map(|aside| (name, aside)));
    }
    for (name, mut aside) in checkpoint.aside.clone() {
        let Some(&WayBack::Repair { ref missed, is_first, then_read }) = aside.ways_back.first() else {
            continue;
        };
        let missed = missed.clone().unwrap_or_else(|| here.missed(&name));
        aside.ways_back = if is_first && (aside.ways_back.len() > 1 || !context.publishes_unlogged(&name)) {
            in_place_of_snapshot(missed, then_read)
        } else if context.publishes_unlogged(&name) {
            vec![WayBack::Repair { missed: Some(missed), is_first, then_read }]
        } else {
            // The config has come to ignore what it was set aside for.
            vec![WayBack::replay(missed, then_read), WayBack::Read]
        };
        checkpoint.aside.set(&name, Some(aside));
    }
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

fn begin(
    startup: &Startup,
    source: &mut dyn Source,
    checkpoint: &mut Checkpoint,
    reader: Option<super::review::OpenReader<'_>>,
) -> Result<Resume> {
    let context = source.context().clone();
    let zone =
        checkpoint.head.zone.as_ref().and_then(|zone| zone.parse().ok()).unwrap_or(tailrace_model::Zone::UTC);
    let (mut resume, mut catalog) = first::start(startup, source, reader.map(|reader| (reader, zone)))?;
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

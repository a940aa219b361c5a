//! Decides on which server, and where in its binlog, a pipeline goes on.

mod first;
mod handover;
mod resume;

pub(crate) use first::point;
pub(crate) use resume::{check as check_resume, file_created};
use tailrace_model::{Code, Definition, Error, Result, Stop, TableName, Warning, WarningKind};
use tailrace_mysql::DumpFrom;
use tailrace_state::{Checkpoint, Resume, Snapshot};

use crate::scan::DdlIndex;
use crate::source::Source;
use crate::{Monitor, OnPurged, Settings, Startup};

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

/// Why no host can serve.
pub(crate) struct NoHost {
    pub error: Error,
    /// Some host did not answer, and may do better.
    pub may_pass: bool,
}

/// The first host that can go on from `resume`, with the form that the checkpoint takes there. That is
/// an error if only a new snapshot can go on.
pub(crate) fn choose_host(
    settings: &Settings,
    resume: Option<&Resume>,
    stop: &Stop,
) -> Result<(Source, Result<Option<Resume>>), NoHost> {
    let (mut errors, mut with_gap) = (Vec::new(), None);
    for host in &settings.endpoint.hosts {
        let connected = Source::connect(settings, host, stop).and_then(|mut source| {
            let mut problems = source.problems()?.into_iter();
            let first = problems.next();
            problems.for_each(|problem| crate::log_error(&problem));
            first.map_or(Ok(source), Err)
        });
        let error = match connected {
            Ok(mut source) => match resume.map(|resume| resume::check(&mut source, resume)).transpose() {
                Ok(resume) => return Ok((source, Ok(resume))),
                Err(error) if error.code() == Code::BinlogPurged => {
                    with_gap.get_or_insert((source, Err(error.clone())));
                    error
                }
                Err(error) => error,
            },
            Err(error) => error,
        };
        if settings.endpoint.hosts.len() > 1 {
            tracing::warn!("cannot use {host}: {}", error.summary());
        }
        errors.push(error);
    }
    let may_pass = errors.iter().any(Error::is_retryable);
    if let Some(with_gap) = with_gap.filter(|_| settings.on_purged == OnPurged::Snapshot && !may_pass) {
        return Ok(with_gap);
    }
    let error = errors.into_iter().min_by_key(Error::is_retryable);
    Err(NoHost {
        error: error.unwrap_or_else(|| Error::new(Code::Config, "`source.url` names no host")),
        may_pass,
    })
}

/// Brings the checkpoint in line with the server and the config, and returns where the stream begins.
pub(crate) fn prepare(
    settings: &Settings,
    source: &mut Source,
    resume: Result<Option<Resume>>,
    checkpoint: &mut Checkpoint,
    monitor: &Monitor,
) -> Result<Resume> {
    // A table with no key can't go on where its read was cut short, and consumers have part of it.
    let cut = checkpoint.snapshots.iter_mut().filter(|(_, snapshot)| snapshot.is_new() && snapshot.rows > 0);
    cut.for_each(|(_, snapshot)| snapshot.repeat = true);
    let resume = match resume {
        Ok(Some(resume)) => {
            tracing::info!("resuming on {} from {}", source.server.host, describe(&resume));
            if checkpoint.head.filter != source.filter {
                refilter(settings, source, &resume, checkpoint)?;
            }
            resume
        }
        Ok(None) => begin(&settings.startup, source, checkpoint)?,
        Err(gap) => {
            let text =
                format!("{}; reading every table again, which brings no missed deletes", gap.summary());
            monitor.warn(Warning::pipeline(WarningKind::BinlogGap, text));
            let unread = checkpoint.snapshots.clone();
            let resume = begin(&Startup::Initial, source, checkpoint)?;
            for (name, snapshot) in &mut checkpoint.snapshots {
                snapshot.repeat = !unread.get(name).is_some_and(Snapshot::is_new);
            }
            resume
        }
    };
    checkpoint.head.filter = source.filter.clone();
    Ok(resume)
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

pub(crate) fn begin(startup: &Startup, source: &mut Source, checkpoint: &mut Checkpoint) -> Result<Resume> {
    let (resume, mut catalog) = first::start(startup, source)?;
    for (name, definition) in &mut catalog.tables {
        if let (Definition::Known(table), Some(old)) = (definition, checkpoint.catalog.table(name)) {
            std::sync::Arc::make_mut(table).past.clone_from(&old.past);
        }
    }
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

/// Follows a change of the config's globs.
fn refilter(
    settings: &Settings,
    source: &mut Source,
    resume: &Resume,
    checkpoint: &mut Checkpoint,
) -> Result<()> {
    // The account may have been granted a new table only now.
    let mut unseen = source.captured()?;
    unseen.retain(|name, _| !checkpoint.catalog.tables.contains_key(name));
    if !unseen.is_empty() {
        let mut ahead = DdlIndex::default();
        ahead.extend(source, dump_from(resume))?;
        for (name, mut definition) in unseen {
            if let Some(at) = ahead.last(&name) {
                definition = Definition::Unknown(format!("it came into view before DDL that ends at {at}"));
            }
            checkpoint.touch_table(&name);
            checkpoint.catalog.tables.insert(name, definition);
        }
    }
    checkpoint.begin_era();
    let dropped: Vec<_> = checkpoint
        .snapshots
        .keys()
        .chain(checkpoint.aside().keys())
        .filter(|name| !source.filter.captures(name))
        .cloned()
        .collect();
    for name in dropped {
        checkpoint.set_aside(&name, None);
        checkpoint.snapshots.remove(&name);
        checkpoint.touch_snapshot(&name);
    }
    let added: Vec<_> =
        captured(checkpoint, source).filter(|name| !checkpoint.head.filter.captures(name)).cloned().collect();
    for name in added {
        if settings.snapshot.new_tables {
            tracing::info!("`{name}` is new in the config; reading its rows");
            checkpoint.touch_snapshot(&name);
            checkpoint.snapshots.insert(name, Snapshot::default());
        } else {
            tracing::info!("`{name}` is new in the config; `tailrace snapshot` reads the rows that it has");
        }
    }
    Ok(())
}

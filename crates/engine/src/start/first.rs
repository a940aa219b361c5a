//! A first start: a point in the binlog, and the definitions that held at that point.

use std::time::Duration;

use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Code, Definition, Error, GtidSet, MICROS, Position, Result};
use tailrace_mysql::{DumpFrom, Scope, Visibility};
use tailrace_state::Resume;

use super::resume::{by_gtids, file_created};
use super::{dump_from, handover};
use crate::Startup;
use crate::scan::{DdlIndex, scan};
use crate::source::Source;
use crate::transaction::{Step, Transaction};

/// How often the start point moves on to get clear of DDL.
const ATTEMPTS: usize = 20;

pub(crate) fn point(startup: &Startup, source: &mut Source) -> Result<Resume> {
    Ok(match startup {
        Startup::Initial | Startup::Latest => present(source)?,
        Startup::Earliest => {
            let files = source.server.files(&mut source.connection)?;
            let oldest = files.into_iter().next().map_or_else(|| source.head(), Ok)?;
            find(source, &oldest.file, |_| Ok(true))?
        }
        Startup::Position(position) => at_position(source, position)?,
        Startup::After(gtids) => after(source, gtids)?,
        Startup::Time(time) => at_time(source, *time)?,
        Startup::Handover(handover) => handover::point(source, handover)?.0,
    })
}

pub(super) fn start(startup: &Startup, source: &mut Source) -> Result<(Resume, Catalog)> {
    let Startup::Handover(handover) = startup else {
        return with_catalog(
            point(startup, source)?,
            matches!(startup, Startup::Initial | Startup::Latest),
            source,
        );
    };
    let (point, cut) = handover::point(source, handover)?;
    let (point, catalog) = with_catalog(point, false, source)?;
    let partial = cut.map(|cut| cut.count(source, handover, &catalog)).transpose()?;
    Ok((Resume { partial, ..point }, catalog))
}

/// A point that `is_present` may move on to get clear of DDL.
fn with_catalog(mut point: Resume, is_present: bool, source: &mut Source) -> Result<(Resume, Catalog)> {
    if !is_present {
        // The definitions must show all the DDL that is logged.
        present(source)?;
    }
    let mut catalog = source.catalog(Scope::All)?;
    let mut attempts = if is_present { ATTEMPTS } else { 0 };
    loop {
        let next = if attempts > 0 { Some(present(source)?) } else { None };
        let mut since = DdlIndex::default();
        since.extend(source, dump_from(&point))?;
        match next.filter(|_| !since.tables.is_empty() || !since.databases.is_empty()) {
            Some(next) => {
                read_again(source, &mut catalog, &since)?;
                (point, attempts) = (next, attempts - 1);
            }
            None => {
                forget(&mut catalog, &since);
                return Ok((point, catalog));
            }
        }
    }
}

fn read_again(source: &mut Source, catalog: &mut Catalog, changed: &DdlIndex) -> Result<()> {
    for db in changed.databases.keys() {
        catalog.databases.remove(db);
        catalog.tables.retain(|name, _| name.db != *db);
        catalog.views.retain(|name| name.db != *db);
        let now = source.catalog(Scope::Databases(std::slice::from_ref(db)))?;
        catalog.databases.extend(now.databases);
        catalog.tables.extend(now.tables);
        catalog.views.extend(now.views);
    }
    for name in changed.tables.keys() {
        catalog.tables.remove(name);
        catalog.views.remove(name);
        let now = source.catalog(Scope::Table(name))?;
        catalog.tables.extend(now.tables);
        catalog.views.extend(now.views);
    }
    Ok(())
}

/// Today's definition holds only back to a table's last DDL.
fn forget(catalog: &mut Catalog, changed: &DdlIndex) {
    for db in changed.databases.keys() {
        catalog.databases.insert(db.clone(), None);
    }
    catalog.views.retain(|name| changed.last(name).is_none());
    let names: Vec<_> = catalog.tables.keys().chain(changed.tables.keys()).cloned().collect();
    for name in names {
        if let Some(at) = changed.last(&name) {
            let reason = format!("the pipeline started before DDL that changes it, which ends at {at}");
            catalog.tables.insert(name, Definition::Unknown(reason));
        }
    }
}

fn resume_at(source: &Source, position: Position, gtids: GtidSet) -> Resume {
    Resume { gtids_are_partial: !source.server.has_gtids, ..Resume::new(&source.server.id, position, gtids) }
}

/// A recent point before which reads see everything. The end of the log is not one: a transaction is
/// logged before it commits.
fn present(source: &mut Source) -> Result<Resume> {
    let server = source.server.clone();
    let position = source.head()?;
    let mut gtids = GtidSet::default();
    if server.dialect.mariadb {
        gtids = server.gtids_at(&mut source.connection, &position)?;
    } else if server.has_gtids {
        let is_quiet = !server.is_committing(&mut source.connection)?;
        gtids = server.executed(&mut source.connection)?;
        let is_quiet = is_quiet && source.head()? == position;
        let resume = resume_at(source, position, gtids);
        return if is_quiet { Ok(resume) } else { by_gtids(source, resume) };
    }
    while server.variable("gtid_mode").ends_with("PERMISSIVE")
        && server.is_committing(&mut source.connection)?
    {
        source.stop.sleep(Duration::from_millis(1))?;
    }
    let point = Visibility { position, gtids };
    let mut since = DdlIndex::default();
    while !server.shows(&mut source.connection, &point, since.transactions)? {
        source.stop.sleep(Duration::from_millis(20))?;
        since.extend(source, DumpFrom::Position(&point.position))?;
    }
    Ok(resume_at(source, point.position, point.gtids))
}

/// The start of the first transaction that `is_it` accepts, from `file` on; or the end of the log.
pub(super) fn find(
    source: &mut Source,
    file: &str,
    mut is_it: impl FnMut(&Transaction) -> Result<bool>,
) -> Result<Resume> {
    let head = source.head()?;
    let (mut position, mut gtids) = (head.clone(), GtidSet::default());
    scan(source, (DumpFrom::Position(&Position::start_of(file)), &head), false, |step| {
        match step {
            Step::PreviousGtids(set) => gtids.extend(&set),
            Step::Transaction(transaction) if is_it(&transaction)? => {
                position = transaction.start;
                return Ok(false);
            }
            Step::Transaction(transaction) => transaction.gtid.iter().for_each(|gtid| gtids.insert(gtid)),
        }
        Ok(true)
    })?;
    if source.server.dialect.mariadb {
        gtids = source.server.gtids_at(&mut source.connection, &position)?;
    } else if source.server.has_gtids {
        // A server that was loaded from a dump lists what that held in no file.
        gtids.extend(&source.server.purged(&mut source.connection)?);
    }
    Ok(resume_at(source, position, gtids))
}

pub(super) fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::StartPoint, "cannot start at `source.startup`")
        .cause(cause)
        .fix("choose a point that the server's binlog has, or \"initial\"")
}

pub(super) fn require_position(source: &mut Source, position: &Position) -> Result<()> {
    let files = source.server.files(&mut source.connection)?;
    if !files.iter().any(|end| end.file == position.file && position <= end) {
        let (oldest, newest) = (files.first().unwrap_or(position), files.last().unwrap_or(position));
        return Err(unusable(format_args!(
            "there is no {position}; the binlog runs from {} to {newest}",
            oldest.file
        )));
    }
    Ok(())
}

fn at_position(source: &mut Source, position: &Position) -> Result<Resume> {
    require_position(source, position)?;
    find(source, &position.file, |transaction| {
        let is_past = transaction.end_position() > *position;
        if is_past && transaction.start < *position {
            return Err(unusable(format_args!(
                "{position} is inside the transaction that begins at {}",
                transaction.start
            )));
        }
        Ok(is_past)
    })
}

fn after(source: &mut Source, gtids: &GtidSet) -> Result<Resume> {
    if !source.server.has_gtids {
        return Err(unusable("the server does not have gtid_mode=ON"));
    }
    let unknown = gtids.minus(&source.server.executed(&mut source.connection)?);
    if !unknown.is_empty() {
        return Err(unusable(format_args!("the server has not executed {unknown}")));
    }
    by_gtids(source, resume_at(source, Position::start_of(""), gtids.clone()))
}

fn at_time(source: &mut Source, time: i64) -> Result<Resume> {
    if time > crate::now() / 1000 + 60 * MICROS {
        return Err(unusable("the timestamp is in the future"));
    }
    for end in source.server.files(&mut source.connection)?.iter().rev() {
        let is_first_ever = end.file.ends_with(".000001");
        // A file's time is in whole seconds, so the one before it may reach into the same second.
        if is_first_ever || (i64::from(file_created(source, &end.file)?) + 1) * MICROS <= time {
            let precision = if source.server.dialect.mariadb || source.server.dialect.version < 80000 {
                MICROS
            } else {
                1
            };
            return find(source, &end.file, |transaction| Ok(transaction.time + precision > time));
        }
    }
    Err(unusable("the server's oldest binlog file begins after the timestamp"))
}

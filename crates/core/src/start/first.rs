//! A first start: a point in the binlog, and the definitions that held at that point.

use std::time::Duration;

use tailrace_binlog::catalog::{Catalog, Scope};
use tailrace_model::{Change, Definition, GtidSet, MICROS, Position, Result, RowBuf, Visibility, Zone};
use tailrace_state::Resume;

use super::find::{find, require_position, resume_at, unusable};
use super::review::OpenReader;
use super::{handover, last_row};
use crate::log::{DdlIndex, Scan, by_gtids};
use crate::reads::{Passed, await_visibility};
use crate::settings::Startup;
use crate::source::Source;

/// How often the start point moves on to get clear of DDL.
const ATTEMPTS: usize = 20;

pub fn point(startup: &Startup, source: &mut dyn Source) -> Result<Resume> {
    Ok(match startup {
        Startup::Initial | Startup::Latest => present(source)?,
        Startup::Earliest => {
            let files = source.files()?;
            let oldest = files.into_iter().next().map_or_else(|| source.head(), Ok)?;
            find(source, &oldest.file, |_| Ok(true))?
        }
        Startup::Position(position) => at_position(source, position)?,
        Startup::After(gtids) => after(source, gtids)?,
        Startup::Time(time) => at_time(source, *time)?,
        Startup::Handover(handover) => handover::point(source, handover)?.0,
    })
}

/// When the first transaction after a point committed, in microseconds since 1970.
pub fn next_commit_time(source: &mut dyn Source, point: &Resume) -> Result<Option<i64>> {
    let head = source.head()?;
    let next = Scan::open(source, point.dump_from(), &head, false)?.next_transaction(source)?;
    Ok(next.map(|transaction| transaction.time))
}

/// `topics` opens a reader of what another program has sent, and gives the zone of its values.
pub(super) fn start(
    startup: &Startup,
    source: &mut dyn Source,
    topics: Option<(OpenReader<'_>, Zone)>,
) -> Result<(Resume, Catalog)> {
    let Startup::Handover(handover) = startup else {
        return with_catalog(
            point(startup, source)?,
            matches!(startup, Startup::Initial | Startup::Latest),
            source,
        );
    };
    let handover = &handover::exact(source, handover)?;
    let (point, cut) = handover::point(source, handover)?;
    let (mut point, catalog) = with_catalog(point, false, source)?;
    point.prepared = handover::prepared_at(source, &point.position)?;
    let Some(cut) = cut else { return Ok((point, catalog)) };

    let is_prepared = cut.is_prepared();
    let (mut partial, last) = cut.count(source, handover, &catalog)?;
    if let (Some((name, images)), Some((open, zone))) = (last, topics)
        && let [before, after] = images.each_ref().map(|row| row.as_ref().map(RowBuf::row))
        && let (Some(table), Some(change)) = (catalog.table(&name), Change::between(before, after))
        && let Some(reader) = open()?
        && let Some((sent, records)) =
            last_row::sent_of(source, &*reader, table, change, zone, &point.position)?
    {
        // The row is counted again when it is finished.
        for (_, count) in partial.records.iter_mut().filter(|(table, _)| *table == name) {
            *count = count.saturating_sub(records);
        }
        partial.unfinished = Some((name, sent));
    }
    if is_prepared {
        point.prepared.push(partial);
    } else {
        point.partial = Some(partial);
    }
    Ok((point, catalog))
}

/// A point that `is_present` may move on to get clear of DDL.
fn with_catalog(mut point: Resume, is_present: bool, source: &mut dyn Source) -> Result<(Resume, Catalog)> {
    if !is_present {
        // The definitions must show all the DDL that is logged.
        present(source)?;
    }
    let mut catalog = source.catalog(Scope::All)?;
    let mut attempts = if is_present { ATTEMPTS } else { 0 };
    loop {
        let next = if attempts > 0 { Some(present(source)?) } else { None };
        let mut since = DdlIndex::default();
        since.extend(source, point.dump_from())?;
        match next {
            Some(next) if since.has_ddl() => {
                read_again(source, &mut catalog, &since)?;
                point = next;
                attempts -= 1;
            }
            _ => {
                forget(&mut catalog, &since);
                return Ok((point, catalog));
            }
        }
    }
}

fn read_again(source: &mut dyn Source, catalog: &mut Catalog, changed: &DdlIndex) -> Result<()> {
    for db in changed.databases.keys() {
        catalog.databases.remove(db);
        catalog.tables.retain(|name, _| name.db != *db);
        catalog.views.retain(|name, ()| name.db != *db);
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
    catalog.views.retain(|name, ()| changed.last(name).is_none());
    let names: Vec<_> = catalog.tables.keys().chain(changed.tables.keys()).cloned().collect();
    for name in names {
        if let Some(at) = changed.last(&name) {
            let reason = format!("the pipeline started before DDL that changes it, which ends at {at}");
            catalog.tables.insert(name, Definition::Unknown(reason));
        }
    }
}

/// A recent point before which reads see everything. The end of the log is not one: a transaction is
/// logged before it commits.
fn present(source: &mut dyn Source) -> Result<Resume> {
    let context = source.context().clone();
    let server = &context.server;
    let position = source.head()?;
    let mut gtids = GtidSet::default();
    if server.dialect.mariadb {
        gtids = source.gtids_at(&position)?;
    } else if server.has_gtids {
        let is_quiet = !source.is_committing()?;
        gtids = source.executed()?;
        let is_quiet = is_quiet && source.head()? == position;
        let resume = resume_at(source, position, gtids);
        return if is_quiet { Ok(resume) } else { by_gtids(source, resume) };
    }
    while server.mixes_gtids && source.is_committing()? {
        source.sleep(Duration::from_millis(1))?;
    }
    let point = Visibility { position, gtids };
    await_visibility(source, &point, &Passed::Scanned)?;
    Ok(resume_at(source, point.position, point.gtids))
}

fn at_position(source: &mut dyn Source, position: &Position) -> Result<Resume> {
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

fn after(source: &mut dyn Source, gtids: &GtidSet) -> Result<Resume> {
    if !source.context().server.has_gtids {
        return Err(unusable("the server does not have gtid_mode=ON"));
    }
    let unknown = gtids.minus(&source.executed()?);
    if !unknown.is_empty() {
        return Err(unusable(format_args!("the server has not executed {unknown}")));
    }
    let resume = resume_at(source, Position::start_of(""), gtids.clone());
    by_gtids(source, resume)
}

fn at_time(source: &mut dyn Source, time: i64) -> Result<Resume> {
    if time > source.context().unix_micros() + 60 * MICROS {
        return Err(unusable("the timestamp is in the future"));
    }
    let files = source.files()?;
    for end in files.iter().rev() {
        let is_first_ever = end.file.ends_with(".000001");
        // A file's time is in whole seconds, so the one before it may reach into the same second.
        if is_first_ever || (i64::from(source.file_created(&end.file)?) + 1) * MICROS <= time {
            let dialect = &source.context().server.dialect;
            let precision = if dialect.mariadb || dialect.version < 80000 { MICROS } else { 1 };
            return find(source, &end.file, |transaction| Ok(transaction.time + precision > time));
        }
    }
    Err(unusable("the server's oldest binlog file begins after the timestamp"))
}

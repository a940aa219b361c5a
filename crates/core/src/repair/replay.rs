//! Sends tables the changes that they have missed.
//!
//! A job reads the binlog from where the tables were set aside up to where the stream stood when it began. Their later
//! changes wait behind those. The checkpoint counts how many of each table's have been sent. A table that is set aside as
//! the stream goes needs no job, unless the pipeline starts again.

use std::sync::Arc;

use tailrace_format::Place;
use tailrace_model::{Change, Code, Origin, Result, Table, TableName};
use tailrace_state::{Missed, Resume, WayBack};

use super::repairs::Repairs;
use super::ways::{Parts, early_change, strike_way};
use crate::change_queue::ChangeQueue;
use crate::context::Context;
use crate::jobs::{Lane, Task};
use crate::log::{ChangeDecoder, check_resume};
use crate::source::Source;
use crate::tables::RowNamer;

/// The changes that the job has read, and whether each table's are all that happened to it.
struct Logged {
    changes: ChangeQueue,
    is_whole: Vec<bool>,
}

enum Earlier {
    Reading(Task<Logged>),
    Read(Box<Logged>),
}

struct Replayed {
    name: TableName,
    /// The definition by which its changes were decoded.
    table: Option<Arc<Table>>,
    /// How many of its logged changes have left the two queues.
    seen: u64,
}

pub(super) struct Replay {
    tables: Vec<Replayed>,
    earlier: Earlier,
    /// Each change has twice the index of its table, plus one if a cascade has caused it.
    waiting: ChangeQueue,
}

/// With `is_checked`, the stream has made sure that no statement has reached the tables, and has followed each TRUNCATE.
fn read_logged(
    source: &mut dyn Source,
    tables: Vec<Arc<Table>>,
    missed: &Missed,
    until: &Resume,
    is_checked: bool,
) -> Result<Logged> {
    let mut changes = ChangeQueue::new(&source.context().folder);
    let count = tables.len();
    let mut decoder = ChangeDecoder::new(tables);
    decoder.is_after_ddl = missed.is_after_ddl;
    decoder.ignores_truncates = is_checked;
    let read = check_resume(source, &missed.from).and_then(|from| {
        decoder.read(source, from.dump_from(), &until.position, &mut |at, change, origin| {
            changes.push(2 * at, change, origin)
        })
    });
    let is_readable = match read {
        Err(error) if matches!(error.code(), Code::BinlogPurged | Code::ServerMismatch) => false,
        other => other.map(|()| true)?,
    };
    let is_whole =
        |at| is_readable && (is_checked || !decoder.has_statements) && !decoder.altered.contains(&at);
    Ok(Logged { changes, is_whole: (0..count).map(is_whole).collect() })
}

impl Replay {
    pub fn start(
        tables: Vec<Arc<Table>>,
        missed: Missed,
        is_checked: bool,
        parts: &mut Parts<'_, '_>,
    ) -> Result<Self> {
        let replayed = tables
            .iter()
            .map(|table| Replayed { name: table.name.clone(), table: Some(table.clone()), seen: 0 })
            .collect();
        let until = parts.resume.clone();
        let task = Task::start(parts.workers, Lane::Own, move |source, _| {
            read_logged(source, tables, &missed, &until, is_checked)
        })?;
        Ok(Self {
            tables: replayed,
            earlier: Earlier::Reading(task),
            waiting: ChangeQueue::new(&parts.source.context().folder),
        })
    }

    /// For a table that has missed nothing yet.
    pub fn from_now(name: &TableName, missed: &Missed, context: &Context) -> Self {
        let earlier = Earlier::Read(Box::new(Logged {
            changes: ChangeQueue::new(&context.folder),
            is_whole: vec![true],
        }));
        let tables = vec![Replayed { name: name.clone(), table: None, seen: missed.sent }];
        Self { tables, earlier, waiting: ChangeQueue::new(&context.folder) }
    }

    pub fn names(&self) -> impl Iterator<Item = &TableName> {
        self.tables.iter().map(|table| &table.name)
    }

    pub fn is_reading(&self) -> bool {
        matches!(self.earlier, Earlier::Reading(_))
    }

    /// Whether consumers have every change so far.
    pub fn is_idle(&self) -> bool {
        let Earlier::Read(logged) = &self.earlier else { return false };
        logged.changes.length + self.waiting.length == 0 && !logged.is_whole.contains(&false)
    }

    pub fn defer(
        &mut self,
        table: &Arc<Table>,
        change: Change<'_>,
        origin: &Origin<'_>,
        is_cascaded: bool,
    ) -> Result<()> {
        let Some(at) = self.tables.iter().position(|other| other.name == table.name) else { return Ok(()) };
        self.tables[at].table = Some(table.clone());
        self.waiting.push(2 * at + usize::from(is_cascaded), change, origin)
    }

    pub fn poll(&mut self) -> Result<()> {
        if let Earlier::Reading(task) = &self.earlier
            && let Some(logged) = task.next_report()
        {
            self.earlier = Earlier::Read(Box::new(logged?));
        }
        Ok(())
    }

    /// Sends some changes, if the job has ended. Returns false once the replay has.
    pub fn send_slice(&mut self, repairs: &mut Repairs, parts: &mut Parts<'_, '_>) -> Result<bool> {
        let context = parts.source.context().clone();
        let Earlier::Read(logged) = &mut self.earlier else { return Ok(true) };
        let Logged { changes, is_whole } = &mut **logged;
        // More than a batch of the binlog can bring, so that it ends.
        for _ in 0..20 * context.limits.slice_rows {
            let queue = if changes.length > 0 { &mut *changes } else { &mut self.waiting };
            let Some((number, change, origin)) = queue.pop()? else { break };
            let Replayed { name, table, seen } = &mut self.tables[number / 2];
            let is_cascaded = number % 2 == 1;
            *seen += u64::from(!is_cascaded);
            let (Some(table), Some(way), true) =
                (table, parts.tables.way_back_mut(name), is_whole[number / 2])
            else {
                continue;
            };
            let is_early = matches!(way, WayBack::Snapshot { .. });
            match way.sent_mut() {
                Some(sent) if is_cascaded || *seen > *sent => *sent = (*seen).max(*sent),
                _ => continue,
            }
            let output = parts.emitter.table_output(table, parts.source)?;
            let narrowed = output.narrow(change, parts.source).map_err(|error| error.of_table(name))?;
            let Some(change) = narrowed else { continue };
            let sent = if is_early {
                early_change(parts.tables, parts.emitter, &output, change, &origin, &context)
            } else if output.plan.skips(&change) {
                Ok(())
            } else {
                parts.emitter.begin(&output, &origin);
                repairs.change(&output, &change, &origin, Place::default(), parts.emitter).map(drop)
            };
            sent.map_err(|error| error.of_table(name))?;
            if parts.emitter.batcher.must_split() {
                break;
            }
        }
        if changes.length + self.waiting.length > 0 {
            return Ok(true);
        }
        for (Replayed { name, .. }, is_whole) in self.tables.iter().zip(is_whole) {
            match parts.tables.way_back_mut(name) {
                // The read makes up for any changes that are lacking.
                Some(WayBack::Repair { missed, .. }) => {
                    *missed = None;
                    repairs.read(name, parts.tables);
                }
                _ if *is_whole => {
                    let is_early = matches!(parts.tables.way_back(name), Some(WayBack::Snapshot { .. }));
                    let table = if is_early { parts.schemas.catalog.table(name) } else { None };
                    let namer = table.map(|table| RowNamer::new(&context, table)).transpose()?;
                    parts.tables.bring_back(name, namer.map(|namer| namer.form()));
                }
                _ => strike_way(&context, parts.tables, name, "the binlog does not have all of its changes")?,
            }
        }
        Ok(false)
    }
}

//! Brings tables back by the changes that they missed, out of the binlog.
//!
//! A job reads the binlog from where the tables were set aside up to where the stream stood when it began. Their later
//! changes wait behind those. The checkpoint counts how many of each table's have been sent.

use std::sync::Arc;

use tailrace_model::{Change, Code, Origin, Result, Table, TableName};
use tailrace_state::{Resume, WayBack};

use super::ways::{Parts, strike_way};
use crate::change_queue::ChangeQueue;
use crate::jobs::{Lane, Task};
use crate::log::{ChangeDecoder, check_resume};
use crate::source::Source;

/// The changes that the job has read, and whether each table's are all that happened to it.
struct Missed {
    changes: ChangeQueue,
    is_whole: Vec<bool>,
}

pub(super) struct Replay {
    tables: Vec<Arc<Table>>,
    task: Task<Missed>,
    missed: Option<Missed>,
    waiting: ChangeQueue,
    /// How many of each table's changes have left the two queues.
    seen: Vec<u64>,
}

fn read_missed(
    source: &mut dyn Source,
    tables: Vec<Arc<Table>>,
    from: &Resume,
    until: &Resume,
) -> Result<Missed> {
    let from = check_resume(source, from)?;
    let mut changes = ChangeQueue::new(&source.context().folder);
    let count = tables.len();
    let mut decoder = ChangeDecoder::new(tables);
    decoder.read(source, from.dump_from(), &until.position, &mut |at, change, origin| {
        changes.push(at, change, origin)
    })?;
    let is_whole = (0..count).map(|at| !decoder.has_statements && !decoder.altered.contains(&at)).collect();
    Ok(Missed { changes, is_whole })
}

impl Replay {
    pub fn start(tables: Vec<Arc<Table>>, from: Resume, parts: &mut Parts<'_, '_>) -> Result<Self> {
        let own = tables.clone();
        let until = parts.resume.clone();
        let task =
            Task::start(parts.workers, Lane::Own, move |source, _| read_missed(source, own, &from, &until))?;
        let waiting = ChangeQueue::new(&parts.source.context().folder);
        Ok(Self { seen: vec![0; tables.len()], tables, task, missed: None, waiting })
    }

    pub fn index_of(&self, name: &TableName) -> Option<usize> {
        self.tables.iter().position(|table| table.name == *name)
    }

    pub fn names(&self) -> impl Iterator<Item = &TableName> {
        self.tables.iter().map(|table| &table.name)
    }

    pub fn is_ready(&self) -> bool {
        self.missed.is_some()
    }

    pub fn defer(&mut self, at: usize, change: Change<'_>, origin: &Origin<'_>) -> Result<()> {
        self.waiting.push(at, change, origin)
    }

    /// Sends some changes, if the job has ended. Returns false once the replay has.
    pub fn send_slice(&mut self, parts: &mut Parts<'_, '_>) -> Result<bool> {
        let context = parts.source.context().clone();
        match self.task.next_report() {
            Some(Err(error)) if matches!(error.code(), Code::BinlogPurged | Code::ServerMismatch) => {
                let obstacle = "the binlog no longer has its changes";
                return self
                    .names()
                    .try_for_each(|name| strike_way(&context, parts.tables, name, obstacle))
                    .map(|()| false);
            }
            Some(missed) => self.missed = Some(missed?),
            None => {}
        }
        let Some(Missed { changes, is_whole }) = &mut self.missed else { return Ok(true) };
        let mut outputs = vec![None; self.tables.len()];
        // More than a batch of the binlog can bring, so that it ends.
        for _ in 0..20 * context.limits.slice_rows {
            let queue = if changes.length > 0 { &mut *changes } else { &mut self.waiting };
            let Some((at, change, origin)) = queue.pop()? else { break };
            let table = &self.tables[at];
            self.seen[at] += 1;
            if let Some([WayBack::Replay { sent, .. }, ..]) =
                parts.tables.ways_back_mut(&table.name).map(Vec::as_mut_slice)
                && is_whole[at]
                && self.seen[at] > *sent
            {
                *sent = self.seen[at];
                let output = match &mut outputs[at] {
                    Some(output) => output,
                    empty => empty.insert(parts.emitter.table_output(table, parts.source)?),
                };
                parts
                    .emitter
                    .late_change(output, change, &origin)
                    .map_err(|error| error.of_table(&table.name))?;
            }
            if parts.emitter.outbox.must_split() {
                break;
            }
        }
        if changes.length + self.waiting.length > 0 {
            return Ok(true);
        }
        for (table, is_whole) in self.tables.iter().zip(is_whole) {
            if *is_whole {
                parts.tables.bring_back(&table.name);
            } else {
                strike_way(
                    &context,
                    parts.tables,
                    &table.name,
                    "DDL or a statement has changed it with no row events",
                )?;
            }
        }
        Ok(false)
    }
}

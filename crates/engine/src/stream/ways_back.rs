//! Brings back the tables that are set aside only until consumers have what they missed. Each has a list of ways, and
//! one that proves closed is struck off.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread::JoinHandle;

use tailrace_format::Place;
use tailrace_model::{Change, Code, Error, Origin, Result, Stop, Table, TableName, Warning, WarningKind};
use tailrace_sink::ReadFrom;
use tailrace_state::{Layout, Resume, SetAside, Snapshot, WayBack};

use super::Stream;
use crate::change_queue::ChangeQueue;
use crate::changes::read_changes;
use crate::requests::Draft;
use crate::topics::held::{Owner, Owners};
use crate::verify::{self, Verification};
use crate::{start, topics};

/// How often a comparison is tried while an error, or rows in flight, keep it from a result. DDL does not count.
const COMPARISONS: u32 = 5;
/// How many keys are remembered so that each gets one tombstone. A second one does no harm.
const CLEARED_KEYS: usize = 200_000;

/// What was found, and the repair for it.
type Compared = (Verification, Option<Draft>);

/// It runs beside the stream. Dropping it ends its thread.
pub(super) struct Comparison {
    thread: Option<JoinHandle<Result<Compared>>>,
    tables: Vec<TableName>,
    stop: Stop,
}

impl Drop for Comparison {
    fn drop(&mut self) {
        self.stop.request();
    }
}

/// Whether two tables can take their ways in one go.
fn go_together(a: &WayBack, b: &WayBack) -> bool {
    match (a, b) {
        (WayBack::Replay { from: a, .. }, WayBack::Replay { from: b, .. }) => a == b,
        _ => std::mem::discriminant(a) == std::mem::discriminant(b),
    }
}

impl Stream<'_> {
    /// The stream must be between two transactions.
    pub(super) fn bring_tables_back(&mut self) -> Result<()> {
        let resume = &self.resume;
        if resume.position < self.first_head || resume.server.is_empty() || resume.partial.is_some() {
            return Ok(());
        }
        if self.comparison.is_some() {
            return self.end_comparison();
        }
        let ways =
            self.checkpoint.aside().iter().filter_map(|(name, aside)| Some((name, aside.ways_back.first()?)));
        let Some((_, way)) = ways.clone().next() else { return Ok(()) };
        let names: Vec<_> =
            ways.filter(|(_, other)| go_together(way, other)).map(|(name, _)| name.clone()).collect();
        let way = way.clone();
        self.commit()?;
        match way {
            WayBack::Replay { from, .. } => self.replay(&names, &from),
            WayBack::Compare { .. } => self.begin_comparison(names),
            WayBack::Clear => topics::tables_by_topic(self.settings, &self.source, &names)
                .iter()
                .try_for_each(|(topic, names)| self.clear(topic, names)),
            WayBack::Read => {
                for name in &names {
                    let text = "it is read again, which brings no missed deletes; `tailrace verify --repair` sends those";
                    self.options.monitor.warn(Warning::table(WarningKind::RepeatedRead, name, text));
                    self.publish_again(name, Some(Snapshot::repeated()));
                }
                Ok(())
            }
        }
    }

    fn way(&self, name: &TableName) -> Option<&WayBack> {
        self.checkpoint.aside().get(name)?.ways_back.first()
    }

    fn is_read_afterwards(&self, name: &TableName) -> bool {
        matches!(
            self.way(name),
            Some(WayBack::Compare { then_read: true } | WayBack::Replay { then_read: true, .. })
        )
    }

    /// Call it once consumers have the table's changes up to here.
    pub(super) fn has_caught_up(&mut self, name: &TableName) {
        self.publish_again(name, self.is_read_afterwards(name).then(Snapshot::repeated));
    }

    fn publish_again(&mut self, name: &TableName, snapshot: Option<Snapshot>) {
        tracing::info!("`{name}` is published again");
        self.carried.comparisons.remove(name);
        self.checkpoint.set_aside(name, None);
        self.set_snapshot(name, snapshot);
    }

    fn strike_way(&mut self, name: &TableName, obstacle: &str) -> Result<()> {
        let Some(aside) = self.checkpoint.aside().get(name).cloned() else { return Ok(()) };
        if let [_, rest @ ..] = &aside.ways_back[..]
            && !rest.is_empty()
        {
            tracing::info!("looking for another way to bring `{name}` back, since {obstacle}");
            self.carried.comparisons.remove(name);
            self.checkpoint.set_aside(name, Some(SetAside { ways_back: rest.to_vec(), ..aside }));
            return Ok(());
        }
        let adopt = match self.publisher.out.sink.partitioned() {
            Some(_) if aside.ways_back != [WayBack::Clear] => {
                "`tailrace state adopt CONFIG` takes back all that its topic holds, and reads it afresh; "
            }
            Some(_) => "if you delete its topic, that is filled again; ",
            None => "",
        };
        Err(Error::new(
            Code::TopicConflict,
            format!("consumers cannot be sent all that they have missed of `{name}`"),
        )
        .cause(format_args!("{}, and {obstacle}", aside.fault.what))
        .fix(format!("{adopt}`tailrace snapshot CONFIG {name}` sends its rows again, and no deletes"))
        .of_table(name))
    }

    fn replay(&mut self, names: &[TableName], from: &Resume) -> Result<()> {
        let tables: Vec<Arc<Table>> =
            names.iter().filter_map(|name| self.checkpoint.catalog.table(name).cloned()).collect();
        // Nothing is sent until it is certain that the binlog has it all.
        let (mut changes, until) = (ChangeQueue::new(&self.source.folder), self.resume.position.clone());
        let read = start::check_resume(&mut self.source, from).and_then(|from| {
            let mut take = |at, change: Change<'_>, origin: &Origin<'_>| changes.push(at, change, origin);
            read_changes(self.source.twin()?, &tables, (start::dump_from(&from), &until), &mut take)
        });
        let unlogged = match read {
            Err(error) if matches!(error.code(), Code::BinlogPurged | Code::ServerMismatch) => {
                return names
                    .iter()
                    .try_for_each(|name| self.strike_way(name, "the binlog no longer has its changes"));
            }
            other => other?,
        };
        self.commit()?;
        let is_whole = |at: usize| !unlogged.has_other_statements && !unlogged.altered.contains(&at);
        let (mut seen, mut outlets, mut since) =
            (vec![0; tables.len()], vec![None; tables.len()], self.publisher.out.bytes);
        while let Some((at, change, origin)) = changes.pop()? {
            seen[at] += 1;
            if !is_whole(at)
                || matches!(self.way(&tables[at].name), Some(WayBack::Replay { sent, .. }) if seen[at] <= *sent)
            {
                continue;
            }
            let outlet = outlets[at].take().map_or_else(|| self.outlet(&tables[at]), Ok)?;
            let outlet = outlets[at].insert(outlet);
            if !outlet.plan.skips(&change) {
                self.publisher.begin(outlet, &origin);
                self.publisher.change(outlet, change, Place::default())?;
            }
            if self.must_split(since) {
                tables.iter().zip(&seen).for_each(|(table, &seen)| self.note_replayed(&table.name, seen));
                since = self.split_way()?;
            }
        }
        (0..tables.len()).filter(|&at| is_whole(at)).for_each(|at| self.has_caught_up(&tables[at].name));
        self.commit()?;
        names.iter().try_for_each(|name| {
            self.strike_way(name, "DDL or a statement has changed it with no row events")
        })
    }

    fn note_replayed(&mut self, name: &TableName, count: u64) {
        let mut aside = self.checkpoint.aside().get(name).cloned();
        if let Some(WayBack::Replay { sent, .. }) =
            aside.as_mut().and_then(|aside| aside.ways_back.first_mut())
        {
            *sent = count.max(*sent);
        }
        self.checkpoint.set_aside(name, aside);
    }

    /// Returns the publisher's bytes.
    fn split_way(&mut self) -> Result<u64> {
        self.commit_and_save()?;
        self.options.stop.check(std::time::Duration::ZERO).map(|()| self.publisher.out.bytes)
    }

    fn begin_comparison(&mut self, tables: Vec<TableName>) -> Result<()> {
        if self.publisher.out.sink.partitioned().is_none() || self.settings.format.envelope.is_binary() {
            return tables
                .iter()
                .try_for_each(|name| self.strike_way(name, "its messages cannot be read back"));
        }
        let is_spent = |name: &&TableName| self.carried.comparisons.get(name) >= Some(&COMPARISONS);
        if let Some(name) = tables.iter().find(is_spent) {
            return self.strike_way(name, "it could not be compared with its topic");
        }
        tables.iter().for_each(|name| *self.carried.comparisons.entry(name.clone()).or_default() += 1);
        tracing::info!("comparing tables with their topics: {}", tables.len());
        let (stop, settings, checkpoint) = (Stop::default(), self.settings.clone(), self.checkpoint.clone());
        let (connect, names) = (self.source.connector(&stop), tables.clone());
        let thread =
            crate::spawn("compare", move || verify::compare(&settings, connect()?, &checkpoint, &names))?;
        self.comparison = Some(Comparison { thread: Some(thread), tables, stop });
        Ok(())
    }

    fn end_comparison(&mut self) -> Result<()> {
        let has_ended =
            |comparison: &mut Comparison| comparison.thread.as_ref().is_none_or(JoinHandle::is_finished);
        let Some(mut comparison) = self.comparison.take_if(has_ended) else { return Ok(()) };
        let outcome = comparison.thread.take().and_then(|thread| thread.join().ok());
        let (verification, repair) = match outcome.ok_or_else(crate::thread_ended)? {
            Ok(found) => found,
            Err(error) if error.is_retryable() => {
                self.carried.comparisons.clear();
                return Err(error);
            }
            Err(error) => {
                crate::log_error(&error);
                return Ok(());
            }
        };
        let (mut staying, mut closed) = (Vec::new(), Vec::new());
        for (name, report) in comparison.tables.iter().zip(&verification.tables) {
            let is_trimmed = report.unchecked > 0 && !self.is_read_afterwards(name);
            let obstacle =
                report.skipped.as_deref().or(is_trimmed.then_some("its topic has lost its beginning"));
            closed.extend(obstacle.filter(|_| !report.is_altered).map(|obstacle| (name, obstacle)));
            staying.extend((obstacle.is_some() || report.unmended > 0).then(|| name.clone()));
        }
        if let Some(repair) = repair {
            self.repair(repair.0.path(), &staying)?;
        }
        for (name, _) in
            comparison.tables.iter().zip(&verification.tables).filter(|(_, report)| report.unmended == 0)
        {
            self.carried.comparisons.remove(name);
        }
        for (name, obstacle) in closed {
            if matches!(self.way(name), Some(WayBack::Compare { .. })) {
                self.strike_way(name, obstacle)?;
            }
        }
        Ok(())
    }

    /// Sends a tombstone for each key that the topic holds of these tables, and then reads them afresh.
    fn clear(&mut self, topic: &str, names: &[TableName]) -> Result<()> {
        let Some(reader) = self.publisher.out.sink.partitioned().map(|sink| sink.reader()).transpose()?
        else {
            return names
                .iter()
                .try_for_each(|name| self.strike_way(name, "its messages cannot be read back"));
        };
        let all = topics::tables_by_topic(
            self.settings,
            &self.source,
            start::captured(&self.checkpoint, &self.source),
        );
        let owners = Owners::new(
            self.settings,
            topic,
            names,
            all.get(topic).is_none_or(|all| all.len() == names.len()),
        );
        let (mut cleared, mut keyless, mut since) = (HashSet::new(), None, self.publisher.out.bytes);
        let _ = reader.read(&reader.extent(topic)?, ReadFrom::Start, &mut |message| {
            let name = match owners.of(message.key, message.value) {
                Owner::Table(at, _) => &names[at],
                Owner::Any(_) => &names[0],
                Owner::Other => return Ok(ControlFlow::Continue(())),
            };
            let Some(key) = message.key else {
                keyless = Some(name);
                return Ok(ControlFlow::Break(()));
            };
            if cleared.len() >= CLEARED_KEYS {
                cleared.clear();
            }
            if cleared.insert((message.partition, key.to_vec())) {
                self.publisher.out.tombstone(topic, name, key, message.partition)?;
            }
            if self.must_split(since) {
                since = self.split_way()?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        self.commit()?;
        if let Some(name) = keyless {
            return self.strike_way(name, "its messages have no keys by which to take them back");
        }
        let starts: Vec<_> = reader.extent(topic)?.partitions.iter().map(|offsets| offsets.end).collect();
        for name in names {
            let layout = self.checkpoint.layouts().get(name).cloned();
            let blank = || Layout { topic: topic.to_owned(), ..Layout::default() };
            self.checkpoint
                .set_layout(name, Some(Layout { starts: starts.clone(), ..layout.unwrap_or_else(blank) }));
            self.publish_again(name, Some(Snapshot::default()));
        }
        Ok(())
    }
}

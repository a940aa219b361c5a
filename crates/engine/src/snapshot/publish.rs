//! Publishes the chunks whose place in the stream has come.

use std::collections::HashSet;
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use tailrace_model::{Change, Error, Key, Origin, ReadMark, Result, Row, Warning, WarningKind};
use tailrace_mysql::compare_keys;
use tailrace_state::{Progress, Snapshot};

use super::Chunk;
use super::route::key_columns;
use super::worker::{Outcome, Page};
use crate::stream::{Stream, TICK};
use crate::{Side, faults};

impl Stream<'_> {
    /// The stream must be between two transactions.
    pub(crate) fn publish_chunks(&mut self) -> Result<()> {
        while self.snapshots.is_due(&self.resume.position)
            && let Some(mut chunk) = self.snapshots.queue.pop_front()
            && let Some((_, outcome)) = chunk.outcome.take()
        {
            let name = chunk.name().clone();
            match outcome {
                Outcome::Read(page) => self.publish_range(chunk, &page).map(|()| {
                    self.snapshots.spares.extend(
                        (!page.is_cut && self.snapshots.paces.contains_key(&name)).then_some(page.rows),
                    )
                }),
                Outcome::Opened { exact: false, .. } if chunk.is_dirty => {
                    self.snapshots
                        .paces
                        .entry(chunk.name().clone())
                        .and_modify(|pace| pace.dirty_attempts += 1);
                    Ok(())
                }
                Outcome::Opened { pages, .. } => self.publish_whole(&chunk, &pages),
                Outcome::Failed(error) => self.explain(&chunk, error),
            }
            .map_err(|error| error.of_table(&name))?;
            faults::point("after-chunk");
            self.commit_if_due()?;
        }
        Ok(())
    }

    /// No logged DDL explains a failed read, or the chunk would have been abandoned.
    fn explain(&mut self, chunk: &Chunk, error: Error) -> Result<()> {
        let name = chunk.name();
        self.snapshots.abandon();
        match self.definition_from_server(name)? {
            Err(later) => self.snapshots.not_before = later,
            Ok(Some(table)) if table.columns != chunk.reader.table().columns => {
                self.recover(table, "it was changed with the binlog turned off");
            }
            Ok(_) => return Err(error.at(format_args!("reading `{name}`"))),
        }
        Ok(())
    }

    fn publish_range(&mut self, chunk: Chunk, page: &Page) -> Result<()> {
        let (table, name) = (chunk.reader.table(), chunk.name());
        let (key, mut rows) = (table.key(), page.rows.rows(table.columns.len()).collect::<Vec<_>>());
        let upper = chunk.upper.clone().flatten();
        let through = if page.is_cut { rows.last().map(|row| Key::of(*row, &key)) } else { upper.clone() };
        if let Some(pace) = self.snapshots.paces.get_mut(name) {
            pace.row_bytes = page.rows.size().checked_div(rows.len()).or(pace.row_bytes);
        }
        let unused = self.settings.snapshot.time_for(chunk.rows.saturating_sub(rows.len() as u64));
        self.snapshots.next_start =
            self.snapshots.next_start.checked_sub(unused).unwrap_or_else(Instant::now);

        let mut overlay = self.snapshots.overlays.remove(name).unwrap_or_default();
        let mut inside: Vec<_> = overlay.keys().filter(|_| !faults::broken("skip-overlay")).collect();
        for (bound, keeps_greater) in [(&through, false), (&chunk.lower, true)] {
            let Some(bound) = bound else { continue };
            let mut orders =
                compare_keys(&mut self.source.connection, &key_columns(table), &inside, bound)?.into_iter();
            inside.retain(|_| orders.next().is_some_and(|order| order.is_gt() == keeps_greater));
        }
        let changed: HashSet<_> = inside.into_iter().cloned().collect();
        let latest: Vec<_> = changed.iter().filter_map(|key| overlay.take(key)).collect();
        if !changed.is_empty() {
            rows.retain(|row| !changed.contains(&Key::of(*row, &key)));
            rows.extend(latest.iter().map(|row| row.row()));
        }
        if let Some(next) =
            self.snapshots.queue.iter().filter(|next| next.name() == name).map(|next| next.passed).min()
        {
            overlay.forget_before(next);
            self.snapshots.overlays.insert(name.clone(), overlay);
        }

        self.publish_rows(&chunk, &rows, page, through.is_none())?;
        let Some(through) = through else { return Ok(()) };
        if page.is_cut {
            let rest = self.start_chunk(chunk.reader.clone(), Some(through.clone()), Some(upper))?;
            self.snapshots.queue.push_front(rest);
        }
        let secret = self.source.rules(self.settings).key_secret(table)?;
        let sealed = secret.map(|secret| super::seal::seal(&through, &secret)).transpose()?;
        let snapshot = self.checkpoint.snapshots.entry(name.clone()).or_default();
        (snapshot.progress, snapshot.sealed) = (Progress::Through(through), sealed);
        Ok(())
    }

    /// The stream waits meanwhile, since all the rows stand at one point in it.
    fn publish_whole(&mut self, chunk: &Chunk, pages: &Receiver<Result<Page>>) -> Result<()> {
        let name = chunk.name();
        self.commit()?;
        let snapshot = self.checkpoint.snapshots.entry(name.clone()).or_default();
        if snapshot.rows > 0 {
            let text = format!(
                "it has no key, so its interrupted snapshot starts over; consumers get {} rows twice",
                std::mem::take(&mut snapshot.rows)
            );
            self.options.monitor.warn(Warning::table(WarningKind::RepeatedRead, name, text));
        }
        let mut since = self.publisher.out.bytes;
        loop {
            self.options.stop.check(std::time::Duration::from_secs(5))?;
            let page = match self.source.pulse.during(Side::Source, || pages.recv_timeout(TICK)) {
                Ok(page) => page?,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Err(crate::thread_ended()),
            };
            let rows: Vec<_> = page.rows.rows(chunk.reader.table().columns.len()).collect();
            self.publish_rows(chunk, &rows, &page, !page.is_cut)?;
            if !page.is_cut {
                return Ok(());
            }
            if self.must_split(since) {
                self.commit_and_save()?;
                since = self.publisher.out.bytes;
            }
            // A stop ends the pause, and then has its period of grace.
            drop(self.options.stop.sleep(self.settings.snapshot.time_for(rows.len() as u64)));
        }
    }

    fn publish_rows(&mut self, chunk: &Chunk, rows: &[Row<'_>], page: &Page, ends_table: bool) -> Result<()> {
        let (table, name) = (chunk.reader.table(), chunk.name());
        let mut snapshot = self.checkpoint.snapshots.get(name).cloned().unwrap_or_default();
        page.lossy.iter().for_each(|&column| self.warn_of_lossy_text(table, column));
        let is_start = snapshot.rows == 0 && snapshot.progress == Progress::Unread;
        if !rows.is_empty() || self.publisher.encoder.marks_snapshots() {
            let outlet = self.publisher.outlet(table, &mut self.source)?;
            self.publisher.begin(&outlet, &Origin::read(&self.resume.position, crate::now() / 1000));
            if is_start {
                self.publisher.mark_snapshot(&outlet, false)?;
            }
            for (at, row) in rows.iter().enumerate() {
                let is_fresh = std::mem::take(&mut self.snapshots.is_fresh);
                let mark = match (snapshot.rows == 0 && at == 0, ends_table && at + 1 == rows.len()) {
                    _ if snapshot.repeat => ReadMark::Repeat,
                    (_, true) if self.checkpoint.snapshots.len() == 1 => ReadMark::Last,
                    (true, _) if is_fresh => ReadMark::First,
                    (_, true) => ReadMark::LastInTable,
                    (true, _) => ReadMark::FirstInTable,
                    _ => ReadMark::Middle,
                };
                self.publisher.change(&outlet, Change::Read(*row, mark), Default::default())?;
            }
            if ends_table {
                self.publisher.mark_snapshot(&outlet, true)?;
            }
        }
        snapshot.rows += rows.len() as u64;
        self.checkpoint.touch_snapshot(name);
        if ends_table {
            tracing::info!("read `{name}`: {} rows", snapshot.rows);
            self.snapshots.paces.remove(name);
            self.checkpoint.snapshots.remove(name);
            if snapshot.then_repeat {
                self.checkpoint
                    .snapshots
                    .insert(name.clone(), Snapshot { repeat: true, ..Snapshot::default() });
            }
        } else {
            self.checkpoint.snapshots.insert(name.clone(), snapshot);
        }
        Ok(())
    }
}

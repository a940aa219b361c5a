//! Publishes the chunks whose place in the stream has come.

use std::sync::Arc;
use std::time::Instant;

use tailrace_model::{Change, Code, Error, Key, Origin, ReadMark, Result, Row, Table, TableName};
use tailrace_state::{Progress, Snapshot};

use super::Chunk;
use super::worker::Page;
use crate::faults;
use crate::stream::Stream;

impl Stream<'_> {
    /// The stream must be between two transactions.
    pub(crate) fn publish_chunks(&mut self) -> Result<()> {
        while self.snapshots.is_due(&self.resume.position)
            && let Some(mut chunk) = self.snapshots.queue.pop_front()
            && let Some((_, outcome)) = chunk.outcome.take()
        {
            let name = chunk.name().clone();
            match outcome {
                Ok(page) => self.publish_range(chunk, &page).map(|()| {
                    self.snapshots.spares.extend(
                        (!page.is_cut && self.snapshots.paces.contains_key(&name)).then_some(page.rows),
                    )
                }),
                Err(error) => {
                    self.snapshots.abandon();
                    self.explain(chunk.reader.table(), error)
                }
            }
            .map_err(|error| error.of_table(&name))?;
            faults::point("after-chunk");
            self.commit_if_due()?;
        }
        Ok(())
    }

    /// No logged DDL explains a failed read, or the chunk would have been abandoned.
    pub(super) fn explain(&mut self, read: &Table, error: Error) -> Result<()> {
        let name = &read.name;
        if error.code() == Code::MysqlLock {
            let error = error.at(format_args!("reading `{name}`"));
            tracing::warn!(code = error.code().as_str(), "{}; the other tables go first", error.summary());
            self.options.monitor.fail(&error);
            if let Some(pace) = self.snapshots.paces.get_mut(name) {
                pace.setbacks += 1;
                pace.rest();
            }
            return Ok(());
        }
        if error.code() == Code::MysqlGrant {
            return Err(error);
        }
        match self.definition_from_server(name)? {
            Err(later) => self.snapshots.not_before = later,
            Ok(Some(table)) if table.columns != read.columns => {
                self.recover(table, "it was changed with the binlog turned off");
            }
            Ok(None) => self.lose_table(name)?,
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
            (pace.most_rows, pace.setbacks) = (pace.most_rows.saturating_add(pace.most_rows.div_ceil(4)), 0);
        }
        let unused = self.settings.snapshot.time_for(chunk.rows.saturating_sub(rows.len() as u64));
        self.snapshots.next_start =
            self.snapshots.next_start.checked_sub(unused).unwrap_or_else(Instant::now);

        let mut overlay = self.snapshots.overlays.remove(name).unwrap_or_default();
        let mut changed = overlay.keys_within(
            chunk.reader.order(),
            &mut self.source.connection,
            [&chunk.lower, &through],
        )?;
        if faults::broken("skip-overlay") {
            changed.clear();
        }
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

        page.lossy.iter().for_each(|&column| self.warn_of_lossy_text(table, column));
        self.publish_rows(table, &rows, through.is_none())?;
        let Some(through) = through else {
            self.end_snapshot(name);
            return Ok(());
        };
        if page.is_cut {
            let rest = self.start_chunk(chunk.reader.clone(), Some(through.clone()), Some(upper))?;
            self.snapshots.queue.push_front(rest);
        }
        let secret = self.source.rules(self.settings).key_secret(table)?;
        let sealed = secret.map(|secret| super::seal::seal(&through, &secret)).transpose()?;
        let snapshot = self.checkpoint.snapshots.entry(name.clone()).or_default();
        (snapshot.progress, snapshot.sealed) = (Progress::Through(through), sealed);
        self.snapshots
            .paces
            .get(name)
            .into_iter()
            .for_each(|pace| snapshot.descending.clone_from(&pace.descending));
        Ok(())
    }

    pub(super) fn publish_rows(
        &mut self,
        table: &Arc<Table>,
        rows: &[Row<'_>],
        ends_table: bool,
    ) -> Result<()> {
        let name = &table.name;
        let mut snapshot = self.checkpoint.snapshots.get(name).cloned().unwrap_or_default();
        let is_start = snapshot.rows == 0 && snapshot.progress == Progress::Unread;
        if !rows.is_empty() || self.publisher.encoder.marks_snapshots() {
            let outlet = self.outlet(table)?;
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
        self.checkpoint.snapshots.insert(name.clone(), snapshot);
        Ok(())
    }

    pub(super) fn end_snapshot(&mut self, name: &TableName) {
        self.snapshots.paces.remove(name);
        self.checkpoint.touch_snapshot(name);
        let snapshot = self.checkpoint.snapshots.remove(name).unwrap_or_default();
        tracing::info!("read `{name}`: {} rows", snapshot.rows);
        if snapshot.then_repeat {
            self.checkpoint.snapshots.insert(name.clone(), Snapshot::repeated());
        }
    }
}

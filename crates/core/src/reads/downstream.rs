//! What becomes of the rows that a read yields.

use std::sync::Arc;

use tailrace_format::Place;
use tailrace_model::{Change, Origin, ReadMark, Result, Row, Table, TableName};
use tailrace_state::{Progress, Resume};

use crate::cascade::Cascades;
use crate::context::Sabotage;
use crate::emit::Emitter;
use crate::repair::{Repairs, early_change};
use crate::source::Source;
use crate::tables::{ReadMode, RowNamer, TableState, Tables};

pub(crate) struct Downstream<'a> {
    pub tables: &'a mut Tables,
    pub repairs: &'a mut Repairs,
    pub cascades: &'a mut Cascades,
    pub emitter: &'a mut Emitter,
    pub source: &'a mut dyn Source,
    /// Where the stream stands.
    pub resume: &'a Resume,
}

impl Downstream<'_> {
    pub fn mode(&self, name: &TableName) -> Option<ReadMode> {
        if let TableState::Reading(mode) = self.tables.state(name) { Some(mode) } else { None }
    }

    pub fn rows(&mut self, table: &Arc<Table>, all: &[Row<'_>], ends_table: bool) -> Result<()> {
        let origin = Origin::read(&self.resume.position, self.source.context().unix_micros());
        let is_sabotaged = self.source.context().limits.sabotage == Some(Sabotage::SkipOverlay);
        self.cascades.note_rows(table, all, self.source)?;
        let passing = self.passing(table, all)?;
        let rows = passing.as_deref().unwrap_or(all);
        match self.mode(&table.name) {
            Some(ReadMode::Repair) => {
                self.repairs.compare_rows(table, self.source, rows, &origin, self.emitter)?
            }
            _ if self.tables.early.size(&table.name) == 0 || is_sabotaged => {
                self.publish(table, rows, ends_table, &origin)?
            }
            _ => {
                let namer = RowNamer::new(self.source.context(), table)?;
                let lacking: Vec<_> =
                    rows.iter().copied().filter(|row| !self.tables.early.take(namer.name(*row))).collect();
                self.publish(table, &lacking, ends_table, &origin)?;
            }
        }
        if let Some(read) = self.tables.read_mut(&table.name) {
            read.rows += all.len() as u64;
        }
        Ok(())
    }

    /// The rows that the table's filter lets through, if it has one.
    fn passing<'r>(&mut self, table: &Arc<Table>, rows: &[Row<'r>]) -> Result<Option<Vec<Row<'r>>>> {
        let context = self.source.context();
        let has_filter =
            context.captures(&table.name) && context.rules().filters(&table.name).next().is_some();
        if !has_filter || rows.is_empty() {
            return Ok(None);
        }
        let output = self.emitter.table_output(table, self.source)?;
        let narrowed =
            rows.iter().filter_map(|row| output.narrow(Change::Insert(*row), self.source).transpose());
        narrowed.map(|change| change.map(Change::row)).collect::<Result<_>>().map(Some)
    }

    fn publish(
        &mut self,
        table: &Arc<Table>,
        rows: &[Row<'_>],
        ends_table: bool,
        origin: &Origin<'_>,
    ) -> Result<()> {
        let Some(snapshot) = self.tables.read(&table.name) else { return Ok(()) };
        if rows.is_empty() && !self.emitter.brackets_snapshots() {
            return Ok(());
        }
        let output = self.emitter.table_output(table, self.source)?;
        self.emitter.begin(&output, origin);
        if snapshot.rows == 0 && snapshot.progress == Progress::Unread {
            self.emitter.bracket_snapshot(&output, false)?;
        }
        for (at, row) in rows.iter().enumerate() {
            let is_fresh = std::mem::take(&mut self.emitter.is_fresh);
            let is_first = snapshot.rows == 0 && at == 0;
            let is_last = ends_table && at + 1 == rows.len();
            let mark = match () {
                () if snapshot.repeat => ReadMark::Repeat,
                () if is_last && self.tables.snapshot_count() == 1 => ReadMark::Last,
                () if is_first && is_fresh => ReadMark::First,
                () if is_last => ReadMark::LastInTable,
                () if is_first => ReadMark::FirstInTable,
                () => ReadMark::Middle,
            };
            self.emitter.change(&output, &Change::Read(*row, mark), Place::default())?;
        }
        if ends_table {
            self.emitter.bracket_snapshot(&output, true)?;
        }
        Ok(())
    }

    /// Takes a change that has waited while a table with no key was read. `is_after_rows` says that it comes after the
    /// point at which the rows stand.
    pub fn late_change(
        &mut self,
        table: &Arc<Table>,
        change: Change<'_>,
        origin: &Origin<'_>,
        is_after_rows: bool,
    ) -> Result<()> {
        let name = &table.name;
        let mode = self.mode(name);
        if mode != Some(ReadMode::Repair)
            && let Some(read) = self.tables.read_mut(name)
        {
            read.waiting_sent += 1;
        }
        let output = self.emitter.table_output(table, self.source)?;
        let Some(change) = output.narrow(change, self.source)? else { return Ok(()) };
        if mode == Some(ReadMode::Repair) {
            return if is_after_rows { self.repairs.count_change(name, change) } else { Ok(()) };
        }
        if mode == Some(ReadMode::First) && !is_after_rows {
            return early_change(self.tables, self.emitter, &output, change, origin, self.source.context());
        }
        self.emitter.late_change(&output, change, origin)
    }

    pub fn end_read(&mut self, name: &TableName) {
        if self.mode(name) == Some(ReadMode::Repair) {
            self.repairs.end_rows(name);
        }
        if !self.tables.is_backfilled(name) {
            self.cascades.end_read(name);
        }
        self.tables.end_read(name);
    }
}

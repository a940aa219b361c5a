//! What becomes of the rows that a read yields.

use std::sync::Arc;

use tailrace_format::Place;
use tailrace_model::{Change, Origin, ReadMark, Result, Row, Table, TableName};
use tailrace_state::{Progress, Resume};

use crate::emit::Emitter;
use crate::repair::Repairs;
use crate::source::Source;
use crate::tables::{ReadMode, TableState, Tables};

pub(crate) struct Downstream<'a> {
    pub tables: &'a mut Tables,
    pub repairs: &'a mut Repairs,
    pub emitter: &'a mut Emitter,
    pub source: &'a mut dyn Source,
    /// Where the stream stands.
    pub resume: &'a Resume,
}

impl Downstream<'_> {
    pub fn mode(&self, name: &TableName) -> Option<ReadMode> {
        if let TableState::Reading(mode) = self.tables.state(name) { Some(mode) } else { None }
    }

    pub fn rows(&mut self, table: &Arc<Table>, rows: &[Row<'_>], ends_table: bool) -> Result<()> {
        let origin = Origin::read(&self.resume.position, self.source.context().unix_micros());
        match self.mode(&table.name) {
            Some(ReadMode::Repair) => self.repairs.compare_rows(&table.name, rows, &origin, self.emitter)?,
            _ => self.publish(table, rows, ends_table, &origin)?,
        }
        if let Some(read) = self.tables.read_mut(&table.name) {
            read.rows += rows.len() as u64;
        }
        Ok(())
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
            self.emitter.change(&output, Change::Read(*row, mark), Place::default())?;
        }
        if ends_table {
            self.emitter.bracket_snapshot(&output, true)?;
        }
        Ok(())
    }

    /// Takes a change that has waited behind the rows of a table with no key.
    pub fn late_change(&mut self, table: &Arc<Table>, change: Change<'_>, origin: &Origin<'_>) -> Result<()> {
        if self.mode(&table.name) == Some(ReadMode::Repair) {
            return self.repairs.count_change(&table.name, change);
        }
        let output = self.emitter.table_output(table, self.source)?;
        self.emitter.late_change(&output, change, origin)
    }

    pub fn end_read(&mut self, name: &TableName) {
        if self.mode(name) == Some(ReadMode::Repair) {
            self.repairs.end_rows(name);
        }
        self.tables.end_read(name);
    }
}

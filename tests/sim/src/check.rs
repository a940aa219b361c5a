//! A consumer of every topic, and what must hold for it. It reads messages with no help from the product.

use std::collections::BTreeMap;

use serde::Deserialize;
use tailrace_model::TableName;
use tailrace_state::{Checkpoint, Progress};

use crate::data::{Id, Row, has_key};
use crate::kafka::Message;
use crate::mysql::Mysql;

#[derive(Deserialize)]
struct Envelope {
    op: char,
    before: Option<Row>,
    after: Option<Row>,
    source: Source,
}

#[derive(Deserialize)]
struct Source {
    snapshot: String,
}

#[derive(Deserialize)]
struct MessageKey {
    id: Id,
}

#[derive(Default)]
pub struct Consumer {
    /// Each table's rows, sorted.
    held: BTreeMap<TableName, Vec<Row>>,
    /// The rows of a table with no key that were taken away more often than they were put.
    owed: Vec<Row>,
    /// Tables that may rightly differ until they are repaired, each with the number of such events so far.
    pub excused: BTreeMap<TableName, u64>,
    excuses: u64,
    /// Messages may come twice, so only the end result is checked.
    pub is_at_least_once: bool,
}

pub fn topic_of(table: &TableName) -> String {
    format!("sim.{table}")
}

impl Consumer {
    pub fn excuse(&mut self, table: &TableName) {
        self.excuses += 1;
        self.excused.insert(table.clone(), self.excuses);
    }

    pub fn forget(&mut self, table: &TableName) {
        self.held.remove(table);
    }

    /// Fails if the message does not go on from the history of its key.
    pub fn take(&mut self, message: &Message) -> Result<(), String> {
        let table = TableName::new("d", message.topic.trim_start_matches("sim.d."));
        let is_strict = !self.excused.contains_key(&table) && !self.is_at_least_once;
        let rows = self.held.entry(table.clone()).or_default();
        let Some(value) = &message.value else {
            let key: MessageKey = serde_json::from_slice(message.key.as_deref().unwrap_or_default())
                .map_err(|error| error.to_string())?;
            rows.retain(|row| row.id != key.id);
            return Ok(());
        };
        let Envelope { op, before, after, source } =
            serde_json::from_slice(value).map_err(|error| error.to_string())?;
        tracing::debug!(
            "  {table}: {op} {:?} > {:?} ({})",
            before.as_slice(),
            after.as_slice(),
            source.snapshot
        );
        let Some(subject) = before.as_ref().or(after.as_ref()) else {
            rows.clear();
            self.owed.retain(|_| has_key(&table));
            return Ok(());
        };
        let at = match has_key(&table) {
            true => rows.iter().position(|row| row.id == subject.id),
            false => rows.iter().position(|row| Some(row) == before.as_ref()),
        };
        let held = at.map(|at| rows.remove(at));
        // A repeated read has the row that consumers hold already.
        let expected = if source.snapshot == "incremental" && has_key(&table) { &after } else { &before };
        if is_strict && held != *expected {
            return Err(format!("`{table}` holds {held:?}, and gets `{op}` from {before:?} to {after:?}"));
        }
        if held.is_none() && !has_key(&table) {
            self.owed.extend(before);
        }
        if let Some(at) = self.owed.iter().position(|row| !has_key(&table) && Some(row) == after.as_ref()) {
            self.owed.remove(at);
        } else if let Some(after) = after {
            rows.insert(rows.partition_point(|row| *row < after), after);
        }
        Ok(())
    }

    pub fn compare(&self, table: &TableName, rows: impl Iterator<Item = Row>) -> Result<(), String> {
        let mut rows: Vec<_> = rows.collect();
        rows.sort();
        let held = self.held.get(table).map_or(&[][..], Vec::as_slice);
        if held == rows && (has_key(table) || self.owed.is_empty()) {
            Ok(())
        } else {
            Err(format!("consumers of `{table}` hold {held:?}, and should hold {rows:?}"))
        }
    }

    /// Fails unless consumers hold each table as it was at the checkpoint, as far as that says it has been read.
    pub fn check_commit(&self, checkpoint: &Checkpoint, mysql: &Mysql) -> Result<(), String> {
        let Some(resume) = &checkpoint.head.resume else { return Ok(()) };
        let passed = mysql.passed(resume);
        let mut state = mysql.state(passed).clone();
        for table in checkpoint.captured() {
            if checkpoint.aside.contains_key(table) || self.excused.contains_key(table) {
                continue;
            }
            if let Some((_, count)) =
                resume.partial.iter().flat_map(|partial| &partial.rows).find(|(name, _)| name == table)
            {
                let changes = mysql.history[passed].changes.iter().filter(|change| change.table == *table);
                changes.take(*count as usize).for_each(|change| state.apply(change));
            }
            let rows = state.rows(table);
            let rows = rows.iter().cloned();
            match checkpoint.snapshots.get(table) {
                Some(_) if !has_key(table) => {}
                Some(snapshot) if !snapshot.repeat => match &snapshot.progress {
                    Progress::Through(key) => {
                        self.compare(table, rows.filter(|row| row.id.folded() <= Id::of(key).folded()))?
                    }
                    _ => self.compare(table, rows.take(0))?,
                },
                _ => self.compare(table, rows)?,
            }
        }
        Ok(())
    }
}

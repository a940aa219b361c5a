//! A consumer of every topic, and what must hold for it. It reads messages with no help from the product.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tailrace_model::TableName;
use tailrace_state::{Checkpoint, Progress, Snapshot};

use crate::data::{Database, Row, reference_of};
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

/// What consumers hold of one table.
#[derive(Default)]
struct Held {
    keyed: BTreeMap<Vec<u8>, Row>,
    /// How often each row has been put with no key, less how often it has been taken away.
    counted: BTreeMap<Row, i64>,
}

impl Held {
    fn count(&mut self, row: Option<&Row>, count: i64) {
        if let Some(row) = row {
            *self.counted.entry(row.clone()).or_default() += count;
            self.counted.retain(|_, count| *count != 0);
        }
    }

    /// Sorted. A row that was taken away too often is among them.
    fn rows(&self) -> Vec<Row> {
        let counted = self
            .counted
            .iter()
            .flat_map(|(row, count)| std::iter::repeat_n(row, count.unsigned_abs() as usize));
        let mut rows: Vec<_> = self.keyed.values().chain(counted).cloned().collect();
        rows.sort();
        rows
    }
}

#[derive(Default)]
pub struct Consumer {
    held: BTreeMap<TableName, Held>,
    /// Tables that may rightly differ until they are repaired, each with the number of such events so far.
    pub excused: BTreeMap<TableName, u64>,
    excuses: u64,
    /// The tables that were asked to be read again. Such a request is kept even if the stream is yet to create its table.
    pub requested: BTreeSet<TableName>,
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
        let held = self.held.entry(table.clone()).or_default();
        let Some(value) = &message.value else {
            held.keyed.remove(message.key.as_deref().unwrap_or_default());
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
        if op == 't' {
            *held = Held::default();
            return Ok(());
        }
        let had = match (&message.key, &after) {
            (Some(key), Some(after)) => held.keyed.insert(key.clone(), after.clone()),
            (Some(key), None) => held.keyed.remove(key),
            (None, _) => {
                let had = before.clone().filter(|row| held.counted.get(row) > Some(&0));
                held.count(before.as_ref(), -1);
                held.count(after.as_ref(), 1);
                had
            }
        };
        // A repeated read has the row that consumers hold already.
        let expected =
            if source.snapshot == "incremental" && message.key.is_some() { &after } else { &before };
        if is_strict && had != *expected {
            return Err(format!("`{table}` holds {had:?}, and gets `{op}` from {before:?} to {after:?}"));
        }
        Ok(())
    }

    /// Fails unless consumers hold the table's rows, each under its present key. Of the rows that `is_due` does not choose,
    /// they may lack any.
    pub fn compare(
        &self,
        table: &TableName,
        state: &Database,
        is_due: impl Fn(&Row) -> bool,
    ) -> Result<(), String> {
        let empty = Held::default();
        let held = self.held.get(table).unwrap_or(&empty);
        let found = held.rows();
        let mut rows: Vec<_> =
            state.rows(table).iter().filter(|row| is_due(row) || found.contains(row)).cloned().collect();
        rows.sort();
        if found != rows || held.counted.values().any(|count| *count < 0) {
            return Err(format!("consumers of `{table}` hold {found:?}, and should hold {rows:?}"));
        }
        let parts = state.catalog.table(table).map_or(0, |table| table.key().len());
        let fits = |key: &Vec<u8>| key.iter().filter(|byte| **byte == b':').count() == parts;
        if !held.keyed.keys().all(fits) || parts > 0 && !held.counted.is_empty() {
            return Err(format!("consumers of `{table}` hold rows under an old key"));
        }
        Ok(())
    }

    /// Fails unless consumers hold each table as it was at the checkpoint, as far as that says it has been read.
    pub fn check_commit(&self, checkpoint: &Checkpoint, mysql: &Mysql) -> Result<(), String> {
        let Some(resume) = &checkpoint.head.resume else { return Ok(()) };
        let passed = mysql.passed(resume);
        let logged = passed + usize::from(resume.partial.is_some());
        for table in checkpoint.captured() {
            let exists =
                [passed, logged].iter().any(|at| mysql.state(*at).catalog.tables.contains_key(table));
            let is_requested = self.requested.contains(table) && checkpoint.snapshots.contains_key(table);
            if !exists && !is_requested {
                return Err(format!("the checkpoint has `{table}`, which does not exist at its position"));
            }

            if checkpoint.aside.contains_key(table) || self.excused.contains_key(table) {
                continue;
            }
            let mut state = mysql.state(passed).clone();
            if let Some(partial) = &resume.partial {
                // Nothing counts the changes that foreign keys have made so far.
                if reference_of(table).is_some() {
                    continue;
                }
                let count =
                    partial.rows.iter().find(|(name, _)| name == table).map_or(0, |(_, count)| *count);
                let changes = mysql.history[passed].changes.iter().filter(|change| change.table == *table);
                changes.take(count as usize).for_each(|change| state.apply(change));
            }
            let has_key = state.catalog.table(table).is_some_and(|table| !table.key().is_empty());
            match checkpoint.snapshots.get(table) {
                Some(_) if !has_key => {}
                Some(Snapshot { repeat: false, progress: Progress::Through(key), .. }) => {
                    self.compare(table, &state, |row| row.compare(key).is_le())?
                }
                Some(Snapshot { repeat, .. }) => self.compare(table, &state, |_| *repeat)?,
                None => self.compare(table, &state, |_| true)?,
            }
        }
        Ok(())
    }
}

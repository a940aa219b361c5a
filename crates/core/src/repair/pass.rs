//! One table's repair: it compares rows and changes with what consumers hold, and sends the difference.
//!
//! A key is settled once consumers are sure to have its present row: after a change to it has been published, or a chunk
//! has shown it. A change to a key that is not settled gets the held row as its `before`, so the key's history stays
//! unbroken. What is held and not settled when the table's rows have ended is no longer in the table, and is deleted.
//!
//! A table with no key has counts in place of rows: how many of each consumers hold, and how many the table has.
//!
//! Nothing of this is stored. After a crash the topic is folded again, and what was sent no longer differs.

use std::rc::Rc;
use std::sync::Arc;

use tailrace_format::{Members, Place};
use tailrace_model::{Change, Code, Error, Origin, Result, Row, RowBuf, Value};

use super::compared::{ComparedTable, PublishedRow, RowCanonicalizer};
use super::held::HeldRows;
use super::request::Suspects;
use crate::emit::{Emitter, TableOutput};

#[derive(Debug, PartialEq)]
pub(super) enum Phase {
    /// A job is reading the topic.
    Folding,
    Reading,
    /// The table's rows have ended, and all keys up to this one have been looked at.
    Leftovers(Vec<u8>),
}

/// What consumers hold under a key that the binlog changes.
enum Holding {
    /// What the binlog says, as far as anyone can tell.
    AsLogged,
    Known(Option<PublishedRow>),
}

pub(super) struct Pass {
    pub table: Arc<ComparedTable>,
    pub held: HeldRows,
    pub suspects: Arc<Suspects>,
    pub phase: Phase,
    /// Retention has taken the topic's beginning, so consumers may hold rows that it lacks.
    pub is_trimmed: bool,
    /// It began after the request that is being served, and so can stand for it.
    pub is_requested: bool,
    pub sent: u64,
    /// Rows that could not be taken back without showing a hidden value.
    pub passed_over: u64,
    canonicalizer: RowCanonicalizer,
    /// For rows that are JSON already: as the table is, and with every column nullable.
    outputs: [Option<Rc<TableOutput>>; 2],
}

impl Pass {
    pub fn new(
        table: ComparedTable,
        held: HeldRows,
        suspects: Suspects,
        canonicalizer: RowCanonicalizer,
    ) -> Self {
        Self {
            table: Arc::new(table),
            held,
            suspects: Arc::new(suspects),
            phase: Phase::Folding,
            is_trimmed: false,
            is_requested: false,
            sent: 0,
            passed_over: 0,
            canonicalizer,
            outputs: [None, None],
        }
    }

    /// A row's canonical key and its published form, if it is a suspect.
    fn suspect(&mut self, row: Row<'_>) -> Result<Option<(Vec<u8>, PublishedRow)>> {
        let key = &self.canonicalizer.canonical(&self.table, row)?.key;
        if !self.suspects.may_have(key) {
            return Ok(None);
        }
        Ok(Some((key.clone(), self.canonicalizer.published(&self.table, row)?)))
    }

    fn published(&mut self, row: Row<'_>) -> Result<(Vec<u8>, PublishedRow)> {
        let key = self.canonicalizer.canonical(&self.table, row)?.key.clone();
        Ok((key, self.canonicalizer.published(&self.table, row)?))
    }

    /// Returns what consumers held until now.
    fn settle(&self, key: &[u8]) -> Result<Holding> {
        if !self.suspects.may_have(key) {
            return Ok(Holding::AsLogged);
        }
        self.held.update(key, |held| {
            let is_unknown = self.phase == Phase::Folding || self.is_trimmed && held.row().is_none();
            let was_settled = std::mem::replace(&mut held.is_settled, true);
            if was_settled || is_unknown { Holding::AsLogged } else { Holding::Known(held.row().cloned()) }
        })
    }

    /// Takes a row as it stands where the stream does.
    pub fn compare_row(&mut self, row: Row<'_>, origin: &Origin<'_>, emitter: &mut Emitter) -> Result<()> {
        if !self.table.has_key {
            return self.count_row(row, 1);
        }
        if let Some((key, wanted)) = self.suspect(row)?
            && let Holding::Known(held) = self.settle(&key)?
            && held.as_ref().is_none_or(|held| held.row != wanted.row)
        {
            self.sent += 1;
            self.send(held.as_ref(), Some(&wanted), origin, Place::default(), emitter)?;
        }
        Ok(())
    }

    /// Adds to the number of such rows in a table with no key.
    pub fn count_row(&mut self, row: Row<'_>, count: i64) -> Result<()> {
        let Some((key, published)) = self.suspect(row)? else { return Ok(()) };
        self.held.update(&key, |held| {
            held.in_table += count;
            held.sample.get_or_insert(published);
        })
    }

    /// Publishes a change from the binlog. Returns how many records it counts as in its transaction.
    pub fn change(
        &mut self,
        output: &Rc<TableOutput>,
        change: Change<'_>,
        origin: &Origin<'_>,
        place: Place,
        emitter: &mut Emitter,
    ) -> Result<u64> {
        let [before, after] = change.images();
        let as_logged = |change: Option<Change<'_>>, emitter: &mut Emitter| {
            emitter.begin(output, origin);
            change.map_or(Ok(0), |change| emitter.change(output, change, place))
        };
        if !self.table.has_key {
            let mut before = before;
            if let Some(row) = before
                && !self.count_published(row, -1)?
            {
                before = None;
            }
            if let Some(row) = after {
                self.count_published(row, 1)?;
            }
            return as_logged(Change::between(before, after), emitter);
        }
        let old = before.map(|row| self.published(row)).transpose()?;
        let new = after.map(|row| self.published(row)).transpose()?;
        // Each key that it changes, with the row before and the row after.
        let steps = match (old, new) {
            (Some((key, old)), Some((same, new))) if key == same => vec![(key, Some(old), Some(new))],
            (old, new) => {
                let delete = old.map(|(key, row)| (key, Some(row), None));
                delete.into_iter().chain(new.map(|(key, row)| (key, None, Some(row)))).collect()
            }
        };
        let mut differs = false;
        let mut sends = Vec::new();
        for (key, mut held, wanted) in steps {
            if let Holding::Known(known) = self.settle(&key)? {
                differs |= known.as_ref().map(|row| &row.row) != held.as_ref().map(|row| &row.row);
                held = known;
            }
            sends.push((held, wanted));
        }
        if !differs {
            return as_logged(Some(change), emitter);
        }
        let mut records = 0;
        for (held, wanted) in sends {
            records += self.send(held.as_ref(), wanted.as_ref(), origin, place.after(records), emitter)?;
        }
        Ok(records)
    }

    /// Counts a row that the binlog adds to a table with no key, or takes from it. Returns false if consumers have no
    /// such row to lose.
    fn count_published(&mut self, row: Row<'_>, count: i64) -> Result<bool> {
        let Some((key, published)) = self.suspect(row)? else { return Ok(true) };
        self.held.update(&key, |held| {
            held.sample.get_or_insert(published);
            // Until then, the read counts the change.
            if let Phase::Leftovers(_) = self.phase {
                held.in_table += count;
            }
            let applies =
                held.count() + count >= 0 || count > 0 || self.phase == Phase::Folding || self.is_trimmed;
            held.published += if applies { count } else { 0 };
            applies
        })
    }

    /// Looks at the next `count` keys once the table's rows have ended. Returns true after the last.
    pub fn send_leftovers(&mut self, count: u64, origin: &Origin<'_>, emitter: &mut Emitter) -> Result<bool> {
        for _ in 0..count {
            let Phase::Leftovers(last) = &self.phase else { return Ok(false) };
            let Some(key) = self.held.next_key(last)? else { return Ok(true) };
            let (row, surplus) = self.held.update(&key, |held| {
                if !self.table.has_key {
                    let surplus = held.count() - held.in_table;
                    held.published -= surplus;
                    return (held.sample.clone(), surplus);
                }
                held.is_settled = true;
                (held.row().cloned(), 1)
            })?;
            self.phase = Phase::Leftovers(key);
            let is_excused = if surplus > 0 { self.table.keeps_deleted } else { self.is_trimmed };
            let Some(row) = row else { continue };
            if is_excused {
                continue;
            }
            // With no key, only its hidden values could say which row a delete means.
            if surplus > 0 && !self.table.has_key && self.table.conceal(&row.row) != row.row {
                self.passed_over += surplus.unsigned_abs();
                continue;
            }
            for _ in 0..surplus.abs() {
                self.sent += 1;
                let (held, wanted) = if surplus > 0 { (Some(&row), None) } else { (None, Some(&row)) };
                self.send(held, wanted, origin, Place::default(), emitter)?;
            }
        }
        Ok(false)
    }

    /// Publishes the change from the row that consumers hold to the one that they should.
    fn send(
        &mut self,
        held: Option<&PublishedRow>,
        wanted: Option<&PublishedRow>,
        origin: &Origin<'_>,
        place: Place,
        emitter: &mut Emitter,
    ) -> Result<u64> {
        let (Some(first), Some(last)) = (held.or(wanted), wanted.or(held)) else { return Ok(0) };
        let mut lacks_value = false;
        let before =
            held.map(|held| self.values(&self.table.conceal(&held.row), &mut lacks_value)).transpose()?;
        let after = wanted.map(|wanted| self.values(&wanted.row, &mut lacks_value)).transpose()?;
        let Some(change) = Change::between(before.as_ref().map(RowBuf::row), after.as_ref().map(RowBuf::row))
        else {
            return Ok(0);
        };
        let output = match &mut self.outputs[usize::from(lacks_value)] {
            Some(output) => output,
            empty => {
                let projection = self.table.plan.projection().clone();
                let projection = if lacks_value { projection.all_nullable() } else { projection };
                empty.insert(emitter.verbatim_output(&self.table.table, projection)?)
            }
        };
        emitter.begin(output, origin);
        emitter.change_at(output, change, place, Some([first.address(), last.address()]))
    }

    /// A canonical row's values, each as its JSON. `lacks_value` is set if a column that can't be NULL has none.
    fn values(&self, row: &str, lacks_value: &mut bool) -> Result<RowBuf> {
        let members: Members<'_> = serde_json::from_str(row).map_err(|error| {
            Error::new(Code::Internal, "a repaired row cannot be read").cause(error).private()
        })?;
        let mut values = RowBuf::default();
        for (at, column) in self.table.plan.projection().columns().iter().enumerate() {
            let json = members.get(&column.name, at).filter(|json| *json != "null");
            *lacks_value |= json.is_none() && !column.nullable;
            values.push(json.map_or(Value::Null, Value::text));
        }
        // The place of a shard's name.
        values.push(Value::Null);
        Ok(values)
    }
}

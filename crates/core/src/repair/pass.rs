//! One table's repair: it compares rows and changes with what consumers hold, and sends the difference.
//!
//! Once the topic is folded, the store has the row that consumers hold under each key, and every message keeps it so. A
//! change gets that row as its `before`, so the key's history stays unbroken. A read of the table then shows the rows that
//! differ. What is held, and was neither read nor changed since that read began, is no longer in the table, and is deleted.
//!
//! A table with no key has counts in place of rows: how many of each consumers hold, and how many the table has.
//!
//! Nothing of this is stored. After a crash the topic is folded again, and what was sent no longer differs.

use std::rc::Rc;
use std::sync::Arc;

use tailrace_format::Place;
use tailrace_format::canonical::CanonicalRow;
use tailrace_model::{Change, Origin, ReadMark, Result, Row};

use super::compared::{ComparedTable, PublishedRow, RowCanonicalizer};
use super::held::HeldRows;
use super::request::Suspects;
use super::sender::Sender;
use crate::emit::{Emitter, TableOutput};

#[derive(Debug, PartialEq)]
pub(super) enum Phase {
    /// A job is reading the topic.
    Folding,
    /// Keys of an old shape are deleted first, so that no row is counted twice. All up to this one have been.
    OldKeys(Vec<u8>),
    /// The changes that have waited for the fold are being sent.
    Replaying,
    Reading,
    /// The table's rows have ended, and all keys up to this one have been looked at.
    Leftovers(Vec<u8>),
}

/// What consumers hold under a key.
enum Holding {
    /// What the binlog says, as far as anyone can tell.
    AsLogged,
    Known(Option<PublishedRow>),
}

pub(super) struct Pass {
    /// It tells the pass from others of the same table.
    pub number: u32,
    pub table: Arc<ComparedTable>,
    pub held: HeldRows,
    pub suspects: Arc<Suspects>,
    pub phase: Phase,
    /// The number of the table's reads that have begun.
    pub reads: u32,
    /// Rows may have changed unseen since the last one began.
    pub is_stale: bool,
    /// Retention has taken the topic's beginning, so consumers may hold rows that it lacks.
    pub is_trimmed: bool,
    /// It takes the place of a first snapshot, so a row that consumers lack is a READ.
    pub is_first: bool,
    /// It began after the request that is being served, and so can stand for it.
    pub is_requested: bool,
    pub sent: u64,
    /// Rows that could not be taken back without showing a hidden value.
    pub passed_over: u64,
    canonicalizer: RowCanonicalizer,
    sender: Sender,
}

impl Pass {
    pub fn new(
        number: u32,
        table: ComparedTable,
        held: HeldRows,
        suspects: Suspects,
        canonicalizer: RowCanonicalizer,
    ) -> Self {
        let table = Arc::new(table);
        Self {
            number,
            sender: Sender::new(&table),
            table,
            held,
            suspects: Arc::new(suspects),
            phase: Phase::Folding,
            reads: 0,
            is_stale: false,
            is_trimmed: false,
            is_first: false,
            is_requested: false,
            sent: 0,
            passed_over: 0,
            canonicalizer,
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

    /// Notes that consumers are about to hold `row` under a key, and returns what they have held until now. If the key lies in
    /// several partitions, it first takes all of those rows back.
    fn replace(
        &mut self,
        key: &[u8],
        row: Option<&PublishedRow>,
        origin: &Origin<'_>,
        emitter: &mut Emitter,
    ) -> Result<Holding> {
        if !self.suspects.may_have(key) {
            return Ok(Holding::AsLogged);
        }
        let (holding, strays) = self.held.update(key, |held| {
            let is_unknown =
                self.phase == Phase::Folding || self.is_trimmed && !held.is_replaced && held.row().is_none();
            let holding = if is_unknown { Holding::AsLogged } else { Holding::Known(held.row().cloned()) };
            (holding, held.replace(row.cloned(), self.reads))
        })?;
        if strays.is_empty() || !self.table.keeps_partitions || self.phase == Phase::Folding {
            return Ok(holding);
        }
        for stray in &strays {
            // Consumers that count have taken the copy back already.
            self.sender.send(None, Some(stray), origin, Place::default(), emitter)?;
            self.sender.send(Some(stray), None, origin, Place::default(), emitter)?;
        }
        if let Holding::Known(held) = &holding {
            self.sender.send(held.as_ref(), None, origin, Place::default(), emitter)?;
        }
        Ok(Holding::Known(None))
    }

    /// Takes a row as it stands where the stream does.
    pub fn compare_row(
        &mut self,
        output: &Rc<TableOutput>,
        row: Row<'_>,
        origin: &Origin<'_>,
        emitter: &mut Emitter,
    ) -> Result<()> {
        if !self.table.has_key {
            return self.count_row(row, 1);
        }
        let Some((key, wanted)) = self.suspect(row)? else { return Ok(()) };
        match self.replace(&key, Some(&wanted), origin, emitter)? {
            Holding::AsLogged => return Ok(()),
            Holding::Known(Some(held)) if self.sender.is_same(&held, &wanted) => return Ok(()),
            Holding::Known(None) => {
                emitter.begin(output, origin);
                emitter.change(
                    output,
                    &if self.is_first { Change::Read(row, ReadMark::Middle) } else { Change::Insert(row) },
                    Place::default(),
                )?
            }
            Holding::Known(held) => {
                self.sender.send(held.as_ref(), Some(&wanted), origin, Place::default(), emitter)?
            }
        };
        self.sent += 1;
        Ok(())
    }

    /// Adds to the number of such rows in a table with no key.
    pub fn count_row(&mut self, row: Row<'_>, count: i64) -> Result<()> {
        let Some((key, published)) = self.suspect(row)? else { return Ok(()) };
        self.held.update(&key, |held| {
            held.count_in_table(count, self.reads);
            held.sample = Some(published);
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
        let as_logged = |change: Option<Change<'_>>, unread: Option<Row<'_>>, emitter: &mut Emitter| {
            emitter.begin(output, origin);
            unread.map_or(Ok(()), |row| emitter.early_read(output, row))?;
            change.map_or(Ok(0), |change| emitter.change(output, &change, place))
        };
        if !self.table.has_key {
            let is_held = before.map_or(Ok(true), |row| self.count_published(row, -1))?;
            if let Some(row) = after {
                self.count_published(row, 1)?;
            }
            return match is_held {
                true => as_logged(Some(change), None, emitter),
                false if self.is_first => as_logged(Some(change), before, emitter),
                false => as_logged(Change::between(None, after), None, emitter),
            };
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
        let mut unread = None;
        let mut sends = Vec::new();
        for (key, mut held, wanted) in steps {
            match (self.replace(&key, wanted.as_ref(), origin, emitter)?, &held) {
                (Holding::AsLogged, _) | (Holding::Known(None), None) => {}
                (Holding::Known(Some(known)), Some(logged)) if self.sender.is_same(&known, logged) => {}
                (Holding::Known(None), Some(_)) if self.is_first => unread = before,
                (Holding::Known(known), _) => {
                    differs = true;
                    held = known;
                }
            }
            sends.push((held, wanted));
        }
        let mut records = as_logged((!differs).then_some(change), unread, emitter)?;
        if differs {
            for (held, wanted) in sends {
                records += self.sender.send(
                    held.as_ref(),
                    wanted.as_ref(),
                    origin,
                    place.after(records),
                    emitter,
                )?;
            }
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
                held.count_in_table(count, self.reads);
            }
            let applies =
                held.count() + count >= 0 || count > 0 || self.phase == Phase::Folding || self.is_trimmed;
            held.published += if applies { count } else { 0 };
            applies
        })
    }

    /// Looks at the next `count` keys of an old shape, or that are left over. Returns true after the last.
    pub fn sweep(&mut self, count: u64, origin: &Origin<'_>, emitter: &mut Emitter) -> Result<bool> {
        for _ in 0..count {
            let is_before_read = matches!(self.phase, Phase::OldKeys(_));
            let (Phase::OldKeys(last) | Phase::Leftovers(last)) = &mut self.phase else { return Ok(false) };
            let Some(key) = self.held.next_key(last)? else { return Ok(true) };
            let is_old = key.first() == Some(&CanonicalRow::OLD_KEY);
            if is_before_read && !is_old {
                return Ok(true);
            }
            last.clone_from(&key);
            let is_counted = self
                .held
                .update(&key, |held| if is_old { held.sample.is_some() } else { !self.table.has_key })?;
            if is_counted {
                self.balance(&key, origin, emitter)?
            } else {
                self.delete_if_unseen(&key, is_old, origin, emitter)?
            }
        }
        Ok(false)
    }

    fn delete_if_unseen(
        &mut self,
        key: &[u8],
        is_old: bool,
        origin: &Origin<'_>,
        emitter: &mut Emitter,
    ) -> Result<()> {
        let is_seen = self.held.update(key, |held| held.is_replaced && held.seen == self.reads)?;
        if self.table.keeps_deleted || is_seen && !is_old {
            return Ok(());
        }
        if let Holding::Known(Some(row)) = self.replace(key, None, origin, emitter)? {
            self.sent += 1;
            self.sender.send(Some(&row), None, origin, Place::default(), emitter)?;
        }
        Ok(())
    }

    /// Makes the number of such rows that consumers hold the table's.
    fn balance(&mut self, key: &[u8], origin: &Origin<'_>, emitter: &mut Emitter) -> Result<()> {
        let (row, surplus) = self.held.update(key, |held| {
            held.count_in_table(0, self.reads);
            (held.sample.clone(), held.count() - held.in_table)
        })?;
        let is_excused = if surplus > 0 { self.table.keeps_deleted } else { self.is_trimmed };
        let (Some(row), false) = (row, is_excused || surplus == 0) else { return Ok(()) };
        // With no key, only its hidden values could say which row a delete means.
        if surplus > 0 && row.old_key.is_none() && self.table.conceal(&row.row) != row.row {
            self.passed_over += surplus.unsigned_abs();
            return Ok(());
        }
        self.held.update(key, |held| held.published -= surplus)?;
        self.sent += surplus.unsigned_abs();
        (0..surplus.abs()).try_for_each(|_| match surplus > 0 {
            true => self.sender.send(Some(&row), None, origin, Place::default(), emitter).map(drop),
            false if self.is_first => self.sender.read(&row, origin, emitter),
            false => self.sender.send(None, Some(&row), origin, Place::default(), emitter).map(drop),
        })
    }
}

//! The state of each table, and how events change it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Column, ColumnType, Error, Key, Result, Row, Table, TableName, Tracked, WarningKind};
use tailrace_state::{Delta, EarlyRow, Progress, RecordKey, Resume, SetAside, Snapshot, WayBack};

use super::aside::{Here, cut_short, replay_from, set_aside_warning, until_caught_up};
use super::cipher::{decrypt_progress, encrypt_progress};
use super::early::{EarlyRows, RowNamer};
use super::event::TableEvent;
use crate::context::Context;

/// How many names with no table are remembered.
const GONE_NAMES: usize = 1000;

/// Why a table is read. All three go through the same chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadMode {
    /// Consumers have only the rows that have been read, and the early ones.
    First,
    /// Consumers have the table already. All its changes are published, and every row again.
    Repeat,
    /// All its changes are published, and the rows that differ from what consumers hold. With no repair under
    /// way, nothing is compared: the table is read for the index of its foreign keys alone.
    Repair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableState {
    Streaming,
    Reading(ReadMode),
    SetAside,
}

pub(crate) struct Tables {
    context: Arc<Context>,
    snapshots: Tracked<TableName, Snapshot>,
    pub early: EarlyRows,
    aside: Tracked<TableName, SetAside>,
    gone: Tracked<TableName, u64>,
    /// How far each repair has read. It is not stored: after a restart, what was sent no longer differs.
    repairs: BTreeMap<TableName, Snapshot>,
    /// The key behind each [`Progress::Encrypted`].
    hidden_progress: BTreeMap<TableName, Key>,
    /// Names that have been gone for so long that they are forgotten. The caller drains them.
    pub forgotten: Vec<TableName>,
    /// An earlier attempt may have sent rows that the checkpoint does not show.
    may_have_leaked: bool,
    /// The tables that have no such rows: this start has taken them in, or a TRUNCATE message has taken the rows back.
    unleaked: BTreeSet<TableName>,
}

fn key_columns(table: &Table) -> Vec<&Column> {
    table.key().into_iter().map(|at| &table.columns[at]).collect()
}

/// Whether a key that was done under one definition is done under the other.
fn orders_alike(old: &Table, new: &Table) -> bool {
    let before = key_columns(old);
    let after = key_columns(new);
    let is_alike = |(a, b): (&&Column, &&Column)| {
        let widens = matches!(
            (&a.ty, &b.ty),
            (ColumnType::Int { .. }, ColumnType::Int { .. })
                | (ColumnType::VarChar { .. }, ColumnType::VarChar { .. })
        );
        a.is_named(&b.name) && a.collation == b.collation && (a.ty == b.ty || widens)
    };
    new.is_chunkable() && before.len() == after.len() && before.iter().zip(&after).all(is_alike)
}

impl Tables {
    pub fn new(
        context: &Arc<Context>,
        mut snapshots: Tracked<TableName, Snapshot>,
        early: Tracked<EarlyRow, u32>,
        aside: Tracked<TableName, SetAside>,
        gone: Tracked<TableName, u64>,
        is_first_start: bool,
    ) -> Self {
        let mut hidden_progress = BTreeMap::new();
        for (name, snapshot) in snapshots.clone() {
            let Progress::Encrypted(stored) = snapshot.progress else { continue };
            let mut secrets = context.settings.rules.iter().filter_map(|rule| rule.hash_key.as_ref());
            if let Some(key) = secrets.find_map(|secret| decrypt_progress(&stored, secret)) {
                hidden_progress.insert(name, key);
            } else {
                let text = "its `hash_key` changed during its snapshot, which starts over";
                context.warn_of(WarningKind::RepeatedRead, &name, text);
                snapshots.insert(name, Snapshot::repeated());
            }
        }
        let begun = snapshots
            .iter()
            .filter(|(_, snapshot)| snapshot.early_form.is_some() && !snapshot.repeat)
            .map(|(name, _)| name);
        let waiting = aside
            .iter()
            .filter(|(_, aside)| matches!(aside.ways_back.first(), Some(WayBack::Snapshot { .. })))
            .map(|(name, _)| name);
        let early = EarlyRows::new(early, begun.chain(waiting));
        let is_unread = |name: &&TableName| snapshots.get(name).is_some_and(Snapshot::has_sent_nothing);
        Self {
            context: context.clone(),
            may_have_leaked: !context.sink.is_exact && !is_first_start,
            unleaked: snapshots.changes().iter().filter(is_unread).cloned().collect(),
            snapshots,
            early,
            aside,
            gone,
            repairs: BTreeMap::new(),
            hidden_progress,
            forgotten: Vec::new(),
        }
    }

    pub fn has_news(&self) -> bool {
        self.snapshots.has_changes()
            || self.early.counts.has_changes()
            || self.aside.has_changes()
            || self.gone.has_changes()
    }

    pub fn add_changes(&mut self, delta: &mut Delta) {
        delta.add(RecordKey::Snapshot, &mut self.snapshots);
        delta.add(RecordKey::Early, &mut self.early.counts);
        delta.add(RecordKey::Aside, &mut self.aside);
        delta.add(RecordKey::Gone, &mut self.gone);
    }

    pub fn state(&self, name: &TableName) -> TableState {
        match self.snapshots.get(name) {
            Some(Snapshot { repeat: true, .. }) => TableState::Reading(ReadMode::Repeat),
            Some(_) => TableState::Reading(ReadMode::First),
            None if self.repairs.contains_key(name) => TableState::Reading(ReadMode::Repair),
            None if self.is_aside(name) => TableState::SetAside,
            None => TableState::Streaming,
        }
    }

    /// A table stays set aside until the repair that brings it back has ended.
    pub fn is_aside(&self, name: &TableName) -> bool {
        self.aside.contains_key(name)
    }

    pub fn aside(&self) -> &BTreeMap<TableName, SetAside> {
        &self.aside
    }

    pub fn gone(&self) -> impl Iterator<Item = &TableName> {
        self.gone.keys()
    }

    fn may_have_leaked(&self, name: &TableName) -> bool {
        self.may_have_leaked && !self.unleaked.contains(name)
    }

    /// Call it once a table has had a TRUNCATE message.
    pub fn note_emptied(&mut self, name: &TableName) {
        self.early.clear(name);
        if self.may_have_leaked {
            self.unleaked.insert(name.clone());
        }
    }

    /// Whether consumers may have rows under a name. `is_published` is what the checkpoint says of that.
    pub fn has_messages(&self, name: &TableName, is_published: bool) -> bool {
        let first = self.snapshots.get(name).filter(|snapshot| !snapshot.repeat);
        let is_behind = self.aside.get(name).is_some_and(|aside| !aside.was_unread);
        if self.may_have_leaked(name) && (first.is_some() || is_behind || self.gone.contains_key(name)) {
            return true;
        }
        is_published && !first.is_some_and(Snapshot::has_sent_nothing)
    }

    /// The tables that are to be read, in their order.
    pub fn unread(&self) -> impl Iterator<Item = &TableName> {
        self.snapshots.keys().chain(self.repairs.keys())
    }

    pub fn awaiting_snapshot(&self) -> impl Iterator<Item = &TableName> {
        self.snapshots.keys()
    }

    pub fn has_snapshot(&self, name: &TableName) -> bool {
        self.snapshots.contains_key(name)
    }

    /// Whether only some of its rows are being read.
    pub fn is_backfilled(&self, name: &TableName) -> bool {
        self.snapshots.get(name).is_some_and(|snapshot| snapshot.condition.is_some())
    }

    pub fn snapshot_count(&self) -> usize {
        self.snapshots.len()
    }

    /// How far a table's read has got.
    pub fn read(&self, name: &TableName) -> Option<&Snapshot> {
        self.snapshots.get(name).or_else(|| self.repairs.get(name))
    }

    pub fn read_mut(&mut self, name: &TableName) -> Option<&mut Snapshot> {
        self.snapshots.get_mut(name).or_else(|| self.repairs.get_mut(name))
    }

    /// The last key that a table's read has published.
    pub fn read_through(&self, name: &TableName) -> Option<&Key> {
        match &self.read(name)?.progress {
            Progress::Unread => None,
            Progress::Through(key) => Some(key),
            Progress::Encrypted(_) => self.hidden_progress.get(name),
        }
    }

    pub fn set_read_through(&mut self, table: &Table, key: Key, descending: &[bool]) -> Result<()> {
        let progress = match self.context.rules().key_secret(table)? {
            Some(secret) => {
                let stored = encrypt_progress(&key, &secret)?;
                self.hidden_progress.insert(table.name.clone(), key);
                Progress::Encrypted(stored)
            }
            None => Progress::Through(key),
        };
        if let Some(read) = self.read_mut(&table.name) {
            read.progress = progress;
            read.descending = descending.to_vec();
        }
        Ok(())
    }

    /// Takes a change during a first snapshot: its rows, as far as they are unread. Returns whether a READ must go first.
    pub fn note_early(&mut self, name: &TableName, namer: &RowNamer, unread: [Option<Row<'_>>; 2]) -> bool {
        if self.snapshots.get(name).is_some_and(|snapshot| snapshot.early_form.is_none())
            && let Some(snapshot) = self.snapshots.get_mut(name)
        {
            snapshot.early_form = Some(namer.form());
        }
        let [before, after] = unread.map(|row| row.map(|row| namer.name(row)));
        self.early.change(before, after)
    }

    pub fn has_too_many_early(&self) -> bool {
        self.early.counts.len() > self.context.limits.early_rows
    }

    /// The table that must do without its early rows, if there are too many.
    pub fn overflowing(&self) -> Option<TableName> {
        if !self.has_too_many_early() {
            return None;
        }
        let begun = self.snapshots.iter().filter(|(_, snapshot)| snapshot.early_form.is_some());
        begun.max_by_key(|(name, _)| self.early.size(name)).map(|(name, _)| name.clone())
    }

    /// The tables whose early rows were named under other rules than today's.
    pub fn misnamed(&self, catalog: &Catalog) -> Vec<TableName> {
        let form = |name| Some(RowNamer::new(&self.context, catalog.table(name)?).ok()?.form());
        let misnamed = self
            .snapshots
            .iter()
            .filter(|(name, snapshot)| snapshot.early_form.is_some() && snapshot.early_form != form(name));
        misnamed.map(|(name, _)| name.clone()).collect()
    }

    pub fn begin_repair(&mut self, name: &TableName) {
        self.repairs.insert(name.clone(), Snapshot::repeated());
        if let Some(aside) = self.aside.get_mut(name) {
            aside.was_unread = false;
        }
    }

    pub fn cancel_repair(&mut self, name: &TableName) {
        self.repairs.remove(name);
    }

    /// Call it once the table's last row is out.
    pub fn end_read(&mut self, name: &TableName) {
        self.repairs.remove(name);
        let Some(snapshot) = self.snapshots.remove(name) else { return };
        self.early.clear(name);
        tracing::info!("read `{name}`: {} rows", snapshot.rows);
        if snapshot.then_repeat {
            self.snapshots.insert(name.clone(), Snapshot::repeated());
        }
    }

    /// Call it if the read of a table with no key has been given up.
    pub fn cut_short(&mut self, name: &TableName, here: Here<'_>) {
        if let Some(aside) =
            self.snapshots.get_mut(name).and_then(|snapshot| cut_short(&self.context, name, snapshot, here))
        {
            self.put_aside(name, aside);
        }
    }

    /// Takes an event that calls for no repair. `has_messages` says whether consumers may have rows under this name.
    pub fn apply(&mut self, name: &TableName, event: &TableEvent, has_messages: bool, resume: &Resume) {
        let context = self.context.clone();
        let settings = &context.settings;
        let publishes = context.publishes_unlogged(name);
        match event {
            TableEvent::Created => {
                self.set_snapshot(name, None);
                self.gone.remove(name);
            }
            TableEvent::Discovered => {
                let repeat = self.gone.remove(name).is_some() && !publishes;
                self.set_snapshot(name, Some(Snapshot { repeat, ..Snapshot::default() }));
            }
            TableEvent::Gone => self.mark_gone(name),
            TableEvent::Redefined(_) => {}
            TableEvent::Renamed { from, had_table } => {
                let reads =
                    settings.snapshot.new_tables && (publishes || settings.format.reads_renamed_tables());
                let repeat = (self.gone.remove(name).is_some() || *had_table) && !publishes;
                self.set_snapshot(name, reads.then(|| Snapshot { repeat, ..Snapshot::default() }));
                if repeat || !reads {
                    self.warn_of_unlogged(name, &format!("it now holds the rows of `{from}`"));
                }
            }
            TableEvent::Truncated if has_messages && !settings.format.truncates => {
                self.set_snapshot(name, None);
                let text = "TRUNCATE emptied it, and consumers keep the old rows; `tailrace verify --repair` deletes them";
                context.warn_of(WarningKind::Truncate, name, text);
            }
            TableEvent::Truncated => self.set_snapshot(name, None),
            TableEvent::ValuesChanged(_) if context.rules().is_outbox(name) => {}
            TableEvent::ValuesChanged(how) if !publishes => self.warn_of_unlogged(name, how),
            // Consumers have none of its rows, and it may just have gained some.
            TableEvent::ValuesChanged(_) if settings.snapshot.new_tables && self.read(name).is_none() => {
                self.set_snapshot(name, Some(Snapshot::default()))
            }
            TableEvent::ValuesChanged(_) => {}
            TableEvent::Refiltered if has_messages => {
                let text = "other rows meet its `where` now; `tailrace verify --repair` sends the difference";
                context.warn_of(WarningKind::UnloggedChange, name, text);
            }
            TableEvent::Refiltered => {}
            TableEvent::Drifted if self.is_aside(name) => {}
            TableEvent::Drifted => {
                let compare = [WayBack::Compare { then_read: false }];
                let ways =
                    compare.into_iter().chain(replay_from(resume, true)).chain([WayBack::Read]).collect();
                self.put_aside(
                    name,
                    until_caught_up(&context, "it was changed with the binlog turned off", ways),
                );
            }
            TableEvent::Requested => match self.aside.remove(name) {
                Some(aside) if aside.was_unread => self.set_snapshot(name, Some(Snapshot::default())),
                Some(aside) if publishes && context.can_read_back() => {
                    let ways = vec![WayBack::Compare { then_read: true }, WayBack::Read];
                    self.put_aside(name, until_caught_up(&context, &aside.fault.what, ways));
                }
                Some(aside) if publishes => {
                    self.put_aside(name, until_caught_up(&context, &aside.fault.what, vec![WayBack::Read]))
                }
                _ => self.read_again(name),
            },
        }
    }

    /// Replaces what is left to read of a table, unless it is set aside.
    pub fn set_snapshot(&mut self, name: &TableName, snapshot: Option<Snapshot>) {
        if !self.is_aside(name) {
            self.early.clear(name);
            self.snapshots.set(name, snapshot);
        }
    }

    pub fn put_aside(&mut self, name: &TableName, aside: SetAside) {
        if !matches!(aside.ways_back.first(), Some(WayBack::Snapshot { .. })) {
            self.early.clear(name);
        }
        self.snapshots.remove(name);
        self.aside.insert(name.clone(), aside);
    }

    /// Call it if a table has the name again.
    pub fn unmark_gone(&mut self, name: &TableName) {
        self.gone.remove(name);
    }

    fn mark_gone(&mut self, name: &TableName) {
        self.aside.remove(name);
        self.early.clear(name);
        let had_sent_nothing =
            self.snapshots.remove(name).is_some_and(|snapshot| snapshot.has_sent_nothing());
        if had_sent_nothing && !self.may_have_leaked(name) || !self.context.captures(name) {
            return;
        }
        let number = self.gone.values().max().map_or(0, |latest| latest + 1);
        self.gone.insert(name.clone(), number);
        if self.gone.len() > GONE_NAMES
            && let Some(oldest) =
                self.gone.iter().min_by_key(|(_, number)| **number).map(|(name, _)| name.clone())
        {
            self.gone.remove(&oldest);
            self.unleaked.remove(&oldest);
            self.forgotten.push(oldest);
        }
    }

    /// Whether a snapshot that began under the definition `old` still knows which rows it has yet to send.
    pub fn can_go_on(&self, name: &TableName, old: Option<&Table>, new: Option<&Table>) -> bool {
        let Some(snapshot) = self.snapshots.get(name) else { return true };
        let is_alike = |(old, new): (&Table, &Table)| {
            orders_alike(old, new) || !new.is_chunkable() && !old.is_chunkable() && old.columns == new.columns
        };
        snapshot.progress == Progress::Unread && snapshot.early_form.is_none()
            || old.zip(new).is_some_and(is_alike)
    }

    fn warn_of_unlogged(&self, name: &TableName, how: &str) {
        let text = format!(
            "DDL changed its stored values with no row events ({how}); `tailrace verify --repair` sends them"
        );
        self.context.warn_of(WarningKind::UnloggedChange, name, text);
    }

    /// Reads a table once more. A first snapshot must end first: its progress decides which changes get a READ.
    fn read_again(&mut self, name: &TableName) {
        match self.snapshots.get_mut(name) {
            Some(first) if !first.repeat => first.then_repeat = !first.is_new(),
            _ => self.set_snapshot(name, Some(Snapshot::repeated())),
        }
    }

    /// Sets aside the table that an error is about. `is_unseen` says that the pipeline has never met it.
    pub fn fail(&mut self, name: &TableName, error: &Error, is_unseen: bool) {
        if self.aside.get(name).is_some_and(|aside| aside.ways_back.is_empty()) {
            return;
        }
        let has_sent_nothing = self.snapshots.get(name).map_or(is_unseen, Snapshot::has_sent_nothing);
        let aside = SetAside {
            fault: error.report(self.context.unix_seconds()),
            was_unread: has_sent_nothing && !self.may_have_leaked(name),
            ways_back: Vec::new(),
        };
        error.log();
        self.context.observer.fail(error);
        if let Some(warning) = set_aside_warning(name, &aside) {
            self.context.warn(warning);
        }
        self.put_aside(name, aside);
    }

    /// The way by which the pipeline is to bring a table back now.
    pub fn way_back(&self, name: &TableName) -> Option<&WayBack> {
        self.aside.get(name)?.ways_back.first()
    }

    pub fn ways_back_mut(&mut self, name: &TableName) -> Option<&mut Vec<WayBack>> {
        self.aside.get_mut(name).map(|aside| &mut aside.ways_back)
    }

    /// Call it once consumers have all that they missed of a table that was set aside. `early_form` is that of its rows.
    pub fn bring_back(&mut self, name: &TableName, early_form: Option<u32>) {
        let snapshot = match self.way_back(name) {
            Some(WayBack::Clear | WayBack::Snapshot { .. }) => {
                Some(Snapshot { early_form, ..Snapshot::default() })
            }
            Some(
                WayBack::Read
                | WayBack::Compare { then_read: true }
                | WayBack::Replay { then_read: true, .. }
                | WayBack::Repair { then_read: true, .. },
            ) => Some(Snapshot::repeated()),
            _ => None,
        };
        if self.aside.remove(name).is_some() {
            tracing::info!("`{name}` is published again");
            self.snapshots.set(name, snapshot);
        }
    }

    pub fn way_back_mut(&mut self, name: &TableName) -> Option<&mut WayBack> {
        self.ways_back_mut(name)?.first_mut()
    }

    /// Forgets that a table is set aside.
    pub fn take_back(&mut self, name: &TableName) {
        self.aside.remove(name);
    }
}

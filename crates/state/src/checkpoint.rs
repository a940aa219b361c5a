//! A point in a pipeline's ordered stream, with all that is needed to go on from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Definition, Result, Revision, TableFilter, TableName};
use uuid::Uuid;

use crate::record::{self, RecordKey, Records, Writes};
use crate::{KnownTopic, Layout, Progress, Resume, SetAside, Snapshot, migrate};

/// How many vacated names are remembered.
const VACATED: usize = 1000;
/// How many of each table's schema changes are.
const REVISIONS: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub pipeline: Uuid,
    /// Rises with every commit. Of two checkpoints of one pipeline, the higher is the later.
    pub sequence: u64,
    /// It was committed to the state topic, which must therefore have it or a later one.
    pub in_kafka: bool,
    /// `None` before the first start, and after a reset.
    pub resume: Option<Resume>,
    /// The tables that were captured, so that the next start can tell which are new.
    pub filter: TableFilter,
    /// The file sink's path and its length at this checkpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<(String, u64)>,
    /// No message has had a higher `__version`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub version: u64,
    /// Changes whenever a topic gets, or is spared, anything but the binlog's changes. A repair that was
    /// worked out in another era no longer fits.
    #[serde(default, skip_serializing_if = "Uuid::is_nil")]
    pub era: Uuid,
    /// How many changes have been sent of the repair that began this era.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub repaired: u64,
    /// The zone in which DATETIME values have been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The position in `source.startup` that the pipeline began at, if it did at one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began_at: Option<String>,
    /// Captured databases in which the account could see only some tables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partly_visible: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intent: Option<Intent>,
    /// It was stored in format 1, and no start has yet taken its layouts from the config.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_layouts: bool,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// What `state reset` or `state adopt` has asked of the next start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// Rows that a topic holds are read again too, once the differences have been sent.
    pub reads_again: bool,
    /// Take a snapshot, whatever `source.startup` says.
    pub takes_snapshot: bool,
    /// Spread keys over the partitions that their topics have gained.
    pub uses_new_partitions: bool,
    /// Send nothing that takes back a row which a topic holds.
    pub keeps_rows: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub head: Head,
    /// After a change here or in `snapshots`, call the matching `touch_` method.
    pub catalog: Catalog,
    pub snapshots: BTreeMap<TableName, Snapshot>,
    /// Names with no table, whose rows consumers still have, each with the sequence at which it went.
    vacated: BTreeMap<TableName, u64>,
    pub(crate) aside: BTreeMap<TableName, SetAside>,
    history: BTreeMap<TableName, Arc<Vec<Revision>>>,
    layouts: BTreeMap<TableName, Layout>,
    topics: BTreeMap<String, KnownTopic>,
    touched: Touched,
}

/// The records that have changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Touched(BTreeSet<RecordKey>);

fn set_entry<K: Ord + Clone, V>(map: &mut BTreeMap<K, V>, key: &K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    };
}

fn copy_entry<K: Ord + Clone, V: Clone>(to: &mut BTreeMap<K, V>, from: &BTreeMap<K, V>, key: &K) {
    set_entry(to, key, from.get(key).cloned());
}

impl Checkpoint {
    pub fn new() -> Self {
        Self { head: Head { pipeline: Uuid::new_v4(), ..Head::default() }, ..Self::default() }
    }

    /// `None` if there are no records at all.
    pub fn from_records(records: &Records) -> Result<Option<Self>> {
        let Some(head) = records.get(&RecordKey::Head.text()) else {
            return if records.is_empty() { Ok(None) } else { Err(record::damaged("it has no head record")) };
        };
        let format = record::format(&RecordKey::Head.text(), head)?;
        let (head, count): (Head, usize) = record::decode(&RecordKey::Head.text(), head)?;
        let mut checkpoint = Self { head, ..Self::default() };
        for (text, value) in records {
            match RecordKey::parse(text)? {
                RecordKey::Head => {}
                RecordKey::Database(name) => {
                    drop(checkpoint.catalog.databases.insert(name, record::decode(text, value)?))
                }
                RecordKey::Table(name) => {
                    drop(checkpoint.catalog.tables.insert(name, record::decode(text, value)?))
                }
                RecordKey::Snapshot(name) => {
                    drop(checkpoint.snapshots.insert(name, record::decode(text, value)?))
                }
                RecordKey::Vacated(name) => _ = checkpoint.vacated.insert(name, record::decode(text, value)?),
                RecordKey::Aside(name) => drop(checkpoint.aside.insert(name, record::decode(text, value)?)),
                RecordKey::History(name) => {
                    drop(checkpoint.history.insert(name, record::decode(text, value)?))
                }
                RecordKey::View(name) => {
                    record::decode::<()>(text, value)?;
                    checkpoint.catalog.views.insert(name);
                }
                RecordKey::Layout(name) => {
                    drop(checkpoint.layouts.insert(name, record::decode(text, value)?))
                }
                RecordKey::Topic(name) => drop(checkpoint.topics.insert(name, record::decode(text, value)?)),
            }
        }
        if checkpoint.count() != count {
            return Err(record::damaged(format_args!(
                "it has {} of its {count} records",
                checkpoint.count()
            )));
        }
        if format == 1 {
            migrate::from_format_1(&mut checkpoint);
        }
        Ok(Some(checkpoint))
    }

    /// Records besides the head, which stores this number so that a lost one is noticed.
    fn count(&self) -> usize {
        let of_tables = self.snapshots.len() + self.vacated.len() + self.aside.len() + self.history.len();
        let of_catalog = self.catalog.databases.len() + self.catalog.tables.len() + self.catalog.views.len();
        of_catalog + of_tables + self.layouts.len() + self.topics.len()
    }

    fn keys(&self) -> impl Iterator<Item = RecordKey> {
        let databases = self.catalog.databases.keys().cloned().map(RecordKey::Database);
        let tables = self.catalog.tables.keys().cloned().map(RecordKey::Table);
        let snapshots = self.snapshots.keys().cloned().map(RecordKey::Snapshot);
        let vacated = self.vacated.keys().cloned().map(RecordKey::Vacated);
        let aside = self.aside.keys().cloned().map(RecordKey::Aside);
        let history = self.history.keys().cloned().map(RecordKey::History);
        let views = self.catalog.views.iter().cloned().map(RecordKey::View);
        let layouts = self.layouts.keys().cloned().map(RecordKey::Layout);
        let topics = self.topics.keys().cloned().map(RecordKey::Topic);
        let of_tables = snapshots.chain(vacated).chain(aside).chain(history).chain(layouts);
        databases.chain(tables).chain(views).chain(of_tables).chain(topics)
    }

    pub fn to_records(&self) -> Records {
        self.keys()
            .chain([RecordKey::Head])
            .filter_map(|key| Some((key.text(), self.encode(&key)?)))
            .collect()
    }

    /// Notes that a published table has been dropped or renamed away.
    pub fn vacate(&mut self, name: &TableName) {
        self.vacated.insert(name.clone(), self.head.sequence);
        self.touched.0.insert(RecordKey::Vacated(name.clone()));
        if self.vacated.len() > VACATED
            && let Some((oldest, _)) = self.vacated.iter().min_by_key(|(_, sequence)| **sequence)
        {
            let oldest = oldest.clone();
            self.occupy(&oldest);
            self.set_layout(&oldest, None);
        }
    }

    /// Notes that the name has a table. Returns whether it was vacated.
    pub fn occupy(&mut self, name: &TableName) -> bool {
        let was_vacated = self.vacated.remove(name).is_some();
        self.touched.0.extend(was_vacated.then(|| RecordKey::Vacated(name.clone())));
        was_vacated
    }

    pub fn vacated(&self) -> impl Iterator<Item = &TableName> {
        self.vacated.keys()
    }

    /// The tables that the pipeline published when it was made.
    pub fn captured(&self) -> impl Iterator<Item = &TableName> + Clone {
        let tables =
            self.catalog.tables.iter().filter(|(_, definition)| **definition != Definition::Sequence);
        tables.map(|(name, _)| name).filter(|name| self.head.filter.captures(name))
    }

    pub fn aside(&self) -> &BTreeMap<TableName, SetAside> {
        &self.aside
    }

    /// Sets a table aside, or with `None` brings it back. Returns how it stood.
    pub fn set_aside(&mut self, name: &TableName, aside: Option<SetAside>) -> Option<SetAside> {
        let old = self.aside.remove(name);
        self.touched.0.extend((old.is_some() || aside.is_some()).then(|| RecordKey::Aside(name.clone())));
        self.aside.extend(aside.map(|aside| (name.clone(), aside)));
        old
    }

    /// Each table that has had a message.
    pub fn layouts(&self) -> &BTreeMap<TableName, Layout> {
        &self.layouts
    }

    pub fn set_layout(&mut self, name: &TableName, layout: Option<Layout>) {
        if self.layouts.get(name) != layout.as_ref() {
            set_entry(&mut self.layouts, name, layout);
            self.touched.0.insert(RecordKey::Layout(name.clone()));
        }
    }

    pub fn topics(&self) -> &BTreeMap<String, KnownTopic> {
        &self.topics
    }

    pub fn set_topic(&mut self, name: &String, topic: Option<KnownTopic>) {
        if self.topics.get(name) != topic.as_ref() {
            set_entry(&mut self.topics, name, topic);
            self.touched.0.insert(RecordKey::Topic(name.clone()));
        }
    }

    /// Takes over from the checkpoint that a reset replaces all that stays true of the topics and the rules.
    pub fn inherit(&mut self, old: &Self) {
        // Rules hide values by former names too. A first start takes these over.
        let has_past =
            |definition: &Definition| definition.table().is_some_and(|table| !table.past.is_empty());
        for (name, definition) in old.catalog.tables.iter().filter(|(_, definition)| has_past(definition)) {
            self.catalog.tables.insert(name.clone(), definition.clone());
        }
        (self.layouts, self.topics) = (old.layouts.clone(), old.topics.clone());
        self.head.zone.clone_from(&old.head.zone);
    }

    /// A table's latest schema changes, oldest first.
    pub fn history(&self, name: &TableName) -> &[Revision] {
        self.history.get(name).map_or(&[], |revisions| revisions)
    }

    pub fn add_revision(&mut self, name: &TableName, revision: Revision) {
        let revisions = Arc::make_mut(self.history.entry(name.clone()).or_default());
        revisions.push(revision);
        revisions.drain(..revisions.len().saturating_sub(REVISIONS));
        self.touched.0.insert(RecordKey::History(name.clone()));
    }

    pub fn forget_history(&mut self, name: &TableName) {
        self.touched.0.extend(self.history.remove(name).map(|_| RecordKey::History(name.clone())));
    }

    pub fn begin_era(&mut self) {
        self.note_repair(Uuid::new_v4(), 0);
    }

    pub fn note_repair(&mut self, id: Uuid, repaired: u64) {
        (self.head.era, self.head.repaired) = (id, repaired);
        self.touched.0.insert(RecordKey::Head);
    }

    pub fn touch_all(&mut self) {
        self.touched.0.extend(self.keys().collect::<Vec<_>>());
    }

    pub fn touch_head(&mut self) {
        self.touched.0.insert(RecordKey::Head);
    }

    pub fn touch_view(&mut self, name: &TableName) {
        self.touched.0.insert(RecordKey::View(name.clone()));
    }

    pub fn touch_database(&mut self, name: &str) {
        self.touched.0.insert(RecordKey::Database(name.to_owned()));
    }

    pub fn touch_table(&mut self, name: &TableName) {
        self.touched.0.insert(RecordKey::Table(name.clone()));
    }

    pub fn touch_snapshot(&mut self, name: &TableName) {
        self.touched.0.insert(RecordKey::Snapshot(name.clone()));
    }

    /// Whether more than the position has changed since the last [`Self::advance`].
    pub fn is_touched(&self) -> bool {
        !self.touched.0.is_empty()
    }

    pub fn touched(&self) -> &Touched {
        &self.touched
    }

    /// Brings a copy up to date with `later`, which differs from it in its head and in the `touched` records.
    pub fn follow(&mut self, later: &Self, touched: &Touched) {
        self.head.clone_from(&later.head);
        for key in &touched.0 {
            match key {
                RecordKey::Head => {}
                RecordKey::Database(name) => {
                    copy_entry(&mut self.catalog.databases, &later.catalog.databases, name)
                }
                RecordKey::Table(name) => copy_entry(&mut self.catalog.tables, &later.catalog.tables, name),
                RecordKey::View(name) if later.catalog.views.contains(name) => {
                    _ = self.catalog.views.insert(name.clone())
                }
                RecordKey::View(name) => _ = self.catalog.views.remove(name),
                RecordKey::Snapshot(name) => copy_entry(&mut self.snapshots, &later.snapshots, name),
                RecordKey::Vacated(name) => copy_entry(&mut self.vacated, &later.vacated, name),
                RecordKey::Aside(name) => copy_entry(&mut self.aside, &later.aside, name),
                RecordKey::History(name) => copy_entry(&mut self.history, &later.history, name),
                RecordKey::Layout(name) => copy_entry(&mut self.layouts, &later.layouts, name),
                RecordKey::Topic(name) => copy_entry(&mut self.topics, &later.topics, name),
            }
        }
    }

    /// Takes the next sequence number, and returns the head with every record touched since the last call.
    pub fn advance(&mut self) -> Writes {
        self.head.sequence += 1;
        let keys = std::mem::take(&mut self.touched.0).into_iter().chain([RecordKey::Head]);
        keys.map(|key| (key.text(), self.encode(&key))).collect()
    }

    fn encode(&self, key: &RecordKey) -> Option<Vec<u8>> {
        Some(match key {
            RecordKey::Head => record::encode(&(&self.head, self.count())),
            RecordKey::Database(name) => record::encode(self.catalog.databases.get(name)?),
            RecordKey::Table(name) => record::encode(self.catalog.tables.get(name)?),
            RecordKey::Snapshot(name) => {
                let mut snapshot = self.snapshots.get(name)?.clone();
                snapshot.progress = snapshot.sealed.take().map_or(snapshot.progress, Progress::Sealed);
                record::encode(&snapshot)
            }
            RecordKey::Vacated(name) => record::encode(self.vacated.get(name)?),
            RecordKey::Aside(name) => record::encode(self.aside.get(name)?),
            RecordKey::History(name) => record::encode(self.history.get(name)?),
            RecordKey::View(name) => record::encode(&self.catalog.views.contains(name).then_some(())?),
            RecordKey::Layout(name) => record::encode(self.layouts.get(name)?),
            RecordKey::Topic(name) => record::encode(self.topics.get(name)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::{Code, Fault, Key, KeyPart, Position};

    use super::*;

    fn sample() -> Checkpoint {
        let mut checkpoint = Checkpoint::new();
        let name = TableName::new("a.b", "c\"d");
        let progress = Progress::Through(Key(vec![KeyPart::Number(u64::MAX.into())]));
        checkpoint.catalog.tables.insert(name.clone(), Definition::Unknown("why".into()));
        checkpoint.snapshots.insert(name, Snapshot { progress, ..Snapshot::default() });
        let gone = TableName::new("a", "gone");
        checkpoint.vacate(&gone);
        checkpoint.set_aside(
            &gone,
            Some(SetAside { fault: Fault::default(), was_unread: true, ways_back: Vec::new() }),
        );
        checkpoint.set_layout(&gone, Some(Layout::default()));
        checkpoint.set_topic(&"t".to_owned(), Some(KnownTopic { id: None, partitions: 3 }));
        checkpoint.catalog.views.insert(TableName::new("a", "v"));
        checkpoint.add_revision(
            &gone,
            Revision { time: 1, position: Position::start_of("b"), changes: Vec::new() },
        );
        checkpoint.begin_era();
        checkpoint.advance();
        checkpoint
    }

    #[test]
    fn survives_its_records() {
        let checkpoint = sample();
        assert_eq!(Checkpoint::from_records(&checkpoint.to_records()).unwrap(), Some(checkpoint));
    }

    #[test]
    fn a_copy_follows_the_touched_records() {
        for (mut copy, mut later) in [(Checkpoint::new(), sample()), (sample(), Checkpoint::new())] {
            let touched = Touched(copy.keys().chain(later.keys()).collect());
            later.advance();
            copy.follow(&later, &touched);
            assert_eq!(copy, later);
        }
    }

    #[test]
    fn only_the_latest_vacated_names_are_kept() {
        let (mut checkpoint, name) = (Checkpoint::new(), |at: usize| TableName::new("d", at.to_string()));
        for at in (0..=VACATED).rev() {
            checkpoint.vacate(&name(at));
            checkpoint.advance();
        }
        assert_eq!([VACATED, 0, 0].map(|at| checkpoint.occupy(&name(at))), [false, true, false]);
    }

    #[test]
    fn any_lost_record_or_flipped_bit_is_noticed() {
        let records = sample().to_records();
        for (key, value) in &records {
            let mut fewer = records.clone();
            fewer.remove(key);
            assert_eq!(Checkpoint::from_records(&fewer).unwrap_err().code(), Code::StateDamaged);
            for at in 0..value.len() {
                let mut flipped = records.clone();
                flipped.get_mut(key).unwrap()[at] ^= 4;
                assert!(Checkpoint::from_records(&flipped).is_err(), "byte {at} of {key}");
            }
        }
    }
}

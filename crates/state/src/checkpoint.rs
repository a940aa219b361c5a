//! A point in a pipeline's ordered stream, with all that is needed to go on from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Definition, Fault, GtidSet, Key, Position, Result, Revision, TableFilter, TableName};
use uuid::Uuid;

use crate::record::{self, RecordKey, Records, Writes};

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
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// A boundary between two transactions of the source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    /// The server in whose files `position` lies.
    pub server: String,
    pub position: Position,
    /// When that file was made, in seconds since 1970, or 0. It tells a file from its namesake after a reset.
    pub file_created: u32,
    /// Every transaction before `position`. Empty if the server has no GTIDs.
    pub gtids: GtidSet,
    /// When the last transaction committed, in microseconds since 1970, or 0.
    pub time: i64,
    /// Set if part of the next transaction has been published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partial: Option<Partial>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partial {
    /// The transaction's GTID, or else its position.
    pub transaction: String,
    /// How many rows of each table are done. A count for each table stays right if the filter changes.
    pub rows: Vec<(TableName, u64)>,
    /// How many records those rows made, for the envelopes that number them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<(TableName, u64)>,
    /// How many of its statements the catalog has followed.
    pub statements: u32,
}

/// A table that is still to be read, in whole or in part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Consumers have the table already, so all its changes flow while it is read.
    pub repeat: bool,
    pub progress: Progress,
    /// Rows published so far.
    pub rows: u64,
    /// Another read was asked for, to follow this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub then_repeat: bool,
    /// What is stored in the place of a key that a rule hides.
    #[serde(skip)]
    pub sealed: Option<Vec<u8>>,
}

impl Snapshot {
    /// Whether consumers have none of the table's rows.
    pub fn is_new(&self) -> bool {
        !self.repeat && self.progress == Progress::Unread
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    #[default]
    Unread,
    /// Every key up to this one, in the server's order, is done.
    Through(Key),
    /// That key, encrypted, since a rule hides it.
    Sealed(#[serde(with = "hex")] Vec<u8>),
}

/// Why a table's changes are not being published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    pub fault: Fault,
    /// Consumers have none of its rows.
    pub was_unread: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub head: Head,
    /// After a change here or in `snapshots`, call the matching `touch_` method.
    pub catalog: Catalog,
    pub snapshots: BTreeMap<TableName, Snapshot>,
    /// Names with no table, whose rows consumers still have, each with the sequence at which it went.
    vacated: BTreeMap<TableName, u64>,
    aside: BTreeMap<TableName, SetAside>,
    history: BTreeMap<TableName, Arc<Vec<Revision>>>,
    touched: BTreeSet<RecordKey>,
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
            }
        }
        if checkpoint.count() != count {
            return Err(record::damaged(format_args!(
                "it has {} of its {count} records",
                checkpoint.count()
            )));
        }
        Ok(Some(checkpoint))
    }

    /// Records besides the head, which stores this number so that a lost one is noticed.
    fn count(&self) -> usize {
        let of_tables = self.snapshots.len() + self.vacated.len() + self.aside.len() + self.history.len();
        self.catalog.databases.len() + self.catalog.tables.len() + of_tables
    }

    fn keys(&self) -> impl Iterator<Item = RecordKey> {
        let databases = self.catalog.databases.keys().cloned().map(RecordKey::Database);
        let tables = self.catalog.tables.keys().cloned().map(RecordKey::Table);
        let snapshots = self.snapshots.keys().cloned().map(RecordKey::Snapshot);
        let vacated = self.vacated.keys().cloned().map(RecordKey::Vacated);
        let aside = self.aside.keys().cloned().map(RecordKey::Aside);
        let history = self.history.keys().cloned().map(RecordKey::History);
        databases.chain(tables).chain(snapshots).chain(vacated).chain(aside).chain(history)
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
        self.touched.insert(RecordKey::Vacated(name.clone()));
        if self.vacated.len() > VACATED
            && let Some((oldest, _)) = self.vacated.iter().min_by_key(|(_, sequence)| **sequence)
        {
            self.occupy(&oldest.clone());
        }
    }

    /// Notes that the name has a table. Returns whether it was vacated.
    pub fn occupy(&mut self, name: &TableName) -> bool {
        let was_vacated = self.vacated.remove(name).is_some();
        self.touched.extend(was_vacated.then(|| RecordKey::Vacated(name.clone())));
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
        self.touched.extend((old.is_some() || aside.is_some()).then(|| RecordKey::Aside(name.clone())));
        self.aside.extend(aside.map(|aside| (name.clone(), aside)));
        old
    }

    /// A table's latest schema changes, oldest first.
    pub fn history(&self, name: &TableName) -> &[Revision] {
        self.history.get(name).map_or(&[], |revisions| revisions)
    }

    pub fn add_revision(&mut self, name: &TableName, revision: Revision) {
        let revisions = Arc::make_mut(self.history.entry(name.clone()).or_default());
        revisions.push(revision);
        revisions.drain(..revisions.len().saturating_sub(REVISIONS));
        self.touched.insert(RecordKey::History(name.clone()));
    }

    pub fn forget_history(&mut self, name: &TableName) {
        self.touched.extend(self.history.remove(name).map(|_| RecordKey::History(name.clone())));
    }

    pub fn begin_era(&mut self) {
        self.note_repair(Uuid::new_v4(), 0);
    }

    pub fn note_repair(&mut self, id: Uuid, repaired: u64) {
        (self.head.era, self.head.repaired) = (id, repaired);
        self.touched.insert(RecordKey::Head);
    }

    pub fn touch_all(&mut self) {
        self.touched.extend(self.keys().collect::<Vec<_>>());
    }

    pub fn touch_database(&mut self, name: &str) {
        self.touched.insert(RecordKey::Database(name.to_owned()));
    }

    pub fn touch_table(&mut self, name: &TableName) {
        self.touched.insert(RecordKey::Table(name.clone()));
    }

    pub fn touch_snapshot(&mut self, name: &TableName) {
        self.touched.insert(RecordKey::Snapshot(name.clone()));
    }

    /// Whether more than the position has changed since the last [`Self::advance`].
    pub fn is_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    /// Takes the next sequence number, and returns the head with every record touched since the last call.
    pub fn advance(&mut self) -> Writes {
        self.head.sequence += 1;
        let keys = std::mem::take(&mut self.touched).into_iter().chain([RecordKey::Head]);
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
        })
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::{Code, KeyPart};

    use super::*;

    fn sample() -> Checkpoint {
        let mut checkpoint = Checkpoint::new();
        let name = TableName::new("a.b", "c\"d");
        let progress = Progress::Through(Key(vec![KeyPart::Number(u64::MAX.into())]));
        checkpoint.catalog.tables.insert(name.clone(), Definition::Unknown("why".into()));
        checkpoint.snapshots.insert(name, Snapshot { progress, ..Snapshot::default() });
        let gone = TableName::new("a", "gone");
        checkpoint.vacate(&gone);
        checkpoint.set_aside(&gone, Some(SetAside { fault: Fault::default(), was_unread: true }));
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

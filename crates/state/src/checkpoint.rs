//! A point in a pipeline's ordered stream, with all that is needed to go on from it.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tailrace_binlog::catalog::Catalog;
use tailrace_model::{Definition, Records, Result, Revision, TableName, TopicState, Tracked, Writes};

use crate::record::{self, RecordKey};
use crate::{DdlSubject, Earlier, EarlyRow, Head, Layout, SetAside, Snapshot};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub head: Head,
    pub catalog: Catalog,
    /// Each table's latest schema changes, oldest first.
    pub history: Tracked<TableName, Arc<Vec<Revision>>>,
    pub earlier: Tracked<DdlSubject, Earlier>,
    pub snapshots: Tracked<TableName, Snapshot>,
    /// How many rows each stands for: more than one only in a table with no key.
    pub early: Tracked<EarlyRow, u32>,
    pub aside: Tracked<TableName, SetAside>,
    /// Names with no table, whose rows consumers still have. The one with the lowest number went first.
    pub gone: Tracked<TableName, u64>,
    /// Each table that has had a message.
    pub layouts: Tracked<TableName, Layout>,
    /// Each topic as it was when the pipeline first wrote to it. Keys are spread over that many partitions, however
    /// many the topic gains.
    pub topics: Tracked<String, TopicState>,
}

/// The records besides the head that have changed between two checkpoints.
#[derive(Debug, Default)]
pub struct Delta {
    pub writes: Writes,
    /// How many the later one has. The head stores this number, so that a lost record is noticed.
    pub count: usize,
}

impl Delta {
    /// Takes a map's changes. Each of a checkpoint's maps must be added once.
    pub fn add<K: Ord + Clone, V: Serialize>(&mut self, key: fn(K) -> RecordKey, map: &mut Tracked<K, V>) {
        for name in map.take_changes() {
            let record = map.get(&name).map(record::encode);
            self.writes.insert(key(name).text(), record);
        }
        self.count += map.len();
    }

    pub fn add_catalog(&mut self, catalog: &mut Catalog) {
        self.add(RecordKey::Database, &mut catalog.databases);
        self.add(RecordKey::Table, &mut catalog.tables);
        self.add(RecordKey::View, &mut catalog.views);
    }

    /// Adds the changes that came next.
    pub fn merge(&mut self, later: Self) {
        self.writes.extend(later.writes);
        self.count = later.count;
    }

    pub fn with_head(mut self, head: &Head) -> Writes {
        self.writes.insert(RecordKey::Head.text(), Some(record::encode(&(head, self.count))));
        self.writes
    }
}

fn load<K: Ord + Clone, V: DeserializeOwned>(
    map: &mut Tracked<K, V>,
    name: K,
    key: &str,
    record: Option<&[u8]>,
) -> Result<()> {
    match record {
        Some(record) => map.insert(name, record::decode(key, record)?),
        None => map.remove(&name),
    };
    map.take_changes();
    Ok(())
}

impl Checkpoint {
    /// `None` if there are no records at all.
    pub fn from_records(records: &Records) -> Result<Option<Self>> {
        let key = RecordKey::Head.text();
        let Some(head) = records.get(&key) else {
            return if records.is_empty() { Ok(None) } else { Err(record::damaged("it has no head record")) };
        };
        let (_, count): (Head, usize) = record::decode(&key, head)?;
        let mut checkpoint = Self::default();
        for (key, record) in records {
            checkpoint.load(key, Some(record))?;
        }
        if records.len() - 1 != count {
            return Err(record::damaged(format_args!("it has {} of its {count} records", records.len() - 1)));
        }
        if record::format(&key, head)? == 1 {
            checkpoint.migrate_from_format_1();
        }
        Ok(Some(checkpoint))
    }

    /// Brings a copy up to date with a commit.
    pub fn apply(&mut self, writes: &Writes) -> Result<()> {
        writes.iter().try_for_each(|(key, record)| self.load(key, record.as_deref()))
    }

    fn load(&mut self, key: &str, record: Option<&[u8]>) -> Result<()> {
        match RecordKey::parse(key)? {
            RecordKey::Head => {
                self.head = record::decode::<(Head, usize)>(key, record.unwrap_or_default())?.0;
                Ok(())
            }
            RecordKey::Database(name) => load(&mut self.catalog.databases, name, key, record),
            RecordKey::Table(name) => load(&mut self.catalog.tables, name, key, record),
            RecordKey::View(name) => load(&mut self.catalog.views, name, key, record),
            RecordKey::History(name) => load(&mut self.history, name, key, record),
            RecordKey::Earlier(subject) => load(&mut self.earlier, subject, key, record),
            RecordKey::Snapshot(name) => load(&mut self.snapshots, name, key, record),
            RecordKey::Early(row) => load(&mut self.early, row, key, record),
            RecordKey::Aside(name) => load(&mut self.aside, name, key, record),
            RecordKey::Gone(name) => load(&mut self.gone, name, key, record),
            RecordKey::Layout(name) => load(&mut self.layouts, name, key, record),
            RecordKey::Topic(name) => load(&mut self.topics, name, key, record),
        }
    }

    pub fn to_records(&self) -> Records {
        fn add<K: Clone, V: Serialize>(records: &mut Records, key: fn(K) -> RecordKey, map: &Tracked<K, V>) {
            records.extend(map.iter().map(|(name, value)| (key(name.clone()).text(), record::encode(value))));
        }
        let mut records = Records::new();
        add(&mut records, RecordKey::Database, &self.catalog.databases);
        add(&mut records, RecordKey::Table, &self.catalog.tables);
        add(&mut records, RecordKey::View, &self.catalog.views);
        add(&mut records, RecordKey::History, &self.history);
        add(&mut records, RecordKey::Earlier, &self.earlier);
        add(&mut records, RecordKey::Snapshot, &self.snapshots);
        add(&mut records, RecordKey::Early, &self.early);
        add(&mut records, RecordKey::Aside, &self.aside);
        add(&mut records, RecordKey::Gone, &self.gone);
        add(&mut records, RecordKey::Layout, &self.layouts);
        add(&mut records, RecordKey::Topic, &self.topics);
        records.insert(RecordKey::Head.text(), record::encode(&(&self.head, records.len())));
        records
    }

    /// The tables that the pipeline published when it was made.
    pub fn captured(&self) -> impl Iterator<Item = &TableName> + Clone {
        self.catalog.captured(&self.head.filter)
    }

    pub fn history(&self, name: &TableName) -> &[Revision] {
        self.history.get(name).map_or(&[], |revisions| revisions)
    }

    /// Takes over from the checkpoint that a reset replaces all that stays true of the topics and the rules.
    pub fn inherit(&mut self, old: &Self) {
        // Rules hide values by former names too. A first start takes these over.
        for table in old.catalog.tables.values().filter_map(Definition::table) {
            if !table.former.is_empty() {
                self.catalog.tables.insert(table.name.clone(), Definition::Known(table.clone()));
            }
        }
        self.layouts = old.layouts.clone();
        self.topics = old.topics.clone();
        self.earlier = old.earlier.clone();
        self.head.zone.clone_from(&old.head.zone);
    }

    /// The part of the migration that takes no server.
    fn migrate_from_format_1(&mut self) {
        // Format 1 quoted a statement that it could not follow, with any default or label in it.
        let unquoted =
            |text: &str| Some(format!("{}cannot follow its last DDL", text.split_once("cannot follow `")?.0));
        if let Some(resume) = &mut self.head.resume {
            self.head.lacks_layouts = true;
            // A start in the past did not count the transactions that are only in gtid_purged.
            resume.gtids_are_partial = true;
        }
        for (name, definition) in self.catalog.tables.clone() {
            if let Definition::Unknown(reason) = definition
                && let Some(reason) = unquoted(&reason)
            {
                self.catalog.tables.insert(name, Definition::Unknown(reason));
            }
        }
        for (name, mut aside) in self.aside.clone() {
            if let Some(cause) = aside.fault.cause.as_deref().and_then(unquoted) {
                aside.fault.cause = Some(cause);
                self.aside.insert(name, aside);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::{Code, ErrorReport, Key, KeyPart, Position};

    use super::*;
    use crate::{Progress, difference};

    fn sample() -> Checkpoint {
        let mut checkpoint = Checkpoint::default();
        let name = TableName::new("a.b", "c\"d");
        let progress = Progress::Through(Key(vec![KeyPart::Number(u64::MAX.into())]));
        let aside = SetAside { fault: ErrorReport::default(), was_unread: true, ways_back: Vec::new() };
        let revision = Revision { time: 1, position: Position::start_of("b"), changes: Vec::new() };
        checkpoint.catalog.tables.insert(name.clone(), Definition::Unknown("why".into()));
        checkpoint.catalog.views.insert(name.clone(), ());
        checkpoint.history.insert(name.clone(), Arc::new(vec![revision]));
        checkpoint.snapshots.insert(name.clone(), Snapshot { progress, ..Snapshot::default() });
        checkpoint.aside.insert(name.clone(), aside);
        checkpoint.gone.insert(name.clone(), 1);
        checkpoint.early.insert(EarlyRow([7; 24]), 2);
        checkpoint.layouts.insert(name, Layout::default());
        checkpoint.topics.insert("t".to_owned(), TopicState { id: None, partitions: 3 });
        checkpoint
    }

    #[test]
    fn survives_its_records() {
        let checkpoint = sample();
        assert_eq!(Checkpoint::from_records(&checkpoint.to_records()).unwrap(), Some(checkpoint));
    }

    #[test]
    fn a_copy_follows_the_writes() {
        for (mut copy, later) in [(Checkpoint::default(), sample()), (sample(), Checkpoint::default())] {
            copy.apply(&difference(&copy.to_records(), &later.to_records())).unwrap();
            assert_eq!(copy, later);
        }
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
